"""Large products that need only half their arithmetic, by symmetry or for a triangle's zeros.

x.T @ x         ->    the lower triangle, mirrored
tril(a) @ b     ->    row i takes the first i + 1 terms
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from kroton.compiler.plan.builder import StepBuilder
from kroton.compiler.plan.steps import View
from kroton.core import sizes as sz
from kroton.core.patterns import uniform_value
from kroton.core.variable import Variable
from kroton.linalg.factors import CholeskyFactor
from kroton.ops.functions import greater_equal, less_equal, subtract, where
from kroton.ops.views import DimShuffle, Identity, Iota
from kroton.targets.cpu.contraction import ContractionStep
from kroton.targets.cpu.kernel import KernelEmitter
from kroton.targets.cpu.linalg.blocks import Entry, Shape
from kroton.targets.cpu.linalg.steps import MULTIPLYING, MatrixStep, matrix
from kroton.targets.cpu.machine import Vectors

# Below these, a plain product gains more by sharing its tiles with the steps around it.
_SMALLEST_ORDER, _SHORTEST_OTHER_SIDE = 192, 128


@dataclass(eq=False, kw_only=True)
class StructuredProductStep(MatrixStep, ContractionStep):
    shape: Shape

    def routines(self) -> Sequence[Entry]:
        return MULTIPLYING

    def emit_item(self, e: KernelEmitter, vectors: Vectors, *starts: Any) -> None:
        (a, b), views = self.operands, (*self.operands, *self.results)
        sizes = [e.argument(size) for size in (a.sizes[-2], b.sizes[-1], a.sizes[-1])]
        left, right, out = (matrix(e, *pair) for pair in zip(starts, views, strict=True))
        self.calls(e, vectors).multiply(sizes, left, right, out, e.argument(int(self.shape)))


def _counted_axis(x: Variable) -> int | None:
    """The axis along which `x` counts from 0, if it does."""
    op = x.producer
    if isinstance(op, DimShuffle) and isinstance(x.operands[0].producer, Iota) and 0 in op.order:
        return op.order.index(0)
    return None


def _triangle(x: Variable) -> list[int | None]:
    """Two axes, if `x` is known to be zero wherever the position on the first is the greater."""
    if isinstance(x.producer, CholeskyFactor):
        return [x.ndim - 1, x.ndim - 2]
    if x.producer != where or uniform_value(x.operands[2]) != 0:
        return []
    mask = x.operands[0]
    if mask.producer not in (less_equal, greater_equal) or mask.operands[0].producer != subtract:
        return []
    direction, bound = 1 if mask.producer == less_equal else -1, uniform_value(mask.operands[1])
    counters = mask.operands[0].operands[::direction]
    is_whole = all(x.sizes[_counted_axis(n) or 0] in n.sizes for n in counters)
    is_known = is_whole and bound is not None and direction * bound <= 0
    return list(map(_counted_axis, counters)) if is_known else []


def _zeros(x: Variable, lower: Shape, upper: Shape) -> Shape:
    """`lower` or `upper` if the matrices are such triangles."""
    axes: list[Any] = [x.ndim - 2, x.ndim - 1]
    while isinstance(x.producer, DimShuffle | Identity):
        if isinstance(x.producer, DimShuffle):
            axes = [x.producer.order[axis] for axis in axes]
        if None in axes:
            return Shape.PLAIN
        x = x.operands[0]
    found = _triangle(x)
    return upper if found == axes else lower if found == axes[::-1] else Shape.PLAIN


def _is_transpose(a: View, b: View) -> bool:
    sizes, strides = ((*axes[:-2], axes[-1], axes[-2]) for axes in (b.sizes, b.strides))
    return a == b._replace(sizes=sizes, strides=strides)


def structure_of(builder: StepBuilder, x: Variable, a: View, b: View) -> Shape:
    """What the product `x` can leave out, if that is worth while."""
    (rows, depth), columns = a.sizes[-2:], b.sizes[-1]
    symmetry = Shape.LOWER_RESULT | Shape.MIRRORED if _is_transpose(a, b) else Shape.PLAIN
    candidates = [
        (_zeros(x.operands[0], Shape.LOWER_LEFT, Shape.UPPER_LEFT), rows, depth, columns),
        (_zeros(x.operands[1], Shape.LOWER_RIGHT, Shape.UPPER_RIGHT), depth, columns, rows),
        (symmetry, rows, columns, depth),
    ]
    shape, at_most = Shape.PLAIN, builder.estimate.at_most
    for found, *square, other in candidates:
        if found and not (
            any(at_most(side, _SMALLEST_ORDER - 1) for side in square)
            or at_most(other, _SHORTEST_OTHER_SIDE - 1)
        ):
            shape |= found
    return shape


def add_structured_product(builder: StepBuilder, shape: Shape, a: View, b: View, out: View) -> None:
    terms = sz.product([*a.sizes[-2:], b.sizes[-1]]) // 2
    label = "symmetric product" if Shape.MIRRORED in shape else "triangular product"
    StructuredProductStep.add(builder, [a, b], [out], terms, label=label, shape=shape)
