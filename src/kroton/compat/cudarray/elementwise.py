"""Elementwise functions, and the operators of arrays."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import kroton as kt
from kroton.errors import ShapeError
from kroton.extend.eager import Operand, Route, compiled, dispatching, remembered
from kroton.extend.types import host_array

from ._arrays import LIKE_CUDA, float_, ndarray, stored
from ._plans import as_stored, plain, target, wrapped

__all__ = [
    "abs", "absolute", "add", "clip", "cos", "divide", "equal", "exp", "fabs", "greater",
    "greater_equal", "less", "less_equal", "log", "log1p", "maximum", "minimum", "multiply",
    "negative", "not_equal", "power", "sin", "sqrt", "subtract", "tanh", "true_divide",
]  # fmt: skip

_NUMBERS = (int, float, np.integer, np.floating, np.bool_)
_FEW_ROWS = 16
_FORWARD, _REFLECTED, _IN_PLACE = (0, 1), (1, 0), (0, 1, 0)


def _promoted(*operands_and_options: Any) -> kt.Variable:
    *operands, function, count, dtype = operands_and_options
    return function(*(kt.astype(x, dtype) for x in operands[:count]))


@remembered
def _prepared(
    function: Callable[..., Any],
    floats: bool,
    kinds: tuple[Any, ...],
    count: int,
    out: int | None,
    in_order: bool,
) -> tuple[Any, bool, tuple[int, ...]]:
    """The plan, whether it takes its arrays flattened, and the shape of the result.

    Each argument's kind is the type of a number, or the dtype and shape of an array. The first
    `count` are the operands, and the one at `out` is written to. Only arrays that are `in_order`,
    as C has it, can be flattened.
    """
    shapes = [kind[1] for kind in kinds if isinstance(kind, tuple)]
    try:
        shape = np.broadcast_shapes(*shapes, (1,) if LIKE_CUDA else ())
    except ValueError:
        raise ShapeError(f"cannot broadcast arrays of shapes {shapes} together") from None
    if out is not None and kinds[out][1] != shape:
        raise ShapeError(f"a result of shape {shape} does not fit shape {kinds[out][1]}")
    # A kernel's vectors lie along the last axis, so short rows are best run together.
    has_many_rows = math.prod(shape[:-1]) > _FEW_ROWS
    flat = in_order and has_many_rows and all(s == shape for s in shapes)

    def form(kind: Any) -> Operand:
        if not isinstance(kind, tuple):
            return Operand(np.dtype(kind), ())
        if flat:
            return Operand(kind[0], (None,))
        axes = zip(kind[1], shape[len(shape) - len(kind[1]) :], strict=True)
        return Operand(kind[0], tuple(None if own == whole else 1 for own, whole in axes))

    # A Python zero stands for a number, which never widens an array.
    dtype = stored(np.result_type(*(k[0] if isinstance(k, tuple) else k() for k in kinds[:count])))
    dtype = np.dtype(float_) if floats and dtype.kind != "f" else dtype
    options = function, count, dtype.name
    return compiled(as_stored(_promoted), options, tuple(map(form, kinds)), out), flat, shape


def _resolved(
    function: Callable[..., Any], floats: bool, operands: Sequence[Any], out: Any
) -> tuple[Route, list[Any], tuple[int, ...]]:
    """The route from the operands and `out`, the arguments of its function, and the shape."""
    arguments, where = list(map(plain, operands)), None
    if out is not None:
        where = next((i for i, x in enumerate(operands) if x is out), len(operands))
        arguments[where : where + 1] = [target(out)]
    kinds: Any = [(x.dtype, x.shape) if type(x) is np.ndarray else type(x) for x in arguments]
    in_order = all(x.flags.c_contiguous for x in arguments if type(x) is np.ndarray)
    program, flat, shape = _prepared(function, floats, tuple(kinds), len(operands), where, in_order)
    return Route(program, tuple(range(len(arguments))), where, flat), arguments, shape


def _apply(function: Callable[..., Any], floats: bool, *operands_and_out: Any) -> Any:
    """Broadcast and promote the operands, to a float if `floats`, and apply `function` to them."""
    *operands, out = operands_and_out
    route, arguments, shape = _resolved(function, floats, operands, out)
    if route.flat:
        arguments = [x.ravel() if type(x) is np.ndarray else x for x in arguments]
    results = route.function(*arguments)
    return wrapped(results[0].reshape(shape)) if out is None else out


def _operation(function: Callable[..., Any], floats: bool) -> Callable[..., Any]:
    """A function of the operands, and then of `out` or None."""
    return dispatching(
        functools.partial(_apply, function, floats),
        lambda *arguments: _resolved(function, floats, arguments[:-1], arguments[-1])[0],
        ndarray,
    )


def unary(function: Callable[..., Any], floats: bool = True) -> Callable[..., Any]:
    operation = _operation(function, floats)
    return lambda x, out=None: operation(x, out)


def _binary(function: Callable[..., Any], floats: bool = False) -> Callable[..., Any]:
    operation = _operation(function, floats)
    return lambda x1, x2, out=None: operation(x1, x2, out)


add, subtract, multiply = map(_binary, (kt.add, kt.subtract, kt.multiply))
maximum, minimum = map(_binary, (kt.maximum, kt.minimum))
equal, not_equal = map(_binary, (kt.equal, kt.not_equal))
greater, greater_equal = map(_binary, (kt.greater, kt.greater_equal))
less, less_equal = map(_binary, (kt.less, kt.less_equal))
divide = true_divide = _binary(kt.divide, floats=True)
abs = absolute = unary(kt.absolute, floats=False)
negative = unary(kt.negative, floats=False)
cos, sin, tanh, fabs = map(unary, (kt.cos, kt.sin, kt.tanh, kt.absolute))
exp, log, log1p, sqrt = map(unary, (kt.exp, kt.log, kt.log1p, kt.sqrt))


_power, _clip = _operation(kt.power, False), _operation(kt.clip, False)
_squares = {int: _operation(kt.square, False), float: _operation(kt.square, True)}


def power(x1: Any, x2: Any, out: Any = None) -> Any:
    if type(x2) in _squares and x2 == 2:
        return _squares[type(x2)](x1, out)
    return _power(x1, x2, out)


def clip(a: Any, a_min: Any, a_max: Any, out: Any = None) -> Any:
    if a_min is None or a_max is None:
        return minimum(a, a_max, out) if a_min is None else maximum(a, a_min, out)
    return _clip(a, a_min, a_max, out)


def _computable(x: Any) -> bool:
    if type(x) is ndarray or type(x) is np.ndarray:
        return x.dtype.char in "fd?bBhHiIlLqQ"
    return isinstance(x, _NUMBERS)


def _method(name: str, call: Callable[..., Any], order: tuple[int, ...]) -> Callable[..., Any]:
    """An operator, which leaves masked arrays, strings and the like to NumPy's.

    `order` says which of its two arguments are the operands of `call` and, if any, its `out`.
    """
    inherited, arranged = getattr(np.ndarray, name), operator.itemgetter(*order)

    def method(self: Any, other: Any) -> Any:
        if _computable(other) and _computable(self):
            return call(*arranged((self, other)))
        if order is _IN_PLACE:
            host_array(other)  # It refuses a mask, which the result could not keep.
        return inherited(self, other)

    return method


def _attach(name: str, function: Callable[..., Any], order: tuple[int, ...]) -> None:
    floats = function is kt.divide

    def route(*pair: Any) -> Route | None:
        if not all(map(_computable, pair)):
            return None
        out = pair[0] if order is _IN_PLACE else None
        found = _resolved(function, floats, [pair[i] for i in order[:2]], out)[0]
        return found._replace(positions=order[:2])

    general = _method(name, _binary(function, floats), order)
    setattr(ndarray, name, dispatching(general, route, ndarray))


def _square_route(x: Any, exponent: Any) -> Route | None:
    """The value of an exponent chooses the program, so no other power has a route."""
    is_square = type(exponent) is int and exponent == 2 and _computable(x)
    return _resolved(kt.square, False, [x], None)[0] if is_square else None


_ARITHMETIC = {"add": kt.add, "sub": kt.subtract, "mul": kt.multiply, "truediv": kt.divide}
_COMPARISONS = {
    "eq": kt.equal, "ne": kt.not_equal, "gt": kt.greater, "ge": kt.greater_equal, "lt": kt.less,
    "le": kt.less_equal,
}  # fmt: skip
for _prefix, _order in (("", _FORWARD), ("r", _REFLECTED), ("i", _IN_PLACE)):
    for _name, _function in _ARITHMETIC.items():
        _attach(f"__{_prefix}{_name}__", _function, _order)
for _name, _function in _COMPARISONS.items():
    _attach(f"__{_name}__", _function, _FORWARD)
_raised = dispatching(_method("__pow__", power, _FORWARD), _square_route, ndarray)
ndarray.__pow__ = _raised  # type: ignore[method-assign]
ndarray.__rpow__ = _method("__rpow__", power, _REFLECTED)  # type: ignore[method-assign]
ndarray.__ipow__ = _method("__ipow__", power, _IN_PLACE)  # type: ignore[method-assign]
ndarray.__neg__ = negative  # type: ignore[method-assign]
