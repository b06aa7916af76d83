"""Making, rearranging, joining and cutting arrays."""

from __future__ import annotations

import builtins
import math
from typing import Any

import numpy as np

import kroton as kt

from .._declare import Effects, require
from ._arithmetic import unary
from ._common import (
    Ints,
    Tensor,
    axis_of,
    chosen,
    declare,
    listed,
    same_shape,
    shape_of,
    straight_through,
)

SHIFT_BORDERS = {"nearest": "edge", "reflect": "symmetric", "constant": "constant"}
PAD_MODES = {"constant": "constant", "reflect": "reflect", "repeat": "edge"}
_OPEN_END = 0x7FFFFFFF  # What NNabla's files hold for a bound of a slice that is None.

unlink = unary("Unlink", kt.disconnected_grad)


@declare("Constant", inputs=0, numbers="val")
def constant(val: Any = 0, shape: Ints = ()) -> Tensor:
    return kt.full(shape, val)


@declare("Arange", inputs=0)
def arange(start: float, stop: float, step: float = 1) -> Tensor:
    require(step != 0, "step must not be zero")
    # NNabla counts in float32, by adding the step until the stop is reached.
    most = max(int((stop - start) / step * 1.1), 0) + 2
    values = np.add.accumulate(np.r_[start, np.full(most, step)].astype("float32"))
    count = int(np.count_nonzero(np.sign(step) * (np.float32(stop) - values) > 0))
    return kt.constant(values[:count])


@declare("Linspace", name="linspace", inputs=0)
def _linspace(start: float, stop: float, num: int) -> Tensor:
    return kt.linspace(start, stop, num, dtype="float32")


def linspace(start: float, stop: float, num: int) -> Any:
    if not isinstance(num, int):
        raise TypeError(f"num must be an integer, not {num!r}")
    if num < 0:
        raise ValueError(f"num must not be negative, as {num} is")
    return _linspace(start, stop, num)


@declare("Reshape", view=lambda given: given["inplace"])
def reshape(x: Tensor, shape: Ints, inplace: bool = True) -> Tensor:
    return kt.reshape(x, [max(int(size), -1) for size in shape])


@declare("Shape", unset={"start": 0, "end": 0})
def shape(x: Tensor, start: Any = None, end: Any = None) -> Tensor:
    return kt.constant(shape_of(x)[start : end or None], "int32")


@declare("Transpose")
def transpose(x: Tensor, axes: Ints) -> Tensor:
    return kt.transpose(x, axes)


@declare("Flip", unset={"axes": lambda given: [len(given["x"].shape) - 1]})
def flip(x: Tensor, axes: Any = None) -> Tensor:
    return kt.flip(x, axes)


@declare("Broadcast")
def broadcast(x: Tensor, shape: Ints) -> Tensor:
    return kt.broadcast_to(x, shape)


@declare("BroadcastTo", inputs=2, unset={"axis": -1})
def broadcast_to(x: Tensor, y: Tensor, axis: Any = None) -> Tensor:
    """`y` in the shape of `x`, whose axes from `axis` on (by default the last) it matches."""
    later = 0 if axis < 0 else x.ndim - axis - y.ndim
    require(later >= 0, f"the axes of y do not fit into those of x from axis {axis} on")
    return kt.broadcast_to(kt.reshape(y, shape_of(y) + (1,) * later), shape_of(x))


@declare("Tile", name="tile")
def _tile(x: Tensor, reps: Ints) -> Tensor:
    return kt.tile(x, reps)


def tile(x: Any, reps: Any) -> Any:
    return _tile(x, listed(reps))


@declare("Concatenate", unset={"axis": lambda given: len(given["x"][0].shape) - 1})
def concatenate(*x: Tensor, axis: Any = None) -> Tensor:
    return kt.concatenate(x, axis)


@declare("Stack")
def stack(*x: Tensor, axis: int = 0) -> Tensor:
    same_shape(*x)
    return kt.stack(x, axis)


@declare("Split", name="split")
def _split(x: Tensor, axis: int = 0) -> list[Tensor]:
    before = (builtins.slice(None),) * axis_of(x, axis)
    return [x[(*before, i)] for i in range(shape_of(x)[axis])]


