"""The other spellings and arguments that Theano accepted for a function, and those refused here."""

from functools import partial

import numpy as np
import pytest
import scipy.signal
import scipy.special as sp
import theano.tensor as T
from theano.sandbox.softsign import softsign
from theano.tensor import extra_ops, nnet
from theano.tensor.nnet import abstract_conv, bn, conv3d2d, neighbours
from theano.tensor.signal import conv as signal_conv
from theano.tensor.signal import downsample, pool

import door_support
import theano
from theano import scalar

A = np.random.RandomState(0).randn(4, 6)
BLOCKS = A.reshape(2, 2, 3, 2)
PEAKS = BLOCKS.max((1, 3))
close = partial(door_support.close, tol=1e-9)


def image(x):
    return x[None, None]


def with_diagonal(offset, value):
    return np.where(np.eye(4, 6, offset), value, A)


def windows(padded):
    return np.lib.stride_tricks.sliding_window_view(padded, (3, 3)).reshape(-1, 9)


def standardised(a):
    return (a - a.mean(0)) / np.sqrt(a.var(0) + 1e-4)


VALUES = {
    "variadic": (lambda x: T.add(x) * T.mul(x, 2, 3), 6 * A * A),
    "largest": (lambda x: T.largest(x, -x, 1) + T.smallest(x, 0), abs(A).clip(1) + A.clip(max=0)),
    "iround": (T.iround, A.round()),
    "allclose": (lambda x: T.stack(T.allclose(x, x + 1e-9), T.allclose(x, -x)), [True, False]),
    "tri_gamma": (lambda x: T.tri_gamma(abs(x)), sp.polygamma(1, abs(A))),
    "xlogx": (lambda x: T.xlogx.xlogx(nnet.relu(x)), sp.xlogy(A.clip(0), A.clip(0))),
    "methods": (lambda x: x.exp().sqrt() + x.ones_like() * x.fill(2), np.exp(A / 2) + 2),
    "method_options": (lambda x: x.clip(a_min=0, a_max=1).std(0, 1), A.clip(0, 1).std(0, ddof=1)),
    "norm": (lambda x: x.norm(L=3), (abs(A) ** 3).sum() ** (1 / 3)),
    "cast_total": (lambda x: abs(x).sum(dtype="int32"), int(abs(A).sum())),
    "identity_like": (T.identity_like, np.eye(4, 6)),
    "ogrid": (lambda x: T.ogrid[0:2, 1 : x.shape[0]][1], [[1, 2, 3]]),
    "alloc_empty": (lambda x: T.AllocEmpty("int8")(*x.shape).shape, [4, 6]),
    "old_stack": (lambda x: T.stack(x, -x), [A, -A]),
    "stack_by_name": (lambda x: T.stack(tensors=[x, x], axis=-1), np.stack([A, A], -1)),
    "side_by_side": (
        lambda x: T.horizontal_stack(*[T.vertical_stack(x, x)] * 2),
        np.tile(A, (2, 2)),
    ),
    "constant_axis": (lambda x: T.join(T.constant(2) - 1, x, x), np.hstack([A, A])),
    "tile_rank": (lambda x: T.tile(x, 2, ndim=3), np.tile(A, (1, 1, 2))),
    "outdim": (lambda x: T.flatten(image(x), outdim=3), A.reshape(1, 1, 24)),
    "dimshuffle_op": (lambda x: T.DimShuffle((0, 0), (1, "x", 0))(x), A.T[:, None]),
    "rebroadcast": (lambda x: T.Rebroadcast((0, True))(x[:1]) + x, A[:1] + A),
    "rank_of_tensor": (lambda x: T.as_tensor_variable(x, ndim=3), A[None]),
    "rows": (lambda x: T.AdvancedSubtensor1()(x, [3, 0]), A[[3, 0]]),
    "set_rows": (lambda x: T.advanced_set_subtensor1(x, 0, [0, 1, 2]), A * [[0], [0], [0], [1]]),
    "set_by_flag": (lambda x: T.inc_subtensor(x[:], 1, set_instead_of_inc=True), np.ones((4, 6))),
    "smallest_k": (lambda x: T.argtopk(x, -2, axis=0), A.argsort(0)[:2]),
    "offset_diagonal": (lambda x: T.fill_diagonal_offset(x, 5, -1), with_diagonal(-1, 5)),
    "contiguous": (lambda x: extra_ops.cpu_contiguous(x.T), A.T),
    "view": (lambda x: T.Elemwise(scalar.identity)(x), A),
    "scalar_ops": (
        lambda x: T.Elemwise(scalar.basic_scipy.Psi())(scalar.sgn(x) + 2),
        sp.psi(np.sign(A) + 2),
    ),
    "softsign": (softsign, A / (1 + abs(A))),
    "softmax_class": (lambda x: nnet.Softmax()(x), sp.softmax(A, 1)),
    "softmax_with_bias": (lambda x: nnet.softmax_with_bias(x, x[0]), sp.softmax(A + A[0], 1)),
    "old_conv2d": (
        lambda x: nnet.conv.conv2d(image(x), image(x[:2]), border_mode="full", unroll_patch=True),
        image(scipy.signal.convolve2d(A, A[:2])),
    ),
    "stack_of_filters": (
        lambda x: signal_conv.conv2d(x, x[None, :2, :2]),
        [scipy.signal.convolve2d(A, A[:2, :2], "valid")],
    ),
    "causal": (
        lambda x: abstract_conv.causal_conv1d(image(x[0]), image(x[1, :3]), (1, 1, 3)),
        image(np.convolve(A[0], A[1, :3])[:6]),
    ),
    "border_for_each_axis": (
        lambda x: conv3d2d.conv3d(
            x[None, :, None, None], x[None, :2, None, None], border_mode=("full", "valid", "valid")
        ).flatten(),
        scipy.signal.convolve2d(A, A[:2])[:, 5],
    ),
    "downsample": (lambda x: downsample.max_pool_2d(x, (2, 2)), PEAKS),
    "old_pool_names": (
        lambda x: pool.pool_2d(
            x, ds=(1, 1), st=(2, 2), padding=(1, 1), ignore_border=True, mode="sum"
        ),
        np.pad(A, 1)[::2, ::2],
    ),
    "pool_same_size": (
        lambda x: pool.max_pool_2d_same_size(x, (2, 2)),
        A * (np.kron(PEAKS, np.ones((2, 2))) == A),
    ),
    "pooled_shape": (
        lambda x: T.stack(pool.Pool.out_shape(x.shape, (3, 1), False, (2, 4))),
        [2, 2],
    ),
    "half_patches": (
        lambda x: neighbours.images2neibs(image(x), (3, 3), (1, 1), "half"),
        windows(np.pad(A, 1)),
    ),
    "wrapped_patches": (
        lambda x: neighbours.images2neibs(image(x), (3, 3), (1, 1), "wrap_centered"),
        windows(np.pad(A, 1, "wrap")),
    ),
    "short_parameters": (
        lambda x: bn.batch_normalization_train(x, x[0], x[1])[0],
        standardised(A) * A[0] + A[1],
    ),
}


@pytest.mark.parametrize("name", VALUES)
def test_value(name):
    build, want = VALUES[name]
    x = T.dmatrix()
    close(build(x).eval({x: A}), want)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: nnet.conv2d(x, x, imshp_logical=(1, 9, 9)),
        lambda x: pool.pool_2d(x, (2, 2), False, pad=(1, 1)),
        lambda x: x.sort(order="field"),
        lambda x: theano.In(x, shared=True),
    ],
)
def test_an_argument_that_cannot_be_honoured_is_refused(mistake):
    with pytest.raises(NotImplementedError):
        mistake(T.dtensor4())


def test_patches_must_cover_the_image():
    x = T.dmatrix()
    with pytest.raises(AssertionError, match="axis 2"):
        neighbours.images2neibs(image(x), (3, 3)).eval({x: A})
