"""The table of linear algebra on complex matrices."""

import numpy as np
import pytest
import scipy.linalg

from kroton import linalg
from support import randn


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
