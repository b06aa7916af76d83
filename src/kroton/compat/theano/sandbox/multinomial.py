"""Draws from discrete distributions, made out of given uniform numbers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import kroton as kt
from kroton import Variable, scan
from kroton.errors import UnsupportedError
from kroton.extend.types import as_tensor

from ..gradient import zero_grad
from ..tensor._composed import Composed


def _rounds(pvals: Any, unis: Any, n: Any) -> tuple[Variable, Variable]:
    """The probabilities, and a row of `unis` for each draw."""
    pvals, unis = as_tensor(pvals), as_tensor(unis)
    if (pvals.ndim, unis.ndim) != (2, 1):
        raise UnsupportedError(f"expected a matrix and a vector, not {pvals!r} and {unis!r}")
    return kt.astype(pvals, "float64"), kt.reshape(unis, (n, pvals.shape[0]))


def _picks(pvals: Variable, unis: Variable) -> Variable:
    return kt.sum(kt.cumsum(pvals, 1) <= unis[..., None], -1, dtype="int64")


def _marks(picks: Variable, pvals: Variable) -> Variable:
    return kt.equal(picks[..., None], kt.arange(pvals.shape[1]))


@dataclass(frozen=True)
class MultinomialFromUniform(Composed):
    """How often each outcome comes up in `n` draws."""

    odtype: str = "auto"

    def build(self, pvals: Any, unis: Any, n: Any = 1) -> Variable:
        dtype = as_tensor(pvals).dtype if self.odtype == "auto" else self.odtype
        pvals, unis = _rounds(pvals, unis, n)
        return zero_grad(kt.astype(kt.sum(_marks(_picks(pvals, unis), pvals), 0), dtype))


@dataclass(frozen=True)
class ChoiceFromUniform(MultinomialFromUniform):
    """The outcomes of `n` draws, for each row."""

    replace: bool = False

    def build(self, pvals: Any, unis: Any, n: Any = 1) -> Variable:
        pvals, unis = _rounds(pvals, unis, n)

        def draw(left: Variable, row: Variable) -> tuple[Variable, Variable]:
            picks = _picks(left, row)
            left = kt.where(_marks(picks, left), 0, left)
            return left / kt.sum(left, 1, keepdims=True), picks

        if self.replace:
            picks = _picks(pvals, unis)
        else:
            enough = unis.shape[0] <= pvals.shape[1]
            picks = scan(draw, pvals, kt.require(unis, enough, "n exceeds the outcomes"))[1]
        return kt.astype(picks.T, "int64" if self.odtype == "auto" else self.odtype)


MultinomialWOReplacementFromUniform = ChoiceFromUniform
