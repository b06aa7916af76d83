"""Walking and copying graphs, the lines that built them, and nested containers of variables."""

from kroton.core.traversal import ancestors, graph_inputs, postorder, toposort
from kroton.core.trees import flatten
from kroton.core.variable import Origin, attributed_to, users_line
from kroton.ops.cloning import (
    Cloner,
    blank_like,
    conform,
    copy_node,
    pairs_of,
    rebuild_node,
    require_variables,
)

__all__ = [
    "Cloner",
    "Origin",
    "ancestors",
    "attributed_to",
    "blank_like",
    "conform",
    "copy_node",
    "flatten",
    "graph_inputs",
    "pairs_of",
    "postorder",
    "rebuild_node",
    "require_variables",
    "toposort",
    "users_line",
]
