"""`odeint` against SciPy, and the solvers' derivatives against finite differences."""

import pickle

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import kroton as kt
from kroton.errors import ArgumentError, CheckError, GraphTypeError
from support import assert_same, randn

# Each has a derivative for either array library, a start and some times.
EQUATIONS = {
    "lotka_volterra": (
        lambda m, y, t: m.stack([y[0] * (1.5 - y[1]), y[1] * (y[0] - 3)]),
        [1.0, 1.0],
        np.linspace(0, 10, 23),
    ),
    "van_der_pol": (
        lambda m, y, t: m.stack([y[1], (1 - y[0] ** 2) * y[1] - y[0]]),
        [2.0, 0.0],
        [0, 0.001, 20],
    ),
    "kepler": (
        lambda m, y, t: m.concatenate([y[2:], -y[:2] / m.sum(y[:2] ** 2) ** 1.5]),
        [0.4, 0.0, 0.0, 2.0],
        np.linspace(0, 7, 300),
    ),
    "forced, backwards": (lambda m, y, t: y * m.cos(t) + m.sin(3 * t), [1.0], [4, 3.5, 0, -2]),
    "complex": (lambda m, y, t: 1j * y * m.abs(y) ** 2, [1 + 0.5j], [0, 1, 5]),
}


@pytest.mark.parametrize(("slope", "y0", "times"), EQUATIONS.values(), ids=EQUATIONS)
def test_odeint_agrees_with_scipy(slope, y0, times):
    y0, times = np.array(y0), np.array(times, "float64")
    span, options = times[[0, -1]], {"rtol": 1e-12, "atol": 1e-13}
    exact = solve_ivp(lambda t, y: slope(np, y, t), span, y0, "DOP853", times, **options).y.T
    found = kt.jit(lambda y0, t: kt.odeint(lambda y, t: slope(kt, y, t), y0, t))(y0, times)
    np.testing.assert_allclose(found, exact, 1e-5, 1e-5, strict=True)


def test_odeint_has_first_and_second_derivatives():
    def solution(y0, rate, times):
        def slope(y, t):
            return -rate * kt.sin(y) + t

        return kt.odeint(slope, y0, times, rtol=1e-11, atol=1e-12)

    kt.check_grad(solution, [np.array([0.3, 1.0]), np.array(0.7), np.array([0.1, 0.6, 1])], order=2)


def test_nested_states_in_float32_under_vmap(backend):
    def final(rate):
        state = {"x": 1.0, "v": kt.zeros(())}
        path = kt.odeint(lambda y, t, k: {"x": y["v"], "v": -k * y["x"]}, state, [0, 0, 2], rate)
        return path["x"][-1]

    rates = np.array([1, 4], "float32")
    values, slopes = kt.jit(kt.vmap(kt.value_and_grad(final)))(rates)
    assert_same(
        [values, slopes], [np.cos(2 * rates**0.5), -np.sin(2 * rates**0.5) / rates**0.5], 2e-3
    )


def test_a_rejected_step_leaves_no_nan_in_the_gradient():
    def final(y0):
        return kt.odeint(lambda y, t: -kt.sqrt(y @ y) * kt.sqrt(y) * 50 + 1e-3, y0, [0, 9])[-1, 0]

    value, slope = kt.value_and_grad(final)(np.ones(1))
    np.testing.assert_allclose([value, *slope], [2e-5 ** (2 / 3), 0], atol=1e-7)


def test_odeint_says_when_it_fails():
    def blow_up(times, **options):
        return kt.odeint(lambda y, t: y * y, np.ones(1), times, **options)

    with pytest.raises(CheckError, match="did not reach the last time"):
        blow_up([0, 2]).eval()
    assert np.isnan(blow_up([0, 0.9], max_steps=3, on_error="nan").eval()).all()
    with pytest.raises(CheckError, match="finite, and in order"):
        blow_up([0, 0.5, 0.2]).eval()
    with pytest.raises(ArgumentError, match="rtol must be a positive number"):
        blow_up([0, 1], rtol=0)
    with pytest.raises(GraphTypeError, match="give y0 that dtype"):
        kt.odeint(lambda y, t: y * np.ones(2), kt.ones(2), [0, 1])


SOLVERS = {
    "fixed_point": lambda w, b: kt.fixed_point(lambda x: kt.tanh(w @ x + b), 0 * b, rtol=1e-13),
    "find_root": lambda w, b: kt.find_root(lambda x: kt.tanh(w @ x + b) - x, 0 * b),
}


@pytest.mark.parametrize("solve", SOLVERS.values(), ids=SOLVERS)
def test_implicit_derivatives(solve):
    w, b = 0.2 * randn(3, 3), randn(3)
    x = kt.jit(solve)(w, b)
    assert_same(np.tanh(w @ x + b), x)
    kt.check_grad(lambda w, b: solve(w * b[0], b), [w / b[0], b], order=2)


@pytest.mark.parametrize("solve", SOLVERS.values(), ids=SOLVERS)
def test_implicit_solutions_batch_and_pickle(solve, backend):
    w, bs = kt.shared(0.2 * randn(3, 3)), kt.matrix(dtype="float64")
    xs = pickle.loads(pickle.dumps((w, bs, kt.vmap(lambda b: solve(w, b))(bs))))
    found = kt.function([xs[1]], [xs[2], kt.grad(xs[2].sum(), xs[0])])(given := randn(2, 3))
    apart = [solve(w, kt.constant(b)) for b in given]
    assert_same(found, [kt.stack(apart).eval(), kt.grad(sum(apart).sum(), w).eval()], 1e-7)


def test_newtons_step_is_shortened_and_failures_are_reported():
    assert abs(kt.find_root(kt.arctan, 10.0).eval()) < 1e-6
    assert kt.find_root(kt.square, 0.0).eval() == 0
    with pytest.raises(CheckError, match="find_root did not converge"):
        kt.find_root(lambda x: x * x + 1, 3.0).eval()
    with pytest.raises(CheckError, match="did not converge"):
        kt.fixed_point(lambda x: 2 * x + 1, 1.0).eval()
    assert np.isnan(kt.fixed_point(lambda x: -x, 1.0, on_error="nan").eval())
