"""Gathering and scattering by index or by mask."""

from __future__ import annotations

from typing import Any

import kroton as kt
from kroton.extend.primitives import WrapIndex
from kroton.extend.types import host_array

from .._declare import Effects, require
from .._nd_array import NdArray
from .._variable import Variable
from ._common import Tensor, axis_of, declare, has_shape, same_rank, shape_of


def _grid(shape: tuple[int, ...]) -> list[Tensor]:
    return list(kt.meshgrid(*map(kt.arange, shape), indexing="ij", sparse=True))


def _from_zero(indices: Tensor, x: Tensor, axis: int) -> Tensor:
    """Positions on an axis of `x`, among which a negative one is an error."""
    return WrapIndex(labels=True)(indices, x.shape[axis])


def _as_variable(indices: Any) -> Any:
    if isinstance(indices, Variable | NdArray):
        return indices
    return Variable.from_numpy_array(host_array(indices).astype(int))


def _per_axis(indices: Tensor) -> tuple[Tensor, ...]:
    require(indices.ndim >= 1, "the indices need a first axis with an entry for each indexed axis")
    return tuple(indices[i] for i in range(shape_of(indices)[0]))


@declare("Embed", inputs=2, indices="x0")
def embed(x0: Tensor, w: Tensor) -> Tensor:
    return kt.take(w, _from_zero(x0, w, 0), 0)


@declare("Gather", inputs=2, indices="Indices", unset={"axis": 0, "batch_dims": 0})
def gather(x: Tensor, Indices: Tensor, axis: Any = None, batch_dims: Any = None) -> Tensor:
    """`take` along `axis`, with separate indices for each place on the first `batch_dims` axes."""
    axis = axis_of(x, axis)
    Indices = _from_zero(Indices, x, axis)
    if not batch_dims:
        return kt.take(x, Indices, axis)
    batch = shape_of(x)[:batch_dims]
    fits = 0 < batch_dims <= axis and shape_of(Indices)[:batch_dims] == batch
    require(fits, "the batch axes must come before axis, and be those of the indices too")
    own = Indices.ndim - batch_dims
    lines = _grid(shape_of(x)[:axis] + (1,) * own)[:axis]
    return x[(*lines, kt.expand_dims(Indices, list(range(batch_dims, axis))))]


@declare("GatherNd", name="gather_nd", inputs=2, indices="indices")
def _gather_nd(x: Tensor, indices: Tensor) -> Tensor:
    return x[_per_axis(indices)]


def gather_nd(data: Any, indices: Any) -> Any:
    """`data[*indices]`."""
    return _gather_nd(data, _as_variable(indices))


@declare("ScatterNd", name="scatter_nd", inputs=3, indices="indices")
def _scatter_nd(
    data: Tensor, indices: Tensor, out: Tensor | None = None, shape: Any = None, add: bool = False
) -> Effects:
    target = (kt.zeros(shape) if out is None else out)[_per_axis(indices)]
    has_shape(data, shape_of(target), "the data")
    y = kt.inc_subtensor(target, data) if add else kt.set_subtensor(target, data)
    return Effects(y, {} if out is None else {out: y})


def scatter_nd(
    data: Any, indices: Any, shape: Any = None, out: Any = None, add: bool = False
) -> Any:
    """Write `data` at `indices` into zeros of this `shape`, or into `out`."""
    if (shape is None) == (out is None):
        raise TypeError("give either shape or out")
    if out is not None and not isinstance(out, Variable | NdArray):
        raise TypeError(f"out must be a Variable or an NdArray, not {type(out).__name__}")
    sizes = [int(size) for size in (shape if out is None else out.shape)]
    return _scatter_nd(data, _as_variable(indices), out, sizes, add)


@declare("ScatterAdd", inputs=3, indices="indices", unset={"axis": 0})
def scatter_add(x0: Tensor, indices: Tensor, x1: Tensor, axis: Any = None) -> Tensor:
    """`x0` with each element of `x1` added at its index along `axis`."""
    same_rank(x0, indices, x1)
    places = _grid(shape_of(indices))
    places[axis_of(x0, axis)] = _from_zero(indices, x0, axis)
    return kt.inc_subtensor(x0[tuple(places)], x1[tuple(map(slice, shape_of(indices)))])


@declare("BoolFill", inputs=2, numbers="value")
def bool_fill(data: Tensor, mask: Tensor, value: Any = 0) -> Tensor:
    return kt.where(kt.broadcast_to(kt.not_equal(mask, 0), shape_of(data)), value, data)


@declare("BoolScatter", inputs=3)
def bool_scatter(input: Tensor, mask: Tensor, output: Tensor | None = None) -> Effects:
    """Put the rows of `input`, in turn, where `mask` is true: into zeros, or into `output`."""
    count, *row = shape_of(input)
    base = kt.zeros((*shape_of(mask), *row)) if output is None else output
    if not count:
        return Effects(base, {})
    flags = kt.not_equal(mask, 0)
    turns = kt.reshape(kt.cumsum(flags) - 1, shape_of(mask))
    spread = kt.reshape(kt.take(input, turns, 0, "clip"), shape_of(base))
    y = kt.where(kt.expand_dims(flags, list(range(mask.ndim, base.ndim))), spread, base)
    return Effects(y, {} if output is None else {output: y})
