"""Batches of operations that wrap a graph, and may have derivatives of their own.

Takes such a node, and which of its operands are mapped. Gives one node for the batch, whose
derivatives are batches of the example's own.

    call(x), for x in xs    ->    Mapped(call)(xs)
"""

from __future__ import annotations

from collections.abc import Sequence

from kroton.core.op import Primitive, internal_graph
from kroton.core.variable import Apply, Variable
from kroton.ops.broadcast import Sum
from kroton.ops.cloning import Cloner
from kroton.transforms.autodiff.absent import Derivative, is_discrete
from kroton.transforms.autodiff.forward import Tangents, own_jvp, push_forward
from kroton.transforms.autodiff.tape import TapeEntry, connections, node_vjp, own_vjp
from kroton.transforms.control.batching.graphs import (
    Batcher,
    Given,
    as_operand,
    batch_within,
    example_of,
    loop,
    root_for,
    size_among,
    without_rule,
)
from kroton.transforms.control.batching.operands import NeedsLoop, Operand
from kroton.transforms.control.call import OpFromGraph
from kroton.transforms.control.replay import is_tensor, row_like
from kroton.transforms.control.tracing import placeholder_like


class Mapped(OpFromGraph):
    """A batch of the node `example`, whose derivatives are batches of that node's own.

    `values` compute the node's results from its operands, by simpler operations.
    """

    def __init__(self, example: Apply, values: Sequence[Variable], mapped: Sequence[bool]) -> None:
        self.example, self.mapped = example, list(mapped)
        roots = list(map(root_for, example.inputs, mapped))
        size = size_among(roots)
        results = batch_within(values, dict(zip(example.inputs, roots, strict=True)), size)
        # Even a value that the examples share has a cotangent for each.
        outputs = [
            x.stretched(size) if is_tensor(y) and not is_discrete(y) else x.value
            for x, y in zip(results, values, strict=True)
        ]
        inputs, pattern = [x.value for x in roots], connections(example)
        super().__init__(inputs, outputs, connection_pattern=pattern, name=f"vmap({example.op})")

    @property
    def has_own_derivatives(self) -> bool:
        return True

    def of_all(self, node: Apply, terms: Sequence[Derivative], seeds: Given) -> list[Derivative]:
        """Derivatives of the example, as those of the whole batch at `node`."""
        operands = list(map(Operand, node.inputs, self.mapped))
        given = {**dict(zip(self.example.inputs, operands, strict=True)), **seeds}
        real, size = [x for x in terms if isinstance(x, Variable)], size_among(operands)
        try:
            results = batch_within(real, given, size)
        except NeedsLoop:
            results = loop(real, given, size)
        found = iter([x.stretched(size) for x in results])
        return [next(found) if isinstance(x, Variable) else x for x in terms]


@own_vjp.register(Mapped)
def _mapped_vjp(op: Mapped, entry: TapeEntry, cotangents: Sequence[Derivative]) -> list[Derivative]:
    rows = {g: row_like(g) for g in cotangents if isinstance(g, Variable)}
    with internal_graph():
        given = [rows[g] if isinstance(g, Variable) else g for g in cotangents]
        terms = node_vjp(TapeEntry(op.example, entry.connected), given)
    terms = op.of_all(entry.node, terms, {row: Operand(g, True) for g, row in rows.items()})
    return [
        Sum((0,))(term) if isinstance(term, Variable) and not mapped else term
        for term, mapped in zip(terms, op.mapped, strict=True)
    ]


@own_jvp.register(Mapped)
def _mapped_jvp(op: Mapped, entry: TapeEntry, tangents: Tangents) -> list[Derivative]:
    sources, seeds = {}, {}
    for x, tangent, mapped in zip(op.example.inputs, tangents, op.mapped, strict=True):
        if tangent is not None:
            sources[x] = row_like(tangent) if mapped else placeholder_like(tangent)
            seeds[sources[x]] = Operand(tangent, mapped)
    with internal_graph():
        terms = push_forward(sources, op.example.outputs)
    return op.of_all(entry.node, terms, seeds)


def _mapped(example: Apply, values: Sequence[Variable], operands: list[Operand]) -> list[Operand]:
    op = Mapped(example, values, [x.mapped for x in operands])
    results = op(*(x.value for x in operands), return_list=True)
    return list(map(as_operand, results, example.outputs))


@without_rule.register
def _call(op: OpFromGraph, batcher: Batcher, node: Apply, operands: list[Operand]) -> list[Operand]:
    if not op.has_own_derivatives:
        given = dict(zip(op.inner_inputs, operands, strict=True))
        return batch_within(op.inner_outputs, given, batcher.size)
    example, cloner = example_of(node), Cloner()
    for inner, x in zip(op.inner_inputs, example.inputs, strict=True):
        cloner.replace(inner, x)
    return _mapped(example, cloner.copy(op.inner_outputs), operands)


@without_rule.register
def _expanded(
    op: Primitive, batcher: Batcher, node: Apply, operands: list[Operand]
) -> list[Operand]:
    example = example_of(node)
    value = op.expand(*example.inputs)
    if value is None:
        return without_rule.dispatch(object)(op, batcher, node, operands)
    return _mapped(example, op.listed(value), operands)
