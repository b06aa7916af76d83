"""A table of `theano.tensor`'s functions and operation classes, against NumPy and SciPy."""

import numpy as np
import pytest
import scipy.linalg
import scipy.special
import scipy.stats
import theano.tensor as T
from theano.tensor import blas, extra_ops, fft, fourier, inplace, nlinalg, slinalg

import kroton as kt
import theano
from kroton.errors import BoundsError, CheckError
from support import assert_same, evaluate, randn

A, B = np.abs(randn(3, 3)) + 0.1, np.abs(randn(3, 3, seed=1)) + 0.1
PICKS, ORDER = np.array([0, 1, 1]), np.array([2, 0, 1])
Z = A + 1j * B
DEFINITE = B @ B.T + np.eye(3)


def pairs(z):
    return np.stack([z.real, z.imag], -1)


def as_pairs(a, b):
    return T.stack([a, b], -1)


VALUES = {
    "gammainc": (T.gammainc, scipy.special.gammainc(A, B)),
    "gammau": (T.gammau, scipy.special.gammaincc(A, B) * scipy.special.gamma(A)),
    "gammal": (T.gammal, scipy.special.gammainc(A, B) * scipy.special.gamma(A)),
    "chi2sf": (T.chi2sf, scipy.stats.chi2.sf(A, B)),
    "polar": (T.complex_from_polar, A * np.exp(1j * B)),
    "cov": (lambda a, b: T.cov(a, b[0], rowvar=False), np.cov(A, B[0], rowvar=False)),
    "choose": (lambda a, b: T.choose(PICKS, [a, b[0]]), np.choose(PICKS, [A, B[0]])),
    "wrap": (
        lambda a, b: T.choose(ORDER + 2, a, mode="wrap"),
        np.choose(ORDER + 2, A, mode="wrap"),
    ),
    "bartlett": (lambda a, b: T.bartlett(a.size), np.bartlett(9)),
    "one_point": (lambda a, b: T.bartlett(1), np.bartlett(1)),
    "permute": (lambda a, b: T.permute_row_elements(a, ORDER, True), A[:, np.argsort(ORDER)]),
    "ceil_intdiv": (lambda a, b: T.ceil_intdiv(a.size, 2), np.int64(5)),
    "old_division": (lambda a, b: T.div_proxy(a.size, 2) + T.tensor_copy(a).__div__(b), 4 + A / B),
    "crossed_clip": (lambda a, b: T.clip(a, b, 0.5), np.where(A < B, B, np.minimum(A, 0.5))),
    "pow": (T.pow, A**B),
    "logic": (
        lambda a, b: [f(a > 1, b > 1) for f in (T.and_, T.bitwise_and, T.or_, T.bitwise_or)],
        [(A > 1) & (B > 1)] * 2 + [(A > 1) | (B > 1)] * 2,
    ),
    "isclose": (lambda a, b: T.isclose(a, b, atol=0.5), np.isclose(A, B, atol=0.5)),
    "xlogy0": (lambda a, b: T.xlogx.xlogy0(T.triu(a), T.triu(b)), np.triu(A * np.log(B))),
    "extract_diag": (lambda a, b: nlinalg.extract_diag(a), np.diag(A)),
    "Solve": (slinalg.Solve("lower_triangular"), np.linalg.solve(np.tril(A), B)),
    "keepdims": (lambda a, b: T.makeKeepDims(a, a.sum(1), -1), A.sum(1, keepdims=True)),
    "inplace": (lambda a, b: inplace.lt_inplace(a, b), 1.0 * (A < B)),
    "gemm": (lambda a, b: blas.gemm(a, 2, a, b, 3), 3 * A + 2 * A @ B),
    "ger": (lambda a, b: blas.ger(a, 2, a[0], b[0]), A + 2 * np.outer(A[0], B[0])),
    "Join": (lambda a, b: T.Join()(1, a, b), np.hstack([A, B])),
    "Split": (lambda a, b: T.Split(2)(a, 0, [1, 2]), [A[:1], A[1:]]),
    "Sum": (lambda a, b: T.Sum(0)(T.Dot()(a, b)), (A @ B).sum(0)),
    "CAReduce": (lambda a, b: T.elemwise.CAReduce(theano.scalar.maximum, 1)(a), A.max(1)),
    "CumOp": (lambda a, b: extra_ops.CumOp(1, "mul")(a), A.cumprod(1)),
    "AllocDiag": (lambda a, b: T.AllocDiag(-1, 1, 2)(a)[2], np.diag(A[2], -1)),
    "Unique": (
        lambda a, b: extra_ops.Unique(True, True, True, axis=1)(a[:, [2, 0, 2, 1]]),
        np.unique(A[:, [2, 0, 2, 1]], True, True, True, axis=1),
    ),
    "AdvancedInc": (lambda a, b: T.AdvancedIncSubtensor1()(a, b, ORDER), A + B[np.argsort(ORDER)]),
    "fourier": (lambda a, b: fourier.fft(a, 4, 0), np.fft.fft(A, 4, 0)),
    "fft_op": (lambda a, b: fft.fft_op(as_pairs(a, b), [4]), pairs(np.fft.fft(Z, 4))),
    "ifft_op": (lambda a, b: fft.ifft_op(as_pairs(a, b)), pairs(3 * np.fft.ifft(Z))),
    "rfft_op": (lambda a, b: fft.rfft_op(a, a.shape[1:] + 1), pairs(np.fft.rfft(A, 4))),
    "irfft_op": (lambda a, b: fft.irfft_op(as_pairs(a, b)), 4 * np.fft.irfft(Z)),
    "eigvalsh": (
        lambda a, b: slinalg.eigvalsh(a, b.dot(b.T) + T.eye(3), lower=False),
        scipy.linalg.eigvalsh(A, DEFINITE, lower=False),
    ),
    "lstsq": (
        lambda a, b: nlinalg.lstsq()(a[:, :2], b, -1)[:2] + nlinalg.lstsq()(a, b, -1)[1:2],
        [*np.linalg.lstsq(A[:, :2], B)[:2], np.zeros(0)],
    ),
    "norm": (lambda a, b: nlinalg.norm(a, "-inf"), np.linalg.norm(A, -np.inf)),
    "qr": (lambda a, b: nlinalg.qr(a, "r"), np.linalg.qr(A, "r")),
}


