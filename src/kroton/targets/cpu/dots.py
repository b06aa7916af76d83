"""Instructions that add to each 32-bit lane the dot product of several narrow numbers.

LLVM aborts on an instruction that the processor lacks, so kernels get theirs only from
`integer_dots` and `pair_dot`. Each kind has an emulation, which any processor runs.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

from kroton.targets.cpu.emitter import BITS, Value, type_name
from kroton.targets.cpu.machine import Vectors, has_feature

MultiplyAdd = Callable[[Value, Value, Value], Value]  # From `a`, `b` and a total to the new total.


class IntegerDot(NamedTuple):
    """Four bytes in each int32. Those of `a` are signed, and never -128."""

    multiply_add: MultiplyAdd
    is_signed: bool  # Whether the bytes of `b` are.


class PairDot(NamedTuple):
    """Two bfloat16 in the bits of each float32."""

    multiply_add: MultiplyAdd
    rounded: Callable[[Value], Value]  # Two vectors' worth of float32, as bfloat16.


def reinterpreted(x: Value, dtype: str) -> Value:
    """The same bits, in as many lanes as they fill."""
    lanes = x.lanes * BITS[x.dtype] // BITS[dtype]
    return x.emitter.value(dtype, lanes, f"bitcast {x} to {type_name(dtype, lanes)}")


def _emulated_bytes(a: Value, b: Value, total: Value) -> Value:
    for shift in range(0, 32, 8):
        total += (a << shift >> 24) * (b << shift >> 24)
    return total


def _vnni(a: Value, b: Value, total: Value) -> Value:
    operands = [total, reinterpreted(b, "uint8"), reinterpreted(a, "int8")]
    name = f"llvm.x86.avx512.vpdpbusd.{32 * total.lanes}"
    return total.emitter.call(name, "int32", total.lanes, operands)


def _through_int16(a: Value, b: Value, total: Value) -> Value:
    """The sum of two products saturates at 16 bits, so the bytes of `b` must be at most 128."""
    e, lanes = total.emitter, total.lanes
    name = "llvm.x86.avx2.{}" if lanes == 8 else "llvm.x86.avx512.{}.512"
    first, second = ("pmadd.ub.sw", "pmadd.wd") if lanes == 8 else ("pmaddubs.w", "pmaddw.d")
    factors = [reinterpreted(b, "uint8"), reinterpreted(a, "int8")]
    pairs = e.call(name.format(first), "int16", 2 * lanes, factors)
    ones = e.constant(1, "int16", 2 * lanes)
    return total + e.call(name.format(second), "int32", lanes, [pairs, ones])


def _by_magnitudes(a: Value, b: Value, total: Value) -> Value:
    """Moves the signs of `b` to `a`. The magnitude of -128 is right as an unsigned byte."""
    e, a, b = total.emitter, reinterpreted(a, "int8"), reinterpreted(b, "int8")
    if total.lanes == 8:
        signed = e.call("llvm.x86.avx2.psign.b", "int8", a.lanes, [a, b])
    else:
        signed = (b < 0).select(-a, a)
    return _through_int16(signed, (b < 0).select(-b, b), total)


def _sdot(a: Value, b: Value, total: Value) -> Value:
    operands = [total, reinterpreted(b, "int8"), reinterpreted(a, "int8")]
    return total.emitter.call("llvm.aarch64.neon.sdot.v4i32.v16i8", "int32", 4, operands)


def _emulated_pairs(a: Value, b: Value, total: Value) -> Value:
    for shift in (0, 16):  # The instruction takes the high halves first.
        x, y = ((z.bitcast("int32") << shift & -0x10000).bitcast("float32") for z in (a, b))
        total = x.fma(y, total)
    return total


def _bfloats(x: Value) -> tuple[str, str]:
    """The type of the instructions' operands, which the emitter lacks, and `x` as one."""
    kind = f"<{2 * x.lanes} x bfloat>"
    return kind, f"{kind} {x.emitter.assign(f'bitcast {x} to {kind}')}"


def _dpbf16(a: Value, b: Value, total: Value) -> Value:
    e, (kind, first), (_, second) = total.emitter, _bfloats(b), _bfloats(a)
    function = f"{total.type} @llvm.x86.avx512bf16.dpbf16ps.512"
    e.declare(f"declare {function}({total.type}, {kind}, {kind})")
    return e.value("float32", total.lanes, f"call {function}({total}, {first}, {second})")


def _rounded_by_instruction(x: Value) -> Value:
    e, low, high = x.emitter, x.shuffle(range(16)), x.shuffle(range(16, 32))
    function = "<32 x bfloat> @llvm.x86.avx512bf16.cvtne2ps2bf16.512"
    e.declare(f"declare {function}({low.type}, {low.type})")
    both = e.assign(f"call {function}({high}, {low})")
    return e.value("bfloat16", 32, f"bitcast <32 x bfloat> {both} to <32 x i16>")


EMULATED_BYTES = IntegerDot(_emulated_bytes, is_signed=True)
VNNI = IntegerDot(_vnni, is_signed=False)
X86_BYTES = IntegerDot(_by_magnitudes, is_signed=True)
X86_NIBBLES = IntegerDot(_through_int16, is_signed=False)
ARM_SDOT = IntegerDot(_sdot, is_signed=True)

EMULATED_PAIRS = PairDot(_emulated_pairs, functools.partial(Value.cast, dtype="bfloat16"))
AVX512_BF16 = PairDot(_dpbf16, _rounded_by_instruction)

# For each width of vectors in bytes, the feature that an instruction needs. The fastest is first.
_INTEGER_DOTS = {
    64: {"avx512vnni": VNNI, "avx512bw": X86_BYTES},
    32: {"avxvnni": VNNI, "avx2": X86_BYTES},
    16: {"dotprod": ARM_SDOT},
}


def integer_dots(vectors: Vectors, bits: int) -> list[IntegerDot]:
    """All that this processor runs, for a `b` of so many bits. The fastest is first."""
    found = [dot for feature, dot in _INTEGER_DOTS[vectors.width].items() if has_feature(feature)]
    native = [X86_NIBBLES if dot is X86_BYTES and bits < 8 else dot for dot in found]
    return [*native, EMULATED_BYTES]


def pair_dot(vectors: Vectors) -> PairDot | None:
    """None if this processor multiplies float32 faster."""
    has_it = vectors.width == 64 and has_feature("avx512bf16") and has_feature("avx512bw")
    return AVX512_BF16 if has_it else None
