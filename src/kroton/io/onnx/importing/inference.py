"""Shape inference and constant folding, while a graph is being built.

A file computes its shapes with ordinary operators, and ONNX broadcasts whatever turns out to have
size 1. kroton must know ranks, axes and sizes of 1 as it builds. So each new variable is given
symbolic sizes, by its primitive's own shape rule, and a small integer tensor symbolic entries.

    Reshape(x[n, m], Concat(Shape(x), [-1]))    ->    the result is [n, m, 1], and broadcasts
"""

from __future__ import annotations

import contextlib
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kroton import tensor as kt
from kroton.compiler.rewrite.sizing import is_modest
from kroton.core import sizes as sz
from kroton.core.constraints import ShapeConstraints
from kroton.core.evaluation import Choice, Repetition
from kroton.core.op import Extent, Opaque, Primitive, run_node
from kroton.core.sizes import UNKNOWN, Atom, Size
from kroton.core.traversal import postorder
from kroton.core.variable import Constant, Variable
from kroton.errors import KrotonError, UnsupportedError
from kroton.ops.broadcast import Reduce
from kroton.ops.elemwise import SIZE_ARITHMETIC, Elemwise
from kroton.ops.extents import larger, product, smaller
from kroton.ops.promotion import Cast
from kroton.ops.views import Dim

_MOST_ENTRIES = 64
_SHAPE_DTYPES = ("int32", "int64")
_FUNCTIONS: dict[str, Callable[..., Extent]] = {
    "quotient": operator.floordiv,
    "minimum": smaller,
    "maximum": larger,
}


def _is_less(a: Size, b: Size) -> bool | None:
    return True if sz.is_nonnegative(b - a - 1) else False if sz.is_nonnegative(a - b) else None


def _is_equal(a: Size, b: Size) -> bool | None:
    return True if a == b else False if _is_less(a, b) or _is_less(b, a) else None


_COMPARISONS: dict[str, Callable[[Size, Size], bool | None]] = {
    "equal": _is_equal,
    "less": _is_less,
    "greater": lambda a, b: _is_less(b, a),
    "less_equal": lambda a, b: _is_less(a, b + 1),
    "greater_equal": lambda a, b: _is_less(b, a + 1),
}


def _objects(items: Any) -> np.ndarray:
    return np.asarray(items, dtype=object)


def _is_small(sizes: Sequence[Any]) -> bool:
    return all(isinstance(n, int) and n >= 0 for n in sizes) and math.prod(sizes) <= _MOST_ENTRIES


