"""Find the carries and shared variables whose next value can be written over the present one.

Takes a frozen graph. Gives the writes that need no copy of the other rows, and the order that
makes them safe: whatever reads the value before a write runs before it.

    new = set_subtensor(old[i], v); y = new @ w + old[j]
        ->     t = old[j]; old[i] = v; y = old @ w + t

A write that nothing reads is deferred to the end of the step or the call, and needs no order.
"""

from __future__ import annotations

import functools
import operator
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from kroton.compiler.estimate import Estimate
from kroton.compiler.plan.fusion import is_inlinable
from kroton.core import sizes as sz
from kroton.core.frozen import FrozenGraph
from kroton.core.scopes import Boundary, Final, narrowed
from kroton.core.traversal import postorder
from kroton.core.variable import Apply, Variable
from kroton.ops.branch import IfElse
from kroton.ops.lowering import Assembly


@dataclass
class Patches:
    deferred: dict[Variable, list[Variable]] = field(default_factory=dict)  # By old value.
    # The old value that each of the others lies in. Besides the writes, they are choices between a
    # write and no write, and the carries of inner loops.
    early: dict[Variable, Variable] = field(default_factory=dict)
    earlier: dict[Variable, list[Variable]] = field(default_factory=dict)  # See `FrozenGraph`.
    snapshots: set[Variable] = field(default_factory=set)  # They are read after a write.


def _has_base(x: Variable) -> bool:
    return isinstance(x.producer, Assembly) and x.producer.has_base


def _has_as_a_piece(write: Variable | None, x: Variable) -> bool:
    return write is not None and _has_base(write) and any(y is x for y in write.operands[1:])


