"""Features, which a `FunctionGraph` tells of its changes."""

from __future__ import annotations

from typing import Any


class AlreadyThere(Exception):
    """A feature raises this from `on_attach` to say that the graph has its like."""


class Feature:
    """Define any of `on_attach`, `on_detach`, `on_import`, `on_prune` and `on_change_input`.

    A method `validate(fgraph)` may refuse a change, by raising `InconsistencyError`.
    """


class Bookkeeper(Feature):
    """Is told of the nodes that are there already, too."""

    def on_attach(self: Any, fgraph: Any) -> None:
        for node in fgraph.toposort():
            self.on_import(fgraph, node, "on_attach")

    def on_detach(self: Any, fgraph: Any) -> None:
        for node in fgraph.toposort():
            self.on_prune(fgraph, node, "on_detach")


class ReplaceValidate(Feature):
    """Gave a graph `replace_validate` and its kin, which every graph has here."""


History = Validator = ReplaceValidate
