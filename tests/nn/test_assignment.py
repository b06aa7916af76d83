"""Assignments to parameters and modules either work or raise."""

import operator

import numpy as np
import pytest

import kroton as kt
from kroton import nn, optim
from kroton.errors import ArgumentError

ZEROS = np.zeros((2, 2), "float32")


class Net(nn.Module):
    def __init__(self):
        self.linear, self.norm = nn.Linear(2, 2, rng=0), nn.BatchNorm(2)
        self.blocks = {"drop": [nn.Dropout(rng=0)], "linear": [nn.Linear(2, 2, rng=1)]}
        self.scales, self.trainable = [nn.Parameter([1.0])], "its own business"


def test_a_weight_that_is_reassigned_is_not_silently_dropped():
    layer = nn.Linear(2, 2, rng=0)
    with pytest.raises(ArgumentError, match="set_value"):
        layer.weight *= 0.1
    assert "weight" in layer.named_parameters()


def test_an_array_in_a_parameters_place_in_a_container_is_not_silently_dropped():
    net = Net()
    net.later = {"size": 1}
    net.later["biases"] = [nn.Parameter([2.0])]
    for pick, path in [(lambda: net.scales, "scales"), (lambda: net.later["biases"], "later")]:
        pick()[0] = np.ones(1, "float32")
        with pytest.raises(ArgumentError, match=f"`{path}.*set_value"):
            nn.Sequential(net).parameters()
        pick()[0] = nn.Parameter([3.0])
    net.scales.pop()
    assert list(net.named_parameters())[-1] == "later.biases.0"


@pytest.mark.parametrize(
    "change",
    [
        lambda net: net.items.insert(0, np.ones(1)),
        lambda net: net.items.pop(0),
        lambda net: net.items.reverse(),
        lambda net: setattr(net, "items", [np.ones(1), np.ones(1)]),
    ],
)
def test_a_container_may_be_rearranged(change):
    net = Net()
    net.items = [nn.Parameter([1.0]), np.zeros(2)]
    change(net)
    assert "linear.weight" in net.named_parameters()


def test_a_misspelt_way_to_freeze_is_not_ignored():
    with pytest.raises(ArgumentError, match="trainable"):
        nn.Linear(2, 2, rng=0).weight.requires_grad = False


REFUSED = [
    (lambda net: net.linear, "weight", lambda old: old * 0.1, "set_value"),
    (lambda net: net.linear, "weight", lambda old: ZEROS, "set_value"),
    (lambda net: net.linear, "weight", lambda old: kt.zeros((2, 2)), "set_value"),
    (lambda net: net.blocks["linear"][0], "bias", lambda old: 0.0, "set_value"),
    (lambda net: net.norm, "mean", lambda old: old * 0, "set_value"),
    (lambda net: net.norm.mean, "data", lambda old: ZEROS[0], "set_value"),
    (lambda net: net.linear.weight, "data", lambda old: ZEROS, "set_value"),
    (lambda net: net.linear.weight, "value", lambda old: ZEROS, "set_value"),
    (lambda net: net.linear.weight, "grad", lambda old: None, "apply"),
    (lambda net: net.linear.weight, "require_grad", lambda old: False, "trainable"),
    (lambda net: net.scales[0], "trainible", lambda old: False, "trainable"),
    (lambda net: net, "requires_grad", lambda old: False, "freeze"),
    (lambda net: net.linear, "trainable", lambda old: False, "freeze"),
    (lambda net: net.linear, "wieght", lambda old: nn.Parameter(ZEROS), "`weight`"),
    (lambda net: net.norm, "weight", lambda old: nn.Parameter(ZEROS[0]), "`gain`"),
    (lambda net: net.norm, "momentum", lambda old: 0.01, "`rate`"),
    (lambda net: net.blocks["drop"][0], "p", lambda old: 0.1, "`rate`"),
    (lambda net: net, "trainig", lambda old: False, "`training`"),
    (lambda net: net, "train", lambda old: False, r"train\(\)"),
]


@pytest.mark.parametrize(("pick", "name", "new", "remedy"), REFUSED, ids=[r[1] for r in REFUSED])
def test_an_assignment_that_would_do_nothing_names_its_remedy(pick, name, new, remedy):
    net = Net()
    owner, before = pick(net), net.named_variables()
    value = new(vars(owner).get(name))
    with pytest.raises(ArgumentError, match=remedy):
        setattr(owner, name, value)
    assert net.named_variables() == before


@pytest.mark.parametrize("name", ["iadd", "isub", "imul", "itruediv", "ipow", "imatmul"])
def test_a_parameter_has_no_operators_that_work_in_place(name):
    with pytest.raises(ArgumentError, match="set_value"):
        getattr(operator, name)(nn.Parameter(ZEROS), ZEROS)


def test_an_element_of_a_parameter_cannot_be_assigned():
    with pytest.raises(TypeError):
        nn.Parameter(ZEROS)[0] = 1


def test_an_optimisers_step_may_use_augmented_assignment():
    class Shrink(optim.Optimizer):
        def step(self, param, grad):
            moved = param
            moved -= grad
            return {param: moved}

    w = nn.Parameter(3.0)
    kt.function([], updates=Shrink().updates(w, [w]))()
    assert w.get_value() == 2


def test_assignments_with_a_meaning_work():
    net = Net()
    other = net.blocks["linear"][0]
    other.weight, other.bias = net.linear.weight.T, None
    net.linear.raw = net.linear.weight
    net.linear.weight = net.linear.raw * np.eye(2, dtype="float32")
    net.linear.bias, net.norm.shift.trainable = net.norm.gain, False
    net.norm.rate, net.note, net.norm.gain.no_decay, net.linear2 = 0.5, "a note", True, kt.relu
    assert list(net.named_parameters()) == ["linear.bias", "linear.raw", "scales.0"]


def test_the_mode_reaches_the_modules_inside():
    net = Net()
    net.training = False
    assert [module.training for module in net.modules()] == [False] * 5


def test_a_shared_variable_takes_a_parameters_place_as_state():
    layer = kt.nn.Linear(2, 1, rng=0)
    layer.weight = weight = kt.shared(np.array([[1], [10]], "float32"))
    assert layer(kt.constant([[2.0, 3.0]])).eval() == [[32]]
    assert [*layer.named_parameters()] == ["bias"] and layer.named_state() == {"weight": weight}
