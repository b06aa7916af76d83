"""Theano's classes for what the engine composes from other operations."""

from __future__ import annotations

import dataclasses
import sys
from abc import ABCMeta
from collections.abc import Callable
from typing import Any, ClassVar

from kroton import Apply, Constant, Op, TensorType, Variable
from kroton import function as compiled
from kroton.config import config
from kroton.errors import UnsupportedError
from kroton.extend.types import as_tensor

from .._door import RUNNING, door, overridden
from .._overrides import Redefined, gradients, listed, tangents


class _CountsEngineOps(ABCMeta):
    stands_for: tuple[type, ...]

    def __instancecheck__(cls, op: Any) -> bool:
        return super().__instancecheck__(op) or isinstance(op, vars(cls).get("stands_for", ()))


class Composed(Op, metaclass=_CountsEngineOps):
    """Calling it runs `build`, so the graph holds the engine's own nodes and none of this class.

    The engine's operations of the classes in `stands_for` count as instances. A user's subclass
    that changes how it runs gets a node of its own, as any other operation of theirs does.
    """

    __props__: ClassVar[tuple[str, ...]] = ()
    build: Callable[..., Any]

    def operands(self, *inputs: Any) -> list[Variable]:
        """The inputs of the node that Theano made for this call."""
        return [x if isinstance(x, Variable) else as_tensor(x) for x in inputs]

    @door
    def __call__(self, *inputs: Any, return_list: bool = False, **options: Any) -> Any:
        if overridden(self, Composed, RUNNING):
            return super().__call__(*inputs, return_list=return_list, **options)
        if not overridden(self, Composed):
            built = self.build(*inputs, **options)
        else:
            operands = self.operands(*inputs, **options)
            built = self.build(*operands)
            dense = (isinstance(x.type, TensorType) for x in [*operands, *listed(built)])
            if isinstance(built, list | tuple) or not all(dense):
                return super().__call__(*operands, return_list=return_list)
            built = Redefined(self)(built, *operands)
        return listed(built) if return_list or isinstance(built, tuple) else built

    @door
    def make_node(self, *inputs: Any, **options: Any) -> Apply:
        if not overridden(self, Composed):
            return self._engine_node(self(*inputs, return_list=True, **options))
        operands = self.operands(*inputs, **options)
        return Apply(self, operands, [y.type() for y in listed(self.build(*operands))])

    def _engine_node(self, outputs: list[Variable]) -> Apply:
        node = outputs[0].owner
        if node is None or node.outputs != outputs:
            raise UnsupportedError(f"{self} is not one node in kroton; call it instead")
        return node

    @door
    def perform(self, node: Apply, inputs: Any, output_storage: Any, params: Any = None) -> None:
        runners = vars(node).setdefault("_evaluators", {})
        key = Composed, config.compile_key()
        if key not in runners:
            blanks = [x.type() for x in node.inputs]
            pairs = zip(node.inputs, blanks, strict=True)
            built = self.build(*(x if isinstance(x, Constant) else blank for x, blank in pairs))
            runners[key] = compiled(blanks, listed(built), on_unused_input="ignore")
        for cell, value in zip(output_storage, runners[key](*inputs), strict=True):
            cell[0] = value

    def grad(self, inputs: Any, output_grads: Any) -> list[Variable]:
        return gradients(self.build, inputs, output_grads)

    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Variable]:
        return self.grad(inputs, output_grads)

    def R_op(self, inputs: Any, eval_points: Any) -> list[Any]:
        return tangents(self.build, inputs, eval_points)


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
