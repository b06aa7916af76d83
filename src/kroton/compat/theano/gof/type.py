"""The types of variables, and the methods that users' own types inherit."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from kroton.core.types import OpaqueType, TensorType, Type
from kroton.core.variable import Constant, Variable
from kroton.errors import ArgumentError, GraphTypeError
from kroton.extend.c_types import CNumber

from .._door import extend

__all__ = ["EnumList", "EnumType", "Generic", "PureType", "SingletonType", "Type", "generic"]

PureType = Type


class SingletonType(Type):
    """All instances of a subclass are equal."""

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self)

    def __hash__(self) -> int:
        return hash(type(self))

    def __repr__(self) -> str:
        return type(self).__name__


class Generic(OpaqueType):
    """Holds any object."""


generic = Generic()


class EnumType(CNumber, Type):
    """Named numbers: attributes in Python, and macros in C. `NAME=(alias, n)` adds an alias."""

    def __init__(self, ctype: str = "double", cname: str | None = None, **kwargs: Any) -> None:
        pairs = {name: n if isinstance(n, tuple) else (None, n) for name, n in kwargs.items()}
        self.values = {name: number for name, (_, number) in pairs.items()}
        self.aliases = {alias: name for name, (alias, _) in pairs.items() if alias}
        self.dtype = "float64" if ctype in ("double", "float") else "int64"
        vars(self).update(self.values)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, EnumType) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(frozenset(self.values.items()))

    def __getitem__(self, name: str) -> Any:
        return self.values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.values)

    def has_alias(self, alias: str) -> bool:
        return alias in self.aliases

    def get_aliases(self) -> tuple[str, ...]:
        return tuple(sorted(self.aliases))

    def fromalias(self, alias: str) -> Any:
        return self.values[self.aliases.get(alias, alias)]

    def filter(self, value: Any, strict: bool = False, allow_downcast: bool | None = None) -> Any:
        named = isinstance(value, str) and (value in self.aliases or value in self.values)
        if not named and value not in self.values.values():
            raise ArgumentError(f"{value!r} is none of {self.values}")
        return self.fromalias(value) if named else value

    def c_support_code(self) -> str:
        return "".join(f"#define {name} {number + 0}\n" for name, number in self.values.items())


class EnumList(EnumType):
    """Numbers its names, or `(name, alias)` pairs, from 0."""

    def __init__(self, *args: Any, ctype: str = "int", cname: str | None = None) -> None:
        pairs = [item if isinstance(item, tuple) else (item, None) for item in args]
        numbered: dict[str, Any] = {name: (alias, n) for n, (name, alias) in enumerate(pairs)}
        super().__init__(ctype, cname, **numbered)


def _value_validity_msg(kind: Type, a: Any) -> str:
    try:
        kind.filter(a, strict=True)
    except (TypeError, ValueError) as error:
        return str(error)
    return ""


def _filter_variable(kind: Any, other: Any, allow_convert: bool = True) -> Variable:
    x = other if isinstance(other, Variable) else kind.make_constant(other)
    fitting = x if x.type == kind else kind.convert_variable(x) if allow_convert else None
    if fitting is None:
        raise GraphTypeError(f"{x} has the type {x.type}, which cannot become {kind}")
    return fitting


def _arrays_eq(a: Any, b: Any, force_same_dtype: bool = True) -> bool:
    a, b = np.asarray(a), np.asarray(b)
    return (a.dtype == b.dtype or not force_same_dtype) and np.array_equal(a, b, equal_nan=True)


def _arrays_eq_approx(a: Any, b: Any, rtol: Any = None, atol: Any = None) -> bool:
    a, b = np.asarray(a), np.asarray(b)
    if (a.dtype, a.shape) != (b.dtype, b.shape) or a.dtype.kind in "biu":
        return _arrays_eq(a, b)
    atol = (1e-5 if a.dtype in ("float32", "complex64") else 1e-8) if atol is None else atol
    return np.allclose(a, b, 1e-5 if rtol is None else rtol, atol, equal_nan=True)


extend(
    Type,
    Constant=Constant,
    Variable=Variable,
    convert_variable=lambda kind, var: None,
    filter_variable=_filter_variable,
    is_valid_value=lambda kind, a: not _value_validity_msg(kind, a),
    make_constant=lambda kind, value, name=None: kind.Constant(kind, value, name),
    make_variable=lambda kind, name=None: kind.Variable(kind, name=name),
    value_validity_msg=_value_validity_msg,
    values_eq=lambda kind, a, b: a == b,
    values_eq_approx=lambda kind, a, b: kind.values_eq(a, b),
)
extend(
    TensorType, values_eq=staticmethod(_arrays_eq), values_eq_approx=staticmethod(_arrays_eq_approx)
)
