"""The values that are known while a graph is being built."""

from __future__ import annotations

from typing import Any

import numpy as np

from kroton import Constant, Variable
from kroton.extend.evaluation import run_node, uniform_value
from kroton.extend.graph import postorder
from kroton.extend.primitives import Dim, Fill, Opaque, Slice
from kroton.extend.shapes import as_shape
from kroton.extend.types import INTEGERS, as_tensor


def known_value(x: Variable) -> np.ndarray | None:
    """The value of `x`, if primitives compute it from constants and known sizes alone."""
    values: dict[Variable, Any] = {}
    for item in postorder([x], lambda y: () if isinstance(y.producer, Dim) else y.operands):
        op = item.producer
        if isinstance(item, Constant):
            values[item] = item.data
        elif isinstance(op, Dim):
            size = op.size_value(*item.operands)
            if not isinstance(size, int):
                return None
            values[item] = np.asarray(size, "int64")
        elif item.owner and not isinstance(op, Opaque):
            results = run_node(item.owner, [values[y] for y in item.operands])
            values.update(zip(item.owner.outputs, results, strict=True))
        else:
            return None
    return values[x]


def _looked_up(x: Variable) -> Variable:
    """The scalar that a vector was built from, if `x` is an element of it at a known position."""
    if not isinstance(x.producer, Slice) or x.operands[0].static_shape == (None,):
        return x
    vector, *positions = x.operands
    if vector.ndim != 1 or (position := known_value(positions[0])) is None:
        return x
    return as_tensor(as_shape(vector)[int(position)]).astype(x.dtype)


def known_scalar(x: Variable) -> np.ndarray | None:
    """The number that every element of `x` is known to be, whether or not its shape is known."""
    if isinstance(x.producer, Fill):
        return np.asarray(x.producer.number, x.dtype)
    if x.dtype in INTEGERS and not x.ndim:  # It may be one entry of a shape that is partly known.
        x = _looked_up(x)
    while (op := x.producer) is not None and op.rearranges and op.tensors == 1:
        if (number := uniform_value(x)) is not None:
            return np.asarray(number)
        if x.operands[0].ndim:
            break
        x = x.operands[0]
    value = known_value(x)
    if value is None or not value.size or (value.size > 1 and (value != value.flat[0]).any()):
        return None
    return np.asarray(value.flat[0])
