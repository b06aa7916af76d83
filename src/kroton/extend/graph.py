"""Walking and copying graphs, and nested containers of their variables."""

from kroton.core.traversal import ancestors, graph_inputs, postorder, toposort
from kroton.core.trees import flatten
from kroton.ops.cloning import Cloner, copy_node

__all__ = ["Cloner", "ancestors", "copy_node", "flatten", "graph_inputs", "postorder", "toposort"]