class _Patching:
    def __init__(self, graph: FrozenGraph, is_native: Callable[[Apply], bool]) -> None:
        self.graph, self.is_native, self.found = graph, is_native, Patches()
        self.readers: dict[Variable, list[Variable | None]] = defaultdict(list)
        self.followers: dict[Variable, list[Variable]] = defaultdict(list)
        self.late: set[Variable] = set()  # The deferred writes.
        self.positions: dict[Variable, int] = {}
        self.last_moved_up = -1  # The position of the last reader that precedes an earlier write.
        live = graph.live
        self.carries = {
            loop.carries[n].current: loop.carries[n].next
            for loop, numbers in live.carries.items()
            for n in numbers
        }
        sizes = (x for x, axis in graph.bindings.values() if axis is None)
        stops = (loop.stop for loop in live.carries if loop.stop is not None)
        for x in (*graph.outputs, *graph.updates.values(), *self.carries.values(), *sizes, *stops):
            self.readers[x].append(None)  # It is wanted in memory, at a time of its own.
        for x in live.variables:
            for operand in () if isinstance(x.producer, Final) else x.operands:
                self.readers[operand].append(x)

    def defer(self, old: Variable, new: Variable) -> bool:
        chain, scope = [], self.graph.scope
        while _has_base(new) and len(self.readers[new]) == 1 and scope(new) == scope(old):
            chain.append(new)
            new = new.operands[0]
        if new is not old or not all(x.owner and self.is_native(x.owner) for x in chain):
            return False
        self.found.deferred[old] = chain[::-1]
        self.late.update(chain)
        return True

    def _run_of_writes(self, x: Variable, predicate: sz.Size) -> tuple[list[Variable], Variable]:
        """The writes under this predicate that end in `x`, the last first, and their base."""
        writes = []
        while _has_base(x) and self.graph.scope(x).predicate == predicate:
            writes.append(x)
            x = x.operands[0]
        return writes, x

    def chain(self, old: Variable, new: Variable) -> list[Variable]:
        """The values that lead from `old` to `new`, if each only changes the one before."""
        chain, scope = [], self.graph.scope
        while new is not old:
            if scope(new) != scope(old) or new.owner is None:
                return []
            if isinstance(new.producer, Final):
                chain.append(new)
                new = new.operands[1].operands[1]
            elif isinstance(new.producer, IfElse):
                *sides, taken = new.producer.arguments(new.operands)
                (then, base), (otherwise, other_base) = (
                    self._run_of_writes(x, narrowed(scope(new).predicate, taken, side))
                    for x, side in zip(sides, (True, False), strict=True)
                )
                if base is not other_base or (then and otherwise):
                    return []
                chain += [new, *then, *otherwise]
                new = base
            elif _has_base(new):
                chain.append(new)
                new = new.operands[0]
            else:
                return []
        plain = (x for x in chain if not isinstance(x.producer, Final))
        is_sound = all(x.owner and self.is_native(x.owner) for x in plain)
        return chain[::-1] if is_sound and all(x.sizes == old.sizes for x in chain) else []

    def _order(
        self, value: Variable, writer: Variable, links: set[Variable]
    ) -> tuple[list[Variable], list[Variable]] | None:
        """What must be stored before `writer` destroys `value`, and the snapshots among that."""
        loop, position = self.graph.scope(value).loop, self.positions[writer]
        followers = functools.cache(lambda: set(postorder([writer], self.followers.__getitem__)))

        def follows(x: Variable) -> bool:
            """Most readers come earlier in the graph's own order, which spares the search."""
            is_in_order = self.last_moved_up < position
            return not (is_in_order and self.positions[x] < position) and (
                x is writer or x in followers()
            )

        def can_precede(x: Variable | None) -> bool:
            if x is None or x.owner is None or x in self.late or follows(x):
                return False
            is_step = not isinstance(x.producer, Boundary) and self.is_native(x.owner)
            return is_step and self.graph.scope(x).loop is loop

        def readers_of(x: Variable) -> list[Variable | None]:
            if x is not value:
                return self.readers[x]
            # A link of the chain may take the value as its base or as a side, but not as a piece.
            return [y for y in self.readers[x] if y not in links or _has_as_a_piece(y, x)]

        def is_inlined(x: Variable) -> bool:
            return (x is value or is_inlinable(x)) and all(map(can_precede, readers_of(x)))

        if not is_inlined(value):
            return None
        reached = postorder(
            [value], lambda x: (y for y in readers_of(x) if y is not None) if is_inlined(x) else ()
        )
        stored = [x for x in reached if not is_inlined(x)]
        return stored, list(filter(is_inlinable, stored))

    def write_early(self, old: Variable, chain: list[Variable]) -> None:
        if not self.positions:
            for position, x in enumerate(self.graph.live.variables):
                self.positions[x] = position
                for before in self.graph.predecessors(x, self.graph.live):
                    self.followers[before].append(x)
        writers = [x.operands[1] if isinstance(x.producer, Final) else x for x in chain]
        earlier: dict[Variable, list[Variable]] = {}
        snapshots, links = [], set(writers)
        for value, writer in zip([old, *chain], writers, strict=False):
            found = self._order(value, writer, links)
            if found is None:
                for stored in earlier.values():
                    for before in stored:
                        self.followers[before].pop()
                return
            earlier[writer] = found[0]
            snapshots += found[1]
            for before in earlier[writer]:
                self.followers[before].append(writer)
                if self.positions[before] > self.positions[writer]:
                    self.last_moved_up = max(self.last_moved_up, self.positions[before])
        self.found.early.update(dict.fromkeys(writers, old))
        self.found.earlier.update(earlier)
        self.found.snapshots.update(snapshots)


def _is_worth_a_log(chain: list[Variable], estimate: Estimate) -> bool:
    """Whether saving what the writes destroy is less work than a copy of the whole."""
    written: sz.Size = 0
    for x in chain:
        if isinstance(x.producer, Final):
            return False
        if isinstance(op := x.producer, Assembly):
            written += sum(sz.product(w.sizes) for w in op.writes(x, *op.arguments(x.operands)))
    return estimate.choose(operator.le, 2 * written, sz.product(chain[0].sizes))


def find_patches(
    graph: FrozenGraph,
    updates: Mapping[Variable, Variable],
    is_native: Callable[[Apply], bool],
    estimate: Estimate,
    *,
    can_undo: bool,
) -> Patches:
    """`updates` keep their sizes. Unless the target can undo writes, theirs are only deferred."""
    patching = _Patching(graph, is_native)
    changes = {old: new for old, new in {**updates, **patching.carries}.items() if old is not new}
    rest = {old: new for old, new in changes.items() if not patching.defer(old, new)}
    for old, new in rest.items():
        chain = patching.chain(old, new)
        can_log = can_undo and old in graph.shared
        if chain and (old not in updates or (can_log and _is_worth_a_log(chain, estimate))):
            patching.write_early(old, chain)
    return patching.found
