"""Products that widen narrow floats, and those that round their operands to bfloat16."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kroton as kt
from kroton.targets.cpu import dots
from kroton.targets.cpu.machine import VECTORS
from random_graphs import eager_threads
from support import assert_same, floats, whole

# The first is what the function is planned for, and the others have ragged or empty edges.
SHAPES = [(70, 300, 130), (61, 33, 49), (97, 515, 401), (50, 1, 20), (50, 0, 20), (49, 4099, 17)]
ON_HARDWARE = pytest.param(
    "avx512",
    dots.AVX512_BF16,
    marks=pytest.mark.skipif(not dots.pair_dot(VECTORS["avx512"]), reason="no AVX-512 BF16"),
)


def rounded(x):
    return x.astype("bfloat16").astype("float64")


def compiled(inputs, outputs, **settings):
    with kt.config.change(check_memory="end", num_threads=3, **settings):
        return kt.function(inputs, outputs)


def using(dot):
    return mock.patch("kroton.targets.cpu.target.pair_dot", lambda vectors: dot)


@pytest.mark.parametrize(
    ("vectors", "dtype"), [("host", "bfloat16"), ("avx2", "float16"), ("neon", "bfloat16")]
)
def test_narrow_weights_are_widened_inside_the_product(vectors, dtype):
    a, b, c = kt.matrix(), kt.matrix(dtype=dtype), kt.matrix(dtype=dtype)
    f = compiled([a, b, c], [a @ b, a @ c.T, (c @ a.T).T], vectors=vectors)
    for m, k, n in [(1, 150, 301), (3, 5000, 19), (2, 0, 5), (20, 133, 70)]:
        left, right = floats(m, k), floats(k, n).astype(dtype)
        want = (left.astype("float64") @ right.astype("float64")).astype("float32")
        assert_same(f(left, right, right.T.copy()), [want] * 3, 2e-4)


@pytest.mark.parametrize("rows", [1, 8])
def test_no_wide_copy_of_narrow_weights_is_made(rows):
    x, w = kt.placeholder(shape=(rows, 200)), kt.nn.Parameter(whole(200, 200, dtype="bfloat16"))
    plan = compiled([x], [x @ w, x @ w.T, w @ x[0]])._levels([floats(rows, 200)]).plan
    assert max(b.elements for b in plan.allocations if b.dtype == "float32") < 200 * 200


def test_a_loop_over_narrow_weights():
    w, xs = kt.shared(whole(40, 40, dtype="bfloat16") / 16), kt.tensor3()
    assert w.dtype == "bfloat16"
    last, _ = kt.scan(lambda h, x: (kt.tanh(h @ w + x @ w.T), None), xs[0], xs)
    outputs, rows = [last, kt.grad(last.sum(), xs)], floats(5, 2, 40)
    want = kt.function([xs], outputs, backend="reference")(rows)
    assert_same(compiled([xs], outputs)(rows), want, 1e-4)


@pytest.mark.parametrize(("vectors", "dot"), [ON_HARDWARE, ("avx2", dots.EMULATED_PAIRS)])
def test_mixed_precision_rounds_the_operands_and_sums_in_float32(vectors, dot):
    a, at, b, bt = (kt.matrix() for _ in range(4))
    narrow = b.astype("bfloat16")
    outputs = [a @ b, at.T @ b, a @ bt.T, at.T @ bt.T, a @ narrow]
    with using(dot), eager_threads():
        f = compiled([a, at, b, bt], outputs, vectors=vectors, mixed_precision=True, verify=True)
        with mock.patch("kroton.targets.cpu.matmul._suits_pairs", return_value=True):
            for m, k, n in SHAPES:
                left, right = floats(m, k), floats(k, n)
                want = (rounded(left) @ rounded(right)).astype("float32")
                assert_same(f(left, left.T.copy(), right, right.T.copy()), [want] * 5, 3e-4)


@settings(max_examples=12, deadline=None, derandomize=True, database=None)
@given(
    sizes=st.tuples(st.integers(1, 3), *[st.integers(4, 140)] * 3),
    flips=st.tuples(st.booleans(), st.booleans()),
    step=st.sampled_from([1, -1, 2]),
    threads=st.sampled_from([1, 5]),
)
def test_any_sizes_and_strides_in_pairs(sizes, flips, step, threads):
    count, m, k, n = sizes

    def operand(rows, columns, flipped):
        """Whole numbers, which bfloat16 holds, with a margin that a view leaves out."""
        shape = (count, columns, rows) if flipped else (count, rows, columns)
        array = whole(count, abs(step) * shape[1], shape[2] + 3, dtype="float32")
        array[..., :3] = np.nan
        views = kt.nn.Parameter(array.astype("bfloat16")), array
        return [x[:, ::step, 3:].swapaxes(1, 2 if flipped else 1) for x in views]

    (a, left), (b, right) = operand(m, k, flips[0]), operand(k, n, flips[1])
    dot = dots.pair_dot(VECTORS["avx512"]) or dots.EMULATED_PAIRS
    chosen = kt.config.change(num_threads=threads, vectors="avx512", check_memory="end")
    with using(dot), eager_threads(), chosen:
        assert_same((a.astype("float32") @ b).eval(), left @ right, 0)


def test_an_infinity_spoils_only_its_own_row_and_column():
    a, b = kt.matrix(), kt.matrix()
    left, right = whole(64, 33), whole(33, 64)
    left[5, 32], right[0, 7] = np.inf, np.nan
    with np.errstate(invalid="ignore"):
        assert_same(compiled([a, b], a @ b, mixed_precision=True)(left, right), left @ right)


def test_float32_is_not_rounded_by_default_nor_float64_ever():
    left, right = floats(64, 64), floats(64, 64, seed=1)
    a, b = kt.matrix(), kt.matrix(dtype="bfloat16")
    assert_same(compiled([a], a @ right)(left), left @ right)
    narrow = right.astype("bfloat16")
    assert_same(compiled([a, b], a @ b)(left, narrow), left @ narrow.astype("float32"))
    wide = compiled([a], a.astype("float64") @ right, mixed_precision=True)(left)
    assert_same(wide, left.astype("float64") @ right)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_stacks_of_narrow_matrices(dtype):
    a, b = kt.tensor3(dtype=dtype), kt.tensor3(dtype=dtype)
    left, right = whole(3, 21, 67, dtype=dtype), whole(3, 67, 35, dtype=dtype)
    want = left.astype("float32") @ right.astype("float32")
    assert_same(compiled([a, b], a @ b)(left, right), want.astype(dtype), 0)
