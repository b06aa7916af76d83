"""More layers that normalise: their inputs, or another layer's weight."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from kroton import tensor
from kroton.core.dtypes import COMPLEXES
from kroton.core.shared import shared
from kroton.core.traversal import graph_inputs
from kroton.core.variable import Variable
from kroton.errors import ArgumentError, ShapeError
from kroton.nn.layers import ConvTranspose, Linear, Norm, Seed, filled
from kroton.nn.module import Module, Parameter, TorchTensor, Updates
from kroton.ops.cloning import clone
from kroton.transforms.autodiff import disconnected_grad
from kroton.transforms.control.state import Moves, towards, tracked, updates_of

_TINY = 1e-24  # Added to a sum of squares, so that zero weights give zeros.
_FIRST_STEPS = 15


class RMSNorm(Norm):
    """Divide the last axis by its root mean square, and apply a gain."""

    def __init__(self, size: int, *, epsilon: float = 1e-6, dtype: Any = "float32") -> None:
        self.gain, self.epsilon = filled(size, 1, "gain", dtype), epsilon

    def __call__(self, x: Variable) -> Variable:
        return tensor.rms_norm(x, self.gain, epsilon=self.epsilon)


class GroupNorm(Norm):
    """Normalise `groups` runs of channels (axis 1) in each example. It has no running state."""

    def __init__(
        self, groups: int, channels: int, *, epsilon: float = 1e-5, dtype: Any = "float32"
    ) -> None:
        if groups < 1 or channels % groups:
            raise ShapeError(f"{channels} channels do not divide into {groups} groups")
        self.gain = filled(channels, 1, "gain", dtype)
        self.shift = filled(channels, 0, "shift", dtype)
        self.groups, self.epsilon = groups, epsilon

    def __call__(self, x: Variable) -> Variable:
        return tensor.group_norm(x, self.groups, self.gain, self.shift, self.epsilon)


class _Reweighted(Module):
    """A layer, called with some function of its `weight` in place of that."""

    def __init__(self, layer: Any) -> None:
        weight = getattr(layer, "weight", None)
        if not (isinstance(layer, Module) and isinstance(weight, Parameter) and weight.ndim > 1):
            raise ArgumentError(
                f"{type(self).__name__} needs a layer whose `weight` is a parameter with two or "
                f"more axes, such as Linear or Conv2d, not {layer!r}"
            )
        self.layer: Any = layer

    def normalized_weight(self) -> Variable:
        """The weight that the layer is called with."""
        raise NotImplementedError

    def __call__(self, *args: Any, **options: Any) -> Variable:
        layer = copy.copy(self.layer)
        vars(layer)["weight"] = self.normalized_weight()
        return layer(*args, **options)

    def _in_torch(self, entry: TorchTensor) -> TorchTensor:
        name = self._torch_names.get(entry.name, entry.name.removeprefix("layer."))
        like_weight = entry.name == "gain" and isinstance(self.layer, Linear)
        return TorchTensor(name, entry.transposed or like_weight)


class WeightNorm(_Reweighted):
    """Train the length of each of a layer's weight vectors apart from its direction.

    The vectors are a `Linear`'s columns, or the slices along the first axis of any other weight.
    `gain` starts as their lengths, so wrapping a layer does not change what it computes.

    >>> list(kt.nn.WeightNorm(kt.nn.Linear(3, 2, rng=0)).named_parameters())
    ['layer.weight', 'layer.bias', 'gain']
    """

    _torch_names: ClassVar[Mapping[str, str]] = {
        "gain": "parametrizations.weight.original0",
        "layer.weight": "parametrizations.weight.original1",
    }

    def __init__(self, layer: Module) -> None:
        super().__init__(layer)
        weight = self.layer.weight.get_value()
        self._axes = (0,) if isinstance(layer, Linear) else tuple(range(1, weight.ndim))
        self.gain = Parameter(np.hypot.reduce(abs(weight), self._axes, keepdims=True), "gain")
        self.gain.trainable = self.layer.weight.trainable

    def normalized_weight(self) -> Variable:
        return self.gain * tensor.l2_normalize(self.layer.weight, self._axes, _TINY)


class SpectralNorm(_Reweighted):
    """Divide a layer's weight, as a matrix with a row for each output, by its spectral norm.

    That is estimated from the singular vectors `left` and `right`. In training they take `steps`
    steps of the power method first, which each function that computes the layer keeps.

    >>> layer = kt.nn.SpectralNorm(kt.nn.Linear(3, 2, rng=0), rng=0)
    >>> round(float(np.linalg.norm(layer.normalized_weight().eval(), 2)), 3)
    1.0
    """

    _torch_names: ClassVar[Mapping[str, str]] = {
        "layer.weight": "parametrizations.weight.original",
        "left": "parametrizations.weight.0._u",
        "right": "parametrizations.weight.0._v",
    }

    def __init__(self, layer: Module, *, rng: Seed, steps: int = 1) -> None:
        super().__init__(layer)
        if steps < 1:
            raise ArgumentError(f"the power method needs at least one step, not {steps}")
        weight = self.layer.weight
        if weight.dtype in COMPLEXES:
            raise ArgumentError(f"SpectralNorm takes real weights, not {weight!r}")
        axis = int(isinstance(layer, Linear | ConvTranspose))
        self._matrix = tensor.flatten(tensor.moveaxis(weight, axis, 0), 2)

        values = np.moveaxis(weight.get_value(), axis, 0).reshape(weight.static_shape[axis], -1)
        right = np.random.default_rng(rng).standard_normal(values.shape[1])
        for _ in range(_FIRST_STEPS):
            left = _unit(values @ right)
            right = _unit(left @ values)
        self.left = shared(left.astype(weight.dtype), "left", shape=left.shape)
        self.right = shared(right.astype(weight.dtype), "right", shape=right.shape)

        self._next_right: Variable = self.right
        for _ in range(steps):
            self._next_left = _direction(self._matrix @ self._next_right)
            self._next_right = _direction(self._next_left @ self._matrix)

    def normalized_weight(self) -> Variable:
        weight, parts = self.layer.weight, [self._matrix, self._next_left, self._next_right]
        (first_weight,) = [x for x in graph_inputs(parts[:1]) if isinstance(x, Parameter)]
        matrix, *moved = parts if weight is first_weight else clone(parts, {first_weight: weight})
        left, right = moved if self.training else (self.left, self.right)
        scaled = weight / tensor.maximum(left @ matrix @ right, _TINY**0.5)
        moves = self._moves(left, right) if self.training else {}
        return tracked([scaled], moves, by_batch=False)[0]

    def _moves(self, left: Variable, right: Variable) -> Moves:
        # A zero weight has no direction to offer, and zero vectors would never recover.
        found = tensor.any(tensor.not_equal(right, 0))
        return {x: towards(x, new, found) for x, new in ((self.left, left), (self.right, right))}

    def own_updates(self, graph: Sequence[Variable]) -> Updates:
        """Those for a stored graph that takes the power method's steps, and carries no marker."""
        variables = set(graph)
        is_unmarked = self._next_right in variables and self.left not in variables
        return updates_of(self._moves(self._next_left, self._next_right)) if is_unmarked else {}


def _unit(vector: np.ndarray) -> np.ndarray:
    length = np.hypot.reduce(abs(vector))
    return vector / length if length else np.full(len(vector), len(vector) ** -0.5)


def _direction(vector: Variable) -> Variable:
    return disconnected_grad(tensor.l2_normalize(vector, epsilon=_TINY))
