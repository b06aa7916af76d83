"""Dialects: the rules in which array libraries differ, such as the dtype of `x * 0.1`.

Every variable has one, through its class, and a node passes it on from its operands to its results.
The engine's classes have `NATIVE`. A door with other rules has subclasses of them, and asks for its
rules `in_dialect` for the length of each call that it makes into the engine. Nothing else changes
the rules, so a program that calls no door is native throughout.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Literal

import numpy as np


class Dialect:
    """The native rules. A door overrides those in which its library differs."""

    weak_numbers = True  # Python numbers and sizes take the dtype of the other operands.
    checks_ranges = True  # Labels, probabilities and what is written must fit where they go.
    ties: Literal["first", "all"] = "first"  # Which of equal extremes get the gradient.
    halves_kinks = False  # A rectifier's slope at zero is the mean of those on its two sides.
    scalar_masks = True  # A boolean with no axes is a subscript.
    updates_keep_new_axes = False  # Updating `x[None, i]` gives the shape of `x[None]`.
    subscripts_stretch = False  # Index arrays and written values broadcast any axis of size 1.
    sums_in_runs = True  # A float32 sum may add up a few terms before it widens them.
    mean_of_integers = "float32"

    @property
    def default_float(self) -> str:
        return "float32"

    def float_for(self, dtype: str) -> str:
        """The dtype in which a function such as `exp` takes integers."""
        return "float32"

    def common_dtype(self, dtypes: Collection[str]) -> str:
        """The dtype to which tensors of these different dtypes are promoted."""
        return np.result_type(*dtypes).name

    def literal_dtype(self, value: Any, array: np.ndarray) -> str:
        """The dtype of a Python number or list, of which NumPy has made `array`."""
        return {"f": "float32", "c": "complex64"}.get(array.dtype.kind, array.dtype.name)

    def rounds_arguments(self, dtype: str, ndim: int) -> bool:
        """Whether a function rounds Python numbers that it is given for such a float input."""
        return True

    def adopt(self, item: Any) -> None:
        """Give a new variable, node or function the class that it has in this dialect."""


NATIVE = Dialect()
_asked_for: ContextVar[Dialect] = ContextVar("dialect", default=NATIVE)


def current_dialect() -> Dialect:
    """The native rules, unless the running function was called by a door."""
    return _asked_for.get()


@contextmanager
def in_dialect(dialect: Dialect) -> Iterator[None]:
    token = _asked_for.set(dialect)
    try:
        yield
    finally:
        _asked_for.reset(token)


def dialect_of(variables: Iterable[Any]) -> Dialect:
    """The dialect of a result: a door's, if any of the operands has one."""
    for x in variables:
        if x.dialect is not NATIVE:
            return x.dialect
    return NATIVE
