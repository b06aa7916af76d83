"""An ONNX graph while it is being built: its wires, its nodes, and the values that rules handle."""

from __future__ import annotations

import functools
import operator
import re
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from kroton.core import sizes as sz
from kroton.core.constraints import ShapeConstraints
from kroton.core.dtypes import ALL_FLOATS, real_dtype
from kroton.core.sizes import UNKNOWN, Atom, Size
from kroton.core.traversal import postorder
from kroton.errors import KrotonError, LimitError

# Protobuf reads messages nested 100 deep, and a subgraph takes three levels.
_DEEPEST = 28
_PREDICATES = {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "IsNaN", "IsInf"}
_POSITIONS = {"Shape", "ArgMax", "ArgMin", "NonZero"}


@dataclass(eq=False)
class Wire:
    """A tensor of the ONNX graph. It is written only if an output `needs` it, however remotely."""

    dtype: str
    needs: list[Wire] = field(default_factory=list)
    name: str | None = None
    literal: np.ndarray | None = None
    ndim: int | None = None  # Known for the inputs and outputs of graphs.
    error: KrotonError | None = None  # Raised if it has to be written.


@dataclass(eq=False)
class Node:
    kind: str
    inputs: list[Wire]
    outputs: list[Wire]
    attributes: dict[str, Any]


@dataclass(eq=False)
class Graph:
    inputs: list[Wire] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    outputs: list[Wire] = field(default_factory=list)
    checks: dict[Value, None] = field(default_factory=dict)  # What must hold of its sizes.


class Source(NamedTuple):
    """The primitive that gave a value, and the arguments that its rule had."""

    op: Any
    arguments: Sequence[Any]


def _operator(kind: str, *, reflected: bool = False) -> Callable[..., Value]:
    return lambda *values: values[0].builder.op(kind, *(values[::-1] if reflected else values))


@dataclass(frozen=True, eq=False)
class Value:
    """A wire, and what is known of it. Only a value that stands for a variable has `sizes`."""

    builder: Builder
    wire: Wire
    sizes: tuple[Size, ...] = ()
    data: np.ndarray | None = None  # Its contents, if no input affects them.
    size: Size | None = None  # The value of an integer scalar.
    imag: Value | None = None  # With it, `wire` is the real part of a complex tensor.
    from_weights: bool = False
    source: Source | None = None

    __array_ufunc__ = None
    __add__, __radd__ = _operator("Add"), _operator("Add", reflected=True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", reflected=True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", reflected=True)
    __lt__, __le__ = _operator("Less"), _operator("LessOrEqual")
    __gt__, __ge__ = _operator("Greater"), _operator("GreaterOrEqual")
    __and__, __or__, __xor__ = _operator("And"), _operator("Or"), _operator("Xor")
    __neg__, __abs__, __invert__ = _operator("Neg"), _operator("Abs"), _operator("Not")
    equals = _operator("Equal")

    @property
    def dtype(self) -> str:
        return self.wire.dtype

    @property
    def ndim(self) -> int:
        return len(self.sizes)

    @property
    def is_float(self) -> bool:
        return self.dtype in ALL_FLOATS

    @property
    def uniform(self) -> Any:
        """The number in all its elements, if that is known."""
        if self.data is None or not self.data.size:
            return None
        first = self.data.flat[0]
        return first.item() if (self.data == first).all() else None

    def apply(self, kind: str, *others: Any, **attributes: Any) -> Value:
        return self.builder.op(kind, self, *others, **attributes)

    def cast(self, dtype: str) -> Value:
        if dtype == self.dtype:
            return self
        return self.builder.node("Cast", [self], [dtype], to=np.dtype(dtype))[0]

    def where(self, then: Any, otherwise: Any) -> Value:
        """Either side may be a number, which takes the dtype of the other."""
        g = self.builder
        sides = g.alike([then, otherwise])
        dtype = sides[0].dtype
        if dtype not in ("float32", "float64", "int64"):
            return self.where(*(x.cast("int64") for x in sides)).cast(dtype)
        return g.node("Where", [self, *sides], [dtype])[0]

    def only_if(self, condition: Value, reason: str) -> Value:
        """ONNX has no assertion, so a false `condition` makes an index that is out of range.

        The runtime's error names the node that failed, which is therefore named for the `reason`.
        """
        zero = self.builder.vector([0]).apply("Gather", (~condition).cast("int64"))
        zero.wire.name = re.sub(r"\W+", "_", reason)
        return self.along("Unsqueeze", [0]).apply("Gather", zero)

    def reshape(self, sizes: Sequence[Size]) -> Value:
        return self.apply("Reshape", self.builder.vector(sizes), allowzero=1)

    def expand(self, sizes: Sequence[Size]) -> Value:
        return self.apply("Expand", self.builder.vector(sizes))

    def transpose(self, order: Sequence[int]) -> Value:
        return self if list(order) == sorted(order) else self.apply("Transpose", perm=tuple(order))

    def along(self, kind: str, axes: Sequence[int], **attributes: Any) -> Value:
        """An operator that takes a list of axes, to which an empty one would mean all."""
        return self.apply(kind, self.builder.vector(axes), **attributes) if axes else self

    def cut(self, bounds: Mapping[int, tuple[Size, Size, Size]]) -> Value:
        """Slice some axes, by ONNX's rules for (start, stop, step)."""
        if not bounds:
            return self
        starts, stops, steps = zip(*bounds.values(), strict=True)
        return self.apply("Slice", *map(self.builder.vector, (starts, stops, [*bounds], steps)))

    def pad(self, margins: Sequence[tuple[Size, Size]], fill: float = 0) -> Value:
        """`margins` has a pair for every axis."""
        amounts = [pair[side] for side in (0, 1) for pair in margins]
        if all(amount == 0 for amount in amounts):
            return self
        return self.apply("Pad", self.builder.vector(amounts), fill)


