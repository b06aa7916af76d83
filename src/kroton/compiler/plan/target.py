"""What the planner asks of a back end, and which nodes that leaves to Python."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any, Protocol

from kroton.compiler.estimate import Estimate
from kroton.compiler.plan.builder import StepBuilder
from kroton.compiler.plan.layouts import (
    Order,
)
from kroton.compiler.plan.steps import Plan, Step, View
from kroton.core.frozen import FrozenGraph
from kroton.core.types import TensorType
from kroton.core.variable import Apply, Variable
from kroton.ops.elemwise import Scalar
from kroton.ops.lowering import CustomCall, Layout, Lowered

# Adds the steps of a custom call, given its op and the views of its tensors and of its results.
# A result that nothing reads has no view.
AddRoutine = Callable[[StepBuilder, Any, Sequence[View], Sequence[View | None]], None]


class Target(Protocol):
    """What the planner needs to know of a back end."""

    threads: int
    can_undo: bool  # Whether a call that fails can take back writes to shared variables.
    has_vectors: bool  # Its lanes are those of registers, which want long and contiguous axes.
    sums_in_runs: bool  # See `Store.in_runs`.

    @property
    def dtypes(self) -> Collection[str]:
        """Those that its buffers hold. Tensors of any other live in Python."""

    def layouts(self, x: Variable) -> tuple[Order, dict[int, Layout]]:
        """The order that a contraction's result has, and the layouts that its operands need."""

    def contract(self, builder: StepBuilder, x: Variable, a: View, b: View, out: View) -> None:
        """Add the steps that compute a contraction."""

    def has_code(self, function: Scalar, operands: Sequence[Variable]) -> bool:
        """Whether its nests can hold this elementwise function."""

    def routine(self, op: CustomCall) -> AddRoutine | None:
        """How it runs a custom call, if it can."""

    def finish(self, graph: FrozenGraph, plan: Plan, estimate: Estimate) -> None:
        """Regroup a scheduled plan into what this target launches."""

    def can_overlap(self, step: Step) -> bool:
        """Whether the step may be in a wave."""


def is_unrolled(node: Apply) -> bool:
    return node.op.points(*node.op.arguments(node.inputs)) is not None


def lives_in_python(target: Target, x: Variable) -> bool:
    return not isinstance(x.type, TensorType) or x.dtype not in target.dtypes


def is_native(target: Target, node: Apply) -> bool:
    op = node.op
    if not (isinstance(op, Lowered) and op.has_lowering):
        return False
    if any(
        lives_in_python(target, x) or not op.lowers(x.dtype) for x in (*node.inputs, *node.outputs)
    ):
        return False
    if not all(target.has_code(f, node.inputs) for f in op.scalar_functions):
        return False
    return not isinstance(op, CustomCall) or bool(target.routine(op) or is_unrolled(node))
