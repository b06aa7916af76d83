"""Activations and losses."""

from __future__ import annotations

from typing import Any

import kroton.tensor as kt
from kroton.errors import ShapeError
from kroton.graph.op import as_tensor
from kroton.graph.variable import Variable
from kroton.ops import composite
from kroton.ops.views import pad_rank
from kroton.tensor.arguments import is_number
from kroton.tensor.elementwise import as_float

from ..._door import StandIn, door

elu, selu, softsign = door(kt.elu), door(kt.selu), door(kt.softsign)


class Softmax(composite.Softmax, metaclass=StandIn):
    """Calling the class gives the function `softmax`."""

    def __new__(cls) -> Any:
        return softmax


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


@door
def softmax_with_bias(x: Any, b: Any) -> Variable:
    return softmax(kt.add(x, b))


@door
def relu(x: Any, alpha: Any = 0) -> Variable:
    return kt.relu(as_float(x)) if is_number(alpha, 0) else kt.leaky_relu(x, alpha)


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


softmax_op = softmax_graph = softmax
logsoftmax_op = logsoftmax
crossentropy_categorical_1hot = categorical_crossentropy
