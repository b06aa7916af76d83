"""Products with chosen blocks of a matrix."""

from __future__ import annotations

from typing import Any

import kroton as kt
from kroton import Variable
from kroton.extend.types import as_tensor

from ..._door import door
from ._composed import Composed


def _blocks(matrix: Any, rows: Any, columns: Any) -> Variable:
    return as_tensor(matrix)[kt.expand_dims(rows, 2), kt.expand_dims(columns, 1)]


class _OnBlocks(Composed):
    def __init__(self, inplace: bool = False) -> None:
        self.inplace = inplace


class SparseBlockGemv(_OnBlocks):
    """`o[b, j] + sum over i of h[b, i] @ W[inputIdx[b, i], outputIdx[b, j]]`."""

    def build(self, o: Any, W: Any, h: Any, inputIdx: Any, outputIdx: Any) -> Variable:
        return kt.add(o, kt.einsum("bik,bijkl->bjl", h, _blocks(W, inputIdx, outputIdx)))


class SparseBlockOuter(_OnBlocks):
    """`o`, with `alpha * outer(x[b, i], y[b, j])` added to each `o[xIdx[b, i], yIdx[b, j]]`."""

    def build(self, o: Any, x: Any, y: Any, xIdx: Any, yIdx: Any, alpha: Any = None) -> Variable:
        scaled = x if alpha is None else kt.multiply(alpha, x)
        return kt.inc_subtensor(_blocks(o, xIdx, yIdx), kt.einsum("bik,bjl->bijkl", scaled, y))


sparse_block_gemv = sparse_block_gemv_inplace = SparseBlockGemv()
sparse_block_outer = sparse_block_outer_inplace = SparseBlockOuter()


@door
def sparse_block_dot(W: Any, h: Any, inputIdx: Any, b: Any, outputIdx: Any) -> Variable:
    """A layer with biases `b`. Operands without a batch axis are a batch of one."""
    if as_tensor(h).ndim == 2:
        h, inputIdx, outputIdx = (kt.expand_dims(x, 0) for x in (h, inputIdx, outputIdx))
    return sparse_block_gemv(kt.take(b, outputIdx, 0), W, h, inputIdx, outputIdx)