class Inference:
    """What is known of the variables of one graph before any call."""

    def __init__(self) -> None:
        self._sizes: dict[Variable, tuple[Size, ...]] = {}
        self._values: dict[Variable, np.ndarray] = {}
        self._entries: dict[Variable, np.ndarray] = {}
        self._axes: dict[Atom, tuple[Variable, int]] = {}  # The symbols that are not data.

    def refined(self, x: Variable) -> Variable:
        """`x` as a constant if its value is known, and else with the sizes that are."""
        self._visit(x)
        if x in self._values:
            return x if isinstance(x, Constant) else kt.constant(self._values[x], x.dtype)
        known = [n if isinstance(n, int) and n >= 0 else None for n in self._sizes[x]]
        return kt.specify_shape(x, known)

    def extents(self, x: Variable) -> list[Extent]:
        """The entries of an integer tensor, as Python integers wherever they are known."""
        self._visit(x)
        if x in self._values:
            return [int(n) for n in self._values[x].flat]
        if not _is_small(self._sizes[x]):
            raise UnsupportedError(f"{x!r} holds sizes, and how many is not known before the call")
        flat = kt.astype(kt.ravel(x), "int64")
        entries = self._entries[x] if x in self._entries else self._unknown_entries(x)
        found = map(self._spelled_out, entries.flat)
        return [flat[i] if n is None else n for i, n in enumerate(found)]

    def is_nonnegative(self, x: Variable) -> bool:
        """True only if it is certain of every element."""
        self._visit(x)
        return x in self._entries and all(map(sz.is_nonnegative, self._entries[x].flat))

    def is_made_of_sizes(self, x: Variable) -> bool:
        """Whether it is arithmetic on the sizes of tensors, and depends on no data."""
        self._visit(x)
        return x in self._entries and sz.symbols_of(self._entries[x].flat) <= self._axes.keys()

    def _spelled_out(self, size: Size) -> Extent | None:
        """Plain arithmetic on axes, which the compiler follows, though a file's casts hide it."""
        atoms = sz.atoms_in_order(size, {})
        if not all(a in self._axes or a.kind in _FUNCTIONS for a in atoms):
            return None
        built: dict[Atom, Extent] = {}

        def polynomial(size: Size) -> Extent:
            terms = [product([n, *map(built.__getitem__, m)]) for m, n in sz.terms_of(size)]
            return sum(terms[1:], terms[0]) if terms else 0

        for atom in atoms:
            if atom in self._axes:
                x, axis = self._axes[atom]
                built[atom] = Dim(axis)(x)
            else:
                built[atom] = _FUNCTIONS[atom.kind](*map(polynomial, atom.arguments))
        return polynomial(size)

    def _visit(self, x: Variable) -> None:
        for y in postorder([x], lambda y: [] if y in self._sizes else y.operands):
            if y not in self._sizes:
                self._infer(y)

    def _size(self, x: Variable) -> Size:
        return self._entries[x].item() if x in self._entries else UNKNOWN

    def _symbol(self, x: Variable, axis: int) -> Size:
        symbol = sz.new_symbol()
        self._axes[symbol] = x, axis
        return symbol.size

    def _infer(self, x: Variable) -> None:
        op, sizes = x.producer, getattr(x, "sizes", ())
        # What holds inside a branch or a loop need not hold where that does not run.
        is_plain = isinstance(op, Primitive) and not isinstance(op, Opaque | Choice | Repetition)
        if is_plain and UNKNOWN in sizes:
            sizes = self._inferred_sizes(op, x)
        self._sizes[x] = tuple(
            self._symbol(x, axis) if n is UNKNOWN else n for axis, n in enumerate(sizes)
        )
        if isinstance(x, Constant):
            self._values[x] = x.data
        if not _is_small(self._sizes[x]):
            return
        if is_plain:
            self._fold(op, x)
        if getattr(x.type, "dtype", None) not in _SHAPE_DTYPES:
            return
        if x in self._values:
            self._entries[x] = _objects(self._values[x].tolist()).reshape(self._values[x].shape)
        elif x not in self._entries:
            self._entries[x] = self._unknown_entries(x)

    def _unknown_entries(self, x: Variable) -> np.ndarray:
        shape: Any = self._sizes[x]
        symbols = [sz.new_symbol(nonnegative=False).size for _ in range(math.prod(shape))]
        return _objects(symbols).reshape(shape)

    def _inferred_sizes(self, op: Primitive, x: Variable) -> Sequence[Size]:
        tensors = x.operands[: op.tensors]
        stand_ins = [Variable(tensor.type) for tensor in tensors]
        for stand_in, tensor in zip(stand_ins, tensors, strict=True):
            stand_in.sizes = self._sizes[tensor]
        given = map(self._size, x.operands[len(tensors) :])
        _, sizes = op.listed(op.infer(ShapeConstraints(), *stand_ins, *given))[x.index or 0]
        return [n if sz.symbols_of([n]) <= self._axes.keys() else UNKNOWN for n in sizes]

    def _fold(self, op: Primitive, x: Variable) -> None:
        assert x.owner is not None
        if all(operand in self._values for operand in x.operands):
            # An error belongs to the call, since this may lie in a branch that is never taken.
            with contextlib.suppress(KrotonError), np.errstate(all="ignore"):
                results = run_node(x.owner, [self._values[operand] for operand in x.operands])
                self._values[x] = np.asarray(results[x.index or 0], x.dtype)
            return
        entries = self._symbolic_entries(op, x)
        if entries is None or any(n is None or not is_modest(n) for n in entries.flat):
            return
        if all(isinstance(n, int) for n in entries.flat):
            self._values[x] = entries.astype("int64").astype(x.dtype)
        else:
            self._entries[x] = entries

    def _symbolic_entries(self, op: Primitive, x: Variable) -> np.ndarray | None:
        if isinstance(op, Dim):
            return _objects(self._sizes[x.operands[0]][op.axis])
        tensors = x.operands[: op.tensors]
        name = op.scalar.name if isinstance(op, Elemwise) else None
        if name == "where" and tensors[0] in self._values:
            a, b = map(self._entries.get, tensors[1:])
            return None if a is None or b is None else np.where(self._values[tensors[0]], a, b)
        given = [self._size(size) for size in x.operands[len(tensors) :]]
        if not all(t in self._entries for t in tensors) or sz.symbols_of(given) or UNKNOWN in given:
            return None
        operands = [self._entries[tensor] for tensor in tensors]
        if op.rearranges and not op.multiple_results:
            with contextlib.suppress(ValueError, IndexError):
                return _objects(op.reference(*operands, *given))
        if not all(map(self.is_made_of_sizes, tensors)):
            return None  # Arithmetic on data may wrap around.
        if name in _COMPARISONS:
            return _objects(np.frompyfunc(_COMPARISONS[name], 2, 1)(*operands))
        if x.dtype not in _SHAPE_DTYPES:
            return None
        if isinstance(op, Cast):
            fits = all(abs(sz.constant_term(n)) < 2**31 for n in operands[0].flat)
            return operands[0] if fits or x.dtype == "int64" else None
        if isinstance(op, Reduce) and op.combiner in ("add", "multiply"):
            return _objects(getattr(np, op.combiner).reduce(operands[0], op.axes))
        if name in SIZE_ARITHMETIC and name != "remainder":
            return _objects(np.frompyfunc(SIZE_ARITHMETIC[name], len(operands), 1)(*operands))
        return None
