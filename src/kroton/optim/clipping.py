"""Bounds on gradients."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence

from kroton.core.dtypes import is_widest_float
from kroton.core.op import as_tensor
from kroton.core.variable import Variable, constant
from kroton.errors import ArgumentError
from kroton.ops.functions import add, each_part, hypot, maximum, safe_sqrt, signed_size, square
from kroton.ops.promotion import cast
from kroton.tensor import clip, reductions


def require_limit(what: str, limit: float) -> None:
    if not 0 < limit < math.inf:
        raise ArgumentError(f"the limit on {what} must be positive and finite, not {limit}")


def global_norm(tensors: Iterable[Variable]) -> Variable:
    """The Euclidean norm of all the elements together, as a float64.

    >>> float(kt.optim.global_norm([kt.constant([3.0]), kt.constant(4.0)]).eval())
    5.0
    """
    sizes = [signed_size(as_tensor(x)) for x in tensors]
    # Squares of float32 overflow long before the gradients that most need clipping do. In float64
    # they never do, so all the narrower tensors share one root.
    squares = [square(cast(x, "float64")).sum() for x in sizes if not is_widest_float(x.dtype)]
    norms = [reductions.norm(x) for x in sizes if is_widest_float(x.dtype)]
    if squares:
        norms.append(safe_sqrt(functools.reduce(add, squares)))
    return functools.reduce(hypot, norms) if norms else constant(0, "float64")


def clipped_by_value(x: Variable, limit: float) -> Variable:
    return each_part(lambda part: clip(part, -float(limit), float(limit)), x)


def shrunk(grads: Sequence[Variable], norm: Variable, limit: float) -> list[Variable]:
    factor = float(limit) / maximum(norm, float(limit))
    return [g * cast(factor, g.dtype) for g in grads]


def clip_by_global_norm(grads: Iterable[Variable], limit: float) -> list[Variable]:
    """`grads`, all scaled by one factor so that their joint Euclidean norm is at most `limit`.

    >>> [float(g.eval()) for g in kt.optim.clip_by_global_norm([kt.constant(-4.0)], 2)]
    [-2.0]
    """
    require_limit("a norm", limit)
    grads = list(grads)
    return shrunk(grads, global_norm(grads), limit)
