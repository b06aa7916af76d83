"""Every family of kernels, at the ends of the range of dtypes and their values."""

import numpy as np
import pytest

import kroton as kt
from support import assert_back_ends_agree, randn, whole

FAMILIES = {
    "arithmetic": lambda x: [x + x * x, x // x[::-1], x % x[::-1], kt.maximum(x, x[::-1]), x**3],
    "totals": lambda x: [x.sum(0), x.prod(1), x.any(1), x.all(), x.mean(1), x.cumsum(1)],
    "extremes": lambda x: [x.max(0), x.min(), x.argmax(1), kt.sort(x, 0)],
    "moves": lambda x: [x.T, x[::-1, ::2], kt.concatenate([x, x], 1), kt.pad(x, 1), kt.tril(x)],
    "indices": lambda x: [x[:, [0, -1]], kt.inc_subtensor(x[[0, 0, -1]], x[0])],
    "masks": lambda x: [x[x > 0], *kt.nonzero(x), x[x > 0].sum()],
    "products": lambda x: [x @ x.T, kt.conv(x[None, None], x[None, None, :2, :2], padding=1)],
    "pools": lambda x: [pool(x[None, None], (2, 2), 1, 1) for pool in (kt.max_pool, kt.sum_pool)],
}


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64"])
@pytest.mark.parametrize("name", FAMILIES)
def test_discrete_dtypes(name, dtype):
    shapes = [(5, 19), (1, 1), (0, 3), (3, 0), (40, 70)]
    assert_back_ends_agree(FAMILIES[name], [[whole(*shape, dtype=dtype)] for shape in shapes])


@pytest.mark.parametrize("shape", [(1, 1), (1, 4), (4, 1)])
def test_shared_variables_with_axes_of_one(shape):
    x = kt.shared(whole(*shape, dtype="float64"))
    assert_back_ends_agree(lambda: [y for build in FAMILIES.values() for y in build(x)], [[]])


def test_extreme_constants():
    def build(x, n):
        return [x * 1e38 * 1e38, x / 2.0**-120, n + (2**63 - 1), n * -(2**63), n // -1, n > 2**70]

    assert_back_ends_agree(build, [[randn(5, dtype="float32"), np.array([1, -(2**63), 5])]])


def test_half_precision_in_loops_branches_and_updates(backend):
    x, w = kt.matrix(dtype="float16"), kt.shared(np.eye(2, dtype="float16"))
    last, _ = kt.scan(lambda h, row: (h + row, None), x[0], x @ w)
    cost = kt.ifelse(x.sum() > 0, last, -last).sum()
    step = kt.function([x], [cost, cost.astype("float32") * 2], updates={w: w - kt.grad(cost, w)})
    assert step(np.ones((3, 2), "float16")) == [8, 16]
    assert w.get_value().tolist() == [[-2, -3], [-3, -2]]


def test_a_list_of_integers_beyond_int64_keeps_its_digits():
    numbers, x = [1, 2**63 + 1, 2**64 - 1], kt.vector("x", dtype="uint64")
    assert kt.constant(numbers, "uint64").data.tolist() == numbers
    assert x.eval({x: numbers}).tolist() == numbers
