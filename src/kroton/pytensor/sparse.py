"""Sparse matrices: their products with dense ones, and what leads to those."""

from __future__ import annotations

from typing import Any

from pytensor.sparse.basic import DenseFromSparse, Transpose
from pytensor.sparse.math import Dot, StructuredDot

import kroton as kt
from kroton.errors import UnsupportedError
from kroton.pytensor.translation import rule


@rule(Dot, StructuredDot)
def _product(op: Any, node: Any, a: kt.Variable, b: kt.Variable) -> kt.Variable:
    if kt.sparse.issparse(a) == kt.sparse.issparse(b):
        raise UnsupportedError("only a product with a dense result gains from kroton")
    return kt.sparse.matmul(a, b)


@rule(Transpose)
def _transpose(op: Any, node: Any, x: kt.Variable) -> kt.Variable:
    return kt.sparse.transpose(x)


@rule(DenseFromSparse)
def _dense(op: Any, node: Any, x: kt.Variable) -> kt.Variable:
    return kt.sparse.to_dense(x)
