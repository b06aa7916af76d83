"""Forward mode. A primitive that has no `jvp` and is not `linear` gets it from its VJP.

Takes tangents for some variables. Gives the tangents of variables that are computed from them, as
more graph.

    y = sin(x), with the tangent v for x    ->    v * cos(x)
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from kroton.core.dialect import NATIVE, in_dialect
from kroton.core.dtypes import COMPLEXES
from kroton.core.trees import flatten
from kroton.core.types import TensorType
from kroton.core.variable import Apply, Variable, attributed_to
from kroton.errors import NullGradientError, UnsupportedError
from kroton.ops.broadcast import broadcast_like, filled_like
from kroton.ops.cloning import require_variables
from kroton.ops.elemwise import Elemwise
from kroton.ops.functions import where
from kroton.ops.promotion import exact
from kroton.transforms.autodiff.absent import (
    ZERO,
    Derivative,
    NullType,
    classified,
    is_discrete,
    zeros_for,
)
from kroton.transforms.autodiff.markers import DisconnectedGrad
from kroton.transforms.autodiff.reverse import backpropagate
from kroton.transforms.autodiff.tape import (
    Disconnection,
    TapeEntry,
    accepted,
    active_nodes,
    added,
    fitted,
    node_vjp,
    null_at,
    strongest,
    with_type_of,
)

Tangents = Sequence[Variable | None]


def _linear(node: Apply, tangents: Tangents) -> list[Variable]:
    operands = [
        x if is_discrete(x) else filled_like(x, 0) if tangent is None else tangent
        for x, tangent in zip(node.inputs, tangents, strict=True)
    ]
    results = node.op(*operands)
    return results if len(node.outputs) > 1 else [results]


def _elementwise(node: Apply, tangents: Tangents) -> Derivative:
    (out,) = node.outputs
    total: Derivative
    if node.op == where:
        chosen = [0 if tangent is None else tangent for tangent in tangents[1:]]
        moves = any(tangent is not None for tangent in tangents[1:])
        total = where(node.inputs[0], *chosen) if moves else ZERO
    else:
        terms = [
            node.op.pullback(tangent, out, *node.inputs)[position]
            for position, tangent in enumerate(tangents)
            if tangent is not None
        ]
        total = added([classified(term) for term in terms if term is not None])
    if isinstance(total, Variable) and total.broadcastable != out.broadcastable:
        return broadcast_like(total, out)
    return total


def transposed_vjp(entry: TapeEntry, tangents: Tangents) -> list[Derivative]:
    """A node's VJP is linear in its cotangents, and its own VJP for them is the node's JVP."""
    node = entry.node
    # Only the shape of a probe can be left in the result, and that is the output's own.
    probes = {
        y: DisconnectedGrad()(y)
        for y in node.outputs
        if isinstance(y.type, TensorType) and not is_discrete(y)
    }
    terms = node_vjp(entry, [probes.get(y) for y in node.outputs])
    moving = [(term, t) for term, t in zip(terms, tangents, strict=True) if t is not None]
    kind = strongest([term for term, _ in moving])
    if not isinstance(kind, Variable):
        return [kind] * len(node.outputs)
    seeds = [(term, fitted(t, term)) for term, t in moving if isinstance(term, Variable)]
    wrt = list(probes.values())
    results = backpropagate(seeds, wrt, {*node.inputs, *node.outputs, *wrt}, stable=False)
    by_output = dict(zip(probes, results, strict=True))
    return [by_output.get(y) for y in node.outputs]


def _primitive_jvp(entry: TapeEntry, tangents: Tangents) -> Sequence[Derivative]:
    node, op = entry.node, entry.node.op
    if hasattr(op, "jvp"):
        out = node.outputs if op.multiple_results else node.outputs[0]
        terms = op.listed(op.jvp(list(tangents), out, *node.inputs))
        return [None if term is None else classified(term) for term in terms]
    variables = node.inputs + node.outputs
    if isinstance(op, Elemwise) and not any(x.dtype in COMPLEXES for x in variables):
        return [_elementwise(node, tangents)]
    return _linear(node, tangents) if op.linear else transposed_vjp(entry, tangents)


@functools.singledispatch
def own_jvp(op: Any, entry: TapeEntry, tangents: Tangents) -> list[Derivative]:
    """The tangents of a node's outputs. A primitive that holds a graph registers a rule."""
    node = entry.node
    with attributed_to(node.origin):
        try:
            pushed = zip(_primitive_jvp(entry, tangents), node.outputs, strict=True)
        except UnsupportedError as error:
            return [null_at(node, error)] * len(node.outputs)
        return [fitted(t, y) if isinstance(t, Variable) else t for t, y in pushed]


