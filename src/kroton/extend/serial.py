"""Stable names for a door's classes in pickles, and the loading of older formats."""

from kroton.core.migration import assume_in_format_1, keep_old_paths
from kroton.core.serial import Reduction, loader, reduction, registered

__all__ = ["Reduction", "assume_in_format_1", "keep_old_paths", "loader", "reduction", "registered"]
