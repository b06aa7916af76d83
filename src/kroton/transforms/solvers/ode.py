"""Ordinary differential equations, by Dormand and Prince's pair of orders 5 and 4.

Derivatives are those of the steps that were taken, with their lengths held constant.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from kroton import tensor as kt
from kroton.core.dtypes import real_dtype
from kroton.core.trees import flatten
from kroton.core.variable import Variable
from kroton.errors import GraphTypeError
from kroton.ops.extents import extents
from kroton.ops.promotion import weakened
from kroton.tensor.arguments import as_vector
from kroton.tensor.elementwise import as_float
from kroton.transforms.autodiff import disconnected_grad
from kroton.transforms.control import ifelse, scan
from kroton.transforms.control.loops import repeat_while
from kroton.transforms.solvers.failures import check_options, if_solved

Leaves = list[Variable]

# fmt: off
_STAGES = (  # The last is the step itself, so its slope starts the next step.
    (1 / 5,),
    (3 / 40, 9 / 40),
    (44 / 45, -56 / 15, 32 / 9),
    (19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729),
    (9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656),
    (35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84),
)
_NODES = (1 / 5, 3 / 10, 4 / 5, 8 / 9, 1, 1)
_ERROR = (71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40)
_QUARTIC = (  # What the interpolant adds to the cubic through both ends and their slopes.
    -12715105075 / 11282082432, 0, 87487479700 / 32700410799, -10690763975 / 1880347072,
    701980252875 / 199316789632, -1453857185 / 822651844, 69997945 / 29380423,
)
# fmt: on
_SAFETY, _MOST_SHRINKING, _MOST_GROWTH = 0.9, 0.2, 10.0
_TOLERANCES = {"float32": (1e-5, 1e-7), "float64": (1e-8, 1e-10)}
_UNSOLVED = (
    "odeint did not reach the last time within max_steps, or its step vanished. The equation may "
    "be stiff, or its solution not finite; raise max_steps or loosen rtol"
)


class _Step(NamedTuple):
    """An accepted step. Time is negated for an equation that is solved backwards."""

    start: Variable
    length: Variable
    first: Leaves
    first_slope: Leaves
    last: Leaves
    last_slope: Leaves
    quartic: Leaves

    def at(self, time: Variable) -> Leaves:
        share, length = weakened((time - self.start) / self.length), weakened(self.length + 0.0)
        values = []
        for first, first_slope, last, last_slope, quartic in zip(*self[2:], strict=True):
            change = last - first
            square = length * first_slope - change
            cubic = change - length * last_slope - square
            bend = square + share * (cubic + (1 - share) * quartic)
            values.append(first + share * (change + (1 - share) * bend))
        return values


class _Progress(NamedTuple):
    step: _Step
    reached: Variable
    proposal: Variable  # The length to try next.
    attempts: Variable


def _combined(length: Variable, weights: Sequence[float], slopes: Sequence[Leaves]) -> Leaves:
    def total(*parts: Variable) -> Variable:
        terms = (weight * part for weight, part in zip(weights, parts, strict=True) if weight)
        return length * functools.reduce(operator.add, terms)

    return list(map(total, *slopes))


class _Solver(NamedTuple):
    slope: Callable[[Leaves, Variable], Leaves]
    rtol: float
    atol: float
    max_step: float
    end: Variable

    def _size(self, values: Leaves, *scales: Leaves) -> Variable:
        """The root mean square of `values`, in units of the tolerance."""
        total: Any = 0.0
        for value, *around in zip(values, *scales, strict=True):
            unit = self.atol + self.rtol * functools.reduce(kt.maximum, map(abs, around))
            total += kt.astype(kt.sum(kt.square(abs(value) / unit)), "float64")
        return disconnected_grad(kt.sqrt(total / kt.maximum(sum(x.size for x in values), 1)))

    def first_length(self, state: Leaves, slope: Leaves) -> Variable:
        size, rate = self._size(state, state), self._size(slope, state)
        return kt.where((size > 1e-5) & (rate > 1e-5), 0.01 * size / rate, 1e-6)

    def attempt(self, progress: _Progress) -> _Progress:
        step, start = progress.step, progress.reached
        left = disconnected_grad(self.end - start)
        length = kt.minimum(kt.minimum(progress.proposal, self.max_step), left)
        slopes, weak_length = [step.last_slope], weakened(length + 0.0)
        for node, weights in zip(_NODES, _STAGES, strict=True):
            state = list(map(operator.add, step.last, _combined(weak_length, weights, slopes)))
            slopes.append(self.slope(state, start + node * length))
        error = self._size(_combined(weak_length, _ERROR, slopes), step.last, state)
        quartic = _combined(weak_length, _QUARTIC, slopes)
        taken = _Step(start, length, step.last, slopes[0], state, slopes[-1], quartic)
        factor = kt.clip(_SAFETY * error**-0.2, _MOST_SHRINKING, _MOST_GROWTH)
        proposal = length * kt.where(kt.isnan(error), _MOST_SHRINKING, factor)
        # A branch, unlike `where`, keeps the NaNs of a rejected step out of the derivatives.
        step, reached = ifelse(error <= 1, (taken, start + length), (step, start))
        return _Progress(step, reached, proposal, progress.attempts + 1)


def _slope_of(
    function: Callable[..., Any], initial: Any, direction: Variable, args: Sequence[Any]
) -> Callable[[Leaves, Variable], Leaves]:
    structure, sign = flatten(initial).structure, weakened(direction + 0.0)

    def slope(state: Leaves, time: Variable) -> Leaves:
        found = function(structure.rebuild(state), weakened(direction * time), *args)
        slopes = []
        for x, rate in zip(state, structure.leaves_of(found, "the derivative"), strict=True):
            rate = kt.asarray(rate)
            if kt.result_type(rate, x) != x.dtype and not rate.weak:
                raise GraphTypeError(
                    f"the derivative of {x!r} is {rate!r}; give y0 that dtype, or convert it"
                )
            slopes.append(sign * kt.broadcast_to(kt.astype(rate, x.dtype), extents(x)))
        return slopes

    return slope


def odeint(
    function: Callable[..., Any],
    y0: Any,
    t: Any,
    *args: Any,
    rtol: float | None = None,
    atol: float | None = None,
    max_step: float = math.inf,
    max_steps: int = 1_000_000,
    on_error: str = "raise",
) -> Any:
    """Solve `dy/dt = function(y, t, *args)` from `y0` at `t[0]`, and give `y` at each time in `t`.

    `y0` may be nested, and each leaf of the result has a new first axis. `t` rises or falls
    throughout. The method is explicit, for equations that are not stiff. Its steps adapt to keep
    their error below `atol + rtol * abs(y)`: by default 1e-7 and 1e-5 in float32, and 1e-10 and
    1e-8 in float64. That controls the solution alone, so bound `max_step` if it stands still while
    its derivatives do not. If `max_steps` are not enough, `on_error` is "raise" or "nan".

    >>> rate = kt.scalar("rate")
    >>> y = kt.odeint(lambda y, t: -rate * y, 1.0, [0, 1, 2])
    >>> [part.round(3) for part in kt.function([rate], [y, kt.grad(y[1], rate)])(1)]
    [array([1.   , 0.368, 0.135], dtype=float32), np.float32(-0.368)]
    """
    leaves, structure = flatten(y0)
    state = [kt.astype(x, x.dtype) for x in map(as_float, leaves)]
    is_double = all(real_dtype(x.dtype) == "float64" for x in state)
    usual_rtol, usual_atol = _TOLERANCES["float64" if is_double else "float32"]
    rtol, atol = usual_rtol if rtol is None else rtol, usual_atol if atol is None else atol
    check_options(on_error, rtol=rtol, atol=atol, max_step=max_step, max_steps=max_steps)

    times = as_vector(kt.asarray(t, "float64"), "the times")
    direction = kt.astype(kt.where(times[-1] < times[0], -1, 1), "float64")
    is_ordered = kt.all(kt.diff(direction * times) >= 0) & kt.all(kt.isfinite(times))
    times = kt.require(direction * times, is_ordered, "the times must be finite, and in order")
    solver = _Solver(_slope_of(function, y0, direction, args), rtol, atol, max_step, times[-1])

    def advance(progress: _Progress, time: Variable) -> tuple[_Progress, Any]:
        def goes_on(progress: _Progress) -> Variable:
            moves = progress.reached + progress.proposal > progress.reached
            return (progress.reached < time) & (progress.attempts < max_steps) & moves

        # The first slope is taken before the loop, so invariant work would have raised there.
        progress = repeat_while(goes_on, solver.attempt, progress, guarded=False)
        return progress, (progress.step.at(time), progress.reached >= time)

    slope, one = solver.slope(state, times[0]), kt.constant(1, "float64")
    before = _Step(times[0], one, state, slope, state, slope, list(map(kt.zeros_like, state)))
    start = _Progress(before, times[0], solver.first_length(state, slope), kt.constant(0, "int64"))
    _, (values, reached) = scan(advance, start, times)
    return structure.rebuild(if_solved(x, kt.all(reached), on_error, _UNSOLVED) for x in values)
