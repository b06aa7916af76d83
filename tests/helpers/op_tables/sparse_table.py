"""The table of sparse operations."""

import numpy as np

import kroton as kt
from kroton import sparse
from support import randn

MASK = np.array([[1, 0, 1, 0], [0, 0, 0, 0], [1, 1, 0, 1]])
ROWS, COLUMNS = np.nonzero(MASK)
A, D = randn(3, 4) * MASK, randn(3, 4, seed=1)


def from_compressed(x, d):
    return sparse.from_compressed(*sparse.compressed(x), x.shape, x.format)


def at_entries(x, d):
    values, rows, columns = sparse.entries(x)
    return sparse.from_entries(values**2, columns, rows, (4, 3))


CASES = {  # Each takes a sparse and a dense matrix. Alone, it serves for NumPy too.
    "negative": [lambda x, d: -x],
    "abs": [lambda x, d: abs(x)],
    "add": [lambda x, d: x + x[::-1] * d],
    "add_dense": [lambda x, d: d - x + (x - 1)],
    "multiply": [lambda x, d: x * x * 2 / 3],
    "scale": [lambda x, d: d[:, 0][:, None] * x * d[0] * d[1, 1]],
    "matmul": [lambda x, d: x @ d.T + d @ x.T],
    "matmul_sparse": [lambda x, d: x.T @ (x * d)],
    "matmul_vector": [lambda x, d: (x @ d[0]) @ x],
    "sums": [lambda x, d: (x * d).sum() * x.sum(0) * x.sum(-1)[:, None]],
    "slices": [lambda x, d: x[1:, ::-2]],
    "rows": [lambda x, d: x[[2, 0, -1]][:, [3, 0, 0]]],
    "elements": [lambda x, d: x[[0, 2, -1], [2, 1, 1]] * x[0, 0]],
    "diagonal": [lambda x, d: x.diagonal()],
    "diag": [lambda x, d: sparse.diag(d[0]), lambda a, d: np.diag(d[0])],
    "compressed": [from_compressed, lambda a, d: a],
    "entries": [at_entries, lambda a, d: a.T**2],
    "from_dense": [lambda x, d: sparse.eliminate_zeros(sparse.from_dense(d)), lambda a, d: d],
    "map": [lambda x, d: sparse.map_values(kt.exp, x), lambda a, d: np.exp(a) * MASK],
    "stack": [
        lambda x, d: sparse.concatenate([sparse.concatenate([x, x * d], 1)] * 2),
        lambda a, d: np.block([[a, a * d]] * 2),
    ],
    "sampled": [lambda x, d: sparse.sampled_matmul(d, d.T @ d, x), lambda a, d: a * (d @ d.T @ d)],
    "structured": [
        lambda x, d: (
            sparse.matmul(x, d.T, structured=True)
            + sparse.matmul(d, x.T, structured=True)
            + sparse.matmul(x, x.T, structured=True).toarray(structured=True)
            + sparse.sum(x, 1, structured=True)
        ),
        lambda a, d: a @ d.T + d @ a.T + a @ a.T + a.sum(1),
    ],
}


def from_values(name, format):
    def build(values, d):
        y = CASES[name][0](sparse.from_entries(values, ROWS, COLUMNS, (3, 4), format), d)
        return y.toarray() if sparse.issparse(y) else y

    return build
