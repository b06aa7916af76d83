"""Modules load the safetensors files that PyTorch writes."""

import json
import tracemalloc

import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_allclose
from safetensors.numpy import save_file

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


class Holder(nn.Module):
    def __init__(self, **parts):
        vars(self).update(parts)


def test_only_what_is_taken_is_read_and_the_file_is_let_go(path):
    weight = np.ones((1000, 1000), "float16")
    save_file({"weight": weight, "unused": np.ones(10_000_000, "float16")}, path)
    layer = nn.Linear(1000, 1000, bias=False, rng=0)
    tracemalloc.start()
    try:
        assert io.load_pytorch(layer, path, strict=False).unexpected == ["unused"]
        assert tracemalloc.get_traced_memory()[1] < 2.5 * weight.nbytes
    finally:
        tracemalloc.stop()
    path.write_bytes(b"")
    assert (layer.weight.get_value() == 1).all()


def test_whole_numbers_that_do_not_fit_are_refused(path):
    save_file({"ids": np.array([1 << 40]), "empty": np.ones((0, 2), "f4"), "n": np.array(3)}, path)
    parts = {"ids": np.int32([0]), "empty": np.ones((0, 2), "f4"), "n": np.int32(0)}
    model = Holder(**{name: kt.shared(x) for name, x in parts.items()})
    with pytest.raises(DataError, match="`ids` is int64"):
        io.load_pytorch(model, path)
    io.load_pytorch(model, path, rename={"ids": None}, strict=False)
    assert model.n.get_value() == 3


# Shards

FIRST, SECOND = "model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"


def write_index(folder, encoding="utf-8", **changes):
    index = {
        "metadata": {"total_size": 12},
        "weight_map": {"weight": FIRST, "bias": SECOND} | changes,
    }
    text = json.dumps(index, indent=2).replace("\n", "\r\n")
    (folder / "model.safetensors.index.json").write_text(text, encoding)
    return folder / "model.safetensors.index.json"


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "snapshot").mkdir()
    save_file({"weight": np.float32([[1, 2]])}, folder / FIRST)
    save_file({"bias": np.float32([3])}, tmp_path / "blob")
    (folder / SECOND).symlink_to("../blob")  # As in Hugging Face's cache.
    return folder


def loaded(path):
    layer = nn.Linear(2, 1, rng=0)
    io.load_pytorch(layer, path)
    return values(layer)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_shards_load_through_their_index_or_folder(folder, encoding):
    expected = {"weight": [[1], [2]], "bias": [3]}
    assert loaded(folder) == expected
    index = write_index(folder, encoding)
    save_file({"bias": np.float32([9])}, folder / "optimizer.safetensors")
    assert loaded(index) == loaded(str(folder)) == expected


def test_a_folder_gives_its_one_file(path):
    assert io.load_pytorch(Net(), path.parent) == ([], [])
    path.rename(path.with_name("diffusion.safetensors"))
    assert io.load_pytorch(Net(), path.parent) == ([], [])


@pytest.mark.parametrize(
    "spoil, message",
    [
        (lambda folder: write_index(folder, bias="../blob"), "own folder"),
        (lambda folder: write_index(folder, bias=str(folder.parent / "blob")), "own folder"),
        (lambda folder: write_index(folder, bias=FIRST), "lacks `bias`, which its index"),
        (lambda folder: write_index(folder, bias="absent"), "absent: cannot be read"),
        (lambda folder: write_index(folder, bias=3), "not an index"),
        (lambda folder: write_index(folder).write_text("{"), "not an index"),
        (lambda folder: (folder / SECOND).unlink(), "1 shards of 2"),
        (lambda folder: (folder / SECOND).rename(folder / "b.safetensors"), "give one's path"),
        (lambda folder: [write_index(folder), (folder / "model.safetensors").touch()], "one's"),
        (lambda folder: [x.unlink() for x in list(folder.iterdir())], "no safetensors file"),
        (lambda folder: save_file({"bias": np.ones(1)}, folder / FIRST), "two shards have"),
    ],
)
def test_a_folder_that_is_unclear_or_incomplete_is_refused(folder, spoil, message):
    spoil(folder)
    with pytest.raises(DataError, match=message):
        loaded(folder)


# Tensors with several names

TABLE = np.arange(6, dtype="float32").reshape(3, 2)


