"""The structural hash of a graph: a digest of its serial form, which is the same in any process.

Objects are numbered as a breadth-first walk meets them, and each is described once, by its
registered name and its fields, with numbers for the objects that it refers to:

    x.sum(1)    ->    variable(...)(None)  variable(...)(#3)  apply(Sum(axes=...);#1;#2)

Names, tags, source lines and the values of shared variables are left out. A `Fingerprint` is the
stricter digest that compiled programs are kept under, since they also word errors.
"""

from __future__ import annotations

import functools
import hashlib
import sys
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from kroton.core.computation import Computation
from kroton.core.dtypes import kind_code
from kroton.core.op import Operation
from kroton.core.pickling import GraphObject
from kroton.core.serial import fields_of, loader_call, name_of
from kroton.core.shared import SharedVariable
from kroton.core.types import OpaqueType, Type
from kroton.core.variable import Apply, Constant, Origin, Variable, users_line
from kroton.system.sources import is_in_package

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


def _own_name(kind: type) -> str | None:
    """None for a user's class. A door's op or type may go by the path that it imitates."""
    if name := name_of(kind):
        return name
    module = sys.modules.get(kind.__module__)
    if not issubclass(kind, Operation | Type) or module is None:
        return None
    is_own = is_in_package(vars(module).get("__file__") or "")
    found = vars(module).get(kind.__qualname__)
    return f"{kind.__module__}.{kind.__qualname__}" if is_own and found is kind else None


class _Walk:
    def __init__(self) -> None:
        self.met: list[Any] = []
        self.ranked: list[int] = []
        self.texts: dict[int, str] = {}
        self.alive: list[Any] = []  # An id stands for one object only while that exists.
        self._kinds: dict[Any, str] = {}  # Of variables, few of which differ.

    def text(self, item: Any) -> str:
        """A value in full, or the number of an object that has an identity."""
        kind = type(item)
        if kind in _LITERALS:
            return repr(item)
        text = self.texts.get(id(item))
        if text is None:
            self.texts[id(item)] = ""
            text = self.texts[id(item)] = self._new_text(item, kind)
            self.alive.append(item)
        if not text:  # It is a value that contains itself.
            raise _Opaque(item)
        return text

    def _joined(self, items: Iterable[Any]) -> str:
        return ",".join(map(self.text, items))

    def _numbered(self, item: Any) -> str:
        self.met.append(item)
        return f"#{len(self.met)}"

    def _constant(self, x: Constant) -> str:
        return f"constant({self._joined([x.type, x.weak, x.data])})"

    def _unhashed(self, kind: type) -> Iterable[str]:
        return getattr(kind, "unhashed_fields", ())

    def _new_text(self, item: Any, kind: type) -> str:
        if isinstance(item, GraphObject):
            return self._constant(item) if isinstance(item, Constant) else self._numbered(item)
        if kind is tuple or kind is list:
            return f"{kind.__name__}({self._joined(item)})"
        name = _own_name(kind)
        if name and _equals_only_itself(kind):
            return self._numbered(item)
        if name and isinstance(item, OpaqueType) and vars(item).keys() <= {"holds"}:
            # Its class is only tested for, and never called.
            return f"{name}({item.holds.__module__},{item.holds.__qualname__})"
        if name:
            # A short text keeps the walk linear when many nodes share one large op.
            return hashlib.sha256(self._record(item).encode()).hexdigest()[:32]
        if kind is dict:
            return f"{{{self._joined(item.items())}}}"
        if (kind is np.ndarray or isinstance(item, np.generic)) and kind_code(
            item.dtype
        ) in "biufc":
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
        skipped = (*ranked, *self._unhashed(type(item)))
        self.ranked += [fields[name] for name in ranked]
        texts = (f"{key}={self.text(fields[key])}" for key in sorted(fields) if key not in skipped)
        return f"{_own_name(type(item))}({','.join(texts)})"

    def described(self, item: Any) -> str:
        if isinstance(item, Apply):
            inputs, outputs = self._joined(item.inputs), self._joined(item.outputs)
            return f"apply({self.text(item.op)};{inputs};{outputs})"
        if isinstance(item, Variable):
            return f"{self._kind_of(item)}({self.text(item.owner)})"
        return self._record(item)

    def _kind_of(self, x: Variable) -> str:
        key = type(x), self.text(x.type), x.sizes, x.weak
        text = self._kinds.get(key)
        if text is None:
            text = self._kinds[key] = f"{self._role(x)}({self._joined([x.type, x.sizes, x.weak])})"
        return text

    def _role(self, x: Variable) -> str:
        return "shared" if isinstance(x, SharedVariable) else "variable"

    def digest(self, computation: Computation) -> str:
        roots = computation.inputs, computation.outputs, map(tuple, computation.updates)
        lines = [self.text(list(part)) for part in roots]
        lines += map(self.described, self.met)  # It grows as it is walked.
        ranks = {number: rank for rank, number in enumerate(sorted(set(self.ranked)))}
        lines.append(str([ranks[number] for number in self.ranked]))
        return hashlib.sha256("\n".join(lines).encode()).hexdigest()

    @property
    def shared(self) -> list[SharedVariable]:
        return [x for x in self.met if isinstance(x, SharedVariable)]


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
        return StructuralHash(walk.digest(computation), walk.shared)
    except _Opaque as opaque:
        return StructuralHash(None, [], opaque.args[0])


