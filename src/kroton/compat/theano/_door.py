"""What every module of the front door is made with."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from kroton import Apply, TensorType
from kroton.config import config
from kroton.errors import UnsupportedError
from kroton.extend.primitives import Elemwise, Operation
from kroton.extend.protocol import PrimitiveAsOp
from kroton.extend.types import as_tensor, dtype_name, promote

from ._dialect import door

__all__ = [
    "StandIn",
    "anything",
    "door",
    "dtype_or",
    "elementwise",
    "only_default",
    "refuse_overrides",
]


def dtype_or(dtype: Any, default: str | None = "floatX") -> Any:
    """The name of `dtype`, or of `default` if that is None. Either can be "floatX"."""
    dtype = default if dtype is None else dtype
    dtype = dtype.dtype if isinstance(dtype, TensorType) else dtype  # As in `scalar.float32`.
    if isinstance(dtype, str) and dtype == "floatX":
        return config.theano_float
    return None if dtype is None else dtype_name(dtype)


def only_default(name: str, value: Any, default: Any = None) -> None:
    """Refuse an argument that would change the result in a way that kroton cannot follow."""
    if value is not default and not (isinstance(value, str | int) and value == default):
        raise UnsupportedError(f"kroton supports only {name}={default!r}, not {value!r}")


RUNNING = ("make_node", "perform", "make_thunk", "c_code")
DERIVING = ("grad", "L_op", "R_op", "connection_pattern")
_CALLED = RUNNING + DERIVING[:3]


def overridden(op: Any, base: type, names: Sequence[str] = RUNNING + DERIVING) -> list[str]:
    inherited = {getattr(kind, n, None) for kind in (base, PrimitiveAsOp) for n in names}
    return [n for n in names if getattr(type(op), n, None) not in {None, *inherited}]


def refuse_overrides(op: Any, base: type, names: Sequence[str] = _CALLED) -> None:
    """`op` builds the engine's own nodes, which would never call what a subclass redefines."""
    for name in overridden(op, base, names):
        raise UnsupportedError(
            f"{type(op).__name__} overrides {name} of an operation that kroton composes "
            "from others; derive it from theano.Op, or use OpFromGraph's grad_overrides"
        )


def anything(instance: Any, /) -> bool:
    return True


class StandIn(type):
    """The metaclass of a class that gives another one Theano's constructor.

    `class Door(Engine, metaclass=StandIn)` counts every `Engine` among its instances, or only
    those for which its static method `admits` is true. Instances of its `lookalikes` count too,
    and those of the classes in `stands_for` and of their subclasses.
    A subclass of `Door` is an ordinary class, unless it has an `admits` of its own.
    """

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        doors = [kind for kind in cls.__mro__ if isinstance(kind, StandIn)]
        if len(doors) > 1 and issubclass(cls, Operation) and "__new__" in vars(doors[-1]):
            fixed = getattr(doors[-1], "fixed_methods", _CALLED)  # It gives one of the engine's.
            refuse_overrides(object.__new__(cls), doors[-1], fixed)
        return super().__call__(*args, **kwargs)

    def __instancecheck__(cls, instance: Any) -> bool:
        if "admits" not in vars(cls) and any(isinstance(kind, StandIn) for kind in cls.__bases__):
            return super().__instancecheck__(instance)
        base = next(kind for kind in cls.__mro__ if not isinstance(kind, StandIn))
        if type(instance) in getattr(cls, "lookalikes", ()):
            return True
        if isinstance(instance, getattr(cls, "stands_for", ())):
            return True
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

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A pickle of Theano's gives the state of a scalar op to the instance that all share."""
        if "scalar" in state:
            vars(self).update(state)

    def _widened(self, operands: Sequence[Any]) -> Sequence[Any]:
        gives_floats = self.scalar.name in ("ceil", "floor", "reciprocal", "trunc")
        return promote(operands, "float") if gives_floats else operands


def elementwise(function: Elemwise) -> Callable[..., Any]:
    return _TheanoElemwise(function.scalar)
