"""State that moves whenever a value is computed, as a batch norm's running statistics do.

A `Tracked` marker on the value holds the moves. No body holds a marker: a loop, a batch or a call
takes them out and marks its own results, so a derivative that copies the body moves nothing.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from kroton.config import config
from kroton.core.dialect import NATIVE, in_dialect
from kroton.core.op import Batched, Extent, internal_graph
from kroton.core.serial import registered
from kroton.core.shared import SharedVariable
from kroton.core.traversal import ancestors, are_same
from kroton.core.types import TensorType
from kroton.core.variable import Apply, Variable, constant
from kroton.ops.broadcast import filled_like
from kroton.ops.cloning import conform, copy_node
from kroton.ops.functions import where
from kroton.ops.promotion import cast
from kroton.ops.views import only_declares
from kroton.transforms.autodiff.markers import Marker
from kroton.transforms.control.laziness import Laziness

_calls = itertools.count()


@contextmanager
def bookkeeping() -> Iterator[None]:
    """Build what the user never sees: natively, and with test values only where they exist."""
    values = "off" if config.test_values == "off" else "ignore"
    with in_dialect(NATIVE), config.change(test_values=values):
        yield


@registered("Move")
class Move(NamedTuple):
    """A state becomes `keep * state + added`. `keep` is a scalar, and both have its dtype."""

    keep: Variable
    added: Variable

    def then(self, later: Move) -> Move:
        return Move(self.keep * later.keep, later.applied_to(self.added))

    def applied_to(self, state: Variable) -> Variable:
        return self.keep * state + self.added


Moves = dict[SharedVariable, Move]


def standing_still(state: Variable) -> Move:
    return Move(constant(1, state.dtype), filled_like(state, 0))


def towards(state: Variable, target: Variable, share: Any) -> Move:
    """Go a `share` of the way to `target`. If that is 0, the target may be NaN."""
    share = cast(share, state.dtype)
    return Move(1 - share, where(share > 0, share * cast(target, state.dtype), 0))


@dataclass(frozen=True)
class Follows(Marker):
    """`Follows()(x, *others)` is `x`, and a function of it counts as computing `others` too."""

    tensors = None  # type: ignore[assignment]

    def is_weak(self, inputs: Sequence[Variable]) -> bool:
        return inputs[0].weak

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[position == 0] for position in range(len(node.inputs))]

    def vjp(self, g: Variable, out: Variable, *inputs: Variable) -> list[Variable]:
        return [Follows()(g, out)]

    def batch(self, size: Extent, *operands: Batched) -> Variable:
        """This is a derivative's copy, since `vmap` has taken out the markers that it built."""
        return Follows()(*(x.value for x in operands))

    def jvp(self, tangents: list[Any], out: Variable, *inputs: Variable) -> Variable:
        return Follows()(tangents[0], out)


@dataclass(frozen=True)
class Tracked(Follows):
    """`Tracked(...)(x, state, keep, added, ...)` is `x`, and computing it moves each state.

    Moves are made in the `order` in which they were built. `by_batch` says that `x` depends on the
    statistics of its batch.
    """

    order: int
    by_batch: bool

    ranked_fields = ("order",)


def tracked(results: Sequence[Variable], moves: Moves, by_batch: bool) -> list[Variable]:
    """`results`, marked so that a function of any of them makes `moves` once."""
    tensors = [x for x in results if isinstance(x.type, TensorType)]
    if not (moves and tensors):
        return list(results)
    operands = [x for state, move in moves.items() for x in (state, *move)]
    with internal_graph():
        first = Tracked(next(_calls), by_batch)(tensors[0], *operands)
        marked = {x: Follows()(x, first) for x in tensors[1:]} | {tensors[0]: first}
    for old, new in marked.items():
        vars(new.tag).update(vars(old.tag))
    return [marked.get(x, x) for x in results]


def _own_moves(marker: Variable) -> Iterator[tuple[SharedVariable, Move]]:
    """A state that `givens` or `clone` replaced by a mere value has nowhere to go."""
    operands = marker.operands
    for state, keep, added in zip(operands[1::3], operands[2::3], operands[3::3], strict=True):
        while only_declares(state.producer):
            state = state.operands[0]
        if isinstance(state, SharedVariable):
            yield state, Move(keep, added)


def _either(first: Sequence[Variable], second: Sequence[Variable]) -> list[Variable]:
    """Two routes lead to one move, and each that is not taken stands still."""
    return [where(first[0] < 1, a, b) for a, b in zip(first, second, strict=True)]


class Tracking:
    """The markers between `blockers` and `results`: all, or those among the nodes `built`."""

    def __init__(
        self,
        results: Sequence[Variable],
        built: Container[Apply] | None = None,
        blockers: Container[Variable] = (),
    ) -> None:
        self._results, self._blockers = list(results), blockers
        markers = (
            x
            for x in ancestors(results, blockers)
            if isinstance(x.producer, Tracked) and x not in blockers
            if built is None or x.owner in built
        )
        self._markers = sorted(markers, key=lambda x: x.owner.op.order)  # type: ignore[union-attr]

    @functools.cached_property
    def _laziness(self) -> Laziness:
        return Laziness(self._results, self._markers, switches=True)

    def moves(self) -> Moves:
        """The net move of each state when the results are computed."""
        net: Moves = {}
        with bookkeeping():
            for marker in self._markers:
                for state, move in _own_moves(marker):
                    found = self._laziness.chosen(marker, move, standing_still(state), _either)
                    if found is not None:
                        net[state] = net[state].then(Move(*found)) if state in net else Move(*found)
        return net

    def by_batch(self) -> list[Variable]:
        """The marked values that may be computed, and depend on their batch's statistics."""
        found = (x for x in self._markers if x.owner.op.by_batch)  # type: ignore[union-attr]
        return [x for x in found if self._laziness.may_compute(x)]

    def taken_out(self) -> tuple[list[Variable], Moves]:
        """The results and their moves, with none of these markers left on the way to either."""
        if not self._markers:
            return self._results, {}
        moves, markers = self.moves(), set(self._markers)
        copies: dict[Variable, Variable] = {}
        for x in ancestors([*self._results, *itertools.chain(*moves.values())], self._blockers):
            operands = [copies.get(operand, operand) for operand in x.operands]
            if x in markers:
                copies[x] = operands[0]
            elif (
                x.owner
                and x not in copies
                and x not in self._blockers
                and not are_same(operands, x.operands)
            ):
                copies.update(zip(x.owner.outputs, copy_node(x.owner, operands), strict=True))
        plain = {state: Move(*(copies.get(x, x) for x in move)) for state, move in moves.items()}
        return [copies.get(x, x) for x in self._results], plain


def updates_of(moves: Mapping[SharedVariable, Move]) -> dict[SharedVariable, Variable]:
    with bookkeeping():
        return {x: conform(move.applied_to(x), x, "update") for x, move in moves.items()}


def state_updates(results: Sequence[Variable]) -> dict[SharedVariable, Variable]:
    """The value of each state that moves, once `results` have been computed."""
    return updates_of(Tracking(results).moves())
