"""nnabla.functions: values and gradients against NumPy."""

import nnabla.functions as F
import numpy as np
import pytest
from nnabla.utils import rnn

import nnabla as nn
from door_support import rand
from nnabla_support import check, close, const, conv, sigmoid, softmax, value, var

pytestmark = pytest.mark.usefixtures("clean_state")


def deconv(x, w, b, pad=0, stride=1, extra=0, group=1):
    k = w.shape[2]
    size = [(n - 1) * stride + k + extra for n in x.shape[2:]]
    y = np.zeros((len(x), len(b), *size))
    for i, j in np.ndindex(*x.shape[2:]):
        parts = zip(np.split(x[:, :, i, j], group, 1), np.split(w, group), strict=True)
        patch = np.concatenate([np.einsum("nc,cokl->nokl", a, f) for a, f in parts], 1)
        y[:, :, i * stride : i * stride + k, j * stride : j * stride + k] += patch
    return y[:, :, pad : size[0] - pad, pad : size[1] - pad] + b[:, None, None]


def test_elementwise_functions():
    x = rand(3, 4)
    check(F.exp, np.exp, x)
    check(F.log, np.log, np.abs(x) + 0.5)
    check(F.abs, np.abs, x)
    check(F.tanh, np.tanh, x)
    check(F.sigmoid, sigmoid, x)
    check(F.relu, lambda a: np.maximum(a, 0), x)
    check(F.leaky_relu, lambda a: np.maximum(a, 0.1 * a), x)
    check(lambda a: F.pow_scalar(a, -1.5), lambda a: a**-1.5, np.abs(x) + 0.5)
    check(
        lambda a: F.minimum_scalar(F.maximum_scalar(a, -0.5), 0.5),
        lambda a: np.clip(a, -0.5, 0.5),
        x,
    )


def test_values_and_gradients_at_kinks():
    cases = [
        (F.sign, [-1, 1, 1], [1, 1, 1]),
        (lambda a: F.sign(a, alpha=0), [-1, 0, 1], [1, 1, 1]),
        (F.abs, [2, 0, 2], [-1, 1, 1]),
        (F.relu, [0, 0, 2], [0, 0, 1]),
        (lambda a: F.maximum_scalar(a, 0), [0, 0, 2], [0, 0, 1]),
        (lambda a: F.minimum_scalar(a, 0), [-2, 0, 0], [1, 0, 0]),
        (lambda a: F.max(F.abs(a), axis=0), 2, [-1, 0, 0]),
    ]
    for build, want, grad in cases:
        x = var([-2, 0, 2])
        y = build(x)
        close(value(y), want)
        y.backward()
        close(x.g, grad)


def test_inplace_flag_changes_neither_values_nor_gradients():
    a, b = rand(2, 3), rand(2, 3, seed=1)
    for flag in (False, True):
        check(
            lambda p, q, f=flag: F.relu(F.add2(p * 1.0, q * 1.0, inplace=f), inplace=f),
            lambda p, q: np.maximum(p + q, 0),
            a,
            b,
        )
        check(lambda p, q, f=flag: F.mul2(p * 1.0, q * 1.0, inplace=f), np.multiply, a, b)


def test_reductions_and_norms():
    x = rand(2, 3, 4)
    for op, ref in ((F.sum, np.sum), (F.mean, np.mean), (F.max, np.max)):
        for axis, keep in ((None, False), (None, True), (1, False), ((0, 2), True), (-1, False)):
            check(
                lambda a, op=op, axis=axis, keep=keep: op(a, axis, keep),
                lambda a, ref=ref, axis=axis, keep=keep: ref(a, axis, keepdims=keep),
                x,
            )
    check(lambda a: F.sum(a, [1, 2], keepdims=False), lambda a: a.sum((1, 2)), x)
    check(lambda a: F.sum(a, []), lambda a: a, x)
    check(F.norm, lambda a: np.sqrt(np.sum(a * a)), x)
    check(lambda a: F.norm(a, 3, 1), lambda a: np.sum(np.abs(a) ** 3, 1) ** (1 / 3), x)
    check(
        lambda a: F.norm_normalization(a, 2, [1, 2]),
        lambda a: a / np.sqrt(np.sum(a * a, (1, 2), keepdims=True)),
        x,
    )


