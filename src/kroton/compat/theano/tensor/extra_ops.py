"""The functions that Theano took from NumPy late."""

from __future__ import annotations

from typing import Any

import kroton as kt
from kroton import Variable
from kroton.errors import GraphTypeError
from kroton.extend.primitives import CumProd, CumSum
from kroton.extend.shapes import as_shape
from kroton.extend.types import as_tensor

from .._door import door, dtype_or
from ..compile.ops import view_op
from ._composed import op_class

diff, repeat, compress = door(kt.diff), door(kt.repeat), door(kt.compress)
ravel_multi_index = door(kt.ravel_multi_index)
cpu_contiguous = view_op  # What a function returns is contiguous anyway.


def _total_dtype(x: Any) -> str | None:
    return None if as_tensor(x).dtype == "bool" else as_tensor(x).dtype


@door
def cumsum(x: Any, axis: int | None = None) -> Variable:
    return kt.cumsum(x, axis, _total_dtype(x))


@door
def cumprod(x: Any, axis: int | None = None) -> Variable:
    return kt.cumprod(x, axis, _total_dtype(x))


@door
def squeeze(x: Any) -> Variable:
    return kt.squeeze(x)


@door
def bincount(
    x: Any, weights: Any = None, minlength: Any = None, assert_nonneg: bool = False
) -> Variable:
    """Negative numbers are always refused."""
    counts = kt.bincount(x, weights, 0 if minlength is None else minlength)
    return kt.astype(counts, as_tensor(x).dtype) if weights is None else counts


@door
def to_one_hot(y: Any, nb_class: Any, dtype: Any = None) -> Variable:
    return kt.one_hot(y, nb_class, dtype_or(dtype))


@door
def searchsorted(x: Any, v: Any, side: Any = "left", sorter: Any = None) -> Variable:
    return kt.searchsorted(x, v, side, sorter)


@door
def unravel_index(
    indices: Any, dims: Any, order: str = "C", ndim: int | None = None
) -> tuple[Variable, ...]:
    return kt.unravel_index(indices, as_shape(dims, ndim), order)


def _with_diagonal(a: Variable, on_diagonal: Variable, val: Any) -> Variable:
    if as_tensor(val).ndim:
        raise GraphTypeError(f"a diagonal is filled with a scalar, not {val!r}")
    return kt.where(on_diagonal, kt.astype(val, a.dtype), a)


@door
def fill_diagonal(a: Any, val: Any) -> Variable:
    a = as_tensor(a)
    if a.ndim < 2:
        raise GraphTypeError(f"{a!r} has no diagonal")
    first, *others = kt.meshgrid(*map(kt.arange, a.shape), indexing="ij", sparse=True)
    on_diagonal = kt.equal(first, others.pop())
    for position in others:
        on_diagonal &= kt.equal(first, position)
    return _with_diagonal(a, on_diagonal, val)


@door
def fill_diagonal_offset(a: Any, val: Any, offset: Any) -> Variable:
    a = as_tensor(a)
    if a.ndim != 2:
        raise GraphTypeError(f"{a!r} is not a matrix")
    return _with_diagonal(a, kt.eye(a.shape[0], a.shape[1], offset, "bool"), val)


@door
def bartlett(M: Any) -> Variable:
    return kt.bartlett(M, "float64")


def _unique(x: Any, axis: int | None, **options: bool) -> Any:
    return kt.unique(kt.flatten(x) if axis is None else x, axis=axis, **options)


def _running(x: Any, axis: int | None, mode: str) -> Variable:
    if mode not in ("add", "mul"):
        raise ValueError(f'mode is "add" or "mul", not {mode!r}')
    return (cumsum if mode == "add" else cumprod)(x, axis)


Bartlett = op_class("Bartlett", bartlett)
CpuContiguous = op_class("CpuContiguous", cpu_contiguous)
CumOp = op_class("CumOp", _running, CumSum, CumProd, axis=None, mode="add")
CumprodOp = op_class("CumprodOp", cumprod, CumProd, axis=None)
CumsumOp = op_class("CumsumOp", cumsum, CumSum, axis=None)
DiffOp = op_class("DiffOp", diff, n=1, axis=-1)
FillDiagonal = op_class("FillDiagonal", fill_diagonal)
FillDiagonalOffset = op_class("FillDiagonalOffset", fill_diagonal_offset)
RavelMultiIndex = op_class(
    "RavelMultiIndex",
    lambda *operands, **options: ravel_multi_index(operands[:-1], operands[-1], **options),
    mode="raise",
    order="C",
)
UnravelIndex = op_class("UnravelIndex", unravel_index, ndim=None, order="C")
RepeatOp = op_class("RepeatOp", repeat, axis=None)
SearchsortedOp = op_class(
    "SearchsortedOp",
    lambda x, v, sorter=None, *, side: searchsorted(x, v, side, sorter),
    side="left",
)
Unique = op_class(
    "Unique", _unique, return_index=False, return_inverse=False, return_counts=False, axis=None
)
