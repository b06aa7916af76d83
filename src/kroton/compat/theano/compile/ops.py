"""The identity, and operations made from Python functions."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from kroton.errors import ArgumentError, GraphTypeError
from kroton.graph.op import Op
from kroton.graph.types import Type
from kroton.graph.variable import Apply
from kroton.ops.views import Identity


@dataclass(frozen=True)
class ViewOp(Identity):
    pass


view_op = ViewOp()


def _types(given: Any, what: str) -> list[Type]:
    kinds = list(given) if isinstance(given, list | tuple) else [given]
    if not all(isinstance(kind, Type) for kind in kinds):
        raise GraphTypeError(f"{what} must list types, such as [T.dmatrix], not {given!r}")
    return kinds


class FromFunctionOp(Op):
    __props__ = ("fn",)

    def __init__(self, fn: Callable[..., Any], itypes: Any, otypes: Any, infer_shape: Any) -> None:
        self.fn = fn
        self.itypes, self.otypes = _types(itypes, "itypes"), _types(otypes, "otypes")
        if infer_shape is not None:
            self.infer_shape = infer_shape

    def perform(self, node: Apply, inputs: list[Any], output_storage: list[list[Any]]) -> None:
        results = self.fn(*inputs)
        results = results if isinstance(results, list | tuple) else [results]
        if len(results) != len(output_storage):
            raise ArgumentError(f"{self} gave {len(results)} results, not {len(output_storage)}")
        for cell, result in zip(output_storage, results, strict=True):
            cell[0] = result

    def __str__(self) -> str:
        return f"FromFunctionOp{{{getattr(self.fn, '__name__', self.fn)}}}"


def as_op(itypes: Any, otypes: Any, infer_shape: Any = None) -> Callable[..., FromFunctionOp]:
    """A decorator that makes a function of arrays into an operation, which has no gradient."""
    return functools.partial(FromFunctionOp, itypes=itypes, otypes=otypes, infer_shape=infer_shape)
