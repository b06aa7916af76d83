"""Shared tensors, under the names that Theano's pickles use."""

from __future__ import annotations

from typing import Any

from kroton import TensorType
from kroton.extend.types import Type

from .._door import only_default
from ..compile.sharedvalue import SharedVariable, shared


class TensorSharedVariable(SharedVariable):
    def __init__(
        self,
        name: str | None,
        type: Type,
        value: Any,
        strict: bool,
        allow_downcast: bool | None = None,
        container: Any = None,
    ) -> None:
        only_default("container", container)
        super().__init__(type, value, name, strict=strict, allow_downcast=allow_downcast)

    @staticmethod
    def admits(x: SharedVariable) -> bool:
        return isinstance(x.type, TensorType)

    def __setstate__(self, state: dict[str, Any]) -> None:
        if (box := state.pop("container", None)) is not None:
            options = {"strict": box.strict, "allow_downcast": box.allow_downcast}
            SharedVariable.__init__(self, state["type"], box.storage[0], state["name"], **options)
        vars(self).update(state)


class ScalarSharedVariable(TensorSharedVariable):
    """Only old pickles make one."""


tensor_constructor = shared
