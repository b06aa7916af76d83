"""The types of variables, and the methods that users' own types inherit."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from kroton.errors import ArgumentError, GraphTypeError
from kroton.extend import types
from kroton.extend.protocol import CNumber

from .._dialect import THEANO, counterpart_of
from .._door import StandIn
from . import graph

__all__ = ["EnumList", "EnumType", "Generic", "PureType", "SingletonType", "Type", "generic"]


class Type(types.Type, metaclass=StandIn):
    """A type whose variables follow Theano's rules."""

    dialect = THEANO
    Variable: Any = graph.Variable
    Constant: Any = graph.Constant

    def make_variable(self, name: str | None = None) -> Any:
        return self.Variable(self, name=name)

    def make_constant(self, value: Any, name: str | None = None) -> Any:
        return self.Constant(self, value, name)

    def convert_variable(self, var: Any) -> Any:
        return None

    def filter_variable(self, other: Any, allow_convert: bool = True) -> Any:
        x: Any = other if isinstance(other, graph.Variable) else self.make_constant(other)
        fitting = x if x.type == self else self.convert_variable(x) if allow_convert else None
        if fitting is None:
            raise GraphTypeError(f"{x} has the type {x.type}, which cannot become {self}")
        return fitting

    def value_validity_msg(self, a: Any) -> str:
        try:
            self.filter(a, strict=True)
        except (TypeError, ValueError) as error:
            return str(error)
        return ""

    def is_valid_value(self, a: Any) -> bool:
        return not self.value_validity_msg(a)

    def values_eq(self, a: Any, b: Any) -> Any:
        return a == b

    def values_eq_approx(self, a: Any, b: Any) -> Any:
        return self.values_eq(a, b)


PureType = Type


class SingletonType(Type):
    """All instances of a subclass are equal."""

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self)

    def __hash__(self) -> int:
        return hash(type(self))

    def __repr__(self) -> str:
        return type(self).__name__


@counterpart_of(types.OpaqueType)
class Generic(Type, types.OpaqueType):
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
