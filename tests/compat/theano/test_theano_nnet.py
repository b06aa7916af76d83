"""theano.tensor.nnet and theano.tensor.signal against direct NumPy definitions."""

from functools import partial

import numpy as np
import pytest
import scipy.signal
import scipy.special as sp
import theano.tensor as T
from scipy.special import softmax
from theano.tensor import nnet
from theano.tensor.nnet import abstract_conv, blocksparse, bn, conv3d2d, neighbours
from theano.tensor.signal import conv as signal_conv
from theano.tensor.signal import pool

import kroton as kt
import theano
from door_support import close, rand
from support import assert_same, evaluate, randn


def symbols(arrays):
    return [T.TensorType(str(a.dtype), (False,) * a.ndim)() for a in arrays]


def run(build, *arrays):
    inputs = symbols(arrays)
    return theano.function(inputs, build(*inputs))(*arrays)


def check(build, reference, *arrays):
    """Compare the value with `reference`, and each gradient with its directional slope."""
    inputs, want = symbols(arrays), reference(*arrays)
    out, weights = build(*inputs), rand(*want.shape, seed=7)
    f = theano.function(inputs, [out, *T.grad((out * weights).sum(), inputs)])
    got, *grads = f(*arrays)
    close(got, want)
    for i, (a, g) in enumerate(zip(arrays, grads, strict=True)):
        v = rand(*a.shape, seed=8)
        up, down = (reference(*arrays[:i], a + h * v, *arrays[i + 1 :]) for h in (1e-6, -1e-6))
        assert g.shape == a.shape
        close((g * v).sum(), ((up - down) * weights).sum() / 2e-6, 1e-5)


