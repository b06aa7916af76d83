"""The generated elementary and special functions keep their stated bounds."""

import re

import mpmath as mp
import numpy as np
import pytest
from scipy import special

import kroton as kt
from kroton.targets.cpu import vector_math
from kroton.targets.cpu.machine import VECTORS
from support import assert_same, compile_for, evaluate

FLOATS = ["float32", "float64"]
BOUNDS = {
    name: dict(zip(FLOATS, map(float, bounds), strict=True))
    for name, *bounds in re.findall(r"(\w+) +(\d\.\d) (\d\.\d)", vector_math.__doc__)
}
WIDER = {
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "softplus": lambda x: np.logaddexp(x, 0),
    "erf": lambda x: special.erf(x.astype("float64")),
}
BINARY = ["power", "arctan2", "hypot"]
ELEMENTARY = [name for name in BOUNDS if name in WIDER or hasattr(np, name)]
SPECIAL = {  # The exact function, and ranges of its argument.
    "erfc": (mp.erfc, [(-3, 3), (3, 27.3)]),
    "erfcx": (lambda x: mp.erfc(x) * mp.exp(x * x), [(-3, 3), (-9, 100)]),
    "ndtr": (mp.ncdf, [(-3, 3), (-38.5, 8)]),
    "log_ndtr": (
        lambda x: mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-mp.ncdf(-x)),
        [(-3, 3), (-90, 38)],
    ),
    "erfinv": (mp.erfinv, [(-1, 1), (0.998, 1)]),
    "erfcinv": (lambda x: mp.erfinv(1 - x), [(0, 2), (0, 1e-4), (0, 1e-14)]),
    "gamma": (mp.gamma, [(0, 3), (3, 34), (34, 171)]),
    "gammaln": (mp.loggamma, [(0, 3), (3, 8), (8, 1e6)]),
    "digamma": (mp.digamma, [(0, 3), (3, 8), (8, 1e6)]),
}
EDGES = np.array([0, np.inf, np.nan, 1, 2, 3, 0.5, 2.5, 1e-30, 1e30])
EDGES = np.concatenate([EDGES, -EDGES])


@pytest.fixture(autouse=True)
def _quiet_and_precise():
    with np.errstate(all="ignore"), mp.workdps(40):
        yield


def anywhere(dtype):
    limits, rng = np.finfo(dtype), np.random.default_rng(0)
    bits = np.frombuffer(rng.bytes(80_000), dtype)
    ends = [0, np.inf, np.nan, 1, limits.max, limits.tiny, limits.smallest_subnormal]
    near = [rng.uniform(-reach, reach, 5000) for reach in (1, 6, 1.1 * limits.maxexp)]
    return np.concatenate([bits[~np.isnan(bits)], ends, np.negative(ends), *near]).astype(dtype)


def pairs(dtype):
    x, grid = anywhere(dtype), np.reshape(np.meshgrid(EDGES, EDGES), (2, -1)).astype(dtype)
    return np.concatenate([[x, np.random.default_rng(1).permutation(x)], grid], axis=1)


def ulps(got, exact):
    return abs(got - exact) / np.spacing(abs(exact.astype(got.dtype)))


def exactly(function, *columns):
    rows = zip(*(column.tolist() for column in columns), strict=True)
    return np.array([function(*map(mp.mpf, row)) for row in rows])


@pytest.mark.parametrize("vectors", list(VECTORS))
@pytest.mark.parametrize("dtype", FLOATS)
def test_elementary_functions_keep_their_stated_bounds(dtype, vectors):
    limits, wider = np.finfo(dtype), np.dtype("float64" if dtype == "float32" else "longdouble")
    if np.finfo(wider).eps == limits.eps:
        pytest.skip("this platform has no float that is wider than float64")

    def call(function, name, x, y):
        return function(x, y) if name in BINARY else function(x)

    x, y = pairs(dtype)
    with kt.config.change(vectors=vectors):
        results = evaluate(lambda *xs: [call(getattr(kt, n), n, *xs) for n in ELEMENTARY], [x, y])
    for name, got in zip(ELEMENTARY, results, strict=True):
        exact = call(WIDER.get(name) or getattr(np, name), name, x.astype(wider), y.astype(wider))
        rounded = exact.astype(dtype)
        finite = np.isfinite(rounded)
        assert_same(got[~finite], rounded[~finite])
        assert_same(np.signbit(got[finite & (x == 0)]), np.signbit(rounded[finite & (x == 0)]))
        flushed = (got == 0) & (abs(rounded) < limits.tiny) & (name in ("sigmoid", "softplus"))
        own_error = 1 if exact.dtype == dtype else 0.05  # Or the rounding of the stated figure.
        assert ulps(got, exact)[finite & ~flushed].max() <= BOUNDS[name][dtype] + own_error, name


