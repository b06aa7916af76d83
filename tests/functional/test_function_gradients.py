"""`grad` and `value_and_grad` of Python functions."""

import numpy as np
import pytest

import kroton as kt
from kroton import nn
from kroton.errors import ArgumentError
from support import assert_same, randn

A, B = randn(4, 3), randn(3)


def test_arguments_are_differentiated_apart():
    def f(a, pair):
        return (a * pair["b"]).sum() + pair["c"] ** 2

    slopes = kt.grad(f, (0, 1))(A, {"b": B, "c": np.float64(3), "unused": B, "none": None})
    assert_same(slopes[0], np.tile(B, (4, 1)))
    assert slopes[1].pop("none") is None
    assert_same([slopes[1][key] for key in ("b", "c", "unused")], [A.sum(0), np.array(6.0), 0 * B])
    assert kt.jit(lambda x: kt.grad(lambda a, b: a * b * x)(x, x))(3.0) == 9


def test_values_and_auxiliary_results():
    def f(x):
        return (x**2).sum(), {"mean": x.mean()}

    (value, aux), slope = kt.value_and_grad(f, has_aux=True)(B)
    assert_same([value, aux["mean"], slope], [np.array((B**2).sum()), np.array(B.mean()), 2 * B])
    assert_same(kt.grad(f, has_aux=True)(B)[0], 2 * B)
    with pytest.raises(ArgumentError, match="pass has_aux"):
        kt.grad(f)(B)


def test_a_modules_gradient_is_a_dict():
    layer, x = nn.Linear(3, 1, rng=0), A.astype("float32")
    slopes = kt.grad(lambda layer, x: layer(x).sum())(layer, x)
    assert_same([slopes["weight"], slopes["bias"]], [x.sum(0)[:, None], np.array([4], "float32")])


def test_they_compose_with_jit_vmap_and_scan():
    def energy(x):
        return kt.sin(x).sum()

    def descend(x):
        return kt.scan(lambda x, _: (x - 0.5 * kt.grad(energy)(x), None), x, kt.zeros(3))[0]

    expected = A
    for _ in range(3):
        expected = expected - 0.5 * np.cos(expected)
    assert_same(kt.jit(kt.vmap(descend))(A), expected)
    assert_same(kt.jit(kt.vmap(kt.grad(kt.jit(energy))))(A), np.cos(A))
    assert_same(kt.grad(lambda x: kt.grad(energy)(x).sum())(B), -np.sin(B))


def test_static_arguments_stay_static():
    power = kt.jit(lambda x, n: kt.prod(kt.stack([x] * n)), static="n")
    assert kt.grad(power)(2.0, 3) == 12


def test_misuse_is_refused():
    x = kt.scalar()
    with pytest.raises(ArgumentError, match=r"as grad\(cost, wrt\)"):
        kt.grad(x * x)
    with pytest.raises(ArgumentError, match="argnums must be a position"):
        kt.grad(kt.sin, x)
    with pytest.raises(ArgumentError, match="only argnums and has_aux"):
        kt.grad(kt.sin, consider_constant=[x])
    with pytest.raises(ArgumentError, match="argnums has 1, and 1 are given"):
        kt.grad(kt.sin, 1)(1.0)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_derivative_for_a_python_number_counts_all_its_uses(dtype):
    @kt.jit
    def derivatives(t, x):
        y, held = t * x + t**3, {"consider_constant": [t], "disconnected_inputs": "ignore"}
        slope = kt.grad(y.sum(), t)
        others = kt.Rop(y, t, 2.0), kt.jacobian(y, t), kt.hessian(y.sum(), t)
        return slope, kt.grad(slope, t), *others, kt.grad(y.sum(), x, **held)

    found = derivatives(2.0, np.array([1, 5], dtype))
    assert [y.tolist() for y in found] == [30, 24, [26, 34], [13, 17], 24, [2, 2]]


def test_an_equation_may_differentiate_for_its_time():
    def slope(y, t):
        return kt.grad(t * kt.ones_like(y) + t**3, t)

    found = kt.odeint(slope, np.array(0.0), [0, 2]).eval()
    np.testing.assert_allclose(found, [0, 10], 1e-9)


def test_jacobians_and_hessians_of_functions():
    assert_same(kt.jacobian(lambda x: kt.tanh(A @ x))(B), A / np.cosh(A @ B)[:, None] ** 2)
    assert_same(kt.jacobian(lambda a, x: a @ x, 1)(A, B), A)
    assert_same(kt.hessian(lambda x: ((A @ x) ** 2).sum())(B), 2 * A.T @ A)
    with pytest.raises(ArgumentError, match="one tensor"):
        kt.jacobian(lambda x: (x, x))(B)
    with pytest.raises(ArgumentError, match=r"hessian\(y, wrt\)"):
        kt.hessian(kt.scalar())


def test_an_expression_that_is_written_twice_is_explained():
    x = kt.matrix("x")
    with pytest.raises(kt.errors.DisconnectedInputError, match="name it once"):
        kt.grad(x[:, :1].sum(), x[:, :1])
