"""Other rules for dtypes and gradients, which travel with a door's own classes of variables."""

from kroton.core.dialect import NATIVE, Dialect, current_dialect, in_dialect
from kroton.core.variable import bool_checks

__all__ = ["NATIVE", "Dialect", "bool_checks", "current_dialect", "in_dialect"]
