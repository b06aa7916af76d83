"""The table that says how each primitive is written in ONNX."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from kroton.core.dtypes import TABLE
from kroton.core.sizes import Size
from kroton.io.onnx.graph import Value

# `rule(builder, op, sizes, *arguments)` gets the sizes of the result, and the arguments of `infer`.
# It gives None to leave the op to its `expand`. The result is then cast to the op's dtype.
Rule = TypeVar("Rule", bound=Callable[..., Value | None])
Sizes = tuple[Size, ...]


class Entry(NamedTuple):
    write: Callable[..., Value | None]
    widens: bool


RULES: dict[type, Entry] = {}


def rule(*kinds: type, widens: bool = True) -> Callable[[Rule], Rule]:
    """Register a rule.

    ONNX Runtime has few kernels for narrow dtypes, so one that `widens` gets its operands as int64,
    uint64, float32 or float64. That of a linear op serves complex tensors too, one part at a time.
    """

    def register(write: Rule) -> Rule:
        RULES.update(dict.fromkeys(kinds, Entry(write, widens)))
        return write

    return register


def rule_for(op: Any) -> Entry | None:
    """A subclass has the rule of its base, unless it computes something else."""
    for kind in type(op).__mro__:
        if kind in RULES:
            return RULES[kind]
        if "reference" in vars(kind):
            break
    return None


def widened(x: Value) -> Value:
    if x.dtype in ("float32", "float64", "int64", "uint64"):
        return x
    return replace(x, wire=x.cast(TABLE[x.dtype].arithmetic if x.is_float else "int64").wire)


def signed(x: Value) -> Value:
    """The same bits, for arithmetic that wraps around and has no uint64 kernel."""
    return x.cast("int64") if x.dtype == "uint64" else x


def ordered(x: Value) -> Value:
    """Numbers that are not unsigned, in the order of `x`."""
    return signed(x) + -(2**63) if x.dtype == "uint64" else x
