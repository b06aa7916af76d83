"""The standard layers. `rng` is a NumPy generator, or a seed for one."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeAlias

import numpy as np

from kroton import distributed, tensor
from kroton.core.dtypes import dtype_name
from kroton.core.op import as_tensor
from kroton.core.shared import shared
from kroton.core.variable import Variable
from kroton.errors import ArgumentError, ShapeError
from kroton.nn.init import Initializer, glorot_uniform, he_uniform, normal
from kroton.nn.module import Module, Parameter, TorchTensor, Updates
from kroton.ops.composite import Normalize
from kroton.ops.extents import extents
from kroton.ops.promotion import cast
from kroton.random import RandomStream
from kroton.tensor.arguments import as_axes, known_integer, per_axis
from kroton.tensor.elementwise import as_float
from kroton.tensor.normalization import Normalized
from kroton.transforms.control.state import Moves, towards, tracked

Seed: TypeAlias = "np.random.Generator | int"
Sizes: TypeAlias = "int | Sequence[int]"


def _sizes(value: Sizes, rank: int, what: str) -> list[int]:
    return [known_integer(size, what) for size in per_axis(value, rank, what)]


def filled(size: int, value: float, name: str, dtype: Any = "float32") -> Parameter:
    if known_integer(size, "a layer's size") < 1:
        raise ShapeError(f"a layer's size must be at least 1, not {size}")
    return Parameter(np.full(size, value, dtype_name(dtype)), name)


def _per_channel(values: Variable, ndim: int) -> Variable:
    return values[(slice(None), *[None] * (ndim - 2))]


class Sequential(Module):
    """Apply modules, or any functions of one tensor, in turn.

    >>> model = kt.nn.Sequential(kt.nn.Linear(3, 8, rng=0), kt.relu, kt.nn.Linear(8, 2, rng=1))
    >>> model(kt.matrix("x")).static_shape, len(model.parameters())
    ((None, 2), 4)
    """

    def __init__(self, *layers: Callable[[Variable], Variable]) -> None:
        for layer in layers:
            if not callable(layer) or (isinstance(layer, type) and issubclass(layer, Module)):
                raise ArgumentError(
                    f"{layer!r} is not a layer; write Sequential(Flatten(), relu), with each "
                    "module made, or Sequential(*layers) for a list"
                )
        self.layers = list(layers)

    def __call__(self, x: Variable) -> Variable:
        for layer in self.layers:
            if isinstance(x, tuple) and isinstance(layer, Linear | Norm | Dropout | Flatten):
                raise ArgumentError(
                    f"{type(layer).__name__} takes one tensor, and got a tuple such as a recurrent "
                    "layer gives; put `operator.itemgetter(0)` before it"
                )
            x = layer(x)
        return x

    def _in_torch(self, entry: TorchTensor) -> TorchTensor:
        return entry._replace(name=entry.name.removeprefix("layers."))


class Linear(Module):
    """`x @ weight + bias`, over the last axis. The weight is (inputs, outputs)."""

    _torch_transposed = ("weight",)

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
        self.bias = filled(n_out, 0, "bias", self.weight.dtype) if bias else None

    def __call__(self, x: Variable) -> Variable:
        y = tensor.matmul(x, self.weight)
        return y if self.bias is None else y + self.bias


class _Conv(Module):
    _rank: ClassVar[int]

    def __init__(
        self,
        n_in: int,
        n_out: int,
        size: Sizes,
        *,
        rng: Seed,
        stride: Sizes = 1,
        padding: Any = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        init: Initializer = he_uniform,
    ) -> None:
        if groups < 1 or n_in % groups or n_out % groups:
            raise ShapeError(f"{n_in} and {n_out} channels do not divide into {groups} groups")
        shape = (n_out, n_in // groups, *_sizes(size, self._rank, "a filter's size"))
        self.weight = Parameter(init(np.random.default_rng(rng), shape), "weight")
        self.bias = filled(n_out, 0, "bias", self.weight.dtype) if bias else None
        self.stride, self.padding, self.dilation, self.groups = stride, padding, dilation, groups

    def _convolved(self, x: Variable, **options: Any) -> Variable:
        return tensor.conv(x, self.weight, **options)

    def __call__(self, x: Variable) -> Variable:
        y = self._convolved(
            x, stride=self.stride, padding=self.padding, dilation=self.dilation, groups=self.groups
        )
        return y if self.bias is None else y + _per_channel(self.bias, y.ndim)


class Conv1d(_Conv):
    """`conv` over (batch, channels, length), plus a bias for each output channel.

    `padding=[(size - 1, 0)]` makes it causal.
    """

    _rank = 1


class Conv2d(_Conv):
    """`conv` over (batch, channels, height, width), plus a bias for each output channel."""

    _rank = 2


class Conv3d(_Conv):
    """`conv` over (batch, channels, depth, height, width), plus a bias for each output channel."""

    _rank = 3


class ConvTranspose(_Conv):
    """The base of the transposed convolutions. Filters are (inputs, outputs / groups, ...)."""

    def __init__(
        self,
        n_in: int,
        n_out: int,
        size: Sizes,
        *,
        rng: Seed,
        output_padding: Sizes = 0,
        **options: Any,
    ) -> None:
        super().__init__(n_in, n_out, size, rng=rng, **options)
        drawn = self.weight.get_value()  # With the outputs first, as initialisers expect.
        swapped = [group.swapaxes(0, 1) for group in np.split(drawn, self.groups)]
        self.weight = Parameter(np.concatenate(swapped), "weight")
        self.output_padding = output_padding

    def _convolved(self, x: Variable, **options: Any) -> Variable:
        return tensor.conv_transpose(x, self.weight, output_padding=self.output_padding, **options)


class ConvTranspose1d(ConvTranspose):
    """`conv_transpose` over (batch, channels, length), with the options of `Conv1d`."""

    _rank = 1


class ConvTranspose2d(ConvTranspose):
    """`conv_transpose` over (batch, channels, height, width), with the options of `Conv2d`.

    >>> double = kt.nn.ConvTranspose2d(3, 8, 4, stride=2, padding=1, rng=0)
    >>> double(kt.zeros((1, 3, 7, 7))).static_shape
    (1, 8, 14, 14)
    """

    _rank = 2


class ConvTranspose3d(ConvTranspose):
    """`conv_transpose` over three spatial axes, with the options of `Conv3d`."""

    _rank = 3


class PReLU(Module):
    """`leaky_relu` with a trained slope: one in all, or one for each channel (axis 1)."""

    _torch_names: ClassVar[Mapping[str, str]] = {"slope": "weight"}

    def __init__(self, channels: int = 1, *, slope: float = 0.25, dtype: Any = "float32") -> None:
        self.slope = filled(channels, slope, "slope", dtype)

    def __call__(self, x: Variable) -> Variable:
        one = self.slope.static_shape == (1,)
        slope = self.slope[0] if one else _per_channel(self.slope, as_tensor(x).ndim)
        return tensor.leaky_relu(x, slope)


class Embedding(Module):
    """A vector of `size` for each of `count` integers."""

    def __init__(self, count: int, size: int, *, rng: Seed, init: Initializer = normal) -> None:
        self.weight = Parameter(init(np.random.default_rng(rng), (count, size)), "weight")

    def __call__(self, ids: Variable) -> Variable:
        return tensor.embedding(self.weight, ids)


class Norm(Module):
    """The base of the layers that normalise, and then apply a gain and perhaps a shift."""

    _torch_names: ClassVar[Mapping[str, str]] = {
        "gain": "weight",
        "shift": "bias",
        "mean": "running_mean",
        "variance": "running_var",
    }
    _torch_settings: ClassVar[Mapping[str, str]] = {
        "eps": "epsilon",
        "momentum": "rate",
        "track_running_stats": "rate",
    }


def _source(x: Variable) -> Variable:
    while len(x.operands) == 1:
        x = x.operands[0]
    return x


class BatchNorm(Norm):
    """Normalise each channel (axis 1): by the batch in training, else by running statistics.

    Those move a share `rate` towards the batch's whenever a function computes the layer in
    training. In a distributed job the batch is that of all the ranks, unless `across_ranks` is
    false.
    """

    across_ranks = True

    def __init__(
        self,
        channels: int,
        *,
        rate: float = 0.1,
        epsilon: float = 1e-5,
        across_ranks: bool = True,
        dtype: Any = "float32",
    ) -> None:
        self.gain = filled(channels, 1, "gain", dtype)
        self.shift = filled(channels, 0, "shift", dtype)
        self.mean = shared(np.zeros(channels, self.gain.dtype), "mean", shape=(channels,))
        self.variance = shared(np.ones(channels, self.gain.dtype), "variance", shape=(channels,))
        self.rate, self.epsilon, self.across_ranks = rate, epsilon, across_ranks

    def __call__(self, x: Variable) -> Variable:
        if not self.training:
            return tensor.batch_norm_inference(
                x, self.mean, self.variance, self.gain, self.shift, epsilon=self.epsilon
            )
        if self.across_ranks and distributed.size() > 1:
            batch = distributed.batch_norm(x, self.gain, self.shift, epsilon=self.epsilon)
            moves = self._moves(batch, True)
        else:
            batch = tensor.batch_norm(x, self.gain, self.shift, epsilon=self.epsilon)
            moves = self._moves(batch, as_tensor(x).size > 0)
        return tracked([batch.output], moves, by_batch=True)[0]

    def _moves(self, batch: Normalized, has_examples: Any) -> Moves:
        share = tensor.where(has_examples, cast(self.rate, self.mean.dtype), 0)
        pairs = (self.mean, batch.mean), (self.variance, batch.unbiased_variance)
        return {state: towards(state, seen, share) for state, seen in pairs}

    def own_updates(self, graph: Sequence[Variable]) -> Updates:
        """Those for a plain `batch_norm` with this layer's gain, which carries no marker."""
        updates: Updates = {}
        for y in () if self.mean in set(graph) else graph:
            if isinstance(y.producer, Normalize) and _source(y.operands[1]) is self.gain:
                x = y.operands[0]
                batch = tensor.batch_norm(x, axes=y.producer.axes)
                for state, move in self._moves(batch, x.size > 0).items():
                    updates[state] = move.applied_to(updates.get(state, state))
        return updates


