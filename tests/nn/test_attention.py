import pickle
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import kroton as kt
from kroton import nn
from kroton.errors import ArgumentError, ShapeError
from op_tables.attention_table import CASES, SHAPES, attention, softmax
from support import assert_same, compile_for, evaluate, python, randn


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


@pytest.mark.parametrize("case", CASES, ids=str)
def test_a_row_of_the_table(case, backend):
    case.check_values(SHAPES, "float32")
    if backend == "reference":
        case.check_derivatives(SHAPES[0])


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


def test_any_function_may_drop_weights(backend):
    def build(q, k, v):
        y = kt.dot_product_attention(q, k, v, dropout=lambda weights: 3 * weights)
        whole_rows = nn.Dropout(0.5, rng=0, shared_axes=(-1,))
        return y, kt.dot_product_attention(q, k, v, dropout=whole_rows)

    tripled, dropped = evaluate(build, arrays := operands(131, 9))
    assert_same(tripled, 3 * attention(*arrays))
    assert set((dropped / attention(*arrays)).round(6).ravel()) == {0, 2}


def test_the_expansion_drops_the_same_weights(backend):
    def build(q, k, v):
        y = kt.dot_product_attention(q, k, v, dropout=nn.Dropout(0.3, rng=0))
        return y, kt.Rop(y, v, v), kt.grad((kt.grad((y * y).sum() / 2, v) * v).sum(), v), v

    y, tangent, slope, v = evaluate(build, operands(131, 9))
    assert_same(tangent, y)
    assert np.isclose((slope * v).sum(), 2 * (y * y).sum())


@pytest.mark.parametrize("queries", [1, 70])
def test_what_is_hidden_may_be_nan(queries, backend):
    def build(q, k, v, mask, bias):
        by_mask = kt.dot_product_attention(q, k, v, mask=mask, bias=kt.where(mask, 0.0, bias))
        by_bias = kt.dot_product_attention(q, k, v, bias=kt.where(mask, 0.0, -np.inf))
        return by_mask, by_bias, *kt.grad(by_mask.sum(), [k, v])

    (q, k, v), mask = operands(queries, 9), np.arange(9) != 4
    f = compile_for(build, [q, k, v, mask, np.zeros(9)])
    want = f(q, k, v, mask, np.zeros(9))
    k[:, 4] = np.nan
    assert_same(f(q, k, v, mask, np.full(9, np.nan)), want)
    assert np.isnan(f(q, k, v, ~mask, np.zeros(9))[0]).all()


def test_weights_under_the_lowest_bias(backend):
    def build(q, k, v, bias):
        y, first = (kt.dot_product_attention(x, k, v, bias=bias) for x in (q, q[:, :1]))
        return y[:, :1], first, kt.grad(y.sum(), v)

    arrays = [*operands(6, 4), np.full(4, np.finfo("float64").min)]
    mean = arrays[2].mean(1, keepdims=True)
    assert_same(evaluate(build, arrays), [mean, mean, np.full((2, 4, 3), 1.5)])


def test_a_saturated_softmax_passes_no_gradient(backend):
    def build(q, k, v):
        return kt.grad(kt.sin(kt.dot_product_attention(q, k, v, scale=1e9)).sum(), q)

    assert not evaluate(build, [*operands(20, 70)[:2], randn(2, 70, 40)]).any()


def test_a_checkpoint_and_a_loop_keep_the_gradient():
    def build(x):
        def block(x):
            return kt.dot_product_attention(x, x, x, causal=True)

        results = block(block(x)), kt.checkpoint(block)(block(x))
        looped = kt.scan(lambda x, _: (block(x), None), x, length=2)[0]
        return [kt.grad(kt.sin(y).sum(), x) for y in (*results, looped)]

    plain, *others = evaluate(build, [randn(2, 70, 4)])
    assert_same(others, [plain, plain])


def test_grouped_heads_share_keys_and_values(backend):
    layer = nn.MultiHeadAttention(12, 6, kv_heads=2, bias=False, rng=0)
    (w, w_out), x, bias = (
        (p.get_value() for p in layer.parameters()),
        randn(2, 5, 12),
        randn(2, 6, 5, 5),
    )
    q, k, v = np.split((x @ w).reshape(2, 5, 10, 2).swapaxes(1, 2), [6, 8], 1)
    mixed = attention(q, k.repeat(3, 1), v.repeat(3, 1), bias=bias)
    got = evaluate(lambda x, bias: [layer(x, bias=bias), layer(x, x, bias=bias)], [x, bias])
    assert_same(got, [mixed.swapaxes(1, 2).reshape(x.shape) @ w_out] * 2)


DECODER = nn.MultiHeadAttention(8, 4, kv_heads=2, causal=True, rotary=True, rng=0)


def decoding_step(cache):
    x, offset, mask = kt.tensor3(), kt.scalar(dtype="int64"), kt.matrix(dtype="bool")
    y, longer = DECODER.decode(x, cache, offset, mask)
    return kt.function([x, offset, mask], y, updates=dict(zip(cache, longer, strict=True)))


def test_decoding_with_a_cache(backend):
    x, mask, cache = randn(2, 12, 8, dtype="float32"), randn(2, 12) < 1, DECODER.new_cache(2, 13)
    for part in cache:
        part.set_value(np.full_like(part.get_value(), np.nan))
    step = decoding_step(cache)
    pieces = [step(x[:, a:b], a, mask[:, :b]) for a, b in [(0, 5), (5, 6), (6, 7), (7, 12)]]
    assert_same(np.concatenate(pieces, 1), DECODER(x, mask=mask).eval())
    before = cache.keys.get_value()
    with pytest.raises(ShapeError, match="14 elements are needed on axis 2, not 13"):
        step(x[:, :2], 12, np.ones((2, 14), bool))
    assert_same(cache.keys.get_value(), before)


def test_decoding_in_a_loop():
    def step(cache, row):
        y, cache = DECODER.decode(row[0][:, None], cache, row[1])
        return cache, y[:, 0]

    def build(x):
        cache = pickle.loads(pickle.dumps(DECODER.new_cache(2, 9)))
        rows = kt.swapaxes(x, 0, 1), kt.arange(x.shape[1])
        return kt.swapaxes(kt.scan(step, cache, rows)[1], 0, 1), DECODER(x)

    assert_same(*evaluate(build, [randn(2, 7, 8, dtype="float32")]))


def test_the_work_of_a_step_does_not_follow_the_capacity():
    capacity = 10**6
    arguments = [np.ones((2, 1, 8), "float32"), np.array(3), np.ones((2, 4), bool)]
    levels = decoding_step(DECODER.new_cache(2, capacity))._levels(arguments)
    assert sum(levels.estimate(region.work) for region in levels.plan.regions) < capacity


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
    "groups": (lambda: nn.MultiHeadAttention(8, 4, kv_heads=3, rng=0), ShapeError),
    "cache": (lambda: DECODER.decode(X, nn.KeyValueCache(X, X), 0), ShapeError),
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
