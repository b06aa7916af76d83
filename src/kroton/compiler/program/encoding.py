"""The stored form of a linked program: a JSON table of records, each after those that it refers to.

    Failure(ShapeError, "add", ..., Origin("model.py", 41))    ->    [["class", "ShapeError"],
        ["graph", "line 3"], ..., ["record", "Failure", [0], "add", ..., [1]]]

A record is a tag of `_Reader`, and then its parts. A part is a number, a text, a truth value, null,
or `[n]` for the value of an earlier record. Reading makes only the classes that it is given, and
those with a registered name.

What the user's graph holds is not stored. It is named as the graph's `Fingerprint` names it, and is
taken from the graph at hand: constants, operations, and source lines. Arrays that were folded from
constants are folded again, so no copy of the user's data is left behind, and NumPy warns as before.
"""

from __future__ import annotations

import base64
import dataclasses
import json
import zlib
from collections.abc import Iterable, Mapping
from types import ModuleType
from typing import Any

import numpy as np

from kroton import errors
from kroton.compiler.program.detaching import init_fields
from kroton.compiler.rewrite.folding import Folded, Folding
from kroton.core import sizes as sz
from kroton.core.dtypes import kind_code
from kroton.core.hashing import Fingerprint
from kroton.core.op import Operation
from kroton.core.serial import CLASSES, LOADERS, fields_of, loader_call, name_of
from kroton.core.types import Type
from kroton.core.variable import Apply, Constant, Origin, Variable

_LARGEST_ARRAY = 4096  # Bytes. A program that needs a larger one of its own is not stored.
_LARGEST_SHAPE = 64  # Elements.
_PLAIN = frozenset([type(None), bool, int, float, str])
_FROM_THE_GRAPH = (Constant, Operation, Type, Origin)
_SIZE_FUNCTIONS = {f.__name__: f for f in (sz.quotient, sz.minimum, sz.maximum, sz.if_negative)}

Classes = Mapping[str, type]


class Unstorable(Exception):
    """Its argument has no stored form."""


def record_classes(*modules: ModuleType) -> Classes:
    """The named tuples and dataclasses in some modules, and kroton's errors."""
    found = [item for module in modules for item in vars(module).values() if isinstance(item, type)]
    records = [kind for kind in found if issubclass(kind, tuple) or dataclasses.is_dataclass(kind)]
    exceptions = [getattr(errors, name) for name in errors.__all__]
    return {kind.__name__: kind for kind in (*records, *exceptions, Folding)}


def _is_trivial(folding: Folding) -> bool:
    """Arithmetic on real scalars and on shapes, which can neither warn nor hold a data set."""
    return all(
        x.size <= _LARGEST_SHAPE and kind_code(x.dtype) in ("biu" if x.ndim else "biuf")
        for x in folding.operands
        if isinstance(x, np.ndarray)
    )


class _Writer:
    def __init__(self, graph: Fingerprint, classes: Classes) -> None:
        self.table: list[list[Any]] = []
        self._graph, self._classes = graph, classes
        self._constants = {id(x.data): x for x in graph.constants}
        self._written: dict[int, list[int]] = {}
        self._alive: list[Any] = []  # An id stands for one object only while that exists.
        self._atoms: dict[sz.Atom, list[int]] = {}

    def add(self, tag: str, *parts: Any) -> list[int]:
        self.table.append([tag, *parts])
        return [len(self.table) - 1]

    def remember(self, item: Any, reference: list[int]) -> list[int]:
        self._written[id(item)] = reference
        self._alive.append(item)
        return reference

    def part(self, item: Any) -> Any:
        if type(item) in _PLAIN:
            return item
        return self._written.get(id(item)) or self.remember(item, self._write(item, type(item)))

    def _of(self, tag: str, items: Iterable[Any]) -> list[int]:
        return self.add(tag, *map(self.part, items))

    def _write(self, item: Any, kind: type) -> list[int]:
        if kind is tuple or kind is list:
            return self._of(kind.__name__, item)
        if kind is dict:
            return self._of("dict", (x for pair in item.items() for x in pair))
        if kind is bytes:
            return self.add("bytes", base64.b64encode(zlib.compress(item, 1)).decode())
        if kind is np.ndarray:
            return self._array(item)
        if isinstance(item, np.generic):
            return self._of("scalar", [np.asarray(item)])
        if kind is sz.Expression:
            return self._size(item)
        if kind is sz.Atom and item.kind == "symbol":
            return self.add("symbol", item.nonnegative)
        if isinstance(item, _FROM_THE_GRAPH) and (name := self._graph.name_of(item)):
            return self.add("graph", name)
        if kind is Origin and not item.line:
            return self._of("origin", item)
        if isinstance(item, Variable | Apply):
            return self._detached(item, kind)
        if isinstance(item, type) and self._classes.get(item.__name__) is item:
            return self.add("class", item.__name__)
        if isinstance(item, Operation | Type) and name_of(kind):
            if type(fields := fields_of(item)) is dict:
                return self._of("instance", [name_of(kind), fields])
        elif self._classes.get(kind.__name__) is kind and kind is not Origin:
            if isinstance(item, tuple):
                return self._of("record", [kind.__name__, *item])
            return self._of("dataclass", [kind.__name__, init_fields(item)])
        elif call := loader_call(item):
            return self._of("call", call)
        raise Unstorable(item)

    def _array(self, array: np.ndarray) -> list[int]:
        if id(array) in self._constants:
            return self._of("data", [self._constants[id(array)]])
        if array.nbytes > _LARGEST_ARRAY or kind_code(array.dtype) not in "biufc":
            raise Unstorable(array)
        layout = [str(array.dtype), array.shape, array.flags.writeable]
        return self._of("array", [*layout, array.tobytes()])

    def _size(self, size: sz.Expression) -> list[int]:
        """Atoms go first and in order, so that nothing recurses however deeply they nest."""
        atoms = self._atoms
        for atom in sz.atoms_in_order(size, atoms):
            if atom.kind == "symbol":
                atoms[atom] = self._of("size_of", [atom])
            elif atom.kind in _SIZE_FUNCTIONS:
                atoms[atom] = self._of("size_function", [atom.kind, *atom.arguments])
            else:
                raise Unstorable(atom)
        terms = (self.add("term", scale, *map(atoms.get, factors)) for factors, scale in size.terms)
        return self.add("sum", *terms)

    def _detached(self, item: Variable | Apply, kind: type) -> list[int]:
        """A host step's node and its operands; see `detaching.py`."""
        if isinstance(item, Apply):
            if kind is not Apply or "tag" in vars(item):
                raise Unstorable(item)
            outputs = [self._variable(y) for y in item.outputs]
            parts = map(self.part, (item.op, item.inputs, item.origin))
            return self.add("apply", *parts, *outputs)
        if kind is Constant:
            return self._of("constant", [item.type, item.data, item.name])
        if kind is not Variable or item.owner or self._graph.name_of(item):
            raise Unstorable(item)
        return self._variable(item)

    def _variable(self, x: Variable) -> list[int]:
        return self._of("variable", [x.type, x.sizes, x.name])


