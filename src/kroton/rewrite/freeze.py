"""Copy a computation into a frozen graph."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from kroton.autodiff.stable import stabilize
from kroton.config import config
from kroton.graph.computation import Computation
from kroton.graph.frozen import Binding, FrozenGraph
from kroton.graph.op import Primitive
from kroton.graph.shared import SharedVariable
from kroton.graph.sizes import Atom
from kroton.graph.variable import Apply, Constant, Variable, constant
from kroton.ops.functions import minimum
from kroton.ops.promotion import cast
from kroton.rewrite.builder import Builder, like, size_variable
from kroton.rewrite.rules import RULES
from kroton.rewrite.sizing import Sizing


def freeze(
    computation: Computation,
    values: Mapping[Variable, Any],
    fixed: Mapping[Variable, Sequence[int]],
    *,
    rewrite: bool,
) -> tuple[FrozenGraph, dict[Atom, int]]:
    """The frozen graph, and the values that its symbols have for `values`. See `Sizing`."""
    targets = [target for target, _ in computation.updates]
    results = [*computation.outputs, *(value for _, value in computation.updates)]
    with config.change(test_values="off"):
        results = stabilize(results) if rewrite else results
        sizing = Sizing([*computation.inputs, *targets], results, values, fixed)
    builder = Builder(RULES if rewrite else None, sizing.numbers)
    copies: dict[Variable, Variable] = {}
    with builder.active():
        for x in sizing.variables:
            if isinstance(x, Constant):
                copies[x] = builder.intern(x)
            elif x.owner is None:
                copies[x] = _like(x, sizing)
            elif x not in copies:
                builder.origin = x.owner.origin
                outputs = _copy(x.owner, copies, sizing, builder)
                copies.update(zip(x.owner.outputs, outputs, strict=True))
        bindings = {
            symbol: Binding(_as_int64(copies[x]) if axis is None else copies[x], axis)
            for symbol, (x, axis) in sizing.bindings.items()
        }
    frozen = [copies[x] for x in results]
    graph = FrozenGraph(
        inputs=[copies[x] for x in computation.inputs],
        outputs=frozen[: len(computation.outputs)],
        shared={copies[x]: x for x in sizing.variables if isinstance(x, SharedVariable)},
        updates=dict(
            zip([copies[x] for x in targets], frozen[len(computation.outputs) :], strict=True)
        ),
        checks=sizing.checks,
        bindings=bindings,
    )
    return graph, sizing.examples


def _like(x: Variable, sizing: Sizing) -> Variable:
    return like(x, [sizing.canonical(size) for size in sizing.sizes[x]])


def _as_int64(x: Variable) -> Variable:
    return cast(minimum(x, constant(2**63 - 1, "uint64")) if x.dtype == "uint64" else x, "int64")


def _copy(
    node: Apply, copies: Mapping[Variable, Variable], sizing: Sizing, builder: Builder
) -> list[Variable]:
    def size(x: Variable) -> Variable:
        return builder.intern(size_variable(sizing.canonical(sizing.value(x))))

    op = node.op
    if isinstance(op, Primitive):
        (out,), tensors = node.outputs, node.inputs[: op.tensors]
        if sizing.is_size(out):
            return [size(out)]
        inputs = [*(copies[x] for x in tensors), *map(size, node.inputs[len(tensors) :])]
        if out not in sizing.measured:
            return [builder.apply(op, inputs)]
    else:
        inputs = [copies[x] for x in node.inputs]
    return builder.apply_on_host(op, inputs, [_like(x, sizing) for x in node.outputs])
