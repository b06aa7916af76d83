"""Functions that Theano let overwrite their first operand. Here they only keep its dtype."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import kroton as kt
from kroton import Variable
from kroton.extend.types import as_tensor

from .._door import door
from . import basic

_NAMES = """abs_ add and_ arccos arccosh arcsin arcsinh arctan arctan2 arctanh ceil chi2sf conj cos
    cosh deg2rad eq erf erfc erfcx exp exp2 expm1 fill floor gamma gammaln ge gt i0 i1 int_div inv
    invert iv j0 j1 jv le log log10 log1p log2 lt maximum minimum mod mul neg neq or_ pow psi
    rad2deg round_half_away_from_zero round_half_to_even second sgn sin sinh sqr sqrt sub tan tanh
    transpose tri_gamma true_div trunc xor"""


def _keeping_dtype(function: Callable[..., Variable]) -> Callable[..., Variable]:
    @door
    def apply(first: Any, *others: Any) -> Variable:
        return kt.astype(function(first, *others), as_tensor(first).dtype)

    return apply


globals().update({f"{name}_inplace": _keeping_dtype(vars(basic)[name]) for name in _NAMES.split()})
