"""Solves, inverses and determinants from an LU factorisation, which those of one matrix share."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

import kroton.tensor as kt
from kroton.core.variable import Variable
from kroton.linalg.factors import (
    ByMinors,
    LUFactors,
    PermuteRows,
    Substitution,
    is_unrolled,
    pivots_of,
)
from kroton.ops.contraction import transposed
from kroton.ops.promotion import cast
from kroton.ops.views import DimShuffle, dims, iota_along, pad_rank

Solved = tuple[Variable, Variable]  # A result, and the factor whose pivots must be checked.
_forwards, _backwards = Substitution(lower=True, unit=True), Substitution(lower=False)


class _LU(NamedTuple):
    factors: Variable
    order: Variable
    places: Variable  # The inverse of `order`.
    sign: Variable


def _factored(a: Variable) -> _LU:
    """A matrix that has only been given leading axes is still the same matrix."""
    inner = a
    if isinstance(a.producer, DimShuffle) and a.operands[0].ndim >= 2:
        (source,) = a.operands
        inner = source if a.ndim >= source.ndim and pad_rank(source, a.ndim) is a else a
    return _LU(*(pad_rank(x, x.ndim + a.ndim - inner.ndim) for x in LUFactors()(inner)))


def _permutation(lu: _LU) -> Variable:
    columns = cast(iota_along(lu.factors, lu.factors.ndim - 1), "int32")
    return cast(kt.equal(lu.order[..., None], columns), lu.factors.dtype)


def solution(a: Variable, b: Variable) -> Solved:
    lu = _factored(a)
    x = _backwards(lu.factors, _forwards(lu.factors, PermuteRows()(b, lu.order)))
    return x, lu.factors


def transposed_solution(a: Variable, b: Variable) -> Solved:
    lu = _factored(a)
    flipped = transposed(lu.factors)
    x = Substitution(lower=False, unit=True)(flipped, Substitution(lower=True)(flipped, b))
    return PermuteRows()(x, lu.places), lu.factors


def inverse(a: Variable) -> Solved:
    lu = _factored(a)
    if is_unrolled(a):
        x = _backwards(lu.factors, _forwards(lu.factors, _permutation(lu)))
    else:  # With its columns in order, the right side is triangular, which saves a quarter.
        identity = pad_rank(kt.eye(dims(a)[-1], dtype=a.dtype), a.ndim)
        x = _backwards(lu.factors, Substitution(True, True, triangular=True)(lu.factors, identity))
        x = transposed(PermuteRows()(transposed(x), lu.places))
    return x, lu.factors


def _product(terms: Variable) -> tuple[Variable, Variable]:
    """Two float64 factors of a product, which are in range even where partial products are not."""
    wide = cast(terms, "float64")
    sizes, plain = abs(wide), kt.prod(wide, -1)
    logarithms = kt.log(sizes)
    in_range = kt.sum(abs(logarithms), -1) < -np.log(np.finfo("float64").tiny)
    root = kt.exp(kt.sum(logarithms, -1) / 2)
    signed = kt.prod(kt.sign(wide), -1) * root
    return kt.where(in_range, plain, signed), kt.where(in_range, 1, root)


def determinant(a: Variable) -> Variable:
    if ByMinors.takes(a):
        return ByMinors()(a)[0]
    lu = _factored(a)
    first, second = _product(pivots_of(lu.factors))
    return cast(first * second, a.dtype) * lu.sign + 0.0


def sign_and_logarithm(a: Variable) -> Variable:
    lu = _factored(a)
    pivots = pivots_of(lu.factors)
    sign = kt.prod(kt.sign(pivots), -1) * lu.sign + 0.0
    return kt.stack([sign, kt.sum(kt.log(abs(pivots)), -1)], -1)


def cofactors(a: Variable) -> Variable:
    """The determinant times the transposed inverse, in a form that holds with pivots of zero too.

    An entry of the upper factor's adjugate is a sum over paths from its row to its column, each
    times the pivots that it does not visit. So only the paths that visit every zero count. They
    make up the inverse of a factor with ones for the zeros, and with no entry that jumps over one.
    """
    if ByMinors.takes(a):
        return ByMinors()(a)[1]
    lu = _factored(a)
    pivots = pivots_of(lu.factors)
    zeros = cast(kt.equal(pivots, 0), "int32")
    pivots, through = kt.where(zeros, 1, pivots), kt.cumsum(zeros, -1, "int32")
    before, total = through - zeros, kt.sum(zeros, -1, "int32", keepdims=True)
    on_diagonal = kt.equal(iota_along(a, a.ndim - 1), iota_along(a, a.ndim - 2))
    steps = kt.where(kt.equal(through[..., None], before[..., None, :]), lu.factors, 0)
    ends = kt.where(kt.equal(through, total)[..., None], _forwards(lu.factors, _permutation(lu)), 0)
    paths = _backwards(kt.where(on_diagonal, pivots[..., None], steps), ends)
    first, second = (x[..., None, None] for x in _product(pivots))
    adjugate = cast(cast(paths, "float64") * first * second, a.dtype) * lu.sign[..., None, None]
    return transposed(kt.where(kt.equal(before, 0)[..., None], adjugate, 0))
