"""Turn a graph of PyTensor into one of kroton, a node at a time.

A rule takes the op, its node and kroton's counterparts of its inputs, and gives those of its
outputs. A node with no rule, or whose rule raises `UnsupportedError`, runs its own `perform`.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import toposort
from pytensor.scalar import ScalarInnerGraphOp, ScalarType
from pytensor.sparse import SparseTensorType
from pytensor.tensor import TensorType
from pytensor.tensor.basic import Join, MakeVector
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.subtensor import Subtensor

import kroton as kt
from kroton.errors import BoundsError, ShapeError, UnsupportedError
from kroton.extend.graph import Origin, attributed_to
from kroton.extend.primitives import Broadcast, Identity
from kroton.extend.types import DISCRETE, OpaqueType, Type

Rule = Callable[..., Any]
SHORT = 32  # The most integers that are computed while translating.
_ON_SIZES = (CAReduce, DimShuffle, Elemwise, Join, MakeVector, Subtensor)


@functools.singledispatch
def apply_rule(op: Any, node: Any, *operands: Any) -> Any:
    raise UnsupportedError(f"{op} has no counterpart in kroton")


def rule(*kinds: type) -> Callable[[Rule], Rule]:
    """Register a rule for some classes of op, and for subclasses that compute as they do."""

    def register(function: Rule) -> Rule:
        for kind in kinds:
            apply_rule.register(kind, functools.partial(_unless_overridden, kind, function))
        return function

    return register


def _unless_overridden(kind: Any, function: Rule, op: Any, *arguments: Any) -> Any:
    if type(op).perform is not kind.perform and not type(op).__module__.startswith("pytensor."):
        raise UnsupportedError(f"{op} has a perform method of its own")
    return function(op, *arguments)


def kroton_type(kind: Any) -> Type:
    if isinstance(kind, SparseTensorType):
        return kt.sparse.SparseType(kind.format, kind.dtype)
    if isinstance(kind, TensorType):
        return kt.TensorType(kind.dtype, kind.shape)
    return kt.TensorType(kind.dtype, ()) if isinstance(kind, ScalarType) else OpaqueType()


def cast(x: kt.Variable, dtype: Any) -> kt.Variable:
    """A constant stays one, so that rules and stable forms see its value."""
    if x.dtype == dtype and not x.weak:
        return x
    if isinstance(x, kt.Constant):
        with np.errstate(all="ignore"):
            return kt.constant(x.data.astype(dtype))
    return kt.astype(x, dtype)


def undeclared(x: kt.Variable) -> kt.Variable:
    """`x` from before its sizes were declared."""
    return x.operands[0] if isinstance(x.producer, Identity) else x


def unbroadcast(x: kt.Variable) -> kt.Variable:
    """What `x` is a broadcast of, or else `x`."""
    inner = undeclared(x)
    return inner.operands[0] if isinstance(inner.producer, Broadcast) else x


def _constant(x: Any) -> Any:
    """What kroton has no type for, such as None, stays as it is."""
    if isinstance(x.type, SparseTensorType):
        return kt.sparse.constant(x.data)
    return kt.constant(x.data, x.dtype) if isinstance(x.type, TensorType | ScalarType) else x.data


def _conformed(x: Any, kind: Any) -> Any:
    """`x` with the dtype of a type, and the sizes that the type knows."""
    if isinstance(kind, SparseTensorType):
        return kt.sparse.astype(x, kind.dtype, format=kind.format)
    if not isinstance(kind, TensorType | ScalarType):
        return x
    x = cast(x, kind.dtype)
    return kt.specify_shape(x, kind.shape) if x.ndim and x.static_shape != kind.shape else x


def _perform(node: Any, values: Sequence[Any]) -> list[Any]:
    pairs = zip(node.inputs, values, strict=True)
    values = [np.asarray(v)[()] if isinstance(x.type, ScalarType) else v for x, v in pairs]
    cells = [[None] for _ in node.outputs]
    node.op.perform(node, values, cells)
    return [cell[0] for cell in cells]


class Performed(kt.Op):
    """A host step that runs a node of PyTensor, on those inputs that are variables of kroton."""

    def __init__(self, source: Any, operands: Sequence[Any]) -> None:
        self.source = source
        self.fixed = {i: x for i, x in enumerate(operands) if not isinstance(x, kt.Variable)}
        places = [i for i in range(len(operands)) if i not in self.fixed]
        self.destroy_map = {
            output: [places.index(i) for i in written if i in places]
            for output, written in source.op.destroy_map.items()
        }

    def __str__(self) -> str:
        return str(self.source.op)

    def make_node(self, *inputs: Any) -> kt.Apply:
        return kt.Apply(self, inputs, [kroton_type(y.type)() for y in self.source.outputs])

    def _with_fixed(self, operands: Sequence[Any]) -> list[Any]:
        rest = iter(operands)
        places = range(len(self.source.inputs))
        return [self.fixed[i] if i in self.fixed else next(rest) for i in places]

    def perform(self, node: kt.Apply, inputs: list[Any], output_storage: list[list[Any]]) -> None:
        results = _perform(self.source, self._with_fixed(inputs))
        for y, cell, result in zip(node.outputs, output_storage, results, strict=True):
            cell[0] = np.asarray(result, y.dtype) if isinstance(y.type, kt.TensorType) else result

    def do_constant_folding(self, node: kt.Apply) -> bool:
        return False

    def infer_shape(self, node: kt.Apply, shapes: Any) -> list[Any]:
        """PyMC asks for the shapes of variables that cannot be drawn."""
        source = self.source
        if not isinstance(source.op, RandomVariable):
            raise NotImplementedError
        given = [tuple(x.shape) if isinstance(x.type, TensorType) else None for x in source.inputs]
        _, sizes = source.op.infer_shape(source, given)
        return [None, translate(source.inputs, list(sizes), self._with_fixed(node.inputs))]


def _is_folded(node: Any, operands: Sequence[Any]) -> bool:
    """Known sizes and conditions stay numbers, since they decide what later rules can build."""
    return (
        isinstance(node.op, _ON_SIZES)
        and not isinstance(getattr(node.op, "scalar_op", None), ScalarInnerGraphOp)
        and all(isinstance(x, kt.Constant) and x.data.size <= SHORT for x in operands)
        and (isinstance(node.op, DimShuffle) or all(y.dtype in DISCRETE for y in node.outputs))
    )


def translate_node(node: Any, operands: Sequence[Any]) -> list[Any]:
    if _is_folded(node, operands):
        with contextlib.suppress(IndexError, ValueError), np.errstate(all="ignore"):
            values = _perform(node, [x.data for x in operands])
            return [kt.constant(v, y.dtype) for v, y in zip(values, node.outputs, strict=True)]
    try:
        results = apply_rule(node.op, node, *operands)
        results = results if isinstance(results, list | tuple) else [results]
        return [_conformed(x, y.type) for x, y in zip(results, node.outputs, strict=True)]
    # A node that must fail does so only if it runs, and then in PyTensor's own words.
    except (UnsupportedError, ShapeError, BoundsError):
        step = Performed(node, operands)
        return list(step.make_node(*(x for x in operands if isinstance(x, kt.Variable))).outputs)


def _origin(node: Any) -> Origin:
    """The line that built a node, for errors and the profiler. Rewrites may have lost it."""
    traces = getattr(node.outputs[0].tag, "trace", None)
    return Origin(*traces[0][-1][:2]) if traces and traces[0] else Origin("<pytensor>", 0)


def translate(inputs: Sequence[Any], outputs: Sequence[Any], arguments: Sequence[Any]) -> list[Any]:
    """The counterparts of `outputs`, where `arguments` are those of `inputs`."""
    known = dict(zip(inputs, arguments, strict=True))

    def counterpart(x: Any) -> Any:
        if x not in known and isinstance(x, Constant):
            known[x] = _constant(x)
        return known[x]

    for node in toposort(outputs, blockers=inputs):
        with attributed_to(_origin(node)):
            results = translate_node(node, [counterpart(x) for x in node.inputs])
        known.update(zip(node.outputs, results, strict=True))
    return [counterpart(y) for y in outputs]