def _push(entry: TapeEntry, arrived: Sequence[Derivative]) -> list[Derivative]:
    node, connected = entry
    kinds: list[Derivative] = []
    for index, y in enumerate(node.outputs):
        kind = strongest([t for t, row in zip(arrived, connected, strict=True) if row[index]])
        kinds.append(ZERO if kind is not None and is_discrete(y) else kind)
    if not any(isinstance(kind, Variable) for kind in kinds):
        return kinds
    pairs = zip(arrived, connected, strict=True)
    tangents = [t if isinstance(t, Variable) and any(row) else None for t, row in pairs]
    found = zip(own_jvp(node.primitive, entry, tangents), kinds, strict=True)
    return [term if isinstance(kind, Variable) else kind for term, kind in found]


@in_dialect(NATIVE)  # The rules of derivatives are written for it.
def push_forward(
    sources: Mapping[Variable, Derivative], outputs: Sequence[Variable]
) -> list[Derivative]:
    """The tangents of `outputs`, given those of `sources`."""
    tangents = dict(sources)
    for entry in active_nodes(sources, outputs):
        pushed = _push(entry, [tangents.get(x) for x in entry.node.inputs])
        for y, term in zip(entry.node.outputs, pushed, strict=True):
            tangents[y] = added([tangents[y], term]) if y in tangents else term
    return [tangents.get(y) for y in outputs]


def Rop(
    f: Any,
    wrt: Any,
    eval_points: Any,
    *,
    disconnected_outputs: str = "raise",
    return_disconnected: str = "zero",
) -> Any:
    """The product of the Jacobian of `f` with `eval_points`, which are nested like `wrt`.

    This is how fast `f` changes as `wrt` moves along the points, and it has the nesting of `f`.
    The options are those of `grad`, for the items of `f` that depend on nothing in `wrt`.

    >>> x, v = kt.vector("x"), kt.vector("v")
    >>> curvature = kt.Rop(kt.grad((x**3).sum(), x), x, v)
    >>> curvature.eval({x: [1, 2], v: [1, 10]})
    array([  6., 120.], dtype=float32)
    """
    disconnection = Disconnection("disconnected_outputs", disconnected_outputs, return_disconnected)
    (outputs, returns), (sources, structure) = flatten(f), flatten(wrt)
    require_variables(outputs, "the items of f")
    require_variables(sources, "the items of wrt")
    tangents: dict[Variable, Derivative] = {}
    points = structure.leaves_of(eval_points, "eval_points")
    for x, point in zip(map(exact, sources), points, strict=True):
        tangents[x] = added([tangents.get(x), accepted(point, x, "the point")])
    results = []
    for y, tangent in zip(outputs, push_forward(tangents, outputs), strict=True):
        if isinstance(tangent, NullType):
            raise NullGradientError(f"{y!r} has no derivative: {tangent.why_null}")
        if tangent is None:
            results.append(disconnection.result(y, f"{y!r} depends on nothing in wrt"))
        else:
            results.append(with_type_of(zeros_for(y) if tangent is ZERO else tangent, y))
    return returns.rebuild(results)
