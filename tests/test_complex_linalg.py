"""`kroton.linalg` on complex matrices. No result here depends on the phase of a vector."""

import numpy as np
import pytest
import scipy.linalg

import kroton as kt
from kroton import linalg
from support import assert_same, evaluate, randn


def adjoint(x):
    return x.conj().mT


def polar(m, a):
    u, s, vh = m.svd(a, full_matrices=False)
    return [u @ vh, s, abs(u), m.svdvals(a)]


def complements(m, a):
    bases = m.svd(a).U[..., 2:], m.qr(a, "complete").Q[..., 2:]
    return [basis @ adjoint(basis) for basis in bases]


def projectors(m, a):
    values, vectors = m.eigh(a, "U")
    return [values, vectors[..., :1] @ adjoint(vectors[..., :1]), m.eigvalsh(a)]


def cho_solve(m, a):
    if m is linalg:
        return m.cho_solve(a, a * a, upper=True)
    return m.solve(adjoint(np.triu(a)) @ np.triu(a), a * a)


SQUARE = {
    "cholesky": lambda m, a: [m.cholesky(a), m.cholesky(a, upper=True)],
    "solve": lambda m, a: [m.solve(a, a.conj()), m.inv(a)],
    "cho_solve": cho_solve,
    "det": lambda m, a: [m.det(a), *m.slogdet(a)],
    "eigh": projectors,
    "eig": lambda m, a: [m.eigvals(a), abs(m.eig(a).eigenvectors)],
    "expm": lambda m, a: getattr(m, "expm", scipy.linalg.expm)(a / 3),
}
ANY_SHAPE = {
    "svd": polar,
    "qr": lambda m, a: list(m.qr(a)),
    "complements": complements,
    "pinv": lambda m, a: [m.pinv(a), m.matrix_norm(a, ord="nuc")],
}
CASES = [
    *(pytest.param(f, (2, 3, 3), id=name) for name, f in SQUARE.items()),
    *(
        pytest.param(f, s, id=f"{name}{s}")
        for name, f in ANY_SHAPE.items()
        for s in [(4, 2), (2, 3)]
    ),
]


def parts(shape):
    return [randn(*shape) / 2 + 3 * np.eye(*shape[-2:]), randn(*shape, seed=1) / 2]


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize(("expression", "shape"), CASES)
def test_values(expression, shape, dtype):
    real, imag = parts(shape)
    a = (real + 1j * imag).astype(dtype)
    assert_same(evaluate(lambda x: expression(linalg, x), [a]), expression(np.linalg, a))


@pytest.mark.parametrize(("expression", "shape"), CASES)
def test_derivatives(expression, shape):
    def of_parts(real, imag):
        results = expression(linalg, kt.complex(real, imag))
        return [y.real + 2 * y.imag for y in (results if isinstance(results, list) else [results])]

    with kt.config.change(backend="reference"):
        kt.check_grad(of_parts, parts(shape), order=2, trials=1)


def test_singular_matrices(backend):
    a = np.array([[1, 2j], [1j, -2]])
    slope, rank = evaluate(lambda x: [kt.grad(linalg.det(x).real, x), linalg.matrix_rank(x)], [a])
    assert_same(slope, np.array([[-2, -1j], [-2j, 1]]).conj())
    assert rank == 1


def test_least_squares(backend):
    a, b = randn(5, 2) + 1j * randn(5, 2, seed=1), 1j + randn(5, 3)
    assert_same(evaluate(linalg.lstsq, [a, b])[:2], np.linalg.lstsq(a, b)[:2])
