"""What a step function may return."""

from __future__ import annotations

from typing import Any

from kroton.errors import GraphTypeError, OpProtocolError
from kroton.graph.op import as_tensor
from kroton.graph.variable import Variable
from kroton.ops.cloning import pairs_of

from .._door import door
from ..gof.graph import clone_output as clone
from ..updates import OrderedUpdates


class until:
    """Return it last from a step: once the scalar `condition` is true, that step is the last."""

    @door
    def __init__(self, condition: Any) -> None:
        self.condition = as_tensor(condition)
        if self.condition.ndim:
            raise GraphTypeError(f"until takes a scalar, not {self.condition!r}")


def listed(items: Any) -> list[Any]:
    return [] if items is None else list(items) if isinstance(items, list | tuple) else [items]


def _are_outputs(part: Any) -> bool:
    return part is not None and all(isinstance(x, Variable) for x in listed(part))


def _are_updates(part: Any) -> bool:
    if isinstance(part, list | tuple):
        return all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in part)
    return isinstance(part, dict)


def get_updates_and_outputs(ls: Any) -> tuple[Variable | None, list[Variable], OrderedUpdates]:
    """The condition, outputs and updates in what a step returned."""
    parts = [ls] if _are_outputs(ls) or _are_updates(ls) or ls is None else listed(ls)
    outputs = listed(parts.pop(0)) if _are_outputs(parts[0]) else []
    updates = pairs_of(parts.pop(0), "updates") if parts and _are_updates(parts[0]) else []
    condition = parts.pop(0).condition if parts and isinstance(parts[0], until) else None
    if parts:
        raise OpProtocolError(
            "a step must return its outputs (a variable or a list of them), then its updates, "
            f"then until(...), and may leave any of them out; it returned {ls!r}"
        )
    return condition, outputs, OrderedUpdates(updates)
