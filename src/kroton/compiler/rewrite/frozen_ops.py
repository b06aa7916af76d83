"""Shorthands for making frozen variables from symbolic sizes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from kroton.core.op import active_builder
from kroton.core.sizes import Size
from kroton.core.types import TensorType
from kroton.core.variable import Variable, constant, new_tensor
from kroton.ops.broadcast import Broadcast
from kroton.ops.slicing import spans
from kroton.ops.views import Reshape, SizeValue


def size_variable(size: Size) -> Variable:
    return constant(size, "int64") if isinstance(size, int) else SizeValue(size)()


def broadcast(x: Variable, sizes: Sequence[Size]) -> Variable:
    return Broadcast()(x, *map(size_variable, sizes))


def reshaped(x: Variable, sizes: Sequence[Size]) -> Variable:
    return Reshape(exact=True)(x, *map(size_variable, sizes))


def with_sizes(x: Variable, sizes: Sequence[Size]) -> Variable:
    """`x` under the sizes of what it replaces, which checks have shown to be equal or broadcast."""
    renamed = {
        axis: (0, size_variable(size))
        for axis, (found, size) in enumerate(zip(x.sizes, sizes, strict=True))
        if found not in (size, 1)
    }
    x = spans(x, renamed) if renamed else x
    return x if x.sizes == tuple(sizes) else broadcast(x, sizes)


def like(x: Variable, sizes: Sequence[Size]) -> Variable:
    """A new frozen variable of the kind of `x`."""
    if isinstance(x.type, TensorType):
        return new_tensor(x.dtype, sizes, x.name)
    return Variable(x.type, name=x.name)


def long_axes(x: Variable) -> list[int]:
    return [axis for axis, size in enumerate(x.sizes) if size != 1]


def are_read_once(*variables: Variable) -> bool:
    """Whether a rule that replaces their reader leaves them with nothing to be computed for."""
    builder: Any = active_builder.get()
    return builder.read_again.isdisjoint(variables)
