"""Theano's classes for what the engine composes from other operations."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Callable
from typing import Any, ClassVar

from kroton.errors import UnsupportedError
from kroton.graph.op import Op
from kroton.graph.variable import Apply

from .._door import door, refuse_overrides


class _CountsEngineOps(type):
    stands_for: tuple[type, ...]

    def __instancecheck__(cls, op: Any) -> bool:
        return super().__instancecheck__(op) or isinstance(op, vars(cls).get("stands_for", ()))


class Composed(Op, metaclass=_CountsEngineOps):
    """Calling it runs `build`, so the graph holds the engine's own nodes and none of this class.

    The engine's operations of the classes in `stands_for` count as instances.
    """

    __props__: ClassVar[tuple[str, ...]] = ()
    build: Callable[..., Any]

    @staticmethod
    def _base() -> type:
        """The last class that may say how the operation runs and is differentiated."""
        return Composed

    @door
    def __call__(self, *inputs: Any, return_list: bool = False, **options: Any) -> Any:
        refuse_overrides(self, self._base())
        built = self.build(*inputs, **options)
        if isinstance(built, list | tuple):
            return list(built)
        return [built] if return_list else built

    def make_node(self, *inputs: Any) -> Apply:
        outputs = self(*inputs, return_list=True)
        node = outputs[0].owner
        if node is None or node.outputs != outputs:
            raise UnsupportedError(f"{self} is not one node in kroton; call it instead")
        return node


def op_class(name: str, function: Callable[..., Any], /, *stands_for: type, **fields: Any) -> Any:
    """A class with these fields and defaults, whose instances pass them on to `function`."""

    def build(op: Composed, *inputs: Any, **options: Any) -> Any:
        return function(*inputs, **options, **{field: getattr(op, field) for field in fields})

    made = dataclasses.make_dataclass(
        name,
        [(field, Any, default) for field, default in fields.items()],
        bases=(Composed,),
        namespace={"build": build, "stands_for": stands_for},
        unsafe_hash=True,
    )
    made.__module__ = sys._getframe(1).f_globals["__name__"]  # Where pickle looks for it.
    return made
