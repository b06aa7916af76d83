"""Compute, inside a loop's kernel, the sizes that change from step to step."""

from __future__ import annotations

from collections.abc import Collection

from kroton.core import sizes as sz
from kroton.core.sizes import Atom, Size
from kroton.targets.cpu.emitter import Cell, Value
from kroton.targets.cpu.kernel import KernelEmitter
from kroton.targets.cpu.scalars import SCALARS

_TOO_LARGE = 2**63 - 1  # As in the executor, it is what overflows, and spreads through arithmetic.


def _checked(operation: str, a: Value, b: Value) -> Value:
    e, pair = a.emitter, "{i64, i1}"
    e.declare(f"declare {pair} @llvm.s{operation}.with.overflow.i64(i64, i64)")
    both = e.assign(f"call {pair} @llvm.s{operation}.with.overflow.i64({a}, {b})")
    result, overflows = (
        e.value(dtype, 1, f"extractvalue {pair} {both}, {n}")
        for n, dtype in enumerate(("int64", "bool"))
    )
    spreads = a.equals(_TOO_LARGE) | b.equals(_TOO_LARGE)
    if operation == "mul":
        spreads &= result.differs(0)
    return (overflows | spreads).select(_TOO_LARGE, result)


def _function(kind: str, arguments: list[Value]) -> Value:
    if kind == "if_negative":
        return (arguments[0] < 0).select(*arguments[1:])
    a, b = arguments
    if kind == "quotient":
        return a.equals(_TOO_LARGE).select(a, SCALARS["floor_divide"](a, b))
    return a.minimum(b) if kind == "minimum" else a.maximum(b)


class SizeEmitter(KernelEmitter):
    """A kernel that binds some symbols itself. What has none of them is still an argument."""

    def __init__(self, bound: Collection[Atom]) -> None:
        super().__init__()
        self.cells = {symbol: Cell(self.constant(0)) for symbol in bound}
        self._atoms: dict[Atom, Value] = {}
        self._sizes: dict[Size, Value] = {}

    def varies(self, size: Size) -> bool:
        return not self.cells.keys().isdisjoint(sz.symbols_of([size]))

    def prepare(self, sizes: Collection[Size]) -> None:
        """Compute these here, for the code that follows, and forget any others."""
        self._atoms, self._sizes = {}, {}
        self._sizes.update({n: self._polynomial(n, False) for n in sizes if self.varies(n)})

    def size(self, size: Size) -> Value:
        return self._sizes[size] if self.varies(size) else super().size(size)

    def exact_size(self, size: Size) -> Value:
        """What the executor would make of a size that has not been checked yet."""
        self.prepare(())
        return self._polynomial(size, True)

    def _atom(self, atom: Atom) -> Value:
        if atom not in self._atoms:
            for part in sz.atoms_in_order(atom.size, self._atoms):
                if part in self.cells:
                    self._atoms[part] = self.cells[part].get()
                elif self.varies(part.size):
                    arguments = [self._polynomial(size, True) for size in part.arguments]
                    self._atoms[part] = _function(part.kind, arguments)
        return self._atoms[atom]

    def _polynomial(self, size: Size, saturates: bool) -> Value:
        if not self.varies(size):
            return super().size(size)
        factors: dict[tuple[Atom, ...], Size] = {}
        for monomial, coefficient in sz.terms_of(size):
            varying = tuple(atom for atom in monomial if self.varies(atom.size))
            fixed = sz.product(atom.size for atom in monomial if atom not in varying)
            factors[varying] = factors.get(varying, 0) + coefficient * fixed
        total = None
        for varying, factor in factors.items():
            term, *others = [*map(self._atom, varying)] or [super().size(factor)]
            for other in others + ([super().size(factor)] if varying and factor != 1 else []):
                term = _checked("mul", term, other) if saturates else term * other
            if total is not None:
                term = _checked("add", total, term) if saturates else total + term
            total = term
        assert total is not None
        return total
