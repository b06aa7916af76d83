"""The standard layers. `rng` is a NumPy generator, or a seed for one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from kroton import tensor
from kroton.errors import ShapeError
from kroton.graph.dialect import native
from kroton.graph.shared import shared
from kroton.graph.variable import Variable
from kroton.nn.init import Initializer, glorot_uniform, he_uniform, normal
from kroton.nn.module import Module, Parameter, Updates
from kroton.ops.composite import Normalize
from kroton.random import RandomStream
from kroton.tensor.arguments import known_integer, per_axis

Seed: TypeAlias = "np.random.Generator | int"
Pair: TypeAlias = "int | tuple[int, int]"


def _pair(value: Pair, what: str) -> list[int]:
    return [known_integer(size, what) for size in per_axis(value, 2, what)]


def _filled(size: int, value: float, name: str, dtype: str = "float32") -> Parameter:
    return Parameter(np.full(size, value, dtype), name)


class Sequential(Module):
    """Apply modules, or any functions of one tensor, in turn.

    >>> model = kt.nn.Sequential(kt.nn.Linear(3, 8, rng=0), kt.relu, kt.nn.Linear(8, 2, rng=1))
    >>> model(kt.matrix("x")).static_shape, len(model.parameters())
    ((None, 2), 4)
    """

    def __init__(self, *layers: Callable[[Variable], Variable]) -> None:
        self.layers = list(layers)

    def __call__(self, x: Variable) -> Variable:
        for layer in self.layers:
            x = layer(x)
        return x


class Linear(Module):
    """`x @ weight + bias`, over the last axis."""

    def __init__(
        self,
        n_in: int,
        n_out: int,
        *,
        rng: Seed,
        bias: bool = True,
        init: Initializer = glorot_uniform,
    ) -> None:
        self.weight = Parameter(init(np.random.default_rng(rng), (n_in, n_out)), "weight")
        self.bias = _filled(n_out, 0, "bias", self.weight.dtype) if bias else None

    @native
    def __call__(self, x: Variable) -> Variable:
        y = tensor.matmul(x, self.weight)
        return y if self.bias is None else y + self.bias


class Conv2d(Module):
    """`conv` over (batch, channels, height, width), plus a bias for each output channel."""

    def __init__(
        self,
        n_in: int,
        n_out: int,
        size: Pair,
        *,
        rng: Seed,
        stride: Pair = 1,
        padding: Any = 0,
        dilation: Pair = 1,
        groups: int = 1,
        bias: bool = True,
        init: Initializer = he_uniform,
    ) -> None:
        if groups < 1 or n_in % groups or n_out % groups:
            raise ShapeError(f"{n_in} and {n_out} channels do not divide into {groups} groups")
        shape = (n_out, n_in // groups, *_pair(size, "a filter's size"))
        self.weight = Parameter(init(np.random.default_rng(rng), shape), "weight")
        self.bias = _filled(n_out, 0, "bias", self.weight.dtype) if bias else None
        self.stride, self.padding, self.dilation, self.groups = stride, padding, dilation, groups

    @native
    def __call__(self, x: Variable) -> Variable:
        y = tensor.conv(
            x,
            self.weight,
            stride=self.stride,
            padding=self.padding,
            dilation=self.dilation,
            groups=self.groups,
        )
        return y if self.bias is None else y + self.bias[:, None, None]


class Embedding(Module):
    """A vector of `size` for each of `count` integers."""

    def __init__(self, count: int, size: int, *, rng: Seed, init: Initializer = normal) -> None:
        self.weight = Parameter(init(np.random.default_rng(rng), (count, size)), "weight")

    def __call__(self, ids: Variable) -> Variable:
        return tensor.embedding(self.weight, ids)


class BatchNorm(Module):
    """Normalise each channel (axis 1): by the batch in training, else by running statistics.

    Those move a share `rate` towards each batch's, in functions that apply `Module.updates`.
    """

    def __init__(self, channels: int, *, rate: float = 0.1, epsilon: float = 1e-5) -> None:
        self.gain, self.shift = _filled(channels, 1, "gain"), _filled(channels, 0, "shift")
        self.mean = shared(np.zeros(channels, "float32"), "mean", shape=(channels,))
        self.variance = shared(np.ones(channels, "float32"), "variance", shape=(channels,))
        self.rate, self.epsilon = rate, epsilon

    def __call__(self, x: Variable) -> Variable:
        if self.training:
            return tensor.batch_norm(x, self.gain, self.shift, epsilon=self.epsilon).output
        return tensor.batch_norm_inference(
            x, self.mean, self.variance, self.gain, self.shift, epsilon=self.epsilon
        )

    def _produced(self, y: Variable) -> bool:
        if not isinstance(y.producer, Normalize):
            return False
        gain = y.operands[1]
        while len(gain.operands) == 1:
            gain = gain.operands[0]
        return gain is self.gain

    @native
    def own_updates(self, graph: Sequence[Variable]) -> Updates:
        updates: Updates = {}
        for y in filter(self._produced, graph):
            batch = tensor.batch_norm(y.operands[0])
            for state, seen in (self.mean, batch.mean), (self.variance, batch.unbiased_variance):
                old = updates.get(state, state)
                updates[state] = old + self.rate * (seen.astype(state.dtype) - old)
        return updates


class LayerNorm(Module):
    """Normalise the last axis."""

    def __init__(self, size: int, *, epsilon: float = 1e-5) -> None:
        self.gain, self.shift = _filled(size, 1, "gain"), _filled(size, 0, "shift")
        self.epsilon = epsilon

    def __call__(self, x: Variable) -> Variable:
        return tensor.layer_norm(x, self.gain, self.shift, epsilon=self.epsilon)


class Dropout(Module):
    """In training, zero each element with probability `rate` and scale the rest up to match."""

    def __init__(self, rate: float = 0.5, *, rng: Seed) -> None:
        self.rate = rate
        self.stream = RandomStream(np.random.default_rng(rng).integers(2**63))

    def __call__(self, x: Variable) -> Variable:
        return self.stream.dropout(x, self.rate) if self.training else x


@dataclass(eq=False)
class _Pool2d(Module):
    window: Pair
    stride: Pair | None = None
    padding: Any = 0
    ragged: bool = False

    def _pooled(self, pool: Callable[..., Variable], x: Variable) -> Variable:
        window = _pair(self.window, "a window")
        return pool(x, window, self.stride, self.padding, ragged=self.ragged)


class MaxPool2d(_Pool2d):
    """`max_pool` over the last two axes."""

    def __call__(self, x: Variable) -> Variable:
        return self._pooled(tensor.max_pool, x)


class AvgPool2d(_Pool2d):
    """`avg_pool` over the last two axes."""

    def __call__(self, x: Variable) -> Variable:
        return self._pooled(tensor.avg_pool, x)


class Flatten(Module):
    """Merge all axes but the first."""

    def __call__(self, x: Variable) -> Variable:
        return tensor.flatten(x, 2)
