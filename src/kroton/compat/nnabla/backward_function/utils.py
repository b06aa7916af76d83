"""Small helpers for backward functions."""

from collections.abc import Sequence
from typing import Any

from .. import functions as F


def no_grad(x: Any) -> Any:
    return x.apply(need_grad=False)


def positive_axis(axis: int, D: int) -> int:
    return axis + D if axis < 0 else axis


def force_list(x: Any) -> list[Any]:
    return list(x) if isinstance(x, list | tuple) else [x]


def force_tuple(x: Any) -> tuple[Any, ...]:
    return tuple(force_list(x))


def create_slice(shape: Sequence[int], axis: int, front: bool = True) -> tuple[list[int], ...]:
    """The start, stop and step of the front or the back half along `axis`."""
    start, stop = [0] * len(shape), list(shape)
    (stop if front else start)[axis] = shape[axis] // 2
    return start, stop, [1] * len(shape)


def sum_for_arithmetics_with_shape(dx: Any, x_shape: Sequence[int]) -> Any:
    """Sum `dx` over the axes along which a tensor of this shape was broadcast."""
    axes = [axis for axis, size in enumerate(x_shape) if size == 1]
    return F.sum(dx, axes, keepdims=True) if axes else F.identity(dx)


def sum_for_arithmetics(dx: Any, x: Any) -> Any:
    return sum_for_arithmetics_with_shape(dx, x.shape)
