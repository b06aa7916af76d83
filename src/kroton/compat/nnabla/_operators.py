"""Operators and subscripts of variables and arrays, as calls of NNabla's functions."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from kroton.errors import UnsupportedError
from kroton.extend.types import host_array

from . import functions as F
from ._modes import modes
from ._nd_array import NdArray, Tensor
from ._storage import Shape
from ._variable import Variable
from .parameter import get_parameters

Operator = Callable[..., Any]


def _binary(with_tensor: Operator, with_number: Operator) -> Operator:
    def apply(x: Tensor, y: Any, **options: Any) -> Any:
        return (with_tensor if isinstance(y, Tensor) else with_number)(x, y, **options)

    return apply


def _in_place(apply: Operator) -> Operator:
    def update(x: NdArray, y: Any) -> NdArray:
        apply(x, y, outputs=[x])
        return x

    return update


_add, _multiply = _binary(F.add2, F.add_scalar), _binary(F.mul2, F.mul_scalar)
_subtract = _binary(F.sub2, lambda x, y, **options: F.add_scalar(x, -y, **options))
_divide = _binary(F.div2, lambda x, y, **options: F.mul_scalar(x, 1.0 / y, **options))


def _reshaped(x: Any, shape: Shape) -> Any:
    return x if x.shape == shape else F.reshape(x, shape)


def _padded(x: Any, ndim: int) -> Any:
    return _reshaped(x, (1,) * (ndim - x.ndim) + x.shape)


def _matmul(x: Any, y: Any) -> Any:
    if not (isinstance(y, Tensor) and x.ndim and y.ndim):
        raise AssertionError(f"@ takes Variables or NdArrays that have axes, not {x!r} and {y!r}")
    if x.ndim == y.ndim == 1:
        return F.sum(x * y)
    columns = y if y.ndim > 1 else F.reshape(y, (-1, 1))
    ndim = max(x.ndim, columns.ndim)
    product = (F.affine if ndim == 2 else F.batch_matmul)(_padded(x, ndim), _padded(columns, ndim))
    *batch, height, width = product.shape
    return _reshaped(product, (*batch, *[height][: x.ndim > 1], *[width][: y.ndim > 1]))


def _is_listed(item: Any) -> bool:
    return isinstance(item, list | tuple | Tensor) or (
        isinstance(item, np.ndarray) and item.ndim > 0
    )


def _basic(shape: Shape, items: tuple[Any, ...]) -> tuple[list[slice], Shape]:
    """A slice for each axis, and the shape of the result."""
    dots = [i for i, item in enumerate(items) if item is Ellipsis] or [len(items)]
    spare = len(shape) - sum(item is not None and item is not Ellipsis for item in items)
    if len(dots) > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    if spare < 0:
        raise IndexError(f"too many indices for {len(shape)}-D array")
    slices: list[slice] = []
    result = []
    for item in (*items[: dots[0]], *[slice(None)] * spare, *items[dots[0] + 1 :]):
        if item is None:
            result.append(1)
            continue
        size = shape[len(slices)]
        if isinstance(item, slice):
            result.append(len(range(size)[item]))
        elif -size <= (index := operator.index(item)) < size:
            item = slice(index % size, index % size + 1, 1)
        else:
            raise IndexError(
                f"index {index} is out of bounds for axis {len(slices)} with size {size}"
            )
        slices.append(item)
    return slices, tuple(result)


def _values(item: Any) -> np.ndarray:
    if isinstance(item, Tensor):
        return (item.data if isinstance(item, Variable) else item).get_data("r")
    return host_array(item)


def _is_mask(item: Any) -> bool:
    if not isinstance(item, Tensor):
        return host_array(item).dtype == bool
    form = (item.data if isinstance(item, Variable) else item)._buffer.form
    return form is not None and form.dtype == bool


def _advanced(shape: Shape, items: tuple[Any, ...]) -> tuple[Any, Shape]:
    """The indices for `gather_nd`, and the shape of the result."""
    given = [item for item in items if item is not None]
    mixed = any(isinstance(item, slice) or item is Ellipsis for item in given)
    if mixed or len({isinstance(item, Tensor) for item in given}) > 1:
        raise UnsupportedError(f"mixed advanced indexing: {', '.join(map(repr, items))}")
    if len(given) == 1 and _is_mask(given[0]):
        indices = np.array(np.nonzero(_values(given[0])))
    elif isinstance(given[0], Tensor):
        indices = F.stack(*given)
    else:
        indices = np.array(np.broadcast_arrays(*map(host_array, given)))
    leading = next(i for i, item in enumerate(items) if item is not None)
    later = len(items) - len(given) - leading
    return indices, (1,) * leading + indices.shape[1:] + (1,) * later + shape[indices.shape[0] :]


def _getitem(x: Any, key: Any) -> Any:
    items = key if isinstance(key, tuple) else (key,)
    if any(map(_is_listed, items)):
        indices, shape = _advanced(x.shape, items)
        return _reshaped(F.gather_nd(x, indices), shape)
    slices, shape = _basic(x.shape, items)
    bounds: Any = ([getattr(part, name) for part in slices] for name in ("start", "stop", "step"))
    return _reshaped(F.slice(x, *bounds) if slices else F.identity(x), shape)


def _scattered(x: Any, key: Any, value: Any) -> Any:
    items = key if isinstance(key, tuple) else (key,)
    if any(map(_is_listed, items)):
        indices, shape = _advanced(x.shape, items)
    else:
        slices, shape = _basic(x.shape, items)
        places = [np.arange(size)[part] for size, part in zip(x.shape, slices, strict=True)]
        indices = np.array(np.meshgrid(*places, indexing="ij"))
    if value.shape != shape:
        value = F.broadcast(_padded(value, len(shape)), shape)
    value = _reshaped(value, indices.shape[1:] + x.shape[indices.shape[0] :])
    return F.scatter_nd(value, indices, out=x)


def _set_in_array(x: NdArray, key: Any, value: Any) -> None:
    _scattered(x, key, value if isinstance(value, Tensor) else NdArray.from_numpy_array(value))


def _set_in_variable(x: Variable, key: Any, value: Any) -> None:
    if isinstance(value, NdArray):
        value = Variable(value.shape).apply(data=value)
    elif not isinstance(value, Variable):
        value = Variable.from_numpy_array(value)
    changed = _scattered(x.get_unlinked_variable().apply(parent=x.parent), key, value)
    if changed.parent:  # Otherwise it has run, and `no_grad` kept no graph.
        x.rewire_on(changed)


def _reshape(x: Variable, shape: Any, unlink: bool = False) -> Variable:
    """The same storage in another shape: as a function of `x`, or else unlinked."""
    return x._unlinked_view(shape) if unlink else F.reshape(x, shape)


def _bool_fill(x: Any, mask: Any, value: float) -> Any:
    return F.bool_fill(x, mask, value, outputs=[x])


def _no_grad(y: Variable) -> Variable:
    """A copy of the graph in which the parameters need no gradient."""
    frozen = set(get_parameters(grad_only=False).values())
    copies: dict[tuple[Variable, Any], Variable] = {}

    def copied(x: Variable) -> Variable:
        return x.get_unlinked_variable(False) if x in frozen else copies.get((x, x.parent), x)

    def rebuild(function: Any) -> None:
        outputs, inputs = function.outputs, map(copied, function._inputs)
        made = function._unconnected()(
            *inputs, n_outputs=len(outputs), auto_forward=modes.auto_forward
        )
        for old, new in zip(outputs, made if len(outputs) > 1 else [made], strict=True):
            copies[old, function] = new
            new._need_grad = False if old._need_grad is False else None

    y.visit(rebuild)
    return copied(y)


_METHODS: dict[type, Any] = {
    Tensor: {
        "__pos__": lambda x: x,
        "__neg__": lambda x: F.mul_scalar(x, -1),
        "__add__": _add,
        "__radd__": _add,
        "__sub__": _subtract,
        "__rsub__": F.r_sub_scalar,
        "__mul__": _multiply,
        "__rmul__": _multiply,
        "__truediv__": _divide,
        "__rtruediv__": F.r_div_scalar,
        "__pow__": _binary(F.pow2, F.pow_scalar),
        "__rpow__": F.r_pow_scalar,
        "__matmul__": _matmul,
        "__getitem__": _getitem,
    },
    NdArray: {
        "__iadd__": _in_place(_add),
        "__isub__": _in_place(_subtract),
        "__imul__": _binary(F.mul2, _in_place(_multiply)),
        "__itruediv__": _binary(F.div2, _in_place(_divide)),
        "__setitem__": _set_in_array,
        "bool_fill": _bool_fill,
        "masked_fill": _bool_fill,
    },
    Variable: {
        "__setitem__": _set_in_variable,
        "reshape": _reshape,
        "no_grad": _no_grad,
        "bool_fill_": _bool_fill,
        "masked_fill_": _bool_fill,
    },
}
for _owner, _methods in _METHODS.items():
    for _name, _method in _methods.items():
        setattr(_owner, _name, _method)
