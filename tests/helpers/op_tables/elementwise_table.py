"""The table of elementwise functions."""

import numpy as np
from scipy import special

import kroton as kt
from support import (
    Case,
    both,
    normal,
    same,
    uniform,
)

SHAPES = [(3, 17), (0, 3), (1, 1)]
POSITIVE, UNIT, TWO = (uniform(0.2, 3),), (uniform(-0.9, 0.9),), (normal, normal)
ON_ANY_NUMBER = (
    "negative absolute sign square exp exp2 expm1 sin cos arctan sinh cosh tanh arcsinh floor "
    "ceil trunc rint deg2rad rad2deg round"
)
ON_POSITIVES = "sqrt log log2 log10 log1p reciprocal"
BINARY = "add subtract multiply maximum minimum arctan2 hypot copysign logaddexp"
COMPARISONS = "less less_equal greater greater_equal equal not_equal"

CASES = [
    *(same(name) for name in ON_ANY_NUMBER.split()),
    *(same(name, arguments=POSITIVE) for name in ON_POSITIVES.split()),
    *(same(name, arguments=UNIT) for name in ("tan", "arcsin", "arccos", "arctanh")),
    same("arccosh", arguments=[uniform(1.2, 4)]),
    *(same(name, arguments=TWO) for name in BINARY.split()),
    *(
        same(name, arguments=(normal, *POSITIVE))
        for name in ("divide", "floor_divide", "remainder")
    ),
    same("power", arguments=(*POSITIVE, normal)),
    *(same(name, arguments=TWO, differentiable=False) for name in COMPARISONS.split()),
    same("clip", -0.5, 0.7),
    same("clip", None, 0.2),
    same("round", 1),
    both("where", lambda m, a, b: m.where(a > b, a * b, a - 1), TWO),
    both("cube", lambda m, a: a**3),
    both("reflected", lambda m, a: 2**a - 1 / (3 + a * a)),
    *(Case(name, getattr(kt, name), getattr(special, name)) for name in ("erf", "erfc", "erfcx")),
    *(
        Case(name, getattr(kt, name), getattr(special, name), POSITIVE)
        for name in ("gamma", "gammaln", "digamma")
    ),
    Case("erfinv", kt.erfinv, special.erfinv, UNIT),
    Case("erfcinv", kt.erfcinv, special.erfcinv, [uniform(0.1, 1.9)]),
    Case("bessel_j", lambda x: kt.bessel_j(1, x), special.j1),
    Case("bessel_i", lambda x: kt.bessel_i(0, x), special.i0),
    Case("sigmoid", kt.sigmoid, special.expit),
    Case("log_sigmoid", kt.log_sigmoid, special.log_expit),
    Case("softplus", kt.softplus, lambda a: np.log1p(np.exp(a))),
    Case("relu", kt.relu, lambda a: a * (a > 0)),
    Case("leaky_relu", lambda x: kt.leaky_relu(x, 0.1), lambda a: np.maximum(a, 0.1 * a)),
    Case("prelu", kt.leaky_relu, lambda a, slope: np.where(a > 0, a, slope * a), TWO),
    Case("elu", lambda x: kt.elu(x, 2), lambda a: np.where(a > 0, a, 2 * np.expm1(a))),
    Case(
        "selu",
        kt.selu,
        lambda a: 1.05070098735548 * np.where(a > 0, a, 1.67326324235438 * np.expm1(a)),
    ),
    *(Case(name, getattr(kt, name), getattr(special, name)) for name in ("ndtr", "log_ndtr")),
    Case(
        "gammainc",
        lambda x: kt.gammainc(1.5, x),
        lambda a: special.gammainc(a.dtype.type(1.5), a),
        POSITIVE,
    ),
    Case(
        "betainc",
        lambda x: kt.betainc(2, 0.5, x),
        lambda a: special.betainc(2, 0.5, a),
        [uniform(0.1, 0.9)],
    ),
    Case("gelu", kt.gelu, lambda a: a * special.ndtr(a)),
    Case("silu", kt.silu, lambda a: a * special.expit(a)),
    Case("softsign", kt.softsign, lambda a: a / (1 + abs(a))),
    Case("hard_sigmoid", kt.hard_sigmoid, lambda a: np.clip(a / 5 + 0.5, 0, 1), [uniform(-4, 4)]),
]
