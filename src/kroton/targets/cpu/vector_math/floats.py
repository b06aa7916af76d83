"""The float formats, and the pieces that every function of them is made from."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from kroton.targets.cpu.emitter import Cell, Value
from kroton.targets.cpu.vector_math import polynomials

LN2 = math.log(2)
LOG2_E = math.log2(math.e)
_LONGEST_CHAIN = 12


@dataclass(frozen=True)
class Format:
    """A float type. Constants that come in parts are the sum of those parts."""

    word: str
    fraction_bits: int
    bias: int
    ln2: tuple[float, float]
    log10_2: tuple[float, float]
    two_thirds: tuple[float, float]
    half_pi: tuple[float, ...]  # All positive, so that reducing -0.0 keeps its sign.
    largest_reduced_angle: float

    @property
    def tiny(self) -> float:
        return math.ldexp(1, 1 - self.bias)

    @property
    def largest(self) -> float:
        return math.ldexp(2 - 2.0**-self.fraction_bits, self.bias)

    @property
    def rounder(self) -> float:
        """Adding this rounds to an integer, which is then found in the lowest bits of the sum."""
        return math.ldexp(1.5, self.fraction_bits)


FORMATS = {
    "float32": Format(
        word="uint32",
        fraction_bits=23,
        bias=127,
        ln2=(0.693145751953125, 1.4286068e-06),
        log10_2=(0.301025390625, 4.605039e-06),
        two_thirds=(0.6666666865348816, -1.9868216e-08),
        half_pi=tuple(map(float.fromhex, ("1.921fb4p0", "1.4442dp-24", "1.846988p-48"))),
        largest_reduced_angle=2.0**17,
    ),
    "float64": Format(
        word="uint64",
        fraction_bits=52,
        bias=1023,
        ln2=(0.693147180559663, 2.8235290563031577e-13),
        log10_2=(0.30102999566361177, 3.694239077158931e-13),
        two_thirds=(0.6666666666666666, 3.700743415417188e-17),
        half_pi=tuple(
            map(float.fromhex, ("1.921fb54442d18p0", "1.1a62633145c06p-54", "1.c1cd129024ep-107"))
        ),
        largest_reduced_angle=2.0**30,
    ),
}


def like(x: Value, number: int | float) -> Value:
    """A constant with the dtype and lanes of `x`."""
    return x.emitter.constant(number, x.dtype, x.lanes)


def bits(x: Value) -> Value:
    return x.bitcast(FORMATS[x.dtype].word)


def horner(x: Value, coefficients: polynomials.Polynomial) -> Value:
    """A long polynomial's higher terms make two chains, which the processor runs side by side."""
    if len(coefficients) > _LONGEST_CHAIN:
        square, low = x * x, coefficients[:3]
        higher = horner(square, coefficients[4::2]).fma(x, horner(square, coefficients[3::2]))
        return functools.reduce(lambda total, term: total.fma(x, term), reversed(low), higher)
    total = like(x, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.fma(x, coefficient)
    return total


def at_least(x: Value, low: float) -> Value:
    """Keeps NaN."""
    return like(x, low).maximum(x)


def at_most(x: Value, high: float) -> Value:
    """Keeps NaN."""
    return like(x, high).minimum(x)


def round_product(x: Value, factor: float, offset: int) -> tuple[Value, Value]:
    """`n = rint(x * factor)` as a float, and an integer whose lowest bits hold `n + offset`."""
    rounder = FORMATS[x.dtype].rounder + offset
    shifted = x.fma(factor, rounder)
    return shifted - rounder, bits(shifted)


def power_of_two(biased: Value, dtype: str) -> Value:
    """The lowest bits become the exponent field: all zeros give 0, and all ones infinity."""
    return (biased << FORMATS[dtype].fraction_bits).bitcast(dtype)


def exact_fma(a: Value, b: Value | float, c: Value | float) -> Value:
    """`a * b + c`. Unlike `Value.fma`, it never rounds the product."""
    return a.intrinsic("fma", b, c)


def two_product(a: Value, b: Value | float) -> tuple[Value, Value]:
    """The rounded product, and what the rounding lost."""
    product = a * b
    return product, exact_fma(a, b, -product)


def two_sum(large: Value, small: Value) -> tuple[Value, Value]:
    """The rounded sum, and what the rounding lost. `large` may also be zero."""
    total = large + small
    return total, small - (total - large)


def patched(usual: Value, is_rare: Value, rare: Callable[[], Value]) -> Value:
    """`rare()` in the lanes where `is_rare`. It is computed only if there are any."""
    result = Cell(usual)
    with usual.emitter.when(is_rare.any()):
        result.set(is_rare.select(rare(), result.get()))
    return result.get()


def outlined(function: Callable[..., Value]) -> Callable[..., Value]:
    """A decorator for long code, which a kernel then holds once however often it is used."""

    @functools.wraps(function)
    def call(*operands: Value) -> Value:
        return operands[0].emitter.subroutine(function, operands)

    return call


@contextmanager
def repeating(wanted: Value, limit: int) -> Iterator[Cell]:
    """A loop that goes on while any lane of the cell is true. The body sets that."""
    active, goes_on = Cell(wanted), Cell(wanted.any())
    with wanted.emitter.loop(0, limit, only_while=goes_on):
        yield active
        goes_on.set(active.get().any())


def known_order(order: Value) -> int:
    """A family of functions has code only for orders that are constants."""
    assert order.number is not None
    return int(order.number)
