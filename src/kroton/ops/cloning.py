"""Copying a graph, with some of its variables replaced."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from kroton.core.dtypes import ALL_FLOATS, DISCRETE
from kroton.core.op import Opaque, internal_graph
from kroton.core.traversal import ancestors
from kroton.core.trees import flatten
from kroton.core.types import TensorType
from kroton.core.variable import Apply, Constant, Variable, attributed_to, constant
from kroton.errors import ArgumentError, GraphTypeError
from kroton.ops.promotion import cast
from kroton.ops.views import Identity, with_pattern


def pairs_of(given: Any, what: str) -> list[tuple[Any, Any]]:
    """The items of a dict, or of a list of pairs. None has none."""
    items = given.items() if isinstance(given, Mapping) else () if given is None else given
    if isinstance(items, Iterable) and not isinstance(items, Variable):
        pairs = list(items)
        if all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs):
            return [(key, value) for key, value in pairs]
    raise ArgumentError(f"{what} must be a dict or a list of (variable, value) pairs")


def _as_constant(value: Any, like: Variable, role: str) -> Variable:
    rounds = type(value) is float and getattr(like.type, "dtype", "") in ALL_FLOATS
    try:
        data = like.type.filter(value, allow_downcast=rounds or None)
    except TypeError as error:
        raise GraphTypeError(f"bad {role} for {like!r}: {error}") from None
    return constant(data) if isinstance(like.type, TensorType) else Constant(like.type, data)


def conform(value: Any, like: Variable, role: str) -> Variable:
    """`value`, a variable, array or number, as a variable that can stand wherever `like` does."""
    new = value if isinstance(value, Variable) else _as_constant(value, like, role)
    if not isinstance(like.type, TensorType) or not isinstance(new.type, TensorType):
        if new.type != like.type:
            raise GraphTypeError(f"the {role} for {like} has type {new.type}, not {like.type}")
        return new
    if new.weak and new.dtype != like.dtype and like.dtype not in DISCRETE:
        new = cast(new, like.dtype)
    if new.ndim != like.ndim:
        raise GraphTypeError(
            f"the {role} for {like!r} is {new!r}, which has {new.ndim} axes, not {like.ndim}"
        )
    if new.dtype != like.dtype:
        raise GraphTypeError(
            f"the {role} for {like!r} is {new!r}, which is {new.dtype}, not {like.dtype}; "
            f"convert it with .astype({like.dtype!r})"
        )
    if any(want not in (None, size) for want, size in zip(like.type.shape, new.sizes, strict=True)):
        return Identity(declared=like.type.shape)(new)
    return with_pattern(new, like.broadcastable)


def _inherit(new: Variable, old: Variable) -> Variable:
    new.name = old.name
    if old.weak:
        new.weak = True
    if "tag" in vars(old):
        new.tag = copy.copy(old.tag)
    return new


def blank_like(x: Variable) -> Variable:
    """A variable with the type and name of `x`, which nothing computes."""
    return _inherit(Variable(x.type), x)


def copy_node(node: Apply, inputs: Sequence[Variable]) -> list[Variable]:
    """The outputs of `node` applied to `inputs`, which have the sizes of its own."""
    outputs = [blank_like(old) for old in node.outputs]
    for new, old in zip(outputs, node.outputs, strict=True):
        new.sizes = old.sizes
    copied = Apply(node.op, inputs, outputs, node.origin)
    if "tag" in vars(node):
        copied.tag = copy.copy(node.tag)
    return outputs


def rebuild_node(node: Apply, inputs: Sequence[Variable]) -> list[Variable]:
    """Like `copy_node`, but what is known of the sizes is worked out afresh."""
    if isinstance(node.primitive, Opaque):
        return copy_node(node, inputs)
    with attributed_to(node.origin), internal_graph():
        pairs = zip(node.op.make_node(*inputs).outputs, node.outputs, strict=True)
        return [_inherit(with_pattern(new, old.broadcastable), old) for new, old in pairs]


class Cloner:
    """Copies graphs piece by piece, each node once. Roots are kept unless they are replaced."""

    def __init__(self) -> None:
        self.copies: dict[Variable, Variable] = {}
        self._changed: set[Variable] = set()

    def replace(self, old: Variable, new: Variable) -> None:
        self.copies[old] = new
        plain = all(x.owner is None and not isinstance(x, Constant) for x in (old, new))
        if not plain or old.sizes != new.sizes:
            self._changed.add(old)

    def copy(self, outputs: Sequence[Variable]) -> list[Variable]:
        copies, changed = self.copies, self._changed
        for x in ancestors(outputs, copies):
            if x in copies:
                continue
            if x.owner is None:
                copies[x] = x
                continue
            node = x.owner
            untouched = changed.isdisjoint(node.inputs)
            inputs = [copies[operand] for operand in node.inputs]
            results = (copy_node if untouched else rebuild_node)(node, inputs)
            for old, new in zip(node.outputs, results, strict=True):
                copies.setdefault(old, new)
            if not untouched:
                changed.update(node.outputs)
        return [copies[x] for x in outputs]


def require_variables(items: Iterable[Any], what: str) -> None:
    for item in items:
        if not isinstance(item, Variable):
            found = "an array" if isinstance(item, np.ndarray) else repr(item)
            raise GraphTypeError(f"{what} must be symbolic variables, and {found} is not one")


def clone(outputs: Any, replace: Any = None) -> Any:
    """Copy the graph of `outputs`, which may be nested, swapping variables as `replace` says.

    All replacements happen at once, and none is applied inside another, so `{x: 2 * x}` and
    `{x: y, y: x}` both work. Inputs, constants and shared variables are not copied.

    >>> x = kt.scalar("x")
    >>> float(kt.clone(x + 1, {x: 2 * x}).eval({x: 3.0}))
    7.0
    """
    leaves, structure = flatten(outputs)
    pairs = pairs_of(replace, "replace")
    require_variables(leaves, "the outputs to clone")
    require_variables((old for old, _ in pairs), "the keys of replace")
    cloner = Cloner()
    for old, new in pairs:
        if old in cloner.copies:
            raise ArgumentError(f"{old!r} is replaced twice; give it one replacement")
        cloner.replace(old, conform(new, old, "replacement"))
    return structure.rebuild(cloner.copy(leaves))
