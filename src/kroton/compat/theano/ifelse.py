"""The lazy choice."""

from __future__ import annotations

from typing import Any

import kroton as kt
from kroton.extend import primitives

from ._door import StandIn, door
from ._sources import derived_from
from .scan_module.scan_utils import listed


@door
def ifelse(condition: Any, then_branch: Any, else_branch: Any, name: str | None = None) -> Any:
    """Compute only the branch that the scalar `condition` picks. Each is a variable or a list."""
    then, otherwise = listed(then_branch), listed(else_branch)
    if len(then) != len(otherwise):
        raise ValueError(f"one branch has {len(then)} values, and the other {len(otherwise)}")
    chosen = kt.ifelse(condition, then, otherwise)
    for x in derived_from(chosen, then, otherwise):
        x.name = name
    if isinstance(then_branch, list | tuple):
        return chosen if isinstance(then_branch, list) else tuple(chosen)
    return chosen[0]


class IfElse(primitives.IfElse, metaclass=StandIn):
    """`IfElse(n)(condition, *then, *otherwise)`, with `n` values on each side."""

    def __new__(
        cls, n_outs: int, as_view: bool = False, gpu: bool = False, name: Any = None
    ) -> Any:
        def choose(condition: Any, *sides: Any, return_list: bool = False) -> Any:
            chosen = ifelse(condition, list(sides[:n_outs]), list(sides[n_outs:]), name)
            return chosen if return_list or n_outs > 1 else chosen[0]

        return choose
