"""The steps of a Fourier transform: its plan, as soon as its length is known, and its lines."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from kroton.compiler.plan.builder import StepBuilder
from kroton.compiler.plan.reasons import Reason
from kroton.compiler.plan.splits import is_small
from kroton.compiler.plan.steps import UNSPLIT, Split, View
from kroton.core import sizes as sz
from kroton.core.dtypes import TABLE, real_dtype
from kroton.core.kernel.expr import Buffer
from kroton.core.op import size_of
from kroton.core.sizes import Size
from kroton.core.variable import Variable
from kroton.ops.fourier import FourierPass
from kroton.targets.cpu.fourier.plans import LONGEST_IN_A_BLOCK, plan_elements
from kroton.targets.cpu.fourier.routines import (
    MANY_LINES,
    MOST_LANES,
    plan_text,
    scratch_elements,
    transform_text,
)
from kroton.targets.cpu.kernel import SCRATCH, Kernel, KernelEmitter, Routine
from kroton.targets.cpu.machine import Vectors
from kroton.targets.cpu.routine_step import RoutineStep

_WORK_PER_POINT = 40


@dataclass(eq=False, kw_only=True)
class _FourierStep(RoutineStep):
    plan: Buffer
    length: Size
    is_real: bool

    def scratch_bytes(self, tile: Size) -> Size:
        return scratch_elements(self.length) * TABLE[self.plan.dtype].itemsize


@dataclass(eq=False, kw_only=True)
class PlanStep(_FourierStep):
    def kernel(self, vectors: Vectors, split: bool) -> Kernel:
        e, dtype = KernelEmitter(), self.plan.dtype
        given = self.plan, SCRATCH, self.length, int(self.is_real)
        operands = map(e.argument, (*given, Routine(transform_text(dtype, vectors))))
        e.run_routine(plan_text(dtype, vectors), list(operands))
        return e.finish()


@dataclass(eq=False, kw_only=True)
class TransformStep(_FourierStep):
    source: View
    target: View
    inverse: bool
    neighbours: Size  # The lines that lie side by side.
    lines: Size
    lines_in_a_row: Size

    def kernel(self, vectors: Vectors, split: bool) -> Kernel:
        e = KernelEmitter()
        each = e.argument(self.lines_in_a_row if split else self.lines)
        places = e.buffer(self.plan), e.start_of(self.source), e.start_of(self.target)
        given = SCRATCH, self.length, int(self.is_real), int(self.inverse), self.neighbours
        words = [*map(e.argument, (*given, self.lines)), e.begin * each, e.end * each]
        e.run_routine(transform_text(self.plan.dtype, vectors), [*places, *words])
        return e.finish()


def _plan(builder: StepBuilder, length: Variable, dtype: str, is_real: bool) -> Buffer:
    """That of a fixed length lasts from call to call."""
    key = PlanStep, length, dtype, is_real
    if key not in builder.prepared:
        points = sz.maximum(size_of(length), 1)  # It may be made before the length is checked.
        early = builder.keeping() if isinstance(points, int) else builder.beside(length)
        plan = early.allocate(dtype, [plan_elements(points)], Reason.FOURIER_PLAN)
        step = PlanStep(
            reads=[],
            writes=[plan.buffer],
            splits={UNSPLIT: Split({})},
            work=_WORK_PER_POINT * points,
            label="plan a Fourier transform",
            plan=plan.buffer,
            length=points,
            is_real=is_real,
        )
        builder.prepared[key] = plan
        early.add(step)
    return builder.prepared[key].buffer


def _are_taken_in_lanes(lines: int, length: int) -> bool:
    return length <= (2 * LONGEST_IN_A_BLOCK if lines >= MANY_LINES else 2 * MOST_LANES**2)


def add_transform(
    builder: StepBuilder, op: FourierPass, operands: Sequence[View], results: Sequence[View | None]
) -> None:
    x, (source,), (target,) = builder.subject, operands, results
    assert target is not None
    plan = _plan(builder, x.operands[1], real_dtype(x.dtype), op.is_real)
    order, length = builder.order_of(x), size_of(x.operands[1])
    sizes, place = [x.sizes[axis] for axis in order], order.index(op.axis)
    neighbours = sz.product(sizes[place + 1 :])
    lines = sz.product(sizes[:place]) * neighbours
    rows, in_a_row = sz.product(sizes[:place]), neighbours
    pitches = {v.buffer: neighbours * v.sizes[op.axis] for v in (source, target) if v.is_whole}
    if neighbours != 1 and builder.estimate.at_most(rows, 2 * builder.threads - 1):
        rows, in_a_row, pitches = lines, 1, {}
    fills_lanes = in_a_row == 1 and (
        neighbours != 1 or builder.estimate.choose(_are_taken_in_lanes, lines, length)
    )
    work = _WORK_PER_POINT * lines * length
    splits: dict[Size, Split] = {UNSPLIT: Split({})} if is_small(work) or rows == 1 else {}
    splits.setdefault(rows, Split(pitches, grain=MOST_LANES if fills_lanes else 1))
    builder.add(
        TransformStep(
            reads=[source.buffer, plan],
            writes=[target.buffer],
            splits=splits,
            work=work,
            label="Fourier transform",
            plan=plan,
            length=length,
            is_real=op.is_real,
            source=source,
            target=target,
            inverse=op.inverse,
            neighbours=neighbours,
            lines=lines,
            lines_in_a_row=in_a_row,
        )
    )
