"""What all the operations share: their layout, and Theano's protocol over composed results."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from theano._door import refuse_overrides  # type: ignore[import-not-found]
from theano.sandbox.cuda import as_cuda_ndarray_variable  # type: ignore[import-not-found]

import kroton as kt
from kroton import Apply, Variable
from kroton.errors import GraphTypeError
from kroton.extend.autodiff import DisconnectedType
from kroton.extend.graph import blank_like
from kroton.extend.primitives import Identity
from kroton.extend.shapes import Extent, sizes_agree, smaller
from kroton.extend.types import as_tensor


def batch_first(c01b: Any) -> Variable:
    x = as_cuda_ndarray_variable(c01b)
    if x.ndim != 4:
        raise GraphTypeError(f"{x!r} must have 4 axes: channel, row, column and batch or filter")
    return kt.transpose(x, (3, 0, 1, 2))


def batch_last(bc01: Variable) -> Variable:
    return kt.transpose(bc01, (1, 2, 3, 0))


def at_least(x: Variable, size: Extent, least: Extent, action: str, problem: str) -> Variable:
    """`x`, if `size >= least`. `problem` is a template over the two."""
    return sizes_agree(action, problem)(x, smaller(size, least), least)


class C01BOp(kt.Op):
    """Calling it gives the engine's operations that `build` composes."""

    build: Callable[..., Any]

    def __call__(self, *inputs: Any, return_list: bool = False, **options: Any) -> Any:
        refuse_overrides(self, C01BOp)
        result = self.build(*inputs, **options)
        return [result] if return_list and isinstance(result, Variable) else result

    def _applied(self, inputs: Sequence[Any]) -> tuple[list[Variable], list[Variable]]:
        """Operands that are distinct and independent of each other, and the results from them."""
        operands = [Identity()(x) for x in inputs]
        return operands, self(*operands, return_list=True)

    def make_node(self, *inputs: Any) -> Apply:
        inner = [blank_like(as_tensor(x)) for x in inputs]
        whole = kt.OpFromGraph(inner, self(*inner, return_list=True), name=str(self))
        return whole.make_node(*inputs)

    def grad(self, inputs: Sequence[Any], output_grads: Sequence[Variable]) -> list[Variable]:
        operands, outputs = self._applied(inputs)
        pairs = zip(outputs, output_grads, strict=True)
        known = {y: g for y, g in pairs if not isinstance(g.type, DisconnectedType)}
        return kt.grad(None, operands, known_grads=known, disconnected_inputs="ignore")

    def R_op(self, inputs: Sequence[Any], eval_points: Sequence[Any]) -> list[Variable | None]:
        operands, outputs = self._applied(inputs)
        moving = {x: v for x, v in zip(operands, eval_points, strict=True) if v is not None}
        if not moving:
            return [None] * len(outputs)
        return kt.Rop(outputs, [*moving], [*moving.values()], disconnected_outputs="ignore")
