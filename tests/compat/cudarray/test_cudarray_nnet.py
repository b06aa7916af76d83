"""cudarray.nnet. Images are (batch, channel, row, column)."""

import numpy as np
import pytest

import cudarray as ca
from cudarray_support import close, rand, slope, windows


def conv(x, w, pad, strides):
    return np.einsum("ncijkl,fckl->nfij", windows(x, w.shape[2:], pad, strides), w)


def test_activations_and_their_derivatives_take_the_input():
    a = np.array([[-3, -0.5, 0, 2, 40]], ca.float_)
    s = 1 / (1 + np.exp(-a.astype(np.float64)))
    cases = {
        "relu": np.maximum(a, 0),
        "relu_d": a >= 0,
        "sigmoid": s,
        "sigmoid_d": s * (1 - s),
        "softplus": np.logaddexp(0, a),
        "softplus_d": s,
        "tanh_d": 1 - np.tanh(a) ** 2,
    }
    for name, want in cases.items():
        x = ca.array(a)
        close(getattr(ca.nnet, name)(x), want)
        getattr(ca.nnet, name)(x, x)
        close(x, want)


def test_softmax_cross_entropy_and_one_hot():
    a, label = rand(4, 3) + 800, np.array([2, 0, 1, 2], ca.int_)
    p = np.exp(a - 800) / np.exp(a - 800).sum(1, keepdims=True)
    pred, hot, best = (ca.nnet.softmax(ca.array(a)), ca.ones((4, 3)), ca.zeros((4,), dtype=ca.int_))
    ca.nnet.one_hot_encode(ca.array(label), 3, hot)
    ca.nnet.one_hot_decode(pred, best)
    close(pred, p)
    close(hot, np.eye(3)[label])
    close(best, a.argmax(1))
    loss = ca.nnet.categorical_cross_entropy(y_pred=pred * 0.5, y_true=hot)
    close(loss, -np.log(p[range(4), label]))
    with pytest.raises(ValueError):
        ca.nnet.one_hot_encode(ca.zeros(4), 3)


@pytest.mark.parametrize("pad, strides", [((0, 0), (1, 1)), ((1, 2), (1, 1)), ((1, 0), (2, 3))])
def test_convolution_correlates_and_rounds_its_size_down(pad, strides):
    x, w, op = rand(2, 2, 6, 7), rand(3, 2, 3, 3), ca.nnet.ConvBC01(pad, strides)
    want = conv(x, w, pad, strides)
    assert op.output_shape(x.shape, 3, (3, 3)) == want.shape
    close(op.fprop(ca.array(x), ca.array(w)), want)
    dy, dw = rand(*want.shape), ca.ones(w.shape)
    same, dx = op.bprop(ca.array(x), ca.array(w), ca.array(dy), filters_d=dw)
    assert same is dw
    close(dw, slope(lambda k: conv(x, k, pad, strides), w, dy))
    close(dx, slope(lambda a: conv(a, w, pad, strides), x, dy))
    with pytest.raises(ValueError):
        op.fprop(ca.array(x), ca.array(rand(3, 4, 3, 3)))


def test_transposed_convolution_remembers_the_image_shape_of_fprop():
    w, h, op = rand(3, 2, 3, 3), rand(2, 3, 3, 3), ca.nnet.ConvBC01((1, 1), (2, 2))
    image, result = ca.ones((2, 2, 6, 6)), ca.ones((2, 2, 6, 6))
    out = ca.empty(h.shape)
    op.fprop(image, ca.array(w), convout=out)
    close(out, conv(np.ones(image.shape), w, (1, 1), (2, 2)))
    op.bprop(None, ca.array(w), ca.array(h), to_filters=False, imgs_d=result)
    close(result, slope(lambda a: conv(a, w, (1, 1), (2, 2)), np.zeros(image.shape), h))


def test_max_pooling_remembers_the_first_maximum():
    def ref(a):
        return windows(a, (3, 2), (1, 0), (2, 2), -np.inf).max((4, 5))

    x, op = rand(2, 2, 6, 5) - 5, ca.nnet.PoolB01((3, 2), (1, 0), (2, 2), "max")
    assert op.output_shape(x.shape) == (2, 2, 3, 2)
    close(op.fprop(ca.array(x)), ref(x))
    dy, dx = rand(2, 2, 3, 2), ca.ones(x.shape)
    op.bprop((6, 5), ca.array(dy), dx)
    close(dx, slope(ref, x, dy))
    op = ca.nnet.PoolB01((2, 2), (0, 0), (2, 2))
    op.fprop(ca.ones((1, 1, 2, 2)))
    close(op.bprop((2, 2), ca.ones((1, 1, 1, 1))), [[[[1, 0], [0, 0]]]])


def test_average_pooling_counts_the_padding():
    x, dy, out = rand(2, 2, 5, 5), rand(2, 2, 2, 2), ca.empty((2, 2, 3, 3))
    ca.nnet.PoolB01((3, 3), (1, 1), (2, 2), "avg").fprop(ca.array(x), out)
    close(out, windows(x, (3, 3), (1, 1), (2, 2)).mean((4, 5)))
    op = ca.nnet.PoolB01((3, 3), (0, 0), (2, 2), method="avg")
    op.fprop(ca.array(x))
    want = slope(lambda a: windows(a, (3, 3), (0, 0), (2, 2)).mean((4, 5)), x, dy)
    close(op.bprop((5, 5), ca.array(dy)), want)
    with pytest.raises(ValueError):
        ca.nnet.PoolB01((2, 2), (0, 0), (2, 2), "median")


def test_rescale():
    a = rand(2, 1, 3, 5)
    x, holes, small = ca.array(a), np.zeros((2, 1, 6, 10)), ca.empty((2, 1, 2, 3))
    holes[:, :, ::2, ::2] = a
    close(ca.nnet.rescale(x, 2, "nearest"), a.repeat(2, 2).repeat(2, 3))
    close(ca.nnet.rescale(x, 2, "perforated"), holes)
    ca.nnet.rescale(x, 0.5, "perforated", small)
    close(small, a[:, :, ::2, ::2])
    ramp = np.add.outer(10 * np.arange(3), np.arange(5)).astype(ca.float_)
    rows, columns = ((np.arange(2 * n) + 0.5) / (2 * n) * (n - 1) for n in ramp.shape)
    smooth = ca.nnet.rescale(ca.array(ramp[None, None]), 2, "bilinear")
    close(smooth, np.add.outer(10 * rows, columns)[None, None])
