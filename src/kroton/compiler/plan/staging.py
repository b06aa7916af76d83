"""Divide a graph into stages, between which sizes are bound and loops begin and end."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable

from kroton.compiler.plan.steps import Place
from kroton.core.frozen import FrozenGraph
from kroton.core.scopes import Current, Entry, Exit, Final, Loop, Stack
from kroton.core.sizes import Atom, Size, symbols_of
from kroton.core.variable import Apply, Variable
from kroton.ops.broadcast import Reduce


class Staging:
    """Stages are numbered in the order of the program, those of a loop's body in their midst.

    A level counts the stages within one loop, or at the top. What a host step or an inner loop
    gives, and a computed value that is used as a size, is at hand from the next level on.
    """

    def __init__(self, graph: FrozenGraph, is_native: Callable[[Apply], bool]) -> None:
        self._graph = graph
        self._levels: dict[Variable, int] = {}
        self._loop_levels: dict[Loop, int] = defaultdict(int)
        self._last_levels: dict[Loop | None, int] = defaultdict(int)
        self._roots = {*graph.inputs, *graph.shared}
        self._is_native = is_native
        self._pinned: set[Variable] = set()  # Wanted by something other than a kernel beside them.
        self.symbols: dict[Atom, None] = {}
        checks: dict[Loop | None, list[Size]] = defaultdict(list)
        for check in graph.live.checks:
            checks[graph.loop_of(check.sizes)] += check.sizes
        for x in graph.live.variables:
            op, loop = x.producer, graph.scope(x).loop
            if isinstance(op, Exit):
                inner = op.loop
                self._after(inner, [], [*checks[inner], *inner.settled])
                self._after(inner, self._ends_of(inner), [])
                self._levels[x] = self._loop_levels[inner] + 1
            elif isinstance(op, Final | Stack):
                self._levels[x] = self._after(loop, x.operands[:1], x.sizes)
            elif x.owner is not None:
                level = self._after(loop, graph.awaited(x), graph.sizes_needed(x), x.owner)
                self._levels[x] = level + (
                    not isinstance(op, Entry | Current) and not is_native(x.owner)
                )
            else:
                self._levels[x] = 0
            self._last_levels[loop] = max(self._last_levels[loop], self._levels[x])
        self._after(None, [], checks[None])
        self._postpone()
        self.loops: list[Loop | None] = []  # Of each stage.
        self._numbers: dict[tuple[Loop | None, int], int] = {}
        self._children: dict[tuple[Loop | None, int], list[Loop]] = defaultdict(list)
        for x in graph.live.variables:
            if isinstance(x.producer, Exit):
                inner = x.producer.loop
                self._children[inner.parent, self._loop_levels[inner]].append(inner)
        self._number(None)

    def _postpone(self) -> None:
        """Move work to the level of its first reader, with which it may then fuse.

        A reduction stays with its operand, which is larger than what it gives. A node with several
        results stays where it is, so that they keep one level.
        """
        deadlines: dict[Variable, int] = {}
        earliest = dict(self._levels)
        for x in reversed(self._graph.live.variables):
            movable = x.owner and len(x.owner.outputs) == 1 and self._is_native(x.owner)
            if movable and x not in self._pinned:
                self._levels[x] = deadlines.get(x, self._last_levels[self._graph.scope(x).loop])
            for operand in self._graph.awaited(x):
                deadlines[operand] = min(deadlines.get(operand, self._levels[x]), self._levels[x])
        for x in self._graph.live.variables:
            if isinstance(x.producer, Reduce) and x.owner and self._is_native(x.owner):
                (operand,), scope = x.operands, self._graph.scope
                if scope(operand).loop is scope(x).loop:
                    self._levels[x] = max(earliest[x], self._levels[operand])

    def _ends_of(self, loop: Loop) -> list[Variable]:
        live = self._graph.live
        nexts = [loop.carries[number].next for number in live.carries[loop]]
        stop = [] if loop.stop is None else [loop.stop]
        return [*nexts, *stop, *(stack.operands[1] for stack in live.stacks[loop])]

    def _symbol_level(self, symbol: Atom) -> int:
        x, axis = self._graph.bindings[symbol]
        return self._levels.get(x, 0) + (axis is None and x not in self._roots)

    def _after(
        self,
        loop: Loop | None,
        variables: Iterable[Variable],
        sizes: Iterable[Size],
        consumer: Apply | None = None,
    ) -> int:
        """The first level of `loop` with all these. A loop waits for what it takes from outside."""
        graph = self._graph
        needed = [(x, self._levels[x]) for x in variables]
        fused = consumer is not None and self._is_native(consumer)
        self._pinned.update(x for x, _ in needed if not fused or graph.scope(x).loop is not loop)
        for symbol in symbols_of(sizes):
            self.symbols[symbol] = None
            source = graph.bindings[symbol].variable
            self._pinned.add(source)
            if consumer is None or source.owner is not consumer:
                needed.append((source, self._symbol_level(symbol)))
        first = 0
        for x, level in needed:
            home = graph.scope(x).loop
            self._last_levels[home] = max(self._last_levels[home], level)
            if home is loop:
                first = max(first, level)
            elif loop is not None:
                waiting = loop.outermost_within(home)
                self._loop_levels[waiting] = max(self._loop_levels[waiting], level)
        return first

    def _number(self, loop: Loop | None) -> None:
        for level in range(self._last_levels[loop] + 1):
            self._numbers[loop, level] = len(self.loops)
            self.loops.append(loop)
            for inner in self._children[loop, level]:
                self._number(inner)

    @functools.cached_property
    def symbol_stages(self) -> dict[Atom, int]:
        """Of the symbols that the graph needs, and of all the axes of its roots."""
        bindings = self._graph.bindings
        entry = [s for s, (x, axis) in bindings.items() if not x.owner and axis is not None]
        return {symbol: self.symbol_stage(symbol) for symbol in (*entry, *self.symbols)}

    @property
    def size_values(self) -> dict[Atom, Variable]:
        """The symbols that are the value of a scalar, and not the size of an axis."""
        bindings = ((symbol, self._graph.bindings[symbol]) for symbol in self.symbol_stages)
        return {symbol: x for symbol, (x, axis) in bindings if axis is None}

    def place(self, x: Variable, earlier: int = 0) -> Place:
        loop, predicate = self._graph.scope(x)
        return Place(self._numbers[loop, self._levels[x] - earlier], predicate, loop)

    def symbol_stage(self, symbol: Atom) -> int:
        loop = self._graph.scope(self._graph.bindings[symbol].variable).loop
        return self._numbers[loop, self._symbol_level(symbol)]

    def before(self, loop: Loop) -> Place:
        return Place(
            self._numbers[loop.parent, self._loop_levels[loop]], loop.predicate, loop.parent
        )

    def first(self, loop: Loop) -> int:
        return self._numbers[loop, 0]

    def last(self, loop: Loop | None) -> Place:
        return Place(
            self._numbers[loop, self._last_levels[loop]], loop.predicate if loop else 1, loop
        )