def convolve(
    x, w, border_mode="valid", subsample=None, filter_dilation=None, filter_flip=True, num_groups=1
):
    n = x.ndim - 2
    stride, dilation = subsample or (1,) * n, filter_dilation or (1,) * n
    span = [(k - 1) * d + 1 for k, d in zip(w.shape[2:], dilation, strict=True)]
    named = {"valid": [0] * n, "full": [s - 1 for s in span], "half": [s // 2 for s in span]}
    pad = [border_mode] * n if isinstance(border_mode, int) else named.get(border_mode, border_mode)
    x = np.pad(x, [(0, 0)] * 2 + [p if isinstance(p, tuple) else (p, p) for p in pad])
    w = np.flip(w, tuple(range(2, n + 2))) if filter_flip else w
    size = [(m - s) // t + 1 for m, s, t in zip(x.shape[2:], span, stride, strict=True)]
    out = np.zeros((len(x), len(w), *size))
    for at in np.ndindex(*size):
        window = [
            slice(i * t, i * t + s, d)
            for i, t, s, d in zip(at, stride, span, dilation, strict=True)
        ]
        patch = x[(..., *window)].reshape(len(x), num_groups, -1)
        bank = w.reshape(num_groups, len(w) // num_groups, -1)
        out[(..., *at)] = np.einsum("bgk,gfk->bgf", patch, bank).reshape(len(x), -1)
    return out


def pooled(x, ws, ignore_border, stride=None, pad=None, mode="max"):
    n = len(ws)
    stride, pad = stride or ws, pad or (0,) * n
    fill = 0 if mode == "average_inc_pad" else np.nan
    x = np.pad(x, [(0, 0)] * (x.ndim - n) + [(p, p) for p in pad], constant_values=fill)
    starts = []
    for m, w, s in zip(x.shape[-n:], ws, stride, strict=True):
        whole = list(range(0, m - w + 1, s))
        ragged = not ignore_border and whole[-1] + w < m and whole[-1] + s < m
        starts.append(whole + [whole[-1] + s] * ragged)
    reduce = {"max": np.nanmax, "sum": np.nansum}.get(mode, np.nanmean)
    out = np.zeros(x.shape[:-n] + tuple(map(len, starts)))
    for at in np.ndindex(*out.shape[-n:]):
        window = [slice(s[i], s[i] + w) for s, i, w in zip(starts, at, ws, strict=True)]
        out[(..., *at)] = reduce(x[(..., *window)], axis=tuple(range(-n, 0)))
    return out


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"filter_flip": False},
        {"border_mode": "full"},
        {"border_mode": "half"},
        {"border_mode": 1},
        {"border_mode": (2, 0)},
        {"border_mode": ((1, 0), (0, 2))},
        {"subsample": (2, 3)},
        {"filter_dilation": (2, 3)},
        {"num_groups": 2},
        {"border_mode": "half", "subsample": (2, 2), "filter_dilation": (2, 1), "num_groups": 2},
        {"border_mode": "full", "subsample": (3, 1), "filter_dilation": (1, 2)},
    ],
    ids=str,
)
def test_conv2d(options):
    image, filters = rand(2, 4, 6, 7), rand(6, 4 // options.get("num_groups", 1), 3, 2)
    check(
        lambda x, w: nnet.conv2d(x, w, **options),
        lambda x, w: convolve(x, w, **options),
        image,
        filters,
    )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"border_mode": "full", "subsample": (2, 1, 2)},
        {"border_mode": "half", "filter_flip": False, "num_groups": 2},
        {"border_mode": (1, 0, 1), "filter_dilation": (2, 1, 2)},
    ],
    ids=str,
)
def test_conv3d(options):
    image, filters = rand(1, 2, 4, 5, 4), rand(2, 2 // options.get("num_groups", 1), 2, 3, 2)
    check(
        lambda x, w: nnet.conv3d(x, w, **options),
        lambda x, w: convolve(x, w, **options),
        image,
        filters,
    )


def test_conv2d_declared_shapes():
    image, filters = rand(2, 3, 5, 5), rand(4, 3, 2, 2)
    got = run(lambda x, w: nnet.conv2d(x, w, (None, 3, 5, 5), filters.shape), image, filters)
    close(got, convolve(image, filters))
    shape = abstract_conv.get_conv_output_shape((None, 3, 9, 9), (4, 3, 3, 2), "half", (2, 1))
    assert tuple(shape) == (None, 4, 5, 10)
    assert nnet.conv2d(T.ftensor4(), T.ftensor4()).dtype == "float32"
    with pytest.raises(ValueError):
        run(nnet.conv2d, image, rand(4, 2, 2, 2))
    with pytest.raises(ValueError):
        nnet.conv2d(T.dtensor4(), T.dtensor4(), border_mode="same")


@pytest.mark.parametrize(
    "options", [{}, {"border_mode": "half", "subsample": (2, 2), "filter_flip": False}], ids=str
)
def test_transposed_convolutions_are_adjoints(options):
    image, filters = rand(2, 2, 6, 5), rand(3, 2, 3, 3)
    top = rand(*convolve(image, filters, **options).shape)

    def adjoint(f, a, t):
        basis = np.eye(a.size).reshape(a.size, *a.shape)
        return np.reshape([(f(e) * t).sum() for e in basis], a.shape)

    def to_image(t, w):
        return adjoint(lambda e: convolve(e, w, **options), image, t)

    def to_filters(x, t):
        return adjoint(lambda e: convolve(x, e, **options), filters, t)

    check(
        lambda t, w: nnet.conv2d_transpose(
            t,
            w,
            image.shape,
            border_mode=options.get("border_mode", "valid"),
            input_dilation=options.get("subsample", (1, 1)),
            filter_flip=options.get("filter_flip", True),
        ),
        to_image,
        top,
        filters,
    )
    check(
        lambda x, t: abstract_conv.conv2d_grad_wrt_weights(x, t, filters.shape, **options),
        to_filters,
        image,
        top,
    )
    op = abstract_conv.AbstractConv2d_gradInputs(**options)
    for build in (
        lambda t, w: op(w, t, image.shape[2:]),
        lambda t, w: abstract_conv.conv2d_grad_wrt_inputs(t, w, image.shape, **options),
    ):
        close(run(build, top, filters), to_image(top, filters))


def test_other_convolutions():
    check(
        signal_conv.conv2d,
        lambda x, w: scipy.signal.convolve2d(x, w, "valid"),
        rand(5, 6),
        rand(2, 3),
    )
    check(
        lambda x, d, p: nnet.separable_conv2d(x, d, p, num_channels=2),
        lambda x, d, p: convolve(convolve(x, d, num_groups=2), p),
        rand(1, 2, 4, 4),
        rand(4, 1, 2, 2),
        rand(3, 4, 1, 1),
    )
    check(
        conv3d2d.conv3d,  # time comes before channels here
        lambda x, w: convolve(x.swapaxes(1, 2), w.swapaxes(1, 2)).swapaxes(1, 2),
        rand(1, 4, 2, 4, 3),
        rand(3, 2, 2, 2, 2),
    )


@pytest.mark.parametrize("mode", ["max", "sum", "average_inc_pad", "average_exc_pad"])
@pytest.mark.parametrize(
    "options",
    [
        {"ws": (2, 3), "ignore_border": True},
        {"ws": (2, 3), "ignore_border": False},
        {"ws": (3, 3), "ignore_border": True, "stride": (2, 1), "pad": (1, 2)},
    ],
    ids=["plain", "ragged", "padded"],
)
def test_pool_2d(options, mode):
    a = rand(2, 2, 5, 7) - 2  # mostly negative, so that padding must not win a maximum
    build, reference = (partial(f, mode=mode, **options) for f in (pool.pool_2d, pooled))
    if mode == "average_exc_pad" and "pad" in options:  # Theano has no gradient for this one
        close(run(build, a), reference(a))
    else:
        check(build, reference, a)


@pytest.mark.parametrize("mode", ["max", "sum", "average_exc_pad"])
def test_pool_3d(mode):
    options = {"ws": (2, 2, 3), "ignore_border": True, "stride": (1, 2, 2), "mode": mode}
    check(lambda x: pool.pool_3d(x, **options), lambda x: pooled(x, **options), rand(2, 3, 4, 5))


def test_pool_with_symbolic_window_and_second_derivative():
    x, ws, a = T.dtensor4(), T.lvector(), rand(1, 2, 4, 6)
    y = pool.Pool(ignore_border=True, mode="max")(x, ws)
    g = T.grad((y**3).sum(), x)
    f = theano.function([x, ws], [y, g, T.grad(g.sum(), x)])
    for size in [(2, 2), (4, 3)]:
        top = pooled(a, size, True)
        winners = a == top.repeat(size[0], 2).repeat(size[1], 3)
        for got, want in zip(f(a, size), [top, 3 * a**2 * winners, 6 * a * winners], strict=True):
            close(got, want)
    close(f(np.ones((1, 1, 2, 2)), [2, 2])[1], np.full((1, 1, 2, 2), 3))  # every tie is credited
    assert list(pool.Pool.out_shape((1, 2, 5, 7), (2, 2), ignore_border=False)) == [1, 2, 3, 4]


def test_pool_gradient_ops_called_directly():
    a, top = rand(1, 1, 4, 4), rand(1, 1, 2, 2)
    best, spread = pooled(a, (2, 2), True), np.kron(top, np.ones((2, 2)))
    close(
        run(lambda x, g: pool.AveragePoolGrad(True)(x, g, (2, 2), (2, 2), (0, 0)), a, top),
        spread / 4,
    )
    close(
        run(lambda x, y, g: pool.MaxPoolGrad(True)(x, y, g, (2, 2)), a, best, top),
        spread * (a == np.kron(best, np.ones((2, 2)))),
    )


def test_diagonal_subtensor():
    def stripe(a):
        return np.array([[a[i + 2 - j, j] for j in range(3)] for i in range(3)])

    a = rand(5, 3, 2)
    check(lambda x: conv3d2d.diagonal_subtensor(x, 0, 1), stripe, a)
    bumped = run(lambda x, v: conv3d2d.inc_diagonal_subtensor(x, 0, 1, v), a, np.ones((3, 3, 2)))
    close(stripe(bumped), stripe(a) + 1)
    close(bumped.sum(), a.sum() + 18)


@pytest.mark.parametrize(
    "axes, over", [("per-activation", (0,)), ("spatial", (0, 2)), ((0, 1), (0, 1))]
)
def test_batch_normalization_train(axes, over):
    a = rand(4, 3, 2)
    mean, var = a.mean(over, keepdims=True), a.var(over, keepdims=True)
    gamma, beta, old = (rand(*mean.shape, seed=s) for s in (1, 2, 3))

    def reference(x, g, b):
        return (
            g * (x - x.mean(over, keepdims=True)) / np.sqrt(x.var(over, keepdims=True) + 1e-4) + b
        )

    check(lambda x, g, b: bn.batch_normalization_train(x, g, b, axes)[0], reference, a, gamma, beta)
    got = run(
        lambda x, g, b, m, v: bn.batch_normalization_train(x, g, b, axes, 1e-2, 0.25, m, v),
        a,
        gamma,
        beta,
        old,
        old**2,
    )
    n = a.size // mean.size  # only the running variance is unbiased
    close(
        got[1:],
        [
            mean,
            (var + 1e-2) ** -0.5,
            0.75 * old + 0.25 * mean,
            0.75 * old**2 + 0.25 * var * n / (n - 1),
        ],
    )


def test_batch_normalization_with_given_statistics():
    arrays = [rand(4, 3), *(abs(rand(1, 3, seed=s)) + 0.5 for s in range(4))]
    check(
        bn.batch_normalization_test,
        lambda x, g, b, m, v: g * (x - m) / np.sqrt(v + 1e-4) + b,
        *arrays,
    )
    check(
        nnet.batch_normalization,
        lambda x, g, b, m, s: g * (x - m) / s + b,
        arrays[0],
        *(a[0] for a in arrays[1:]),
    )


ACTIVATIONS = {
    "sigmoid": (nnet.sigmoid, sp.expit),
    "softplus": (nnet.softplus, lambda a: np.logaddexp(0, a)),
    "softsign": (nnet.softsign, lambda a: a / (1 + abs(a))),
    "hard_sigmoid": (nnet.hard_sigmoid, lambda a: np.clip(0.2 * a + 0.5, 0, 1)),
    "relu": (nnet.relu, lambda a: np.maximum(a, 0)),
    "leaky_relu": (lambda x: nnet.relu(x, 0.1), lambda a: np.maximum(a, 0.1 * a)),
    "elu": (lambda x: nnet.elu(x, 2), lambda a: np.where(a > 0, a, 2 * np.expm1(a))),
    "selu": (nnet.selu, lambda a: 1.050700987355 * np.where(a > 0, a, 1.6732632423 * np.expm1(a))),
    "softmax": (nnet.softmax, lambda a: sp.softmax(a, axis=1)),
    "logsoftmax": (nnet.logsoftmax, lambda a: a - sp.logsumexp(a, axis=1, keepdims=True)),
    "softmax_of_vector": (lambda x: nnet.softmax(x[0]), lambda a: sp.softmax(a[:1], axis=1)),
}


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activation(name):
    build, reference = ACTIVATIONS[name]
    check(build, reference, 2 * rand(3, 4))
    assert build(T.fmatrix()).dtype == "float32" or name in ("leaky_relu", "selu")


def test_cross_entropies():
    p, q = sp.softmax(rand(3, 4), axis=1), sp.softmax(rand(3, 4, seed=1), axis=1)
    labels = np.array([3, 0, 3], "int32")

    def bernoulli(p, t):
        return -t * np.log(p) - (1 - t) * np.log(1 - p)

    check(nnet.categorical_crossentropy, lambda p, t: -(t * np.log(p)).sum(1), p, q)
    check(
        lambda x: nnet.categorical_crossentropy(x, T.constant(labels)),
        lambda p: -np.log(p[range(3), labels]),
        p,
    )
    check(nnet.binary_crossentropy, bernoulli, p, q)
    check(
        lambda x: nnet.sigmoid_binary_crossentropy(x, T.constant(q)),
        lambda a: bernoulli(sp.expit(a), q),
        rand(3, 4),
    )
    check(
        lambda x, b: nnet.crossentropy_softmax_1hot_with_bias(x, b, labels)[0],
        lambda a, b: -np.log(sp.softmax(a + b, axis=1)[range(3), labels]),
        rand(3, 4),
        rand(4),
    )
    saturated = run(
        lambda x, t: nnet.binary_crossentropy(nnet.sigmoid(x), t),
        np.array([-900.0, 900]),
        np.array([1.0, 0]),
    )
    close(saturated, [900, 900])


@pytest.mark.parametrize("step, mode", [(None, "valid"), ((1, 2), "ignore_borders")])
def test_images2neibs(step, mode):
    def patches(a):
        down, across = step or (2, 3)
        return np.array(
            [
                plane[i : i + 2, j : j + 3].ravel()
                for plane in a.reshape(-1, 4, 6)
                for i in range(0, 3, down)
                for j in range(0, 4, across)
            ]
        )

    a = rand(2, 2, 4, 6)
    close(run(lambda x: neighbours.images2neibs(x, (2, 3), step, mode), a), patches(a))
    if step is None:
        check(lambda x: neighbours.images2neibs(x, (2, 3)), patches, a)
        close(run(lambda p: neighbours.neibs2images(p, (2, 3), a.shape), patches(a)), a)


@pytest.mark.parametrize("ratio", [2, 3])
def test_bilinear_upsampling(ratio):
    def stretch(line):
        places = (np.arange(len(line) * ratio) - (ratio - 1) // 2) / ratio
        return np.interp(places, np.arange(len(line)), line)

    check(
        lambda x: abstract_conv.bilinear_upsampling(x, ratio),
        lambda a: np.apply_along_axis(stretch, 2, np.apply_along_axis(stretch, 3, a)),
        rand(1, 2, 3, 4),
    )


def test_ultra_fast_sigmoid_is_theanos_approximation():
    x = T.fvector()
    got = T.nnet.ultra_fast_sigmoid(x).eval({x: np.float32([-np.inf, -4, -1, 0, 5, 6, np.nan])})
    want = [0.0024726, 0.0254133, 0.25, 0.5, 0.986057, 0.9975274, np.nan]
    assert got.dtype == "float32"
    np.testing.assert_allclose(got, want, atol=1e-6)


def test_hierarchical_softmax():
    arrays = [randn(4, 3), randn(3, 2), randn(2), randn(2, 3, 5), randn(2, 5)]
    (x, w1, b1, w2, b2), target = arrays, np.array([0, 8, 4, 5])
    within = softmax(np.einsum("bi,cio->bco", x, w2) + b2, -1)
    want = (softmax(x @ w1 + b1, -1)[..., None] * within).reshape(4, 10)[:, :9]
    assert_same(nnet.h_softmax(x, 4, 9, 2, 5, *arrays[1:]).eval(), want)

    def chosen(x, *weights):
        return nnet.h_softmax(x, x.shape[0], 9, 2, 5, *weights, target)

    assert_same(evaluate(chosen, arrays), want[range(4), target])
    kt.check_grad(chosen, arrays, trials=1)


def test_products_with_blocks():
    w, h, b, y = randn(3, 4, 2, 5), randn(2, 2, 2), randn(4, 5), randn(2, 3, 5)
    rows, columns = np.array([[0, 2], [2, 1]]), np.array([[1, 3, 0], [0, 1, 1]])
    product, outer = b[columns], w.copy()
    for n, i, j in np.ndindex(2, 2, 3):
        product[n, j] += h[n, i] @ w[rows[n, i], columns[n, j]]
        outer[rows[n, i], columns[n, j]] += 2 * np.outer(h[n, i], y[n, j])
    assert_same(blocksparse.sparse_block_dot(w, h, rows, b, columns).eval(), product)
    assert_same(blocksparse.sparse_block_outer(w, h, y, rows, columns, 2).eval(), outer)


def test_the_crossentropy_family():
    x, b, dy, labels = randn(3, 4), randn(4), randn(3), np.array([1, 0, 3], "int32")
    p, hot = softmax(x + b, 1), np.eye(4)[labels]
    loss, best = -np.log(p[range(3), labels]), p.argmax(1)
    found = [
        *nnet.crossentropy_softmax_argmax_1hot_with_bias(x, b, labels),
        *nnet.crossentropy_softmax_max_and_argmax_1hot_with_bias(x, b, labels)[2:],
        nnet.crossentropy_softmax_1hot_with_bias_dx(dy, p, labels),
        nnet.crossentropy_categorical_1hot_grad(dy, p, labels),
        nnet.softmax_grad(x, p),
        nnet.prepend_1_to_each_row(x),
    ]
    want = [loss, p, best.astype("int32"), p.max(1), best, dy[:, None] * (p - hot)]
    want += [-dy[:, None] * hot / p, p * (x - (x * p).sum(1, keepdims=True)), np.c_[np.ones(3), x]]
    assert_same(theano.function([], found)(), want)
    counts, order = theano.function([], nnet.confusion_matrix([5, 2, 5], [2, 2, 5]))()
    assert (counts.tolist(), order.tolist()) == ([[1, 0], [1, 1]], [2, 5])


def test_activations_are_recognised_by_their_classes():
    x = T.dmatrix()
    assert isinstance(nnet.sigmoid(x).owner.op.scalar_op, nnet.sigm.ScalarSigmoid)
    assert not isinstance(nnet.softplus(x).owner.op.scalar_op, nnet.sigm.ScalarSigmoid)
    assert isinstance(nnet.LogSoftmax()(x).owner.op, nnet.LogSoftmax)


def test_relu_of_an_array_is_an_array():
    assert_same(nnet.relu(np.array([-1, 2], "float32")), np.array([0, 2], "float32"))


def test_batch_normalization_keeps_float16():
    x, g = T.matrix(dtype="float16"), T.vector(dtype="float16")
    assert bn.batch_normalization_test(x, g, g, g, g).dtype == "float16"
