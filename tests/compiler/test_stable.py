"""Stable forms, for values and derivatives, against the plain formula in 150-digit decimals."""

import decimal
from decimal import Decimal
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kroton as kt
from kroton.core.traversal import ancestors, toposort
from kroton.ops.composite import LogSoftmax, LogSumExp, Softmax
from kroton.transforms.autodiff import stabilize

exact_exp = np.vectorize(Decimal.exp, otypes=[object])
EXACT = SimpleNamespace(
    exp=exact_exp,
    log=np.vectorize(Decimal.ln, otypes=[object]),
    log1p=np.vectorize(lambda x: (1 + x).ln(), otypes=[object]),
    sigmoid=lambda x: 1 / (1 + exact_exp(-x)),
    softmax=lambda x: exact_exp(x) / exact_exp(x).sum(1, keepdims=True),
)
SYMBOLIC = SimpleNamespace(
    exp=kt.exp, log=kt.log, log1p=kt.log1p, sigmoid=kt.sigmoid, softmax=Softmax((1,))
)
WIDE = [[-200.0, 0.5, 200.0], [-3.0, 120.0, 119.0]]
SMALL = [[-1e-20, 1e-12, 0.5], [-0.25, 1e-30, -1e-9]]


def shifted_softmax(m, x):
    powers = m.exp(x - x.max(1, keepdims=True))
    return powers / powers.sum(1)[:, None]


FORMULAS = {
    "log sigmoid": (lambda m, x: m.log(m.sigmoid(x)), WIDE),
    "log complement": (lambda m, x: m.log(1 - m.sigmoid(x)), WIDE),
    "log1p complement": (lambda m, x: m.log1p(-m.sigmoid(x)), WIDE),
    "softplus": (lambda m, x: m.log(m.exp(x) + 1), WIDE),
    "log1p exp": (lambda m, x: m.log1p(m.exp(x)), WIDE),
    "log1p": (lambda m, x: m.log(1 + x), SMALL),
    "log one minus": (lambda m, x: m.log(1 - x), SMALL),
    "expm1": (lambda m, x: m.exp(x) - 1, SMALL),
    "expm1 by adding": (lambda m, x: -1 + m.exp(x), SMALL),
    "one minus exp": (lambda m, x: 1 - m.exp(x), SMALL),
    "logistic": (lambda m, x: 1 / (1 + m.exp(-x)), WIDE),
    "logistic ratio": (lambda m, x: m.exp(x) / (1 + m.exp(x)), WIDE),
    "swish": (lambda m, x: x / (1 + m.exp(-x)), WIDE),
    "composed": (lambda m, x: m.log(1 - 1 / (1 + m.exp(-x))), WIDE),
    "sigmoid column": (lambda m, x: m.log(1 - m.sigmoid(x)[:, 2]), WIDE),
    "complement reshaped": (lambda m, x: m.log((1 - m.sigmoid(x)).reshape((3, 2))), WIDE),
    "log softmax": (lambda m, x: m.log(m.softmax(x)), WIDE),
    "transposed": (lambda m, x: m.log(m.softmax(x).T), WIDE),
    "picked": (lambda m, x: m.log(m.softmax(x)[[0, 1], [0, -3]]), WIDE),
    "columns": (lambda m, x: m.log(m.softmax(x)[:, [0, 1]]), WIDE),
    "plain softmax": (lambda m, x: m.exp(x) / m.exp(x).sum(0), WIDE),
    "plain log softmax": (lambda m, x: m.log(m.exp(x) / m.exp(x).sum(1)[:, None]), WIDE),
    "shifted log softmax": (lambda m, x: m.log(shifted_softmax(m, x)), WIDE),
    "logsumexp": (lambda m, x: m.log(m.exp(x).sum(1, keepdims=True)), WIDE),
    "logaddexp": (lambda m, x: m.log(m.exp(x) + m.exp(x[0]) + m.exp(-x)), WIDE),
}


def truth(formula, point):
    """The values, and the gradient of their sum with weights 1, 2, 3 and so on."""
    with decimal.localcontext(prec=150):
        x, step = np.vectorize(Decimal, otypes=[object])(point.astype(float)), Decimal("1e-45")
        values = formula(EXACT, x)
        weights = np.arange(1, values.size + 1).reshape(values.shape).astype(object)
        slopes = np.zeros(x.shape)
        for index in np.ndindex(x.shape):
            moved = x.copy()
            moved[index] += step
            slopes[index] = ((formula(EXACT, moved) - values) * weights).sum() / step
    return values.astype(float), weights.astype("float32"), slopes


