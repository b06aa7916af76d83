"""The table of factorisations."""

import numpy as np
import scipy.linalg


def null_projector(m, a):
    rest = m.svd(a).U[..., 2:]
    return rest @ rest.mT


def complement(m, a):
    q, r = m.qr(a, "complete")
    return [q[..., :2], q[..., 2:] @ q[..., 2:].mT, r]


def eigen(m, a):
    values, vectors = m.eig(a)
    return [values.real, values.imag, abs(vectors), abs(m.eigvals(a)).sum(-1)]


ANY_SHAPE = {  # Each reads the same in `kroton.linalg` and `numpy.linalg`.
    "svd": lambda m, a: list(m.svd(a, full_matrices=False)),
    "svd_of_one_side": lambda m, a: m.svd(a).Vh[..., :2, :],
    "svd_values": lambda m, a: [m.svdvals(a), m.svd(a).S],
    "null_space": null_projector,
    "qr": lambda m, a: list(m.qr(a)),
    "qr_complete": complement,
    "pinv": lambda m, a: m.pinv(a),
    "pinv_low_rank": lambda m, a: m.pinv(a[..., :1] @ a[..., :1, :], rtol=1e-5),
    "matrix_norms": lambda m, a: [
        m.matrix_norm(a, ord=p, keepdims=p == 1) for p in ("fro", "nuc", 1, -1, 2, -2, np.inf)
    ],
    "norms": lambda m, a: [
        m.norm(a),
        m.norm(a, 3, -1),
        m.norm(a, 1, (-1, -2), keepdims=True),
        m.vector_norm(a, ord=1),
    ],
    "diagonals": lambda m, a: [m.diagonal(a, offset=1), m.trace(a), m.vecdot(a, a * a, axis=-2)],
}
SQUARE = {
    "eigh": lambda m, a: [*m.eigh(a), *m.eigh(a, "U")],
    "eigvalsh": lambda m, a: [m.eigvalsh(a), m.eigh(a).eigenvalues],
    "eig": eigen,
    "powers": lambda m, a: [m.matrix_power(a, n) for n in (-2, 0, 1, 5)],
    "cross": lambda m, a: m.cross(a, a.mT),
    "expm": lambda m, a: getattr(m, "expm", scipy.linalg.expm)(a),
    "kron": lambda m, a: getattr(m, "kron", np.kron)(a, a[..., 0]),
}
CASES = ANY_SHAPE | SQUARE


def shapes_for(name):
    return [(2, 3, 3)] if name in SQUARE else [(4, 2), (2, 2, 3)]