def floor_quotient(top: Value, bottom: Value) -> Value:
    """Of integers, as NumPy has it. ONNX Runtime fails on a divisor of 0, and may on -1."""
    if (bottom.uniform or 0) > 0:
        safe = bottom
    else:
        safe = (bottom.equals(0) | bottom.equals(-1)).where(1, bottom)
    quotient = top / safe
    if top.dtype == "int64":
        quotient -= (~top.apply("Mod", safe).equals(top - quotient * safe)).cast("int64")
    if safe is bottom:
        return quotient
    by_minus_one = 0 - top if top.dtype == "int64" else top.equals(-1).cast("uint64")
    return bottom.equals(0).where(0, bottom.equals(-1).where(by_minus_one, quotient))


def larger(a: Value, b: Any) -> Value:
    """For 64-bit integers, some of which ONNX Runtime's `Max` and `Min` put in the wrong order."""
    return a.apply("Max", b) if a.is_float else (a < b).where(b, a)


def smaller(a: Value, b: Any) -> Value:
    return a.apply("Min", b) if a.is_float else (a > b).where(b, a)


_SIZE_FUNCTIONS: dict[str, Callable[..., Value]] = {
    "quotient": floor_quotient,
    "minimum": smaller,
    "maximum": larger,
    "if_negative": lambda test, then, otherwise: (test < 0).where(then, otherwise),
}


