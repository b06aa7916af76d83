"""`theano.function`."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

from kroton.errors import UnusedInputError
from kroton.function import Function
from kroton.function import function as native_function

from .._door import door, only_default
from ..configdefaults import config
from .mode import get_mode

__all__ = ["Function", "UnusedInputError", "function"]

Function.maker = property(lambda f: SimpleNamespace(fgraph=f.graph))  # type: ignore[attr-defined]
Function.profile = None  # type: ignore[attr-defined]


@door
def function(
    inputs: Any,
    outputs: Any = None,
    mode: Any = None,
    updates: Any = None,
    givens: Any = None,
    no_default_updates: Any = False,
    accept_inplace: bool = False,
    name: str | None = None,
    rebuild_strict: bool = True,
    allow_input_downcast: bool | None = None,
    profile: Any = None,
    on_unused_input: str | None = None,
) -> Function:
    """Operations that overwrite an operand are always accepted, because they get a copy.

    A replacement of another type is always refused, whatever `rebuild_strict` says.
    """
    only_default("profile", profile or None)
    mode = get_mode(mode)
    return native_function(
        inputs,
        list(outputs) if isinstance(outputs, tuple) else outputs,
        updates=updates,
        givens=givens,
        no_default_updates=no_default_updates,
        on_unused_input=on_unused_input or config.on_unused_input,
        allow_input_downcast=allow_input_downcast,
        name=name,
        backend=mode.backend,
        rewrite=mode.rewrite,
    )
