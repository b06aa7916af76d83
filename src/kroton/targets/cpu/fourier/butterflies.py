"""Transforms of a few points, as straight-line arithmetic on vectors."""

from __future__ import annotations

import cmath
import math
from collections.abc import Sequence
from dataclasses import dataclass

from kroton.targets.cpu.emitter import Value


@dataclass(frozen=True)
class Pair:
    """Complex numbers, with each part in a vector of its own."""

    real: Value
    imag: Value

    @staticmethod
    def of(z: Value) -> Pair:
        return Pair(z.part(0), z.part(1))

    @property
    def joined(self) -> Value:
        return self.real.paired(self.imag)

    @property
    def conjugate(self) -> Pair:
        return Pair(self.real, -self.imag)

    @property
    def turned(self) -> Pair:
        """Times `-1j`."""
        return Pair(self.imag, -self.real)

    def __add__(self, other: Pair) -> Pair:
        return Pair(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: Pair) -> Pair:
        return Pair(self.real - other.real, self.imag - other.imag)

    def __mul__(self, other: Pair) -> Pair:
        a, b, c, d = self.real.emitter.align(self.real, self.imag, other.real, other.imag)
        return Pair(a.fma(c, -(b * d)), a.fma(d, b * c))

    def scaled(self, factor: Value | float, added: Pair | None = None) -> Pair:
        if added is None:
            return Pair(self.real * factor, self.imag * factor)
        return Pair(self.real.fma(factor, added.real), self.imag.fma(factor, added.imag))

    def swapped_if(self, condition: Value) -> Pair:
        """Swapping the parts before a transform and after it gives the inverse transform."""
        return Pair(condition.select(self.imag, self.real), condition.select(self.real, self.imag))


def _times_eighth_root(z: Pair, power: int) -> Pair:
    if power >= 2:
        return _times_eighth_root(z.turned, power - 2)
    return (z + z.turned).scaled(math.sqrt(0.5)) if power else z


def _of_odd_length(points: Sequence[Pair]) -> list[Pair]:
    """Mirrored points share their cosines, and have opposite sines."""
    first, count = points[0], len(points)
    mirrored = range(1, count // 2 + 1)
    sums = [points[j] + points[-j] for j in mirrored]
    differences = [points[j] - points[-j] for j in mirrored]
    results = [sum(sums, first)] * count
    for k in mirrored:
        even, odd = first, None
        for j, total, difference in zip(mirrored, sums, differences, strict=True):
            root = cmath.exp(2j * math.pi * (j * k % count) / count)
            even, odd = total.scaled(root.real, even), difference.scaled(root.imag, odd)
        assert odd is not None
        results[k], results[-k] = even + odd.turned, even - odd.turned
    return results


def butterfly(points: Sequence[Pair]) -> list[Pair]:
    """The transform of 2, 4, 8 or an odd number of points."""
    if len(points) % 2:
        return _of_odd_length(points)
    evens, odds = butterfly(points[::2]), butterfly(points[1::2])
    odds = [_times_eighth_root(z, 8 * k // len(points)) for k, z in enumerate(odds)]
    return [*map(Pair.__add__, evens, odds), *map(Pair.__sub__, evens, odds)]
