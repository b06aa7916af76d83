import numpy as np
import pytest

import kroton as kt
from kroton.errors import OpProtocolError
from kroton.transforms.autodiff.custom import with_gradient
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
