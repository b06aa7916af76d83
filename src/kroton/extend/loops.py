"""Building a loop from a step that is traced once, for a `scan` with other conventions."""

from kroton.transforms.control.skipping import Skipping
from kroton.transforms.control.tracing import Trace, next_value

__all__ = ["Skipping", "Trace", "next_value"]
