"""The classes behind convolution and pooling, their shapes and their transposes."""

import numpy as np
import pytest
import theano.tensor as T
from scipy.signal import convolve
from theano.tensor import nnet
from theano.tensor.nnet import abstract_conv
from theano.tensor.signal import downsample, pool

import kroton as kt
import theano
from support import BACKENDS, assert_same, compile_for, evaluate, randn


@pytest.mark.parametrize("flip", [False, True])
def test_unshared_convolution_and_its_transposes(flip):
    options = {"border_mode": (1, 0), "subsample": (2, 1), "filter_flip": flip}
    options |= {"filter_dilation": (1, 2), "num_groups": 2, "unshared": True}
    x, w, top = randn(2, 4, 5, 4), randn(6, 3, 2, 2, 3, 2), randn(2, 6, 3, 2)
    padded, want = np.pad(x, [(0, 0), (0, 0), (1, 1), (0, 0)]), np.zeros(top.shape)
    for f, i, j in np.ndindex(6, 3, 2):
        seen = padded[:, f // 3 * 2 : f // 3 * 2 + 2, 2 * i : 2 * i + 3, j : j + 3 : 2]
        taps = w[f, i, j, :, ::-1, ::-1] if flip else w[f, i, j]
        want[:, f, i, j] = (seen * taps).sum((1, 2, 3))
    for backend in BACKENDS:
        assert_same(evaluate(lambda a, b: nnet.conv2d(a, b, **options), [x, w], backend), want)
    kt.check_grad(lambda a, b: nnet.conv2d(a, b, **options), [x, w], order=2, trials=1)
    images = abstract_conv.conv2d_grad_wrt_inputs(top, w, x.shape, **options).eval()
    filters = abstract_conv.conv2d_grad_wrt_weights(x, top, w.shape, **options).eval()
    np.testing.assert_allclose([(images * x).sum(), (filters * w).sum()], (want * top).sum())
    with pytest.raises(ValueError):
        evaluate(lambda a, b: nnet.conv2d(a, b, **options), [x, w[:, :2]])


def test_the_shapes_of_gradients():
    images, filters, top = (2, 6, 9, 8), (4, 3, 3, 2), (2, 4, 9, 9)
    options = ((1, 2), (1, 1), (1, 3), 2)
    assert abstract_conv.get_conv_gradinputs_shape(filters, top, *options) == images
    assert abstract_conv.get_conv_gradweights_shape(images, top, *options) == filters
    assert abstract_conv.get_conv_gradinputs_shape(filters, top, 0, (2, 1)) == (2, 3, None, 10)
    assert abstract_conv.check_conv_gradinputs_shape(images, filters, top, *options[:3])
    assert not abstract_conv.check_conv_gradinputs_shape(images, filters, top, "valid", (1, 1))
    assert tuple(nnet.ConvOp.getOutputShape((9, 8), (3, 2), (2, 2), "full")) == (6, 5)
    with theano.change_flags({"conv.assert_shape": True}), pytest.raises(AssertionError):
        evaluate(lambda a: nnet.conv2d(a, a, (None, 2, 3, 3)), [randn(1, 1, 3, 3)])


def test_logical_shapes_space_an_image_with_zeros():
    x, w, spaced = randn(1, 1, 3, 3), randn(1, 1, 2, 2), np.zeros((1, 1, 5, 6))
    spaced[..., ::2, ::2] = x
    op = nnet.ConvOp((1, 3, 3), (2, 2), 1, 1, output_mode="full", imshp_logical=(1, 5, 6))
    assert_same(op(x, w).eval(), convolve(spaced, w))


def test_a_convolution_is_differentiated_by_hand():
    x, w, top = T.dtensor4(), theano.shared(randn(3, 2, 2, 2)), T.as_tensor(randn(1, 3, 2, 2))
    y = nnet.conv.conv2d(x, w, (1, 2, 5, 4), (3, 2, 2, 2), subsample=(2, 2))
    marked = y.owner.op.grad((x, w), (top,))
    composed = abstract_conv.AbstractConv2d(subsample=(2, 2)).grad((x, w), (top,))
    found = theano.function([x], [*T.Lop(y, [x, w], top), *marked, *composed])(randn(1, 2, 5, 4))
    assert_same(found[2:], found[:2] * 2)
    assert_same(marked[0].eval(), found[0])


def test_fractional_upsampling():
    x = randn(1, 1, 1, 4)
    got = abstract_conv.bilinear_upsampling(x, frac_ratio=((1, 1), (6, 4)), use_1D_kernel=False)
    want = np.interp((np.arange(0, 12, 2) - 1) / 3, np.arange(4), x.ravel())
    assert_same(got.eval(), want.reshape(1, 1, 1, 6))
    assert abstract_conv.bilinear_kernel_2D(2).eval().tolist()[0] == [0.25, 0.5, 0.25]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("mode", ["max", "sum", "average_exc_pad"])
def test_a_window_larger_than_the_image_gives_nothing(mode, backend):
    def build(x):
        pooled = pool.pool_2d(x, (5, 2), True, (2, 2), mode=mode)
        return [pooled, T.grad(pooled.sum(), x)]

    compiled = compile_for(build, [randn(2, 5, 4)], backend)
    for rows in (1, 3, 4):
        assert_same(compiled(randn(2, rows, 4)), [np.zeros((2, 0, 2)), np.zeros((2, rows, 4))])
    assert compiled(randn(2, 5, 4))[0].shape == (2, 1, 2)


def test_pooling_ops_with_their_older_constructors():
    x, v, top = randn(2, 4, 4), randn(2, 4, 4, seed=1), randn(2, 2, 2)
    largest = x.reshape(2, 2, 2, 2, 2).max((2, 4))
    wins, spread = x == np.kron(largest, np.ones((2, 2))), np.kron(top, np.ones((2, 2)))
    assert_same(downsample.DownsampleFactorMax((2, 2), True)(x).eval(), largest)
    gradient = downsample.DownsampleFactorMaxGrad((2, 2), True)
    assert_same(gradient(x, largest, top).eval(), wins * spread)
    assert_same(pool.AveragePoolGrad(ds=(2, 2), ignore_border=True)(x, top).eval(), spread / 4)
    chosen = (wins * v).reshape(2, 2, 2, 2, 2).sum((2, 4))
    assert_same(pool.DownsampleFactorMaxGradGrad(True)(x, largest, v, (2, 2)).eval(), chosen)
    assert_same(pool.MaxPoolRop(True)(x, v, (2, 2)).eval(), chosen)
