"""Pooling and response normalisation. Images are (channel, row, column, batch)."""

import math

import numpy as np
import pytest
import theano.tensor as T
from pylearn2.sandbox.cuda_convnet.pool import MaxPool, MaxPoolGrad, MaxPoolRop, max_pool_c01b
from pylearn2.sandbox.cuda_convnet.response_norm import CrossMapNorm, CrossMapNormUndo
from pylearn2.sandbox.cuda_convnet.stochastic_pool import (
    StochasticMaxPool,
    WeightedMaxPool,
    stochastic_max_pool_c01b,
    weighted_max_pool_c01b,
)
from theano.sandbox.cuda.basic_ops import as_cuda_ndarray_variable, gpu_contiguous

import theano
from convnet_support import close, rand

# image size, ds, stride, start, output size
POOLS = [(6, 2, 2, 0, 3), (7, 2, 2, 0, 4), (8, 3, 2, 0, 4), (7, 3, 2, 1, 3), (6, 3, 2, -1, 3)]
NORMS = [(5, False), (4, False), (4, True), (5, True)]


def run(build, *arrays):
    inputs = [T.ftensor4() for _ in arrays]
    return [np.asarray(r) for r in theano.function(inputs, build(*inputs))(*arrays)]


def spans(n, ds, stride, start):
    count = math.ceil((n - start - ds) / stride) + 1
    return [slice(max(0, start + i * stride), start + i * stride + ds) for i in range(count)]


def pool_ref(x, ds, stride, start=0, reduce=np.max):
    cuts = spans(x.shape[1], ds, stride, start)
    y = np.zeros((x.shape[0], len(cuts), len(cuts), x.shape[3]))
    for i, j in np.ndindex(*y.shape[1:3]):
        y[:, i, j] = reduce(x[:, cuts[i], cuts[j]], (1, 2))
    return y


def unpool_ref(x, y, dy, ds, stride, start=0):
    """Send each output's gradient to every pixel of its window that equals it."""
    cuts, dx = spans(x.shape[1], ds, stride, start), np.zeros(x.shape)
    for i, j in np.ndindex(*y.shape[1:3]):
        window, out = np.s_[:, cuts[i], cuts[j]], np.s_[:, i : i + 1, j : j + 1]
        dx[window] += (x[window] == y[out]) * dy[out]
    return dx


def pool_rop_ref(x, v, ds, stride, start=0):
    """Take v at each window's maximum: the last one, row by row, if several tie."""
    cuts = spans(x.shape[1], ds, stride, start)
    y = np.zeros((x.shape[0], len(cuts), len(cuts), x.shape[3]))
    for c, i, j, b in np.ndindex(*y.shape):
        window = c, cuts[i], cuts[j], b
        y[c, i, j, b] = v[window].ravel()[::-1][x[window].ravel()[::-1].argmax()]
    return y


def norm_ref(x, size, scale, power, blocked):
    x, denoms = x.astype(np.float64), np.ones(x.shape)
    for c in range(len(x)):
        first = c // size * size if blocked else c - size // 2
        denoms[c] += scale * np.sum(x[max(0, first) : first + size] ** 2, 0)
    return x * denoms**-power, denoms


def norm_grad_ref(x, dy, *args):
    """Central differences, one channel at a time: pixels do not interact."""
    dx = np.zeros(x.shape)
    for c in range(len(x)):
        step = np.zeros(x.shape)
        step[c] = 1e-5
        change = norm_ref(x + step, *args)[0] - norm_ref(x - step, *args)[0]
        dx[c] = np.sum(change * dy, 0) / 2e-5
    return dx


@pytest.mark.parametrize("n, ds, stride, start, out", POOLS)
def test_max_pool_keeps_partial_windows_and_never_pads_with_zero(n, ds, stride, start, out):
    x, dy = rand(16, n, n, 2) - 5, rand(16, out, out, 2)

    def build(a):
        y = max_pool_c01b(a, (ds, ds), (stride, stride), start=start)
        return [y, T.grad((y * dy).sum(), a)]

    y, dx = run(build, x)
    assert y.shape == dy.shape
    close(y, pool_ref(x, ds, stride, start))
    close(dx, unpool_ref(x, y, dy, ds, stride, start))


def test_max_pool_gives_the_whole_gradient_to_every_tie():
    x, dy = np.round(rand(16, 6, 6, 2)), rand(16, 3, 3, 2)

    def build(a, g):
        y = MaxPool(ds=3, stride=2)(gpu_contiguous(a))
        direct = MaxPoolGrad(3, 2, 0)(gpu_contiguous(a), y, gpu_contiguous(g))
        return [T.grad((y * g).sum(), a), direct]

    for dx in run(build, x, dy):
        close(dx, unpool_ref(x, pool_ref(x, 3, 2), dy, 3, 2))


@pytest.mark.parametrize("ties", [False, True])
def test_max_pool_r_op_follows_one_maximum(ties):
    x, v = rand(16, 6, 6, 2), rand(16, 6, 6, 2, seed=1)
    x = np.round(x) if ties else x

    def build(a, b):
        a = gpu_contiguous(a)
        return [T.Rop(MaxPool(3, 2)(a), a, gpu_contiguous(b))]

    close(run(build, x, v)[0], pool_rop_ref(x, v, 3, 2))


