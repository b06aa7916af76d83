"""Losses. Each gives one value for every example or element, for the caller to average."""

from __future__ import annotations

from typing import Any

from kroton.core.dialect import current_dialect
from kroton.core.dtypes import DISCRETE, INTEGERS
from kroton.core.op import as_tensor
from kroton.core.variable import Variable
from kroton.errors import ArgumentError, GraphTypeError
from kroton.ops.broadcast import Sum
from kroton.ops.composite import Weighted
from kroton.ops.extents import is_number
from kroton.ops.functions import (
    equal,
    expm1,
    isinf,
    log,
    safe_sqrt,
    signed_size,
    softplus,
    square,
    where,
)
from kroton.ops.gather import Gather, WrapIndex
from kroton.ops.promotion import cast, promote
from kroton.ops.views import Dim, Iota, restore_axes, shuffle, sizes_agree
from kroton.tensor.activations import log_softmax, relu
from kroton.tensor.arguments import as_axis, known_integer
from kroton.tensor.elementwise import as_float, clip, require
from kroton.tensor.reductions import any as some
from kroton.tensor.reductions import mean as average

_SLACK = 1e-4  # Rounding can take a mixture of targets this far outside [0, 1].
_IGNORING = "; to leave a label out of the loss, give it as ignore_index"


def _alike(predictions: Any, targets: Any) -> list[Variable]:
    """Both as floats of one dtype. Ranks must match, or (n, 1) against (n,) would be (n, n)."""
    predictions, targets = as_float(predictions), as_tensor(targets)
    if current_dialect().checks_ranges:
        if targets.ndim not in (0, predictions.ndim):
            raise GraphTypeError(
                f"cannot compare {predictions!r} with {targets!r}: their numbers of axes differ"
            )
        if targets.dtype in DISCRETE:
            targets = cast(targets, predictions.dtype)
    return promote([predictions, targets])


def _weighted_logs(weight: Variable, logs: Variable, from_logits: bool) -> Variable:
    """`weight * logs`, in which 0 times infinity is 0."""
    if from_logits:
        return Weighted()(weight, logs)
    # The logarithm of a probability of 0 has an infinite slope too, which `where` masks.
    return weight * where(equal(weight, 0) & isinf(logs), 0, logs)


def _distributions(scores: Variable, targets: Variable, axis: int) -> Variable:
    """The targets, which have as many classes as the scores: neither side broadcasts over them."""
    if not targets.ndim or not current_dialect().checks_ranges:
        return targets
    if targets.broadcastable[axis] and not scores.broadcastable[axis]:
        raise GraphTypeError(
            f"the targets {targets!r} are a column, and not distributions over the classes. For "
            f"labels, squeeze axis {axis} and give them to cross_entropy as integers"
        )
    check = sizes_agree("use the targets", "they have {} classes, and the scores have {}")
    return check(targets, Dim(axis)(targets), Dim(axis)(scores))


def _probabilities(targets: Variable, message: str) -> Variable:
    """The targets, which are checked to lie in [0, 1]. A NaN passes, and shows in the loss."""
    if not current_dialect().checks_ranges:
        return targets
    return require(targets, ~some((targets < -_SLACK) | (targets > 1 + _SLACK)), message)


def _ignored(targets: Variable, ignore_index: Any) -> Variable:
    return equal(targets, known_integer(ignore_index, "ignore_index"))


def _at_labels(x: Variable, labels: Variable, axis: int) -> Variable:
    others = [a for a in range(x.ndim) if a != axis]
    positions = []
    for i, a in enumerate(others):
        check = sizes_agree("use the labels", f"their axis {i} is {{}}, and the scores have {{}}")
        labels = check(labels, Dim(i)(labels), Dim(a)(x))
        positions.append(shuffle(Iota()(Dim(a)(x)), [0 if b == a else None for b in others]))
    if current_dialect().checks_ranges:
        labels = WrapIndex(labels=True, remedy=_IGNORING)(labels, Dim(axis)(x))
    return Gather()(x, *positions[:axis], labels, *positions[axis:])


def cross_entropy(
    scores: Any,
    targets: Any,
    axis: int = -1,
    *,
    from_logits: bool = True,
    smoothing: Any = 0,
    ignore_index: int | None = None,
) -> Variable:
    """Minus the log-probability of the targets. The result lacks `axis`, that of the classes.

    `scores` are logits or, without `from_logits`, probabilities. `targets` are integer labels
    that lack `axis`, or distributions with the shape of `scores`, in which a 0 adds nothing. Label
    `smoothing` moves that share of each target to the uniform distribution.

    A label equal to `ignore_index` has a loss of 0 and no gradient. Any other that is not a class,
    counted from 0, raises `BoundsError`.

    >>> kt.cross_entropy([[0.0, 0.0], [90.0, -10.0]], [0, 1]).eval().round(2)
    array([  0.69, 100.  ], dtype=float32)
    >>> kt.cross_entropy([[0.0, 0.0], [5.0, 1.0]], [0, -100], ignore_index=-100).eval().round(2)
    array([0.69, 0.  ], dtype=float32)
    """
    scores, targets = as_float(scores), as_tensor(targets)
    axis = as_axis(axis, scores.ndim)
    if not isinstance(smoothing, Variable) and not 0 <= smoothing <= 1:
        raise ArgumentError(f"label smoothing must lie in [0, 1], not {smoothing}")
    are_labels = targets.ndim == scores.ndim - 1 and targets.dtype in INTEGERS
    if not are_labels and targets.ndim != scores.ndim:
        raise GraphTypeError(
            f"the targets for {scores!r} must be integer labels with {scores.ndim - 1} axes, "
            f"or distributions with {scores.ndim}, not {targets!r}"
        )
    if ignore_index is None:
        return _cross_entropy(scores, targets, axis, from_logits, smoothing)
    if not are_labels:
        raise ArgumentError(
            f"ignore_index is for integer labels, which lack axis {axis}, and not for {targets!r}"
        )
    ignored = _ignored(targets, ignore_index)
    labels = where(ignored, 0, targets)
    loss = _cross_entropy(
        scores, labels, axis, from_logits, smoothing, restore_axes(ignored, [axis])
    )
    return where(ignored, 0, loss)