class _StrictWalk(_Walk):
    """It also describes all else that the compiler can see, short of where the lines are."""

    def __init__(self) -> None:
        super().__init__()
        self.lines: dict[Origin, str] = {}
        self.arrays: list[str] = []  # The contents of the constants that are not scalars.
        self._equals: dict[Hashable, int] = {}
        self._line(users_line())  # It is blamed for nodes that the compiler adds by itself.

    def _line(self, origin: Origin) -> str:
        return self.lines.get(origin) or self.lines.setdefault(origin, f"line {len(self.lines)}")

    def _constant(self, x: Constant) -> str:
        return self._numbered(x)  # Patterns tell one constant from an equal one.

    def _unhashed(self, kind: type) -> Iterable[str]:
        return ()

    def _role(self, x: Variable) -> str:
        return f"{type(x).__module__}.{type(x).__qualname__}"

    def _new_text(self, item: Any, kind: type) -> str:
        text = super()._new_text(item, kind)
        if isinstance(item, Operation | OpaqueType):
            # Nodes merge if their ops are equal, which ops with the same fields need not be.
            try:
                number = self._equals.setdefault(item, len(self._equals))
            except TypeError:
                number = self._equals.setdefault(id(item), len(self._equals))
            return f"{text}={number}"
        return text

    def described(self, item: Any) -> str:
        text = super().described(item)
        if isinstance(item, Apply):
            return f"{text}{self._line(item.origin)}{'' if item.origin.line else item.origin}"
        if isinstance(item, Constant) and item.sizes:
            self.arrays.append(self.text(item.data))
        elif isinstance(item, Constant):
            text += self.text(item.data)
        return f"{text}{item.name!r}" if isinstance(item, Variable) else text


class Fingerprint:
    """Graphs with one `digest` compile to one program, but for the source lines in its errors.

    Beyond the structure, it covers names, the wording of errors, and which nodes share a line. It
    gives a graph's objects names that are the same in all such graphs. `outline` is a digest of all
    but the contents of constant arrays.
    """

    def __init__(self, outline: str, walk: _StrictWalk) -> None:
        self.outline, self.shared, self._walk = outline, walk.shared, walk
        self.digest = hashlib.sha256(" ".join([outline, *walk.arrays]).encode()).hexdigest()

    @property
    def constants(self) -> list[Constant]:
        return [x for x in self._walk.met if isinstance(x, Constant)]

    def name_of(self, item: Any) -> str | None:
        """None for what is not in the graph."""
        walk = self._walk
        return walk.lines.get(item) if isinstance(item, Origin) else walk.texts.get(id(item))

    @functools.cached_property
    def _objects(self) -> dict[str, Any]:
        walk = self._walk
        lines = {name: origin for origin, name in walk.lines.items()}
        return {walk.texts[id(item)]: item for item in walk.alive} | lines

    def named(self, name: str) -> Any:
        return self._objects[name]


def fingerprint(computation: Computation) -> Fingerprint | None:
    """None if a user's code is in the graph."""
    walk = _StrictWalk()
    try:
        return Fingerprint(walk.digest(computation), walk)
    except (_Opaque, RecursionError):  # A constant may hold any nesting of lists.
        return None
