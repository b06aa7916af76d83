"""Subscripts, and writes through them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pytensor.tensor.subtensor import (
    AdvancedIncSubtensor,
    AdvancedSubtensor,
    IncSubtensor,
    Subtensor,
    indices_from_subtensor,
)

import kroton as kt
from kroton.extend.primitives import Concat
from kroton.pytensor.translation import cast, rule, undeclared


def _index(op: Any, indices: Sequence[kt.Variable]) -> Any:
    is_number = [isinstance(i, kt.Constant) and not i.ndim and i.dtype != "bool" for i in indices]
    items = [int(i.data) if known else i for i, known in zip(indices, is_number, strict=True)]
    index = indices_from_subtensor(items, op.idx_list)
    return index[0] if len(index) == 1 else index


@rule(Subtensor, AdvancedSubtensor)
def _read(op: Any, node: Any, x: kt.Variable, *indices: kt.Variable) -> kt.Variable:
    """A state's steps are cut from behind its first rows. A loop sees which of them are read."""
    index, joined = _index(op, indices), undeclared(x)
    if isinstance(index, slice) and joined.producer == Concat(0) and len(joined.operands) == 2:
        head, rest = joined.operands
        if isinstance(index.start, int) and index == slice(head.static_shape[0], None):
            return rest
    return x[index]


@rule(IncSubtensor, AdvancedIncSubtensor)
def _write(op: Any, node: Any, x: kt.Variable, y: kt.Variable, *indices: Any) -> kt.Variable:
    part, y = x[_index(op, indices)], cast(y, x.dtype)
    if op.set_instead_of_inc:
        return kt.set_subtensor(part, y)
    if getattr(op, "ignore_duplicates", False):
        return kt.set_subtensor(part, part + y)
    return kt.inc_subtensor(part, y)