def _cross_entropy(
    scores: Variable,
    targets: Variable,
    axis: int,
    from_logits: bool,
    smoothing: Any,
    ignored: Variable | None = None,
) -> Variable:
    def kept(x: Variable) -> Variable:
        """Whatever the scores of an ignored label are, they put no NaN into the gradient."""
        return x if ignored is None else where(ignored, 0, x)

    # A mask between a softmax and its logarithm would hide their stable form.
    logs = log_softmax(kept(scores), axis) if from_logits else kept(log(scores))
    if targets.ndim == scores.ndim:
        logs, targets = _alike(logs, _distributions(scores, targets, axis))
        loss = -Sum((axis,))(_weighted_logs(targets, logs, from_logits))
    elif from_logits:
        loss = -_at_labels(logs, targets, axis)
    else:  # Another class's probability may be 0, where the logarithm's slope is infinite.
        loss = -log(_at_labels(scores, targets, axis))
    if is_number(smoothing, 0):
        return loss
    share = cast(smoothing, loss.dtype)
    spread = average(_weighted_logs(share, logs, from_logits), axis)
    return Weighted()(1 - share, loss) - spread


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
    targets = _distributions(scores, targets, axis)
    logs = log_softmax(scores, axis) if from_logits else log(scores)
    return Sum((axis,))(where(equal(targets, 0), 0, targets * (log(targets) - logs)))


def normal_kl_divergence(mean: Any, log_variance: Any) -> Variable:
    """KL(N(mean, exp(log_variance)) || N(0, 1)) for each element, as a VAE needs.

    >>> kt.normal_kl_divergence([0.0, 2.0], [0.0, 0.0]).eval()
    array([0., 2.], dtype=float32)
    """
    mean, log_variance = _alike(mean, log_variance)
    return 0.5 * (square(mean) + (expm1(log_variance) - log_variance))


def contrastive_loss(a: Any, b: Any, same: Any, margin: Any = 1.0) -> Variable:
    """`d ** 2` where `same` is true and `max(margin - d, 0) ** 2` elsewhere.

    `d` is the distance between `a` and `b` along their last axis, which `same` lacks. The gradient
    is zero where they coincide.

    >>> kt.contrastive_loss([[3.0, 4.0]] * 2, [[0.0, 0.0]] * 2, [True, False], margin=7).eval()
    array([25.,  4.], dtype=float32)
    """
    a, b = _alike(a, b)
    power, same = _alike(Sum((as_axis(-1, a.ndim),))(square(signed_size(a - b))), same)
    same = _probabilities(same, "`same` must be 1 or true for a like pair, and 0 for any other")
    shortfall = relu(cast(margin, power.dtype) - safe_sqrt(power))
    return Weighted()(same, power) + (1 - same) * square(shortfall)


def binary_cross_entropy(
    scores: Any, targets: Any, *, from_logits: bool = True, ignore_index: int | None = None
) -> Variable:
    """Minus the log-probability of targets in [0, 1], given logits or else probabilities.

    A target equal to `ignore_index` has a loss of 0 and no gradient. Any other outside [0, 1]
    raises `CheckError`.

    >>> kt.binary_cross_entropy([0.0, -np.inf, 3.0], [1, 0, -1], ignore_index=-1).eval().round(2)
    array([0.69, 0.  , 0.  ], dtype=float32)
    """
    given = as_tensor(targets)
    scores, targets = _alike(scores, given)
    ignored = None if ignore_index is None else _ignored(given, ignore_index)
    if ignored is not None:
        targets = where(ignored, 0, targets)
    if given.dtype != "bool":
        targets = _probabilities(targets, "binary targets must lie in [0, 1]" + _IGNORING)
    loss = unchecked_binary_cross_entropy(scores, targets, from_logits=from_logits)
    return loss if ignored is None else where(ignored, 0, loss)


def unchecked_binary_cross_entropy(
    scores: Any, targets: Any, *, from_logits: bool = True
) -> Variable:
    """The formula of `binary_cross_entropy`, for any targets."""
    scores, targets = _alike(scores, targets)
    if from_logits:
        return Weighted()(targets, softplus(-scores)) + Weighted()(1 - targets, softplus(scores))
    if_true = _weighted_logs(targets, log(scores), from_logits)
    return -(if_true + _weighted_logs(1 - targets, log(1 - scores), from_logits))


def squared_error(predictions: Any, targets: Any) -> Variable:
    """The squared difference, whose mean is the mean squared error."""
    predictions, targets = _alike(predictions, targets)
    return square(signed_size(predictions - targets))


def huber(predictions: Any, targets: Any, delta: Any = 1.0) -> Variable:
    """Half the squared difference up to `delta`, and a straight line from there on."""
    predictions, targets = _alike(predictions, targets)
    error = signed_size(predictions - targets)
    limit = cast(delta, error.dtype)
    near = clip(error, -limit, limit)
    return near * (error - 0.5 * near)
