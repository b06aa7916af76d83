import numpy as np
import pytest

import kroton as kt
from kroton import linalg
from kroton.errors import ArgumentError, CheckError, LinAlgError, ShapeError
from op_tables.factorizations_table import (
    CASES,
    shapes_for,
)
from support import assert_same, compile_for, evaluate, randn


@pytest.mark.parametrize("name", CASES)
def test_values(name):
    for shape in shapes_for(name):
        a = randn(*shape)
        assert_same(evaluate(lambda x: CASES[name](linalg, x), [a]), CASES[name](np.linalg, a))


@pytest.mark.parametrize("name", CASES)
def test_derivatives(name):
    for shape in shapes_for(name):
        with kt.config.change(backend="reference"):
            kt.check_grad(lambda x: CASES[name](linalg, x), [randn(*shape)], order=2, trials=1)


def test_compiled_derivatives():
    kt.check_grad(lambda a: [*linalg.svd(a, False), *linalg.qr(a), linalg.pinv(a)], [randn(3, 2)])


def test_repeated_values_have_a_gradient(backend):
    def build(x):
        u, s, _ = linalg.svd(x)
        return [kt.grad(cost, x) for cost in (s.sum() + (0 * u).sum(), linalg.eigh(x)[0].sum())]

    assert_same(evaluate(build, [np.eye(3)]), [np.eye(3)] * 2)


def test_float32_and_empty_matrices(backend):
    def build(x):
        return [*linalg.svd(x), *linalg.qr(x), linalg.pinv(x), linalg.matrix_rank(x)]

    compiled = compile_for(build, [np.ones((3, 2), "f")])
    assert compiled(np.ones((3, 2), "f"))[-1] == 1
    shapes = [(0, 0), (0,), (2, 2), (0, 0), (0, 2), (2, 0), ()]
    assert [y.shape for y in compiled(np.ones((0, 2), "f"))] == shapes


def test_least_squares_and_tensor_equations(backend):
    a, b = randn(5, 2), randn(5, 3)
    got, want = evaluate(linalg.lstsq, [a, b]), np.linalg.lstsq(a, b)
    assert_same(got, [*want[:2], np.int64(2), want[3]])
    a, b = randn(2, 6, 3), randn(6)
    got = evaluate(lambda x, y: linalg.tensorsolve(x, y, (0, 2)), [a, b])
    assert_same(got, np.linalg.tensorsolve(a, b, (0, 2)))
    a = randn(6, 2, 3)
    assert_same(evaluate(lambda x: linalg.tensorinv(x, 1), [a]), np.linalg.tensorinv(a, 1))


def test_matrices_that_do_not_fit(backend):
    for build in linalg.eigh, linalg.expm, lambda a: linalg.matrix_power(a, 1):
        with pytest.raises(ShapeError, match=r"(?s)not square.*built at"):
            evaluate(build, [np.ones((2, 3))])
    with pytest.raises(LinAlgError, match="infinity"):
        evaluate(linalg.svd, [np.full((3, 3), np.inf)])
    with pytest.raises(ArgumentError, match="order 3"):
        linalg.matrix_norm(np.eye(2), ord=3)


ARBITRARY = {
    "svd_columns": lambda a: linalg.svd(a[:, :2]).U[3, 2],
    "qr_columns": lambda a: linalg.qr(a[:, :2], "complete").Q[3, 2],
    "svd_phase": lambda a: linalg.svd(a + 1j * a.T**2).U[1, 0].real,
    "eigh_phase": lambda a: linalg.eigh(a + 1j * a.T**2).eigenvectors[1, 0].real,
    "eig_phase": lambda a: linalg.eig(a + 1j * a.T**2).eigenvectors[:, 0].imag.sum(),
}


@pytest.mark.parametrize("cost", ARBITRARY.values(), ids=ARBITRARY)
def test_a_cost_that_depends_on_an_arbitrary_choice_has_no_gradient(cost):
    with pytest.raises(CheckError, match="which is arbitrary"):
        evaluate(lambda a: kt.grad(cost(a), a), [randn(4, 4)])
