"""Binomial and multinomial draws, in a time that does not grow with the number of trials.

A draw is a function of one uniform number. With few successes expected, it inverts the distribution
function at that number. Otherwise the number is the key of the further ones that rejection takes.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np

from kroton.core.constraints import ShapeConstraints
from kroton.core.kernel.expr import Expr, scalar
from kroton.core.op import Inferred
from kroton.core.variable import Variable
from kroton.ops.elemwise import Scalar
from kroton.ops.functions import philox
from kroton.ops.lowering import At, Reader, Sweep
from kroton.ops.rows import SLOW, from_scipy, row

REJECTION_FROM = 10  # The least mean for which the hat of `BinomialRejection` lies above the mass.
NEGLIGIBLE_MASS = 2.0**-70  # Rounding may leave the uniform number above the sum of all the masses.


class BinomialRejection:
    """Hörmann's transformed rejection (1993), for a chance `p` of at most a half.

    It works on arrays and on a kernel's values alike. `functions` has what operators do not give.
    """

    def __init__(self, functions: Any, n: Any, p: Any) -> None:
        self.functions, self.n = functions, n
        deviation = functions.sqrt(n * p * (1 - p))
        self.b = 1.15 + 2.53 * deviation
        self.a = 0.0248 * self.b + 0.01 * p - 0.0873
        self.centre, self.odds = n * p + 0.5, p / (1 - p)
        self.height, self.squeeze = (2.83 + 5.1 / self.b) * deviation, 0.92 - 4.2 / self.b
        self.mode = functions.floor((n + 1) * p)

    def candidate(self, u: Any, v: Any) -> tuple[Any, Any, Any]:
        """A count, whether it is accepted with no further test, and the level for `accepts`."""
        margin = 0.5 - self.functions.abs(u - 0.5)
        count = self.functions.floor((2 * self.a / margin + self.b) * (u - 0.5) + self.centre)
        level = v * self.height / (self.a / (margin * margin) + self.b)
        return count, (margin >= 0.07) & (v <= self.squeeze), level

    def accepts(self, k: Any, level: Any) -> Any:
        """Whether the mass at `k` over that at the mode reaches `level`. No term grows like `n`."""
        f, n, m = self.functions, self.n, self.mode
        remainders = f.stirling_remainder(m + 1) + f.stirling_remainder(n - m + 1)
        remainders = remainders - f.stirling_remainder(k + 1) - f.stirling_remainder(n - k + 1)
        ratio = (
            (m + 0.5) * f.log1p((m - k) / (k + 1))
            + (n - m + 0.5) * f.log1p((k - m) / (n - k + 1))
            + (k - m) * f.log(self.odds * (n - k + 1) / (k + 1))
        )
        return f.log(level) <= ratio + remainders


def _stirling_remainder(x: np.ndarray) -> np.ndarray:
    exact = from_scipy("gammaln")(x) - (x - 0.5) * np.log(x) + x - 0.5 * np.log(2 * np.pi)
    return np.where(x < 100, exact, (1 / 12 - 1 / 360 / x**2) / x)


_NUMPY = SimpleNamespace(
    **{name: getattr(np, name) for name in ("abs", "floor", "log", "log1p", "sqrt")},
    stirling_remainder=_stirling_remainder,
)


def _by_inversion(u: np.ndarray, n: np.ndarray, p: np.ndarray) -> np.ndarray:
    count, mass, odds = np.zeros_like(u), np.exp(n * np.log1p(-p)), p / (1 - p)
    active = (u >= mass) & (n > 0)
    while active.any():
        u, count = u - mass, count + active
        mass = mass * (odds * (n + 1 - count) / count)
        active &= (u >= mass) & (count < n) & (mass > NEGLIGIBLE_MASS)
    return count


def _by_rejection(u: np.ndarray, n: np.ndarray, p: np.ndarray) -> np.ndarray:
    counts, waiting = np.zeros_like(u), np.arange(len(u))
    for attempt in map(np.uint64, itertools.count()):
        if not len(waiting):
            break
        key, sampler = u[waiting].view("uint64"), BinomialRejection(_NUMPY, n[waiting], p[waiting])
        words = (philox.scalar.reference(key, attempt, np.uint64(word)) for word in range(2))
        k, is_sure, level = sampler.candidate(*((word >> 11) * 2.0**-53 for word in words))
        counts[waiting] = k
        waiting = waiting[~(is_sure | (k >= 0) & (k <= sampler.n) & sampler.accepts(k, level))]
    return counts


def _binomial(*operands: np.ndarray) -> np.ndarray:
    u, n, p = np.broadcast_arrays(*operands)
    rarer, counts = np.minimum(p, 1 - p), np.empty_like(u)
    rejects = n * rarer >= REJECTION_FROM
    for method, chosen in ((_by_rejection, rejects), (_by_inversion, ~rejects)):
        counts[chosen] = method(u[chosen], n[chosen], rarer[chosen])
    return np.where(p > 0.5, n - counts, counts)


# `binomial_count(u, n, p)` takes float64 operands, with `u` in [0, 1) and `p` in [0, 1].
binomial_count = row(
    "binomial_count",
    3,
    "float",
    lambda g, out, *operands: (None, None, None),
    reference=_binomial,
    cost=32 * SLOW,
)


@dataclass(frozen=True)
class RunningSuccesses(Sweep):
    """`RunningSuccesses(axis)(u, n, p)`: the trials that the outcomes up to each one have taken.

    An outcome takes each trial that is left with its chance `p`. The operands have one shape.
    """

    axis: int

    @property
    def scalar_functions(self) -> tuple[Scalar, ...]:
        return (binomial_count.scalar,)

    def infer(self, need: ShapeConstraints, u: Variable, n: Variable, p: Variable) -> Inferred:
        return u.dtype, u.sizes

    def reference(self, *operands: np.ndarray) -> np.ndarray:
        u, n, p = (np.moveaxis(x, self.axis, 0) for x in operands)
        taken = np.zeros((len(u) + 1, *u.shape[1:]))
        for i in range(len(u)):
            taken[i + 1] = taken[i] + _binomial(u[i], n[i] - taken[i], p[i])
        return np.moveaxis(taken[1:], 0, self.axis)

    def vjp(self, g: Variable, out: Variable, *operands: Variable) -> list[Variable]:
        return []

    def step(self, k: Reader, at: At, previous: Expr, *operands: Variable) -> Expr:
        u, n, p = (k.read(x, at) for x in operands)
        return scalar(
            "add", previous, scalar("binomial_count", u, scalar("subtract", n, previous), p)
        )
