import pickle
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import kroton as kt
from kroton import nn
from kroton.errors import ArgumentError, ShapeError
from support import assert_same, compile_for, evaluate, python, randn


def softmax(scores, visible):
    powers = np.exp(scores) * visible
    return powers / np.maximum(powers.sum(-1, keepdims=True), 1e-300)


def attention(q, k, v, visible=True, bias=0):
    return softmax(q @ k.mT / np.sqrt(q.shape[-1]) + bias, visible) @ v


def rotary(x, start=0):
    half = x.shape[-1] // 2
    angles = np.outer(start + np.arange(x.shape[-2]), 1e4 ** (-np.arange(half) / half))
    turned = (x[..., :half] + 1j * x[..., half:]) * np.exp(1j * angles)
    return np.concatenate([turned.real, turned.imag], -1)


def operands(queries, keys):
    return [randn(2, queries, 4), randn(2, keys, 4, seed=1), randn(2, keys, 3)]


SIZES = [(1, 1), (0, 3), (5, 0), (7, 70), (64, 64), (131, 131), (130, 9)]


@pytest.mark.parametrize("causal", [False, True])
def test_attention_at_any_length(causal, backend):
    f = compile_for(partial(kt.dot_product_attention, causal=causal), operands(1, 1))
    for queries, keys in SIZES:
        arrays = operands(queries, keys)
        assert_same(f(*arrays), attention(*arrays, np.tri(queries, keys) if causal else True))


def restricted(q, k, v, mask, bias):
    return kt.dot_product_attention(q, k, v, mask=mask, bias=bias, causal=True, offset=2)


def restrictions(queries, keys):
    mask, bias = randn(2, queries, keys) > 0, randn(queries, keys)
    mask[0, 1], bias[2] = False, -np.inf
    return mask, bias


@pytest.mark.parametrize("fixed", [False, True])
def test_masks_and_queries_that_see_nothing(fixed, backend):
    arrays, (mask, bias) = operands(67, 71), restrictions(67, 71)
    given = [*arrays, mask, bias]
    got = restricted(*given).eval() if fixed else evaluate(restricted, given)
    assert_same(got, attention(*arrays, mask * np.tri(67, 71, 2), bias))
    assert not got[0, 1:3].any()


def test_derivatives_across_blocks():
    mask, bias = restrictions(131, 133)
    kt.check_grad(partial(restricted, mask=mask, bias=bias), operands(131, 133), trials=1)
    with kt.config.change(backend="reference"):
        causal = partial(kt.dot_product_attention, causal=True)
        kt.check_grad(causal, operands(131, 131), order=2, trials=1)


def test_the_gradient_drops_the_same_weights():
    def build(q, k, v):
        y = kt.dot_product_attention(q, k, v, dropout=nn.Dropout(0.5, rng=0))
        return y, kt.grad(y.sum(), v)

    arrays = [np.zeros((130, 1)), np.zeros((20, 1)), np.eye(20)]
    f = compile_for(build, arrays)
    weights, slope = f(*arrays)
    assert set(weights.round(9).ravel()) == {0, 0.1}
    assert len(np.unique(weights, axis=0)) > 125
    assert_same(slope[:, 0], weights.sum(0))
    assert (f(*arrays)[0] != weights).any()


def test_multi_head_attention(backend):
    layer = nn.MultiHeadAttention(8, 2, causal=True, rotary=True, dropout=0.5, rng=0).eval()
    for linear in layer.inward, layer.outward:
        linear.bias.set_value(randn(*linear.bias.static_shape, dtype="float32"))
    w, b, w_out, b_out = (x.get_value() for x in layer.parameters())
    x, mask = randn(2, 70, 8), np.arange(70) < [[70], [40]]
    q, k, v = (x @ w + b).reshape(2, 70, 3, 2, 4).transpose(2, 0, 3, 1, 4)
    mixed = attention(rotary(q), rotary(k), v, np.tri(70) * mask[:, None, None])
    want = mixed.swapaxes(1, 2).reshape(x.shape) @ w_out + b_out
    layer = pickle.loads(pickle.dumps(layer))

    def whole_and_last(x, mask):
        return layer(x, mask=mask), layer(x[:, -1:], x, mask[:, None], offset=x.shape[1] - 1)

    assert_same(evaluate(whole_and_last, [x, mask]), [want, want[:, -1:]])


