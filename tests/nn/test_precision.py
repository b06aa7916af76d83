"""Converting and quantising modules."""

import copy

import numpy as np
import pytest

import kroton as kt
import kroton.io
from kroton import nn
from kroton.errors import ArgumentError, BoundsError, ShapeError
from support import BACKENDS, assert_same, evaluate, floats, reloaded

IDS = np.array([[3, 99, 0], [64, -1, 7]])
NARROWINGS = {
    "bfloat16": (lambda model: nn.convert(model, "bfloat16"), 0.03),
    "float16": (lambda model: nn.convert(model, "float16"), 0.005),
    "int8": (nn.quantize, 0.02),
    "int4": (lambda model: nn.quantize(model, 4), 0.25),
}


class Tied(nn.Module):
    def __init__(self, seed=0):
        self.embedding = nn.Embedding(100, 40, rng=seed)
        self.attention = nn.MultiHeadAttention(40, 2, rotary=True, causal=True, rng=seed)
        self.norm, self.head = nn.LayerNorm(40), nn.Linear(40, 100, rng=seed).freeze()
        self.head.weight = self.embedding.weight.T
        self.aliases = [{"table": (self.embedding.weight,)}]

    def __call__(self, ids):
        x = self.embedding(ids)
        x = self.norm(x + self.attention(x) + self.attention(x, x))
        return self.head(x) + x @ self.aliases[0]["table"][0].T


def size(model):
    return sum(x.get_value().nbytes for x in model.named_variables().values())


@pytest.mark.parametrize("name", NARROWINGS)
def test_a_tied_model_stays_close_and_goes_through_files(name, tmp_path):
    (narrowed, error), model = NARROWINGS[name], Tied()
    want, before = evaluate(model, [IDS]), size(model)
    assert narrowed(model) is model
    assert size(model) < 0.6 * before
    assert model.aliases[0]["table"][0] is model.embedding.weight
    assert model.head.weight.dtype == model.embedding.weight.dtype
    assert not model.head.bias.trainable
    found = evaluate(model, [IDS])
    assert np.linalg.norm(found.astype("float32") - want) < error * np.linalg.norm(want)
    kt.io.save(tmp_path / "model.safetensors", model=model)
    other = narrowed(Tied(seed=1))
    kt.io.load(tmp_path / "model.safetensors", model=other)
    for twin in (other, reloaded(model), copy.deepcopy(model)):
        assert_same(evaluate(twin, [IDS]), found, 0)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(("bits", "group"), [(8, 64), (4, 32)])
def test_each_weight_is_within_half_a_step(bits, group, backend):
    layer = nn.Embedding(100, 3 * group - 5, rng=0)
    table = floats(100, 3 * group - 5) * np.logspace(-20, 20, 100, dtype="float32")[:, None]
    table[5], table[6], table[7] = 0, abs(table[6]), np.sign(table[7])
    layer.weight.set_value(table)
    found = nn.quantize(layer, bits, group=group).weight.eval()
    largest = np.abs(np.pad(table, [(0, 0), (0, 5)])).reshape(100, 3, group).max(-1)
    steps = np.repeat(largest, group, 1)[:, :-5] / (2 ** (bits - 1) - 1) * (1 + 2**-7)
    assert (np.abs(found - table) <= steps / 2).all()
    assert_same(evaluate(layer, [IDS], backend), found[IDS], 0)
    with pytest.raises(BoundsError, match="100 is out of range"):  # It would lie in the padding.
        evaluate(layer, [np.array([100])], backend)


def test_products_with_tied_weights_run_in_integers(capsys):
    model, ids = nn.quantize(nn.convert(Tied(), "bfloat16")), kt.matrix(dtype="int64")
    x = model.embedding(ids)
    f = kt.function([ids], [model.head(x), kt.exp(x) @ model.embedding.weight.T])
    f.explain(IDS)
    assert capsys.readouterr().out.count(": matmul in 8 bits") == 2


def test_other_expressions_follow_their_parameter():
    layer = nn.Linear(3, 2, rng=0)
    layer.doubled = 2 * layer.weight
    assert_same(nn.quantize(layer, 4).doubled.eval(), 2 * layer.weight.eval(), 0)


def test_rotary_angles_of_narrow_floats_keep_their_digits():
    x, positions = np.ones((2, 8), "bfloat16"), np.array([1001, 3001])
    want = kt.rotary(x.astype("float32"), positions).eval().astype("bfloat16")
    assert_same(kt.rotary(x, positions).eval(), want)


def test_mistakes_are_refused_and_change_nothing():
    model = nn.Sequential(nn.Linear(3, 2, rng=0), nn.Linear(2, 2, rng=0))
    before = model.named_variables()
    model.layers[1].weight.set_value(np.float32([[1e6, np.inf], [0, 0]]))
    for mistake, message in [
        (lambda: nn.quantize(model), "layers.1.weight: it must hold finite"),
        (lambda: nn.quantize(model, 3), "8 or 4 bits"),
        (lambda: nn.quantize(model, group=20), "a group has"),
        (lambda: nn.quantize(floats(2, 2)), "takes a module"),
        (lambda: nn.convert(model, "float16"), "layers.1.weight has values too large"),
        (lambda: nn.convert(model, "int8"), "call quantize"),
    ]:
        with pytest.raises(ArgumentError, match=message):
            mistake()
    assert list(map(id, model.named_variables().values())) == list(map(id, before.values()))
    with pytest.raises(ShapeError, match="4 columns and they have 3 rows"):
        evaluate(nn.quantize(model.layers[0]), [floats(2, 4)])
    narrow = nn.convert(nn.Linear(2, 2, rng=0), "bfloat16")
    with pytest.raises(ArgumentError, match="mixed_precision"):
        kt.optim.SGD(0.1).updates(narrow(kt.matrix()).sum(), narrow.parameters())
