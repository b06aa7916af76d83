"""Stable forms: what is computed, and differentiated, in place of a formula that loses digits.

Takes the results of a graph, and gives equal ones. The compiler computes those, and both modes of
differentiation go through them.

    log(1 + x)         ->    log1p(x)
    log(softmax(x))    ->    log_softmax(x)
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Collection, Sequence
from typing import Any

from kroton.core.dtypes import FLOATS
from kroton.core.op import internal_graph
from kroton.core.patterns import Pattern, Rules, X, Y, matches, uniform_value
from kroton.core.traversal import ancestors, are_same
from kroton.core.variable import Constant, Variable, attributed_to
from kroton.ops.broadcast import Broadcast, Sum
from kroton.ops.cloning import blank_like, copy_node
from kroton.ops.composite import LogSoftmax, LogSumExp, Softmax
from kroton.ops.functions import (
    add,
    exp,
    expm1,
    log,
    log1p,
    negative,
    reciprocal,
    sigmoid,
    softplus,
    square,
    subtract,
    where,
)
from kroton.ops.norms import EuclideanNorm
from kroton.ops.reduce import Extremum
from kroton.ops.special import erf, erfc, log_ndtr, ndtr
from kroton.ops.views import Dim, DimShuffle, Identity, with_pattern
from kroton.tensor.elementwise import logaddexp
from kroton.transforms.autodiff.markers import Marker

_REACH = 16  # No rule looks further down than this, so a pass takes linear time.

ONE = Pattern(name="one")
rules = Rules()


def _is_number(x: Variable, number: int, beside: Variable) -> bool:
    """Whether `x` is that number, in a shape that adds nothing to the shape of `beside`."""
    if isinstance(x.producer, Broadcast):
        sizes = enumerate(x.operands[1:])
        if all(size.producer == Dim(a) and size.operands[0] is beside for a, size in sizes):
            x = x.operands[0]
    return all(x.broadcastable) and uniform_value(x) == number


def _is_view(op: Any) -> bool:
    return op is not None and op.is_view


def _passes_on(op: Any) -> bool:
    return isinstance(op, Identity)


def _under(x: Variable, kind: Callable[[Any], bool] = _is_view) -> tuple[Variable, list[Variable]]:
    """What `x` is a view of, and the views between them, innermost first."""
    views: list[Variable] = []
    while kind(x.producer) and len(views) < _REACH:
        views.insert(0, x)
        x = x.operands[0]
    return x, views


def _viewed(x: Variable, views: Sequence[Variable]) -> Variable:
    for view in views:
        assert view.owner is not None
        x = with_pattern(view.owner.op(x, *view.operands[1:]), view.broadcastable)
    return x


def _negated(x: Variable) -> Variable:
    return x.operands[0] if x.producer == negative else -x


def _less_one(total: Variable) -> Variable | None:
    """`x`, if `total` is `1 + x`."""
    for bound in matches(ONE + X, total, {}):
        if _is_number(bound["one"], 1, bound["x"]):
            return bound["x"]
    return None


def _exponent_beside_one(total: Variable) -> Variable | None:
    """`x`, if `total` is `1 + exp(x)`."""
    power = _less_one(total)
    return power.operands[0] if power is not None and power.producer == exp else None


@rules.on(exp(X) - ONE)
def exp_minus_one(x: Variable, one: Variable) -> Variable | None:
    return expm1(x) if _is_number(one, 1, x) else None


@rules.on(exp(X) + Y)
def exp_plus_minus_one(x: Variable, y: Variable) -> Variable | None:
    return expm1(x) if _is_number(y, -1, x) else None


@rules.on(ONE - exp(X))
def one_minus_exp(x: Variable, one: Variable) -> Variable | None:
    return -expm1(x) if _is_number(one, 1, x) else None


@rules.on(reciprocal(Y))
def logistic(y: Variable) -> Variable | None:
    exponent = _exponent_beside_one(y)
    return None if exponent is None else sigmoid(_negated(exponent))


@rules.on(X / Y)
def scaled_logistic(x: Variable, y: Variable) -> Variable | None:
    exponent = _exponent_beside_one(y)
    if exponent is None:
        return None
    if x.producer == exp and x.operands[0] is exponent:
        return sigmoid(exponent)
    gate = sigmoid(_negated(exponent))
    return gate if _is_number(x, 1, y) else x * gate


@rules.on(log(Y))
def log_one_plus(y: Variable) -> Variable | None:
    x = _less_one(y)
    return None if x is None else log1p(x)


@rules.on(log(ONE - X))
def log_one_minus(x: Variable, one: Variable) -> Variable | None:
    return log1p(_negated(x)) if _is_number(one, 1, x) else None


@rules.on(log(sigmoid(X)))
def log_sigmoid(x: Variable) -> Variable:
    return -softplus(_negated(x))


@rules.on(log1p(-sigmoid(X)))
def log_sigmoid_complement(x: Variable) -> Variable:
    return -softplus(x)


@rules.on(log1p(exp(X)))
def log_one_plus_exp(x: Variable) -> Variable:
    return softplus(x)


@rules.on(log1p(erf(X)))
def log_one_plus_erf(x: Variable) -> Variable:
    return log(erfc(_negated(x)))


@rules.on(log1p(-erf(X)))
def log_one_minus_erf(x: Variable) -> Variable:
    return log(erfc(x))


@rules.on(log(ndtr(X)))
def log_of_normal_tail(x: Variable) -> Variable:
    return log_ndtr(x)


@rules.on(log(erfc(X)))
def log_erfc(x: Variable) -> Variable | None:
    """The asymptotic series takes over shortly before `erfc` underflows."""
    edge = 25 if x.dtype == "float64" else 8
    if x.producer == where and uniform_value(x.operands[1]) == edge:  # This rule's own result.
        return None
    is_far = x > edge
    near, far = where(is_far, edge, x), where(is_far, x, edge)
    t = 0.5 / (far * far)
    series = log1p(t * (t * (3 - t * (15 - 105 * t)) - 1))
    return where(is_far, series - far * far - log(far * math.sqrt(math.pi)), log(erfc(near)))


@rules.on(log(X + Y))
def log_of_added_exps(x: Variable, y: Variable) -> Variable | None:
    exponents, pending = [], [y, x]
    for _ in range(_REACH):
        term = pending.pop()
        base, views = _under(term)
        if term.producer == add:
            pending += term.operands[::-1]
        elif base.producer == exp:
            exponents.append(_viewed(base.operands[0], views))
        else:
            return None
        if not pending:
            return functools.reduce(logaddexp, exponents)
    return None


def _summed_exponent(total: Variable) -> tuple[Variable, tuple[int, ...]] | None:
    """`x` and the axes, if `total` is a sum of `exp(x)`."""
    if isinstance(total.producer, Sum) and total.operands[0].producer == exp:
        return total.operands[0].operands[0], total.producer.axes
    return None


def _is_shifted(x: Variable, axes: tuple[int, ...]) -> bool:
    """Whether `x` already has its maximum over `axes` taken off."""
    if x.producer != subtract:
        return False
    peak, _ = _under(x.operands[1], lambda op: _passes_on(op) or (_is_view(op) and op.rearranges))
    op = peak.producer
    if not isinstance(op, Extremum) or (op.which, op.axes) != ("maximum", axes):
        return False
    return _under(peak.operands[0], _passes_on)[0] is _under(x.operands[0], _passes_on)[0]


def _normalised_axes(x: Variable, divisor: Variable) -> tuple[int, ...] | None:
    """The axes, if `exp(x) / divisor` is a softmax over them."""
    total, views = _under(
        divisor, lambda op: _is_view(op) and isinstance(op, DimShuffle | Identity)
    )
    summed = _summed_exponent(total)
    if summed is None or summed[0] is not x:
        return None
    axes = summed[1]
    places: list[int | None] = [axis for axis in range(x.ndim) if axis not in axes]
    for view in views:
        if isinstance(view.producer, DimShuffle):
            places = [None if axis is None else places[axis] for axis in view.producer.order]
    return axes if places == [None if a in axes else a for a in range(x.ndim)] else None


@rules.on(exp(X) / Y)
def softmax(x: Variable, y: Variable) -> Variable | None:
    axes = _normalised_axes(x, y)
    return None if axes is None or _is_shifted(x, axes) else Softmax(axes)(x)


@rules.on(log(Y))
def log_softmax(y: Variable) -> Variable | None:
    base, views = _under(y)
    if isinstance(base.producer, Softmax):
        return _viewed(LogSoftmax(base.producer.axes)(base.operands[0]), views)
    for bound in matches(exp(X) / Y, base, {}):
        if _normalised_axes(bound["x"], bound["y"]) is not None:
            return _viewed(bound["x"] - log(bound["y"]), views)
    return None


@rules.on(log(Y))
def log_sum_exp(y: Variable) -> Variable | None:
    base, views = _under(y)
    summed = _summed_exponent(base)
    if summed is None or _is_shifted(*summed):
        return None
    return _viewed(LogSumExp(summed[1])(summed[0]), views)


@rules.on(X**Y)
def second_power(x: Variable, y: Variable) -> Variable | None:
    return squared_norm(x) if _is_number(y, 2, x) else None


@rules.on(X * X)
@rules.on(square(X))
def squared_norm(x: Variable) -> Variable | None:
    """Unlike the norm, its square has a curvature at zero."""
    base, views = _under(x)
    if not isinstance(base.producer, EuclideanNorm):
        return None
    return _viewed(Sum(base.producer.axes)(square(base.operands[0])), views)


def _views_moved_inwards(x: Variable, outer: Sequence[Variable] = (), depth: int = 3) -> Variable:
    """`x` seen through `outer`, with the functions that the rules look for outside every view."""
    base, views = _under(x)
    views += outer
    if depth and base.producer in (sigmoid, exp, negative):
        assert base.owner is not None
        inner = _views_moved_inwards(base.operands[0], views, depth - 1)
        return base.owner.op(inner) if views or inner is not base.operands[0] else base
    if depth and views and (addend := _less_one(base)) is not None:
        return 1 + _views_moved_inwards(addend, views, depth - 1)
    if depth and views and base.producer == subtract:
        one, other = base.operands
        if _is_number(one, 1, other):
            return 1 - _views_moved_inwards(other, views, depth - 1)
    return _viewed(x, outer)


def _one_step(x: Variable) -> Variable | None:
    form = next(rules.replacements(x), None)
    if form is None and x.producer in (log, log1p):
        assert x.owner is not None
        moved = _views_moved_inwards(x.operands[0])
        if moved is not x.operands[0]:
            form = next(rules.replacements(x.owner.op(moved)), None)
    return form


def _most_stable(x: Variable) -> Variable:
    if x.owner is None or getattr(x.type, "dtype", None) not in FLOATS:
        return x
    with attributed_to(x.owner.origin):
        best = x
        while (form := _one_step(best)) is not None:
            best = form
        return with_pattern(best, x.broadcastable)


def _stable_graph(
    outputs: Sequence[Variable], barriers: Collection[Variable], keep_markers: bool
) -> tuple[dict[Variable, Variable], dict[Variable, Variable]]:
    """Each variable's counterpart in a stable graph, and the forms that the rules put there."""
    counterparts: dict[Variable, Variable] = {}
    forms: dict[Variable, Variable] = {}
    copies: dict[Variable, Variable] = {}
    with internal_graph():
        for x in ancestors(outputs):
            operands = [counterparts[operand] for operand in x.operands]
            if isinstance(x.producer, Marker) and not keep_markers:
                counterparts[x] = operands[0]
                continue
            if x.owner and x not in copies and not are_same(operands, x.operands):
                copies.update(zip(x.owner.outputs, copy_node(x.owner, operands), strict=True))
            plain = copies.get(x, x)
            counterparts[x] = _most_stable(plain)
            if counterparts[x] is not plain:
                forms[x] = counterparts[x]
            if x in barriers and (x.owner or isinstance(x, Constant)):
                counterparts[x] = blank_like(x)
                counterparts[x].sizes = x.sizes
    return counterparts, forms


def stabilize(outputs: Sequence[Variable]) -> list[Variable]:
    """The same values from stable forms, with no gradient markers left in their graph.

    The given graph is left as it is, and the parts of it that need no change are shared.
    """
    counterparts, forms = _stable_graph(outputs, (), keep_markers=False)
    for x, form in forms.items():
        form.name = form.name or x.name
    return [counterparts[x] for x in outputs]


def stable_forms(
    outputs: Sequence[Variable], barriers: Collection[Variable]
) -> dict[Variable, Variable]:
    """An equal expression, over the graph's own variables, for each one that has a stable form.

    No form bypasses a marker or one of `barriers`.
    """
    counterparts, forms = _stable_graph(outputs, barriers, keep_markers=True)
    originals = {counterpart: x for x, counterpart in counterparts.items()}

    def translated(x: Variable) -> Variable:
        if x.owner is None:
            return x
        with attributed_to(x.owner.origin):
            return x.owner.op(*(originals[operand] for operand in x.operands))

    for x, form in forms.items():
        for part in ancestors(form.operands, originals):
            if part not in originals:
                originals[part] = translated(part)
        forms[x] = translated(form)
    return forms
