"""Conversions between float32 and the 16-bit floats, which kernels hold as their bits.

They take the processor's instructions if it has them. LLVM would otherwise call a support library,
one lane at a time, which the process may lack.
"""

from __future__ import annotations

import functools
from typing import Any, TypeAlias

import llvmlite.binding as llvm
import numpy as np

from kroton.core.dtypes import TABLE

Value: TypeAlias = Any  # The emitter's, whose `cast` comes here.

_FRACTION_BITS, _BIAS, _INFINITY = 23, 127, 0x7F800000  # Of float32.
_MAGNITUDE, _SIGN = 0x7FFF, 0x8000


@functools.cache
def has_instructions(dtype: str) -> bool:
    if dtype != "float16":
        return False
    if llvm.get_process_triple().startswith(("aarch64", "arm64")):
        return True
    try:
        return bool(llvm.get_host_cpu_features().get("f16c"))
    except RuntimeError:  # LLVM cannot list them on every system.
        return False


def _format(dtype: str) -> tuple[int, int, int]:
    """The bits of a fraction, the bias of an exponent, and the word of infinity."""
    one, infinity = np.array([1, np.inf], TABLE[dtype].storage).view("uint16").tolist()
    fraction_bits = (infinity & -infinity).bit_length() - 1
    return fraction_bits, one >> fraction_bits, infinity


def _halves(x: Value) -> str:
    return "half" if x.lanes == 1 else f"<{x.lanes} x half>"


def widened(x: Value) -> Value:
    """The float32 of the same value."""
    e = x.emitter
    if has_instructions(x.dtype):
        halves = e.assign(f"bitcast {x} to {_halves(x)}")
        floats = _halves(x).replace("half", "float")
        return e.value("float32", x.lanes, f"fpext {_halves(x)} {halves} to {floats}")
    fraction_bits, bias, infinity = _format(x.dtype)
    word = x.bitcast("uint16").cast("int32")
    if bias == _BIAS:
        return (word << 16).bitcast("float32")
    magnitude = word & _MAGNITUDE
    moved = magnitude << _FRACTION_BITS - fraction_bits
    usual = (magnitude < infinity).select(
        moved + (_BIAS - bias << _FRACTION_BITS), moved | _INFINITY
    )
    denormal = (magnitude.cast("float32") * 2.0 ** (1 - bias - fraction_bits)).bitcast("int32")
    unsigned = (magnitude < 1 << fraction_bits).select(denormal, usual)
    return (unsigned | (word & _SIGN) << 16).bitcast("float32")


def _rounded_to_odd(x: Value) -> Value:
    """A float64 as a float32 that rounds onwards as the float64 itself would."""
    nearest = x.cast("float32")
    size, rounded = x.intrinsic("fabs"), nearest.cast("float64").intrinsic("fabs")
    truncated = nearest.bitcast("int32") - (rounded > size).cast("int32")
    return (truncated | rounded.differs(size).cast("int32")).bitcast("float32")


def narrowed(x: Value, dtype: str) -> Value:
    """The nearest value of `dtype`, and the even one at a tie."""
    e, x = x.emitter, _rounded_to_odd(x) if x.dtype == "float64" else x.cast("float32")
    if has_instructions(dtype):
        halves, words = e.assign(f"fptrunc {x} to {_halves(x)}"), _halves(x).replace("half", "i16")
        return e.value(dtype, x.lanes, f"bitcast {_halves(x)} {halves} to {words}")
    fraction_bits, bias, infinity = _format(dtype)
    size, dropped = x.intrinsic("fabs"), _FRACTION_BITS - fraction_bits
    word = size.bitcast("uint32")
    half = (word >> dropped & 1) + ((1 << dropped - 1) - 1)
    unsigned = (word + half - (_BIAS - bias << _FRACTION_BITS) >> dropped).minimum(infinity)
    if bias != _BIAS:  # Adding this float rounds to a multiple of the least denormal.
        rounder = e.constant(2.0 ** (dropped + 1 - bias), "float32", x.lanes)
        denormal = (size + rounder).bitcast("uint32") - rounder.bitcast("uint32")
        unsigned = (size < 2.0 ** (1 - bias)).select(denormal, unsigned)
    unsigned = (word > _INFINITY).select(infinity | 1 << fraction_bits - 1, unsigned)
    return (unsigned | x.bitcast("uint32") >> 16 & _SIGN).cast("uint16").bitcast(dtype)