@pytest.mark.parametrize("name", VALUES)
def test_values(name):
    build, want = VALUES[name]
    assert_same(evaluate(build, [A, B]), want)


@pytest.mark.parametrize("name", ["fft_op", "ifft_op", "rfft_op", "irfft_op", "cov", "choose"])
def test_first_and_second_derivatives(name):
    with kt.config.change(backend="reference"):
        kt.check_grad(lambda a, b: VALUES[name][0](a, b) ** 2, [A, B], order=2, trials=1)


@pytest.mark.parametrize("function", [T.gammainc, T.gammaincc])
def test_the_incomplete_gamma_function_has_both_gradients(function):
    kt.check_grad(function, [np.array([0.05, 1, 3, 400]), np.array([0.01, 2, 0.5, 410])])


def test_symbolic_axes(backend):
    x, axis = T.matrix(), T.iscalar()
    joined = T.concatenate([x, x**2], axis)
    outputs = [joined, T.sort(x, axis), T.grad(joined.sum(), x), T.topk(x[0], 2 * axis - 1)]
    f = theano.function([x, axis], outputs)
    for value, ends in (0, [A[0].min()]), (-1, np.sort(A[0])), (1, [A[0].max()]):
        want = [np.concatenate([A, A**2], value), np.sort(A, value), 1 + 2 * A, np.array(ends)]
        assert_same(f(A, value), want)
    with pytest.raises(CheckError, match="axis is out of range"):
        f(A, 2)


def test_a_size_that_does_not_exist_fails_only_if_it_is_computed():
    v = T.vector()
    size = v.shape[1]
    with pytest.raises(BoundsError):
        size.eval({v: A[0]})
