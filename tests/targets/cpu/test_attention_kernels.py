"""The routines of attention, against the reference: every edge of a panel, a block and a vector."""

import numpy as np
import pytest

import kroton as kt
from kroton import nn
from support import assert_same, compile_for, evaluate, randn

# The queries, the keys, their features, the values' features, and the offset.
SIZES = [(1, 300, 64, 80, 290), (3, 130, 5, 3, 126), (2, 9, 4, 4, -1), (4, 0, 2, 2, 0)]
SIZES += [(17, 70, 33, 16, 60), (64, 64, 16, 70, 0), (150, 170, 7, 9, 5), (100, 37, 8, 1, -50)]
MACHINES = [("avx512", "float32", 2), ("avx2", "float64", 1), ("neon", "float32", 16)]


def arguments(queries, keys, features, mixed, offset, dtype):
    """Two heads of keys and values serve four of queries. Time is outside the heads."""
    shapes = (queries, 2, 2, features), (keys, 2, features), (keys, 2, mixed), (2, queries, keys)
    q, k, v, bias = (randn(*shape, seed=n, dtype=dtype) for n, shape in enumerate(shapes))
    bias[bias > 1.5] = -np.inf
    return q, k, v, bias, randn(queries, keys) < 1, np.array(offset)


def build(options, q, k, v, bias, mask, offset):
    given = {"mask": mask, "bias": bias, "causal": True, "offset": offset}
    given["dropout"] = nn.Dropout(0.25, rng=0)
    heads = kt.moveaxis(q, 0, 2), *(kt.moveaxis(x, 0, 1)[:, None] for x in (k, v))
    y = kt.dot_product_attention(*heads, **{name: given[name] for name in options & given.keys()})
    wrt = [q, k, v, *[bias] * ("bias" in options)]
    return [y, *kt.grad(kt.sin(y).sum(), wrt)] if "gradient" in options else [y]


@pytest.mark.parametrize(("vectors", "dtype", "threads"), MACHINES)
@pytest.mark.parametrize(
    "options",
    ["gradient", "causal offset mask bias", "gradient causal offset mask bias dropout"],
)
def test_every_size(options, vectors, dtype, threads):
    calls = [arguments(*sizes, dtype) for sizes in SIZES]
    with kt.config.change(vectors=vectors, num_threads=threads):
        native, reference = (
            compile_for(lambda *xs: build(set(options.split()), *xs), calls[0], backend)
            for backend in ("cpu", "reference")
        )
        for call in calls:
            assert_same(native(*call), reference(*call))


@pytest.mark.parametrize(("heads", "vectors"), [(3, "avx512"), (8, "avx2")])
def test_heads_that_share_their_keys_decode_together(heads, vectors):
    def build(q, k, v, bias):
        q = kt.specify_shape(q, (None, heads, None, None))
        return kt.dot_product_attention(
            q, k[:, None], v[:, None], bias=bias, causal=True, offset=127
        )

    arrays = [randn(2, heads, 2, 21), randn(2, 150, 21), randn(2, 150, 75), randn(heads, 2, 150)]
    with kt.config.change(vectors=vectors):
        assert_same(evaluate(build, arrays), evaluate(build, arrays, "reference"))


@pytest.mark.parametrize("queries", [1, 20])
def test_operands_in_any_layout(queries):
    def build(q, k, v, mask):
        mask = kt.broadcast_to(mask, (2, queries, 40))
        y = kt.dot_product_attention(q.mT, k[::-1].mT, v[:, ::-1, ::2], mask=mask)
        return [y, kt.dot_product_attention(q.mT, v, v, mask=mask), kt.grad(y.sum(), k)]

    arrays = [randn(2, 6, queries), randn(2, 6, 40), randn(2, 40, 6), randn(queries, 40) > 0]
    native, reference = (compile_for(build, arrays, backend) for backend in ("cpu", "reference"))
    assert_same(native(*arrays), reference(*arrays))


def test_heads_are_read_and_written_in_place():
    x = kt.placeholder(shape=(2, 100, 3, 4, 16))
    y = kt.dot_product_attention(*kt.transpose(x, (2, 0, 3, 1, 4)), causal=True)
    f = kt.function([x], kt.swapaxes(y, 1, 2).reshape(200, 64) @ randn(64, 64, dtype="float32"))
    plan = f._levels([np.ones(x.static_shape, "float32")]).plan
    labels = {step.label for region in plan.regions for step in region.steps}
    assert labels - {"pack"} == {"attention", "matmul"}


@pytest.mark.parametrize(("queries", "keys", "wrt"), [(1, 8192, 0), (1024, 1024, 3)])
def test_one_sequence_keeps_many_threads_busy(queries, keys, wrt):
    arrays = [np.ones((4, n, 64), "float32") for n in (queries, keys, keys)]
    xs = [kt.placeholder(shape=a.shape) for a in arrays]
    y = kt.dot_product_attention(*xs, causal=True, offset=keys - queries)
    with kt.config.change(num_threads=64):
        f = kt.function(xs, [y, *kt.grad(y.sum(), xs[:wrt])])
    regions = f._levels(arrays).plan.regions
    heavy = [region for region in regions if region.steps[0].label.startswith("attention")]
    assert [region.partitions for region in heavy] == [64] * (1 + bool(wrt))
