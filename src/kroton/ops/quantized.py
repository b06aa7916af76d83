"""Matrices of 8-bit or 4-bit integers, and products with them.

Each row of a matrix is cut into groups. A group has one step, a bfloat16, and each element is a
whole number of steps, stored with half its range added. The arrays lie as every target's integer
instructions want them, so no second copy is ever made:

    levels: uint8 (panels, groups, words of a group, 64 rows, 4)       steps: (panels, groups, 64)

A word is four neighbouring elements of a row. With 4 bits, its high nibbles are the next four.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kroton.core.constraints import ShapeConstraints
from kroton.core.dtypes import numpy_dtype
from kroton.core.op import Batched, Extent, Inferred, Primitive
from kroton.core.variable import Variable
from kroton.ops.contraction import MatMul, side_by_side, transposed
from kroton.ops.extents import extent, extents, product
from kroton.ops.functions import absolute, maximum, rint
from kroton.ops.gather import Gather, WrapIndex
from kroton.ops.lowering import CustomCall, Layout
from kroton.ops.promotion import cast
from kroton.ops.reduce import Extremum
from kroton.ops.slicing import Concat, Pad, spans
from kroton.ops.views import DimShuffle, Reshape, shuffle, sizes_agree

PANEL, WORD = 64, 4
LARGEST_LEVEL = 127  # Of the other factor of a product, which is rounded as the product runs.
LEAST_STEP = float(np.finfo("float32").tiny)


def group_size(bits: int, levels: Sequence[Any]) -> int:
    """From the shape of the levels."""
    return levels[2] * WORD * 8 // bits


def _encoded_panel(groups: np.ndarray, bits: int) -> tuple[np.ndarray, np.ndarray]:
    """There is one more level below zero than above, so a step's sign gives it to the extreme."""
    half, above, below = 1 << bits - 1, groups.max(-1), -groups.min(-1)
    size = np.maximum(np.maximum(above, below) / half, np.minimum(above, below) / (half - 1))
    rounded_up = np.maximum(size, LEAST_STEP).view("uint32") + 0xFFFF & 0xFFFF0000
    steps = np.where(above > below, -1, 1).astype("float32") * rounded_up.view("float32")
    levels = (np.rint(groups / steps[..., None]) + half).astype("uint8")
    parts = levels.reshape(*steps.shape, -1, 8 // bits, WORD)
    words = parts[..., 0, :] if bits == 8 else parts[..., 0, :] | parts[..., 1, :] << 4
    return words.transpose(1, 2, 0, 3), steps.T.astype(numpy_dtype("bfloat16"))


def encoded(matrix: np.ndarray, bits: int, group: int) -> tuple[np.ndarray, np.ndarray]:
    """The levels and the steps of a finite matrix. Each element is within half a step."""
    panels = []
    for top in range(0, len(matrix), PANEL):
        rows = matrix[top : top + PANEL].astype("float32")
        padded = np.pad(rows, [(0, PANEL - len(rows)), (0, -rows.shape[1] % group)])
        panels.append(_encoded_panel(padded.reshape(PANEL, -1, group), bits))
    levels, steps = map(np.stack, zip(*panels, strict=True))
    return levels, steps


def _decoded_array(bits: int, levels: np.ndarray, steps: np.ndarray) -> np.ndarray:
    words = np.moveaxis(levels, 3, 1)
    words = words if bits == 8 else np.concatenate([words & 15, words >> 4], -1)
    scale = np.moveaxis(steps, 2, 1).astype("float32")[..., None, None]
    return ((words.astype("float32") - (1 << bits - 1)) * scale).reshape(len(levels) * PANEL, -1)


def _decoded(bits: int, words: Variable, steps: Variable, rows: Sequence[Extent]) -> Variable:
    """From (..., groups, words, 4) and (..., groups) to (*rows, elements)."""
    wide = cast(words, "int32")
    wide = wide if bits == 8 else Concat(words.ndim - 1)(wide % 16, wide // 16)
    scale = shuffle(cast(steps, "float32"), [*range(steps.ndim), None, None])
    values = cast(wide - (1 << bits - 1), "float32") * scale
    return Reshape()(values, *rows, product(extents(values)[-3:]))


def _leading(x: Variable, *counts: Extent) -> Variable:
    """The first elements along the last axes."""
    axes = enumerate(counts, x.ndim - len(counts))
    cuts = {axis: (0, count) for axis, count in axes if x.sizes[axis] != count}
    return spans(x, cuts) if cuts else x


@dataclass(frozen=True)
class Dequantize(Primitive):
    """`Dequantize(bits, shape)(levels, steps)` is the matrix, as float32."""

    bits: int
    shape: tuple[int, int]

    def infer(self, need: ShapeConstraints, levels: Variable, steps: Variable) -> Inferred:
        return "float32", self.shape

    def reference(self, levels: np.ndarray, steps: np.ndarray) -> np.ndarray:
        return _decoded_array(self.bits, levels, steps)[: self.shape[0], : self.shape[1]]

    def vjp(self, g: Variable, out: Variable, *inputs: Variable) -> list[Variable]:
        return []

    def expand(self, levels: Variable, steps: Variable) -> Variable:
        by_rows = shuffle(levels, [0, 3, 1, 2, 4]), shuffle(steps, [0, 2, 1])
        return _leading(_decoded(self.bits, *by_rows, [extent(levels, 0) * PANEL]), *self.shape)


def _padded_matrix(bits: int, levels: Variable, steps: Variable) -> Variable:
    panels, groups, *_ = sizes = extents(levels)
    shape: Any = panels * PANEL, groups * group_size(bits, sizes)
    return Dequantize(bits, shape)(levels, steps)


@dataclass(frozen=True)
class _RoundingProduct(Primitive):
    """`(x, levels, steps)`: `x` times the transpose of the matrix, with all its padding.

    Each group of a row of `x` is first rounded to multiples of a 127th of its largest magnitude.
    """

    bits: int

    def infer(
        self, need: ShapeConstraints, x: Variable, levels: Variable, steps: Variable
    ) -> Inferred:
        depth = levels.sizes[1] * group_size(self.bits, levels.sizes)
        need.equal(x.sizes[1], depth, "the first has {} columns and the second has {} rows")
        need.product_sides.append(x.sizes[0])
        return "float32", [x.sizes[0], levels.sizes[0] * PANEL]

    def reference(self, x: np.ndarray, levels: np.ndarray, steps: np.ndarray) -> np.ndarray:
        groups = x.reshape(len(x), levels.shape[1], group_size(self.bits, levels.shape))
        step = np.maximum(np.abs(groups).max(-1, keepdims=True) / LARGEST_LEVEL, LEAST_STEP)
        rounded = np.rint(groups * (1 / step)) * step.astype("float64")
        return rounded.reshape(x.shape) @ _decoded_array(self.bits, levels, steps).T

    def batch(self, size: Extent, x: Batched, levels: Batched, steps: Batched) -> Variable | None:
        if levels.mapped or steps.mapped:
            return None
        weights = levels.value, steps.value
        return side_by_side(lambda tall: self(tall, *weights), x.value, size, (0, 1), (0, 1))

    def batches_steps(self, varying: Sequence[bool], *inputs: Variable) -> bool:
        return not any(varying[1:])


@dataclass(frozen=True)
class QuantizedMatMul(_RoundingProduct):
    """Derivatives pass through the rounding of `x` as if it were not there."""

    def vjp(self, g: Variable, out: Variable, x: Variable, *weights: Variable) -> list[Variable]:
        return [MatMul()(g, _padded_matrix(self.bits, *weights))]

    def decompose(self, *inputs: Variable) -> Variable:
        return IntegerProduct(self.bits)(*inputs)

    def expand(self, x: Variable, levels: Variable, steps: Variable) -> Variable:
        sizes = extents(levels)
        groups = Reshape()(x, extent(x, 0), sizes[1], group_size(self.bits, sizes))
        largest = shuffle(Extremum((2,), "maximum")(absolute(groups)), [0, 1, None])
        step = maximum(largest / LARGEST_LEVEL, LEAST_STEP)
        rounded = Reshape()(rint(groups * (1 / step)) * step, *extents(x))
        return MatMul()(rounded, transposed(_padded_matrix(self.bits, levels, steps)))


@dataclass(frozen=True)
class IntegerProduct(_RoundingProduct, CustomCall):
    def lowers(self, dtype: str) -> bool:
        return True

    def layouts(self, out: Variable, *operands: Variable) -> dict[int, Layout]:
        return {place: Layout(tuple(range(x.ndim))) for place, x in enumerate(operands)}


def quantized_matrix(x: Variable, *, transpose: bool = False) -> Variable | None:
    """The result of `Dequantize` that `x` is, or with `transpose` is the transpose of."""
    while x.producer == DimShuffle((1, 0)):
        x, transpose = x.operands[0], not transpose
    return x if isinstance(x.producer, Dequantize) and not transpose else None


def times_transpose(x: Variable, matrix: Variable) -> Variable:
    """`x @ matrix.T` in integers, where `matrix` is a result of `Dequantize`."""
    op, (levels, steps), (*outer, given) = matrix.producer, matrix.operands, extents(x)
    assert isinstance(op, Dequantize)
    columns, depth = op.shape
    fits = sizes_agree("multiply quantised weights by", "it has {} columns and they have {} rows")
    rows = Reshape()(fits(x, given, depth), product(outer), depth)
    if padding := -depth % group_size(op.bits, levels.sizes):
        rows = Pad((1,))(rows, 0, padding)
    result = _leading(QuantizedMatMul(op.bits)(rows, levels, steps), columns)
    return Reshape()(result, *outer, columns)


def picked_rows(matrix: Variable, ids: Variable) -> Variable:
    """`matrix[ids]`, which decodes no other rows of this result of `Dequantize`."""
    op, (levels, steps) = matrix.producer, matrix.operands
    assert isinstance(op, Dequantize)
    row = WrapIndex()(ids, op.shape[0])
    place = row // PANEL, row % PANEL
    words = Gather()(shuffle(levels, [0, 3, 1, 2, 4]), *place)
    own_steps = Gather()(shuffle(steps, [0, 2, 1]), *place)
    return _leading(_decoded(op.bits, words, own_steps, extents(ids)), op.shape[1])
