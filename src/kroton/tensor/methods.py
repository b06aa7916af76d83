"""Gives `Variable` the methods and properties of an array."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any, NoReturn

from kroton.core.comparison import compare
from kroton.core.jit_trace import REMEDY_FOR_CONDITIONS, UnknownLengthError, current_trace
from kroton.core.op import as_tensor
from kroton.core.types import TensorType
from kroton.core.variable import Variable, users_line
from kroton.errors import GraphTypeError, UnsupportedError
from kroton.ops import functions
from kroton.ops.views import Identity
from kroton.tensor import elementwise, indexing, products, reductions, searching, shapes, structure
from kroton.tensor.arguments import DEVICE, check_device


def _spread(arguments: tuple[Any, ...]) -> Any:
    """`f(1, 2)` and `f((1, 2))` mean the same."""
    first = arguments[0] if len(arguments) == 1 else 0
    return arguments if isinstance(first, int | str) or not _has_axes(first) else first


def _has_axes(value: Any) -> bool:
    return getattr(value, "ndim", hasattr(value, "__iter__")) > 0


def _reshape(x: Variable, *shape: Any, ndim: int | None = None) -> Variable:
    if len(shape) == 2 and _has_axes(shape[0]):
        return shapes.reshape(x, *shape)
    return shapes.reshape(x, _spread(shape), ndim)


def _transpose(x: Variable, *axes: Any) -> Variable:
    return shapes.transpose(x, None if axes in ((), (None,)) else _spread(axes))


def _dimshuffle(x: Variable, *order: Any) -> Variable:
    return shapes.dimshuffle(x, _spread(order))


def _copy(x: Variable, name: str | None = None) -> Variable:
    """A new variable with the same value."""
    result = Identity()(x)
    result.name = name
    return result


def _length(x: Variable) -> int:
    length = as_tensor(x).static_shape[0] if as_tensor(x).ndim else None
    if length is None:
        raise GraphTypeError(f"{x!r} has no fixed length; use .shape[0], or declare the size")
    return length


def _iterate(x: Variable) -> Iterator[Variable]:
    if current_trace.get() and as_tensor(x).static_shape[:1] == (None,):
        raise UnknownLengthError(
            f"cannot unpack {x!r}: its length is not known while it is traced."
            f"\n  built at {users_line()}\n  Index it, or go through it with kt.scan or kt.vmap."
        )
    return iter([indexing.getitem(x, i) for i in range(_length(x))])


def _truth(x: Variable) -> bool:
    if isinstance(x.type, TensorType) and current_trace.get():
        raise GraphTypeError(
            f"{x!r} is traced, so it is neither true nor false.\n  built at {users_line()}"
            f"\n  {REMEDY_FOR_CONDITIONS}"
        )
    if isinstance(x.type, TensorType):
        raise GraphTypeError(
            f"{x!r} is symbolic, so it is neither true nor false; "
            "choose with where(), combine with & and |, or test with `is None`"
        )
    return True


def _assign(x: Variable, index: Any, value: Any) -> NoReturn:
    raise GraphTypeError("a variable cannot be changed; use y = set_subtensor(x[index], value)")


def _to_device(x: Variable, device: Any, *, stream: None = None) -> Variable:
    check_device(device)
    if stream is not None:
        raise UnsupportedError("a symbolic tensor is not moved, so it takes no stream")
    return x


_METHODS: dict[str, Any] = {
    "__getitem__": indexing.getitem,
    "__setitem__": _assign,
    "__len__": _length,
    "__iter__": _iterate,
    "__bool__": _truth,
    "__pos__": as_tensor,
    "__round__": elementwise.round,
    "__divmod__": lambda x, y: (x // y, x % y),
    "__rdivmod__": lambda x, y: (y // x, y % x),
    "__matmul__": products.matmul,
    "__rmatmul__": lambda x, y: products.matmul(y, x),
    "_equal": lambda x, y: functions.equal(x, y),  # What a `Comparison` builds its node with.
    "_not_equal": lambda x, y: functions.not_equal(x, y),
    "to_device": _to_device,
    "reshape": _reshape,
    "transpose": _transpose,
    "dimshuffle": _dimshuffle,
    "copy": _copy,
    "conj": lambda x: functions.conj(x),
    "compress": lambda x, condition, axis=None: searching.compress(condition, x, axis),
}
for _module, _names in {
    elementwise: "astype clip round",
    indexing: "take",
    products: "dot",
    reductions: "all any argmax argmin cumprod cumsum max mean min norm prod ptp std sum var",
    searching: "argsort nonzero searchsorted sort",
    shapes: "flatten ravel squeeze swapaxes",
    structure: "diagonal repeat trace",
}.items():
    _METHODS.update({name: getattr(_module, name) for name in _names.split()})


def _ignoring_no_out(method: Any) -> Any:
    """NumPy's functions, such as `np.sum(x)`, call the method with `out=None`."""

    @functools.wraps(method)
    def call(*args: Any, out: Any = None, **options: Any) -> Any:
        if out is not None:
            raise GraphTypeError(f"a variable's {method.__name__} has no `out`; use its result")
        return method(*args, **options)

    return call


_WITH_OUT = "all any argmax argmin clip cumprod cumsum max mean min prod round std sum var"
for _name in _WITH_OUT.split():
    _METHODS[_name] = _ignoring_no_out(_METHODS[_name])

_PROPERTIES: dict[str, Any] = {
    "shape": shapes.shape,
    "size": shapes.size,
    "T": shapes.transpose,
    "mT": shapes.matrix_transpose,
    "real": lambda x: functions.real(x),
    "imag": lambda x: functions.imag(x),
}

Variable.device = DEVICE  # type: ignore[attr-defined]
Variable.__eq__ = lambda self, other: compare(self, other, True)  # type: ignore[method-assign]
Variable.__ne__ = lambda self, other: compare(self, other, False)  # type: ignore[method-assign]
for _name, _function in _METHODS.items():
    setattr(Variable, _name, _function)
for _name, _function in _PROPERTIES.items():
    setattr(Variable, _name, property(_function))
