"""Operations made from graphs."""

from __future__ import annotations

from typing import Any

import kroton as kt
from kroton import Apply
from kroton.extend.protocol import DERIVATIVES, HostOp

from .._door import door
from .._sources import stand_for
from .mode import get_mode


class OpFromGraph(kt.OpFromGraph):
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
        stand_for(dict(zip(inputs, self.inner_inputs, strict=False)))

    @door
    def make_node(self, *inputs: Any) -> Apply:
        return super().make_node(*inputs)

    def as_primitive(self) -> Any:
        """An instance may have been given derivatives of its own, for guided backpropagation."""
        return self if DERIVATIVES.isdisjoint(vars(self)) else HostOp(self)
