"""Call a function on batches, and average what it returns."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from kroton import distributed
from kroton.data.batches import Batches, first_epoch
from kroton.errors import ArgumentError

Row = dict[str, float]
Totals = dict[str, tuple[float, int]]  # For each metric, its weighted sum and the sum of weights.


def as_batches(batches: Any) -> Batches:
    return batches if isinstance(batches, Batches) else Batches(batches, None)


def call(function: Callable[..., Any], batch: Any) -> Any:
    if isinstance(batch, Mapping):
        return function(**batch)
    return function(*batch) if isinstance(batch, tuple | list) else function(batch)


def metrics_in(result: Any) -> Row:
    if result is None or (isinstance(result, list | tuple) and not result):
        return {}
    row = {}
    for name, value in (result if isinstance(result, Mapping) else {"loss": result}).items():
        array = np.asarray(None if isinstance(value, list | tuple) else value)
        if not isinstance(name, str) or array.dtype.kind not in "biuf":
            raise ArgumentError(
                "expected a loss, or a dict of metrics such as {'loss': loss, 'accuracy': hits}, "
                f"but got a {type(value).__name__} as {name!r}"
            )
        row[name] = float(array.mean(dtype="float64") if array.ndim else array)
    return row


def add(totals: Totals, row: Row, weight: int) -> None:
    for name, value in row.items():
        total, count = totals.get(name, (0.0, 0))
        totals[name] = total + weight * value, count + weight


def means(totals: Totals) -> Row:
    """Over all ranks, every one of which must ask."""
    everyone = distributed.gather(totals)
    names = dict.fromkeys(name for own in everyone for name in own)
    sums = {name: np.sum([own.get(name, (0, 0)) for own in everyone], axis=0) for name in names}
    return {name: float(total / count) for name, (total, count) in sums.items()}


def evaluate(function: Callable[..., Any], batches: Any) -> Any:
    """The mean over all examples of what `function` gives: a number, or a dict of them.

    `function` takes a batch as a step of `fit` does, and returns means over it, or one value for
    each example. `Batches` give their first epoch, and keep their position. In a distributed job
    every rank must call this, and gets the mean over all ranks.

    >>> x = kt.vector("x")
    >>> evaluate(kt.function([x], x.mean()), kt.data.Batches([1.0, 2.0, 6.0], 2))
    3.0
    """
    totals: Totals = {}
    named = True
    for count, batch in first_epoch(as_batches(batches)):
        result = call(function, batch)
        named = isinstance(result, Mapping)
        add(totals, metrics_in(result) if count else {}, count)
    if not (row := means(totals)):
        raise ArgumentError("nothing to evaluate: there are no batches, or they give no results")
    return row if named else row["loss"]
