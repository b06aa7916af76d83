"""Turning the graph of one example into the graph of a batch, whose first axis is the examples."""

from kroton.transforms.control.batching import calls, loops, patches  # noqa: F401 (their rules)