@pytest.mark.parametrize("name", FORMULAS)
def test_value_and_derivatives_keep_their_digits(name):
    formula, point = FORMULAS[name]
    point = np.array(point, "float32")
    values, weights, slopes = truth(formula, point)
    x = kt.matrix("x")
    y = formula(SYMBOLIC, x)
    cost = (y * weights).sum()
    results = stabilize([y, kt.grad(cost, x), kt.Rop(cost, x, kt.ones_like(x))])
    value, gradient, tangent = kt.function([x], results)(point)
    assert_allclose(value, values, rtol=1e-5, atol=1e-37 if point.max() < 1 else 1e-6)
    assert_allclose(gradient, slopes, rtol=1e-5, atol=1e-5)
    assert_allclose(tangent, slopes.sum(), rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("name", FORMULAS)
def test_no_form_adds_nan(name):
    formula, _ = FORMULAS[name]
    x = kt.matrix("x")
    y = formula(SYMBOLIC, x)
    f = kt.function([x], [y, *stabilize([y])], backend="reference", rewrite=False)
    rng = np.random.default_rng(0)
    for _ in range(30):
        point = rng.choice([-np.inf, np.inf, 0, -1, 1, 0.5], (2, 3)).astype("float32")
        plain, stable = f(point)
        assert_allclose(stable[~np.isnan(plain)], plain[~np.isnan(plain)], rtol=1e-5, atol=1e-6)


def test_added_exponentials_are_smooth_at_a_tie():
    kt.check_grad(lambda a, b: kt.log(kt.exp(a) + kt.exp(b)), [0.5, 0.5], order=3)


def test_what_is_not_picked_puts_no_nan_in_the_gradient():
    x = kt.vector("x")
    assert_array_equal(kt.grad(kt.log((1 + x)[1:]).sum(), x).eval({x: [-1, 1]}), [0, 0.5])
    m = kt.matrix("m")
    totals = kt.log(kt.exp(m).sum(1))
    g = kt.grad(kt.where(m[:, 0] > -1, totals, 0).sum(), m)
    assert_array_equal(g.eval({m: [[-np.inf, -np.inf], [0, 0]]}), [[0, 0], [0.5, 0.5]])


def test_a_form_is_not_taken_across_a_barrier():
    x = kt.scalar("x")
    p = kt.sigmoid(x)
    cost = kt.log(p)
    assert kt.grad(cost, [x, p])[1].eval({x: 0}) == 2
    assert kt.grad(cost + x, x, consider_constant=[p]).eval({x: 0}) == 1
    assert kt.grad(cost, x, known_grads={p: 8.0}).eval({x: 0}) == 2
    assert kt.grad(kt.log(kt.grad_scale(p, 10)), x).eval({x: 0}) == 5
    one = kt.constant(1.0)
    assert kt.grad(kt.log(one + x), one).eval({x: 1}) == 0.5


def test_a_gradient_refers_to_the_users_own_variables():
    x, other = kt.scalar("x"), kt.scalar("other")
    hidden = kt.log(1 + kt.exp(x))
    logit = 2 * hidden
    g = kt.grad(kt.log(kt.sigmoid(logit)), x)
    assert logit in ancestors([g])
    assert kt.function([x, other], g, givens={logit: other})(0, 0) == 0.5


def test_stabilize_shares_what_it_does_not_change_and_sees_through_markers():
    x = kt.vector("x")
    hidden = kt.tanh(x)
    y = kt.log(kt.zero_grad(kt.sigmoid(hidden)))
    before = [(v, list(v.operands)) for v in ancestors([y])]
    same, stable = stabilize([hidden, y])
    assert same is hidden
    assert hidden in ancestors([stable])
    assert_allclose(stable.eval({x: [0]}), [np.log(0.5)])
    assert kt.softplus in [node.op for node in toposort([stable])]
    assert before == [(v, v.operands) for v in ancestors([y])]


def test_a_formula_stabilised_by_hand_is_left_alone():
    z = kt.matrix("z")
    peak = kt.disconnected_grad(z.max(1))
    powers = kt.exp(z - peak[:, None])
    for y in (peak + kt.log(powers.sum(1)), powers / powers.sum(1, keepdims=True)):
        ops = [node.op for node in toposort(stabilize([y, kt.grad(kt.sin(y).sum(), z)]))]
        assert not any(isinstance(op, LogSumExp | Softmax | LogSoftmax) for op in ops)


def test_a_sum_along_another_axis_is_no_softmax():
    x, value = kt.matrix("x"), np.array([[0, 1], [2, 4]], "float32")
    (y,) = stabilize([kt.exp(x) / kt.exp(x).sum(1)])
    assert_allclose(y.eval({x: value}), np.exp(value) / np.exp(value).sum(1), rtol=1e-6)


def test_ones_that_give_the_result_its_shape_stay():
    x, v = kt.scalar("x"), kt.vector("v")
    p = kt.sigmoid(v)
    wide, complement = stabilize([kt.log(np.ones(3, "float32") + x), kt.log(kt.ones_like(p) - p)])
    assert wide.eval({x: 0}).shape == (3,)
    assert_array_equal(complement.eval({v: [200]}), [-200])
