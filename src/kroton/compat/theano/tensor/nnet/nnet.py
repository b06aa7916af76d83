"""Activations and losses."""

from __future__ import annotations

from typing import Any

import numpy as np

import kroton as kt
from kroton import Variable
from kroton.errors import ShapeError
from kroton.extend import primitives
from kroton.extend.shapes import extent, is_number, pad_rank
from kroton.extend.types import as_tensor, promote

from ..._door import StandIn, door
from ._composed import Composed
from .blocksparse import sparse_block_dot

elu, selu, softsign = door(kt.elu), door(kt.selu), door(kt.softsign)


class Softmax(primitives.Softmax, metaclass=StandIn):
    """Calling the class gives the function `softmax`."""

    def __new__(cls) -> Any:
        return softmax


class LogSoftmax(primitives.LogSoftmax, metaclass=StandIn):
    """Calling the class gives the function `logsoftmax`."""

    def __new__(cls) -> Any:
        return logsoftmax


def _rows(x: Any) -> Variable:
    x = as_tensor(x)
    if x.ndim not in (1, 2):
        raise ShapeError(f"a softmax is taken of a vector or the rows of a matrix, not of {x!r}")
    return pad_rank(x, 2)


@door
def softmax(c: Any) -> Variable:
    return kt.softmax(_rows(c))


@door
def logsoftmax(c: Any) -> Variable:
    return kt.log_softmax(_rows(c))


class _OfRows(Composed):
    """Equals the engine's operation, for code that compares it with `y.owner.op`."""

    def __init__(self, op: Any) -> None:
        self.op = op

    def build(self, x: Any) -> Variable:
        return self.op(*promote([_rows(x)], "float"))

    def __eq__(self, other: Any) -> bool:
        return self.op == (other.op if isinstance(other, _OfRows) else other)

    def __hash__(self) -> int:
        return hash(self.op)


class SoftmaxWithBias(Composed):
    def build(self, x: Any, b: Any) -> Variable:
        return softmax(kt.add(x, b))


class SoftmaxGrad(Composed):
    def build(self, dy: Any, sm: Any) -> Variable:
        dy, sm = _rows(dy), _rows(sm)
        (gradient,) = primitives.Softmax((1,)).vjp(dy, sm, sm)
        return gradient


@door
def relu(x: Any, alpha: Any = 0) -> Any:
    if is_number(alpha, 0) and isinstance(x, np.ndarray | np.number | int | float):
        return np.maximum(x, 0.0)  # Theano's was plain arithmetic, so a value gave a value.
    return kt.relu(*promote([x], "float")) if is_number(alpha, 0) else kt.leaky_relu(x, alpha)


@door
def categorical_crossentropy(coding_dist: Any, true_dist: Any) -> Variable:
    return kt.cross_entropy(coding_dist, true_dist, from_logits=False)


@door
def binary_crossentropy(output: Any, target: Any) -> Variable:
    return kt.binary_cross_entropy(output, target, from_logits=False)


@door
def sigmoid_binary_crossentropy(output: Any, target: Any) -> Variable:
    return kt.binary_cross_entropy(output, target)


@door
def crossentropy_softmax_1hot(x: Any, y_idx: Any) -> list[Variable]:
    """The loss of each row, and the softmax."""
    return [kt.cross_entropy(x, y_idx), softmax(x)]


@door
def crossentropy_softmax_1hot_with_bias(x: Any, b: Any, y_idx: Any) -> list[Variable]:
    return crossentropy_softmax_1hot(kt.add(x, b), y_idx)


@door
def crossentropy_softmax_max_and_argmax_1hot(x: Any, y_idx: Any) -> tuple[Variable, ...]:
    loss, shares = crossentropy_softmax_1hot(x, y_idx)
    return loss, shares, kt.max(shares, -1), kt.argmax(shares, -1)


@door
def crossentropy_softmax_max_and_argmax_1hot_with_bias(x: Any, b: Any, y_idx: Any) -> Any:
    return crossentropy_softmax_max_and_argmax_1hot(kt.add(x, b), y_idx)


