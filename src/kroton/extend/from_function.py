"""Operations made from Python functions."""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Callable
from typing import Any

from kroton.core.serial import loader, reduction
from kroton.core.types import Type
from kroton.core.variable import Apply
from kroton.errors import ArgumentError, GraphTypeError
from kroton.extend.op import Op


def _types(given: Any, what: str) -> list[Type]:
    kinds = list(given) if isinstance(given, list | tuple) else [given]
    if not all(isinstance(kind, Type) for kind in kinds):
        raise GraphTypeError(f"{what} must list types, such as [x.type], not {given!r}")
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
        if not isinstance(results, (list, tuple)):
            if len(output_storage) == 1:
                output_storage[0][0] = results
                return
            results = [results]
        if len(results) != len(output_storage):
            raise ArgumentError(f"{self} gave {len(results)} results, not {len(output_storage)}")
        for cell, result in zip(output_storage, results, strict=True):
            cell[0] = result

    def __str__(self) -> str:
        return f"FromFunctionOp{{{getattr(self.fn, '__name__', self.fn)}}}"

    def __reduce_ex__(self, protocol: Any) -> Any:
        # Used as a decorator, the operation has taken the name by which its function would pickle.
        module, name = getattr(self.fn, "__module__", ""), getattr(self.fn, "__name__", "")
        if getattr(sys.modules.get(module), name, None) is self:
            return reduction("decorated function", module, name)
        return super().__reduce_ex__(protocol)


@loader("decorated function")
def _named(module: str, name: str) -> FromFunctionOp:
    return getattr(importlib.import_module(module), name)


def as_op(itypes: Any, otypes: Any, infer_shape: Any = None) -> Callable[..., FromFunctionOp]:
    """A decorator that makes a function of arrays into an operation, which has no gradient.

    `itypes` and `otypes` list the types of its arguments and results. It runs in Python, also
    within a loop. For `infer_shape`, see `Op`.

    >>> x = kt.vector("x")
    >>> distinct = kt.as_op([x.type], [x.type])(np.unique)
    >>> distinct(x).eval({x: [2, 1, 2]})
    array([1., 2.], dtype=float32)
    """
    return functools.partial(FromFunctionOp, itypes=itypes, otypes=otypes, infer_shape=infer_shape)
