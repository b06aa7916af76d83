"""Random bits, and the draws that take a loop. A lane's draw does not depend on its neighbours."""

from __future__ import annotations

from types import SimpleNamespace

from kroton.ops.sampling import NEGLIGIBLE_MASS, REJECTION_FROM, BinomialRejection
from kroton.targets.cpu.emitter import Cell, Value
from kroton.targets.cpu.vector_math.exponentials import exp
from kroton.targets.cpu.vector_math.floats import like, outlined, patched, repeating
from kroton.targets.cpu.vector_math.incomplete import any_stirling_remainder
from kroton.targets.cpu.vector_math.logarithms import log, log1p

_LOW_WORD = 0xFFFFFFFF
_PHILOX_ROUNDS = 10
_PHILOX_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_PHILOX_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
_MOST_ITERATIONS = 1000  # An attempt at rejection succeeds two times in three, at the least.

_FUNCTIONS = SimpleNamespace(
    abs=lambda x: x.intrinsic("fabs"),
    floor=lambda x: x.intrinsic("floor"),
    sqrt=lambda x: x.intrinsic("sqrt"),
    log=outlined(log),
    log1p=outlined(log1p),
    stirling_remainder=any_stirling_remainder,
)


def philox(key: Value, counter: Value, index: Value) -> Value:
    """The first two words of Philox4x32-10, whose counter is `index` followed by `counter`."""
    # Each word lies in the low half of a 64-bit lane. The high halves hold rubbish, which is
    # masked only for the multiplications, where a widening multiply ignores it at no cost.
    k0, k1 = key, key >> 32
    c0, c1, c2, c3 = index, index >> 32, counter, counter >> 32
    for _ in range(_PHILOX_ROUNDS):
        p0 = (c0 & _LOW_WORD) * _PHILOX_MULTIPLIERS[0]
        p1 = (c2 & _LOW_WORD) * _PHILOX_MULTIPLIERS[1]
        c0, c1, c2, c3 = (p1 >> 32) ^ c1 ^ k0, p1, (p0 >> 32) ^ c3 ^ k1, p0
        k0, k1 = k0 + _PHILOX_KEY_STEPS[0], k1 + _PHILOX_KEY_STEPS[1]
    return (c0 & _LOW_WORD) | (c1 << 32)


def _by_inversion(u: Value, n: Value, p: Value, wanted: Value) -> Value:
    odds, count = p / (1 - p), Cell(like(u, 0))
    left, mass = Cell(u), Cell(exp(n * _FUNCTIONS.log1p(-p)))
    with repeating(wanted & (u >= mass.get()) & (n > 0), _MOST_ITERATIONS) as active:
        left.set(left.get() - mass.get())
        count.set(k := active.get().select(count.get() + 1, count.get()))
        mass.set(active.get().select(mass.get() * (odds * (n + 1 - k) / k), 0))
        active.set((left.get() >= mass.get()) & (k < n) & (mass.get() > NEGLIGIBLE_MASS))
    return count.get()


def _by_rejection(u: Value, n: Value, p: Value, wanted: Value) -> Value:
    sampler, key = BinomialRejection(_FUNCTIONS, n, p), u.bitcast("uint64")
    count, attempt = Cell(like(u, 0)), Cell(like(key, 0))
    with repeating(wanted, _MOST_ITERATIONS) as active:
        words = (philox(key, attempt.get(), like(key, word)) for word in range(2))
        uniforms = ((word >> 11).cast("int64").cast("float64") * 2.0**-53 for word in words)
        k, is_sure, level = sampler.candidate(*uniforms)
        in_doubt = active.get() & ~is_sure & (k >= 0) & (k <= n)
        accepted = patched(
            is_sure, in_doubt, lambda: sampler.accepts(in_doubt.select(k, sampler.mode), level)
        )
        count.set(active.get().select(k, count.get()))
        active.set(active.get() & ~accepted)
        attempt.set(attempt.get() + 1)
    return count.get()


@outlined
def binomial_count(u: Value, n: Value, p: Value) -> Value:
    rarer = p.minimum(1 - p)
    rejects = n * rarer >= REJECTION_FROM
    count = patched(like(u, 0), ~rejects, lambda: _by_inversion(u, n, rarer, ~rejects))
    count = patched(count, rejects, lambda: _by_rejection(u, n, rarer, rejects))
    return (p > 0.5).select(n - count, count)
