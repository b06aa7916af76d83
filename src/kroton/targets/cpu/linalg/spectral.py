"""The steps that have LAPACK find eigenvalues and singular values, and only the vectors in use."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from kroton.compiler.plan.builder import StepBuilder
from kroton.compiler.plan.steps import View
from kroton.core import sizes as sz
from kroton.core.sizes import Size
from kroton.linalg.factorizations import QR, SVD, Eigh, Status, WithStatus
from kroton.targets.cpu.emitter import Cell, Pointer, Value
from kroton.targets.cpu.kernel import KernelEmitter
from kroton.targets.cpu.linalg.blocks import BLOCK, Entry, Matrix
from kroton.targets.cpu.linalg.householder import (
    REFLECTING,
    add_qr,
    fill_with_identity,
    multiply_by_q,
    room_to_reflect,
)
from kroton.targets.cpu.linalg.lapack import LapackStep
from kroton.targets.cpu.linalg.steps import matrix
from kroton.targets.cpu.machine import Vectors

_LARGEST_ALONE = 1024  # Beyond this order, LAPACK's own threads gain more than they disturb ours.
_LAPACK_BLOCK = 64  # No smaller than those of LAPACK's blocked algorithms.
_BLOCK_WORK = 2 * (_LAPACK_BLOCK + 1) * _LAPACK_BLOCK


def _status(info: Value) -> Value:
    failed = (info < 0).select(int(Status.TOO_LARGE), int(Status.UNCONVERGED))
    return info.equals(0).select(int(Status.DONE), failed)


@dataclass(eq=False, kw_only=True)
class _SpectralStep(LapackStep):
    def lapack_threads(self, e: KernelEmitter) -> Value:
        smaller = e.argument(sz.minimum(*self.operands[0].sizes[-2:]))
        return (smaller > _LARGEST_ALONE).select(e.argument(self.threads), 1)


@dataclass(eq=False, kw_only=True)
class EighStep(_SpectralStep):
    """Its results are the values, the vectors and the status."""

    triangle: str
    needs, needs_beyond = REFLECTING, BLOCK

    def routines(self) -> Sequence[Entry]:
        return super().routines() if self.results[1] else ()

    def workspace(self) -> dict[str, Size]:
        n = self.order
        square = n * n if self.results[1] else 0
        work = 2 * square + (_LAPACK_BLOCK + 6) * n + room_to_reflect(n, n) + _BLOCK_WORK
        vectors = dict.fromkeys(["values", "beside", "taus"], n)
        return {"a": n * n, "basis": square, **vectors, "integers": 5 * n + 3, "work": work}

    def emit_item(self, e: KernelEmitter, vectors: Vectors, *starts: Any) -> None:
        calls, areas, n = self.calls(e, vectors), self.areas(e), e.argument(self.order)
        source, values, out, status = starts
        given, a = matrix(e, source, self.operands[0]), areas["a"]
        values = values or areas["values"]
        work, integers = ((areas[x], e.argument(self.workspace()[x])) for x in ("work", "integers"))
        info, in_parts = Cell(e.constant(0, "int32")), (n > BLOCK) & (self.lapack_threads(e) < 2)
        with e.when(~(in_parts & int(bool(out))) & (n > 0)):
            calls.copy(n, n, given.T, Matrix(a, n))
            job = "V" if out else "N"
            info.set(self.lapack(e, "syevd", job, self.triangle, n, a, n, values, *work, *integers))
            if out:
                calls.copy(n, n, Matrix(a, n).T, Matrix(out, n))
        if out:
            with e.when(in_parts):  # As `syevd` does it, but for the last and slowest part.
                basis, beside, taus = Matrix(areas["basis"], n), areas["beside"], areas["taus"]
                calls.copy(n, n, given.T if self.triangle == "L" else given, Matrix(a, n))
                self.lapack(e, "sytrd", "L", n, a, n, values, beside, taus, *work)
                tridiagonal = (n, values, beside, basis.start, n)
                info.set(self.lapack(e, "stedc", "I", *tridiagonal, *work, *integers))
                sizes, reflectors = (n - 1, n - 1, n), Matrix(a + 1, n)
                multiply_by_q(calls, sizes, reflectors, taus, basis.corner(0, 1), areas["work"])
                calls.copy(n, n, basis.T, Matrix(out, n))
        status.store(_status(info.get()))


@dataclass(eq=False, kw_only=True)
class SVDStep(_SpectralStep):
    """Its results are `u`, the values, `vh` and the status."""

    job: str  # LAPACK's letter: no vectors, some, or all.

    @property
    def kept(self) -> tuple[Size, Size]:
        """The columns of `u` and the rows of `vh`."""
        m, n = self.operands[0].sizes[-2:]
        return {"N": (0, 0), "S": (sz.minimum(m, n),) * 2, "A": (m, n)}[self.job]

    def workspace(self) -> dict[str, Size]:
        (m, n), (left, right) = self.operands[0].sizes[-2:], self.kept
        k = sz.minimum(m, n)
        work = (4 * k * k if self.job != "N" else k * k) + 10 * k + _LAPACK_BLOCK * (m + n)
        factors = {"u": m * left, "values": k, "vh": right * n}
        return {"a": m * n, **factors, "integers": 8 * k, "work": work + _BLOCK_WORK}

    def emit_item(self, e: KernelEmitter, vectors: Vectors, *starts: Any) -> None:
        calls, areas = self.calls(e, vectors), self.areas(e)
        source, u, values, vh, status = starts
        m, n, left, right = map(e.argument, (*self.operands[0].sizes[-2:], *self.kept))
        calls.copy(n, m, matrix(e, source, self.operands[0]).T, Matrix(areas["a"], m))
        is_finite = _is_finite(e, areas["a"], m * n)  # Otherwise LAPACK may never return.
        status.store(is_finite.select(int(Status.DONE), int(Status.NOT_FINITE)))
        with e.when(is_finite & (m * n > 0)):
            factors = (values or areas["values"], areas["u"], m, areas["vh"], right.maximum(1))
            work = (areas["work"], e.argument(self.workspace()["work"]), areas["integers"])
            info = self.lapack(e, "gesdd", self.job, m, n, areas["a"], m, *factors, *work)
            status.store(_status(info))
        for out, found, rows, columns in ((u, areas["u"], m, left), (vh, areas["vh"], right, n)):
            if out:
                with e.when((m * n).equals(0)):
                    fill_with_identity(e, columns, rows, found)
                calls.copy(rows, columns, Matrix(found, rows).T, Matrix(out, columns))


def _is_finite(e: KernelEmitter, start: Pointer, count: Value) -> Value:
    holds = Cell(e.constant(True, "bool"))
    with e.loop(0, count) as i:
        holds.set(holds.get() & ((start + i).load().intrinsic("fabs") < float("inf")))
    return holds.get()


def add_factorization(
    builder: StepBuilder, wrapper: WithStatus, operands: Sequence[View], results: Sequence[Any]
) -> None:
    op, (m, n), (*found, status) = wrapper.op, operands[0].sizes[-2:], results
    if isinstance(op, QR):
        add_qr(builder, op, operands, found)
        return
    terms = 10 * m * n * sz.minimum(m, n) + 10_000
    if isinstance(op, Eigh):
        views = [*found, status] if op.vectors else [*found, None, status]
        EighStep.add(builder, operands, views, terms, label="eigh", triangle=op.triangle)
        return
    assert isinstance(op, SVD)
    u, values, vh = found if op.vectors else (None, *found, None)
    job = "N" if u is None and vh is None else "A" if op.full else "S"
    SVDStep.add(builder, operands, [u, values, vh, status], terms, label="svd", job=job)
