"""A function of one example as a function of a batch.

Takes a Python function, and calls it on placeholders. Gives a function that batches the graph which
that call built.

    vmap(lambda x: x @ w)(xs)    ->    xs @ w
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from kroton.core.op import Extent, as_tensor
from kroton.core.trees import Structure, flatten
from kroton.core.variable import Variable, constant, users_line
from kroton.errors import ArgumentError, GraphTypeError, ShapeError
from kroton.ops.batching import varying_shape
from kroton.ops.extents import extent, is_number
from kroton.ops.functions import where
from kroton.ops.promotion import cast
from kroton.ops.views import Identity, Iota, moved, sizes_agree, with_pattern
from kroton.random.counter import CounterState
from kroton.tensor import reductions
from kroton.tensor.arguments import as_extent
from kroton.transforms.control.batching.graphs import batch
from kroton.transforms.control.batching.operands import NeedsLoop, Operand, batched_like
from kroton.transforms.control.loops import close_with_draws
from kroton.transforms.control.state import Move, tracked
from kroton.transforms.control.tracing import Trace


def _where_built() -> str:
    return f".\n  built at {users_line()}"


def _axes_of(axes: Any, structure: Structure, label: str) -> list[int | None]:
    """An axis for each leaf, from a tree in which one axis may stand for a whole part."""
    if axes is None or (isinstance(axes, int | np.integer) and not isinstance(axes, bool)):
        return [axes if axes is None else int(axes)] * len(structure.paths())
    if structure.is_leaf or not isinstance(axes, tuple | list | Mapping):
        raise ArgumentError(f"{label} must be an integer or None, not {axes!r}{_where_built()}")
    top = Structure(structure.kind, structure.keys, (Structure(),) * len(structure.keys))
    try:
        parts = zip(top.leaves_of(axes, label), structure.keys, structure.children, strict=True)
    except ArgumentError as error:
        raise ArgumentError(f"{error}, to match the values{_where_built()}") from None
    return [a for part, key, child in parts for a in _axes_of(part, child, f"{label}[{key!r}]")]


def _checked_axis(axis: int, ndim: int, name: str, remedy: str = "") -> int:
    if not -ndim <= axis < ndim:
        raise ShapeError(
            f"cannot vmap over axis {axis} of {name}, which has {ndim} axes{_where_built()}{remedy}"
        )
    return axis % ndim


def _examples_first(leaf: Any, axis: int, name: str) -> Variable:
    remedy = "\n  Give None in in_axes for what all examples share. A list is not an array."
    try:
        x = as_tensor(leaf)
    except GraphTypeError as error:
        raise GraphTypeError(f"cannot vmap over {name}: {error}{_where_built()}{remedy}") from None
    return moved(x, _checked_axis(axis, x.ndim, name, remedy), 0)


def _of_one_size(batches: dict[str, Variable], axis_size: Any) -> tuple[Extent, list[Variable]]:
    """The number of examples, and the batches, checked to have that many."""
    if axis_size is not None:
        size, source = as_extent(axis_size), "axis_size is"
        if isinstance(size, int) and size < 0:
            raise ShapeError(f"axis_size cannot be {size}{_where_built()}")
    elif batches:
        name, first = next(iter(batches.items()))
        size, source = extent(first, 0), f"{name} has"
    else:
        raise ArgumentError(f"vmap needs an argument to map over, or axis_size{_where_built()}")
    checked: list[Variable] = []
    for name, x in batches.items():
        if checked or axis_size is not None:
            parts = (text.replace("{", "{{").replace("}", "}}") for text in (name, source))
            check = sizes_agree("vmap over", "{} has {{1}} examples, but {} {{0}}".format(*parts))
            x = check(x, size, extent(x, 0))
        checked.append(with_pattern(x, (False, *x.broadcastable[1:])))
    return size, checked


def _batched(trace: Trace, ys: Sequence[Variable], size: Extent) -> list[Operand]:
    """`ys` for all examples. A draw that the function made is that of step `i` of a `scan`."""
    given = {row: Operand(xs, True) for row, xs in trace.rows.items()}
    for state in trace.default_updates(ys, made_inside=True):
        if not isinstance(state, CounterState):
            raise NeedsLoop
        counts = cast(Iota()(size), "uint64")[:, None] * constant([0, 1], "uint64")
        given[state] = Operand(batched_like(state.forked() + counts, state), True)
    return batch(ys, given, size)


def _stacked(trace: Trace, ys: list[Variable], size: Extent) -> list[Variable]:
    try:
        results = _batched(trace, ys, size)
    except NeedsLoop:
        return close_with_draws(trace, as_tensor(size), [], ys, None, False).stacks
    if any(x.padded for x in results):
        raise varying_shape("the stacked rows of a loop whose length is mapped, or that stops")
    return [x.stretched(size) for x in results]


def _results(trace: Trace, ys: list[Variable], size: Extent) -> list[Variable]:
    """A state makes the mean of the moves that the examples would make."""
    ys, moves, by_batch = trace.take_moves(ys)
    stacks = _stacked(trace, [*ys, *itertools.chain(*moves.values())], size)
    means, parts = {}, iter(stacks[len(ys) :])
    for state in moves:
        keep, added = (reductions.mean(next(parts), 0) for _ in Move._fields)
        some = as_tensor(size) > 0
        means[state] = Move(where(some, keep, 1), where(some, added, 0))
    return tracked(stacks[: len(ys)], means, by_batch)


def _shared_by_all(trace: Trace, y: Variable, size: Extent, name: str) -> Variable:
    try:
        (result,) = _batched(trace, [y], size)
        if not (result.mapped or result.padded):
            return result.value
    except NeedsLoop:
        pass
    raise ArgumentError(f"out_axes is None for {name}, which each example computes{_where_built()}")


def _apply(
    function: Callable[..., Any], args: Any, in_axes: Any, out_axes: Any, axis_size: Any
) -> Any:
    leaves, structure = flatten(args)
    items = list(
        zip(leaves, _axes_of(in_axes, structure, "in_axes"), structure.paths(), strict=True)
    )
    batches = {
        f"args{path}": _examples_first(leaf, axis, f"args{path}")
        for leaf, axis, path in items
        if leaf is not None and axis is not None
    }
    size, checked = _of_one_size(batches, axis_size)
    trace, remaining = Trace(), iter(checked)

    def example(leaf: Any, axis: int | None, path: str) -> Any:
        if leaf is not None and axis is not None:
            return trace.row(next(remaining), getattr(leaf, "name", None) or f"args{path}")
        return as_tensor(leaf) if isinstance(leaf, np.ndarray) else leaf

    result = trace.call(function, *structure.rebuild([example(*item) for item in items]))
    leaves, structure = flatten(result)
    axes = _axes_of(out_axes, structure, "out_axes")
    items = list(zip(leaves, axes, structure.paths(), strict=True))
    ys = [as_tensor(leaf) for leaf, axis, _ in items if leaf is not None and axis is not None]
    remaining = iter(_results(trace, ys, size))

    def whole(leaf: Any, axis: int | None, path: str) -> Any:
        if axis is None or leaf is None:
            is_symbolic = isinstance(leaf, Variable)
            return _shared_by_all(trace, leaf, size, f"result{path}") if is_symbolic else leaf
        y = next(remaining)
        if isinstance(size, int) and not is_number(y.sizes[0], size):
            y = Identity(declared=(size, *y.static_shape[1:]))(y)
        return moved(y, 0, _checked_axis(axis, y.ndim, f"the batched result{path}"))

    return structure.rebuild([whole(*item) for item in items])


def vmap(
    function: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0, *, axis_size: Any = None
) -> Callable[..., Any]:
    """Turn a function of one example into a function of a batch, with no loop over the examples.

    `in_axes` says which axis of each positional argument holds the examples, or None if they share
    it; `out_axes` says where the results get theirs. Each is nested like the values, and one entry
    may stand for a whole part. Keyword arguments are shared, and so is any outer variable that
    `function` reads. `axis_size` is the number of examples, needed only if nothing is mapped.

    `function` is called once, and may use loops, branches, `grad` and `vmap`. A random draw that it
    makes differs between examples, and one made outside does not. A shape that depends on the
    values of an example raises `UnsupportedError`.

    >>> w, xs = kt.shared([1.0, 2.0]), kt.matrix("xs")
    >>> slopes = kt.vmap(lambda x: kt.grad((x @ w) ** 2, w))(xs)
    >>> slopes.eval({xs: [[1, 0], [1, 1]]})
    array([[2., 0.],
           [6., 6.]], dtype=float32)
    """
    if not callable(function):
        raise ArgumentError(
            f"vmap takes a function that builds one example's graph, not {function!r}"
        )

    @functools.wraps(function, updated=())
    def mapped(*args: Any, **shared: Any) -> Any:
        return _apply(functools.partial(function, **shared), args, in_axes, out_axes, axis_size)

    return mapped
