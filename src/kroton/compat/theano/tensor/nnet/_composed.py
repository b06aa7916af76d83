"""The base of what was one operation in Theano, and is a few of the engine's here."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from kroton.errors import UnsupportedError
from kroton.graph.op import Op
from kroton.graph.variable import Apply, Variable
from kroton.ops.views import Identity

from ..._door import door


class Composed(Op):
    """Calling it gives the result of `build`, so no node of the graph holds the instance."""

    build: Callable[..., Any]

    @door
    def __call__(self, *inputs: Any, return_list: bool = False, **options: Any) -> Any:
        for name in ("make_node", "perform", "grad", "L_op", "R_op"):
            if getattr(type(self), name, None) is not getattr(Composed, name, None):
                raise UnsupportedError(
                    f"{type(self).__name__} overrides {name} of an operation that kroton composes "
                    "from others; derive it from theano.Op, or use OpFromGraph's grad_overrides"
                )
        result = self.build(*inputs, **options)
        return [result] if return_list and isinstance(result, Variable) else result

    def make_node(self, *inputs: Any) -> Apply:
        return Identity().make_node(self(*inputs))

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(type(self))
