"""Going back over the steps of a loop, with the values that each step saw.

Takes a loop's node. Gives a copy of its step in a loop that runs backwards, whose carries are rows
of what the forward loop saved.

    for t: h = f(h, xs[t])    ->    for t reversed: f(hs[t], xs[t])
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from kroton.core.op import Opaque, internal_graph
from kroton.core.traversal import toposort
from kroton.core.types import OpaqueType, TensorType, Type
from kroton.core.variable import Apply, Constant, Variable, constant, new_tensor
from kroton.ops.broadcast import filled_like
from kroton.ops.cloning import Cloner
from kroton.ops.functions import equal, minimum, where
from kroton.ops.slicing import SPAN, WHOLE, SliceUpdate, spans
from kroton.ops.views import Dim, Identity, with_pattern
from kroton.transforms.autodiff.tape import connections
from kroton.transforms.control.body import Body
from kroton.transforms.control.scan_op import Scan
from kroton.transforms.control.tracing import placeholder_like

_TAPE = OpaqueType(tuple)


@dataclass(frozen=True)
class Push(Opaque):
    """`Push()(tape, *objects)` is a longer tape: a linked list, for what cannot be stacked."""

    def make_node(self, *inputs: Variable) -> Apply:
        return Apply(self, inputs, [_TAPE()])

    def reference(self, *values: Any) -> list[Any]:
        return [values]


@dataclass(frozen=True)
class Pop(Opaque):
    """`Pop(types)(tape)` gives the operands of the `Push` that made the tape."""

    types: tuple[Type, ...]

    def make_node(self, tape: Variable) -> Apply:
        return Apply(self, [tape], [_TAPE(), *(kind() for kind in self.types)])

    def reference(self, tape: tuple[Any, ...]) -> list[Any]:
        return list(tape)


def is_tensor(x: Variable) -> bool:
    return isinstance(x.type, TensorType)


def row_like(xs: Variable) -> Variable:
    return new_tensor(xs.dtype, xs.sizes[1:], dialect=xs.dialect)


def _drawn_from(opaque: list[Variable], results: list[Variable]) -> list[Variable] | None:
    """The tensors made from opaque states; None if a derivative may have to pass through one."""
    unsaved, drawn = set(opaque), []
    for node in toposort(results) if opaque else ():
        if unsaved.isdisjoint(node.inputs):
            continue
        rows = zip(node.inputs, connections(node), strict=True)
        if isinstance(node.op, Scan) or any(any(row) for x, row in rows if is_tensor(x)):
            return None
        drawn += [y for y in node.outputs if is_tensor(y)]
        unsaved.update(y for y in node.outputs if not is_tensor(y))
    return drawn


def _has_rows(xs: Variable, n: Variable) -> bool:
    """Whether the way in which `xs` was built shows that it has exactly `n` rows."""
    op = xs.producer
    if isinstance(op, Scan) and op.body.stop is None and xs.operands[0] is n:
        return xs.index is not None and xs.index >= len(op.body.carries)
    if isinstance(op, Identity) and op.agreeing == "sizes" and xs.operands[1] is n:
        return _has_rows(xs.operands[0], xs.operands[2])
    return n.producer == Dim(0) and n.operands[0] is xs


class Replay:
    """A copy of a loop's step (`carries`, `rows`, `consts`, `nexts`, `ys`) to run backwards.

    The states before each step come from a twin of the loop. Opaque states cannot be stacked, so
    the twin saves the draws made from them; failing that, it keeps them on a tape.
    """

    def __init__(self, node: Apply) -> None:
        op: Scan = node.op
        body = op.body
        n, inits, xs, self._values = op.split_inputs(node.inputs)
        self._op, self._steps = op, n
        if body.stop is not None:  # The bound may be too large to make room for.
            self._steps = op.split_outputs(node.outputs).steps
            body = replace(body, stop=None)
        self._count = self._steps
        self._start: Variable = constant(0, "int64")
        if op.truncate is not None:
            self._count = minimum(self._steps, op.truncate)
            self._start = self._start if op.reverse else self._steps - self._count

        opaque = [x for x in body.carries if not is_tensor(x)]
        drawn = _drawn_from(opaque, [*filter(is_tensor, body.nexts), *op.ys])
        saved = [*filter(is_tensor, body.carries), *(drawn or ())]
        cloner, recorder = Cloner(), body
        if drawn is None:
            tape = _TAPE("tape")
            with internal_graph():
                longer = Push()(tape, *opaque)
            recorder = replace(body, carries=[*body.carries, tape], nexts=[*body.nexts, longer])
            inits = [*inits, Constant(_TAPE, ())]
        twin = Scan(recorder, [*op.ys, *saved], op.reverse)
        finals, stacks, _ = twin.run(self._steps, *inits, *xs, *self._values)

        self._sequences: dict[Variable, Variable] = {}
        self._tapes: list[tuple[Variable, Variable, Variable]] = []
        for x, sequence in zip([*saved, *body.rows], [*stacks[len(op.ys) :], *xs], strict=True):
            cloner.replace(x, placeholder_like(x))
            self._sequences[cloner.copies[x]] = self._window(sequence)
        for x in [*opaque, *body.consts]:
            cloner.replace(x, placeholder_like(x))
        with internal_graph():
            if drawn is None:
                tape = _TAPE("tape")
                shorter, *states = Pop(tuple(x.type for x in opaque))(tape)
                for x, state in zip(opaque, states, strict=True):
                    cloner.replace(x, state)
                self._tapes.append((tape, finals[-1], shorter))
            self.carries, self.rows, self.consts, self.nexts, self.ys = map(
                cloner.copy, (body.carries, body.rows, body.consts, body.nexts, op.ys)
            )

    def _window(self, xs: Variable) -> Variable:
        return xs if self._op.truncate is None else spans(xs, {0: (self._start, self._count)})

    def feed(self, xs: Variable) -> Variable:
        """The placeholder of a row of `xs`, which is aligned with the loop's stacks."""
        row = row_like(xs)
        self._sequences[row] = self._window(xs)
        return row

    def backwards(
        self, states: Sequence[tuple[Variable, Variable, Variable]], ys: list[Variable]
    ) -> tuple[list[Variable], list[Variable]]:
        """The last values of `states`, each a placeholder, first and next value, and the stacks."""
        carried = [*states, *self._tapes]
        carries, firsts, nexts = ([state[i] for state in carried] for i in range(3))
        with internal_graph():
            nexts = [
                with_pattern(x, carry.broadcastable) if is_tensor(x) else x
                for x, carry in zip(nexts, carries, strict=True)
            ]
        op = Scan(
            Body(carries, list(self._sequences), self.consts, nexts), ys, not self._op.reverse
        )
        finals, stacks, _ = op.run(self._count, *firsts, *self._sequences.values(), *self._values)
        return finals[: len(states)], stacks

    def at_start(self, g: Variable) -> Variable:
        """A carried cotangent, or zeros if truncation kept it from reaching the first step."""
        return g if self._op.truncate is None else where(equal(self._count, self._steps), g, 0)

    def over_all_rows(self, g: Variable, xs: Variable) -> Variable:
        """The cotangents of the rows of `xs` that were revisited, with zeros for the rest."""
        if _has_rows(xs, self._count):
            return g
        write = SliceUpdate((SPAN, *[WHOLE] * (xs.ndim - 1)), accumulate=True)
        return write(filled_like(xs, 0, g.dtype), g, self._start, self._count)
