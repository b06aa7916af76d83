"""Whole matrices of derivatives, one row to each step of a loop."""

from __future__ import annotations

from typing import Any

from kroton.autodiff.reverse import Lop, grad
from kroton.control.tracing import Trace, conditional_nodes
from kroton.graph.dialect import native
from kroton.graph.op import as_tensor
from kroton.graph.trees import flatten, map_leaves
from kroton.graph.variable import Variable, recording_nodes
from kroton.ops.broadcast import filled_like
from kroton.ops.cloning import require_variables
from kroton.ops.functions import equal, where
from kroton.ops.views import Iota, Reshape, with_pattern
from kroton.tensor.arguments import extents, product


@native
def jacobian(
    y: Variable, wrt: Any, *, consider_constant: Any = None, disconnected_inputs: str = "raise"
) -> Any:
    """The derivative of each element of `y` for each variable in `wrt`, with the nesting of `wrt`.

    That for `x` has the shape `(*y.shape, *x.shape)`. It costs one backward pass for each element
    of `y`, so prefer `Rop` or `Lop` if only a product is needed. The options are those of `grad`.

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
    trace.built.update(conditional_nodes([y]))
    with recording_nodes(trace.built):
        # Through `where`, an infinite slope of one element stays out of the other rows.
        picked = where(equal(Reshape()(positions, *sizes), trace.row(positions)), y, 0)
        rows, structure = flatten(Lop(picked, wrt, filled_like(picked, 1), **options))
    results = []
    for stack, x in zip(trace.close(count, [], rows).stacks, flatten(wrt)[0], strict=True):
        whole = Reshape()(stack, *sizes, *extents(x))
        results.append(with_pattern(whole, (*y.broadcastable, *x.broadcastable)))
    return structure.rebuild(results)


@native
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
