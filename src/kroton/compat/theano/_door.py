"""What every module of the front door is made with."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from kroton.config import config
from kroton.errors import UnsupportedError
from kroton.graph.dialect import theano as door
from kroton.graph.op import as_tensor
from kroton.graph.types import dtype_name
from kroton.graph.variable import Apply
from kroton.ops.elemwise import Elemwise
from kroton.ops.promotion import promote

__all__ = [
    "StandIn",
    "door",
    "dtype_or",
    "elementwise",
    "extend",
    "only_default",
    "refuse_overrides",
]

if not __name__.startswith("theano."):  # A second copy would have classes and flags of its own.
    raise ImportError("call kroton.compat.install(), and then import this package as `theano`")


def dtype_or(dtype: Any, default: str | None = "floatX") -> Any:
    """The name of `dtype`, or of `default` if that is None. Either can be "floatX"."""
    dtype = default if dtype is None else dtype
    if isinstance(dtype, str) and dtype == "floatX":
        return config.theano_float
    return None if dtype is None else dtype_name(dtype)


def only_default(name: str, value: Any, default: Any = None) -> None:
    """Refuse an argument that would change the result in a way that kroton cannot follow."""
    if value is not default and not (isinstance(value, str | int) and value == default):
        raise UnsupportedError(f"kroton supports only {name}={default!r}, not {value!r}")


def refuse_overrides(op: Any, base: type) -> None:
    """`op` builds the engine's own nodes, which would never call what a subclass redefines."""
    for name in ("make_node", "perform", "make_thunk", "c_code", "grad", "L_op", "R_op"):
        if getattr(type(op), name, None) is not getattr(base, name, None):
            raise UnsupportedError(
                f"{type(op).__name__} overrides {name} of an operation that kroton composes "
                "from others; derive it from theano.Op, or use OpFromGraph's grad_overrides"
            )


def extend(owner: type, **members: Any) -> None:
    """Give one of the engine's classes methods that only Theano has."""
    for name, member in members.items():
        setattr(owner, name, member)


class StandIn(type):
    """The metaclass of a class that gives another one Theano's constructor.

    `class Door(Engine, metaclass=StandIn)` counts every `Engine` among its instances, or only
    those for which its static method `admits` is true.
    """

    def __instancecheck__(cls, instance: Any) -> bool:
        base, *others = cls.__mro__[1:]
        if any(isinstance(kind, StandIn) for kind in (base, *others)):  # A subclass of a door.
            return super().__instancecheck__(instance)
        return isinstance(instance, base) and (not hasattr(cls, "admits") or cls.admits(instance))


@dataclass(frozen=True, eq=False, repr=False)
class _TheanoElemwise(Elemwise):
    """Promotes by Theano's rules. The node that it builds holds the engine's own operation."""

    @door
    def make_node(self, *operands: Any) -> Apply:
        return Elemwise(self.scalar).make_node(*self._widened(operands))

    @door
    def __call__(self, *operands: Any) -> Any:  # type: ignore[override]
        if len(operands) == 1 and self.scalar.name in ("add", "multiply"):
            return as_tensor(operands[0])
        return Elemwise(self.scalar)(*self._widened(operands))

    def _widened(self, operands: Sequence[Any]) -> Sequence[Any]:
        gives_floats = self.scalar.name in ("ceil", "floor", "reciprocal", "trunc")
        return promote(operands, "float") if gives_floats else operands


def elementwise(function: Elemwise) -> Callable[..., Any]:
    return _TheanoElemwise(function.scalar)
