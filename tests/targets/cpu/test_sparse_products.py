"""The routine for sparse products, against SciPy."""

import numpy as np
import pytest
import scipy.sparse

import kroton as kt
from kroton.errors import CheckError, ShapeError


def products(format, dtype):
    a, x = kt.sparse.matrix(format=format, dtype=dtype), kt.matrix(dtype=dtype)
    y = kt.matrix(dtype=dtype)
    return kt.function([a, x, y], [a @ x, y.T @ a, a.T @ y, x.T @ a.T])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("format", ["csr", "csc"])
def test_each_side_width_and_kind_of_index(format, dtype, capsys):
    f, rng = products(format, dtype), np.random.default_rng(0)
    for rows, columns, density in [(2000, 300, 0.1), (5, 7, 0.5), (1, 1, 1), (4, 3, 0), (0, 3, 0)]:
        a = scipy.sparse.random(rows, columns, density, format, dtype, rng)
        for width, index in [
            (1, "int32"),
            (1, "int64"),
            (0, "int32"),
            (3, "int64"),
            (117, "int32"),
        ]:
            a.indices, a.indptr = a.indices.astype(index), a.indptr.astype(index)
            x, y = (rng.random((n, width)).astype(dtype) for n in (columns, rows))
            for found, wanted in zip(f(a, x, y), [a @ x, y.T @ a, a.T @ y, x.T @ a.T], strict=True):
                np.testing.assert_allclose(found, wanted, 50 * np.finfo(dtype).eps, strict=True)
    f.explain()
    assert capsys.readouterr().out.count(": sparse product") == 2  # The others are transposes.


@pytest.mark.parametrize("format", ["csr", "csc"])
@pytest.mark.parametrize(
    ("part", "value"), [("indices", 3), ("indices", -1), ("indptr", 10**6), ("indptr", -1)]
)
def test_a_malformed_matrix_is_refused(format, part, value):
    a, x = scipy.sparse.eye(3, dtype="float32", format=format), np.ones((3, 2), "float32")
    getattr(a, part)[1] = value
    with pytest.raises(CheckError, match="stores a position outside its shape"):
        products(format, "float32")(a, x, x)


def test_sizes_that_differ_are_refused():
    a, x = scipy.sparse.eye(3, dtype="float32", format="csr"), np.ones((3, 2), "float32")
    with pytest.raises(ShapeError, match="3 columns for 2 rows"):
        products("csr", "float32")(a, x[:2], x)


def test_a_loop_takes_the_arrays_once():
    matrix = scipy.sparse.random(50, 50, 0.1, "csr", "float32", np.random.default_rng(1))
    a, x = kt.sparse.shared(matrix), kt.vector()
    last, _ = kt.scan(lambda h, _: (kt.tanh(a @ h), None), x, kt.zeros(9))
    f, expected = kt.function([x], last, profile=True), np.ones(50, "float32")
    found = f(expected)
    for _ in range(9):
        expected = np.tanh(matrix @ expected)
    np.testing.assert_allclose(found, expected, 1e-5)
    assert not any("host" in kernel.name and kernel.in_loop for kernel in f.profile.kernels)
