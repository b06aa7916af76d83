"""Showing a value while a function runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from kroton.core.op import Opaque, as_tensor
from kroton.core.types import TensorType
from kroton.core.variable import Apply, Variable
from kroton.ops.views import dims


@dataclass(unsafe_hash=True)
class Print(Opaque):
    """Passes its operand on, and prints it at each call that needs the result.

    `attrs` names the attributes or methods of the value to show in its place, and
    `global_fn(op, value)` replaces the printing. Derivatives pass through, and print nothing.

    >>> x = kt.vector("x")
    >>> doubled = (2 * Print("x has", attrs=["shape", "max"])(x)).eval({x: [1, 5]})
    x has shape = (2,)
    x has max = 5.0
    """

    message: str = ""
    attrs: Sequence[str] = ("__str__",)
    global_fn: Callable[[Print, Any], None] | None = None

    def __post_init__(self) -> None:
        self.attrs = (self.attrs,) if isinstance(self.attrs, str) else tuple(self.attrs)

    def __str__(self) -> str:
        return f"Print{{{self.message}}}"

    def make_node(self, x: Any) -> Apply:
        x = x if isinstance(x, Variable) else as_tensor(x)
        out = x.type()
        out.sizes = x.sizes
        return Apply(self, [x], [out])

    def reference(self, value: Any) -> list[Any]:
        if self.global_fn is not None:
            self.global_fn(self, value)
            return [value]
        for name in self.attrs:
            shown = getattr(value, name)
            label = " ".join(filter(None, [self.message, "" if name == "__str__" else name]))
            print(*([label, "="] if label else []), shown() if callable(shown) else shown)
        return [value]

    def can_fold(self, node: Apply) -> bool:
        return False

    def declared_shapes(self, node: Apply) -> list[Any]:
        return [dims(x) if isinstance(x.type, TensorType) else None for x in node.inputs]

    def vjp(self, gs: list[Variable], outputs: list[Variable], x: Variable) -> list[Variable]:
        return gs

    def jvp(self, tangents: list[Variable], outputs: list[Variable], x: Variable) -> list[Variable]:
        return tangents
