"""The circular functions, their inverses, and `hypot`."""

from __future__ import annotations

import math

from kroton.targets.cpu.emitter import BITS, Value
from kroton.targets.cpu.vector_math import polynomials
from kroton.targets.cpu.vector_math.floats import (
    FORMATS,
    bits,
    exact_fma,
    horner,
    like,
    patched,
    round_product,
)

__all__ = ["arccos", "arcsin", "arctan", "arctan2", "cos", "hypot", "sin", "tan"]


def sine_and_cosine(r: Value) -> tuple[Value, Value]:
    """For `|r| <= pi / 4`."""
    z = r * r
    return r * horner(z, polynomials.SIN[r.dtype]), horner(z, polynomials.COS[r.dtype])


def _reduced(x: Value, quarter_turns: int) -> tuple[Value, Value]:
    """`x + quarter_turns pi / 2` as a small angle, and in its lowest bits a count of quadrants."""
    n, quadrant = round_product(x, 2 / math.pi, quarter_turns)
    for part in FORMATS[x.dtype].half_pi:
        x = exact_fma(n, -part, x)
    return x, quadrant


def _unless_huge(result: Value, x: Value, libm_name: str) -> Value:
    is_huge = x.intrinsic("fabs") > FORMATS[x.dtype].largest_reduced_angle
    return patched(result, is_huge, lambda: x.libm(libm_name))


def _sinusoid(x: Value, quarter_turns: int) -> Value:
    r, quadrant = _reduced(x, quarter_turns)
    unsigned = (quadrant & 1).equals(0).select(*sine_and_cosine(r))
    return (bits(unsigned) ^ (quadrant >> 1 << (BITS[x.dtype] - 1))).bitcast(x.dtype)


def sin(x: Value) -> Value:
    return _unless_huge(_sinusoid(x, 0), x, "sin")


def cos(x: Value) -> Value:
    return _unless_huge(_sinusoid(x, 1), x, "cos")


def tan(x: Value) -> Value:
    r, quadrant = _reduced(x, 0)
    sine, cosine = sine_and_cosine(r)
    is_even = (quadrant & 1).equals(0)
    return _unless_huge(is_even.select(sine, -cosine) / is_even.select(cosine, sine), x, "tan")


def _quarter_turns_less(turns: int, angle: Value) -> Value:
    first, second, _ = FORMATS[angle.dtype].half_pi
    return turns * first - (angle - turns * second)


def _arcsin_reduced(x: Value) -> tuple[Value, Value]:
    """Whether `|x| <= 1/2`, and then `arcsin |x|`, or else `arccos |x|`."""
    size = x.intrinsic("fabs")
    is_small = size <= 0.5
    z = is_small.select(x * x, size.fma(-0.5, 0.5))
    s = is_small.select(size, z.intrinsic("sqrt") * 2)
    return is_small, (s * z).fma(horner(z, polynomials.ARCSIN[x.dtype]), s)


def arcsin(x: Value) -> Value:
    is_small, angle = _arcsin_reduced(x)
    return is_small.select(angle, _quarter_turns_less(1, angle)).intrinsic("copysign", x)


def arccos(x: Value) -> Value:
    is_small, angle = _arcsin_reduced(x)
    central = _quarter_turns_less(1, angle.intrinsic("copysign", x))
    return is_small.select(central, (x < 0).select(_quarter_turns_less(2, angle), angle))


def _arctan_reduced(slope: Value, is_steep: Value) -> Value:
    """The angle for a slope of at most 1, or where `is_steep` for its inverse."""
    z = slope * slope
    angle = (slope * z).fma(horner(z, polynomials.ARCTAN[z.dtype]), slope)
    return is_steep.select(_quarter_turns_less(1, angle), angle)


def arctan(x: Value) -> Value:
    size = x.intrinsic("fabs")
    return _arctan_reduced((1 / size).minimum(size), size > 1).intrinsic("copysign", x)


def arctan2(y: Value, x: Value) -> Value:
    rise, run = y.intrinsic("fabs"), x.intrinsic("fabs")
    is_steep = rise > run
    slope = is_steep.select(run, rise) / is_steep.select(rise, run)
    # Two zeros lie on the axis, and two infinities on the diagonal.
    slope = rise.equals(run).select((rise > 0).select(like(x, 1), 0), slope)
    angle = _arctan_reduced(slope, is_steep)
    is_left = x.bitcast(f"int{BITS[x.dtype]}") < 0
    return is_left.select(_quarter_turns_less(2, angle), angle).intrinsic("copysign", y)


def hypot(x: Value, y: Value) -> Value:
    a, b = x.intrinsic("fabs"), y.intrinsic("fabs")
    longer, limit = a.maximum(b), 2.0 ** (2 * FORMATS[x.dtype].bias // 5)

    def scale(factor: float) -> Value:
        return (longer > limit).select(1 / factor, (longer < 1 / limit).select(like(x, factor), 1))

    inward = scale(limit**2)
    u, v = a * inward, b * inward
    length = u.fma(u, v * v).intrinsic("sqrt") * scale(limit**-2)
    return (a.equals(math.inf) | b.equals(math.inf)).select(math.inf, length)