@pytest.mark.parametrize("name", sorted(BOUNDS.keys() - ELEMENTARY))
def test_special_functions_keep_their_stated_bounds(name):
    """SciPy is exact enough for float32, but is itself out by hundreds of ulps in float64."""
    (exact, ranges), function, rng = SPECIAL[name], getattr(kt, name), np.random.default_rng(0)
    x = np.concatenate([rng.uniform(*ends, 60) for ends in ranges])
    assert ulps(evaluate(function, [x]), exactly(exact, x)).max() <= BOUNDS[name]["float64"]

    x = abs(anywhere("float32")) if "gamma" in name else anywhere("float32")
    got, wide = evaluate(function, [x]), getattr(special, name)(x.astype("float64"))
    finite = np.isfinite(wide.astype("float32"))
    assert_same(got[~finite], wide.astype("float32")[~finite])
    assert ulps(got, wide)[finite].max() <= BOUNDS[name]["float32"]


@pytest.mark.parametrize("name", [*SPECIAL, "gammainc", "gammaincc", "betainc"])
def test_special_functions_at_poles_and_limits(name):
    function = getattr(kt, name)
    grid = [x.ravel() for x in np.meshgrid(*[EDGES] * function.scalar.arity)]
    if name == "betainc":  # SciPy gives up on two huge shapes.
        grid = [x[(grid[0] != 1e30) & (grid[1] != 1e30)] for x in grid]
    np.testing.assert_allclose(
        evaluate(function, grid), getattr(special, name)(*grid), 1e-12, 1e-14
    )


@pytest.mark.parametrize("dtype", FLOATS)
def test_powers_and_factorials_that_fit_are_exact(dtype):
    limit = 2 ** (np.finfo(dtype).nmant + 1)
    rows = [(a, k, a**k) for a in range(-40, 300) for k in range(54) if abs(a**k) <= limit]
    base, exponent, powers = np.array(rows, dtype).T
    assert_same(evaluate(kt.power, [base, exponent]), powers, 0)
    n = np.arange(1, 12 if dtype == "float32" else 20, dtype=dtype)
    assert_same(evaluate(kt.gamma, [n]), np.cumprod(n) / n, 0)


