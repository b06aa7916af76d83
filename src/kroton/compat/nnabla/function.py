"""Function objects, such as `Affine(ctx, base_axis)`, and functions written in Python."""

from __future__ import annotations

import functools
from typing import Any

from . import functions as _functions  # noqa: F401  Declares every type.
from ._declare import DECLARED
from ._function import Function, Sink
from ._python_function import PythonFunction, UnsafeVariable
from .context import Context, context_scope

__all__ = ["Function", "PythonFunction", "UnsafeVariable"]


def _construct(type_name: str, ctx: Context, *args: Any, **kwargs: Any) -> Function:
    if type_name == "Sink":
        return Sink("Sink", {"one_input_grad": [*args, *kwargs.values(), True][0]})
    declared = DECLARED[type_name].declared
    if len(args) > len(declared.arguments):
        raise TypeError(f"{type_name} takes a context, and then {declared.arguments}")
    with context_scope(ctx):
        return declared.with_defaults(dict(zip(declared.arguments, args, strict=False)) | kwargs)


def __getattr__(name: str) -> Any:
    if name not in DECLARED:
        raise AttributeError(f"kroton does not provide nnabla.function.{name}")
    return functools.partial(_construct, name)
