"""Showing a value while a function runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from kroton.core.op import as_tensor
from kroton.core.variable import Apply, Variable
from kroton.extend.op import Op


class Print(Op):
    """Passes its operand on, and prints it at each call that needs the result.

    `attrs` names the attributes or methods of the value to show in its place, and
    `global_fn(op, value)` replaces the printing. Derivatives pass through, and print nothing.

    >>> x = kt.vector("x")
    >>> doubled = (2 * Print("x has", attrs=["shape", "max"])(x)).eval({x: [1, 5]})
    x has shape = (2,)
    x has max = 5.0
    """

    __props__ = ("message", "attrs", "global_fn")

    def __init__(
        self,
        message: str = "",
        attrs: Sequence[str] = ("__str__",),
        global_fn: Callable[[Print, Any], None] | None = None,
    ) -> None:
        self.message, self.global_fn = message, global_fn
        self.attrs = (attrs,) if isinstance(attrs, str) else tuple(attrs)

    def __str__(self) -> str:
        return f"Print{{{self.message}}}"

    def make_node(self, x: Any) -> Apply:
        x = x if isinstance(x, Variable) else as_tensor(x)
        out = x.type()
        out.sizes = x.sizes
        return Apply(self, [x], [out])

    def perform(self, node: Apply, inputs: list[Any], output_storage: list[list[Any]]) -> None:
        (value,) = inputs
        output_storage[0][0] = value
        if self.global_fn is not None:
            self.global_fn(self, value)
            return
        for name in self.attrs:
            shown = getattr(value, name)
            label = " ".join(filter(None, [self.message, "" if name == "__str__" else name]))
            print(*([label, "="] if label else []), shown() if callable(shown) else shown)

    def do_constant_folding(self, node: Apply) -> bool:
        return False

    def infer_shape(self, node: Apply, shapes: list[Any]) -> list[Any]:
        return shapes

    def grad(self, inputs: list[Variable], output_grads: list[Variable]) -> list[Variable]:
        return output_grads

    def R_op(self, inputs: list[Variable], eval_points: list[Variable]) -> list[Variable]:
        return eval_points
