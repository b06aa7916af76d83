import pickle

import numpy as np
import pytest

import kroton as kt
from kroton.errors import ArgumentError, GraphTypeError, OpProtocolError, ShapeError
from kroton.extend.autodiff import with_gradient
from support import assert_same, evaluate, randn


def test_the_rule_gives_every_derivative_and_the_value_none(backend):
    def build(x, y):
        z = with_gradient(x * y, [x, y], lambda g, out, x, y: [g * x**3, None])
        slope, other = kt.grad(z.sum(), [x, y], disconnected_inputs="ignore")
        return [z, slope, other, kt.grad(slope.sum(), x), kt.Rop(z, x, y)]

    x, y = randn(5), randn(5, seed=1)
    assert_same(evaluate(build, [x, y]), [x * y, x**3, np.zeros(5), 3 * x**2, x**3 * y])


def test_a_true_rule_agrees_with_finite_differences():
    def exp(x):
        return with_gradient(kt.exp(x), [x], lambda g, out, x: [g * out])

    kt.check_grad(exp, [randn(4)], order=2)


def test_equal_values_keep_their_own_rules(backend):
    def build(x):
        twice = with_gradient(x, [x], lambda g, out, x: [2 * g])
        thrice = with_gradient(x, [x], lambda g, out, x: [3 * g])
        return kt.grad((twice + 10 * thrice).sum(), x)

    assert_same(evaluate(build, [randn(2)]), np.full(2, 32.0))


def test_a_rule_gives_one_gradient_for_each_input():
    x = kt.scalar()
    with pytest.raises(OpProtocolError, match="list of 1"):
        kt.grad(with_gradient(x, [x], lambda g, out, x: g), x)


def cubed_slope(g, out, x, scale=1):
    return g * scale * x**3, None


odd_sine = kt.custom_vjp(lambda x, scale=1: scale * kt.sin(x), cubed_slope)


def test_custom_vjp_gives_every_derivative(backend):
    def build(x):
        y = odd_sine(x=x, scale=2)
        slope = kt.grad(y.sum(), x)
        return [y, slope, kt.grad(slope.sum(), x), kt.Rop(y, x, x), kt.grad(odd_sine(x).sum(), x)]

    x = randn(5)
    assert_same(evaluate(build, [x]), [2 * np.sin(x), 2 * x**3, 6 * x**2, 2 * x**4, x**3])


def test_custom_vjp_in_loops_and_batches(backend):
    def build(xs):
        total, _ = kt.scan(lambda s, x: (s + odd_sine(x).sum(), None), kt.zeros((), xs.dtype), xs)
        return [kt.grad(total, xs), kt.grad(kt.vmap(odd_sine)(xs).sum(), xs)]

    xs = randn(3, 2)
    assert_same(evaluate(build, [xs]), [xs**3, xs**3])


def test_what_a_function_closes_over_keeps_its_gradient(backend):
    def build(x, w):
        scaled = kt.custom_vjp(lambda x: x * w, lambda g, out, x: 7 * g)
        return kt.grad((scaled(x) + w).sum(), [x, w])

    x, w = randn(4), randn(4, seed=1)
    assert_same(evaluate(build, [x, w]), [np.full(4, 7.0), x + 1])


def test_custom_vjp_with_nested_arguments_and_options():
    def rule(g, out, pair, *, power):
        return [{"a": g * power * pair["a"] ** (power - 1), "b": g}]

    f = kt.custom_vjp(lambda pair, *, power: pair["a"] ** power + pair["b"], rule)
    kt.check_grad(lambda a, b: f({"a": a, "b": b}, power=3), [randn(3), randn(3)], order=2)


def test_a_graph_keeps_its_rule_through_a_pickle():
    x = kt.scalar()
    x, y = pickle.loads(pickle.dumps((x, odd_sine(x, 3))))
    assert kt.grad(y, x).eval({x: 2}) == 24


def test_mistakes_with_custom_vjp_are_named():
    x = kt.vector()

    def slope(rule):
        return kt.grad(kt.custom_vjp(kt.sin, rule)(x).sum(), x)

    with pytest.raises(OpProtocolError, match="each of 1 arguments, but gave 2"):
        slope(lambda g, out, x: (g, g))
    with pytest.raises(OpProtocolError, match="give one of that shape"):
        slope(lambda g, out, x: g.sum())
    with pytest.raises(ShapeError):
        slope(lambda g, out, x: g[1:]).eval({x: [1, 2, 3]})
    with pytest.raises(ArgumentError, match="passed by position"):
        kt.custom_vjp(lambda *, a: a, cubed_slope)(a=x)
    with pytest.raises(GraphTypeError, match="one tensor, not a tuple"):
        kt.custom_vjp(lambda x: (x, x), cubed_slope)(x)