def split(x: Any, axis: int = 0) -> Any:
    """Each slice of `x` along `axis`, without that axis."""
    return _split(x, axis, x.shape[axis])


@declare(
    "Slice",
    name="slice",
    unset={
        "start": lambda given: (0,) * len(given["x"].shape),
        "stop": lambda given: tuple(given["x"].shape),
        "step": lambda given: (1,) * len(given["x"].shape),
    },
)
def _slice(x: Tensor, start: Any = None, stop: Any = None, step: Any = None) -> Tensor:
    require(len(start) == len(stop) == len(step) <= x.ndim, "start, stop and step do not match x")
    require(0 not in step, "a step must not be zero")
    bounds = ([None if n == _OPEN_END else n for n in part] for part in (start, stop, step))
    return x[(..., *map(builtins.slice, *bounds))]


def slice(
    x: Any,
    start: Any = None,
    stop: Any = None,
    step: Any = None,
    n_outputs: int = -1,
    outputs: Any = None,
) -> Any:
    """Python's slices on the last axes. Any bound may be None."""
    count = next((len(part) for part in (start, stop, step) if part is not None), len(x.shape))
    sizes = x.shape[len(x.shape) - count :]
    steps = [1 if n is None else n for n in ([None] * count if step is None else step)]
    starts = [0] * count if start is None else list(start)
    stops = list(sizes if stop is None else stop)
    for i, (size, stride, *_) in enumerate(zip(sizes, steps, starts, stops, strict=False)):
        if starts[i] is None:
            starts[i] = -1 if stride < 0 else 0
        if stops[i] is None:
            stops[i] = -size - 1 if stride < 0 else size
    return _slice(x, starts, stops, steps, n_outputs, outputs)


@declare("Pad")
def pad(x: Tensor, pad_width: Ints, mode: str = "constant", constant_value: float = 0) -> Tensor:
    """`pad_width` lists what goes before and after each of the last axes."""
    pairs = list(zip(pad_width[::2], pad_width[1::2], strict=False))
    require(2 * len(pairs) == len(pad_width) <= 2 * x.ndim, "pad_width needs a pair for each axis")
    widths = [(0, 0)] * (x.ndim - len(pairs)) + pairs
    return kt.pad(x, widths, chosen(PAD_MODES, mode, "mode"), constant_value)


@declare("Shift", unset={"shifts": lambda given: (0,) * len(given["x"].shape)})
def shift(x: Tensor, shifts: Any = None, border_mode: str = "nearest") -> Tensor:
    require(len(shifts) <= x.ndim, "there are more shifts than axes")
    border = chosen(SHIFT_BORDERS, border_mode, "border_mode")
    for axis, amount in enumerate(shifts, x.ndim - len(shifts)):
        if amount:
            places = kt.arange(shape_of(x)[axis]) - amount
            x = kt.moveaxis(kt.sample_at(kt.moveaxis(x, axis, 0), [places], border=border), 0, axis)
    return x


@declare("Meshgrid", name="meshgrid")
def _meshgrid(*x: Tensor, ij_indexing: bool = False) -> tuple[Tensor, ...]:
    return kt.meshgrid(*x, indexing="ij" if ij_indexing else "xy")


def meshgrid(*x: Any, ij_indexing: bool = False) -> Any:
    return _meshgrid(*x, ij_indexing=ij_indexing, n_outputs=len(x))


@declare("OneHot", indices="x")
def one_hot(x: Tensor, shape: Ints) -> Tensor:
    """The last axis of `x` holds a position in `shape`. One that is outside gives only zeros."""
    require(shape_of(x)[-1:] == (len(shape),), "the last axis must have an index for each size")
    place: Any = 0
    inside: Any = True
    for i, size in enumerate(shape):
        index = x[..., i : i + 1]
        place, inside = place * size + index % size, inside & (index >= -size) & (index < size)
    hits = kt.equal(place, kt.arange(math.prod(shape))) & inside
    return kt.reshape(hits, (*shape_of(x)[:-1], *shape))


@declare("Assign", inputs=2)
def assign(dst: Tensor, src: Tensor) -> Effects:
    """Copy `src` into `dst` at each forward. The gradient goes to `dst`."""
    same_shape(dst, src)
    return Effects(straight_through(src, dst), {dst: src})
