"""A signature as plain tuples and words, by which the executor binds a call with no Python.

`executor/callable.c` reads them. It asks a slot to `accept` only the values that are rare.
"""

from __future__ import annotations

import array
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

import kroton._executor as executor
from kroton.core.trees import Structure
from kroton.core.types import TensorType
from kroton.runtime.signature import Signature, Slot


class Binding(NamedTuple):
    parameters: tuple[Any, ...]  # Each one's keyword or None, its tree, and its number of leaves.
    inputs: tuple[Any, ...]  # Each one's `accept`, and the storage of its default or None.
    forms: bytes  # For each input: a NumPy type number or -1, how it casts, a rank, and sizes.
    returns: Any  # A tree.


def _tree(structure: Structure) -> Any:
    if structure.is_leaf:
        return None
    return structure.kind, structure.keys, tuple(map(_tree, structure.children))


def _form(slot: Slot) -> list[int]:
    kind = slot.type
    if not isinstance(kind, TensorType) or type(kind).filter is not TensorType.filter:
        return [-1, executor.CASTS_NOTHING, 0]
    casting = executor.CASTS_SAFELY
    if slot.strict:
        casting = executor.CASTS_NOTHING
    elif slot.rounds or slot.allow_downcast:
        casting = executor.ROUNDS_NUMBERS
    sizes = (-1 if size is None else size for size in kind.shape)
    return [np.dtype(kind.dtype).num, casting, kind.ndim, *sizes]


def binding_of(signature: Signature) -> Binding:
    uses, slots = Counter(parameter.name for parameter in signature.parameters), signature.slots
    return Binding(
        parameters=tuple(
            (x.name if uses[x.name] == 1 else None, _tree(x.structure), len(x.structure.paths()))
            for x in signature.parameters
        ),
        inputs=tuple((x.accept, None if x.default is None else x.default.storage) for x in slots),
        forms=array.array("q", [word for slot in slots for word in _form(slot)]).tobytes(),
        returns=_tree(signature.returns),
    )
