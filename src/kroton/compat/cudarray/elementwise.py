"""Elementwise functions, and the operators of arrays."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import kroton as kt
from kroton.errors import ShapeError
from kroton.extend.eager import Operand, compiled, remembered
from kroton.extend.types import host_array

from ._arrays import LIKE_CUDA, float_, ndarray, stored
from ._plans import as_stored, plain, target, wrapped

__all__ = [
    "abs", "absolute", "add", "clip", "cos", "divide", "equal", "exp", "fabs", "greater",
    "greater_equal", "less", "less_equal", "log", "log1p", "maximum", "minimum", "multiply",
    "negative", "not_equal", "power", "sin", "sqrt", "subtract", "tanh", "true_divide",
]  # fmt: skip

_NUMBERS = (int, float, np.integer, np.floating, np.bool_)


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
) -> tuple[Any, bool, tuple[int, ...]]:
    """The plan, whether it takes its arrays flattened, and the shape of the result.

    Each argument's kind is the type of a number, or the dtype and shape of an array. The first
    `count` are the operands, and the one at `out` is written to.
    """
    shapes = [kind[1] for kind in kinds if isinstance(kind, tuple)]
    try:
        shape = np.broadcast_shapes(*shapes, (1,) if LIKE_CUDA else ())
    except ValueError:
        raise ShapeError(f"cannot broadcast arrays of shapes {shapes} together") from None
    if out is not None and kinds[out][1] != shape:
        raise ShapeError(f"a result of shape {shape} does not fit shape {kinds[out][1]}")
    flat = bool(shapes) and len(shape) != 1 and all(s == shape for s in shapes)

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


def apply(function: Callable[..., Any], floats: bool, operands: tuple[Any, ...], out: Any) -> Any:
    """Broadcast and promote the operands, to a float if `floats`, and apply `function` to them."""
    arguments, where = list(map(plain, operands)), None
    if out is not None:
        written = target(out)
        if not written.flags.c_contiguous:
            np.copyto(written, apply(function, floats, operands, np.empty(out.shape, out.dtype)))
            return out
        for where, x in enumerate(operands):  # noqa: B007
            if x is out:
                break
        else:
            where = len(arguments)
            arguments.append(written)
    kinds: Any = [(x.dtype, x.shape) if type(x) is np.ndarray else type(x) for x in arguments]
    program, flat, shape = _prepared(function, floats, tuple(kinds), len(operands), where)
    if flat:
        arguments = [x.ravel() if type(x) is np.ndarray else x for x in arguments]
    results = program(*arguments)
    return wrapped(results[0].reshape(shape)) if out is None else out


def unary(function: Callable[..., Any], floats: bool = True) -> Callable[..., Any]:
    return lambda x, out=None: apply(function, floats, (x,), out)


def _binary(function: Callable[..., Any], floats: bool = False) -> Callable[..., Any]:
    return lambda x1, x2, out=None: apply(function, floats, (x1, x2), out)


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


def power(x1: Any, x2: Any, out: Any = None) -> Any:
    if type(x2) in (int, float) and x2 == 2:
        return apply(kt.square, type(x2) is float, (x1,), out)
    return apply(kt.power, False, (x1, x2), out)


def clip(a: Any, a_min: Any, a_max: Any, out: Any = None) -> Any:
    if a_min is None or a_max is None:
        return minimum(a, a_max, out) if a_min is None else maximum(a, a_min, out)
    return apply(kt.clip, False, (a, a_min, a_max), out)


def _computable(x: Any) -> bool:
    if type(x) is ndarray or type(x) is np.ndarray:
        return x.dtype.char in "fd?bBhHiIlLqQ"
    return isinstance(x, _NUMBERS)


def _attach(name: str, call: Callable[[Any, Any], Any], check: Any = None) -> None:
    """Give arrays an operator. Masked arrays, strings and the like are left to NumPy's.

    `check` sees such an operand first, since an operator that works in place cannot keep a mask.
    """
    inherited = getattr(np.ndarray, name)

    def method(self: Any, other: Any) -> Any:
        if _computable(other) and _computable(self):
            return call(self, other)
        if check:
            check(other)
        return inherited(self, other)

    setattr(ndarray, name, method)


def _attach_arithmetic(name: str, function: Callable[..., Any]) -> None:
    _attach(f"__{name}__", function)
    _attach(f"__r{name}__", lambda self, other: function(other, self))
    _attach(f"__i{name}__", lambda self, other: function(self, other, self), host_array)


_ARITHMETIC = {"add": add, "sub": subtract, "mul": multiply, "truediv": divide, "pow": power}
_COMPARISONS = {
    "eq": equal, "ne": not_equal, "gt": greater, "ge": greater_equal, "lt": less, "le": less_equal,
}  # fmt: skip
for _name, _function in _ARITHMETIC.items():
    _attach_arithmetic(_name, _function)
for _name, _function in _COMPARISONS.items():
    _attach(f"__{_name}__", _function)
ndarray.__neg__ = negative  # type: ignore[method-assign]
