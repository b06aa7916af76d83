"""The export of a `Map` that has no rule of its own, from the expression for one element.

Every position becomes a tensor of positions, and every read a gather:

    out[i] = x[(i - 1) % n]    ->    Gather(x, (Range(n) - 1) % n)
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kroton.core import sizes as sz
from kroton.core.kernel.expr import Expr, Index
from kroton.core.traversal import postorder
from kroton.core.variable import Variable, new_tensor
from kroton.io.onnx.elementwise import elementwise
from kroton.io.onnx.graph import Builder, Value
from kroton.io.onnx.rules import Sizes, widened
from kroton.ops.lowering import At, Map


class _Reader:
    """A read is an expression of its position in C order, and of its mask if it has one."""

    def __init__(self, operands: Sequence[Any]) -> None:
        self._numbers = {x: number for number, x in enumerate(operands) if isinstance(x, Variable)}

    def read(self, x: Variable, at: At, mask: Expr | None = None) -> Expr:
        position = Index()
        for index, size in zip(at, x.sizes, strict=True):
            position = position if size == 1 else position * size + index
        return Expr("read", x.dtype, (position.value, *([mask] if mask else [])), self._numbers[x])


def _gathered(x: Value, position: Value, mask: Value | None = None) -> Value:
    count = sz.product(x.sizes)
    flat = widened(x).reshape([count])
    if mask is None:
        return flat.apply("Gather", position)
    return flat.pad([(0, 1)]).apply("Gather", mask.where(position, x.builder.size(count)))


def write_expressions(
    g: Builder, roots: Sequence[Expr], sizes: Sizes, leaf: Callable[..., Value | None]
) -> list[Value] | None:
    """Tensors of these sizes, or None if an expression has a function that ONNX lacks.

    `leaf(expr, values)` gives an index or a read, from the values that are written so far.
    """
    values: dict[Expr, Value] = {}

    def written(expr: Expr, args: Sequence[Value]) -> Value | None:
        match expr.op:
            case "constant":
                return g.literal(np.array(expr.number), g.stored(expr.dtype)).expand(sizes)
            case "index" | "read":
                return leaf(expr, values)
            case "cast":
                return args[0]
            case "quotient":
                return elementwise("floor_divide", sizes, *args)
        return elementwise(expr.op, sizes, *args)

    for expr in postorder(roots, lambda expr: expr.children):
        value = written(expr, [values[arg] for arg in expr.args])
        if value is None:
            return None
        values[expr] = Value(g, value.cast(g.stored(expr.dtype)).wire, sizes)
    return [values[root] for root in roots]


def write_elements(
    g: Builder, op: Map, out: Variable, sizes: Sizes, *arguments: Any
) -> Value | None:
    """None if the expression has a function that ONNX lacks."""
    operands = [new_tensor(x.dtype, x.sizes) if isinstance(x, Value) else x for x in arguments]
    at = [Index.of(axis) for axis in range(len(sizes))]
    element = op.element(_Reader(operands), at, new_tensor(g.stored(out.dtype), sizes), *operands)
    # Every value has the result's shape, so an empty result reads nothing.
    positions = [
        g.count(size).along("Unsqueeze", range(1, len(sizes) - axis)).expand(sizes)
        for axis, size in enumerate(sizes)
    ]

    def leaf(expr: Expr, values: dict[Expr, Value]) -> Value:
        if expr.op == "read":
            return _gathered(arguments[expr.payload], *map(values.__getitem__, expr.args))
        terms = [
            (positions[term] if isinstance(term, int) else values[term]) * g.size(stride)
            for term, stride in expr.payload.terms
        ]
        return functools.reduce(operator.add, terms, g.size(expr.payload.offset).expand(sizes))

    results = write_expressions(g, [element], sizes, leaf)
    return results[0] if results else None