def test_max_pool_identity_and_bad_arguments():
    assert len({MaxPool(3, 2), MaxPool(ds=3, stride=2, start=0, outputs=0)}) == 1
    assert MaxPool(3, 2) != MaxPool(3, 2, 1)
    with pytest.raises(ValueError):
        max_pool_c01b(T.ftensor4(), (3, 3), (2, 1))
    with pytest.raises(ValueError):
        run(lambda a: [max_pool_c01b(a, (5, 5), (2, 2))], rand(16, 4, 4, 2))


def test_stochastic_pool_samples_in_proportion_to_value():
    x = np.tile(np.array([[0, 1], [3, 6]], np.float32)[None, :, :, None], (16, 4, 4, 32))
    x[:, :2, :2] = 0
    a = T.ftensor4()
    f = theano.function([a], stochastic_max_pool_c01b(a, (2, 2), (2, 2)))
    first, second = np.array(f(x)), np.array(f(x))
    assert first.shape == (16, 4, 4, 32) and not np.array_equal(first, second)
    assert not first[:, 0, 0].any()
    shares = [np.mean(first[:, 1:] == v) for v in (0, 1, 3, 6)]
    np.testing.assert_allclose(shares, [0, 0.1, 0.3, 0.6], atol=0.03)


def test_stochastic_pool_gradient_follows_the_same_seeded_draw():
    x, dy = np.abs(rand(16, 6, 6, 2)) + 0.1, rand(16, 3, 3, 2)

    def draw(seed):
        def build(a):
            y = StochasticMaxPool(3, 2, seed=seed)(gpu_contiguous(a))
            return [y, T.grad((y * dy).sum(), a)]

        return run(build, x)

    y, dx = draw(5)
    assert (y < pool_ref(x, 3, 2)).any()
    close(unpool_ref(x, y, np.ones(y.shape), 3, 2).sum((1, 2), np.float32), np.full((16, 2), 9))
    close(dx, unpool_ref(x, y, dy, 3, 2))
    close(draw(5)[0], y)
    assert not np.array_equal(draw(6)[0], y)


def test_weighted_pool_is_the_mean_of_the_stochastic_one():
    x = np.abs(rand(16, 6, 6, 2)) + 0.1
    (y,) = run(lambda a: [weighted_max_pool_c01b(a, (3, 3), (2, 2))], x)
    close(y, pool_ref(x * x, 3, 2, reduce=np.sum) / pool_ref(x, 3, 2, reduce=np.sum))


@pytest.mark.parametrize("size, blocked", NORMS)
def test_cross_map_norm_window_and_denominators(size, blocked):
    x = 2 * rand(16, 3, 3, 2)
    op = CrossMapNorm(size_f=size, add_scale=0.25, pow_scale=0.75, blocked=blocked)
    y, denoms = run(lambda a: op(gpu_contiguous(a)), x)
    want = norm_ref(x, size, 0.25, 0.75, blocked)
    close(y, want[0])
    close(denoms, want[1])


@pytest.mark.parametrize("size, blocked", NORMS)
def test_cross_map_norm_gradient(size, blocked):
    x, dy, args = (rand(16, 2, 2, 3), rand(16, 2, 2, 3, seed=1), (size, 0.5, 0.75, blocked))

    def build(a, g):
        y, denoms = CrossMapNorm(*args)(gpu_contiguous(a))
        direct = CrossMapNormUndo(*args)(gpu_contiguous(a), y, denoms, gpu_contiguous(g))
        return [T.grad((y * g).sum(), a), direct[0]]

    for dx in run(build, x, dy):
        close(dx, norm_grad_ref(x, dy, *args))


def test_cross_map_norm_undo_has_an_in_place_twin_with_the_same_result():
    x, dy, args = rand(16, 2, 2, 3), rand(16, 2, 2, 3, seed=1), (5, 0.5, 0.75, False)
    plain = CrossMapNormUndo(*args)
    twin = plain.as_inplace()
    assert twin.inplace and not plain.inplace
    assert twin != plain and twin == CrossMapNormUndo(*args, inplace=True)
    with pytest.raises(ValueError):
        twin.as_inplace()
    a, g = T.ftensor4(), T.ftensor4()
    y, denoms = CrossMapNorm(*args)(gpu_contiguous(a))
    dx = twin(gpu_contiguous(a), y, denoms, gpu_contiguous(g))[0]
    f = theano.function([a, g], dx, accept_inplace=True)
    close(np.asarray(f(x, dy)), norm_grad_ref(x, dy, *args))


def test_pooling_ops_called_directly_on_a_ragged_image():
    x, v = np.abs(rand(16, 7, 7, 2)) + 0.1, rand(16, 7, 7, 2, seed=1)

    def build(a, b):
        a, b = as_cuda_ndarray_variable(a), as_cuda_ndarray_variable(b)
        return [MaxPoolRop(3, 2, 1)(a, b), WeightedMaxPool(3, 2, 1)(a)]

    tangent, weighted = run(build, x, v)
    close(tangent, pool_rop_ref(x, v, 3, 2, 1))
    close(weighted, pool_ref(x * x, 3, 2, 1, np.sum) / pool_ref(x, 3, 2, 1, np.sum))
