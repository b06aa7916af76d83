"""Turning a Python step function into a loop.

Make placeholders, call the user's function on them, and close what it returned:

>>> xs, rate = kt.vector("xs"), kt.scalar("rate")
>>> trace = Trace()
>>> total, x = trace.carry(kt.constant(0.0), "total"), trace.row(xs, "x")
>>> new = trace.call(lambda total, x: total + x * kt.exp(rate), total, x)
>>> loop = trace.close(xs.shape[0], nexts=[new], ys=[new])
>>> loop.stacks[0].eval({xs: [1, 2, 3], rate: 0})
array([1., 3., 6.], dtype=float32)

The step may read any outer variable. The largest expressions that depend on no placeholder (here
`exp(rate)`) become inputs of the loop, so that `grad`, `givens` and `clone` reach them. Only what
the step itself builds for one side of a branch stays inside, so as not to run unless it is taken.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from kroton.config import config
from kroton.core.dialect import NATIVE, in_dialect
from kroton.core.dtypes import DISCRETE
from kroton.core.op import as_tensor, get_test_value
from kroton.core.shared import SharedVariable
from kroton.core.traversal import ancestors, postorder, toposort
from kroton.core.types import TensorType
from kroton.core.variable import (
    Apply,
    Constant,
    Variable,
    new_tensor,
    recording_nodes,
    users_line,
)
from kroton.errors import GraphTypeError, ShapeError
from kroton.ops.branch import IfElse, as_condition
from kroton.ops.cloning import Cloner, conform
from kroton.ops.promotion import cast
from kroton.ops.views import Dim, sizes_agree, with_pattern
from kroton.transforms.autodiff.markers import DisconnectedGrad
from kroton.transforms.control.body import Body
from kroton.transforms.control.nesting import tracing_a_body
from kroton.transforms.control.scan_op import Scan
from kroton.transforms.control.state import (
    Move,
    Moves,
    Tracking,
    bookkeeping,
    standing_still,
    tracked,
)


class LoopResults(NamedTuple):
    """The outer results of a loop."""

    finals: list[Variable]  # One for each call of `Trace.carry`.
    stacks: list[Variable]
    steps: Variable
    updates: dict[SharedVariable, Variable]  # The last value of each updated shared variable.
    captured: list[Variable]  # The outer variables that the step read without being given them.


def placeholder_like(x: Variable, name: str | None = None) -> Variable:
    """A root with what is known of `x`."""
    if not isinstance(x.type, TensorType):
        return Variable(x.type, name=name or x.name)
    placeholder = new_tensor(x.dtype, x.sizes, name or x.name, x.dialect)
    if x.weak:
        placeholder.weak = True
    return placeholder


def _lend_test_value(placeholder: Variable, x: Variable, pick: Callable[[Any], Any]) -> None:
    if config.test_values != "off":
        with contextlib.suppress(AttributeError):
            placeholder.tag.test_value = pick(get_test_value(x))


def _first_row(rows: np.ndarray) -> np.ndarray:
    return rows[0, ...] if len(rows) else np.zeros(rows.shape[1:], rows.dtype)


def next_value(carry: Variable, value: Any) -> Variable:
    """`value` with the type of `carry`; else a `GraphTypeError` or `ShapeError` that names it."""
    if not isinstance(value, Variable):
        return conform(value, carry, "next value")
    tensors = isinstance(value.type, TensorType) and isinstance(carry.type, TensorType)
    if tensors and value.weak and value.dtype != carry.dtype and carry.dtype not in DISCRETE:
        value = cast(value, carry.dtype)
    problem = (
        f"the state `{carry}` starts as {_described(carry)}, but a step makes it "
        f"{_described(value)}.\n  built at {users_line()}\n  A state keeps its dtype and shape."
    )
    if not tensors:
        if value.type != carry.type:
            raise GraphTypeError(problem)
        return value
    if (value.dtype, value.ndim) != (carry.dtype, carry.ndim):
        raise GraphTypeError(problem)
    for axis, (old, new) in enumerate(zip(carry.static_shape, value.static_shape, strict=True)):
        if None not in (old, new) and old != new:
            raise ShapeError(problem)
        if old == 1 and new is None:
            change = f"axis {axis} starts with size {{}}, and a step makes it {{}}"
            check = sizes_agree(f"update the state `{carry}` to", change)
            value = check(value, 1, Dim(axis)(value))
    return with_pattern(value, carry.broadcastable)


def _described(x: Variable) -> str:
    return f"{x.dtype}{list(x.sizes)}" if isinstance(x.type, TensorType) else str(x.type)


def conditional_nodes(results: Sequence[Variable]) -> set[Apply]:
    """The nodes that `results` need only through the sides of branches."""

    def always_needed(x: Variable) -> list[Variable]:
        return x.operands[2:] if isinstance(x.producer, IfElse) else x.operands

    eager = {x.owner for x in postorder(results, always_needed)}
    return {node for node in toposort(results) if node not in eager}


class Trace:
    """One attempt at building a loop. To try again with other types, start another."""

    def __init__(self) -> None:
        # Each maps a placeholder to the outer variable that it stands for.
        self.carries: dict[Variable, Variable] = {}
        self.rows: dict[Variable, Variable] = {}
        self.consts: dict[Variable, Variable] = {}
        self.built: set[Apply] = set()  # The nodes that belong to the step.
        self.inner: dict[Variable, Variable] = {}  # The closed body's copy of each placeholder.

    def carry(self, init: Variable, name: str | None = None) -> Variable:
        """The placeholder of a state that starts as `init`. Errors call it `name`."""
        placeholder = placeholder_like(init, name)
        _lend_test_value(placeholder, init, lambda value: value)
        self.carries[placeholder] = init
        return placeholder

    def row(self, xs: Variable, name: str | None = None) -> Variable:
        """The placeholder of one row of `xs`."""
        xs, name = as_tensor(xs), name or xs.name
        if not xs.ndim:
            raise GraphTypeError(
                f"the sequence `{name or xs}` is a scalar, and has no rows to loop over."
                f"\n  built at {users_line()}"
            )
        placeholder = new_tensor(xs.dtype, xs.sizes[1:], name, xs.dialect)
        _lend_test_value(placeholder, xs, _first_row)
        self.rows[placeholder] = xs
        return placeholder

    def const(self, x: Variable, name: str | None = None) -> Variable:
        """A placeholder for `x`, which hides from the step how `x` is computed.

        Reading `x` itself does as well, unless it depends on a shared variable that the loop
        updates, or the step differentiates with respect to something that it depends on.
        """
        placeholder = placeholder_like(x, name)
        _lend_test_value(placeholder, x, lambda value: value)
        self.consts[placeholder] = x
        return placeholder

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        """Call the user's code, which is no part of a door's call, noting what it builds."""
        with tracing_a_body(), in_dialect(NATIVE), recording_nodes(self.built):
            return function(*args)

    def default_updates(
        self, results: Sequence[Variable], *, made_inside: bool
    ) -> dict[SharedVariable, Variable]:
        """The default updates that `results` reach, also through one another: random states, say.

        With `made_inside`, only those that were built within `call`. Pass them to `close`, and
        every step draws anew; a draw whose state is left out is the same at every step.
        """
        found: dict[SharedVariable, Variable] = {}

        def reads(x: Variable) -> list[Variable]:
            if not isinstance(x, SharedVariable) or x.default_update is None:
                return x.operands
            if made_inside and getattr(x.default_update, "owner", None) not in self.built:
                return []
            found[x] = conform(x.default_update, x, "default update")
            return [found[x]]

        postorder(results, reads)
        return found

    def take_moves(self, results: Sequence[Variable]) -> tuple[list[Variable], Moves, bool]:
        """`results` without the step's markers, its moves, and whether it uses batch statistics."""
        tracking = Tracking(results, self.built)
        with recording_nodes(self.built):
            return *tracking.taken_out(), bool(tracking.by_batch())

    def close(
        self,
        n: Any,
        nexts: Sequence[Any],
        ys: Sequence[Variable] = (),
        *,
        stop: Any = None,
        updates: Mapping[SharedVariable, Any] | None = None,
        starts: Mapping[SharedVariable, Variable] | None = None,
        reverse: bool = False,
        truncate: int | None = None,
        moves_state: bool = True,
    ) -> LoopResults:
        """Build the loop of at most `n` steps. `nexts` follow the order of the calls of `carry`.

        `stop` is any scalar. Each shared variable in `updates` becomes one more state, which
        starts as itself or as `starts` says, and everything computed from it is computed at each
        step. Nothing is stored in it, and its `default_update` is left alone: the results have
        its last value. For `reverse` and `truncate`, see `Scan`. The state of a layer that the step
        calls moves at each step, unless `moves_state` is false.
        """
        updates, starts = updates or {}, starts or {}
        states = [*self.carries, *updates]
        pairs = zip(states, [*nexts, *updates.values()], strict=True)
        results = [*(next_value(state, value) for state, value in pairs), *ys]
        if stop is not None:
            results.append(as_condition(stop))
        results, moves, by_batch = self.take_moves(results)
        moves, inits = moves if moves_state else {}, [*self.carries.values()]
        inits += [starts.get(x, x) for x in updates]
        for state, move in moves.items():  # The net move so far is carried too.
            with bookkeeping():
                firsts = standing_still(state)
                so_far = Move(*map(placeholder_like, firsts))
                following = so_far.then(Move(*map(DisconnectedGrad(), move)))
                results[len(states) : len(states)] = map(next_value, so_far, following)
            states += so_far
            inits += firsts
        roots = dict.fromkeys([*states, *self.rows, *self.consts])
        captured = self._captured(results, roots)

        cloner = Cloner()
        for x in [*roots, *captured]:
            cloner.replace(x, placeholder_like(x))
        self.inner = {x: cloner.copies[x] for x in [*self.carries, *self.rows]}
        inner = cloner.copy(results)
        body = Body(
            carries=cloner.copy(states),
            rows=cloner.copy(list(self.rows)),
            consts=cloner.copy([*self.consts, *captured]),
            nexts=inner[: len(states)],
            stop=None if stop is None else inner.pop(),
        )
        op = Scan(body, inner[len(states) :], reverse, truncate)
        finals, stacks, steps = op.run(
            n, *inits, *self.rows.values(), *self.consts.values(), *captured
        )
        count, own = len(self.carries), len(self.carries) + len(updates)
        net = dict(zip(moves, map(Move, finals[own::2], finals[own + 1 :: 2]), strict=True))
        steps, *outer = tracked([steps, *finals[:own], *stacks], net, by_batch)
        last = dict(zip(updates, outer[count:own], strict=True))
        return LoopResults(outer[:count], outer[own:], steps, last, captured)

    def captured(self, results: Sequence[Variable]) -> list[Variable]:
        """The outer variables that `results` read without being given them."""
        return self._captured(results, {*self.carries, *self.rows, *self.consts})

    def _captured(self, results: Sequence[Variable], roots: Collection[Variable]) -> list[Variable]:
        """The outer variables at which the body is cut from the graph around it."""
        varying = set(roots)
        for x in ancestors(results, roots):
            if not varying.isdisjoint(x.operands):
                varying.add(x)
        lazy = self.built & conditional_nodes(results)

        def is_outer(x: Variable) -> bool:
            return not (x in varying or x.owner in lazy or isinstance(x, Constant))

        reached = postorder(results, lambda x: () if is_outer(x) else x.operands)
        return [x for x in reached if is_outer(x)]
