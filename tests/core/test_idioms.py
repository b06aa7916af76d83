"""What a user of PyTorch or JAX tries first gets an error with kroton's way."""

import inspect
import re

import pytest

import kroton as kt
from kroton import io, nn, optim
from kroton.core import idioms

OWNERS = [
    (kt.vector(), idioms.OF_VARIABLES),
    (nn.Linear(1, 1, rng=0), idioms.OF_MODULES),
    (optim.SGD(0.1), idioms.OF_OPTIMIZERS),
    (kt, idioms.OF_KROTON),
    (nn, idioms.OF_NN),
]


@pytest.mark.parametrize(("owner", "remedies"), OWNERS, ids=range(len(OWNERS)))
def test_a_foreign_name_is_absent_and_its_remedy_exists(owner, remedies):
    for name, remedy in remedies.items():
        with pytest.raises(AttributeError, match=re.escape(remedy)):
            getattr(owner, name)
        for package, member in re.findall(r"\b(kt|nn|io)\.(\w+)", remedy):
            assert hasattr({"kt": kt, "nn": nn, "io": io}[package], member)


def test_a_module_may_use_such_a_name():
    class Mixin:
        def state_dict(self):
            return self.zero_grad

    class Own(nn.Module, Mixin):
        def __init__(self):
            self.zero_grad = True

    assert Own().state_dict()
    assert idioms.OF_MODULES.keys() & dir(Own()) == {"state_dict", "zero_grad"}


def test_a_variable_is_no_python_number():
    with pytest.raises(TypeError, match="eval"):
        float(kt.scalar())


def test_a_learning_rate_by_another_name():
    class Own(optim.SGD):
        def __init__(self, lr):
            super().__init__(lr)

    class Lenient(optim.SGD):
        def __init__(self, rate=0.1, **options):
            super().__init__(options.get("lr", rate))

    with pytest.raises(TypeError, match="`rate`"):
        optim.Adam(lr=0.1)
    assert Own(lr=0.5).rate == Lenient(lr=0.5).rate == 0.5
    assert "rate" in inspect.signature(optim.Adam).parameters
