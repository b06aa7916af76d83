"""The structural hash of a graph: a digest of its serial form, which is the same in any process.

Objects are numbered as a breadth-first walk meets them, and each is described once, by its
registered name and its fields, with numbers for the objects that it refers to:

    x.sum(1)    ->    variable(float32, ...)  variable(float32, ..., #3)  apply(Sum(axes=...);#1;#2)

Names, tags, source lines and the values of shared variables are left out. So whoever reuses work
under a digest must take those from the graph at hand, also for the text of errors.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from kroton.core.computation import Computation
from kroton.core.serial import fields_of, loader_call, name_of
from kroton.core.shared import SharedVariable
from kroton.core.types import OpaqueType
from kroton.core.variable import Apply, Constant, Variable

_LITERALS = frozenset([type(None), bool, int, float, complex, str, bytes])


class StructuralHash(NamedTuple):
    """`digest` is None if equal digests could hide different results, and `obstacle` is the cause.

    Two graphs with one digest compute the same when their `shared` variables are paired in order.
    """

    digest: str | None
    shared: list[SharedVariable]
    obstacle: Any = None


class _Opaque(Exception):
    """Its argument may hold or run anything."""


def _bytes_digest(array: np.ndarray) -> str:
    content = hashlib.sha256(np.ascontiguousarray(array).reshape(-1).view("uint8").data)
    return f"{array.dtype.str}{array.shape}{content.hexdigest()}"


def _equals_only_itself(kind: Any) -> bool:
    return kind.__eq__ is object.__eq__


class _Walk:
    def __init__(self) -> None:
        self.met: list[Any] = []
        self.ranked: list[int] = []
        self._texts: dict[int, str] = {}
        self._alive: list[Any] = []  # An id stands for one object only while that exists.

    def text(self, item: Any) -> str:
        """A value in full, or the number of an object that has an identity."""
        kind = type(item)
        if kind in _LITERALS:
            return repr(item)
        text = self._texts.get(id(item))
        if text is None:
            self._texts[id(item)] = ""
            text = self._texts[id(item)] = self._new_text(item, kind)
            self._alive.append(item)
        if not text:  # It is a value that contains itself.
            raise _Opaque(item)
        return text

    def _joined(self, items: Iterable[Any]) -> str:
        return ",".join(map(self.text, items))

    def _new_text(self, item: Any, kind: type) -> str:
        if kind is tuple or kind is list:
            return f"{kind.__name__}({self._joined(item)})"
        if isinstance(item, Constant):
            return f"constant({self._joined([item.type, item.weak, item.data])})"
        if isinstance(item, Variable | Apply) or (name_of(kind) and _equals_only_itself(kind)):
            self.met.append(item)
            return f"#{len(self.met)}"
        if kind is OpaqueType:  # Its class is only tested for, and never called.
            return f"opaque({item.holds.__module__},{item.holds.__qualname__})"
        if name_of(kind):
            # A short text keeps the walk linear when many nodes share one large op.
            return hashlib.sha256(self._record(item).encode()).hexdigest()[:32]
        if kind is dict:
            return f"{{{self._joined(item.items())}}}"
        if (kind is np.ndarray or isinstance(item, np.generic)) and item.dtype.kind in "biufc":
            return f"{kind.__name__}({_bytes_digest(np.asarray(item))})"
        if getattr(item, "format", None) in ("csr", "csc") and kind.__module__.startswith("scipy."):
            parts = [item.shape, item.data, item.indices, item.indptr]
            return f"{item.format}({self._joined(parts)})"
        if call := loader_call(item):
            return f"call({self._joined(call)})"
        raise _Opaque(item)

    def _record(self, item: Any) -> str:
        fields: Mapping[str, Any] = fields_of(item)
        ranked = getattr(type(item), "ranked_fields", ())
        skipped = (*ranked, *getattr(type(item), "unhashed_fields", ()))
        self.ranked += [fields[name] for name in ranked]
        texts = (f"{key}={self.text(fields[key])}" for key in sorted(fields) if key not in skipped)
        return f"{name_of(type(item))}({','.join(texts)})"

    def described(self, item: Any) -> str:
        if isinstance(item, Apply):
            inputs, outputs = self._joined(item.inputs), self._joined(item.outputs)
            return f"apply({self.text(item.op)};{inputs};{outputs})"
        if isinstance(item, Variable):
            role = "shared" if isinstance(item, SharedVariable) else "variable"
            return f"{role}({self._joined([item.type, item.sizes, item.weak, item.owner])})"
        return self._record(item)


def structural_hash(computation: Computation) -> StructuralHash:
    """Hash the structure, dtypes, sizes, fields of operations and values of constants.

    An op's class may list `unhashed_fields`, which only word its errors or label it, and
    `ranked_fields`, which come from a counter, so that only their order in the graph matters.

    >>> def doubled(name):
    ...     x = kt.vector(name)
    ...     return structural_hash(Computation([x], [2 * x], [])).digest
    >>> doubled("a") == doubled("b")
    True
    """
    walk = _Walk()
    try:
        roots = computation.inputs, computation.outputs, map(tuple, computation.updates)
        lines = [walk.text(list(part)) for part in roots]
        lines += map(walk.described, walk.met)  # It grows as it is walked.
    except _Opaque as opaque:
        return StructuralHash(None, [], opaque.args[0])
    ranks = {number: rank for rank, number in enumerate(sorted(set(walk.ranked)))}
    lines.append(str([ranks[number] for number in walk.ranked]))
    shared = [x for x in walk.met if isinstance(x, SharedVariable)]
    return StructuralHash(hashlib.sha256("\n".join(lines).encode()).hexdigest(), shared)
