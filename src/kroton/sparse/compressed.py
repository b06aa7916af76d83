"""The product of a sparse matrix and a dense one, on the arrays that SciPy keeps.

A host step lends those arrays, with no copy, and a routine of the target's does the arithmetic.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kroton.core.constraints import ShapeConstraints
from kroton.core.op import Inferred, Opaque
from kroton.core.sizes import Size
from kroton.core.types import TensorType
from kroton.core.variable import Apply, Variable
from kroton.ops.gather import Require
from kroton.ops.lowering import CustomCall, Layout
from kroton.ops.promotion import cast
from kroton.ops.reduce import Logical
from kroton.ops.views import Dim, shuffle, sizes_agree
from kroton.sparse.types import scipy_sparse

_INT32 = np.dtype("int32")
_MALFORMED = "a sparse matrix stores a position outside its shape; see its check_format()"


def _lent(x: Any) -> list[np.ndarray]:
    indices, pointers = x.indices, x.indptr
    if indices.dtype is not _INT32 or pointers.dtype is not _INT32:
        indices, pointers = (
            np.ascontiguousarray(a, "int64").view(_INT32) for a in (indices, pointers)
        )
    dense = np.ascontiguousarray
    return [dense(x.data), dense(indices), dense(pointers), np.empty((0, *x.shape), bool)]


@dataclass(frozen=True)
class StoredArrays(Opaque):
    """A matrix's `data`, `indices` and `indptr`, and an empty tensor of shape `(0, rows, columns)`.

    The positions are given as 32-bit words: one for each or, if SciPy has them as int64, two.
    """

    lends_arrays = True

    def make_node(self, x: Variable) -> Apply:
        vectors = [TensorType(dtype, (None,))() for dtype in (x.dtype, "int32", "int32")]
        return Apply(self, [x], [*vectors, TensorType("bool", (None,) * 3)()])

    def reference(self, x: Any) -> list[np.ndarray]:
        return _lent(x)

    def host_function(self, node: Apply) -> Callable[..., Sequence[Any]]:
        return _lent


@dataclass(frozen=True)
class CompressedProduct(CustomCall):
    """`CompressedProduct(by_rows)(data, indices, pointers, x, rows)`, on what `StoredArrays` gives.

    Its results are the product, and a flag for each stored line. Some is set if any is malformed.
    """

    by_rows: bool
    tensors = 4
    multiple_results = True

    def infer(self, need: ShapeConstraints, *operands: Any) -> list[Inferred]:
        x, rows = operands[3:]
        lines: Size = rows if self.by_rows else x.sizes[0]
        return [(x.dtype, (rows, x.sizes[1])), ("bool", (lines,))]

    def reference(self, *values: Any) -> list[np.ndarray]:
        data, indices, pointers, x, rows = values
        lines = rows if self.by_rows else len(x)
        if len(pointers) > lines + 1:
            indices, pointers = indices.view("int64"), pointers.view("int64")
        holder = scipy_sparse().csr_matrix if self.by_rows else scipy_sparse().csc_matrix
        return [holder((data, indices, pointers), (rows, len(x))) @ x, np.zeros(lines, bool)]

    def layouts(self, out: Variable, *operands: Any) -> dict[int, Layout]:
        return {i: Layout(tuple(range(x.ndim))) for i, x in enumerate(operands[:4])}


def dense_product(
    matrix: Variable, is_transposed: bool, x: Variable, *, from_left: bool
) -> Variable:
    """`matrix @ x`, or else `x @ matrix`, in the dtype of `x`."""
    data, indices, pointers, outline = StoredArrays()(matrix)
    shape = [Dim(1)(outline), Dim(2)(outline)][:: -1 if is_transposed else 1]
    shapes = [shape, [Dim(0)(x), Dim(1)(x)]][:: 1 if from_left else -1]
    check = sizes_agree("multiply a sparse matrix and", "there are {} columns for {} rows")
    x = check(x, shapes[0][1], shapes[1][0])
    by_rows = (matrix.type.format == "csr") ^ is_transposed ^ (not from_left)
    operands = [cast(data, x.dtype), indices, pointers, x if from_left else shuffle(x, [1, 0])]
    y, malformed = CompressedProduct(by_rows)(*operands, shape[0 if from_left else 1])
    y = Require(_MALFORMED)(y, ~Logical((0,), "any")(malformed))
    return y if from_left else shuffle(y, [1, 0])
