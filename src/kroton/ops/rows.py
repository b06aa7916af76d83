"""How a row of the tables of elementwise functions is written."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from kroton.ops.elemwise import Elemwise, Scalar

Function = Callable[..., Any]
SLOW = 8  # The cost of a division, or of a short polynomial.


def row(name: str, arity: int, domain: str, pullback: Function | None, **options: Any) -> Elemwise:
    """The reference is NumPy's function of that name, unless one is given."""
    reference = options.pop("reference", None) or getattr(np, name)
    return Elemwise(Scalar(name, arity, domain, reference, pullback, **options))


def smooth(name: str, pullback: Function | None, **options: Any) -> Elemwise:
    return row(name, 1, "float", pullback, **{"cost": SLOW, **options})


def from_scipy(name: str) -> Function:
    # Importing SciPy takes longer than importing all of kroton, and few graphs need it.
    return lambda *values: getattr(importlib.import_module("scipy.special"), name)(*values)
