"""The one class of variables, with the methods that only Theano has or that differ there."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import kroton.tensor as kt
from kroton import sparse
from kroton.core.dialect import with_theano_form
from kroton.core.shared import SharedVariable
from kroton.core.types import TensorType
from kroton.core.variable import Constant, Variable

from .._door import StandIn, door, dtype_or
from . import creation, elemwise, extra_ops, reductions, shapes
from .sort import argsort, sort


class TensorVariable(Variable, metaclass=StandIn):
    @staticmethod
    def admits(x: Variable) -> bool:
        return isinstance(x.type, TensorType) and not isinstance(x, Constant | SharedVariable)


class TensorConstant(Constant, metaclass=StandIn):
    @staticmethod
    def admits(x: Variable) -> bool:
        return isinstance(x.type, TensorType)


def _astype(x: Variable, dtype: Any) -> Variable:
    return sparse.astype(x, dtype_or(dtype)) if sparse.issparse(x) else elemwise.cast(x, dtype)


def _sum(x: Variable, *args: Any, **kwargs: Any) -> Variable:
    return (sparse.sum if sparse.issparse(x) else reductions.sum)(x, *args, **kwargs)


def _zeros_like(x: Variable, dtype: Any = None) -> Variable:
    if not sparse.issparse(x):
        return creation.zeros_like(x, dtype)
    return sparse.from_entries(kt.zeros(0, dtype_or(dtype, x.dtype)), [], [], x.shape, x.format)


def _mean(
    x: Variable, axis: Any = None, dtype: Any = None, keepdims: bool = False, acc_dtype: Any = None
) -> Variable:
    return reductions.mean(x, axis, dtype, keepdims=keepdims, acc_dtype=acc_dtype)


def _clip(x: Variable, a_min: Any, a_max: Any) -> Variable:
    return elemwise.clip(x, a_min, a_max)


def _norm(x: Variable, L: Any, axis: Any = None, keepdims: bool = False) -> Variable:
    return kt.norm(x, L, axis, keepdims)


def _reshape(x: Variable, shape: Any, ndim: int | None = None) -> Variable:
    return shapes.reshape(x, shape, ndim)


_subscript = Variable.__getitem__


def _getitem(x: Variable, index: Any) -> Variable:
    """A plain index with a new axis drops the axes after it, if they all broadcast."""
    if type(index) is int and x.ndim == 1 and isinstance(n := x.sizes[0], int) and index >= n:
        index = kt.constant(index, "int64").copy()  # As in `v.shape[1]`: an error only if it runs.
    items = tuple(index) if isinstance(index, tuple | list) else (index,)
    used = [item for item in items if item is not None]
    plain = all(isinstance(item, slice | int) or getattr(item, "ndim", 1) == 0 for item in used)
    if plain and len(used) < len(items) and all(rest := x.broadcastable[len(used) :]):
        index = (*items, *[0] * len(rest))
    return _subscript(x, index)


_DIFFERENT: dict[str, Callable[..., Any]] = {
    "__getitem__": _getitem,
    "argsort": argsort,
    "astype": _astype,
    "clip": _clip,
    "compress": lambda x, a, axis=None: kt.compress(x, a, axis),
    "cumprod": extra_ops.cumprod,
    "cumsum": extra_ops.cumsum,
    "dot": reductions.dot,
    "flatten": shapes.flatten,
    "mean": _mean,
    "nonzero": shapes.nonzero,
    "norm": _norm,
    "prod": reductions.prod,
    "reshape": _reshape,
    "round": elemwise.round,
    "searchsorted": extra_ops.searchsorted,
    "sort": sort,
    "std": reductions.std,
    "sum": _sum,
    "var": reductions.var,
}
_ELEMENTWISE = """arccos arccosh arcsin arcsinh arctan arctanh ceil cos cosh exp exp2 expm1 floor
    log log10 log1p log2 sin sinh sqrt tan tanh trunc"""
_ADDED: dict[str, Callable[..., Any]] = {
    "__ceil__": elemwise.PRIMITIVES["ceil"],
    "__div__": elemwise.div_proxy,
    "__floor__": elemwise.PRIMITIVES["floor"],
    "__rdiv__": lambda x, y: elemwise.div_proxy(y, x),
    "__trunc__": elemwise.PRIMITIVES["trunc"],
    "choose": shapes.choose,
    "transfer": creation.transfer,
    "conjugate": kt.conj,
    "deg2rad": kt.deg2rad,
    "fill": elemwise.fill,
    "get_scalar_constant_value": creation.get_scalar_constant_value,
    "nonzero_values": shapes.nonzero_values,
    "ones_like": creation.ones_like,
    "rad2deg": kt.rad2deg,
    "zeros_like": _zeros_like,
    **{name: elemwise.PRIMITIVES[name] for name in _ELEMENTWISE.split()},
}

for _name, _form in _DIFFERENT.items():
    setattr(Variable, _name, with_theano_form(getattr(Variable, _name), door(_form)))
for _name, _form in _ADDED.items():
    setattr(Variable, _name, door(_form))