def test_additive_attention_in_a_loop(backend):
    layer = nn.AdditiveAttention(3, 4, 5, rng=0)
    w_query, w_key, _, w_score = (x.get_value() for x in layer.parameters())
    queries, keys, mask = randn(6, 3, 3), randn(3, 7, 4), np.arange(7) < [[7], [2], [0]]
    scores = np.tanh((queries @ w_query)[:, :, None] + keys @ w_key) @ w_score[:, 0]
    weights = softmax(scores, mask)

    def decode(queries, keys):
        return kt.scan(lambda _, query: (None, layer(query, keys, mask)), None, queries)[1]

    want = [np.einsum("sbt,btf->sbf", weights, keys), weights]
    assert_same(evaluate(decode, [queries, keys]), want)
    if backend == "reference":
        kt.check_grad(decode, [queries, keys], trials=1)


MEMORY = """
    import re
    import numpy as np
    import kroton as kt

    def peak():
        return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024

    layer = kt.nn.MultiHeadAttention(4, 1, rng=0, {options})
    x = kt.tensor3(shape=({batch}, None, 4))
    step = kt.function([x], kt.grad((layer(x) ** 2).sum(), layer.parameters()))
    step(np.ones((1, 200, 4), "float32"))
    before = peak()
    step(np.ones((1, 6000, 4), "float32"))
    print(peak() - before)
"""


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="needs Linux's /proc")
@pytest.mark.parametrize(
    ("batch", "options"), [(None, "causal=True, rotary=True"), (1, "dropout=0.1")]
)
def test_training_never_holds_all_the_scores(batch, options):
    done = python(MEMORY.format(batch=batch, options=options))
    assert done.returncode == 0, done.stderr
    assert int(done.stdout) < 6000**2 * 4 / 6


@pytest.mark.parametrize("wrong", ["values", "rows", "columns"])
def test_slices_do_not_hide_a_wrong_length(wrong):
    q, k, v = operands(5, 6)
    mask = np.ones((5 + (wrong == "rows"), 6 + (wrong == "columns")), bool)
    arrays = [q, k, randn(2, 7, 3) if wrong == "values" else v, mask, np.zeros((5, 6))]
    with pytest.raises(ShapeError, match=r"it has \d \w+ where \d are needed"):
        evaluate(restricted, arrays, "reference")


X = kt.tensor3()
MISTAKES = {
    "heads": (lambda: nn.MultiHeadAttention(8, 3, rng=0), ShapeError),
    "odd_heads": (lambda: nn.MultiHeadAttention(6, 2, rotary=True, rng=0), ShapeError),
    "odd_features": (lambda: kt.rotary(kt.zeros((2, 3))), ShapeError),
    "no_batch": (lambda: nn.MultiHeadAttention(4, 2, rng=0)(kt.matrix()), ShapeError),
    "mask": (lambda: nn.MultiHeadAttention(4, 2, rng=0)(X, mask=kt.vector()), ShapeError),
    "additive_mask": (lambda: kt.dot_product_attention(X, X, X, mask=[0, -np.inf]), ArgumentError),
    "offset": (lambda: kt.dot_product_attention(X, X, X, offset=-1), ArgumentError),
    "queries": (lambda: nn.AdditiveAttention(2, 2, 2, rng=0)(X, X), ShapeError),
}


@pytest.mark.parametrize(("build", "error"), MISTAKES.values(), ids=MISTAKES)
def test_mistakes(build, error):
    with pytest.raises(error):
        build()