class LayerNorm(Norm):
    """Normalise the last axis."""

    def __init__(self, size: int, *, epsilon: float = 1e-5, dtype: Any = "float32") -> None:
        self.gain, self.shift = filled(size, 1, "gain", dtype), filled(size, 0, "shift", dtype)
        self.epsilon = epsilon

    def __call__(self, x: Variable) -> Variable:
        return tensor.layer_norm(x, self.gain, self.shift, epsilon=self.epsilon)


class Dropout(Module):
    """In training, zero each element with probability `rate` and scale the rest up to match.

    Elements along `shared_axes` share their fate: `(2, 3)` drops whole channels of images.
    """

    shared_axes: Sequence[int] = ()
    _torch_settings: ClassVar[Mapping[str, str]] = {"p": "rate"}

    def __init__(self, rate: float = 0.5, *, rng: Seed, shared_axes: Sequence[int] = ()) -> None:
        self.rate, self.shared_axes = rate, shared_axes
        self.stream = RandomStream(np.random.default_rng(rng).integers(2**63))

    def __call__(self, x: Variable) -> Variable:
        if not self.training:
            return x
        x = as_float(x)
        axes = as_axes(self.shared_axes, x.ndim)
        if not axes:
            return self.stream.dropout(x, self.rate)
        sizes = [1 if axis in axes else size for axis, size in enumerate(extents(x))]
        return x * self.stream.dropout(tensor.ones(sizes, x.dtype), self.rate)


