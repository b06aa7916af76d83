"""Running single nodes outside a compiled function, and what a graph is known to hold."""

from kroton.compiler.rewrite.nan_guard import nan_test_for
from kroton.core.op import compute_test_values, get_test_value, internal_graph, run_node
from kroton.core.patterns import uniform_value

__all__ = [
    "compute_test_values",
    "get_test_value",
    "internal_graph",
    "nan_test_for",
    "run_node",
    "uniform_value",
]
