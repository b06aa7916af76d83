import subprocess
import sys

import numpy as np
import pytest

import kroton as kt
from kroton import linalg
from kroton.errors import ArgumentError, GraphTypeError, LinAlgError, ShapeError
from support import assert_same, compile_for, evaluate, randn


def regular(*shape, dtype="float64"):
    """Well conditioned, with either triangle that of a positive definite matrix."""
    return (randn(*shape) / 3 + 3 * np.eye(shape[-1])).astype(dtype)


def pivoted(*shape, dtype="float64"):
    return regular(*shape, dtype=dtype)[..., ::-1, :].copy()


def unit(a):
    return a + np.eye(a.shape[-1], dtype=a.dtype)


OF_A_MATRIX = {
    "cholesky": (linalg.cholesky, np.linalg.cholesky, regular),
    "upper": (
        lambda a: linalg.cholesky(a, upper=True),
        lambda a: np.linalg.cholesky(a.mT).mT,
        regular,
    ),
    "inv": (linalg.inv, np.linalg.inv, pivoted),
    "det": (linalg.det, np.linalg.det, pivoted),
    "slogdet": (lambda a: list(linalg.slogdet(a)), np.linalg.slogdet, pivoted),
}

SOLVERS = {  # Each with the matrix that it takes its first operand to mean.
    "general": (linalg.solve, np.asarray),
    "upper": (linalg.solve_triangular, np.triu),
    "lower": (lambda a, b: linalg.solve_triangular(a, b, lower=True), np.tril),
    "unit": (
        lambda a, b: linalg.solve_triangular(a, b, unit_diagonal=True),
        lambda a: unit(np.triu(a, 1)),
    ),
    "cholesky": (linalg.cho_solve, lambda a: np.tril(a) @ np.tril(a).mT),
    "cholesky_upper": (
        lambda a, b: linalg.cho_solve(a, b, upper=True),
        lambda a: np.triu(a).mT @ np.triu(a),
    ),
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", OF_A_MATRIX)
def test_function_of_a_matrix(name, dtype, backend):
    ours, theirs, draw = OF_A_MATRIX[name]
    for shapes in [(3, 3), (1, 1), (0, 0), (6, 6)], [(2, 3, 4, 4), (0, 2, 3, 3), (2, 1, 0, 0)]:
        compiled = compile_for(ours, [draw(*shapes[0], dtype=dtype)])
        for shape in shapes:
            a = draw(*shape, dtype=dtype)
            assert_same(compiled(a), theirs(a))


@pytest.mark.parametrize("shape", [(3, 3), (2, 3, 3)])
@pytest.mark.parametrize("name", OF_A_MATRIX)
def test_derivatives_of_a_function_of_a_matrix(name, shape):
    ours, _, draw = OF_A_MATRIX[name]
    with kt.config.change(backend="reference"):
        kt.check_grad(ours, [draw(*shape)], order=3, trials=1)


SYSTEMS = [((3, 3), (3,)), ((3, 3), (3, 2)), ((2, 3, 3), (3,)), ((3, 3), (2, 3, 4))]
EMPTY_SYSTEMS = [((0, 0), (0,)), ((3, 3), (3, 0)), ((0, 2, 2), (0, 2, 1))]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", SOLVERS)
def test_solvers(name, dtype, backend):
    solve, meant = SOLVERS[name]
    for left, right in SYSTEMS + EMPTY_SYSTEMS:
        a, b = regular(*left, dtype=dtype), randn(*right, dtype=dtype)
        assert_same(evaluate(solve, [a, b]), np.linalg.solve(meant(a), b))


@pytest.mark.parametrize("left, right", SYSTEMS, ids=str)
@pytest.mark.parametrize("name", SOLVERS)
def test_derivatives_of_solvers(name, left, right):
    with kt.config.change(backend="reference"):
        kt.check_grad(SOLVERS[name][0], [regular(*left), randn(*right)], order=2, trials=1)


def test_gaussian_likelihood_has_compiled_derivatives():
    def likelihood(a, y):
        factor = linalg.cholesky(a)
        return y @ linalg.cho_solve(factor, y) + linalg.slogdet(factor).logabsdet + linalg.det(a)

    kt.check_grad(likelihood, [regular(3, 3), randn(3)], order=2, trials=1)


def test_matrix_declared_one_by_one():
    def solve(a, b):
        return linalg.solve(kt.specify_shape(a, (1, 1)), b)

    kt.check_grad(solve, [regular(1, 1), randn(1, 3)])


@pytest.mark.parametrize(
    "a, cofactors",
    [
        ([[1.0, 2.0], [2.0, 4.0]], [[4.0, -2.0], [-2.0, 1.0]]),
        ([[0.0, 3.0], [0.0, 0.0]], [[0.0, 0.0], [-3.0, 0.0]]),
        ([[0.0]], [[1.0]]),
        (np.ones((3, 3)), np.zeros((3, 3))),
    ],
)
def test_determinant_of_a_singular_matrix(a, cofactors, backend):
    def build(x):
        return linalg.det(x), *linalg.slogdet(x), kt.grad(linalg.det(x), x)

    assert_same(evaluate(build, [np.array(a)]), [0.0, 0.0, -np.inf, np.array(cofactors)])


def test_determinant_whose_partial_products_overflow():
    assert_same(linalg.det(np.diag([1e200, 1e200, 1e-200, 1e-200])).eval(), 1.0)


@pytest.mark.parametrize(
    "build, problem",
    [
        (linalg.inv, "singular"),
        (lambda a: linalg.solve(a, a), "singular"),
        (lambda a: linalg.solve_triangular(a, a), "singular"),
        (linalg.cholesky, "not positive definite"),
    ],
)
def test_a_bad_matrix_is_named_with_the_users_line(build, problem, backend):
    x = kt.tensor3("x")
    f = kt.function([x], build(x))
    stack = np.array([np.eye(2), [[1, 0], [0, 0]]], "float32")
    with pytest.raises(LinAlgError, match=rf"(?s)matrix \[1\].*{problem}.*test_linalg.py") as info:
        f(stack)
    assert isinstance(info.value, np.linalg.LinAlgError)
    assert_same(f(stack[:1]), stack[:1])


@pytest.mark.parametrize("order", [4, 16, 70])
def test_a_nan_in_a_factors_cotangent_reaches_only_what_that_element_depends_on(order, backend):
    def slope(a, g):
        return kt.grad((linalg.cholesky(a) * g).sum(), a)

    a, g, last = regular(order, order) + order * np.eye(order), randn(order, order), order // 2
    expected = evaluate(slope, [a, g])
    g[last, last] = np.nan
    found = evaluate(slope, [a, g])
    assert np.isnan(found[last, : last + 1]).all()
    assert_same(found[last + 1 :], expected[last + 1 :])


def test_cholesky_can_give_nan_instead(backend):
    def build(x):
        factor = linalg.cholesky(x, on_error="nan")
        return factor, kt.grad(factor.sum(), x)

    factor, slope = evaluate(build, [np.array([[[4.0]], [[-4.0]]])])
    assert_same(factor.ravel(), np.array([2, np.nan]))
    assert_same(slope.ravel(), np.array([0.25, np.nan]))


@pytest.mark.parametrize("order", [2, 12])
@pytest.mark.parametrize("name", ["solve", "solve_triangular", "cho_solve", "inv", "slogdet"])
def test_a_singular_matrix_can_give_nan_instead(name, order, backend):
    def build(x, on_error):
        operands = [x] if name in ("inv", "slogdet") else [x, np.ones(order)]
        y = getattr(linalg, name)(*operands, on_error=on_error)
        y = y.logabsdet if name == "slogdet" else y
        return y, kt.grad(y.sum(), x)

    stack = np.array([np.eye(order), np.diag(np.arange(order))])
    found = evaluate(lambda x: build(x, "nan"), [stack])
    assert not np.isfinite(found[0][1]).any()
    assert np.isnan(found[1][1].diagonal()).all()
    assert_same([x[:1] for x in found], evaluate(lambda x: build(x, "raise"), [stack[:1]]))


def test_operands_that_do_not_fit(backend):
    with pytest.raises(ShapeError, match="2 by 3, not square"):
        evaluate(linalg.det, [np.ones((2, 3))])
    with pytest.raises(ShapeError, match="2 equations, but 3"):
        evaluate(linalg.solve, [np.eye(2), np.ones(3)])
    with pytest.raises(ShapeError, match="two axes"):
        linalg.inv(kt.vector())
    with pytest.raises(GraphTypeError, match="float32"):
        linalg.inv(np.eye(2, dtype="float16"))
    with pytest.raises(ArgumentError, match="on_error"):
        linalg.cholesky(np.eye(2), on_error="ignore")


def test_dtypes_are_promoted():
    assert_same(linalg.det([[1, 2], [3, 4]]).eval(), np.float32(-2))
    assert linalg.solve(kt.matrix(), np.ones(2)).dtype == "float64"


def test_building_a_graph_does_not_import_scipy():
    code = "import sys, kroton as kt; kt.linalg.inv(kt.matrix()); print('scipy' in sys.modules)"
    found = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert found.stdout.strip() == "False"
