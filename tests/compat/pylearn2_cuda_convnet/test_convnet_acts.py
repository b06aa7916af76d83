"""FilterActs, ImageActs and WeightActs. Images are (channel, row, column, batch)."""

import math

import numpy as np
import pytest
import theano.tensor as T
from pylearn2.sandbox.cuda_convnet.filter_acts import FilterActs
from pylearn2.sandbox.cuda_convnet.img_acts import ImageActs
from pylearn2.sandbox.cuda_convnet.weight_acts import WeightActs
from theano.sandbox.cuda.basic_ops import gpu_contiguous

import theano
from convnet_support import close, rand

# rows, columns, filter size, pad, stride; the last two end on a partial window
GEOMETRIES = [(5, 4, 3, 0, 1), (4, 4, 3, 2, 1), (7, 7, 3, 1, 2), (6, 7, 3, 0, 2), (7, 6, 4, 1, 3)]


def run(build, *arrays):
    inputs = [T.ftensor4() for _ in arrays]
    outputs = build(*map(gpu_contiguous, inputs))
    return [np.asarray(r) for r in theano.function(inputs, outputs)(*arrays)]


def modules(shape, size, pad, stride):
    return tuple(math.ceil((n + 2 * pad - size) / stride) + 1 for n in shape)


def taps(shape, size, pad, stride):
    """Every (output row, column, filter row, column, image row, column) that meets."""
    for i, j, u, v in np.ndindex(*modules(shape, size, pad, stride), size, size):
        r, c = i * stride + u - pad, j * stride + v - pad
        if 0 <= r < shape[0] and 0 <= c < shape[1]:
            yield i, j, u, v, r, c


def filter_ref(x, w, pad, stride):
    geometry = x.shape[1:3], w.shape[1], pad, stride
    y = np.zeros((w.shape[3], *modules(*geometry), x.shape[3]))
    for i, j, u, v, r, c in taps(*geometry):
        y[:, i, j] += w[:, u, v].T @ x[:, r, c]
    return y


def image_ref(h, w, shape, pad, stride):
    x = np.zeros((w.shape[0], *shape, h.shape[3]))
    for i, j, u, v, r, c in taps(shape, w.shape[1], pad, stride):
        x[:, r, c] += w[:, u, v] @ h[:, i, j]
    return x


def weight_ref(x, h, size, pad, stride):
    w = np.zeros((x.shape[0], size, size, h.shape[0]))
    for i, j, u, v, r, c in taps(x.shape[1:3], size, pad, stride):
        w[:, u, v] += x[:, r, c] @ h[:, i, j].T
    return w


def problem(rows, columns, size, pad, stride, channels=3):
    h = rand(16, *modules((rows, columns), size, pad, stride), 2)
    return rand(channels, rows, columns, 2), rand(channels, size, size, 16), h


@pytest.mark.parametrize("geometry", GEOMETRIES)
def test_filter_acts_correlates_and_rounds_its_size_up(geometry):
    x, w, _ = problem(*geometry)
    pad, stride = geometry[3:]
    (y,) = run(lambda a, b: [FilterActs(pad=pad, stride=stride)(a, b)], x, w)
    close(y, filter_ref(x, w, pad, stride))


@pytest.mark.parametrize("geometry", GEOMETRIES)
def test_filter_acts_gradients(geometry):
    x, w, h = problem(*geometry, channels=4)
    size, pad, stride = geometry[2:]
    a, b = T.ftensor4(), T.ftensor4()
    y = FilterActs(pad, 1, stride)(gpu_contiguous(a), gpu_contiguous(b))
    dx, dw = theano.function([a, b], T.grad((y * h).sum(), [a, b]))(x, w)
    close(np.asarray(dx), image_ref(h, w, x.shape[1:3], pad, stride))
    close(np.asarray(dw), weight_ref(x, h, size, pad, stride))


def test_filter_acts_r_op():
    x, w, _ = problem(6, 6, 3, 1, 2)
    vx, vw = rand(*x.shape, seed=1), rand(*w.shape, seed=1)

    def build(a, b, va, vb):
        return [T.Rop(FilterActs(pad=1, stride=2)(a, b), [a, b], [va, vb])]

    close(run(build, x, w, vx, vw)[0], filter_ref(vx, w, 1, 2) + filter_ref(x, vw, 1, 2))


