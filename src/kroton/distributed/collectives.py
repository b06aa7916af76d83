"""Sums over the ranks, as parts of graphs. In a single process they add nothing to a graph."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from kroton.core.dtypes import NARROW_FLOATS, TABLE
from kroton.core.op import Opaque, as_tensor
from kroton.core.patterns import uniform_value
from kroton.core.shared import SharedVariable
from kroton.core.sizes import UNKNOWN
from kroton.core.traversal import ancestors
from kroton.core.trees import flatten, map_leaves
from kroton.core.variable import Apply, Constant, Variable, new_tensor
from kroton.distributed.job import size, synchronize, world
from kroton.distributed.repeats import repeats
from kroton.errors import GraphTypeError, ShapeError
from kroton.ops.broadcast import filled_like
from kroton.ops.composite import inverse_std
from kroton.ops.functions import maximum, square, where
from kroton.ops.promotion import cast
from kroton.ops.views import dims, restore_axes
from kroton.tensor import normalization
from kroton.tensor.arguments import Axes, as_axes
from kroton.tensor.elementwise import as_float
from kroton.tensor.normalization import Normalized
from kroton.transforms.autodiff import grad as gradient
from kroton.transforms.autodiff import zero_grad
from kroton.transforms.autodiff.rows import from_rows, large_rows


@dataclass(frozen=True)
class AllReduce(Opaque):
    """Adds its first `summed` operands over the ranks, and joins the rows of the others.

    Derivatives are those of the sum of all the ranks' costs.
    """

    summed: int

    def make_node(self, *operands: Any) -> Apply:
        inputs = list(map(as_tensor, operands))
        for x in inputs:
            if x.dtype in ("bool", *NARROW_FLOATS):
                raise GraphTypeError(f"cannot add {x!r} over the ranks; cast it to a wider type")
        joined = inputs[self.summed :]
        outputs = [x.type() for x in inputs[: self.summed]]
        outputs += [new_tensor(x.dtype, (UNKNOWN, *x.sizes[1:])) for x in joined]
        for x, y in zip(inputs[: self.summed], outputs, strict=False):
            y.sizes = x.sizes
        return Apply(self, inputs, outputs)

    def reference(self, *values: Any) -> list[Any]:
        results = world().add(list(values[: self.summed]))
        if values[self.summed :]:
            results += world().join(list(values[self.summed :]))
        return results

    def can_fold(self, node: Apply) -> bool:
        return False

    def declared_shapes(self, node: Apply) -> list[Any]:
        return [dims(x) if n < self.summed else None for n, x in enumerate(node.inputs)]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[x == y for y in range(len(node.outputs))] for x in range(len(node.inputs))]

    def vjp(self, terms: list[Any], outputs: list[Variable], *inputs: Variable) -> list[Any]:
        if any(term is not None for term in terms[self.summed :]):
            raise GraphTypeError("cannot differentiate the rows that the ranks exchange")
        sums = iter(_total([term for term in terms if term is not None]))
        return [None if term is None else next(sums) for term in terms]

    jvp = vjp  # A sum over the ranks is its own transpose.


def _total(tensors: Any) -> Any:
    leaves, structure = flatten(tensors)
    if size() == 1 or not leaves:
        return map_leaves(as_tensor, tensors)
    return structure.rebuild(AllReduce(len(leaves))(*leaves, return_list=True))


def sum(tensors: Any) -> Any:
    """The sum over the ranks of a tensor, or of each in nested lists, tuples and dicts.

    Tensors that are passed together travel together, in buckets. Every rank must call a function
    that holds the result at the same point in its program.

    >>> float(kt.distributed.sum(kt.constant(2.0)).eval())
    2.0
    """
    if size() > 1:
        repeats.admit_sum()
    return _total(tensors)


def _weight(count: Any) -> Variable:
    weight = cast(count, "float64")
    if weight.ndim:
        raise ShapeError(f"a count must be a scalar, not {weight!r}")
    return weight


def _unless_empty(x: Variable, weight: Variable) -> Variable:
    """A mean over no examples is NaN, which a weight of 0 does not remove."""
    return x if isinstance(weight, Constant) and weight.data else where(weight > 0, x, 0)


def _share(total: Variable) -> Variable:
    return where(total > 0, 1 / total, 0)


def mean(tensors: Any, count: Any = 1) -> Any:
    """Like `sum`, but the mean, in which this rank's tensors have the weight `count`.

    If each is a mean over `count` examples, the result is the mean over all the ranks' examples.

    >>> x = kt.vector("x")
    >>> float(kt.distributed.mean(x.mean(), x.shape[0]).eval({x: [1, 2]}))
    1.5
    """
    weight, tensors = _weight(count), map_leaves(as_float, tensors)
    if size() == 1:
        return tensors
    weighted = map_leaves(lambda x: _unless_empty(x, weight) * cast(weight, x.dtype), tensors)
    total, sums = _total((weight, weighted))
    return map_leaves(lambda x: x * cast(_share(total), x.dtype), sums)


def _combined(
    params: Sequence[SharedVariable], grads: Sequence[Variable], weight: Variable
) -> list[Variable]:
    """The sums of `grads` over that of `weight`. Of a large table, only the rows in use travel."""
    sparse = {n: rows for n, g in enumerate(grads) if (rows := large_rows(g, params[n]))}
    dense = [_unless_empty(g, weight) for n, g in enumerate(grads) if n not in sparse]
    parts = [part for at, rows in sparse.values() for part in (at, _unless_empty(rows, weight))]
    total, *results = AllReduce(1 + len(dense))(weight, *dense, *parts, return_list=True)
    sums, joined = iter(results), iter(results[len(dense) :])
    means = []
    for n, (param, g) in enumerate(zip(params, grads, strict=True)):
        share = cast(_share(total), g.dtype)
        if n in sparse:
            at, rows = next(joined), next(joined)
            means.append(from_rows(filled_like(param, 0, g.dtype), at, rows * share))
        else:
            means.append(next(sums) * share)
    return means


def grad(
    loss: Variable,
    params: Iterable[SharedVariable],
    count: Any = 1,
    *,
    disconnected_inputs: str = "raise",
) -> list[Variable]:
    """The gradients of the mean of the ranks' losses, in which this one has the weight `count`.

    Use it for gradients that you will change before an optimiser applies them, and for losses that
    are means over different numbers of items. It also gives `params` the values of rank 0.
    `disconnected_inputs` is as in `kroton.grad`.

    >>> w, x = kt.shared(1.0), kt.vector("x")
    >>> (slope,) = kt.distributed.grad((w * x).mean(), [w], count=x.shape[0])
    >>> float(slope.eval({x: [1, 3]}))
    2.0
    """
    params, weight = list(params), _weight(count)
    if size() == 1:
        return gradient(loss, params, disconnected_inputs=disconnected_inputs)
    synchronize(params)
    # The weight comes first because a collective in the model mixes the ranks' cotangents.
    scaled = loss * cast(zero_grad(weight), loss.dtype)
    grads = gradient(scaled, params, disconnected_inputs=disconnected_inputs)
    return _combined(params, grads, weight)


def agreed(params: Sequence[SharedVariable], grads: Sequence[Variable]) -> list[Variable]:
    """The means of `grads` over the ranks, unless they have been combined already."""
    if size() == 1:
        return list(grads)
    synchronize(params)
    grads = list(map(as_tensor, grads))
    combined = {x for x in ancestors(grads) if isinstance(x.producer, AllReduce)}
    common = combined | set(params)
    if all(_is_common(g, common, combined) for g in grads):
        return grads
    return _combined(params, grads, _weight(1))


def _is_common(x: Variable, common: set[Variable], combined: set[Variable]) -> bool:
    """Whether `x` comes from a collective, and otherwise only from `common` and numbers."""
    roots = [y for y in ancestors([x], common) if y in common or y.owner is None]
    known = (y in common or uniform_value(y) is not None for y in roots)
    return all(known) and not combined.isdisjoint(roots)


def batch_norm(
    x: Any, gain: Any = 1, shift: Any = 0, axes: Axes = None, epsilon: Any = 1e-5
) -> Normalized:
    """`kroton.batch_norm`, with the statistics of all the ranks' batches together.

    >>> kt.distributed.batch_norm([[1.0], [5.0]], epsilon=0).output.eval().ravel()
    array([-1.,  1.], dtype=float32)
    """
    local = normalization.batch_norm(x, gain, shift, axes, epsilon)
    if size() == 1:
        return local
    dtype = local.output.dtype
    x = cast(x, TABLE[dtype].arithmetic)
    over = as_axes((0, *range(2, x.ndim)) if axes is None else axes, x.ndim)
    count = cast(math.prod(dims(x)[axis] for axis in over), "float64")
    divisor = cast(maximum(count, 1), x.dtype)
    own = x.sum(over) / divisor
    centre = zero_grad(own)  # Squares about a point near the mean lose no digits.
    centred = x - restore_axes(centre, over)
    spread = square(cast(centred, "float64")).sum(over) / maximum(count, 1)
    own, centre = cast(own, "float64"), cast(centre, "float64")
    total, *sums = _total((count, count * own, count * (spread + centre * (2 * own - centre))))
    middle = sums[0] / total
    variance = maximum(sums[1] / total - square(middle), 0)
    unbiased = variance * (total / maximum(total - 1, 1))
    offset, inverse = cast(centre - middle, x.dtype), cast(inverse_std(variance, epsilon), x.dtype)
    # With one factor and one term for each channel, the gradient needs only two sums over `x`.
    factor = inverse * gain
    output = centred * restore_axes(factor, over) + restore_axes(offset * factor + shift, over)
    return Normalized(*(cast(y, dtype) for y in (output, middle, variance, inverse, unbiased)))
