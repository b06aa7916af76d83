"""What a step function may return, and the tools for graphs that Theano kept beside `scan`."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

import kroton as kt
from kroton import Constant, Variable, constant
from kroton.errors import GraphTypeError, OpProtocolError
from kroton.extend.graph import ancestors, blank_like, conform, pairs_of, rebuild_node
from kroton.extend.loops import Trace
from kroton.extend.primitives import Scan
from kroton.extend.shapes import extents
from kroton.extend.types import as_tensor

from .._door import door
from .._sources import with_originals
from ..gof.graph import clone_output as clone
from ..gof.graph import identity_of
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


@door
def safe_new(x: Any, tag: str = "", dtype: Any = None) -> Variable:
    """A variable like `x` that nothing computes. A constant stays one."""
    like = x if isinstance(x, Variable) and dtype is None else kt.astype(x, dtype or x.dtype)
    if isinstance(x, Constant):
        return constant(x.data, like.dtype)
    new = blank_like(like)
    new.name = x.name + tag if getattr(x, "name", None) else None
    return new


@door
def expand_empty(tensor_var: Variable, size: Any) -> Variable:
    """`tensor_var` followed by `size` more rows."""
    return kt.concat([tensor_var, kt.zeros([size, *extents(tensor_var)[1:]], tensor_var.dtype)])


def isNaN_or_Inf_or_None(x: Any) -> bool:
    value = x.data if isinstance(x, Constant) else x
    return value is None or (not isinstance(value, Variable) and not np.isfinite(value).all())


def _numbering(roots: Sequence[Variable], inputs: Sequence[Variable] = ()) -> dict[Variable, int]:
    """The same number for variables that are computed in the same way from `inputs`."""
    numbers = {x: -1 - i for i, x in enumerate(inputs)}
    seen: dict[Hashable, int] = {}
    for x in ancestors(roots, set(numbers)):
        if x not in numbers:
            numbers[x] = seen.setdefault(identity_of(x, numbers.__getitem__), len(seen))
    return numbers


def equal_computations(xs: Any, ys: Any, in_xs: Any = None, in_ys: Any = None) -> bool:
    """Whether `ys` are computed from `in_ys` as `xs` are from `in_xs`."""
    ours, theirs = listed(in_xs), listed(in_ys)
    if len(xs) != len(ys) or [x.type for x in ours] != [y.type for y in theirs]:
        return False
    ys = clone(list(ys), list(zip(theirs, ours, strict=True)))
    numbers = _numbering([*xs, *ys], ours)
    return all(numbers[x] == numbers[y] for x, y in zip(xs, ys, strict=True))


def forced_replace(out: Variable | None, x: Variable, y: Variable) -> Variable | None:
    """`out` with `y` in place of everything that is computed as `x` is."""
    if out is None:
        return None
    numbers = _numbering([out, x])
    return clone(out, [(found, y) for found in ancestors([out]) if numbers[found] == numbers[x]])


def reconstruct_graph(inputs: Any, outputs: Any, tag: str | None = None) -> tuple[Any, Any]:
    fresh = [safe_new(x, tag or "") for x in inputs]
    return fresh, clone(outputs, list(zip(inputs, fresh, strict=True)))


@door
def map_variables(
    replacer: Callable[[Variable], Variable], graphs: Any, additional_inputs: Any = ()
) -> list[Variable]:
    """`graphs` with `replacer(x)` for each variable `x`, also within the steps of loops."""
    return _mapped(replacer, list(graphs), {})


def _mapped(replacer: Any, graphs: list[Variable], done: dict[Variable, Any]) -> list[Variable]:
    rebuilt: dict[Variable, Variable] = {}
    for x in ancestors(graphs, set(done)):
        if x in done:
            continue
        if x.owner and x not in rebuilt:
            operands = [done[operand] for operand in x.operands]
            if isinstance(x.producer, Scan):
                outputs = _mapped_loop(replacer, x.producer, operands)
            elif isinstance(op := x.owner.op, kt.OpFromGraph) and not op.has_own_derivatives:
                inner = dict(zip(op.inner_inputs, operands, strict=True))
                outputs = _mapped(replacer, op.inner_outputs, with_originals(inner))
            else:
                outputs = rebuild_node(x.owner, operands)
            rebuilt.update(zip(x.owner.outputs, outputs, strict=True))
        new, done[x] = replacer(x), rebuilt.get(x, x)
        if new is not x:
            reads = [(y, done[y]) for y in ancestors([new], set(done)) if y in done]
            done[x] = conform(clone(new, reads), x, "replacement")
    return [done[y] for y in graphs]


def _mapped_loop(replacer: Any, op: Scan, operands: list[Variable]) -> list[Variable]:
    body, trace, (n, inits, xs, consts) = op.body, Trace(), op.split_inputs(operands)
    roots = [*map(trace.carry, inits), *map(trace.row, xs), *consts]
    done = dict(zip([*body.carries, *body.rows, *body.consts], roots, strict=True))
    results = _mapped(replacer, [*body.nexts, *op.ys, *listed(body.stop)], with_originals(done))
    stop, count = None if body.stop is None else results.pop(), len(inits)
    loop = trace.close(
        n, results[:count], results[count:], stop=stop, reverse=op.reverse, truncate=op.truncate
    )
    return [*loop.finals, *loop.stacks, loop.steps]