@pytest.mark.parametrize("dtype", FLOATS)
def test_remainders_and_neighbours_are_exact(dtype):
    def everything(m, x, y):
        return [x % y, x // y, m.nextafter(x, y)]

    x, y = pairs(dtype)
    assert_same(evaluate(lambda *xs: everything(kt, *xs), [x, y]), everything(np, x, y), 0)


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "uint32", "int64", "uint64"])
def test_integers_of_every_magnitude_divide_exactly(dtype):
    rng, bits = np.random.default_rng(0), np.iinfo(dtype).bits
    shifts = rng.integers(0, bits, (2, 500)).repeat(32, 1).astype(dtype)
    a, b = np.frombuffer(rng.bytes(shifts.nbytes), dtype).reshape(2, -1) >> shifts
    assert_same(evaluate(lambda a, b: [a // b, a % b, a // 7], [a, b]), [a // b, a % b, a // 7])


@pytest.mark.parametrize(("dtype", "bound"), [("float32", 1e-7), ("float64", 1e-12)])
def test_both_tails_of_the_gamma_function(dtype, bound):
    rng = np.random.default_rng(0)
    a = 10 ** np.concatenate([rng.uniform(-9, 0, 20), rng.uniform(-1, 3.5, 60)])
    x = abs(a + np.sqrt(a + 1) * rng.normal(0, 3, a.shape))
    a, x = a.astype(dtype), x.astype(dtype)
    got = evaluate(lambda a, x: [kt.gammainc(a, x), kt.gammaincc(a, x)], [a, x])
    lower = exactly(lambda a, x: mp.gammainc(a, 0, x, regularized=True), a, x)
    upper = exactly(lambda a, x: mp.gammainc(a, x, mp.inf, regularized=True), a, x)
    np.testing.assert_allclose(got, np.array([lower, upper], "float64"), bound)


@pytest.mark.parametrize(("dtype", "bound"), [("float32", 1e-7), ("float64", 1e-12)])
def test_the_beta_function(dtype, bound):
    rng = np.random.default_rng(0)
    a, b = (10 ** rng.uniform(-1.5, 4, (2, 2000))).astype(dtype)
    x = np.where(rng.random(a.shape) < 0.5, rng.beta(a, b), rng.random(a.shape)).astype(dtype)
    wanted = special.betainc(*np.array([a, b, x], "float64"))
    np.testing.assert_allclose(evaluate(kt.betainc, [a, b, x]), wanted, bound, 1e-38)


@pytest.mark.parametrize(("dtype", "bound"), [("float32", 2e-6), ("float64", 1e-13)])
@pytest.mark.parametrize("order", [0, 1, 2, -3, 10, 11, 0.5])
def test_families_of_any_order(order, dtype, bound):
    rng = np.random.default_rng(0)
    x = np.concatenate([rng.uniform(-reach, reach, 500) for reach in (1e-2, 3, 85)]).astype(dtype)
    f = compile_for(lambda x: [kt.bessel_j(order, x), kt.bessel_i(order, x)], [x])
    wide = x.astype("float64")
    np.testing.assert_allclose(f(x)[0], special.jv(order, wide), bound, bound / 10)
    np.testing.assert_allclose(f(x)[1], special.iv(order, wide), bound, 1e-38)
    x = np.concatenate([abs(x[500:]), [-0.3, -7.75, -2, 0]]).astype(dtype)
    got = evaluate(lambda x: kt.polygamma(abs(order), x), [x])
    np.testing.assert_allclose(
        got, special.polygamma(abs(order), x.astype("float64")), bound, bound
    )


def test_an_iterated_result_does_not_depend_on_its_neighbours():
    def everything(a, x):
        return [kt.gammaincc(a, x), kt.betainc(a, 3, x / 30), kt.bessel_j(1, x), kt.gamma(a)]

    a, x = np.random.default_rng(0).uniform(0, 30, (2, 200))
    f, order = compile_for(everything, [a, x]), np.argsort(x)
    assert_same(f(a[order], x[order]), [y[order] for y in f(a, x)], 0)


def test_the_slopes_for_the_shapes(backend):
    def slopes(a, b, x):
        return [kt.grad(kt.gammainc(a, b).sum(), a), *kt.grad(kt.betainc(a, b, x).sum(), [a, b])]

    def exact(a, b, x):
        return [
            mp.diff(lambda a: mp.gammainc(a, 0, b, regularized=True), a),
            mp.diff(lambda a: mp.betainc(a, b, 0, x, regularized=True), a),
            mp.diff(lambda b: mp.betainc(a, b, 0, x, regularized=True), b),
        ]

    arguments = list(np.array([[0.3, 2, 9, 20], [4, 0.5, 8, 3], [0.2, 0.7, 0.5, 0.95]]))
    wanted = exactly(exact, *arguments).T.astype("float64")
    np.testing.assert_allclose(evaluate(slopes, arguments), wanted, 1e-8)


@pytest.mark.parametrize("dtype", FLOATS)
def test_the_error_functions_are_exact_at_zero(dtype):
    got = evaluate(lambda x: [kt.erfc(x), kt.erfcx(x), 2 * kt.ndtr(x)], [np.zeros(3, dtype)])
    assert_same(got, [np.ones(3, dtype)] * 3, 0)
