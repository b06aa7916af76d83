"""Scaled products under their BLAS names. No operand is overwritten."""

from __future__ import annotations

from typing import Any

import kroton as kt
from kroton import Variable

from ._composed import op_class
from .reductions import batched_dot


def _product(z: Any, alpha: Any, x: Any, y: Any, beta: Any, inplace: bool) -> Variable:
    return kt.multiply(beta, z) + alpha * kt.dot(x, y)


def _outer(a: Any, alpha: Any, x: Any, y: Any, destructive: bool) -> Variable:
    return a + alpha * kt.outer(x, y)


Gemm, Gemv = op_class("Gemm", _product, inplace=False), op_class("Gemv", _product, inplace=False)
Ger = op_class("Ger", _outer, destructive=False)
Dot22, BatchedDot = op_class("Dot22", kt.matmul), op_class("BatchedDot", batched_dot)
gemm = gemm_inplace = gemm_no_inplace = Gemm()
gemv = gemv_inplace = gemv_no_inplace = Gemv()
ger = ger_destructive = Ger()
