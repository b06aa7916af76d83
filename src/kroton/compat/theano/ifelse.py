"""The lazy choice."""

from __future__ import annotations

import copy
from typing import Any

import kroton as kt
from kroton import Apply, Op, TensorType, Variable, sparse
from kroton.extend import primitives
from kroton.extend.graph import conform

from ._door import StandIn, door
from ._sources import derived_from
from .scan_module.scan_utils import listed


def _holds_objects(x: Any) -> bool:
    return isinstance(x, Variable) and not (isinstance(x.type, TensorType) or sparse.issparse(x))


class ChooseObject(Op):
    """The choice between two values that are not tensors, both of which are computed."""

    __props__ = ()

    def make_node(self, condition: Any, then: Any, otherwise: Any) -> Apply:
        like = then if _holds_objects(then) else otherwise
        sides = [conform(x, like, "other branch") for x in (then, otherwise)]
        return Apply(self, [kt.astype(condition, "bool"), *sides], [like.type()])

    def perform(self, node: Apply, inputs: list[Any], output_storage: list[list[Any]]) -> None:
        condition, then, otherwise = inputs
        output_storage[0][0] = copy.deepcopy(then if condition else otherwise)


@door
def ifelse(condition: Any, then_branch: Any, else_branch: Any, name: str | None = None) -> Any:
    """Compute only the branch that the scalar `condition` picks. Each is a variable or a list."""
    then, otherwise = listed(then_branch), listed(else_branch)
    if len(then) != len(otherwise):
        raise ValueError(f"one branch has {len(then)} values, and the other {len(otherwise)}")
    sides = list(zip(then, otherwise, strict=True))
    lazy = [pair for pair in sides if not any(map(_holds_objects, pair))]
    tensors = iter(kt.ifelse(condition, [a for a, _ in lazy], [b for _, b in lazy]))
    chosen = [
        ChooseObject()(condition, *pair) if any(map(_holds_objects, pair)) else next(tensors)
        for pair in sides
    ]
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
