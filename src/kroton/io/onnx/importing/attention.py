"""Attention that an exporter has spelt out, as the primitive that never stores its scores.

    softmax(q @ k / s + bias) @ v    ->    dot_product_attention(q, k.mT, v, bias=bias, scale=1 / s)

The two differ only where the softmax is NaN: a query that sees no key gives zeros, and a NaN in
the operands stays one, whether or not the file replaces the weights that are NaN by 0.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from kroton.core.dtypes import FLOATS
from kroton.core.variable import Constant, Variable
from kroton.nn.attention import dot_product_attention
from kroton.ops.composite import Softmax
from kroton.ops.contraction import MatMul
from kroton.ops.functions import add, divide, isnan, multiply, where
from kroton.ops.views import only_declares


class _Scores(NamedTuple):
    product: Variable
    scale: float = 1.0
    bias: Variable | None = None


def _plain(x: Variable) -> Variable:
    while only_declares(x.producer):
        x = x.operands[0]
    return x


def _number(x: Variable) -> float | None:
    return float(x.data.item()) if isinstance(x, Constant) and x.data.size == 1 else None


def _scaled_product(x: Variable) -> _Scores | None:
    x, scale = _plain(x), 1.0
    if x.producer in (multiply, divide):
        factor = _number(x.operands[1])
        if factor is None or not 0 < factor < math.inf:
            return None
        x, scale = _plain(x.operands[0]), factor if x.producer == multiply else 1 / factor
    return _Scores(x, scale) if x.producer == MatMul() else None


def _scores(x: Variable) -> _Scores | None:
    x = _plain(x)
    if x.producer != add or len(x.operands) != 2:
        return _scaled_product(x)
    for term, bias in x.operands, x.operands[::-1]:
        scores = _scaled_product(term)
        if scores is not None and scores.product.broadcastable == x.broadcastable:
            return scores._replace(bias=bias)
    return None


def _unguarded(weights: Variable) -> Variable:
    """PyTorch writes `where(isnan(weights), 0, weights)`, for queries that see no key."""
    if weights.producer == where:
        test, zero, kept = map(_plain, weights.operands)
        if test.producer == isnan and _plain(test.operands[0]) is kept and _number(zero) == 0:
            return kept
    return weights


def as_attention(weights: Variable, values: Variable) -> Variable | None:
    """`weights @ values`, if that is attention."""
    weights = _unguarded(_plain(weights))
    if weights.producer != Softmax((weights.ndim - 1,)) or values.ndim != weights.ndim:
        return None
    scores = _scores(weights.operands[0])
    if scores is None or values.dtype not in FLOATS:
        return None
    queries, keys = scores.product.operands
    return dot_product_attention(queries, keys.mT, values, bias=scores.bias, scale=scores.scale)
