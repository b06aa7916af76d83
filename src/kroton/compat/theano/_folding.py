"""The values that are known while a graph is being built."""

from __future__ import annotations

from typing import Any

import numpy as np

from kroton import Constant, Variable
from kroton.extend.evaluation import run_node, uniform_value
from kroton.extend.graph import postorder
from kroton.extend.primitives import Dim, Opaque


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


def known_scalar(x: Variable) -> np.ndarray | None:
    """The number that every element of `x` is known to be, whether or not its shape is known."""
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
