"""The routines that sort and search, against NumPy."""

import contextlib
import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kroton as kt
from kroton.errors import CheckError, ShapeError

DTYPES = ["float32", "float64", "int64", "uint64", "int32", "int8", "uint16", "bool"]
LENGTHS = [0, 1, 2, 3, 7, 16, 17, 32, 33, 64, 65, 255, 300, 1031, 5000]


def samples(dtype, length, rng):
    """Three lines each of spread values, of few values, and of values that differ in low bits."""
    shape = (3, length)
    if dtype == "bool":
        return [rng.random(shape) < chance for chance in (0.02, 0.5, 0.98)]
    if dtype.startswith("float"):
        odd = np.array([0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, 1e-45, -1.5], dtype)
        close = 1 + np.finfo(dtype).eps * rng.integers(0, 50, shape)
        close[:, :1] = -1e30
        found = [rng.normal(size=shape), rng.choice(odd, shape), close, np.ones(shape)]
        return [x.astype(dtype) for x in (*found, np.sort(found[0]))]
    limits = np.iinfo(dtype)
    ends = np.array([limits.min, limits.min + 1, 0, 1, 2, limits.max - 1, limits.max], dtype)
    return [rng.integers(limits.min, limits.max, shape, dtype, True), rng.choice(ends, shape)]


def order_of(x, descending):
    if not descending:
        return np.argsort(x, -1, kind="stable")
    return x.shape[-1] - 1 - np.argsort(x[..., ::-1], -1, kind="stable")[..., ::-1]


def assert_identical(found, expected):
    np.testing.assert_array_equal(found, expected, strict=True)
    if found.dtype.kind == "f":
        np.testing.assert_array_equal(
            np.signbit(found[found == 0]), np.signbit(expected[found == 0])
        )


def is_native(f):
    with contextlib.redirect_stdout(io.StringIO()) as text:
        f.explain()
    return "Plan" in text.getvalue() and "on the host" not in text.getvalue()


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("dtype", DTYPES)
def test_sorts_and_ranks(dtype, descending):
    x, k, rng = kt.matrix(dtype=dtype), kt.scalar(dtype="int64"), np.random.default_rng(0)
    options = {"descending": descending}
    results = [kt.sort(x, **options), kt.argsort(x, **options), *kt.topk(x, k, largest=descending)]
    f = kt.function([x, k], results)
    for length in LENGTHS[::-1]:
        for a in samples(dtype, length, rng):
            order = order_of(a, descending)
            ordered = np.take_along_axis(a, order, -1)
            for count in {min(n, length) for n in (0, 1, 10, 40, length)}:
                expected = [ordered, order, ordered[:, :count], order[:, :count]]
                for found, wanted in zip(f(a, count), expected, strict=True):
                    assert_identical(found, wanted)
    assert is_native(f)


@pytest.mark.parametrize("dtype", DTYPES)
def test_positions_of_extrema_and_of_true_elements(dtype):
    x, rng = kt.matrix(dtype=dtype), np.random.default_rng(1)
    f = kt.function([x], [kt.argmax(x, 1), kt.argmin(x, 1), kt.argmax(x), *kt.nonzero(x)])
    for length in LENGTHS[:0:-1]:
        for a in samples(dtype, length, rng):
            expected = [a.argmax(1), a.argmin(1), a.argmax(), *a.nonzero()]
            for found, wanted in zip(f(a), expected, strict=True):
                np.testing.assert_array_equal(found, wanted)
    assert is_native(f)


@pytest.mark.parametrize("dtype", DTYPES)
def test_searches_and_sets(dtype):
    x, y, rng = kt.vector(dtype=dtype), kt.matrix(dtype=dtype), np.random.default_rng(2)
    places = [kt.searchsorted(kt.sort(x), y, side) for side in ("left", "right")]
    f = kt.function([x, y], [*places, kt.isin(y, x), *kt.unique(y, True, True, True)])
    for length in LENGTHS[::-1]:
        for b in samples(dtype, length, rng):
            a = b[0, ::3]
            places = [np.searchsorted(np.sort(a), b, side) for side in ("left", "right")]
            expected = [*places, np.isin(b, a), *np.unique(b, True, True, True)]
            for found, wanted in zip(f(a, b), expected, strict=True):
                np.testing.assert_array_equal(found, wanted)
    assert is_native(f)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.lists(st.integers(1, 40), min_size=1, max_size=3), st.data())
def test_any_axis_of_any_view(shape, data):
    axis = data.draw(st.integers(0, len(shape) - 1))
    a = np.random.default_rng(3).integers(0, 9, shape[::-1]).astype("float32")
    x = kt.placeholder(shape=[None] * len(shape))
    view = kt.flip(x.T, 0)
    results = [kt.sort(view, axis), kt.argsort(view, axis), *kt.topk(view, 1, axis)]
    results += [kt.argmax(view, axis), *kt.nonzero(view), view[view > 4]]
    with kt.config.change(backend="reference"):
        expected = kt.function([x], results)(a)
    for found, wanted in zip(kt.function([x], results)(a), expected, strict=True):
        assert_identical(found, wanted)


