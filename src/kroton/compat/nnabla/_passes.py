"""What `forward` and `backward` run, keep and clear. A graph is walked only after it changes."""

from __future__ import annotations

import functools
import heapq
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

from kroton.extend.graph import postorder

from ._graphs import filled
from ._modes import modes
from ._plans import Fused, Step, run_alone
from ._storage import Buffer
from .callback import after_clearing, after_function, before_function

# The classes of the graph's nodes run passes, and so are built on this module.
Function: TypeAlias = Any
Variable: TypeAlias = Any


class Unit(NamedTuple):
    """One function's part in a pass: steps, then any Python, then buffers to clear."""

    function: Function
    steps: list[Step]
    python: Callable[[], None] | None
    dying: list[Buffer]


def perform(steps: Iterable[Step], python: Callable[[], None] | None) -> None:
    for step in steps:
        run_alone(step)
    if python:
        python()


def _clear(buffers: Iterable[Buffer]) -> None:
    for buffer in buffers:
        if not (buffer.cleared or buffer.pinned):
            buffer.clear(discarded=True)


class Pass:
    """A graph that was built in auto-forward mode may never recur, so it is `dynamic`.

    Its pass runs on the plans of single functions, and is compiled only if it is run again.
    """

    def __init__(self, units: list[Unit], dynamic: bool = False) -> None:
        self.units, self.edits, self.dynamic = units, modes.edits, dynamic

    @functools.cached_property
    def stages(self) -> list[Callable[[], None]]:
        stages: list[Callable[[], None]] = []
        steps: list[Step] = []
        dying: list[Buffer] = []
        for unit in self.units:
            steps += unit.steps
            if unit.python or unit is self.units[-1]:
                dropped = dying if unit.python else dying + unit.dying
                if len(steps) == 1:
                    stages.append(functools.partial(run_alone, steps[0]))
                elif steps:
                    stages.append(Fused(steps, dropped))
                stages += [unit.python] if unit.python else []
                stages.append(functools.partial(_clear, dying + unit.dying))
                steps, dying = [], []
            else:
                dying += unit.dying
        return stages

    def run(self, pre_hook: Any, post_hook: Any) -> None:
        if pre_hook or post_hook or before_function or after_function or after_clearing:
            before = [*before_function.values(), *filter(None, [pre_hook])]
            after = [*filter(None, [post_hook]), *after_function.values()]
        elif self.dynamic:
            before = after = []
            self.dynamic = False
        else:
            for stage in self.stages:
                stage()
            return
        for function, steps, python, dying in self.units:
            for hook in before:
                hook(function)
            perform(steps, python)
            for hook in after:
                hook(function)
            _clear(dying)
            for hook in after_clearing.values():
                hook(function)


def parents(function: Function) -> list[Function]:
    return [x._parent for x in function._inputs if x._parent]


def differentiable_parents(function: Function) -> list[Function]:
    return [
        x._parent for x in function._inputs if x._parent and x.need_grad and x._parent.need_grad
    ]


def backward_order(roots: Iterable[Function]) -> list[Function]:
    """The functions that a gradient passes through, the deepest first, then as they are found."""
    found = dict.fromkeys(roots)
    for function in postorder(found, differentiable_parents):  # Rewiring may have changed depths.
        for x in function._inputs:
            if x._parent and x._parent._depth >= function._depth:
                function._depth = x._parent._depth + 1
    order, waiting = [], sorted((-function._depth, i, function) for i, function in enumerate(found))
    while waiting:
        order.append(heapq.heappop(waiting)[2])
        for parent in differentiable_parents(order[-1]):
            if parent not in found:
                heapq.heappush(waiting, (-parent._depth, len(found), parent))
                found[parent] = None
    return order


class Forward(Pass):
    def __init__(self, roots: Sequence[Variable], clear_all: bool, clear_unneeded: bool) -> None:
        order = postorder([y._parent for y in roots if y._parent], parents)
        for function in order:
            function._refresh()
            function._watch()
        members, units = set(order), []
        kept = {y._cell.data._buffer for y in roots}
        needed: set[Buffer] = set()
        last_use: dict[Buffer, tuple[list[Buffer], bool]] = {}
        for y in roots:
            y._watched = True
        for function in order:
            saving = function.need_grad and not clear_all
            steps, python = function._forward(saving)
            unit = Unit(function, steps, python, [])
            units.append(unit)
            if not saving:
                unit.dying.extend(function._stale_statistics())
            elif clear_unneeded:
                needed.update(function._kept_for_backward())
            for x in function._inputs:
                buffer = x._cell.data._buffer
                if x._parent is None or x._persistent or function._keeps_inputs:
                    kept.add(buffer)
                elif clear_all or clear_unneeded or x._recompute:
                    last_use[buffer] = unit.dying, clear_all or x._recompute
                    if not members.issuperset(x.function_references):
                        kept.add(buffer)
        for buffer, (dying, regardless) in last_use.items():
            if buffer not in kept and (regardless or buffer not in needed):
                dying.append(buffer)
        self.drawing = [function for function in order if function._key is not None]
        super().__init__(units)

    def run(self, pre_hook: Any, post_hook: Any) -> None:
        for function in self.drawing:
            function._draw()
        super().run(pre_hook, post_hook)


class Backward(Pass):
    """The gradient of an inner variable is replaced at its first visit; others are added to."""

    def __init__(self, root: Variable, clear: bool) -> None:
        top = root._parent
        assert top is not None
        order = backward_order([top]) if top.need_grad else []
        root._watched = True
        units, seen = [], {root._cell}
        kept = {root._cell.data._buffer, root._cell.grad._buffer}
        for function in order:
            function._watch()
            blank = [cell for cell in function._cells if cell not in seen]
            steps = [Step(filled(c.data.shape, 0), (), [c.grad._buffer], (False,)) for c in blank]
            wanted, adds = [], []
            for x in function._inputs:
                cell = x._cell
                wanted.append(x.need_grad)
                adds.append(x._parent is None or cell in seen)
                if x._parent is not None and wanted[-1]:
                    seen.add(cell)
                if clear and (x._parent is None or x._persistent or function._prohibits_clearing):
                    kept.update((cell.data._buffer, cell.grad._buffer))
            own, python = function._backward(tuple(wanted), adds)
            units.append(Unit(function, steps + own, python, []))
            kept.update(cell.data._buffer for cell in blank)
        for unit in units if clear else ():
            function = unit.function
            buffers = [cell.grad._buffer for cell in function._cells]
            if not function._is_view:
                buffers += [cell.data._buffer for cell in function._cells]
            unit.dying.extend(buffer for buffer in buffers if buffer not in kept)
        self.order = order
        self.needed = [buffer for unit in units for buffer in unit.function._read_by(unit.steps)]
        super().__init__(units, top._ran_at_once)

    def run(self, pre_hook: Any, post_hook: Any) -> None:
        if any([buffer.cleared for buffer in self.needed]):  # noqa: C419
            self._restore()
        super().run(pre_hook, post_hook)

    def _restore(self) -> None:
        """Compute again what was cleared, as the `recompute` flag asks."""
        lost = {buffer for buffer in self.needed if buffer.cleared}
        order, again = postorder(self.order[:1], parents), []
        for function in reversed(order):
            if not lost.isdisjoint(function._products()):
                again.append(function)
                lost.update(b for x in function._inputs if (b := x._cell.data._buffer).cleared)
        for function in reversed(again):
            function._recompute()