def test_joining_and_cutting():
    a, b = rand(2, 3, 2), rand(2, 3, 2, seed=1)
    check(F.concatenate, lambda p, q: np.concatenate([p, q], -1), a, b)
    check(lambda p, q: F.concatenate(p, q, axis=1), lambda p, q: np.hstack([p, q]), a, b)
    check(F.stack, lambda p, q: np.stack([p, q]), a, b)
    check(F.slice, lambda p: p, a)
    check(lambda p: F.slice(p, start=(0, 1, 1), stop=(2, 3, 2)), lambda p: p[:, 1:, 1:], a)
    check(lambda p: F.split(p, axis=1)[2], lambda p: p[:, 2], a)
    check(lambda p: F.transpose(p, (1, 2, 0)), lambda p: p.transpose(1, 2, 0), a)
    check(lambda p: F.broadcast(p, (2, 3)), lambda p: np.tile(p, (1, 3)), rand(2, 1))


def test_softmax_and_log_softmax():
    x = rand(2, 3, 4)
    check(F.softmax, softmax, x)
    check(lambda a: F.softmax(a, axis=0), lambda a: softmax(a, 0), x)
    check(F.log_softmax, lambda a: np.log(softmax(a)), x)
    close(value(F.log_softmax(const([[1000, 0]]))), [[0, -1000]])


def test_losses_are_unreduced_and_huber_has_no_half():
    a, b = 2 * rand(3, 4), rand(3, 4, seed=1)
    check(F.squared_error, lambda p, q: (p - q) ** 2, a, b)
    check(
        F.huber_loss, lambda p, q: np.where(abs(p - q) < 1, (p - q) ** 2, 2 * abs(p - q) - 1), a, b
    )
    t = (b > 0) * 1.0
    check(lambda p: F.sigmoid_cross_entropy(p, const(t)), lambda p: np.logaddexp(0, p) - t * p, a)
    label = np.array([[3], [0], [-1]])
    check(
        lambda p: F.softmax_cross_entropy(p, const(label)),
        lambda p: -np.take_along_axis(np.log(softmax(p)), label, 1) * (label >= 0),
        a,
    )


def test_indicators_and_clipping():
    close(value(F.one_hot(const([[2], [0]]), (3,))), [[0, 0, 1], [1, 0, 0]])
    scores, label = const([[1, 3, 2], [1, 3, 2], [5, 5, 0]]), const([[1], [2], [1]])
    close(value(F.top_n_error(scores, label, n=1)), [[0], [1], [1]])
    close(value(F.top_n_error(scores, label, n=2)), [[0], [0], [0]])
    x = const([0, np.nan, -np.inf, 2])
    close(value(F.isnan(x)), [0, 1, 0, 0])
    close(value(F.isinf(x)), [0, 0, 1, 0])
    mask = value(F.not_equal_scalar(x, 0.0))
    assert mask.dtype == np.float32
    close(mask, [0, 1, 1, 1])

    x = 2 * rand(3, 4)
    check(
        lambda a: F.clip_by_value(a, F.constant(0, shape=a.shape), F.constant(1, shape=a.shape)),
        lambda a: np.clip(a, 0, 1),
        x,
    )
    check(lambda a: F.clip_by_value(a, -1, 0.5), lambda a: np.clip(a, -1, 0.5), x)


def test_affine_and_batch_matmul():
    x = rand(2, 3, 4)
    check(F.affine, lambda a, w, b: a.reshape(2, 12) @ w + b, x, rand(12, 2), rand(2))
    check(lambda a, w: F.affine(a, w, base_axis=2), np.matmul, x, rand(4, 2))
    check(
        lambda a, b: F.batch_matmul(a, b, transpose_a=True),
        lambda a, b: np.einsum("nki,nkj->nij", a, b),
        x,
        rand(2, 3, 2),
    )
    check(lambda a: F.batch_matmul(a, a, transpose_b=True), lambda a: a @ a.swapaxes(1, 2), x)


