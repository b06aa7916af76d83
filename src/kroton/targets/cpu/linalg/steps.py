"""The steps that call the generated routines, each for a batch of matrices."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from kroton.compiler.plan.builder import StepBuilder
from kroton.compiler.plan.reasons import Reason
from kroton.compiler.plan.steps import View
from kroton.core import sizes as sz
from kroton.core.sizes import Size
from kroton.linalg.factors import Substitution
from kroton.targets.cpu.emitter import Pointer
from kroton.targets.cpu.foreign import POOL_RUN
from kroton.targets.cpu.gemm import gemm_text
from kroton.targets.cpu.kernel import SCRATCH, KernelEmitter, Routine
from kroton.targets.cpu.linalg import product, substitution
from kroton.targets.cpu.linalg.blocks import BLOCK, Calls, Entry, Matrix
from kroton.targets.cpu.linalg.cholesky import cholesky_text, reverse_cholesky_text
from kroton.targets.cpu.linalg.copying import copy_text
from kroton.targets.cpu.linalg.lu import PANEL, lu_text
from kroton.targets.cpu.machine import Vectors
from kroton.targets.cpu.routine_step import BatchStep

_TEXTS: dict[Entry, Callable[[str, Vectors], str]] = {
    Entry.COPY: copy_text,
    Entry.GEMM: gemm_text,
    Entry.PRODUCT: product.product_text,
    Entry.LOWER_SUBSTITUTION: lambda *kind: substitution.substitution_text(*kind, True),
    Entry.UPPER_SUBSTITUTION: lambda *kind: substitution.substitution_text(*kind, False),
}
MULTIPLYING = (Entry.GEMM, Entry.PRODUCT)
_SMALLEST_SHARED = 1 << 20  # The work of one matrix, below which threads would not gain by it.
_WORK_OF_A_CALL = 1000


@dataclass(eq=False, kw_only=True)
class MatrixStep(BatchStep):
    """With fewer matrices than threads, the threads share each matrix in turn."""

    threads: int  # That share one matrix.
    needs: ClassVar[tuple[Entry, ...]] = ()
    needs_beyond: ClassVar[int] = 0  # A known order up to this one needs only the copy.

    @classmethod
    def add(
        cls,
        builder: StepBuilder,
        operands: Sequence[View],
        results: Sequence[View | None],
        terms: Size,
        **fields: Any,
    ) -> None:
        """`terms` are the products that one matrix takes."""
        batch = next(filter(None, results)).sizes[: len(operands[0].sizes) - 2]
        count, work = sz.product(batch), terms + _WORK_OF_A_CALL
        whole = count == 1 or (
            builder.estimate.at_most(count, builder.threads - 1)
            and not builder.estimate.at_most(work, _SMALLEST_SHARED - 1)
        )
        threads, flops = builder.threads if whole else 1, 2 * count * terms
        builder.add(
            cls.of(
                batch, operands, results, work, whole=whole, threads=threads, flops=flops, **fields
            )
        )

    @property
    def dtype(self) -> str:
        return self.operands[0].buffer.dtype

    @property
    def order(self) -> Size:
        return self.operands[0].sizes[-1]

    @property
    def bytes_of_a_thread(self) -> Size:
        return product.SCRATCH_BYTES + substitution.scratch_bytes(self.order)

    def scratch_bytes(self, tile: Size) -> Size:
        return self.threads * self.bytes_of_a_thread

    def routines(self) -> Sequence[Entry]:
        is_small = isinstance(self.order, int) and self.order <= self.needs_beyond
        return () if is_small else self.needs

    def calls(self, e: KernelEmitter, vectors: Vectors) -> Calls:
        """Fill a table, with only the routines that are needed, so that no other is compiled."""
        words = {
            Entry.THREADS: self.threads,
            Entry.SCRATCH: SCRATCH,
            Entry.SCRATCH_BYTES: self.bytes_of_a_thread,
            Entry.POOL_RUN: POOL_RUN,
            **{n: Routine(_TEXTS[n](self.dtype, vectors)) for n in (Entry.COPY, *self.routines())},
        }
        table = e.array("int64", len(Entry))
        for entry, word in words.items():
            (table + int(entry)).store(e.argument(word))
        return Calls(e, table)


def matrix(e: KernelEmitter, start: Pointer, view: View | None) -> Matrix:
    assert view is not None
    # An axis of size 1 has no stride, and must not be taken for one that is not contiguous.
    pairs = zip(view.sizes[-2:], view.strides[-2:], strict=True)
    return Matrix(start, *(e.argument(1 if size == 1 else stride) for size, stride in pairs))


@dataclass(eq=False, kw_only=True)
class CholeskyStep(MatrixStep):
    needs, needs_beyond = (*MULTIPLYING, Entry.LOWER_SUBSTITUTION), BLOCK

    def emit_item(self, e: KernelEmitter, vectors: Vectors, *starts: Any) -> None:
        calls, order = self.calls(e, vectors), e.argument(self.order)
        factor = Matrix(starts[1], order)
        calls.copy_lower(order, matrix(e, starts[0], self.operands[0]), factor)
        e.run_routine(cholesky_text(self.dtype, vectors), [calls.table, order, *factor[:2]])
        with e.when(order > BLOCK), e.loop(0, order) as i:
            factor.at(i, i + 1).clear(order - i - 1)


@dataclass(eq=False, kw_only=True)
class ReverseCholeskyStep(MatrixStep):
    needs, needs_beyond = (*MULTIPLYING, Entry.UPPER_SUBSTITUTION), BLOCK

    def emit_item(self, e: KernelEmitter, vectors: Vectors, *starts: Any) -> None:
        calls, order = self.calls(e, vectors), e.argument(self.order)
        factor, g = (matrix(e, *pair) for pair in zip(starts, self.operands, strict=False))
        out = Matrix(starts[2], order)
        calls.copy_lower(order, g, out)
        routine = reverse_cholesky_text(self.dtype, vectors)
        e.run_routine(routine, [calls.table, order, *factor, *out[:2]])


@dataclass(eq=False, kw_only=True)
class SubstitutionStep(MatrixStep):
    op: Substitution

    def routines(self) -> Sequence[Entry]:
        return [Entry.LOWER_SUBSTITUTION if self.op.lower else Entry.UPPER_SUBSTITUTION]

    def emit_item(self, e: KernelEmitter, vectors: Vectors, *starts: Any) -> None:
        views, op = (*self.operands, *self.results), self.op
        self.calls(e, vectors).substitute(
            list(map(e.argument, self.operands[1].sizes[-2:])),
            *(matrix(e, *pair) for pair in zip(starts, views, strict=True)),
            lower=op.lower,
            unit=op.unit,
            triangular=op.triangular,
        )


@dataclass(eq=False, kw_only=True)
class LUStep(MatrixStep):
    needs, needs_beyond = (*MULTIPLYING, Entry.LOWER_SUBSTITUTION), PANEL

    def emit_item(self, e: KernelEmitter, vectors: Vectors, *starts: Any) -> None:
        calls, order = self.calls(e, vectors), e.argument(self.order)
        source, factors, numbers, places, sign = starts
        calls.copy(order, order, matrix(e, source, self.operands[0]), Matrix(factors, order))
        with e.loop(0, order) as i:
            (numbers + i).store(i.cast("int32"))
        sign = sign or e.array(self.dtype, 1)
        sign.store(e.constant(1, self.dtype))
        routine = lu_text(self.dtype, vectors)
        e.run_routine(routine, [calls.table, factors, order, 0, order, numbers, sign])
        if places:
            with e.loop(0, order) as i:
                (places + (numbers + i).load().cast("int64")).store(i.cast("int32"))


def _cube(a: View) -> Size:
    return sz.product([a.sizes[-1]] * 3)


def add_cholesky(
    builder: StepBuilder, op: Any, operands: Sequence[View], results: Sequence[Any]
) -> None:
    CholeskyStep.add(builder, operands, results, _cube(operands[0]) // 6, label="cholesky")


def add_reverse_cholesky(
    builder: StepBuilder, op: Any, operands: Sequence[View], results: Sequence[Any]
) -> None:
    terms = _cube(operands[0]) // 3
    ReverseCholeskyStep.add(builder, operands, results, terms, label="cholesky gradient")


def add_substitution(
    builder: StepBuilder, op: Substitution, operands: Sequence[View], results: Sequence[Any]
) -> None:
    order, columns = operands[1].sizes[-2:]
    terms = order * order * columns // 2
    SubstitutionStep.add(builder, operands, results, terms, label="triangular solve", op=op)


def add_lu(builder: StepBuilder, op: Any, operands: Sequence[View], results: Sequence[Any]) -> None:
    (a,), (factors, order, *others) = operands, results
    factors = factors or builder.allocate(a.buffer.dtype, a.sizes, Reason.SCRATCH)
    order = order or builder.allocate("int32", a.sizes[:-1], Reason.SCRATCH)
    LUStep.add(builder, operands, [factors, order, *others], _cube(a) // 3, label="lu")
