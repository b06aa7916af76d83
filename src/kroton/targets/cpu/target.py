"""The CPU, as the planner sees it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from kroton.compiler.estimate import Estimate
from kroton.compiler.plan.builder import StepBuilder
from kroton.compiler.plan.layouts import Order
from kroton.compiler.plan.steps import LoopStep, Plan, Step, View
from kroton.compiler.plan.target import AddRoutine
from kroton.core import sizes as sz
from kroton.core.constraints import ShapeConstraints
from kroton.core.dtypes import TABLE
from kroton.core.frozen import FrozenGraph
from kroton.core.variable import Variable
from kroton.ops.contraction import Conv, WideningProduct
from kroton.ops.elemwise import Scalar
from kroton.ops.fourier import FourierPass
from kroton.ops.lowering import CustomCall, Layout
from kroton.ops.quantized import IntegerProduct
from kroton.targets.cpu import attention, linalg, scalars, sorting, sparse
from kroton.targets.cpu.contraction import channels_last, filters_last
from kroton.targets.cpu.conv import (
    add_shallow_gradient,
    direct_step,
    is_shallow_gradient,
    with_operand_in_rows,
)
from kroton.targets.cpu.dots import pair_dot
from kroton.targets.cpu.fourier.steps import add_transform
from kroton.targets.cpu.gemm import panel_width
from kroton.targets.cpu.linalg.structured import add_structured_product, structure_of
from kroton.targets.cpu.machine import Vectors
from kroton.targets.cpu.matmul import add_matmul
from kroton.targets.cpu.planar import add_as_planar
from kroton.targets.cpu.quantized import add_integer_product
from kroton.targets.cpu.routine_step import BatchStep
from kroton.targets.cpu.small_products import add_small_product, is_small_product
from kroton.targets.cpu.whole_loops import fuse_loops
from kroton.targets.cpu.winograd import choose_method, winograd_step

# Of a filters' gradient. With fewer pixels for each thread, the threads' own sums cost too much.
_PIXELS_FOR_A_PARTIAL, _PIXELS_FOR_A_TRANSFORM = 360, 2000

ROUTINES: dict[type, AddRoutine] = {
    **attention.ROUTINES,
    **linalg.ROUTINES,
    **sorting.ROUTINES,
    **sparse.ROUTINES,
    FourierPass: add_transform,
    IntegerProduct: add_integer_product,
}


def _in_matrices(builder: StepBuilder, x: Variable, view: View) -> View:
    """A stack that is contiguous along neither rows nor columns is transposed in one pass."""
    is_scattered = 1 in view.strides[:-2] and not {0, 1} & set(view.strides[-2:])
    return builder.arranged(x, view, tuple(range(x.ndim))) if is_scattered else view


@dataclass
class CpuTarget:
    threads: int
    winograd: bool
    vectors: Vectors
    dtypes = frozenset(TABLE)
    can_undo = True
    sums_in_runs: bool
    mixed_precision: bool = False
    has_vectors: bool = True

    def layouts(self, x: Variable) -> tuple[Order, dict[int, Layout]]:
        op, plain = x.producer, tuple(range(x.ndim))
        if not isinstance(op, Conv):
            return plain, {0: Layout(), 1: Layout()}
        maps = channels_last(x.ndim)
        if op.role == "filters":
            return plain, {0: Layout(maps), 1: Layout(maps)}
        return maps, {0: Layout(maps), 1: Layout()}

    def contract(self, builder: StepBuilder, x: Variable, a: View, b: View, out: View) -> None:
        if isinstance(x.producer, Conv):
            self._convolve(builder, x, x.producer, a, b, out)
        elif is_small_product(builder, a, b):
            add_small_product(builder, x, a, b, out)
        elif shape := structure_of(builder, x, a, b):
            add_structured_product(builder, shape, a, b, out)
        else:
            self._multiply(builder, x, (a, b), out)

    def _convolve(
        self, builder: StepBuilder, x: Variable, op: Conv, a: View, b: View, out: View
    ) -> None:
        g = op.geometry(ShapeConstraints(), a.sizes, b.sizes, op.arguments(x.operands)[2:])
        if self.winograd and add_as_planar(builder, x, op, g, a, b, out):
            return
        pixels, weights = g.batch * sz.product(g.result), x.operands[1]
        method = choose_method(builder, op, g, x.dtype, pixels) if self.winograd else None
        order = filters_last(x.ndim)
        if op.role == "filters" and not method and is_shallow_gradient(builder, op, g):
            add_shallow_gradient(builder, op, g, a, b, out)
            return
        target = builder.partial(x.dtype, x.sizes, order) if op.role == "filters" else out
        convolution = (builder, op, g, weights, [a, b, target])
        if method:
            step = builder.add(winograd_step(*convolution, method))
        else:
            direct = direct_step(*convolution, panel_width(x.dtype, self.vectors))
            step = builder.add(with_operand_in_rows(direct) if self.threads > 2 else direct)
        if target is not out:
            enough = _PIXELS_FOR_A_TRANSFORM if method else _PIXELS_FOR_A_PARTIAL
            step.is_deferred = self.threads > 2 and builder.estimate.at_most(
                pixels, enough * (self.threads - 2)
            )
            builder.combine(target, order, "add", out)

    def _multiply(
        self, builder: StepBuilder, x: Variable, views: Sequence[View], out: View
    ) -> None:
        a, b = (_in_matrices(builder, *pair) for pair in zip(x.operands, views, strict=True))
        is_exact = x.producer == WideningProduct(both_narrow=True)
        may_round = is_exact or (self.mixed_precision and x.dtype == "float32")
        pairs = pair_dot(self.vectors) if may_round else None
        add_matmul(builder, x.operands[1], a, b, out, self.vectors, pairs)

    def _add_widening(
        self, builder: StepBuilder, op: CustomCall, views: Sequence[View], results: Sequence[Any]
    ) -> None:
        self._multiply(builder, builder.subject, views, results[0])

    def has_code(self, function: Scalar, operands: Sequence[Variable]) -> bool:
        return scalars.has_code(function, operands)

    def routine(self, op: CustomCall) -> AddRoutine | None:
        return self._add_widening if isinstance(op, WideningProduct) else ROUTINES.get(type(op))

    def can_overlap(self, step: Step) -> bool:
        """A loop's kernel polls for signals, and a batch's routine may itself need the pool."""
        return not isinstance(step, LoopStep | BatchStep)

    def finish(self, graph: FrozenGraph, plan: Plan, estimate: Estimate) -> None:
        fuse_loops(graph, plan, estimate, self.threads, self.vectors)
