from functools import partial

import numpy as np
import pytest
from scipy import special

import kroton as kt
from kroton.errors import CheckError, ShapeError
from op_tables.reductions_table import CASES, SHAPES
from support import assert_same, compile_for, differentiable, evaluate, randn


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("case", CASES, ids=str)
def test_values(case, dtype, backend):
    case.check_values(SHAPES, dtype)


@pytest.mark.parametrize("case", differentiable(CASES), ids=str)
def test_derivatives(case, backend):
    case.check_derivatives((3, 2, 4))


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int32", "int64", "uint64"])
def test_integers_and_booleans(dtype, backend):
    def everything(m, x):
        totals = [x.sum(), x.prod(0), x.cumsum(1), x.all(1), x.any(0), m.diff(x)]
        return [*totals, x.max(), x.min(1), x.argmax(), x.argmin(0), x.mean(1, dtype="float64")]

    a = np.random.default_rng(0).integers(-100, 100, (3, 19)).astype(dtype)
    a[1, 4] = 0
    assert_same(evaluate(partial(everything, kt), [a]), everything(np, a))


def test_axes_in_any_form():
    a = randn(2, 3, 4)
    forms = [range(1, 3), [2, 1], np.array([1, -1]), kt.constant([1, 2]), (a for a in (1, 2))]
    got = evaluate(lambda x: [x.var(axis, ddof=1) for axis in forms[:4]] + [x.sum(forms[4])], [a])
    assert_same(got, [a.var((1, 2), ddof=1)] * 4 + [a.sum((1, 2))])


def test_a_float32_sum_keeps_its_digits(backend):
    assert evaluate(kt.sum, [np.array([2**24, 1, 1, 1, 1], "float32")]) == 2**24 + 4


def test_nan_wins_an_extremum(backend):
    a = np.array([[1, np.nan, 3, np.nan], [2, 5, 5, -np.inf]])
    got = evaluate(lambda x: [x.max(1), x.min(1), x.argmax(1), x.argmin(1)], [a])
    assert_same(got, [a.max(1), a.min(1), a.argmax(1), a.argmin(1)])


def test_the_first_of_a_tie_gets_the_gradient(backend):
    got = evaluate(lambda x: kt.grad(x.max(), x), [np.array([[1.0, 4], [4, 4]])])
    assert_same(got, np.array([[0.0, 1], [0, 0]]))


def test_products_with_zeros_have_derivatives(backend):
    kt.check_grad(lambda x: [x.prod(1), x.cumprod(1)], [np.array([[2.0, 0, 3], [0, 0, 5]])], 2)


@pytest.mark.parametrize("name", ["max", "argmin"])
def test_nothing_has_no_extremum(name, backend):
    with pytest.raises(ShapeError, match="axis 0 is empty"):
        evaluate(getattr(kt, name), [np.zeros((0, 2))])


def test_exponentials_of_extreme_rows(backend):
    a = np.array([[1e4, 0, -1e4], [-np.inf] * 3, [-np.inf, 1, 1], [np.inf, 0, 1], [np.nan, 0, 1]])
    f = compile_for(lambda x: [kt.logsumexp(x, 1), kt.log_softmax(x), kt.softmax(x)[:3]], [a])
    with np.errstate(all="ignore"):
        want = [special.logsumexp(a, 1), special.log_softmax(a, 1), special.softmax(a, 1)[:3]]
    assert_same(f(a), want)
    assert_same(f(a[:2, :0]), [np.full(2, -np.inf), a[:2, :0], a[:2, :0]])


SEARCHES = {
    "nonzero": lambda m, x: m.nonzero(x),
    "flatnonzero": lambda m, x: m.flatnonzero(x),
    "unique": lambda m, x: m.unique(x),
    "unique_with_all": lambda m, x: m.unique(x, True, True, True),
    "searchsorted": lambda m, x: [m.searchsorted(m.sort(x[0]), x, s) for s in ("left", "right")],
    "sorter": lambda m, x: m.searchsorted(x[0], 1.5, sorter=m.argsort(x[0])),
    "bincount": lambda m, x: [m.bincount(x[0]), m.bincount(x[1], minlength=3)],
    "compress": lambda m, x: m.compress(x[0], x, 1),
    "unravel": lambda m, x: [*m.unravel_index(x, (2, 3)), *m.unravel_index(x, (2, 3), "F")],
    "ravel": lambda m, x: m.ravel_multi_index((x[0], x[1]), (4, 5)),
    "ravel_wrap": lambda m, x: m.ravel_multi_index((x[0], -x[1]), (2, 3), "wrap", "F"),
    "ravel_clip": lambda m, x: m.ravel_multi_index((x[0], 2 - x[1]), (2, 3), "clip"),
}


@pytest.mark.parametrize("search", SEARCHES.values(), ids=SEARCHES)
def test_searching(search, backend):
    a = np.array([[3, 0, 1, 3], [2, 4, 1, 2]])
    f = compile_for(partial(search, kt), [a])
    for part in (a, a[:, 1:2], a[:, :0]):
        assert_same(f(part), search(np, part))


def test_weighted_counts(backend):
    numbers, weights = np.array([3, 0, 3]), randn(3)
    assert_same(evaluate(kt.bincount, [numbers, weights]), np.bincount(numbers, weights))
    kt.check_grad(kt.bincount, [numbers, weights], order=2)


def test_unique_merges_nan(backend):
    a = np.array([np.nan, 0, 2, np.nan, 0])
    got = evaluate(partial(kt.unique, return_counts=True), [a])
    assert_same(got, np.unique(a, return_counts=True))


def test_topk_prefers_the_first_of_a_tie(backend):
    a = np.array([[1, 7, 7, 0], [5, 2, 9, 2]], "uint8")
    f = compile_for(lambda x, k: [*kt.topk(x, k), kt.topk(x, k, largest=False)[1]], [a, 2])
    want = [np.array([[7, 7], [9, 5]], "uint8"), np.array([[1, 2], [2, 0]])]
    assert_same(f(a, 2), [*want, np.array([[3, 0], [1, 3]])])
    with pytest.raises(ShapeError, match="k is 5, and axis 1 has only 4"):
        f(a, 5)


@pytest.mark.parametrize(
    "build", [kt.bincount, lambda x: kt.unravel_index(x, 4), lambda x: kt.ravel_multi_index([x], 4)]
)
def test_a_negative_position_is_refused(build, backend):
    with pytest.raises(CheckError):
        evaluate(build, [np.array([1, -1])])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_running_sum_keeps_a_leading_negative_zero(axis, dtype, backend):
    x = np.array([[-0.0, -0.0, 0.0], [-0.0, 0.0, -0.0]], dtype)
    got = evaluate(lambda x: kt.cumsum(x, axis), [x], backend)
    assert_same(np.signbit(got), np.signbit(np.cumsum(x, axis)))


def test_float16_is_summed_in_float32():
    """In float16 itself, a running total stops growing at 2048."""
    total = evaluate(lambda x: kt.sum(x, 0), [np.ones((4096, 2), "float16")])
    np.testing.assert_array_equal(total, np.full(2, 4096, "float16"), strict=True)