def test_convolution_options_and_ranks():
    options = {"pad": (1, 0), "stride": (2, 1), "group": 2}
    check(
        lambda x, w, b: F.convolution(x, w, b, **options),
        lambda x, w, b: conv(x, w, b, **options),
        rand(2, 4, 5, 4),
        rand(6, 2, 3, 2),
        rand(6),
    )
    check(
        lambda x, w: F.convolution(x, w, base_axis=2, dilation=(2, 1)),
        lambda x, w: np.stack([conv(part, w, dilation=(2, 1)) for part in x]),
        rand(2, 2, 1, 4, 3),
        rand(2, 1, 2, 2),
    )

    check(
        lambda x, w: F.convolution(x, w, pad=(2,), stride=(2,), dilation=(2,)),
        lambda x, w: conv(x[..., None], w[..., None], None, (2, 0), (2, 1), (2, 1))[..., 0],
        rand(2, 2, 7),
        rand(3, 2, 3),
    )
    check(
        F.convolution,
        lambda x, w: np.stack(
            [sum(conv(x[:, :, d + k], w[:, :, k]) for k in range(2)) for d in range(2)], 2
        ),
        rand(1, 2, 3, 3, 3),
        rand(2, 2, 2, 2, 2),
    )


def test_deconvolution_with_output_padding_and_group():
    check(
        lambda x, w, b: F.deconvolution(
            x, w, b, pad=(1, 1), stride=(2, 2), group=2, output_padding=(1, 1)
        ),
        lambda x, w, b: deconv(x, w, b, pad=1, stride=2, extra=1, group=2),
        rand(2, 4, 2, 3),
        rand(4, 3, 3, 3),
        rand(6),
    )


def test_pooling_and_unpooling():
    def blocks(a):
        return a[:, :, :4, :4].reshape(2, 2, 2, 2, 2, 2)

    x = rand(2, 2, 5, 5)
    check(lambda a: F.max_pooling(a, (2, 2)), lambda a: blocks(a).max((3, 5)), x)
    check(lambda a: F.average_pooling(a, (2, 2)), lambda a: blocks(a).mean((3, 5)), x)
    check(F.global_average_pooling, lambda a: a.mean((2, 3), keepdims=True), x)
    check(lambda a: F.unpooling(a, (2, 2)), lambda a: a.repeat(2, 2).repeat(2, 3), x)

    def windows(a, pad, fill):
        a = np.pad(a, [(0, 0), (0, 0), pad, pad], constant_values=fill)
        return np.lib.stride_tricks.sliding_window_view(a, (3, 3), (2, 3))[:, :, ::2, ::2]

    x = rand(1, 2, 5, 5) - 3
    check(
        lambda a: F.max_pooling(a, (3, 3), (2, 2), pad=(1, 1)),
        lambda a: windows(a, (1, 1), -np.inf).max((4, 5)),
        x,
    )
    for counted, fill in ((True, 0), (False, np.nan)):
        check(
            lambda a, c=counted: F.average_pooling(a, (3, 3), (2, 2), pad=(1, 1), including_pad=c),
            lambda a, fill=fill: np.nanmean(windows(a, (1, 1), fill), (4, 5)),
            x,
        )


def test_named_arithmetic_with_and_without_the_inplace_flag():
    a, b = np.abs(rand(2, 3)) + 0.5, np.abs(rand(2, 3, seed=1)) + 0.5
    for flag in (False, True):
        for op, ref in ((F.sub2, np.subtract), (F.div2, np.divide), (F.pow2, np.power)):
            check(lambda p, q, op=op, f=flag: op(p * 1.0, q * 1.0, inplace=f), ref, a, b)
        for op, ref in (
            (F.add_scalar, lambda p: p + 0.3),
            (F.mul_scalar, lambda p: p * 0.3),
            (F.leaky_relu, lambda p: np.maximum(p, 0.3 * p)),
        ):
            check(lambda p, op=op, f=flag: op(p * 1.0, 0.3, inplace=f), ref, rand(2, 3))


def test_dilated_deconvolution_with_a_negative_base_axis():
    def ref(x, w, b):
        spread = np.zeros((2, 1, 3, 3))
        spread[:, :, ::2, ::2] = w
        return deconv(x, spread, b)

    options = {"pad": (0, 0), "stride": (1, 1), "dilation": (2, 2), "output_padding": (0, 0)}
    check(
        lambda x, w, b: F.deconvolution(x, w, b, base_axis=-3, **options),
        ref,
        rand(2, 2, 2, 3),
        rand(2, 1, 2, 2),
        rand(1),
    )