class Builder:
    """Adds nodes to the innermost open graph. Equal nodes merge."""

    def __init__(self, float32: bool) -> None:
        self.float32 = float32
        self.graph = Graph()
        self.failures: list[Wire] = []
        self.weights: dict[Any, Value] = {}
        self._made: ChainMap[Any, Any] = ChainMap()
        self._literals: dict[Any, Value] = {}
        self._symbols: dict[Atom, tuple[Value, int | None]] = {}

    def stored(self, dtype: str) -> str:
        """The dtype that the file has for it; for a complex one, that of each part."""
        dtype = real_dtype(dtype)
        return "float32" if self.float32 and dtype == "float64" else dtype

    def value(self, dtype: str, needs: Sequence[Value] = (), **known: Any) -> Value:
        return Value(self, Wire(dtype, [x.wire for x in needs], **known))

    def literal(self, data: np.ndarray, dtype: str, name: str | None = None) -> Value:
        with np.errstate(over="ignore"):
            array = np.asarray(data).astype(dtype, copy=False)
        if name or array.size > 64:
            return Value(self, Wire(dtype, name=name, literal=array), data=array)
        key = (dtype, array.shape, array.tobytes())
        if key not in self._literals:
            self._literals[key] = Value(self, Wire(dtype, literal=array), data=array)
        return self._literals[key]

    def failure(self, dtype: str, error: KrotonError, needs: Sequence[Value] = ()) -> Value:
        """A value that stops the export, unless nothing turns out to need it."""
        value = self.value(dtype, needs, error=error)
        self.failures.append(value.wire)
        return value

    def alike(self, operands: Sequence[Any]) -> list[Value]:
        """Numbers among them take the dtype of the first value."""
        dtype = next((x.dtype for x in operands if isinstance(x, Value)), "int64")
        return [x if isinstance(x, Value) else self.literal(x, dtype) for x in operands]

    def node(
        self, kind: str, inputs: Sequence[Value], dtypes: Sequence[str], **attributes: Any
    ) -> list[Value]:
        wires = [x.wire for x in inputs]
        key = (kind, *wires, *attributes.items())
        if key not in self._made:
            outputs = [self.value(dtype, inputs) for dtype in dtypes]
            for y in outputs:
                y.wire.needs += [other.wire for other in outputs]
            self.graph.nodes.append(Node(kind, wires, [y.wire for y in outputs], attributes))
            self._made[key] = outputs
        return self._made[key]

    def op(self, kind: str, *operands: Any, **attributes: Any) -> Value:
        """An operator with one output."""
        inputs = self.alike(operands)
        dtype = inputs[0].dtype
        dtype = "bool" if kind in _PREDICATES else "int64" if kind in _POSITIONS else dtype
        return self.node(kind, inputs, [dtype], **attributes)[0]

    def copy(self, x: Value, ndim: int | None = None) -> Value:
        """A wire that nothing else uses, as an output of a graph must be."""
        y = self.value(x.dtype, [x], ndim=ndim)
        self.graph.nodes.append(Node("Identity", [x.wire], [y.wire], {}))
        return y

    def require(self, need: ShapeConstraints) -> None:
        """Have the open graph check these sizes. A runtime would broadcast or clip many of them."""
        for left, right, exact, *_ in need.constraints:
            if UNKNOWN not in (left, right) and self.can_compute(left) and self.can_compute(right):
                a, b = self.size(left), self.size(right)
                self.graph.checks[a.equals(b) if exact else a <= b] = None

    def output(self, x: Value, ndim: int | None = None) -> Value:
        """`x` as an output of the open graph, which is given only if that graph's checks pass."""
        checks = [check for check in self.graph.checks if not self._needs_failure(check)]
        if checks:
            x = x.only_if(functools.reduce(operator.and_, checks), "the sizes do not fit")
        return self.copy(x, ndim)

    def _needs_failure(self, x: Value) -> bool:
        needed = postorder([x.wire], lambda wire: wire.needs) if self.failures else ()
        return any(wire.error for wire in needed)

    @contextmanager
    def subgraph(self) -> Iterator[Graph]:
        if len(self._made.maps) > _DEEPEST:
            raise LimitError(f"an ONNX file cannot nest more than {_DEEPEST} loops and branches")
        outer = self.graph, self._made
        self.graph, self._made = Graph(), self._made.new_child()
        try:
            yield self.graph
        finally:
            self.graph, self._made = outer

    def symbol(self, x: Value, axis: int | None = None) -> Size:
        """A name for the size of an axis of `x`, or for the integer that it holds."""
        atom = sz.new_symbol(nonnegative=axis is not None)
        self._symbols[atom] = x, axis
        self._made[atom, "is visible"] = True
        return atom.size

    def can_compute(self, size: Size) -> bool:
        """Whether it depends on nothing within a subgraph that has been closed."""
        return all((atom, "is visible") in self._made for atom in sz.symbols_of([size]))

    def size(self, size: Size) -> Value:
        """It, as an int64 scalar."""
        for atom in sz.atoms_in_order(size, self._made):
            if atom.kind != "symbol":
                self._made[atom] = _SIZE_FUNCTIONS[atom.kind](*map(self._sum, atom.arguments))
                continue
            x, axis = self._symbols[atom]
            if axis is None:
                self._made[atom] = x.cast("int64")
            else:
                self._made[atom] = x.apply("Shape").apply("Gather", axis)
        return self._sum(size)

    def _sum(self, size: Size) -> Value:
        terms = []
        for monomial, scale in sz.terms_of(size) or [((), 0)]:
            factors = [self._made[atom] for atom in monomial]
            if scale != 1 or not factors:
                factors.append(self.literal(_wrapped(scale), "int64"))
            terms.append(functools.reduce(operator.mul, factors))
        return functools.reduce(operator.add, terms)

    def vector(self, sizes: Sequence[Size]) -> Value:
        if all(isinstance(size, int) for size in sizes):
            return self.literal(np.array(sizes), "int64")
        items = [
            self.vector([size])
            if isinstance(size, int)
            else self.size(size).along("Unsqueeze", [0])
            for size in sizes
        ]
        return self.op("Concat", *items, axis=0) if len(items) > 1 else items[0]

    def count(self, length: Size) -> Value:
        """The int64 vector 0, 1, ..., `length` - 1."""
        return self.op("Range", 0, self.size(length), 1)


def _wrapped(number: int) -> np.ndarray:
    return np.array((number + 2**63) % 2**64 - 2**63)
