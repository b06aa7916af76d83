"""Modules load the safetensors files that PyTorch writes."""

import json

import numpy as np
import pytest
import safetensors.numpy

import kroton as kt
from kroton import io, nn
from kroton.errors import ArgumentError, DataError

RNG = np.random.default_rng(0)
SHAPES = {"body.0.weight": (3, 3), "body.0.bias": (3,), "head.weight": (2, 3)} | {
    f"body.1.{name}": (3,) for name in ("weight", "bias", "running_mean", "running_var")
}
# Every float dtype holds these exactly.
TENSORS = {name: RNG.integers(1, 64, shape) / 16 for name, shape in SHAPES.items()}
COUNTER = {"body.1.num_batches_tracked": np.array(5)}


class Net(nn.Module):
    def __init__(self, classes=2):
        self.body = nn.Sequential(nn.Linear(3, 3, rng=0), nn.BatchNorm(3))
        self.head = nn.Linear(3, classes, bias=False, rng=1)

    def __call__(self, x):
        return self.head(self.body(x))


def values(module):
    return {name: x.get_value().tolist() for name, x in module.named_variables().items()}


@pytest.fixture
def path(tmp_path):
    safetensors.numpy.save_file(TENSORS | COUNTER, tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


def write_as(path, dtype):
    """NumPy has no bfloat16, so such a file is float16 in all but its header."""
    if dtype in ("f2", "f4", "f8"):
        return safetensors.numpy.save_file({k: x.astype(dtype) for k, x in TENSORS.items()}, path)
    halves = {k: (x.astype("f4").view("u4") >> 16).astype("u2") for k, x in TENSORS.items()}
    data = safetensors.numpy.save(halves)
    end = 8 + int.from_bytes(data[:8], "little")
    header = json.dumps({k: x | {"dtype": dtype} for k, x in json.loads(data[8:end]).items()})
    path.write_bytes(len(header).to_bytes(8, "little") + header.encode() + data[end:])


@pytest.mark.parametrize("dtype", ["f2", "BF16", "f4", "f8"])
def test_the_module_computes_what_pytorch_would(path, dtype):
    write_as(path, dtype)
    net, x, t = Net().eval(), np.eye(3, dtype="float32"), TENSORS
    assert io.load_pytorch(net, path) == ([], [])
    y = x @ t["body.0.weight"].T + t["body.0.bias"] - t["body.1.running_mean"]
    y = y / np.sqrt(t["body.1.running_var"] + 1e-5) * t["body.1.weight"] + t["body.1.bias"]
    computed = kt.function([], net(kt.constant(x)), backend="reference")()
    np.testing.assert_allclose(computed, y @ t["head.weight"].T, rtol=1e-5)


@pytest.mark.parametrize(
    "rename",
    [
        {"body": "", "head": None},
        {"body.": "", "": None},
        {"body.0": "0", "body.1": "1", "bod": "x", "head.weight": None},
        lambda name: name[5:] if name.startswith("body.") else None,
    ],
)
def test_renaming(path, rename):
    whole, part = Net(), Net()
    io.load_pytorch(whole, path)
    assert io.load_pytorch(part.body, path, rename=rename) == ([], [])
    assert values(part.body) == values(whole.body)


def test_a_new_head_for_fine_tuning(path):
    net = Net(classes=5)
    head = values(net.head)
    left = io.load_pytorch(net, path, rename={"head": "old"}, strict=False)
    assert (left.missing, left.unexpected) == (["head.weight"], ["old.weight"])
    assert values(net.head) == head
    assert values(net)["body.layers.0.bias"] == TENSORS["body.0.bias"].tolist()


@pytest.mark.parametrize(
    "changed, options, error, message",
    [
        ({"head.weight": np.ones((3, 2))}, {"strict": False}, DataError, r"`head.weight`.*\(2, 3"),
        ({"head.weight": np.ones((2, 3), "i1")}, {}, DataError, "`head.weight` is int8"),
        ({"head.weight": np.full((2, 3), 1e99)}, {}, DataError, "does not fit.*float32"),
        ({"more": np.ones(1)}, {}, DataError, "nothing in the module takes `more`"),
        ({}, {"rename": {"head": None}}, DataError, "lacks `head.weight`"),
        ({}, {"rename": {"": "module"}, "strict": False}, DataError, "lacks.*use `rename`$"),
        ({}, {"rename": {"body.0": "head"}}, ArgumentError, "both"),
    ],
)
def test_an_error_changes_nothing(path, changed, options, error, message):
    safetensors.numpy.save_file(TENSORS | changed, path)
    net = Net()
    with pytest.raises(error, match=message):
        io.load_pytorch(net, path, **options)
    assert values(net) == values(Net())


def test_a_checkpoint_is_not_mistaken_for_pytorchs(path):
    io.save(path, head=Net().head)
    with pytest.raises(DataError, match=r"kroton\.io\.load$"):
        io.load_pytorch(Net(), path, strict=False)
