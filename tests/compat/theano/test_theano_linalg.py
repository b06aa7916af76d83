"""nlinalg, slinalg and fft: values from NumPy and SciPy, gradients from finite differences."""

import numpy as np
import pytest
import scipy.linalg
import theano.tensor as T
from theano.sandbox import linalg
from theano.tensor import fft, nlinalg, slinalg

import theano
from door_support import close, rand
from support import assert_same


def check(build, reference, *arrays):
    """Compare the value with `reference`, and each gradient with its directional slope."""
    inputs = [T.TensorType("float64", (False,) * a.ndim)() for a in arrays]
    out, want = build(*inputs), reference(*arrays)
    weights = rand(*np.shape(want), seed=7)
    got, *grads = theano.function(inputs, [out, *T.grad((out * weights).sum(), inputs)])(*arrays)
    close(got, want)
    for i, (a, g) in enumerate(zip(arrays, grads, strict=True)):
        v = rand(*a.shape, seed=8)
        up, down = (reference(*arrays[:i], a + h * v, *arrays[i + 1 :]) for h in (1e-6, -1e-6))
        close((g * v).sum(), np.sum((up - down) * weights) / 2e-6, 1e-5)


SQUARE = {
    "inverse": (nlinalg.matrix_inverse, np.linalg.inv),
    "pinv": (lambda x: nlinalg.pinv(x[:3]), lambda a: np.linalg.pinv(a[:3])),
    "det": (nlinalg.det, np.linalg.det),
    "trace": (nlinalg.trace, np.trace),
    "diag": (nlinalg.diag, np.diag),
    "power": (lambda x: nlinalg.matrix_power(x, 3), lambda a: a @ a @ a),
    "chain": (lambda x: nlinalg.matrix_dot(x, x.T, x), lambda a: a @ a.T @ a),
    "kron": (lambda x: slinalg.kron(x[:2], x[:, :3]), lambda a: np.kron(a[:2], a[:, :3])),
    "expm": (lambda x: slinalg.expm(x + x.T), lambda a: scipy.linalg.expm(a + a.T)),
    "cholesky": (lambda x: slinalg.cholesky(x.dot(x.T)), lambda a: np.linalg.cholesky(a @ a.T)),
    "cholesky_upper": (
        lambda x: slinalg.Cholesky(lower=False)(x.dot(x.T)),
        lambda a: np.linalg.cholesky(a @ a.T).T,
    ),
    "eigenvalues": (lambda x: nlinalg.eigh(x)[0], np.linalg.eigvalsh),
    "eigenvectors": (
        lambda x: nlinalg.eigh(x, "U")[1] ** 2,
        lambda a: np.linalg.eigh(a, "U")[1] ** 2,
    ),
}


@pytest.mark.parametrize("name", SQUARE)
def test_function_of_a_matrix(name):
    check(*SQUARE[name], rand(4, 4) / 2 + np.eye(4))


@pytest.mark.parametrize("right", [(4,), (4, 2)], ids=str)
@pytest.mark.parametrize(
    "solve, part",
    [
        (slinalg.solve, np.asarray),
        (slinalg.solve_lower_triangular, np.tril),
        (slinalg.solve_upper_triangular, np.triu),
    ],
    ids=["general", "lower", "upper"],
)
def test_solve(solve, part, right):
    check(solve, lambda a, b: np.linalg.solve(part(a), b), rand(4, 4) + 3 * np.eye(4), rand(*right))


def test_factorisations_reconstruct_their_input():
    x, a = T.dmatrix(), rand(5, 3)
    q, r, u, s, vt, only = theano.function(
        [x],
        [*nlinalg.qr(x), *nlinalg.svd(x, full_matrices=False), nlinalg.svd(x, compute_uv=False)],
    )(a)
    close(q @ r, a)
    close(q.T @ q, np.eye(3))
    close(r, np.triu(r))
    close(u * s @ vt, a)
    close(only, np.linalg.svd(a, compute_uv=False))
    w, v = theano.function([x], nlinalg.eig(x))(a.T @ a)
    close(a.T @ a @ v, v * w)


def test_failures_and_float32():
    x = T.dmatrix()
    for build in (nlinalg.matrix_inverse, slinalg.cholesky):
        with pytest.raises(np.linalg.LinAlgError):
            build(x).eval({x: np.zeros((2, 2))})
    assert np.isnan(slinalg.Cholesky(on_error="nan")(x).eval({x: -np.eye(2)})).all()
    y = T.fmatrix()
    outputs = [nlinalg.det(y), nlinalg.matrix_inverse(y), slinalg.cholesky(y), slinalg.solve(y, y)]
    assert all(v.dtype == "float32" for v in theano.function([y], outputs)(np.eye(2, dtype="f")))


def test_second_derivative_of_log_det():
    x, a, v = T.dmatrix(), rand(3, 3) + 3 * np.eye(3), rand(3, 3, seed=1)
    g, inverse = T.grad(T.log(nlinalg.det(x)), x), np.linalg.inv(a)
    close(T.grad((g * v).sum(), x).eval({x: a}), -(inverse @ v @ inverse).T)


@pytest.mark.parametrize("norm", [None, "ortho"])
@pytest.mark.parametrize("shape", [(2, 6), (2, 5), (2, 3, 4)], ids=str)
def test_rfft_and_irfft(shape, norm):
    axes = tuple(range(1, len(shape)))  # every axis but the first; the last holds (real, imag)

    def forward(a):
        z = np.fft.rfftn(a, axes=axes, norm=norm)
        return np.stack([z.real, z.imag], -1)

    a = rand(*shape)
    check(lambda x: fft.rfft(x, norm=norm), forward, a)
    check(
        lambda z: fft.irfft(z, norm=norm, is_odd=shape[-1] % 2 == 1),
        lambda z: np.fft.irfftn(z[..., 0] + 1j * z[..., 1], shape[1:], axes, norm),
        forward(a),
    )


def test_complex_tensors():
    x, y, a, b = T.dvector(), T.dvector(), rand(3), rand(3, seed=1)
    z, c = T.complex(x, y), a + 1j * b
    outputs = [T.real(z * z), T.imag(T.conj(z)), abs(z), T.angle(z)]
    close(theano.function([x, y], outputs)(a, b), [(c * c).real, -b, abs(c), np.angle(c)])
    assert z.dtype == "complex128"


def test_kron_has_theanos_shapes_beyond_matrices():
    a, b = np.array([1.0, 2]), np.array([[2.0, 3], [4, 5]])
    assert slinalg.kron(a, b).eval().tolist() == [2, 3, 4, 6, 4, 5, 8, 10]
    stacked = slinalg.kron(b, np.stack([b, -b], -1)).eval()
    np.testing.assert_array_equal(stacked, np.stack([np.kron(b, b), -np.kron(b, b)], -1))


def test_linear_algebra_in_the_sandbox():
    inverse = linalg.matrix_inverse(linalg.psd(linalg.ops.alloc_diag(np.array([2.0, 4.0]))))
    assert_same(inverse.eval(), np.diag([0.5, 0.25]))
