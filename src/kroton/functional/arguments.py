"""A jitted function's arguments: the key that picks a trace, and the variables that it sees."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from kroton.core.shared import SharedVariable
from kroton.core.trees import Structure, flatten
from kroton.core.types import TensorType, host_array, is_array
from kroton.core.variable import Variable
from kroton.errors import ArgumentError
from kroton.functional.watching import ByIdentity
from kroton.nn.module import Module
from kroton.ops.promotion import weakened
from kroton.optim.base import Optimizer
from kroton.sparse.types import SparseType, is_scipy_sparse

_NUMBERS = {int: "int64", float: "float64", complex: "complex128"}
_TRACED, SYMBOLIC = object(), object()
_LONGEST_UNPACKED = 16

Axis = tuple[int, int]  # The number of an input, and one of its axes.


class Static(NamedTuple):
    """Stands in for an argument that `static` names, so that nothing looks inside it."""

    value: Any


class Declared(NamedTuple):
    """The part of a key that gives the sizes that its trace knows."""

    sizes: tuple[tuple[Axis, int], ...]

    @classmethod
    def of(cls, axes: Collection[Axis], values: list[Any]) -> Declared:
        return cls(tuple([((n, axis), values[n].shape[axis]) for n, axis in sorted(axes)]))

    @classmethod
    def short(cls, values: list[Any]) -> Declared:
        shapes = [(n, x.shape) for n, x in enumerate(values) if type(x) is np.ndarray]
        sizes = [((n, axis), size) for n, shape in shapes for axis, size in enumerate(shape)]
        return cls(tuple([each for each in sizes if each[1] <= _LONGEST_UNPACKED]))


@dataclass
class Inputs:
    """Makes the variables that stand for the arguments."""

    declared: dict[Axis, int]
    made: list[Variable] = field(default_factory=list)

    @classmethod
    def for_key(cls, key: tuple[Any, ...]) -> Inputs:
        return cls({axis: n for x in key if type(x) is Declared for axis, n in x.sizes})

    def add(self, value: Any, name: str) -> Variable:
        self.made.append(self._type_of(value, name)(name))
        return self.made[-1]

    def _type_of(self, value: Any, name: str) -> TensorType | SparseType:
        if type(value) in _NUMBERS:
            return TensorType(_NUMBERS[type(value)], ())
        if is_scipy_sparse(value):
            return SparseType(value.format if value.format == "csc" else "csr", value.dtype)
        if value.dtype.kind in "OSUMm":
            raise ArgumentError(
                f"`{name}` is an array of {value.dtype}; jit takes arrays of numbers"
            )
        known = (self.declared.get((len(self.made), axis)) for axis in range(value.ndim))
        shape = [1 if n == 1 else size for n, size in zip(value.shape, known, strict=True)]
        return TensorType(value.dtype.newbyteorder("="), shape)


def _static_key(value: Any) -> Any:
    if isinstance(value, Module | Optimizer | SharedVariable):
        return ByIdentity(value)
    if isinstance(value, list | tuple | dict):
        leaves, structure = flatten(value)
        return structure, *map(_static_key, leaves)
    try:
        hash(value)
    except TypeError:
        raise ArgumentError(
            f"jit cannot tell one {type(value).__name__} from another, since it has no hash; pass "
            "arrays in tuples, lists or dicts, and settings in a frozen dataclass"
        ) from None
    return type(value), repr(value) if isinstance(value, float) else value


def take_apart(item: Any, key: list[Any], values: list[Any]) -> None:
    """Add to `key` all that a trace depends on, and to `values` what its function is given."""
    kind = type(item)
    if kind is np.ndarray:
        shape = item.shape
        key += item.dtype, tuple([n == 1 for n in shape]) if 1 in shape else len(shape)
        values.append(item)
    elif kind in _NUMBERS:
        key.append(kind)
        values.append(item)
    elif isinstance(item, Module):
        key.append(id(item))  # The trace's watch keeps it alive.
    elif kind is Static:
        key.append(_static_key(item.value))
    elif isinstance(item, list | tuple):
        key += kind, len(item)
        for part in item:
            take_apart(part, key, values)
    elif isinstance(item, Mapping):
        key += kind, tuple(item)
        for part in item.values():
            take_apart(part, key, values)
    elif isinstance(item, Variable) and not isinstance(item, SharedVariable):
        key.append(SYMBOLIC)
    elif is_scipy_sparse(item):
        key += _TRACED, item.format, item.dtype
        values.append(item)
    elif _holds_numbers(item):
        take_apart(host_array(item), key, values)
    else:
        key.append(_static_key(item))


def _holds_numbers(item: Any) -> bool:
    return not isinstance(item, Variable | type | str | bytes) and is_array(item)


def with_inputs(item: Any, name: str, inputs: Inputs) -> Any:
    """The argument as the traced function sees it. It visits the values as `take_apart` does."""
    if type(item) is Static:
        return item.value
    if isinstance(item, list | tuple | Mapping):
        parts = dict(item) if isinstance(item, Mapping) else dict(enumerate(item))
        traced = [with_inputs(part, f"{name}[{key!r}]", inputs) for key, part in parts.items()]
        outline = flatten(item).structure
        return Structure(outline.kind, outline.keys, (Structure(),) * len(traced)).rebuild(traced)
    if type(item) in _NUMBERS:
        return weakened(inputs.add(item, name))
    if is_scipy_sparse(item):
        return inputs.add(item, name)
    return inputs.add(host_array(item), name) if _holds_numbers(item) else item
