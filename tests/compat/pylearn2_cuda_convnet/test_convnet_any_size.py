"""What the original refused, and Theano's protocol called by hand."""

import io
import pickle

import numpy as np
import pytest
import theano.tensor as T
from pylearn2.sandbox.cuda_convnet.convnet_compile import convnet_available
from pylearn2.sandbox.cuda_convnet.filter_acts import FilterActs
from pylearn2.sandbox.cuda_convnet.pool import MaxPool
from pylearn2.sandbox.cuda_convnet.probabilistic_max_pooling import prob_max_pool_c01b
from pylearn2.sandbox.cuda_convnet.response_norm import CrossMapNorm
from pylearn2.sandbox.cuda_convnet.stochastic_pool import StochasticMaxPool, WeightedMaxPool

import kroton as kt
import theano
from support import assert_same, randn


def test_oblong_filters_and_images_with_odd_counts():
    x, w = randn(5, 4, 6, 3, dtype="float32"), randn(5, 2, 3, 7, dtype="float32")
    a, b = T.ftensor4(), T.ftensor4()
    y = FilterActs()(a, b)
    got, pooled = theano.function([a, b], [y, MaxPool(1, 2)(y)])(x, w)
    windows = np.lib.stride_tricks.sliding_window_view(x, (2, 3), (1, 2))
    assert_same(got, np.einsum("cijbuv,cuvf->fijb", windows, w))
    assert_same(pooled, got[:, ::2, ::2])


def test_the_protocol_by_hand():
    x, a, v = randn(1, 2, 2, 1, dtype="float32"), T.ftensor4(), T.ftensor4()
    op = pickle.loads(pickle.dumps(MaxPool(2, 2)))
    (y,) = op.make_node(a).outputs
    results = [y, *op.grad([a], [T.ones_like(y)]), *op.R_op([a], [v])]
    top = x.max(keepdims=True)
    assert_same(theano.function([a, v], results)(x, 3 * x), [top, np.float32(x == top), 3 * top])
    assert op.R_op([a], [None]) == [None]
    with pytest.raises(TypeError, match="4 axes"):
        op(T.fmatrix())


def test_probabilistic_pooling_with_top_down_input():
    x, above = randn(3, 2, 2, 2, dtype="float32"), randn(3, 1, 1, 2, dtype="float32")
    a, b = T.ftensor4(), T.ftensor4()
    weights = np.exp(x + above)
    each = weights / (1 + weights.sum((1, 2), keepdims=True))
    got = theano.function([a, b], prob_max_pool_c01b(a, (2, 2), b))(x, above)
    assert_same(got, [each.sum((1, 2), keepdims=True), each])


def test_a_training_step_has_no_host_step():
    a, w = T.ftensor4(), theano.shared(randn(2, 3, 3, 5, dtype="float32"))
    h = CrossMapNorm(3, 0.1, 0.75, False)(FilterActs(1, None, 2)(a, w) ** 2)[0]
    cost = sum(pool(3, 2)(h).sum() for pool in (MaxPool, StochasticMaxPool, WeightedMaxPool))
    step = theano.function([a], cost, updates={w: w - T.grad(cost, w)})
    assert convnet_available() and np.isfinite(step(randn(2, 8, 9, 3, dtype="float32")))
    plan = io.StringIO()
    kt.debugprint(step, file=plan)
    assert "Conv" in plan.getvalue() and "host" not in plan.getvalue().lower()
