"""Hold a module's weights in fewer bits."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

import numpy as np

from kroton.core.dtypes import ALL_FLOATS, dtype_name
from kroton.core.shared import shared
from kroton.core.traversal import graph_inputs
from kroton.core.variable import Variable
from kroton.errors import ArgumentError
from kroton.nn.layers import Embedding, Linear
from kroton.nn.module import Module, Parameter
from kroton.ops.cloning import clone
from kroton.ops.promotion import cast
from kroton.ops.quantized import Dequantize, encoded
from kroton.ops.views import DimShuffle

M = TypeVar("M", bound=Module)

_GROUPS = (16, 32, 64, 128, 256)


def _rebuilt(x: Variable, new: Mapping[Variable, Variable]) -> Variable:
    """A transpose takes the new dtype. Any other expression keeps its own."""
    used = {old: cast(new[old], old.dtype) for old in graph_inputs([x]) if old in new}
    if not used or x in new:
        return new.get(x, x)
    if isinstance(op := x.producer, DimShuffle):
        return op(_rebuilt(x.operands[0], new))
    return clone(x, used)


def _substituted(item: Any, new: Mapping[Variable, Variable], seen: set[int]) -> Any:
    """`item` with the new variables for the old. What can be changed in place is."""
    if isinstance(item, Variable):
        return _rebuilt(item, new)
    if isinstance(item, tuple):
        parts = [_substituted(part, new, seen) for part in item]
        if all(part is old for part, old in zip(parts, item, strict=True)):
            return item
        return getattr(type(item), "_make", type(item))(parts)
    children: Any = vars(item) if isinstance(item, Module) else item
    if isinstance(children, list | dict) and id(item) not in seen:
        seen.add(id(item))
        keys: list[Any] = [*children] if isinstance(children, dict) else [*range(len(children))]
        for key in keys:
            children[key] = _substituted(children[key], new, seen)
    return item


def _require_module(module: Any, what: str) -> None:
    if not isinstance(module, Module):
        raise ArgumentError(f"{what} takes a module, not {module!r}")


def convert(module: M, dtype: Any) -> M:
    """Give the module new parameters of this float dtype, in place. Frozen ones are converted too.

    Running statistics keep their dtype. Graphs and functions that were built earlier keep the old
    parameters. Products read bfloat16 and float16 weights as they are, and sum in float32.

    >>> layer = kt.nn.convert(kt.nn.Linear(3, 2, rng=0), "bfloat16")
    >>> layer.weight.dtype, layer(kt.ones((1, 3))).dtype
    ('bfloat16', 'float32')
    """
    _require_module(module, "convert")
    if (dtype := dtype_name(dtype)) not in ALL_FLOATS:
        raise ArgumentError(f"parameters cannot be {dtype}; for integers, call quantize(module)")
    new: dict[Variable, Variable] = {}
    for path, old in module.named_variables().items():
        if isinstance(old, Parameter) and old.dtype in ALL_FLOATS and old.dtype != dtype:
            value = old.get_value(borrow=True)
            with np.errstate(over="ignore"):
                converted = value.astype(dtype)
            if (np.isinf(converted) != np.isinf(value)).any():
                raise ArgumentError(f"{path} has values too large for {dtype}; use a wider range")
            new[old] = parameter = Parameter(converted, old.name)
            parameter.trainable = old.trainable
    return _substituted(module, new, set())


def _matrices(module: Module) -> Iterator[tuple[Module, str, Parameter, bool]]:
    for layer in module.modules():
        weight = vars(layer).get("weight")
        if isinstance(layer, Linear | Embedding) and isinstance(weight, Parameter):
            yield layer, "", weight, isinstance(layer, Linear)
        yield from ((layer, *matrix) for matrix in layer._other_matrices())


def quantize(module: M, bits: int = 8, *, group: int = 32) -> M:
    """Hold the weights of the module's `Linear` and `Embedding` layers in 8 or 4 bits, in place.

    Each `group` of inputs to an output has one step. A layer's `weight` becomes a float32
    expression of its new variables `levels` and `steps`, and so does every attribute that was tied
    to it. It is no longer trained. To load a quantised checkpoint, quantise the module first.

    >>> layer = kt.nn.quantize(kt.nn.Linear(64, 64, rng=0))
    >>> list(layer.named_variables()), layer(kt.ones((1, 64))).dtype
    (['bias', 'levels', 'steps'], 'float32')
    """
    _require_module(module, "quantize")
    if bits not in (8, 4):
        raise ArgumentError(f"weights are quantised to 8 or 4 bits, not {bits!r}")
    if group not in _GROUPS:
        raise ArgumentError(f"a group has one of {_GROUPS} weights, not {group!r}")
    paths = {x: path for path, x in module.named_variables().items()}
    new: dict[Variable, Variable] = {}
    owned: list[tuple[Module, dict[str, Variable]]] = []
    for layer, prefix, old, by_columns in _matrices(module):
        if old in new:
            continue
        value = old.get_value(borrow=True)
        if old.dtype not in ALL_FLOATS or not np.isfinite(value).all():
            raise ArgumentError(f"cannot quantise {paths[old]}: it must hold finite real numbers")
        rows = value.T if by_columns else value
        arrays = zip(("levels", "steps"), encoded(rows, int(bits), int(group)), strict=True)
        parts: dict[str, Any] = {n: shared(a, n, shape=a.shape, borrow=True) for n, a in arrays}
        matrix = Dequantize(int(bits), rows.shape)(*parts.values())
        new[old] = matrix.T if by_columns else matrix
        owned.append((layer, {prefix + name: x for name, x in parts.items()}))
    for layer, parts in owned:
        vars(layer).update(parts)
    return _substituted(module, new, set())
