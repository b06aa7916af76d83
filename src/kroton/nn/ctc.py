"""Connectionist temporal classification."""

from __future__ import annotations

from typing import Any

import numpy as np

from kroton import tensor as kt
from kroton.core.dtypes import INTEGERS
from kroton.core.op import Extent
from kroton.core.variable import Variable
from kroton.errors import ArgumentError, GraphTypeError
from kroton.ops.extents import extents
from kroton.tensor.arguments import known_integer
from kroton.tensor.elementwise import as_float
from kroton.tensor.structure import pad_axes
from kroton.transforms.control import scan

_NEVER = -1e30  # The log of zero. Infinity would put NaN in the gradient.


def _integers(x: Any, ndim: int, what: str) -> Variable:
    x = kt.asarray(x)
    if x.ndim != ndim or x.dtype not in INTEGERS:
        raise GraphTypeError(f"{what} must be integers with {ndim} axes, not {x!r}")
    return kt.astype(x, "int64")


def _lengths(given: Any, batch: Extent, most: Extent, what: str) -> Variable:
    """A column with one length for each example."""
    if given is None:
        return kt.full((batch, 1), most, "int64")
    lengths = kt.broadcast_to(_integers(given, 1, what), (batch,))
    fit = kt.all((lengths >= 0) & (lengths <= most))
    return kt.require(lengths, fit, f"{what} must lie between 0 and the padded length")[:, None]


def _shifted(x: Variable, places: int, fill: float) -> Variable:
    return pad_axes(x, {1: (places, 0)}, fill)[:, :-places]


def ctc_loss(
    scores: Any, labels: Any, lengths: Any = None, label_lengths: Any = None, *, blank: int = 0
) -> Variable:
    """Minus the log-probability of each row of `labels`, summed over all its alignments.

    `scores` are logits (batch, time, classes) and `labels` are (batch, symbols), without `blank`.
    Only the first `lengths` steps and `label_lengths` symbols of each row count. Labels that cannot
    be aligned in so few steps have an infinite loss, and no gradient.

    >>> kt.exp(-kt.ctc_loss(kt.zeros((1, 2, 2)), [[1]])).eval().round(2)  # 11, 10 or 01
    array([0.75], dtype=float32)
    """
    scores, labels = as_float(scores), _integers(labels, 2, "the labels")
    if scores.ndim != 3:
        raise GraphTypeError(f"the scores must be (batch, time, classes), not {scores!r}")
    (batch, time, classes), symbols = extents(scores), extents(labels)[1]
    if known_integer(blank, "the blank") < 0 or blank >= (scores.static_shape[2] or np.inf):
        raise ArgumentError(f"the blank must be a class of {scores!r}, counted from 0, not {blank}")
    running = (kt.arange(time) < _lengths(lengths, batch, time, "lengths")).T[:, :, None]
    counts = _lengths(label_lengths, batch, symbols, "label_lengths")
    used = kt.arange(symbols) < counts
    valid = kt.all(~used | ((labels >= 0) & (labels < classes) & kt.not_equal(labels, blank)))
    labels = kt.require(labels, valid, "CTC's labels must be classes other than the blank")

    # The states are the labels, with a blank before, between and after them.
    states = kt.arange(2 * symbols + 1)
    spaced = kt.take(pad_axes(kt.where(used, labels, blank), {1: (0, 1)}, blank), states // 2, 1)
    emitted = kt.where(kt.equal(states % 2, 1), spaced, blank)
    may_skip = kt.not_equal(emitted, _shifted(emitted, 2, blank))
    logs = kt.log_softmax(kt.where(running, kt.swapaxes(scores, 0, 1), 0))
    never = kt.constant(_NEVER, dtype=scores.dtype)
    emissions = kt.maximum(kt.take_along_axis(logs, emitted[None], 2), never)

    def step(paths: Variable, row: tuple[Variable, Variable]) -> tuple[Variable, None]:
        emission, is_running = row
        skipping = kt.where(may_skip, _shifted(paths, 2, _NEVER), never)
        arriving = kt.logsumexp(kt.stack([paths, _shifted(paths, 1, _NEVER), skipping]), 0)
        return kt.where(is_running, arriving + emission, paths), None

    first = kt.broadcast_to(kt.where(kt.equal(states, 0), 0, never), (batch, 2 * symbols + 1))
    paths, _ = scan(step, first, (emissions, running))
    at_end = (states >= 2 * counts - 1) & (states <= 2 * counts)
    total = kt.logsumexp(kt.where(at_end, paths, never), 1)
    return kt.where(total < never / 2, np.inf, -total)
