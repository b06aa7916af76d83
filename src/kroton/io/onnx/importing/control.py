"""Branches, loops, and sequences, which are Python's lists."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from kroton import tensor as kt
from kroton.core.variable import Constant, Variable
from kroton.errors import BoundsError, KrotonError, ShapeError, UnsupportedError
from kroton.io.onnx.importing.interpreter import Subgraph
from kroton.io.onnx.importing.shapes import scalar
from kroton.io.onnx.importing.table import Node, fixed, rule
from kroton.ops.extents import extent, larger, smaller
from kroton.ops.functions import where
from kroton.transforms.control import ifelse, scan

_NO_LIMIT = 2**62

Tensors = list[Variable]


def _tensors(values: Sequence[Any], where_found: str) -> Tensors:
    if not all(isinstance(x, Variable) for x in values):
        raise UnsupportedError(f"kroton cannot import a sequence {where_found}")
    return list(values)


def _side(branch: Subgraph) -> Tensors | KrotonError:
    try:
        return _tensors(branch(), "that a branch chooses at run time")
    except (ShapeError, BoundsError) as error:
        return error


@rule("If")
def branch(
    node: Node, condition: Variable, *, then_branch: Subgraph, else_branch: Subgraph
) -> tuple[Any, ...]:
    """A side that cannot be built for these shapes is an error only for a call that takes it."""
    if isinstance(condition, Constant):
        return tuple((then_branch if condition.data.item() else else_branch)())
    condition, then, otherwise = scalar(condition), _side(then_branch), _side(else_branch)
    if isinstance(otherwise, KrotonError):
        if isinstance(then, KrotonError):
            raise then
        return tuple(kt.require(y, condition, str(otherwise)) for y in then)
    if isinstance(then, KrotonError):
        problem = str(then)
    elif [y.ndim for y in then] == [y.ndim for y in otherwise]:
        return tuple(ifelse(condition, then, otherwise))
    else:  # PyTorch writes this to squeeze an axis if it has size 1.
        problem = "this If would change a rank; declare the inputs' axes that have size 1"
    return tuple(kt.require(y, ~condition, problem) for y in otherwise)


@rule("Loop")
def loop(
    node: Node, most: Any = None, condition: Any = None, *initial: Any, body: Subgraph
) -> tuple[Variable, ...]:
    first, going = _tensors(initial, "that a loop carries"), kt.constant(True)
    count = _NO_LIMIT if most is None else smaller(larger(node.extents(most)[0], 0), _NO_LIMIT)
    if condition is not None and not (isinstance(condition, Constant) and condition.data.all()):
        count = where(scalar(condition), count, 0)
    first = [kt.astype(x, x.dtype) for x in first]

    def step(number: Variable, states: Tensors) -> tuple[Variable, Tensors, Tensors]:
        goes_on, *results = _tensors(body(number, going, *states), "that a loop carries")
        return scalar(goes_on), results[: len(first)], results[len(first) :]

    if most is not None and (condition is None or body.never_stops):
        last, stacks = scan(lambda states, i: step(i, states)[1:], first, kt.arange(count))
        return (*last, *stacks)

    def counted(carry: tuple[Variable, Variable, Tensors], _: None) -> tuple[Any, Tensors]:
        goes_on, states, rows = step(carry[0], carry[2])
        return (carry[0] + 1, goes_on, states), rows

    start = kt.constant(0, "int64"), going, first
    (_, _, last), stacks = scan(counted, start, length=count, until=lambda carry: ~carry[1])
    return (*last, *stacks)


@rule("Scan")
def scan_axes(
    node: Node,
    *operands: Variable,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> tuple[Variable, ...]:
    if node.opset < 9:
        raise UnsupportedError("the Scan of opset 8 is not supported; export with a later one")
    carried = len(operands) - num_scan_inputs
    first, xs = [kt.astype(x, x.dtype) for x in operands[:carried]], list(operands[carried:])
    for i, axis in enumerate(scan_input_axes):
        xs[i] = kt.moveaxis(xs[i], axis, 0)
    for i, backwards in enumerate(scan_input_directions):
        xs[i] = kt.flip(xs[i], 0) if backwards else xs[i]

    def step(states: Tensors, rows: Tensors) -> tuple[Tensors, Tensors]:
        results = body(*states, *rows)
        return results[:carried], results[carried:]

    last, ys = scan(step, first, xs)
    for i, backwards in enumerate(scan_output_directions):
        ys[i] = kt.flip(ys[i], 0) if backwards else ys[i]
    for i, axis in enumerate(scan_output_axes):
        ys[i] = kt.moveaxis(ys[i], 0, axis)
    return (*last, *ys)


def _place(position: Any) -> int:
    return fixed(position, "a position in a sequence").item()


@rule("SequenceConstruct", "SequenceEmpty")
def sequence(node: Node, *items: Variable, dtype: int = 1) -> Tensors:
    return list(items)


@rule("SequenceAt")
def item_at(node: Node, items: Tensors, position: Variable) -> Variable:
    return items[_place(position)]


@rule("SequenceLength")
def sequence_length(node: Node, items: Tensors) -> Variable:
    return kt.constant(len(items), "int64")


@rule("SequenceInsert")
def insert(node: Node, items: Tensors, item: Variable, position: Any = None) -> Tensors:
    place = len(items) if position is None else _place(position)
    return [*items[:place], item, *items[place:]]


@rule("SequenceErase")
def erase(node: Node, items: Tensors, position: Any = -1) -> Tensors:
    place = range(len(items))[_place(position)]
    return items[:place] + items[place + 1 :]


@rule("ConcatFromSequence")
def join(node: Node, items: Tensors, *, axis: int, new_axis: int = 0) -> Variable:
    return (kt.stack if new_axis else kt.concatenate)(items, axis)


@rule("SplitToSequence")
def split_to_sequence(
    node: Node, x: Variable, split: Variable | None = None, *, axis: int = 0, keepdims: int = 1
) -> Tensors:
    if split is not None and split.ndim:
        return kt.split_sizes(x, node.extents(split), axis)
    if split is None and not keepdims:
        return list(kt.unstack(x, axis=axis))
    length = fixed(extent(x, axis), "the size of the axis").item()
    most = 1 if split is None else fixed(split, "the size of a part").item()
    return kt.split_sizes(x, [min(most, length - start) for start in range(0, length, most)], axis)
