"""Whole matrices of derivatives, a batch of rows or columns to each step of a loop.

Takes a tensor and the variables to differentiate it for. Gives the graph of each Jacobian.

    jacobian(y, x)    ->    for some positions i at a time: vmap(grad(y[i], x))
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from kroton.config import config
from kroton.core.constraints import ShapeConstraints
from kroton.core.dtypes import FLOATS
from kroton.core.op import Batched, Extent, Inferred, Primitive, as_tensor
from kroton.core.trees import flatten, map_leaves
from kroton.core.variable import Apply, Variable, recording_nodes
from kroton.errors import NullGradientError, UnsupportedError
from kroton.ops.branch import IfElse
from kroton.ops.broadcast import filled_like
from kroton.ops.cloning import require_variables
from kroton.ops.extents import extent, extents, larger, product, smaller
from kroton.ops.functions import equal, isinf, isnan, minimum, where
from kroton.ops.lowering import Map
from kroton.ops.promotion import cast
from kroton.ops.reduce import Logical
from kroton.ops.slicing import spans
from kroton.ops.views import Iota, Reshape, shuffle, with_pattern
from kroton.transforms.autodiff.forward import Rop
from kroton.transforms.autodiff.reverse import Lop, grad
from kroton.transforms.autodiff.tape import active_nodes
from kroton.transforms.control.batching.graphs import batch_within
from kroton.transforms.control.batching.operands import Operand
from kroton.transforms.control.replay import is_tensor
from kroton.transforms.control.scan_op import Scan
from kroton.transforms.control.state import Follows, Tracking
from kroton.transforms.control.tracing import Trace, conditional_nodes

_MOST_ROWS = 32
_MOST_ELEMENTS = 2**22  # In the cotangents of a batch of rows, unless one row has more.
_FEW_ELEMENTS = 2**19  # A batch with fewer takes more rows.


def _rows_at_once(y: Variable, wrt: list[Variable], lazy: set[Apply]) -> Extent:
    """Fewer, the larger the values are for which a backward pass from `y` keeps cotangents."""
    values = [y, *wrt]
    total: Extent = 0
    for node, connected in active_nodes(wrt, [y], stable=False):
        if node in lazy or isinstance(node.op, Map):
            continue  # The former must not run for its size, and the latter is fused.
        operands = [x for x, row in zip(node.inputs, connected, strict=True) if any(row)]
        values += [x for x in [*operands, *node.outputs] if x.owner not in lazy]
        if isinstance(node.op, Scan):
            _, inits, xs, _ = node.op.split_inputs(node.inputs)
            steps = extent(xs[0], 0) if xs else 1
            total += steps * sum(product(extents(x)) for x in inits if is_tensor(x))
    total += sum(product(extents(x)) for x in dict.fromkeys(values) if is_tensor(x))
    total = larger(total, 1)
    return larger(smaller(_MOST_ELEMENTS // total, _MOST_ROWS), larger(_FEW_ELEMENTS // total, 1))


def _in_batches(one: Trace, rows: list[Variable], count: Extent, most: Extent) -> list[Variable]:
    """The stacks of `rows` for each position that `one` visits, at most `most` at a time."""
    (position,) = one.rows
    steps = (count + most - 1) // most
    width = (count - 1) // larger(steps, 1) + 1
    positions = Reshape(exact=True)(minimum(Iota()(steps * width), count - 1), steps, width)
    trace = Trace()
    trace.built = one.built
    some = trace.row(with_pattern(positions, (False, False)))
    with recording_nodes(trace.built):
        batches = batch_within(rows, {position: Operand(some, True)}, extent(some, 0))
        ys = [x.stretched(extent(some, 0)) for x in batches]
    stacks = trace.close(steps, [], ys, moves_state=False).stacks
    flat = [Reshape(exact=True)(x, steps * width, *extents(x)[2:]) for x in stacks]
    return [spans(x, {0: (0, count)}) for x in flat]


def _stacked(
    y: Variable, wrt: list[Variable], count: Extent, derivatives: Callable[[Variable], Any]
) -> list[Variable]:
    """The stacks of the leaves of `derivatives(position)`, for the positions below `count`."""
    trace, lazy = Trace(), conditional_nodes([y])
    trace.built.update(lazy)
    positions = Iota()(count)
    with recording_nodes(trace.built):
        rows = flatten(derivatives(trace.row(positions))).leaves
    try:
        return _in_batches(trace, rows, count, _rows_at_once(y, wrt, lazy))
    except UnsupportedError:  # The pass has no batched form.
        return trace.close(count, [], rows, moves_state=False).stacks


def _counted(position: Variable) -> Variable:
    """Narrow positions fill a vector as floats do. No Jacobian takes 2**32 passes."""
    return cast(position, "int32")


def _numbered(x: Variable) -> Variable:
    return Reshape()(_counted(Iota()(product(extents(x)))), *extents(x))


def _by_rows(y: Variable, wrt: Any, options: dict[str, Any]) -> list[Variable]:
    leaves, numbers = flatten(wrt).leaves, _numbered(y)

    def row(position: Variable) -> Any:
        # Through `where`, an infinite slope of one element stays out of the other rows.
        picked = where(equal(numbers, _counted(position)), y, 0)
        return Lop(picked, wrt, filled_like(picked, 1), **options)

    stacks = _stacked(y, leaves, product(extents(y)), row)
    return [Reshape()(s, *extents(y), *extents(x)) for s, x in zip(stacks, leaves, strict=True)]


@dataclass(frozen=True)
class AllFinite(Primitive):
    """Whether every element is finite. Under `vmap` it asks that of all the examples at once."""

    def infer(self, need: ShapeConstraints, x: Variable) -> Inferred:
        return "bool", ()

    def reference(self, x: np.ndarray) -> Any:
        return np.isfinite(x).all()

    def vjp(self, g: Variable, out: Variable, x: Variable) -> list[Variable]:
        return []

    def expand(self, x: Variable) -> Variable:
        return Logical(tuple(range(x.ndim)), "all")(~(isnan(x) | isinf(x)))

    def batch(self, size: Extent, x: Batched) -> Variable:
        return self(x.value)


def _modes_agree(y: Variable, wrt: list[Variable]) -> bool:
    if not all(is_tensor(x) and x.dtype in FLOATS for x in (y, *wrt)):
        return False
    return not any(node.primitive.changes_gradient for node, _ in active_nodes(wrt, [y]))


def _or_by_columns(y: Variable, wrt: list[Variable], by_rows: list[Variable]) -> list[Variable]:
    """The same Jacobians, from forward mode in the calls in which that takes far fewer passes.

    In the other calls its loops take no step. A tangent of zero times an infinite slope is NaN,
    which spreads to the other columns, so a result that is not finite is left to reverse mode.
    """
    counts = [product(extents(x)) for x in wrt]
    spare = product(extents(y)) - larger(2 * sum(counts), _MOST_ROWS)
    is_short = any(isinstance(n, int) and n <= 0 for n in (spare, product(extents(y)) - _MOST_ROWS))
    if is_short or config.test_values != "off":  # Test values are computed for both sides.
        return by_rows
    pays = larger(smaller(spare, 1), 0)

    def stack(x: Variable, count: Extent) -> Variable:
        numbers = _numbered(x)

        def column(position: Variable) -> Variable:
            tangent = with_pattern(
                cast(equal(numbers, _counted(position)), x.dtype), x.broadcastable
            )
            return cast(Rop(y, x, tangent, disconnected_outputs="ignore"), x.dtype)

        return _stacked(y, [x], count * pays, column)[0]

    try:
        stacks = list(map(stack, wrt, counts))
    except (NullGradientError, UnsupportedError):
        return by_rows
    is_used = functools.reduce(operator.and_, map(AllFinite(), stacks), equal(pays, 1))
    return [
        IfElse()(
            Reshape()(shuffle(columns, [*range(1, y.ndim + 1), 0]), *extents(y), *extents(x)),
            rows,
            is_used,
        )
        for x, columns, rows in zip(wrt, stacks, by_rows, strict=True)
    ]


def _jacobian(y: Variable, wrt: Any, options: dict[str, Any], *, may_be_tall: bool) -> Any:
    require_variables([y], "the outputs to differentiate")
    if not as_tensor(y).ndim:
        return grad(y, wrt, **options)
    results, (leaves, structure) = _by_rows(y, wrt, options), flatten(wrt)
    if may_be_tall and options["consider_constant"] is None and _modes_agree(y, leaves):
        results = _or_by_columns(y, leaves, results)
    pairs = zip(results, leaves, strict=True)
    results = [with_pattern(whole, (*y.broadcastable, *x.broadcastable)) for whole, x in pairs]
    if Tracking([y]).moves():  # The loop may have taken a branch of `y` in, without its markers.
        results = [Follows()(result, y) for result in results]
    return structure.rebuild(results)


def jacobian(
    y: Variable, wrt: Any, *, consider_constant: Any = None, disconnected_inputs: str = "raise"
) -> Any:
    """That of a graph. The public `jacobian` describes it, and also takes a function."""
    options = {"consider_constant": consider_constant, "disconnected_inputs": disconnected_inputs}
    return _jacobian(y, wrt, options, may_be_tall=True)


def hessian(
    cost: Variable, wrt: Any, *, consider_constant: Any = None, disconnected_inputs: str = "raise"
) -> Any:
    """That of a graph. The public `hessian` describes it, and also takes a function."""

    def block(x: Variable) -> Variable:
        options = {"consider_constant": consider_constant}
        slope = grad(cost, x, disconnected_inputs=disconnected_inputs, **options)
        return _jacobian(slope, x, options | {"disconnected_inputs": "ignore"}, may_be_tall=False)

    return map_leaves(block, wrt)
