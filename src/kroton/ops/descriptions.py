"""The signatures and docstrings of the public elementwise functions."""

from __future__ import annotations

import inspect

_PARAMETERS = {
    "where": ("condition", "x1", "x2"),
    "arctan2": ("y", "x"),
    "complex": ("real", "imag"),
    "polygamma": ("n", "x"),
    "bessel_i": ("order", "x"),
    "bessel_j": ("order", "x"),
    "gammainc": ("a", "x"),
    "gammaincc": ("a", "x"),
}

_SUMMARIES = {
    "absolute": "`|x|`, which is real for a complex `x`.",
    "add": "`x1 + x2`.",
    "angle": "The argument of a complex number, in radians from -pi to pi.",
    "arccos": "The inverse cosine, in radians from 0 to pi.",
    "arccosh": "The inverse hyperbolic cosine.",
    "arcsin": "The inverse sine, in radians from -pi / 2 to pi / 2.",
    "arcsinh": "The inverse hyperbolic sine.",
    "arctan": "The inverse tangent, in radians from -pi / 2 to pi / 2.",
    "arctan2": "The angle of the point (x, y), in radians from -pi to pi.",
    "arctanh": "The inverse hyperbolic tangent.",
    "bessel_i": "The modified Bessel function of the first kind. `order` gets no gradient.",
    "bessel_j": "The Bessel function of the first kind. `order` gets no gradient.",
    "bitwise_and": "`x1 & x2`.",
    "bitwise_or": "`x1 | x2`.",
    "bitwise_xor": "`x1 ^ x2`.",
    "ceil": "The smallest whole number that is not below `x`.",
    "complex": "The complex number with these real and imaginary parts.",
    "conj": "The complex conjugate.",
    "copysign": "The magnitude of `x1` with the sign of `x2`.",
    "cos": "The cosine of an angle in radians.",
    "cosh": "The hyperbolic cosine.",
    "digamma": "The derivative of `gammaln`.",
    "divide": "`x1 / x2`, which is a float for integers too.",
    "equal": "`x1 == x2`. NaN equals nothing.",
    "erf": "The error function.",
    "erfc": "`1 - erf(x)`, which keeps its digits for a large `x`.",
    "erfcinv": "The inverse of `erfc`.",
    "erfcx": "`exp(x**2) * erfc(x)`, without overflow for a large `x`.",
    "erfinv": "The inverse of `erf`.",
    "exp": "`e ** x`.",
    "exp2": "`2 ** x`.",
    "expm1": "`exp(x) - 1`, which keeps its digits for a small `x`.",
    "floor": "The largest whole number that is not above `x`.",
    "floor_divide": "`x1 // x2`, rounded down. Dividing an integer by zero gives 0.",
    "gamma": "The gamma function.",
    "gammainc": "The regularised lower incomplete gamma function.",
    "gammaincc": "`1 - gammainc(a, x)`, which keeps its digits for a large `x`.",
    "gammaln": "`log(abs(gamma(x)))`, without overflow.",
    "greater": "`x1 > x2`.",
    "greater_equal": "`x1 >= x2`.",
    "hypot": "`sqrt(x1**2 + x2**2)`, without overflow.",
    "imag": "The imaginary part, which is 0 for a real `x`.",
    "invert": "`~x`: every bit flipped, or the opposite of a boolean.",
    "isinf": "Whether `x` is infinite, of either sign.",
    "isnan": "Whether `x` is NaN.",
    "left_shift": "`x1 << x2`.",
    "less": "`x1 < x2`.",
    "less_equal": "`x1 <= x2`.",
    "log": "The natural logarithm.",
    "log10": "The logarithm to base 10.",
    "log1p": "`log(1 + x)`, which keeps its digits for a small `x`.",
    "log2": "The logarithm to base 2.",
    "maximum": "The larger operand, or NaN if either is. At a tie, `x1` gets the gradient.",
    "minimum": "The smaller operand, or NaN if either is. At a tie, `x1` gets the gradient.",
    "multiply": "`x1 * x2`.",
    "negative": "`-x`.",
    "nextafter": "The float next to `x1` in the direction of `x2`.",
    "not_equal": "`x1 != x2`. NaN differs from everything.",
    "polygamma": "Derivative number `n` of `digamma`. `n` gets no gradient.",
    "power": "`x1 ** x2`. An integer to a negative power is truncated.",
    "real": "The real part.",
    "reciprocal": "`1 / x`.",
    "remainder": "`x1 % x2`, which has the sign of `x2`.",
    "right_shift": "`x1 >> x2`.",
    "rint": "The nearest whole number, and the even one at a tie.",
    "sigmoid": "`1 / (1 + exp(-x))`, without overflow.",
    "sign": "-1, 0 or 1 by the sign of `x`, and `x / |x|` for a complex number that is not 0.",
    "sin": "The sine of an angle in radians.",
    "sinh": "The hyperbolic sine.",
    "softplus": "`log(1 + exp(x))`, without overflow.",
    "sqrt": "The square root.",
    "square": "`x * x`.",
    "subtract": "`x1 - x2`.",
    "tan": "The tangent of an angle in radians.",
    "tanh": "The hyperbolic tangent.",
    "trunc": "`x` without its fraction.",
    "where": "`x1` where `condition` is true, and `x2` elsewhere. Both are computed.",
}

_DOMAINS = {
    "float": "Integers become floats.",
    "integer": "It takes only integers and booleans.",
    "comparison": "The result is boolean.",
}


def signature(name: str, arity: int, variadic: bool) -> inspect.Signature:
    usual = ["x"] if arity == 1 else [f"x{number + 1}" for number in range(arity)]
    parameters = [
        inspect.Parameter(parameter, inspect.Parameter.POSITIONAL_ONLY)
        for parameter in _PARAMETERS.get(name, usual)
    ]
    if variadic:
        parameters.append(inspect.Parameter("more", inspect.Parameter.VAR_POSITIONAL))
    return inspect.Signature(parameters, return_annotation="Variable")


def docstring(name: str, arity: int, variadic: bool, domain: str) -> str | None:
    """None for a function that only the library calls."""
    if name not in _SUMMARIES:
        return None
    notes = ["It applies to each element of a variable, an array or a number."]
    if arity > 1:
        notes = ["It applies element by element, to operands that broadcast and promote together."]
    if variadic:
        notes.append("Further operands are combined from left to right.")
    if domain in _DOMAINS and name not in ("isinf", "isnan"):
        notes.append(_DOMAINS[domain])
    return "\n".join([_SUMMARIES[name], "", *notes])
