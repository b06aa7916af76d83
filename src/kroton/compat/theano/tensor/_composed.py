"""Theano's classes for what the engine composes from other operations."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

from kroton.errors import UnsupportedError
from kroton.graph.op import Op
from kroton.graph.variable import Apply

from .._door import door


class Composed(Op):
    """Calling it runs `build`, so the graph holds the engine's own nodes and none of this class."""

    __props__: ClassVar[tuple[str, ...]] = ()
    build: Callable[..., Any]

    @door
    def __call__(self, *inputs: Any, return_list: bool = False, **options: Any) -> Any:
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