def test_image_acts_infers_its_size_at_stride_one():
    _, w, h = problem(5, 4, 3, 1, 1)
    close(run(lambda a, b: [ImageActs(pad=1)(a, b)], h, w)[0], image_ref(h, w, (5, 4), 1, 1))
    with pytest.raises(ValueError):
        run(lambda a, b: [ImageActs(stride=2)(a, b)], h, w)


def test_strided_image_acts_and_its_gradients():
    x, w, h = problem(6, 7, 3, 1, 2)
    a, b = T.ftensor4(), T.ftensor4()
    shape = T.as_tensor_variable(np.array([6, 7]))
    y = ImageActs(pad=1, stride=2)(gpu_contiguous(a), gpu_contiguous(b), shape)
    results = theano.function([a, b], [y, *T.grad((y * x).sum(), [a, b])])(h, w)
    wanted = (image_ref(h, w, (6, 7), 1, 2), filter_ref(x, w, 1, 2), weight_ref(x, h, 3, 1, 2))
    for i, want in enumerate(wanted):
        close(np.asarray(results[i]), want)


@pytest.mark.parametrize("partial_sum", [None, 0, 1, 4, 16])
def test_weight_acts_does_not_depend_on_partial_sum(partial_sum):
    x, _, h = problem(6, 6, 3, 1, 2)

    def build(a, b):
        op = WeightActs(pad=1, partial_sum=partial_sum, stride=2)
        weights, _scratch = op(a, b, T.as_tensor_variable(np.array([3, 3])))
        return [weights]

    close(run(build, x, h)[0], weight_ref(x, h, 3, 1, 2))


def test_acts_identity_and_bad_arguments():
    assert len({FilterActs(1, None, 2), FilterActs(pad=1, stride=2)}) == 1
    assert FilterActs() != FilterActs(stride=2) and FilterActs() != ImageActs()
    with pytest.raises(TypeError):
        FilterActs(pad=1.0)
    with pytest.raises(ValueError):
        FilterActs(pad=-1)
    with pytest.raises(ValueError):
        run(lambda a, b: [FilterActs()(a, b)], rand(3, 5, 5, 2), rand(2, 3, 3, 16))


def test_image_acts_refuses_a_size_that_its_windows_cannot_cover():
    _, w, h = problem(7, 7, 3, 0, 2)
    shape = T.as_tensor_variable(np.array([8, 7]))
    with pytest.raises(ValueError):
        run(lambda a, b: [ImageActs(stride=2)(a, b, shape)], h, w)


def test_flop_counts_from_shapes():
    x, w, h = (3, 8, 8, 2), (3, 3, 3, 16), (16, 6, 6, 2)
    want = 2 * math.prod(h) * 3 * 3 * 3
    assert FilterActs().flops([x, w], [h]) == want
    assert ImageActs().flops([h, w, (2,)], [x]) == want
    assert WeightActs().flops([x, h, (2,)], [w, None]) == want


def test_batch_first_layer_with_shared_filters_takes_training_steps():
    x, w, h = problem(5, 5, 3, 1, 1)
    images, filters = T.ftensor4(), theano.shared(w)
    y = FilterActs(pad=1)(gpu_contiguous(images.dimshuffle(1, 2, 3, 0)), gpu_contiguous(filters))
    loss = ((y.dimshuffle(3, 0, 1, 2) - h.transpose(3, 0, 1, 2)) ** 2).sum()
    updates = [(filters, filters - np.float32(0.002) * T.grad(loss, filters))]
    step = theano.function([images], loss, updates=updates)
    for _ in range(3):
        error = filter_ref(x, w, 1, 1) - h
        np.testing.assert_allclose(step(x.transpose(3, 0, 1, 2)), np.sum(error**2), rtol=1e-4)
        w = w - 0.004 * weight_ref(x, error, 3, 1, 1)
        close(filters.get_value(), w)