class CrossentropySoftmaxArgmax1HotWithBias(Composed):
    def build(self, x: Any, b: Any, y_idx: Any) -> list[Variable]:
        scores = kt.add(x, b)
        best = kt.astype(kt.argmax(scores, -1), as_tensor(y_idx).dtype)
        return [*crossentropy_softmax_1hot(scores, y_idx), best]


class CrossentropySoftmax1HotWithBiasDx(Composed):
    def build(self, dy: Any, sm: Any, y_idx: Any) -> Variable:
        sm = as_tensor(sm)
        return kt.expand_dims(dy, -1) * (sm - kt.one_hot(y_idx, extent(sm, 1), dtype=sm.dtype))


class CrossentropyCategorical1Hot(Composed):
    build = staticmethod(categorical_crossentropy)


class CrossentropyCategorical1HotGrad(Composed):
    def build(self, g_y: Any, coding_dist: Any, true_one_of_n: Any) -> Variable:
        shares = as_tensor(coding_dist)
        chosen = (kt.arange(extent(shares, 0)), true_one_of_n)
        return kt.set_subtensor(kt.zeros_like(shares)[chosen], kt.negative(g_y) / shares[chosen])


class Prepend_scalar_to_each_row(Composed):
    def build(self, val: Any, mat: Any) -> Variable:
        mat = as_tensor(mat)
        return kt.concat([kt.full((extent(mat, 0), 1), val, mat.dtype), mat], 1)


class Prepend_scalar_constant_to_each_row(Composed):
    def __init__(self, val: Any = 0) -> None:
        self.val = val

    def build(self, mat: Any) -> Variable:
        return prepend_scalar_to_each_row(self.val, mat)


@door
def h_softmax(
    x: Any,
    batch_size: Any,
    n_outputs: Any,
    n_classes: Any,
    n_outputs_per_class: Any,
    W1: Any,
    b1: Any,
    W2: Any,
    b2: Any,
    target: Any = None,
) -> Variable:
    """A softmax over classes times one within each: of all outputs, or only of each `target`."""
    classes = softmax(kt.dot(x, W1) + b1)
    if target is None:
        within = kt.softmax(kt.tensordot(x, W2, (1, 1)) + b2)
        return kt.flatten(kt.expand_dims(classes, 2) * within, 2)[:, :n_outputs]
    target, rows = kt.ravel(target), kt.arange(batch_size)
    group, place = target // n_outputs_per_class, target % n_outputs_per_class
    blocks, first = kt.expand_dims(W2, 0), kt.zeros((batch_size, 1), "int64")
    scores = sparse_block_dot(blocks, kt.expand_dims(x, 1), first, b2, group[:, None])
    return classes[rows, group] * softmax(scores[:, 0])[rows, place]


@door
def confusion_matrix(actual: Any, pred: Any) -> list[Variable]:
    """The counts, with a row for each actual label, and the labels in that order."""
    labels = [as_tensor(actual), as_tensor(pred)]
    if any(x.ndim != 1 for x in labels):
        raise ShapeError(f"the labels must be vectors, not {actual!r} and {pred!r}")
    order = kt.unique(kt.concat(labels))
    rows, columns = (kt.astype(kt.equal(x[:, None], order), "int64") for x in labels)
    return [kt.dot(kt.transpose(rows), columns), order]


softmax_graph = softmax
softmax_op, logsoftmax_op = _OfRows(primitives.Softmax((1,))), _OfRows(primitives.LogSoftmax((1,)))
softmax_with_bias, softmax_grad = SoftmaxWithBias(), SoftmaxGrad()
crossentropy_categorical_1hot = CrossentropyCategorical1Hot()
crossentropy_categorical_1hot_grad = CrossentropyCategorical1HotGrad()
crossentropy_softmax_argmax_1hot_with_bias = CrossentropySoftmaxArgmax1HotWithBias()
crossentropy_softmax_1hot_with_bias_dx = CrossentropySoftmax1HotWithBiasDx()
prepend_scalar_to_each_row = Prepend_scalar_to_each_row()
prepend_0_to_each_row, prepend_1_to_each_row = map(Prepend_scalar_constant_to_each_row, (0, 1))
