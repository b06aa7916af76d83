"""A graph that users' optimisers change in place."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, KeysView, Sequence
from types import SimpleNamespace
from typing import Any

from kroton import Apply, Constant, SharedVariable, TensorType, Variable
from kroton.errors import GraphTypeError, KrotonError, MissingInputError
from kroton.extend.graph import ancestors, conform, toposort
from kroton.extend.shapes import dims

from . import graph
from .toolbox import AlreadyThere

__all__ = ["FunctionGraph", "InconsistencyError", "MissingInputError"]

Client = tuple[Any, int]  # A node, or "output", and a position among its inputs.


class InconsistencyError(KrotonError):
    """A change would leave the graph invalid."""


class _Shapes(dict[Variable, Any]):
    def __missing__(self, x: Variable) -> Any:
        return tuple(dims(x)) if isinstance(x.type, TensorType) else None


class FunctionGraph:
    """The graph from `inputs` to `outputs`, or a copy. Its variables know their `clients`."""

    def __init__(
        self,
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        features: Iterable[Any] | None = None,
        clone: bool = True,
        update_mapping: Any = None,
    ) -> None:
        if clone:
            inputs, outputs = graph.clone(inputs, outputs)
        self.inputs, self.outputs = list(inputs), list(outputs)
        self.name: str | None = None
        self.update_mapping = update_mapping
        self.apply_nodes: set[Apply] = set()
        self.changes = 0
        self.shape_feature = SimpleNamespace(shape_of=_Shapes())
        self._clients: dict[Variable, list[Client]] = {}
        self._features: list[Any] = []
        for x in self.inputs:
            self._adopt(x)
        for position, y in enumerate(self.outputs):
            self._import(y, "init")
            self._clients[y].append(("output", position))
        for feature in features or ():
            self.attach_feature(feature)

    @property
    def variables(self) -> KeysView[Variable]:
        return self._clients.keys()

    def _adopt(self, x: Variable) -> None:
        vars(x).update(fgraph=self, clients=self._clients.setdefault(x, []))

    def _release(self, item: Any) -> None:
        self._clients.pop(item, None)
        if vars(item).get("fgraph") is self:
            del item.fgraph
            vars(item).pop("clients", None)

    def _import(self, result: Variable, reason: Any) -> None:
        new = [x for x in ancestors([result], self._clients) if x not in self._clients]
        for x in new:
            if x.owner is None and not isinstance(x, Constant | SharedVariable):
                raise MissingInputError(f"{x!r} is needed, but is not among the graph's inputs")
        for x in new:
            if x.owner is None:
                self._adopt(x)
            elif (node := x.owner) not in self.apply_nodes:
                self.apply_nodes.add(node)
                vars(node)["fgraph"] = self
                for y in node.outputs:
                    self._adopt(y)
                for position, operand in enumerate(node.inputs):
                    self._clients[operand].append((node, position))
                self.execute_callbacks("on_import", node, reason)

    def _drop_client(self, x: Variable, client: Client, reason: Any) -> None:
        pending = [(x, client)]
        while pending:
            x, client = pending.pop()
            self._clients[x].remove(client)
            node = x.owner
            if node in self.apply_nodes and not any(self._clients[y] for y in node.outputs):
                self.apply_nodes.remove(node)
                self.execute_callbacks("on_prune", node, reason)
                pending += [(operand, (node, i)) for i, operand in enumerate(node.inputs)]
                for item in (node, *node.outputs):
                    self._release(item)

    def disown(self) -> None:
        """Leave no trace on the nodes and variables."""
        for item in [*self.apply_nodes, *self._clients]:
            self._release(item)

    def clients(self, r: Variable) -> list[Client]:
        return self._clients[r]

    def toposort(self) -> list[Apply]:
        return toposort(self.outputs, set(self.inputs))

    def change_input(self, node: Any, i: int, new_r: Variable, reason: Any = None) -> None:
        operands = self.outputs if node == "output" else node.inputs
        old = operands[i]
        if new_r.type != old.type:
            raise GraphTypeError(f"cannot put a {new_r.type} in place of a {old.type}")
        if new_r is not old:
            self._import(new_r, reason)
            operands[i] = new_r
            self._clients[new_r].append((node, i))
            self._drop_client(old, (node, i), reason)
            self.changes += 1
            self.execute_callbacks("on_change_input", node, i, old, new_r, reason)

    def _replace(self, old: Variable, new: Variable, reason: Any) -> list[tuple[Any, int, Any]]:
        """Gives the arguments of the calls of `change_input` that would undo it."""
        clients = list(self._clients.get(old, ()))
        new = conform(new, old, "replacement") if clients and new.type != old.type else new
        for node, position in clients:
            self.change_input(node, position, new, reason)
        return [(node, position, old) for node, position in clients]

    def replace(
        self, r: Variable, new_r: Variable, reason: Any = None, verbose: Any = None
    ) -> None:
        self._replace(r, new_r, reason)

    def replace_all(self, pairs: Any, reason: Any = None) -> None:
        for old, new in pairs:
            self._replace(old, new, reason)

    def validate(self) -> None:
        self.execute_callbacks("validate")

    def replace_validate(self, r: Variable, new_r: Variable, reason: Any = None) -> None:
        self.replace_all_validate([(r, new_r)], reason)

    def replace_all_validate(self, replacements: Any, reason: Any = None) -> None:
        """Make all the replacements or, if one fails or a feature objects, none."""
        undo, changes = [], self.changes
        try:
            for old, new in replacements:
                undo += self._replace(old, new, reason)
            self.validate()
        except Exception:
            for node, position, old in reversed(undo):
                self.change_input(node, position, old, reason)
            self.changes = changes
            raise

    def attach_feature(self, feature: Any) -> None:
        if feature not in self._features:
            with contextlib.suppress(AlreadyThere):
                if hasattr(feature, "on_attach"):
                    feature.on_attach(self)
                self._features.append(feature)

    extend = attach_feature

    def remove_feature(self, feature: Any) -> None:
        if feature in self._features:
            self._features.remove(feature)
            if hasattr(feature, "on_detach"):
                feature.on_detach(self)

    def execute_callbacks(self, name: str, *args: Any) -> None:
        for feature in self._features:
            if hasattr(feature, name):
                getattr(feature, name)(self, *args)

    def clone(self) -> FunctionGraph:
        return FunctionGraph(self.inputs, self.outputs)

    def __repr__(self) -> str:
        return f"[{', '.join(graph.as_string(self.inputs, self.outputs))}]"
