"""Checks, which fail with the exception that their op names."""

from __future__ import annotations

from typing import Any

from pytensor.raise_op import CheckAndRaise

import kroton as kt
from kroton.errors import CheckError
from kroton.pytensor.translation import rule

_EXCEPTIONS: dict[str, type[Exception]] = {}


@rule(CheckAndRaise)
def _check(op: Any, node: Any, x: kt.Variable, *conditions: kt.Variable) -> kt.Variable:
    """A failed check carries only its message, so that names the class."""
    label = f"({op.exc_type.__module__}.{op.exc_type.__qualname__})"
    _EXCEPTIONS[label] = op.exc_type
    for condition in conditions:
        x = kt.require(x, condition, f"{op.msg} {label}")
    return x


def as_declared(error: CheckError) -> Exception:
    """The exception that PyTensor would have raised."""
    for label, kind in _EXCEPTIONS.items():
        message, found, _ = str(error).partition(f" {label}")
        if found:
            return kind(message)
    return error
