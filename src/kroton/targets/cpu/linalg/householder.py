"""QR factorisation, and products with the reflectors that LAPACK leaves, on kroton's own product.

Matrices here are transposed, as LAPACK's are, so a reflector is a row. A block of them is
`I - V.T @ T @ V`, where the inverse of `T` is the upper triangle of `V @ V.T` with `1 / tau` on its
diagonal. So applying it takes three products and a triangular solve.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from kroton.compiler.plan.builder import StepBuilder
from kroton.compiler.plan.steps import View
from kroton.core import sizes as sz
from kroton.core.sizes import Size
from kroton.linalg.factorizations import QR
from kroton.targets.cpu.emitter import Pointer, Value
from kroton.targets.cpu.kernel import KernelEmitter
from kroton.targets.cpu.linalg.blocks import Calls, Entry, Matrix, Shape
from kroton.targets.cpu.linalg.lapack import LapackStep
from kroton.targets.cpu.linalg.steps import MULTIPLYING, matrix
from kroton.targets.cpu.machine import Vectors

_BLOCK, _PANEL = 32, 8  # Reflectors that are applied together, and that LAPACK finds together.
REFLECTING = (*MULTIPLYING, Entry.LOWER_SUBSTITUTION, Entry.UPPER_SUBSTITUTION)


def room_to_reflect(length: Size, count: Size) -> Size:
    """The elements of work for `count` vectors of some length."""
    return _BLOCK * (_BLOCK + length + count)


def _reflect(
    calls: Calls,
    sizes: Sequence[Value],
    reflectors: Matrix,
    taus: Pointer,
    target: Matrix,
    work: Pointer,
    *,
    undoing: bool,
) -> None:
    """`sizes` are the number of reflectors, their length, and the number of rows to reflect."""
    e, (few, length, count) = calls.e, sizes
    gram, v = Matrix(work, _BLOCK), Matrix(work + _BLOCK * _BLOCK, length)
    overlaps = Matrix(v.at(few, 0), _BLOCK)
    calls.copy(few, length, reflectors, v)
    with e.loop(0, few) as i:
        v.at(i, 0).clear(i)
        v.at(i, i).store(e.constant(1, work.dtype))
    calls.multiply((few, few, length), v, v.T, gram, Shape.PLAIN)
    with e.loop(0, few) as i:  # A reflector that does nothing has an infinity here.
        gram.at(i, i).store(1 / (taus + i).load())
    calls.multiply((count, few, length), target, v.T, overlaps, Shape.PLAIN)
    calls.substitute((few, count), gram, overlaps.T, overlaps.T, lower=not undoing)
    calls.multiply((count, length, few), overlaps, v, target, Shape.SUBTRACTS)


def multiply_by_q(
    calls: Calls,
    sizes: Sequence[Value],
    reflectors: Matrix,
    taus: Pointer,
    target: Matrix,
    work: Pointer,
    *,
    is_identity: bool = False,
) -> None:
    """`_reflect` by any number of reflectors, from the last to the first."""
    e, (number, length, count) = calls.e, sizes
    with e.loop(0, number, _BLOCK) as turn:
        j = ((number - 1) & -_BLOCK) - turn
        skipped = j if is_identity else 0
        part = (number - j).minimum(_BLOCK), length - j, count - skipped
        rest = target.corner(skipped, j)
        _reflect(calls, part, reflectors.corner(j, j), taus + j, rest, work, undoing=True)


def fill_with_identity(e: KernelEmitter, rows: Value, columns: Value, target: Pointer) -> None:
    target.clear(rows * columns)
    with e.loop(0, rows.minimum(columns)) as i:
        (target + i * (columns + 1)).store(e.constant(1, target.dtype))


@dataclass(eq=False, kw_only=True)
class QRStep(LapackStep):
    kept: Size  # The columns of Q.

    def routines(self) -> Sequence[Entry]:
        return REFLECTING

    @property
    def order(self) -> Size:
        return _BLOCK

    def workspace(self) -> dict[str, Size]:
        m, n = self.operands[0].sizes[-2:]
        q = self.kept * m if self.results[0] else 0
        return {"a": m * n, "q": q, "taus": n, "work": room_to_reflect(m, n + self.kept)}

    def emit_item(self, e: KernelEmitter, vectors: Vectors, *starts: Any) -> None:
        calls, areas, (source, q, r) = self.calls(e, vectors), self.areas(e), starts
        m, n, kept = map(e.argument, (*self.operands[0].sizes[-2:], self.kept))
        a, taus, work, number = Matrix(areas["a"], m), areas["taus"], areas["work"], m.minimum(n)

        def reflect_rest(first: Value, stop: Value, end: Value) -> None:
            with e.when(stop < end):
                sizes, rest = (stop - first, m - first, end - stop), a.corner(stop, first)
                found = a.corner(first, first)
                _reflect(calls, sizes, found, taus + first, rest, work, undoing=False)

        calls.copy(n, m, matrix(e, source, self.operands[0]).T, a)
        with e.loop(0, number, _BLOCK) as left:
            right = (left + _BLOCK).minimum(number)
            width = (m - left > 4 * _BLOCK).select(_PANEL, _BLOCK)
            with e.loop(left, right, width) as j:
                stop = (j + width).minimum(right)
                self.lapack(e, "geqr2", m - j, stop - j, a.at(j, j), m, taus + j, work)
                reflect_rest(j, stop, right)
            reflect_rest(left, right, n)
        if r:
            calls.copy(number, n, a.T, Matrix(r, n))
            with e.loop(0, kept) as i:
                (r + i * n).clear(i.minimum(n))
        if q:
            basis = Matrix(areas["q"], m)
            fill_with_identity(e, kept, m, basis.start)
            multiply_by_q(calls, (number, m, kept), a, taus, basis, work, is_identity=True)
            calls.copy(m, kept, basis.T, Matrix(q, kept))


def add_qr(builder: StepBuilder, op: QR, operands: Sequence[View], results: Sequence[Any]) -> None:
    m, n = operands[0].sizes[-2:]
    kept = m if op.complete else sz.minimum(m, n)
    terms = m * (n + kept) * sz.minimum(m, n)
    QRStep.add(builder, operands, results, terms, label="qr", kept=kept)
