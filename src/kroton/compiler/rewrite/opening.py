"""Copy the bodies of loops and calls into the graph around them, so that one pass sees it all.

Takes the results of a graph. Gives results in which calls are inlined, and each loop that can run
natively is ordinary nodes between a `Begin` and an `End`.

    Scan(h -> h * 2)(n, a)    ->    t = Begin(n); h = Carried(t, a); End(t, h, h * 2)
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from kroton.core.op import Opaque
from kroton.core.scopes import Loop
from kroton.core.traversal import ancestors, are_same
from kroton.core.types import TensorType
from kroton.core.variable import Apply, Variable, attributed_to, new_tensor
from kroton.ops import functions
from kroton.ops.branch import IfElse
from kroton.ops.cloning import blank_like, copy_node
from kroton.ops.loop import Row
from kroton.ops.views import Identity, with_pattern
from kroton.transforms.control.call import OpFromGraph, expansion_of
from kroton.transforms.control.scan_op import Scan

_KEEPS_SHAPE = Identity(
    agreeing="shape",
    action="carry a loop's state between",
    problem="is {} before a step and {} after it\nA state must keep its shape.",
)


class _LoopPart(Opaque):
    """A part of an open loop, which freezing turns into the boundaries of `core/scopes.py`."""

    only_copies = True


@dataclass(eq=False)
class Begin(_LoopPart):
    """`Begin(loop)(count, *operands)` is the position of the current step.

    Listing the loop's operands keeps them outside it, even if only a branch of its body reads them.
    """

    loop: Loop
    verb = "loop"


@dataclass(eq=False)
class Carried(_LoopPart):
    """`Carried(loop, number)(position, init)` is a carry as a step finds it."""

    loop: Loop
    number: int


class EndOperands(NamedTuple):
    """`stop` has one item if the loop can stop early, and otherwise none."""

    currents: Sequence[Any]
    nexts: Sequence[Any]
    stop: Sequence[Any]
    ys: Sequence[Any]


@dataclass(eq=False)
class End(_LoopPart):
    """From (position, *currents, *nexts, the stop if any, *ys) to (*finals, steps, *stacks)."""

    loop: Loop
    carries: int

    def parts(self, items: Sequence[Any]) -> EndOperands:
        nexts, stop = 1 + self.carries, 1 + 2 * self.carries
        ys = stop + self.loop.stops
        return EndOperands(items[1:nexts], items[nexts:stop], items[stop:ys], items[ys:])


def _is_tensor(x: Variable) -> bool:
    return isinstance(x.type, TensorType)


def _fitted(x: Variable, like: Variable) -> Variable:
    return with_pattern(x, like.broadcastable) if _is_tensor(x) else x


def _can_open(op: Scan, dtypes: Collection[str]) -> bool:
    """Other dtypes live in Python, so a loop that carries or stacks them runs there."""
    kept = [*filter(_is_tensor, op.body.carries), *op.ys]
    return all(_is_tensor(x) and x.dtype in dtypes for x in kept)


def _chosen_natively(then: Variable, otherwise: Variable, condition: Variable) -> Variable:
    """A choice between complex values that live in Python, where it would need both sides."""

    def chosen(part: Callable[[Variable], Variable]) -> Variable:
        return IfElse()(part(then), part(otherwise), condition)

    return functions.complex(chosen(functions.real), chosen(functions.imag))


class _Opener:
    def __init__(self, dtypes: Collection[str], expand: bool) -> None:
        self._dtypes, self._expand = dtypes, expand
        self._open: dict[Any, tuple[Apply, dict[Variable, Variable]]] = {}

    def copy(
        self, outputs: Sequence[Variable], copies: dict[Variable, Variable], loop: Loop | None
    ) -> list[Variable]:
        for x in ancestors(outputs, copies):
            node = x.owner
            if x in copies or node is None:
                copies.setdefault(x, x)
                continue
            op, inputs = node.op, [copies[operand] for operand in node.inputs]
            if self._expand and node.primitive.expands_to_loops:
                op = expansion_of(node)
            if isinstance(op, Scan) and _can_open(op, self._dtypes):
                results = self._scan(node, op, inputs, loop)
            elif isinstance(op, OpFromGraph):
                given = {a: _fitted(b, a) for a, b in zip(op.inner_inputs, inputs, strict=True)}
                inner = self.copy(op.inner_outputs, given, loop)
                results = list(map(_fitted, inner, node.outputs))
            elif isinstance(op, IfElse) and x.dtype not in self._dtypes:
                with attributed_to(node.origin):
                    results = [_fitted(_chosen_natively(*inputs), x)]
            else:
                results = node.outputs if are_same(inputs, node.inputs) else copy_node(node, inputs)
            for old, new in zip(node.outputs, results, strict=True):
                copies.setdefault(old, new)
        return [copies[x] for x in outputs]

    def _scan(
        self, node: Apply, op: Scan, inputs: list[Variable], parent: Loop | None
    ) -> list[Variable]:
        key = (op.body, op.reverse, parent, *inputs)
        if key not in self._open:
            with attributed_to(node.origin):
                self._open[key] = self._begin(node, op, inputs, parent)
        end, copies = self._open[key]
        count = len(op.body.carries)
        nexts = dict(zip(op.body.nexts, end.op.parts(end.inputs).nexts, strict=True))
        ys = self.copy(op.ys, copies, end.op.loop)
        stacks = [blank_like(stack) for stack in node.outputs[count:-1]]
        for inner, y, stack in zip(op.ys, ys, stacks, strict=True):
            stack.owner, stack.index = end, len(end.outputs)
            end.inputs.append(nexts.get(inner, y))
            end.outputs.append(stack)
        return [*end.outputs[:count], *stacks, end.outputs[count]]

    def _begin(
        self, node: Apply, op: Scan, inputs: list[Variable], parent: Loop | None
    ) -> tuple[Apply, dict[Variable, Variable]]:
        body, (count, *rest) = op.body, inputs
        loop = Loop(parent, op.reverse, body.stop is not None, node.origin)
        (position,) = Apply(Begin(loop), inputs, [new_tensor("int64", ())]).outputs
        operands, copies = iter(rest), {}
        for number, carry in enumerate(body.carries):
            init = _fitted(next(operands), carry)
            copies[carry] = blank_like(carry)
            Apply(Carried(loop, number), [position, init], [copies[carry]])
        for row in body.rows:
            copies[row] = _fitted(Row()(next(operands), position, count), row)
        copies.update({const: _fitted(next(operands), const) for const in body.consts})
        currents = [copies[carry] for carry in body.carries]
        nexts = [
            _KEEPS_SHAPE(following, current) if _is_tensor(current) else following
            for current, following in zip(
                currents, self.copy(body.nexts, copies, loop), strict=True
            )
        ]
        stop = [] if body.stop is None else self.copy([body.stop], copies, loop)
        outputs = [blank_like(x) for x in (*node.outputs[: len(currents)], node.outputs[-1])]
        end = Apply(End(loop, len(currents)), [position, *currents, *nexts, *stop], outputs)
        return end, copies


def open_bodies(
    outputs: Sequence[Variable], dtypes: Collection[str], *, expand: bool
) -> list[Variable]:
    """The same values, with each call inlined and each set of twin scans as one open loop.

    `dtypes` are those that the target keeps in its buffers. With `expand`, a primitive that
    `expands_to_loops` is taken as a call of its expansion.
    """
    return _Opener(dtypes, expand).copy(outputs, {}, None)
