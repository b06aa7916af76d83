"""`theano.scan`: taps, updates and Theano's order of arguments, on the engine's loop."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import kroton as kt
from kroton import SharedVariable, Variable
from kroton.errors import BoundsError, GraphTypeError, MissingInputError
from kroton.extend.graph import ancestors, conform, postorder, users_line
from kroton.extend.loops import Skipping, Trace, next_value
from kroton.extend.primitives import Concat
from kroton.extend.shapes import Extent, as_extent, extent, known_integer, smaller
from kroton.extend.system import warn_user
from kroton.extend.types import INTEGERS, as_tensor

from .._door import door
from .._history import AfterInitial
from .._sources import derived_from, stand_for
from ..compile.mode import get_mode
from ..updates import OrderedUpdates
from .scan_utils import get_updates_and_outputs, listed

# A longer history is one tensor, copied at each step, so that a body stays small.
_MOST_SEPARATE_ROWS = 8


class ScanError(GraphTypeError, ValueError):
    """A loop cannot be built from these arguments. Theano's users catch a `ValueError`."""


def _mistake(problem: str) -> ScanError:
    return ScanError(f"{problem}.\n  built at {users_line()}")


def _options(spec: Any, key: str, label: str) -> tuple[Any, list[int] | None]:
    """The variable and the taps in one item of `sequences` or `outputs_info`."""
    if not isinstance(spec, Mapping):
        return spec, None
    if unknown := [name for name in spec if name not in (key, "taps") and spec[name] is not None]:
        warn_user(f"{label} may have the keys {key!r} and 'taps', and {unknown} are ignored")
    if spec.get("taps") is None:
        return spec.get(key), None
    if spec.get(key) is None:
        raise _mistake(f"{label} has taps, so it needs an {key!r}")
    taps = [known_integer(tap, "a tap") for tap in listed(spec["taps"])]
    if not taps:
        raise _mistake(f"{label} has an empty list of taps")
    return spec[key], taps


def _at_tap(name: str, tap: int) -> str:
    return f"{name}[t{tap:+}]" if tap else f"{name}[t]"


def _tapped_rows(trace: Trace, spec: Any, label: str, backwards: bool) -> list[Variable]:
    value, taps = _options(spec, "input", label)
    x, taps = as_tensor(value), taps or [0]
    if not x.ndim:
        raise _mistake(f"{label} is {x!r}, a scalar, and has no rows to loop over")
    first, last = min(0, *taps), max(0, *taps)
    rows = []
    for tap in taps:
        shifted = x if first == last else x[tap - first : tap - last or None]
        rows.append(
            trace.row(shifted[::-1] if backwards else shifted, _at_tap(x.name or label, tap))
        )
    return rows


class _State:
    """An output that later steps read. `arguments` are its values at the taps."""

    def __init__(self, trace: Trace, initial: Any, taps: list[int] | None, label: str) -> None:
        x, taps = as_tensor(initial), taps or [-1]
        if max(taps) >= 0 or len(set(taps)) < len(taps):
            raise _mistake(f"the taps of {label} must be negative and distinct, not {taps}")
        name, depth = x.name or label, -min(taps)
        if taps != [-1] and not x.ndim:
            raise _mistake(f"{label} has the taps {taps}, so it needs {depth} rows, not {x!r}")
        self._initial = x[None] if taps == [-1] else x[:depth]
        self._block: Variable | None = None
        if taps == [-1]:
            self._history = [trace.carry(x, _at_tap(name, -1))]
        elif depth <= _MOST_SEPARATE_ROWS:
            self._history = [trace.carry(x[i], _at_tap(name, i - depth)) for i in range(depth)]
        else:
            self._block = trace.carry(kt.take(x, kt.arange(depth), 0), name)
        self.arguments = [self._at(tap, name) for tap in taps]

    def _at(self, tap: int, name: str) -> Variable:
        if self._block is None:
            return self._history[tap]
        row = self._block[tap]
        row.name = _at_tap(name, tap)
        return row

    def checked(self, output: Variable, is_only_step: bool) -> Variable:
        """What later steps read. If there are none, `output` may have any dtype."""
        if is_only_step:
            output = kt.astype(output, self._initial.dtype)
        try:
            return next_value(self.arguments[-1], output)
        except GraphTypeError as error:
            raise ScanError(str(error)) from None

    def result(self, rows: Variable) -> Variable:
        return AfterInitial()(Concat(0)(kt.astype(self._initial, rows.dtype), rows), rows)

    def nexts(self, output: Variable) -> list[Variable]:
        if self._block is None:
            return [*self._history[1:], output]
        return [kt.concat([self._block[1:], output[None]])]


def _state(trace: Trace, spec: Any, label: str) -> _State | None:
    initial, taps = _options(spec, "initial", label)
    return None if initial is None else _State(trace, initial, taps, label)


def step_count(n_steps: Any, sequences: Iterable[Variable]) -> Extent:
    """`n_steps`, or if that is None, NaN or infinite, the length of the shortest sequence."""
    if n_steps is None or (isinstance(n_steps, float) and not math.isfinite(n_steps)):
        lengths = [extent(x, 0) for x in sequences]
        if not lengths:
            raise _mistake("nothing says how many steps to take; give n_steps or a sequence")
        return functools.reduce(smaller, lengths)
    count = as_tensor(n_steps)
    if count.ndim or count.dtype not in INTEGERS:
        raise _mistake(f"n_steps must be an integer scalar, not {count!r}")
    steps = as_extent(count)
    if isinstance(steps, int) and steps < 0:
        raise BoundsError(
            f"a loop cannot take {steps} steps; to read sequences from their end, use go_backwards."
            f"\n  built at {users_line()}"
        )
    return steps


