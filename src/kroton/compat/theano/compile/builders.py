"""Operations made from graphs."""

from __future__ import annotations

from typing import Any

from kroton.core.variable import Apply
from kroton.transforms import control
from kroton.transforms.autodiff.forward import own_jvp
from kroton.transforms.autodiff.tape import own_vjp

from .._door import door
from .mode import get_mode


class OpFromGraph(control.OpFromGraph):
    """It is always inlined, so the options of the function that Theano compiled for it do nothing.

    Those accepted are `mode`, `on_unused_input`, `accept_inplace`, `profile` and
    `allow_input_downcast`.
    """

    @door
    def __init__(
        self,
        inputs: Any,
        outputs: Any,
        inline: bool = False,
        lop_overrides: Any = "default",
        grad_overrides: Any = "default",
        rop_overrides: Any = "default",
        connection_pattern: Any = None,
        name: str | None = None,
        *,
        mode: Any = None,
        on_unused_input: str | None = None,
        accept_inplace: bool = False,
        allow_input_downcast: bool | None = None,
        profile: Any = None,
    ) -> None:
        get_mode(mode)
        self.is_inline = inline
        super().__init__(
            inputs,
            outputs,
            lop_overrides=lop_overrides,
            grad_overrides=grad_overrides,
            rop_overrides=rop_overrides,
            connection_pattern=connection_pattern,
            name=name,
        )

    @door
    def make_node(self, *inputs: Any) -> Apply:
        return super().make_node(*inputs)


def _prefer_methods(rule: Any, *methods: str) -> None:
    """A subclass or an instance may have derivatives of its own, as guided backpropagation does."""

    @rule.register(OpFromGraph)
    def derive(op: OpFromGraph, *arguments: Any) -> Any:
        has_own = any(hasattr(op, name) for name in methods)
        return rule.dispatch(object if has_own else control.OpFromGraph)(op, *arguments)


_prefer_methods(own_vjp, "L_op", "grad")
_prefer_methods(own_jvp, "R_op")
