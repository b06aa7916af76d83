"""Reductions over segments, against a loop over them."""

import numpy as np
import pytest

import kroton as kt
from kroton.errors import CheckError, ShapeError
from random_graphs import eager_threads
from support import assert_same, randn

IDS = np.array([3, 0, 3, 1, 0, 3])
REDUCTIONS = {"sum": 0, "mean": 0, "max": -np.inf, "min": np.inf}  # With an empty segment's value.


@pytest.mark.parametrize("name", REDUCTIONS)
def test_values_and_derivatives(name, backend):
    function = getattr(kt, f"segment_{name}")
    x, ids = kt.matrix(dtype="float64"), kt.vector(dtype="int32")
    f = kt.function([x, ids], [function(x, ids), function(x, ids, 5)])
    for rows in (6, 1, 0):
        a, labels = randn(6, 19)[:rows], IDS[:rows].astype("int32")
        a[:1, 0], a[1:2, 1] = np.nan, np.inf
        parts = [a[labels == i] for i in range(5)]
        empty = np.full(19, REDUCTIONS[name], "float64")
        expected = np.stack([getattr(np, name)(part, 0) if len(part) else empty for part in parts])
        assert_same(f(a, labels), [expected[: 4 if rows else 0], expected])
    kt.check_grad(lambda x: kt.sin(function(x, IDS % 2)), [randn(6, 2)], order=2)
    batch = randn(2, 6)
    found = kt.vmap(lambda row: function(row, IDS))(kt.constant(batch)).eval()
    assert_same(found, function(batch.T, IDS).eval().T)


def test_ties_integers_and_empty_segments():
    slope = kt.grad(lambda x: kt.segment_max(x, [0, 0, 0, 2], empty=0).sum())
    assert slope(np.array([5.0, 1, 5, 2])).tolist() == [0.5, 0, 0.5, 1]
    small = np.array([100, 100, -7], "int8")
    assert kt.segment_sum(small, [0, 0, 2]).eval().tolist() == [200, 0, -7]
    assert kt.segment_max(small, [0, 0, 2]).eval().tolist() == [100, -128, -7]


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int8", "uint64"])
@pytest.mark.parametrize("shape", [(3000,), (700, 150)])
def test_extrema_of_many_rows_in_few_segments(dtype, shape, backend):
    rng = np.random.default_rng(0)
    a, labels = rng.uniform(0, 120, shape).astype(dtype), rng.integers(0, 37, shape[0])
    x, ids = kt.placeholder(shape=[None] * len(shape), dtype=dtype), kt.vector(dtype="int64")
    with eager_threads():
        found = kt.function([x, ids], [kt.segment_max(x, ids), kt.segment_min(x, ids)])(a, labels)
    parts = [a[labels == i] for i in range(37)]
    assert_same(found, [np.stack([pick(p, 0) for p in parts]) for pick in (np.max, np.min)], 0)


def test_bad_ids_are_refused():
    with pytest.raises(CheckError, match=r"must lie in \[0, num_segments\)"):
        kt.segment_sum([1.0, 2.0], [0, -1], 2).eval()
    # A large id fails two checks, and a GPU runs them in another order.
    errors = CheckError if kt.config.device == "cpu" else (CheckError, kt.errors.BoundsError)
    with pytest.raises(errors, match=r"must lie in \[0, num_segments\)|index 2 is out of range"):
        kt.segment_sum([1.0, 2.0], [0, 2], 2).eval()
    with pytest.raises(ShapeError, match="2 rows for 1 segment_ids"):
        kt.segment_sum([1.0, 2.0], [0])
