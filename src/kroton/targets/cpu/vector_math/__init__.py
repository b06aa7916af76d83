"""Elementary and special functions of float32 and float64 vectors, as polynomial code.

Each module's `__all__` names the elementwise functions that it gives. These are their largest
errors in float32 and float64, in units in the last place, on a processor with FMA. They were found
on millions of arguments from the whole range, but on thousands for the special functions in
float64. The gamma functions' figures are for positive arguments.

    exp      2.0 0.9    exp2     2.1 0.9    expm1    1.6 2.1    log      1.2 1.3
    log2     2.1 1.6    log10    2.5 1.8    log1p    1.8 1.8    power    0.9 0.9
    sigmoid  2.5 2.4    softplus 3.1 2.1    sinh     1.8 1.8    cosh     1.7 1.7
    tanh     2.7 2.9    arcsinh  2.2 2.3    arccosh  2.5 2.5    arctanh  2.5 2.5
    sin      2.0 2.0    cos      2.0 2.0    tan      3.7 3.7    hypot    1.3 1.3
    arcsin   2.4 2.4    arccos   1.3 1.3    arctan   1.8 2.1    arctan2  1.9 2.1
    erf      4.5 1.8    erfc     4.7 3.5    erfcx    3.0 3.5    ndtr     5.7 4.0
    log_ndtr 7.2 5.2    erfinv   2.7 3.5    erfcinv  3.2 4.5    gamma    8.0 8.0
    gammaln  3.1 3.5    digamma  4.0 4.5

NaN, infinities, signed zeros and denormals behave as in NumPy, except that `sigmoid` and
`softplus` may give zero for a denormal result.
"""

from collections.abc import Callable

from kroton.targets.cpu.emitter import Value
from kroton.targets.cpu.vector_math import (
    bessel,
    error_function,
    exponentials,
    gamma_function,
    incomplete,
    logarithms,
    trigonometry,
)

_TOPICS = bessel, error_function, exponentials, gamma_function, incomplete, logarithms, trigonometry
FUNCTIONS: dict[str, Callable[..., Value]] = {
    name: getattr(topic, name) for topic in _TOPICS for name in topic.__all__
}