@dataclass(eq=False)
class _Pool(Module):
    window: Sizes
    stride: Sizes | None = None
    padding: Any = 0
    ragged: bool = False

    _rank: ClassVar[int]

    def _pooled(self, pool: Callable[..., Variable], x: Variable, **options: Any) -> Variable:
        window = _sizes(self.window, self._rank, "a window")
        return pool(x, window, self.stride, self.padding, ragged=self.ragged, **options)


class _MaxPool(_Pool):
    def __call__(self, x: Variable) -> Variable:
        return self._pooled(tensor.max_pool, x)


@dataclass(eq=False)
class _AvgPool(_Pool):
    count_padding: bool = field(default=True, kw_only=True)

    def __call__(self, x: Variable) -> Variable:
        return self._pooled(tensor.avg_pool, x, count_padding=self.count_padding)


class MaxPool1d(_MaxPool):
    """`max_pool` over the last axis."""

    _rank = 1


class MaxPool2d(_MaxPool):
    """`max_pool` over the last two axes."""

    _rank = 2


class MaxPool3d(_MaxPool):
    """`max_pool` over the last three axes."""

    _rank = 3


class AvgPool1d(_AvgPool):
    """`avg_pool` over the last axis."""

    _rank = 1


class AvgPool2d(_AvgPool):
    """`avg_pool` over the last two axes."""

    _rank = 2


class AvgPool3d(_AvgPool):
    """`avg_pool` over the last three axes."""

    _rank = 3


class GlobalAvgPool(Module):
    """The mean over all spatial axes, which gives (batch, channels)."""

    def __call__(self, x: Variable) -> Variable:
        x = as_tensor(x)
        if x.ndim < 3:
            raise ShapeError(f"cannot pool {x!r}: it has no axis after the batch and the channels")
        return tensor.mean(x, tuple(range(2, x.ndim)))


@dataclass(eq=False)
class Upsample(Module):
    """`upsample` every spatial axis by a whole factor. `mode` is "nearest" or "linear"."""

    factor: Sizes
    mode: str = "nearest"

    def __call__(self, x: Variable) -> Variable:
        return tensor.upsample(x, self.factor, self.mode)


class Flatten(Module):
    """Merge all axes but the first."""

    def __call__(self, x: Variable) -> Variable:
        return tensor.flatten(x, 2)