@pytest.mark.parametrize(
    "metadata, options",
    [
        ({"words.weight": "head.weight", "format": "pt"}, {}),
        (None, {"tied": {"words.weight": "head.weight"}}),
    ],
)
def test_a_tied_table_loads_from_the_name_that_was_kept(path, metadata, options):
    save_file({"head.weight": TABLE}, path, metadata)
    words, head = nn.Embedding(3, 2, rng=0), nn.Linear(2, 3, rng=0, bias=False)
    for model in Holder(words=words), Holder(words=words, head=head):
        assert io.load_pytorch(model, path, **options) == ([], [])
        assert (words.weight.get_value() == TABLE).all()
    assert (head.weight.get_value() == TABLE.T).all()


@pytest.mark.parametrize("names", [["a"], ["b.0"], ["a", "b.0"]])
def test_a_module_under_two_names_loads_from_either_or_both(path, names):
    save_file({f"{name}.weight": TABLE for name in names}, path)
    layer = nn.Linear(2, 3, rng=0, bias=False)
    model = Holder(a=layer, b=nn.Sequential(layer))
    layer.parent = model
    assert io.load_pytorch(model, path) == ([], [])
    assert (layer.weight.get_value() == TABLE.T).all()


def test_two_tensors_for_one_variable_must_agree(path):
    save_file({"a.weight": TABLE, "b.weight": -TABLE}, path)
    layer = nn.Embedding(3, 2, rng=0)
    with pytest.raises(DataError, match=r"`a.weight` and `b.weight` differ"):
        io.load_pytorch(Holder(a=layer, b=layer), path, strict=False)


# Older names and other layouts


def test_weight_norm_loads_under_its_older_names(path):
    save_file({"weight_g": np.float32([[[10]]]), "weight_v": np.float32([[[3, 4]]])}, path)
    layer = nn.WeightNorm(nn.Conv1d(1, 1, 2, rng=0, bias=False))
    io.load_pytorch(layer, path)
    assert_allclose(layer.normalized_weight().eval(), [[[6, 8]]], rtol=1e-6)


def test_spectral_norm_and_layer_norm_load_under_their_older_names(path):
    tensors = {"0.weight_orig": TABLE, "0.weight_u": TABLE[:, 0], "0.weight_v": TABLE[1]}
    tensors |= {"1.gamma": TABLE[:, 1], "1.beta": -TABLE[:, 1]}
    save_file({name: x.copy() for name, x in tensors.items()}, path)
    layer = nn.SpectralNorm(nn.Linear(2, 3, rng=0, bias=False), rng=0)
    model = nn.Sequential(layer, nn.LayerNorm(3)).eval()
    io.load_pytorch(model, path)
    expected = TABLE.T / (TABLE[:, 0] @ TABLE @ TABLE[1])
    assert_allclose(layer.normalized_weight().eval(), expected, rtol=1e-6)
    assert values(model.layers[1]) == {"gain": [1, 3, 5], "shift": [-1, -3, -5]}


@pytest.mark.parametrize("linear, axis", [(0, 0), (0, 1), (0, 2), (0, None), (1, 1), (1, None)])
def test_a_weight_norm_over_any_axis_gives_the_same_weight(path, linear, axis):
    rng = np.random.default_rng(0)
    v = rng.normal(size=(3, 3) if linear else (3, 3, 3))
    others = tuple(i for i in range(v.ndim) if i != axis)
    lengths = np.sqrt(np.square(v).sum(others, keepdims=axis is not None))
    g = np.asarray(rng.normal(size=lengths.shape))
    save_file({"weight_g": g, "parametrizations.weight.original1": v}, path)
    inner = nn.Linear(3, 3, rng=0, bias=False) if linear else nn.Conv1d(3, 3, 3, rng=0, bias=False)
    io.load_pytorch(layer := nn.WeightNorm(inner), path)
    found = kt.function([], layer.normalized_weight(), backend="reference")()
    assert_allclose(found.T if linear else found, g * v / lengths, rtol=1e-5)


def test_weights_stored_with_inputs_first_need_the_option(path):
    square = TABLE[:2].copy()
    save_file({"h.0.fc.weight": TABLE, "h.0.proj.weight": square, "head.weight": square}, path)
    fc, proj, head = (nn.Linear(n, 2, rng=0, bias=False) for n in (3, 2, 2))
    model = Holder(h=[Holder(fc=fc, proj=proj)], head=head)
    with pytest.raises(DataError, match="inputs_first"):
        io.load_pytorch(model, path)
    with pytest.raises(ArgumentError, match="`pro`, but no linear layer"):
        io.load_pytorch(model, path, inputs_first=["fc", "pro"])
    for chosen, last in (["fc", "0.proj"], square.T), ("h", square.T), (True, square):
        io.load_pytorch(model, path, inputs_first=chosen)
        assert list(values(model).values()) == [TABLE.tolist(), square.tolist(), last.tolist()]
