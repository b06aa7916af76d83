"""More layers that normalise: their inputs, or another layer's weight."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from kroton import tensor
from kroton.autodiff import disconnected_grad
from kroton.control.call import OpFromGraph
from kroton.errors import ArgumentError, ShapeError, UnsupportedError
from kroton.graph.dialect import native
from kroton.graph.shared import shared
from kroton.graph.variable import Variable
from kroton.nn.layers import ConvTranspose, Linear, Norm, Seed, filled
from kroton.nn.module import Module, Parameter, TorchTensor, Updates
from kroton.nn.weights import unit_length

_TINY = 1e-24  # Added to a sum of squares, so that zero weights give zeros.
_FIRST_STEPS = 15


class RMSNorm(Norm):
    """Divide the last axis by its root mean square, and apply a gain."""

    def __init__(self, size: int, *, epsilon: float = 1e-6) -> None:
        self.gain, self.epsilon = filled(size, 1, "gain"), epsilon

    def __call__(self, x: Variable) -> Variable:
        return tensor.rms_norm(x, self.gain, epsilon=self.epsilon)


class GroupNorm(Norm):
    """Normalise `groups` runs of channels (axis 1) in each example. It has no running state."""

    def __init__(self, groups: int, channels: int, *, epsilon: float = 1e-5) -> None:
        if groups < 1 or channels % groups:
            raise ShapeError(f"{channels} channels do not divide into {groups} groups")
        self.gain, self.shift = filled(channels, 1, "gain"), filled(channels, 0, "shift")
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
        layer.weight = self.normalized_weight()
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
        self.gain = Parameter(np.sqrt(np.square(weight).sum(self._axes, keepdims=True)), "gain")
        self.gain.trainable = self.layer.weight.trainable

    @native
    def normalized_weight(self) -> Variable:
        return self.gain * unit_length(self.layer.weight, self._axes, _TINY)


class SpectralNorm(_Reweighted):
    """Divide a layer's weight, as a matrix with a row for each output, by its spectral norm.

    That is estimated from the singular vectors `left` and `right`. In training they take `steps`
    steps of the power method first, which functions that apply `Module.updates` keep.

    >>> layer = kt.nn.SpectralNorm(kt.nn.Linear(3, 2, rng=0), rng=0)
    >>> round(float(np.linalg.norm(layer.normalized_weight().eval(), 2)), 3)
    1.0
    """

    _torch_names: ClassVar[Mapping[str, str]] = {
        "layer.weight": "parametrizations.weight.original",
        "left": "parametrizations.weight.0._u",
        "right": "parametrizations.weight.0._v",
    }

    @native
    def __init__(self, layer: Module, *, rng: Seed, steps: int = 1) -> None:
        super().__init__(layer)
        if steps < 1:
            raise ArgumentError(f"the power method needs at least one step, not {steps}")
        weight = self.layer.weight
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

    @native
    def normalized_weight(self) -> Variable:
        moved = self._next_left, self._next_right
        left, right = moved if self.training else (self.left, self.right)
        return self.layer.weight / tensor.maximum(left @ self._matrix @ right, _TINY**0.5)

    def own_updates(self, graph: Sequence[Variable]) -> Updates:
        for y in graph:  # In evaluation it would read `left` too.
            reads = y.operands if isinstance(y.producer, OpFromGraph) else ()
            if self.right in reads and self.left not in reads:
                raise UnsupportedError(
                    "a SpectralNorm in an OpFromGraph cannot update its vectors; "
                    "make its normalized_weight() an input, or call eval() on the layer first"
                )
        if self._next_right not in graph:
            return {}
        # A zero weight has no direction to offer, and zero vectors would never recover.
        found = tensor.any(tensor.not_equal(self._next_right, 0))
        pairs = (self.left, self._next_left), (self.right, self._next_right)
        return {old: tensor.where(found, new, old) for old, new in pairs}


def _unit(vector: np.ndarray) -> np.ndarray:
    length = np.linalg.norm(vector)
    return vector / length if length else np.full(len(vector), len(vector) ** -0.5)


def _direction(vector: Variable) -> Variable:
    return disconnected_grad(unit_length(vector, epsilon=_TINY))