def test_more_activations_and_errors():
    x, y = rand(3, 4), rand(3, 4, seed=1)
    check(F.softplus, lambda a: np.logaddexp(0, a), x)
    check(F.log_sigmoid, lambda a: -np.logaddexp(0, -a), x)
    check(F.elu, lambda a: np.where(a > 0, a, np.expm1(a)), x)
    check(F.cos, np.cos, x)
    check(F.absolute_error, lambda a, b: np.abs(a - b), x, y)
    check(F.maximum2, np.maximum, x, y)
    check(lambda a: F.min(a, axis=1), lambda a: a.min(1), x)


def test_selection_by_mask_and_by_index():
    x, y = rand(3, 4), rand(3, 4, seed=1)
    check(
        lambda a, b: F.where(F.greater_scalar(const(x), 0.1), a, b),
        lambda a, b: np.where(x > 0.1, a, b),
        x,
        y,
    )
    check(
        lambda a, b: F.where(F.less_scalar(const([1, 5, 2]), 3), a, b),
        lambda a, b: np.stack([a[0], b[1], a[2]]),
        x,
        y,
    )
    check(lambda a: F.gather(a, const([3, 0, 3]), axis=1), lambda a: a[:, [3, 0, 3]], x)
    check(lambda a: F.gather_nd(a, const([[2, 0], [1, 3]])), lambda a: a[[2, 0], [1, 3]], x)
    close(value(F.sort(const(x), axis=1, reverse=True)), -np.sort(-x, 1))


def test_pad_tile_and_arange():
    x = rand(2, 3, 4)
    check(lambda a: F.pad(a, (1, 2)), lambda a: np.pad(a, [(0, 0), (0, 0), (1, 2)]), x)
    for mode, numpy_mode in (("reflect", "reflect"), ("repeat", "edge")):
        check(
            lambda a, m=mode: F.pad(a, (2, 0, 1, 1), m),
            lambda a, m=numpy_mode: np.pad(a, [(0, 0), (2, 0), (1, 1)], m),
            x,
        )
    check(lambda a: F.tile(a, (2, 1)), lambda a: np.tile(a, (2, 1)), x)
    close(value(F.arange(1, 3, 0.5)), [1, 1.5, 2, 2.5])


def test_interpolation_modes():
    def linear(a, position):
        for axis in (2, 3):
            n = a.shape[axis]
            weights = np.array([np.interp(position(n), np.arange(n), e) for e in np.eye(n)])
            a = np.moveaxis(np.tensordot(a, weights, (axis, 0)), -1, axis)
        return a

    x = rand(1, 2, 3, 4)
    check(
        lambda a: F.interpolate(a, scale=(2, 2), mode="nearest"),
        lambda a: a.repeat(2, 2).repeat(2, 3),
        x,
    )
    for options, position in (
        ({}, lambda n: np.arange(2 * n) / 2),
        ({"align_corners": True}, lambda n: np.linspace(0, n - 1, 2 * n)),
        ({"half_pixel": True}, lambda n: np.arange(2 * n) / 2 - 0.25),
    ):
        check(
            lambda a, o=options: F.interpolate(a, output_size=(6, 8), **o),
            lambda a, p=position: linear(a, p),
            x,
        )


def test_a_float_serves_where_an_integer_is_needed():
    x = var(rand(1, 1, 4, 4))
    pooled = F.max_pooling(x, (4 / 2, 2.7), np.array([2.0, 2.0]))
    close(value(pooled), value(F.max_pooling(x, (2, 2))))
    assert pooled.parent.info.args["kernel"] == (2, 2)


@pytest.mark.parametrize("batch_first", [False, True])
def test_sequences_in_any_order_are_packed_and_padded(batch_first):
    arrays = [rand(length, 2, seed=length) for length in (2, 4, 1)]
    want = np.stack([np.pad(a, [(0, 4 - len(a)), (0, 0)], constant_values=7) for a in arrays])
    with nn.auto_forward():
        sequences = [var(a) for a in arrays]
        packed = rnn.pack_sequence(sequences, enforce_sorted=False)
        padded, lengths = rnn.pad_packed_sequence(packed, batch_first, 7.0)
        close(rnn.pad_sequence(sequences, batch_first, 7.0).d, padded.d)
    close(padded.d, want if batch_first else want.swapaxes(0, 1))
    assert (packed.batch_sizes.d.tolist(), lengths.d.tolist()) == ([3, 2, 1, 1], [2, 4, 1])
