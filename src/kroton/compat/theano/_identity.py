"""`==` on Theano's variables, which tests identity, and which native functions refuse as a tensor.

Native code writes `where(x == 0, a, b)`, and with a plain False that would always give `b`.
"""

from __future__ import annotations

import dis
import operator
import sys
from collections.abc import Callable
from contextvars import ContextVar
from numbers import Number
from typing import Any, NoReturn

import numpy as np

from kroton import Variable
from kroton.errors import GraphTypeError
from kroton.extend.dialects import bool_checks, current_dialect

from ._dialect import LIBRARY, THEANO, is_formula

_COMPARE = dis.opmap["COMPARE_OP"]
_last_test: ContextVar[tuple[Any, ...]] = ContextVar("last_test", default=())


def identity_test(x: Variable, other: Any, equal: bool) -> Any:
    """`x == other` or `x != other`, for the operator that called.

    Programs test `(x == y) is False` of two variables, so that is a real bool, which can carry no
    mark. It is known instead by its value and by the running function that made it.
    """
    truth = (x is other) == equal
    if isinstance(other, Variable) and other.dialect is THEANO:
        frame = sys._getframe(1).f_back
        if frame and frame.f_code.co_code[frame.f_lasti] == _COMPARE:  # And not `x in items`.
            _last_test.set((truth, id(frame), frame.f_code))
        return truth
    is_tensor_like = isinstance(other, Variable | Number | np.generic | np.ndarray | list | tuple)
    return _Verdict(truth) if is_tensor_like else NotImplemented


def _refuse() -> NoReturn:
    raise GraphTypeError(
        "`==` and `!=` test the identity of Theano's variables, and of all that is computed from "
        "them, so they give no tensor; use equal(a, b) or not_equal(a, b), or np.bool_(value) if "
        "you mean a constant"
    )


def _check_bool(value: bool) -> None:
    if not _last_test.get() or current_dialect() is THEANO:
        return
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(LIBRARY):
        frame = frame.f_back
    if _last_test.get() == (value, id(frame), frame.f_code):
        _refuse()


bool_checks.append(_check_bool)


class _Verdict:
    """A bool to Python and to Theano, but not to a native function, wherever it is passed."""

    def __init__(self, truth: bool) -> None:
        self._truth = truth

    def __bool__(self) -> bool:
        return self._truth

    def __index__(self) -> int:
        return int(self._truth)

    def __hash__(self) -> int:
        return hash(self._truth)

    def __repr__(self) -> str:
        return repr(self._truth)

    def __reduce__(self) -> tuple[Any, ...]:
        return bool, (self._truth,)

    def __invert__(self) -> _Verdict:
        return _Verdict(not self._truth)

    def __neg__(self) -> int:
        return -self._truth

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        if is_formula() and current_dialect() is not THEANO:
            _refuse()
        return np.array(self._truth, dtype)


def _like_a_bool(operation: Callable[[Any, Any], Any], is_logical: bool) -> Callable[..., Any]:
    def method(self: _Verdict, other: Any) -> Any:
        if isinstance(other, Variable):  # Its own operator takes it, or refuses.
            return NotImplemented
        result = operation(bool(self), bool(other) if isinstance(other, _Verdict) else other)
        return _Verdict(result) if is_logical and isinstance(result, bool) else result

    return method


for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    setattr(_Verdict, f"__{_name}__", _like_a_bool(getattr(operator, _name), False))
for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor"):
    _forward, _is_logical = getattr(operator, f"__{_name}__"), _name in ("and", "or", "xor")
    _reflected = lambda right, left, forward=_forward: forward(left, right)  # noqa: E731
    setattr(_Verdict, f"__{_name}__", _like_a_bool(_forward, _is_logical))
    setattr(_Verdict, f"__r{_name}__", _like_a_bool(_reflected, _is_logical))
