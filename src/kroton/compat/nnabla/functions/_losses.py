"""Losses and error rates. None is reduced over the batch."""

from __future__ import annotations

from typing import Any

import numpy as np

import kroton as kt

from .._declare import require, with_gradient
from ._arithmetic import binary, magnitude
from ._common import (
    LAST_AXIS,
    Tensor,
    axis_of,
    declare,
    has_shape,
    rows,
    same_rank,
    same_shape,
    shape_of,
)

_TINY = float(np.finfo("float32").tiny)

squared_error = binary("SquaredError", kt.squared_error, "squared_error")
absolute_error = binary("AbsoluteError", lambda a, b: magnitude(b - a), "absolute_error")


@declare("HuberLoss", inputs=2, numbers="delta")
def huber_loss(x0: Tensor, x1: Tensor, delta: Any = 1.0) -> Tensor:
    """The squared difference, not halved, up to `delta`, and a straight line from there on."""
    same_rank(x0, x1)
    return 2 * kt.huber(x0, x1, delta)


@declare("EpsilonInsensitiveLoss", inputs=2, numbers="epsilon")
def epsilon_insensitive_loss(x0: Tensor, x1: Tensor, epsilon: Any) -> Tensor:
    same_rank(x0, x1)
    return kt.relu(kt.abs(x0 - x1) - epsilon)


@declare("SigmoidCrossEntropy", inputs=2, indices="target")
def sigmoid_cross_entropy(x: Tensor, target: Tensor) -> Tensor:
    """The targets are truncated to integers."""
    same_shape(x, target)
    # Unlike `kt.binary_cross_entropy`, it takes targets outside [0, 1].
    weight = kt.astype(target, x.dtype)
    if_true = kt.where(kt.equal(target, 0), 0, weight * kt.softplus(-x))
    return if_true + kt.where(kt.equal(target, 1), 0, (1 - weight) * kt.softplus(x))


def _floored_log(p: Tensor) -> Tensor:
    """A logarithm that is finite at 0, and still has its steep slope there."""
    floor = with_gradient(kt.maximum(p, _TINY), [p], lambda g, y, p: [g])
    return kt.log(floor)


@declare("BinaryCrossEntropy", inputs=2)
def binary_cross_entropy(x: Tensor, target: Tensor) -> Tensor:
    same_shape(x, target)
    return -(target * _floored_log(x) + (1 - target) * _floored_log(1 - x))


def _labels(x: Tensor, target: Tensor, axis: int) -> Tensor:
    """The labels, with 0 in place of the negative ones that ask for no loss."""
    axis = axis_of(x, axis)
    has_shape(target, (1 if a == axis else n for a, n in enumerate(shape_of(x))), "the labels")
    return kt.maximum(target, 0)


@declare("SoftmaxCrossEntropy", inputs=2, indices="target", unset=LAST_AXIS)
def softmax_cross_entropy(x: Tensor, target: Tensor, axis: Any = None) -> Tensor:
    loss = kt.cross_entropy(x, kt.squeeze(_labels(x, target, axis), axis), axis)
    return kt.where(target < 0, 0, kt.expand_dims(loss, axis))


@declare("CategoricalCrossEntropy", inputs=2, indices="target", unset=LAST_AXIS)
def categorical_cross_entropy(x: Tensor, target: Tensor, axis: Any = None) -> Tensor:
    picked = kt.take_along_axis(x, _labels(x, target, axis), axis)
    return kt.where(target < 0, 0, -_floored_log(picked))


@declare("KLMultinomial", inputs=2)
def kl_multinomial(p: Tensor, q: Tensor, base_axis: int = 1) -> Tensor:
    same_shape(p, q)
    return kt.sum(rows(p * (kt.log(p + 1e-8) - kt.log(q + 1e-8)), base_axis), -1, keepdims=True)


@declare("TopNError", inputs=2, indices="target", unset=LAST_AXIS)
def top_n_error(x: Tensor, target: Tensor, axis: Any = None, n: int = 1) -> Tensor:
    """1 where more than `n` scores reach that of the label."""
    require(n > 0, f"n must be positive, not {n}")
    own = kt.take_along_axis(x, _labels(x, target, axis), axis)
    return (kt.sum(x >= own, axis, keepdims=True) > n) & (target >= 0)


@declare("BinaryError", inputs=2)
def binary_error(x: Tensor, target: Tensor) -> Tensor:
    same_shape(x, target)
    return (x >= 0.5) ^ (target >= 0.5)


@declare("ConfusionMatrix", inputs=2, indices="target", unset=LAST_AXIS)
def confusion_matrix(x: Tensor, target: Tensor, axis: Any = None) -> Tensor:
    """How often each label, by row, met each best score, by column."""
    labels, guesses = _labels(x, target, axis), kt.argmax(x, axis, keepdims=True)
    counts = kt.zeros((shape_of(x)[axis],) * 2, "int32")
    return kt.inc_subtensor(counts[labels, guesses], target >= 0)
