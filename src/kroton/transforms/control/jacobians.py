"""Whole matrices of derivatives, a batch of rows to each step of a loop.

Takes a tensor and the variables to differentiate it for. Gives the graph of each Jacobian.

    jacobian(y, x)    ->    for some positions i at a time: vmap(grad(y[i], x))
"""

from __future__ import annotations

from typing import Any

from kroton.core.op import Extent, as_tensor
from kroton.core.trees import flatten, map_leaves
from kroton.core.variable import Apply, Variable, recording_nodes
from kroton.errors import UnsupportedError
from kroton.ops.broadcast import filled_like
from kroton.ops.cloning import require_variables
from kroton.ops.extents import extent, extents, larger, product, smaller
from kroton.ops.functions import equal, minimum, where
from kroton.ops.lowering import Map
from kroton.ops.slicing import spans
from kroton.ops.views import Iota, Reshape, with_pattern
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
    return larger(smaller(_MOST_ELEMENTS // larger(total, 1), _MOST_ROWS), 1)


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


def jacobian(
    y: Variable, wrt: Any, *, consider_constant: Any = None, disconnected_inputs: str = "raise"
) -> Any:
    """The derivative of each element of `y` for each variable in `wrt`, with the nesting of `wrt`.

    That for `x` has the shape `(*y.shape, *x.shape)`. It costs one backward pass for each element
    of `y`, which run in batches as under `vmap`, so prefer `Rop` or `Lop` if only a product is
    needed. The options are those of `grad`.

    >>> x = kt.vector("x")
    >>> kt.jacobian(x * x[0], x).eval({x: [2, 3]})
    array([[4., 0.],
           [3., 2.]], dtype=float32)
    """
    require_variables([y], "the outputs to differentiate")
    options = {"consider_constant": consider_constant, "disconnected_inputs": disconnected_inputs}
    if not as_tensor(y).ndim:
        return grad(y, wrt, **options)
    sizes = extents(y)
    count = product(sizes)
    positions = Iota()(count)
    trace = Trace()
    lazy, leaves = conditional_nodes([y]), flatten(wrt).leaves
    trace.built.update(lazy)
    with recording_nodes(trace.built):
        # Through `where`, an infinite slope of one element stays out of the other rows.
        picked = where(equal(Reshape()(positions, *sizes), trace.row(positions)), y, 0)
        rows, structure = flatten(Lop(picked, wrt, filled_like(picked, 1), **options))
    try:
        stacks = _in_batches(trace, rows, count, _rows_at_once(y, leaves, lazy))
    except UnsupportedError:  # The backward pass has no batched form.
        stacks = trace.close(count, [], rows, moves_state=False).stacks
    results = []
    for stack, x in zip(stacks, leaves, strict=True):
        whole = Reshape()(stack, *sizes, *extents(x))
        results.append(with_pattern(whole, (*y.broadcastable, *x.broadcastable)))
    if Tracking([y]).moves():  # The loop may have taken a branch of `y` in, without its markers.
        results = [Follows()(result, y) for result in results]
    return structure.rebuild(results)


def hessian(
    cost: Variable, wrt: Any, *, consider_constant: Any = None, disconnected_inputs: str = "raise"
) -> Any:
    """The second derivatives of the scalar `cost` for each variable in `wrt`, nested like `wrt`.

    That for `x` has the shape `(*x.shape, *x.shape)`. The block that mixes two variables is
    `jacobian(grad(cost, a), b)`. The options are those of `grad`.

    >>> x = kt.vector("x")
    >>> kt.hessian(x[0] ** 2 * x[1], x).eval({x: [2, 3]})
    array([[6., 4.],
           [4., 0.]], dtype=float32)
    """

    def block(x: Variable) -> Variable:
        options = {"consider_constant": consider_constant}
        slope = grad(cost, x, disconnected_inputs=disconnected_inputs, **options)
        return jacobian(slope, x, disconnected_inputs="ignore", **options)

    return map_leaves(block, wrt)
