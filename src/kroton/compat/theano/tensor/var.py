"""The operators and methods of Theano's variables."""

from __future__ import annotations

import functools
import inspect
import weakref
from collections.abc import Callable
from typing import Any

import kroton as kt
from kroton import TensorType, Variable, sparse

from .._dialect import is_formula
from .._door import door, dtype_or
from .._sources import derived_from
from ..compile.sharedvalue import SharedVariable
from ..gof import graph
from . import creation, elemwise, extra_ops, reductions, shapes
from ._labelled import sliced
from .sort import argsort, sort
from .type_other import as_subscript


class TensorVariable(graph.Variable):
    @staticmethod
    def admits(x: Variable) -> bool:
        return isinstance(x.type, TensorType) and not isinstance(x, graph.Constant | SharedVariable)


class TensorConstant(graph.Constant):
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
    index = tuple(map(as_subscript, index)) if isinstance(index, tuple) else as_subscript(index)
    items = tuple(index) if isinstance(index, tuple | list) else (index,)
    used = [item for item in items if item is not None]
    plain = all(isinstance(item, slice | int) or getattr(item, "ndim", 1) == 0 for item in used)
    if plain and len(used) < len(items) and all(rest := x.broadcastable[len(used) :]):
        index = (*items, *[0] * len(rest))
    return sliced(_subscript(x, index), x)


_orderings: weakref.WeakSet[Variable] = weakref.WeakSet()


def _ordering(name: str) -> Callable[[Variable, Any], Any]:
    def compare(x: Variable, y: Any) -> Any:
        if isinstance(result := vars(Variable)[name](x, y), Variable):
            _orderings.add(result)
        return result

    return compare


def _truth(x: Variable) -> bool:
    """Theano refuses only what `<` and its kin give. Clients write `if mask:` for `is not None`."""
    return x not in _orderings or vars(Variable)["__bool__"](x)


_DIFFERENT: dict[str, Callable[..., Any]] = {
    **{name: _ordering(name) for name in ("__ge__", "__gt__", "__le__", "__lt__")},
    "__bool__": _truth,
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
    "shape": shapes.shape,
    "size": lambda x: x.size if x.ndim else derived_from(x.size, x),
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


def dense_form(name: str) -> Callable[..., Any]:
    """What the method `name` does to tensors."""
    return _DIFFERENT.get(name) or getattr(Variable, name)


def bind(name: str, form: Callable[..., Any] | None = None) -> None:
    """Have the native method or property `name` follow Theano's rules, or call `form` instead."""
    member = vars(Variable)[name]
    native = getattr(member, "fget", member)
    theirs = door(form or native)

    @functools.wraps(native)
    def method(*args: Any, **kwargs: Any) -> Any:
        return (native if is_formula() else theirs)(*args, **kwargs)

    setattr(graph.Variable, name, property(method) if isinstance(member, property) else method)


# Whatever the layers above have bound to the engine's class builds graphs, so none can be missed.
for _name, _member in vars(Variable).items():
    _function = getattr(_member, "fget", _member)
    _is_bound = inspect.isfunction(_function) and not _function.__qualname__.startswith("Variable.")
    if _is_bound and _name not in vars(graph.Variable):
        bind(_name, _DIFFERENT.get(_name))
for _name, _form in _ADDED.items():
    setattr(graph.Variable, _name, door(_form))
