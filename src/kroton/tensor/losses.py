"""Losses. Each gives one value for every example or element, for the caller to average."""

from __future__ import annotations

from typing import Any

from kroton.errors import ArgumentError, GraphTypeError
from kroton.graph.dialect import current_dialect, native
from kroton.graph.op import as_tensor
from kroton.graph.types import DISCRETE
from kroton.graph.variable import Variable
from kroton.ops.annotations import SizesAgree
from kroton.ops.broadcast import Sum
from kroton.ops.functions import equal, expm1, log, softplus, sqrt, square, where
from kroton.ops.gather import Gather
from kroton.ops.promotion import cast, promote
from kroton.ops.views import Dim, Iota, shuffle
from kroton.tensor.activations import log_softmax, relu
from kroton.tensor.arguments import as_axis, is_number
from kroton.tensor.elementwise import as_float, clip
from kroton.tensor.reductions import mean as average


def _alike(predictions: Any, targets: Any) -> list[Variable]:
    """Both as floats of one dtype. Ranks must match, or (n, 1) against (n,) would be (n, n)."""
    predictions, targets = as_float(predictions), as_tensor(targets)
    if current_dialect() == "native":
        if targets.ndim not in (0, predictions.ndim):
            raise GraphTypeError(
                f"cannot compare {predictions!r} with {targets!r}: their numbers of axes differ"
            )
        if targets.dtype in DISCRETE:
            targets = cast(targets, predictions.dtype)
    return promote([predictions, targets])


def _at_labels(x: Variable, labels: Variable, axis: int) -> Variable:
    others = [a for a in range(x.ndim) if a != axis]
    positions = []
    for i, a in enumerate(others):
        check = SizesAgree("use the labels", f"their axis {i} is {{}}, and the scores have {{}}")
        labels = check(labels, Dim(i)(labels), Dim(a)(x))
        positions.append(shuffle(Iota()(Dim(a)(x)), [0 if b == a else None for b in others]))
    return Gather()(x, *positions[:axis], labels, *positions[axis:])


@native
def cross_entropy(
    scores: Any, targets: Any, axis: int = -1, *, from_logits: bool = True, smoothing: Any = 0
) -> Variable:
    """Minus the log-probability of the targets. The result lacks `axis`, that of the classes.

    `scores` are logits or, without `from_logits`, probabilities. `targets` are integer labels
    that lack `axis`, or distributions with the shape of `scores`. Label `smoothing` moves that
    share of each target to the uniform distribution.

    >>> kt.cross_entropy([[0.0, 0.0], [90.0, -10.0]], [0, 1]).eval().round(2)
    array([  0.69, 100.  ], dtype=float32)
    """
    scores, targets = as_float(scores), as_tensor(targets)
    axis = as_axis(axis, scores.ndim)
    logs = log_softmax(scores, axis) if from_logits else log(scores)
    if targets.ndim == scores.ndim:
        is_column = targets.broadcastable[axis] and not scores.broadcastable[axis]
        if is_column and targets.dtype in DISCRETE and current_dialect() == "native":
            raise GraphTypeError(
                f"the labels {targets!r} must lack the axis of the classes; squeeze axis {axis}"
            )
        logs, targets = _alike(logs, targets)
        loss = -Sum((axis,))(targets * logs)
    elif targets.ndim != scores.ndim - 1 or "int" not in targets.dtype:
        raise GraphTypeError(
            f"the targets for {scores!r} must be integer labels with {scores.ndim - 1} axes, "
            f"or distributions with {scores.ndim}, not {targets!r}"
        )
    else:
        loss = -_at_labels(logs, targets, axis)
    if is_number(smoothing, 0):
        return loss
    if not isinstance(smoothing, Variable) and not 0 <= smoothing <= 1:
        raise ArgumentError(f"label smoothing must lie in [0, 1], not {smoothing}")
    share = cast(smoothing, loss.dtype)
    return (1 - share) * loss - share * average(logs, axis)


@native
def kl_divergence(
    scores: Any, targets: Any, axis: int = -1, *, from_logits: bool = True
) -> Variable:
    """KL(targets || predictions), for `scores` and distributions as in `cross_entropy`.

    Log-probabilities are logits too. A class whose target is 0 adds nothing.

    >>> kt.kl_divergence([[0.0, 0.0], [0.0, 0.0]], [[0.5, 0.5], [1.0, 0.0]]).eval().round(2)
    array([0.  , 0.69], dtype=float32)
    """
    scores, targets = _alike(scores, targets)
    axis = as_axis(axis, scores.ndim)
    logs = log_softmax(scores, axis) if from_logits else log(scores)
    return Sum((axis,))(where(equal(targets, 0), 0, targets * (log(targets) - logs)))


@native
def normal_kl_divergence(mean: Any, log_variance: Any) -> Variable:
    """KL(N(mean, exp(log_variance)) || N(0, 1)) for each element, as a VAE needs.

    >>> kt.normal_kl_divergence([0.0, 2.0], [0.0, 0.0]).eval()
    array([0., 2.], dtype=float32)
    """
    mean, log_variance = _alike(mean, log_variance)
    return 0.5 * (square(mean) + (expm1(log_variance) - log_variance))


@native
def contrastive_loss(a: Any, b: Any, same: Any, margin: Any = 1.0) -> Variable:
    """`d ** 2` where `same` is true and `max(margin - d, 0) ** 2` elsewhere.

    `d` is the distance between `a` and `b` along their last axis, which `same` lacks. The gradient
    is zero where they coincide.

    >>> kt.contrastive_loss([[3.0, 4.0]] * 2, [[0.0, 0.0]] * 2, [True, False], margin=7).eval()
    array([25.,  4.], dtype=float32)
    """
    a, b = _alike(a, b)
    power, same = _alike(Sum((as_axis(-1, a.ndim),))(square(a - b)), same)
    distance = where(equal(power, 0), 0, sqrt(where(equal(power, 0), 1, power)))
    return same * power + (1 - same) * square(relu(cast(margin, power.dtype) - distance))


@native
def binary_cross_entropy(scores: Any, targets: Any, *, from_logits: bool = True) -> Variable:
    """Minus the log-probability of targets in [0, 1], given logits or else probabilities."""
    scores, targets = _alike(scores, targets)
    if from_logits:
        return targets * softplus(-scores) + (1 - targets) * softplus(scores)
    return -(targets * log(scores) + (1 - targets) * log(1 - scores))


@native
def squared_error(predictions: Any, targets: Any) -> Variable:
    """The squared difference, whose mean is the mean squared error."""
    predictions, targets = _alike(predictions, targets)
    return square(predictions - targets)


@native
def huber(predictions: Any, targets: Any, delta: Any = 1.0) -> Variable:
    """Half the squared difference up to `delta`, and a straight line from there on."""
    predictions, targets = _alike(predictions, targets)
    error, limit = predictions - targets, cast(delta, predictions.dtype)
    near = clip(error, -limit, limit)
    return near * (error - 0.5 * near)