def _add_default_updates(
    results: Sequence[Variable], updates: OrderedUpdates, given: Collection[Variable]
) -> list[Variable]:
    """Advance each random state that a step reads, and list all that it reads."""

    def reads(x: Variable) -> list[Variable]:
        if not isinstance(x, SharedVariable):
            return [] if x in given else x.operands
        if x not in updates and x.default_update is not None:
            updates[x] = conform(x.default_update, x, "default update")
        return [updates[x]] if x in updates else []

    return postorder([*results, *updates], reads)


def _hold_fixed(trace: Trace, given: Sequence[Variable], updates: OrderedUpdates) -> None:
    """Keep a non-sequence at its first value, though the loop updates what it is computed from."""
    changing = set[Variable](updates)
    for x in ancestors(given) if updates else ():
        if not changing.isdisjoint(x.operands):
            changing.add(x)
    trace.consts.update((x, x) for x in given if x in changing and x not in updates)


@door
def scan(
    fn: Callable[..., Any],
    sequences: Any = None,
    outputs_info: Any = None,
    non_sequences: Any = None,
    n_steps: Any = None,
    truncate_gradient: int = -1,
    go_backwards: bool = False,
    mode: Any = None,
    name: str | None = None,
    profile: Any = False,
    allow_gc: bool | None = None,
    strict: bool = False,
    return_list: bool = False,
) -> tuple[Any, OrderedUpdates]:
    """Run `fn(*rows, *earlier_outputs, *non_sequences)`, and give `(outputs, updates)`.

    Each output holds one row for every step that ran. `updates` has the last value of each shared
    variable that the steps change, random states included; pass it to `function` to store them.
    `name` appears in errors. A loop is compiled and profiled with the function that holds it, and
    reuses its memory, whatever `mode`, `profile` and `allow_gc` say.
    """
    get_mode(mode)
    truncate = known_integer(truncate_gradient, "truncate_gradient")
    if truncate < -1:
        raise _mistake(f"truncate_gradient is a number of steps, or -1 for all, not {truncate}")

    trace, prefix = Trace(), f"{name}." if name else ""
    rows = [
        row
        for i, spec in enumerate(listed(sequences))
        for row in _tapped_rows(trace, spec, f"{prefix}sequences[{i}]", go_backwards)
    ]
    states = [
        _state(trace, spec, f"{prefix}outputs_info[{i}]")
        for i, spec in enumerate(listed(outputs_info))
    ]
    given = [x if isinstance(x, Variable) else as_tensor(x) for x in listed(non_sequences)]
    steps = step_count(n_steps, trace.rows.values())

    earlier = [x for state in states if state for x in state.arguments]
    stop, outputs, updates = get_updates_and_outputs(trace.call(fn, *rows, *earlier, *given))
    if states and len(states) != len(outputs):
        raise _mistake(
            f"a step gives {len(outputs)} outputs, but outputs_info has {len(states)} items; "
            "give None for each output that no later step reads"
        )
    nexts, is_only_step = [], isinstance(steps, int) and steps == 1
    for i, state in enumerate(states):
        if state:
            carried = state.checked(outputs[i], is_only_step)
            nexts += state.nexts(carried)
            outputs[i] = outputs[i] if is_only_step else carried

    updates = OrderedUpdates((x, conform(value, x, "update")) for x, value in updates.items())
    reached = _add_default_updates([*outputs, *listed(stop)], updates, set(given))
    for x in reached if strict else ():
        if isinstance(x, SharedVariable) and x not in updates and x not in given:
            raise MissingInputError(
                f"a strict loop reads the shared variable {x!r}; list it in non_sequences."
                f"\n  built at {users_line()}"
            )
    _hold_fixed(trace, given, updates)

    skipping = Skipping(trace, steps, [stop, *nexts, *outputs, *updates.values()], updates)
    safe = iter(skipping.with_safe_lookups())
    stop, nexts, outputs = next(safe), [next(safe) for _ in nexts], [next(safe) for _ in outputs]
    loop = skipping.if_any_step(
        trace.close(
            steps,
            nexts,
            outputs,
            stop=stop,
            updates=dict(zip(updates, safe, strict=True)),
            truncate=None if truncate < 0 else truncate,
        )
    )
    stand_for(trace.inner)
    placeholders = {*trace.carries, *trace.rows}
    for x, last in loop.updates.items():
        # An update that reads the step's own arguments would mean nothing outside the loop.
        if not placeholders.isdisjoint(ancestors(listed(x.default_update))):
            x.default_update = last
    pairs = zip(states or [None] * len(outputs), loop.stacks, strict=True)
    results = [state.result(stack) if state else stack for state, stack in pairs]
    derived_from(results, given)  # Even those that no step reads.
    stacks = results[0] if len(outputs) == 1 and not return_list else results or None
    return stacks, OrderedUpdates(loop.updates)