class _Reader:
    """Each method `read_<tag>` makes the value of a record from those of its parts."""

    def __init__(self, graph: Fingerprint, classes: Classes) -> None:
        self.read_graph, self._classes = graph.named, classes

    def read_tuple(self, *items: Any) -> tuple[Any, ...]:
        return items

    def read_list(self, *items: Any) -> list[Any]:
        return list(items)

    def read_dict(self, *items: Any) -> dict[Any, Any]:
        return dict(zip(items[::2], items[1::2], strict=True))

    def read_bytes(self, text: str) -> bytes:
        return zlib.decompress(base64.b64decode(text))

    def read_array(self, dtype: str, shape: Any, writeable: bool, content: bytes) -> np.ndarray:
        array = np.frombuffer(content, dtype).reshape(shape).copy()
        array.flags.writeable = writeable
        return array

    def read_scalar(self, array: np.ndarray) -> Any:
        return array[()]

    def read_data(self, x: Constant) -> np.ndarray:
        """Equal constants may lie differently in memory."""
        return np.require(x.data, requirements=["C", "A"])

    def read_fold(self, folding: Folding) -> list[Constant]:
        return folding.results()

    def read_folded(self, results: list[Constant], index: int) -> np.ndarray:
        return results[index].data

    def read_symbol(self, nonnegative: bool) -> sz.Atom:
        return sz.new_symbol(nonnegative=nonnegative)

    def read_size_of(self, symbol: sz.Atom) -> sz.Size:
        return symbol.size

    def read_size_function(self, name: str, *arguments: sz.Size) -> sz.Size:
        return _SIZE_FUNCTIONS[name](*arguments)

    def read_term(self, *factors: sz.Size) -> sz.Size:
        return sz.product(factors)

    def read_sum(self, *terms: sz.Size) -> sz.Size:
        return sum(terms)

    def read_origin(self, file: str, line: int) -> Origin:
        return Origin(file, line)

    def read_constant(self, kind: Type, data: Any, name: str | None) -> Constant:
        return Constant(kind, data, name)

    def read_variable(self, kind: Type, sizes: tuple[sz.Size, ...], name: str | None) -> Variable:
        x = Variable(kind, name=name)
        x.sizes = sizes
        return x

    def read_apply(self, op: Any, inputs: Any, origin: Origin, *outputs: Variable) -> Apply:
        return Apply(op, inputs, outputs, origin)

    def read_class(self, name: str) -> type:
        return self._classes[name]

    def read_record(self, name: str, *fields: Any) -> Any:
        return self._classes[name](*fields)

    def read_dataclass(self, name: str, fields: dict[str, Any]) -> Any:
        return self._classes[name](**fields)

    def read_instance(self, name: str, fields: dict[str, Any]) -> Any:
        item: Any = object.__new__(CLASSES[name])
        getattr(item, "__setstate__", vars(item).update)(fields)
        return item

    def read_call(self, name: str, *arguments: Any) -> Any:
        return LOADERS[name](*arguments)


def encode(value: Any, graph: Fingerprint, folds: Folded, classes: Classes) -> bytes:
    """`folds` are those of the compilation that made `value`. It may raise `Unstorable`."""
    writer = _Writer(graph, classes)
    for folding, results in folds:
        if not _is_trivial(folding):
            fold = writer.add("fold", writer.part(folding))
            for index, result in enumerate(results):
                writer.remember(result.data, writer.add("folded", fold, index))
    try:
        writer.add("tuple", writer.part(value))
    except RecursionError:  # An operation's fields refer back to it.
        raise Unstorable(value) from None
    return json.dumps(writer.table, separators=(",", ":")).encode()


def decode(stored: bytes, graph: Fingerprint, classes: Classes) -> Any:
    """The value again, for any graph with the digest of the one that it was made from."""
    reader, values = _Reader(graph, classes), list[Any]()
    for tag, *parts in json.loads(stored):
        arguments = [values[part[0]] if type(part) is list else part for part in parts]
        values.append(getattr(reader, f"read_{tag}")(*arguments))
    return values[-1][0]
