"""Constants, tensors made from sizes, and what is known before any call."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

import kroton as kt
from kroton import Apply, Constant, Variable
from kroton.errors import ShapeError
from kroton.extend import types
from kroton.extend.serial import registered
from kroton.extend.shapes import pad_rank

from .._dialect import THEANO
from .._door import door, dtype_or
from .._folding import known_scalar


class NotScalarConstantError(Exception):
    """A variable is not known to be one fixed number."""


class EmptyConstantError(NotScalarConstantError):
    """It has no elements."""


def _with_rank(x: Variable, ndim: int | None) -> Variable:
    if ndim is None:
        return x
    if not all(x.broadcastable[: max(x.ndim - ndim, 0)]):
        raise ShapeError(f"{x!r} cannot be shown with {ndim} axes")
    return pad_rank(kt.squeeze(x, range(x.ndim - ndim)), ndim)


@door
def constant(x: Any, name: str | None = None, ndim: int | None = None, dtype: Any = None) -> Any:
    made = kt.constant(x, dtype_or(dtype, None), name)
    if ndim is not None:
        made = kt.constant(made.data.reshape(_with_rank(made, ndim).static_shape), name=name)
    if made.data.dtype.kind == "f" and made.data.size == 1:
        made.is_held = True
    return made


@door
def as_tensor_variable(x: Any, name: str | None = None, ndim: int | None = None) -> Variable:
    if hasattr(x, "_as_TensorVariable"):
        x = x._as_TensorVariable()
    tensor = types.as_tensor(x.out if isinstance(x, Apply) else x)  # type: ignore[attr-defined]
    if isinstance(tensor, Constant) and not isinstance(x, Variable):
        is_plain = name is None and ndim is None and tensor.data.size != 1
        return tensor if is_plain else constant(tensor.data, name, ndim)
    return _with_rank(tensor, ndim)


@door
def get_scalar_constant_value(
    orig_v: Any, elemwise: bool = True, only_process_constants: bool = False, max_recur: int = 10
) -> np.ndarray:
    """`elemwise` and `max_recur` limited Theano's search. This one has no limit."""
    value = None
    if isinstance(orig_v, np.ndarray) and not orig_v.size:
        raise EmptyConstantError(f"{orig_v!r} has no elements")
    if orig_v is not None and not (only_process_constants and getattr(orig_v, "owner", None)):
        value = known_scalar(orig_v if isinstance(orig_v, Variable) else types.as_tensor(orig_v))
    if value is None:
        raise NotScalarConstantError(f"{orig_v!r} is not known to be one number")
    return value


def extract_constant(x: Any, elemwise: bool = True, only_process_constants: bool = False) -> Any:
    try:
        return get_scalar_constant_value(x, elemwise, only_process_constants)
    except NotScalarConstantError:
        return x


@door
def tensor_copy(x: Any) -> Variable:
    return types.as_tensor(x).copy()


def transfer(var: Any, target: Any) -> Variable:
    """There is one memory, whatever device is named."""
    return as_tensor_variable(var)


@door
def get_vector_length(v: Any) -> int:
    v = types.as_tensor(v)
    if v.ndim != 1:
        raise TypeError(f"{v!r} is not a vector")
    if v.static_shape[0] is None:
        raise ShapeError(f"the length of {v!r} is not known")
    return v.static_shape[0]


@door
def zeros(shape: Any, dtype: Any = None) -> Variable:
    return kt.zeros(shape, dtype_or(dtype))


@door
def ones(shape: Any, dtype: Any = None) -> Variable:
    return kt.ones(shape, dtype_or(dtype))


@door
def zeros_like(model: Any, dtype: Any = None, opt: bool = False) -> Variable:
    return kt.zeros_like(model, dtype_or(dtype, None))


@door
def ones_like(model: Any, dtype: Any = None, opt: bool = False) -> Variable:
    return kt.ones_like(model, dtype_or(dtype, None))


@door
def alloc(value: Any, *shape: Any) -> Variable:
    return kt.full(shape, value)


@dataclass(frozen=True)
class AllocEmpty:
    dtype: str

    def __call__(self, *shape: Any) -> Variable:
        return zeros(shape, self.dtype)


@door
def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Variable:
    if stop is None:
        start, stop = 0, start
    common = THEANO.common_dtype({types.as_tensor(bound).dtype for bound in (start, stop, step)})
    usual = "int64" if common in types.DISCRETE else common
    return kt.arange(start, stop, step, dtype_or(dtype, usual))


@door
def eye(n: Any, m: Any = None, k: Any = 0, dtype: Any = None) -> Variable:
    return kt.eye(n, m, k, dtype_or(dtype))


@door
def identity_like(x: Variable) -> Variable:
    return kt.eye(x.shape[0], x.shape[1], 0, x.dtype)


@door
def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = None) -> Variable:
    return kt.tri(N, M, k, dtype_or(dtype))


@registered("theano.tensor:_Grid")
@dataclass(frozen=True)
class _Grid:
    sparse: bool

    @door
    def __getitem__(self, key: slice | tuple[slice, ...]) -> Any:
        ranges = key if isinstance(key, tuple) else (key,)
        lines = [
            arange(0 if r.start is None else r.start, r.stop, 1 if r.step is None else r.step)
            for r in ranges
        ]
        return list(kt.meshgrid(*lines, indexing="ij", sparse=self.sparse))


mgrid, ogrid = _Grid(sparse=False), _Grid(sparse=True)