def test_a_loop_sorts_and_selects_natively():
    xs = kt.matrix()

    def step(best, x):
        kept = kt.topk(kt.concatenate([best, x]), 4)[0]
        return kept, kt.searchsorted(kt.sort(x), kept).sum() + x[x > 0].size

    best, counts = kt.scan(step, kt.full(4, -9.0, "float32"), xs)
    f, a = kt.function([xs], [best, counts]), np.random.default_rng(4).normal(size=(20, 30))
    a = a.astype("float32")
    kept = [np.sort(a[: n + 1], None)[::-1][:4] for n in range(len(a))]
    expected = [
        np.searchsorted(np.sort(x), k).sum() + (x > 0).sum() for x, k in zip(a, kept, strict=True)
    ]
    found = f(a)
    assert_identical(found[0], kept[-1])
    np.testing.assert_array_equal(found[1], expected)
    assert is_native(f)


@pytest.mark.parametrize(("k", "message"), [(4, "has only 3 elements"), (-1, "k is -1")])
def test_a_count_out_of_range_is_refused(k, message):
    x, count = kt.vector(), kt.scalar(dtype="int64")
    with pytest.raises(ShapeError, match=message):
        kt.function([x, count], kt.topk(x, count))([1, 2, 3], k)


@pytest.mark.parametrize("side", ["left", "right"])
def test_each_example_searches_its_own_vector(side, backend):
    x, y, rng = kt.matrix(), kt.matrix(), np.random.default_rng(5)
    places = kt.vmap(lambda line, values: kt.searchsorted(line, values, side))(x, y)
    a, b = (rng.choice(np.array([0, 1, 2, 3, np.nan], "float32"), (5, n)) for n in (9, 13))
    a.sort()
    expected = [np.searchsorted(*pair, side) for pair in zip(a, b, strict=True)]
    np.testing.assert_array_equal(kt.function([x, y], places)(a, b), expected)
    np.testing.assert_array_equal(places.owner.op.expand(x, y).eval({x: a, y: b}), expected)


@pytest.mark.parametrize("dtype", ["float16", "complex64"])
def test_other_dtypes_sort(dtype):
    a, x = np.array([3, -1, 2.5, -1, 0], dtype), kt.vector(dtype=dtype)
    f = kt.function(
        [x], [kt.sort(x), kt.argsort(x), kt.searchsorted(kt.sort(x), x), *kt.nonzero(x)]
    )
    expected = [np.sort(a), order_of(a, False), np.searchsorted(np.sort(a), a), *a.nonzero()]
    for found, wanted in zip(f(a), expected, strict=True):
        assert_identical(found, wanted)


@pytest.mark.parametrize("threads", [2, 5])
@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_threads_share_one_long_line(dtype, threads):
    x = kt.vector(dtype=dtype)
    with kt.config.change(num_threads=threads):
        f = kt.function([x], [kt.sort(x), kt.argsort(x)])
    for lines in samples(dtype, 70_001, np.random.default_rng(6)):
        order = order_of(lines[0], False)
        for found, wanted in zip(f(lines[0]), [lines[0][order], order], strict=True):
            assert_identical(found, wanted)


@pytest.mark.parametrize("vectors", ["host", "neon"])
@pytest.mark.parametrize("dtype", ["int64", "uint64", "int32", "int16"])
def test_integers_of_every_range_and_spread(dtype, vectors):
    """Narrow ranges are counted, even spreads go by buckets, and crowded ones are sorted."""
    x, rng, limits = kt.vector(dtype=dtype), np.random.default_rng(1), np.iinfo(dtype)
    with kt.config.change(vectors=vectors):
        f = kt.function([x], [kt.sort(x), kt.argsort(x), kt.argsort(x, descending=True)])
    for length in (1024, 2047, 4097):
        for span in (0, 1, length // 2 - 1, length // 2, length, 5 * length, limits.max):
            for low in (limits.min, limits.max - span):
                even = rng.integers(low, low + span, length, dtype, True)
                for copies in (0, 14, 40):
                    values = even.copy()
                    values[rng.permutation(length)[:copies]] = even[0]
                    expected = np.sort(values), order_of(values, False), order_of(values, True)
                    for found, wanted in zip(f(values), expected, strict=True):
                        assert_identical(found, wanted)


def test_bincount_refuses_what_would_lie_outside_its_result():
    x = kt.vector(dtype="int64")
    f = kt.function([x], kt.bincount(x, minlength=2))
    assert f([3, 0, 3]).tolist() == [1, 0, 0, 2] and f(np.zeros(0, int)).tolist() == [0, 0]
    with pytest.raises(CheckError, match="negative"):
        f([1, -(2**40)])
    with pytest.raises(ValueError, match="too big"):
        f([1, 2**63 - 1])
