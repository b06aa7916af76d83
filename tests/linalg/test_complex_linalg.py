"""`kroton.linalg` on complex matrices. No result here depends on the phase of a vector."""

import numpy as np
import pytest

import kroton as kt
from kroton import linalg
from op_tables.complex_linalg_table import (
    CASES,
    parts,
)
from support import assert_same, evaluate, randn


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
