"""Compute operations on constants while compiling, and record how, so that it can be done again.

Takes a node whose operands are constants, and gives constants for its results, or None.

    transpose(constant [[1, 2]])    ->    constant [[1], [2]]
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from kroton.core.op import Primitive
from kroton.core.sizes import product
from kroton.core.variable import Constant, Variable, constant
from kroton.errors import KrotonError
from kroton.ops.broadcast import Broadcast


class Folding(NamedTuple):
    """One operation on constants."""

    op: Primitive
    operands: Sequence[Any]  # Arrays, and then sizes.
    dtypes: Sequence[str]  # Of the results.

    def results(self) -> list[Constant]:
        with np.errstate(all="ignore"):
            values = self.op.listed(self.op.reference(*self.operands))
        return [constant(value, dtype) for value, dtype in zip(values, self.dtypes, strict=True)]


Folded = list[tuple[Folding, list[Constant]]]
_record: ContextVar[Folded | None] = ContextVar("folded", default=None)


@contextmanager
def recording_folds() -> Iterator[Folded]:
    """Gives a list of what the block folds, in order, with the results."""
    record = Folded()
    token = _record.set(record)
    try:
        yield record
    finally:
        _record.reset(token)


def folded(op: Primitive, outputs: list[Variable], inputs: list[Variable]) -> list[Variable]:
    """The results of an operation on constants; none, if one is larger than they are, or fails."""
    constants = [x for x in inputs if isinstance(x, Constant)]
    if len(constants) < len(inputs) or op.tensors == 0 or isinstance(op, Broadcast):
        return []
    stored = sum(x.data.size for x in constants)
    if not all(isinstance(n, int) and n <= stored for n in (product(y.sizes) for y in outputs)):
        return []
    tensors = [x.data for x in constants[: op.tensors]]
    operands = [*tensors, *op.arguments(inputs)[len(tensors) :]]
    folding = Folding(op, operands, [y.dtype for y in outputs])
    try:
        results = folding.results()
    except (KrotonError, IndexError, ValueError):
        return []
    if (record := _record.get()) is not None:
        record.append((folding, results))
    return list(results)
