"""The batching rules that many primitives share. A class takes one as `batch = rule`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from kroton.core.op import Batched, Extent, Primitive
from kroton.core.variable import Variable, users_line
from kroton.errors import UnsupportedError


def _applied(op: Primitive, tensors: list[Variable], operands: Sequence[Batched]) -> Variable:
    """`op` of `tensors`, and of the sizes that follow them. No dtype is chosen anew."""
    return Primitive.__call__(op, *tensors, *(x.value for x in operands[len(tensors) :]))


def with_shifted_axes(op: Any) -> Any:
    """`op`, with its field `axis` or `axes` counting past a new first axis."""
    if "axis" in op.__match_args__:
        return replace(op, axis=op.axis + 1)
    return replace(op, axes=tuple(axis + 1 for axis in op.axes))


def over_leading_axes(op: Primitive, size: Extent, *operands: Any) -> Any:
    """The rule for a primitive that already broadcasts over its operands' leading axes."""
    return _applied(op, [x.lifted for x in operands[: op.tensors]], operands)


def along_shifted_axes(op: Primitive, size: Extent, *operands: Any) -> Any:
    """The rule for a primitive that acts along its `axis` or `axes`, and keeps the others."""
    tensors = [x.stretched(size) for x in operands[: op.tensors]]
    return _applied(with_shifted_axes(op), tensors, operands)


def always(op: Primitive, varying: Sequence[bool], *inputs: Any) -> bool:
    """`batches_steps`, for a primitive that gains whichever operands vary."""
    return True


def varying_shape(culprit: object) -> UnsupportedError:
    return UnsupportedError(
        f"cannot vmap over {culprit}: its shape depends on the values of each example."
        f"\n  built at {users_line()}"
        "\n  Keep the shape fixed and mask with where, or loop over the examples with scan."
    )
