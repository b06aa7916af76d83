"""Gradients that are zero but for some rows, as that of an embedding is.

Takes the graph of a gradient. Gives the positions and the values of its rows, or None if it is not
only a sum of scatters.

    2 * inc_subtensor(zeros[i], g)    ->    Rows(at=i, values=2 * g)
"""

from __future__ import annotations

import math
from typing import NamedTuple

from kroton.core.patterns import uniform_value
from kroton.core.shared import SharedVariable
from kroton.core.variable import Variable
from kroton.ops.broadcast import Broadcast
from kroton.ops.functions import add, multiply
from kroton.ops.gather import Scatter, WrapIndex
from kroton.ops.views import DimShuffle, Reshape, dims, only_declares
from kroton.tensor.creation import zeros
from kroton.tensor.searching import unique
from kroton.tensor.shapes import concatenate, flatten

_LARGE = 1 << 18  # Elements. A pass over a smaller table costs less than sorting its indices.


class Rows(NamedTuple):
    """Rows to add at positions, which count from 0 and may repeat."""

    at: Variable
    values: Variable


def _scalar(x: Variable) -> Variable | None:
    source = x.operands[0] if isinstance(x.producer, DimShuffle) else x
    return None if source.ndim else source


def scatters(grad: Variable) -> list[tuple[Variable, list[Variable]]] | None:
    """The values and indices of the scatters whose sum `grad` is, if that is all that it is."""
    found = []
    pending: list[tuple[Variable, tuple[Variable, ...]]] = [(grad, ())]
    while pending:
        part, factors = pending.pop()
        op, operands = part.producer, list(part.operands)
        if isinstance(op, Scatter) and op.accumulate:
            found.append((math.prod(factors, start=operands[1]), operands[2:]))
            pending.append((operands[0], factors))
        elif only_declares(op) or (
            op == add and all(x.broadcastable == part.broadcastable for x in operands)
        ):
            pending += [(x, factors) for x in operands]
        elif uniform_value(part) != 0:
            scalars = [_scalar(x) for x in operands] if op == multiply else []
            if len(scalars) != 2 or scalars.count(None) != 1:
                return None
            factor = next(x for x in scalars if x is not None)
            pending.append((operands[scalars.index(None)], (*factors, factor)))
    return found


def as_rows(grad: Variable) -> Rows | None:
    found = scatters(grad)
    if not found or any(len(indices) != 1 for _, indices in found):
        return None
    count, *row = dims(grad)
    places, parts = [], []
    for values, (index,) in found:
        places.append(WrapIndex()(flatten(index), count))
        broadcast = Broadcast()(values, *dims(index), *row)
        parts.append(Reshape()(broadcast, *dims(places[-1]), *row))
    return Rows(concatenate(places), concatenate(parts))


def large_rows(grad: Variable, param: SharedVariable) -> Rows | None:
    return as_rows(grad) if param.get_value(borrow=True).size >= _LARGE else None


def merged(rows: Rows) -> Rows:
    """The same sum, with each position once."""
    at, group = unique(rows.at, return_inverse=True)
    blank = zeros((*dims(at), *dims(rows.values)[1:]), rows.values.dtype)
    return Rows(at, from_rows(blank, group, rows.values))


def from_rows(base: Variable, at: Variable, values: Variable) -> Variable:
    return Scatter(accumulate=True)(base, values, at)
