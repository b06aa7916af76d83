"""Convolutions and their transposes. Declared shapes were hints, and are not needed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import kroton.tensor as kt
from kroton.errors import GraphTypeError, ShapeError
from kroton.graph.op import as_tensor
from kroton.graph.variable import Variable
from kroton.tensor.arguments import extent
from kroton.tensor.convolution import as_padding

from ..._door import door, only_default


def _checked_border(border_mode: Any) -> Any:
    if isinstance(border_mode, str) and border_mode not in ("valid", "full", "half"):
        raise ShapeError(f'border_mode is "valid", "full", "half" or numbers, not {border_mode!r}')
    return border_mode


@dataclass
class BaseAbstractConv:
    convdim: ClassVar[int]
    imshp: Any = None
    kshp: Any = None
    border_mode: Any = "valid"
    subsample: Any = None
    filter_flip: bool = True
    filter_dilation: Any = None
    num_groups: int = 1
    unshared: bool = False

    def __post_init__(self) -> None:
        only_default("unshared", self.unshared, False)
        _checked_border(self.border_mode)

    def _apply(self, role: Any, *operands: Any) -> Variable:
        if as_tensor(operands[0]).ndim != self.convdim + 2:
            raise GraphTypeError(f"{operands[0]!r} does not have {self.convdim + 2} axes")
        return role(
            *operands,
            stride=1 if self.subsample is None else self.subsample,
            padding=self.border_mode,
            dilation=1 if self.filter_dilation is None else self.filter_dilation,
            groups=self.num_groups,
            flip=self.filter_flip,
        )


class AbstractConv(BaseAbstractConv):
    @door
    def __call__(self, img: Any, kern: Any) -> Variable:
        return self._apply(kt.conv, img, kern)


class AbstractConv_gradInputs(BaseAbstractConv):
    @door
    def __call__(
        self, kern: Any, topgrad: Any, shape: Any, add_assert_shape: bool = True
    ) -> Variable:
        return self._apply(kt.conv_transpose, topgrad, kern, shape)


class AbstractConv_gradWeights(BaseAbstractConv):
    @door
    def __call__(
        self, img: Any, topgrad: Any, shape: Any, add_assert_shape: bool = True
    ) -> Variable:
        return self._apply(kt.conv_filter_grad, img, topgrad, shape)


class AbstractConv2d(AbstractConv):
    convdim = 2


class AbstractConv3d(AbstractConv):
    convdim = 3


class AbstractConv2d_gradInputs(AbstractConv_gradInputs):
    convdim = 2


class AbstractConv3d_gradInputs(AbstractConv_gradInputs):
    convdim = 3


class AbstractConv2d_gradWeights(AbstractConv_gradWeights):
    convdim = 2


class AbstractConv3d_gradWeights(AbstractConv_gradWeights):
    convdim = 3


# In the functions below, the options are those of `BaseAbstractConv` from `border_mode` on.


def conv2d(
    input: Any,
    filters: Any,
    input_shape: Any = None,
    filter_shape: Any = None,
    *options: Any,
    **named: Any,
) -> Variable:
    return AbstractConv2d(input_shape, filter_shape, *options, **named)(input, filters)


def conv3d(
    input: Any,
    filters: Any,
    input_shape: Any = None,
    filter_shape: Any = None,
    *options: Any,
    **named: Any,
) -> Variable:
    return AbstractConv3d(input_shape, filter_shape, *options, **named)(input, filters)


def _grad_wrt_inputs(kind: type[AbstractConv_gradInputs]) -> Any:
    def grad_wrt_inputs(
        output_grad: Any,
        filters: Any,
        input_shape: Any,
        filter_shape: Any = None,
        *options: Any,
        **named: Any,
    ) -> Variable:
        op = kind(None, filter_shape, *options, **named)
        return op(filters, output_grad, input_shape[-kind.convdim :])

    return grad_wrt_inputs


def _grad_wrt_weights(kind: type[AbstractConv_gradWeights]) -> Any:
    def grad_wrt_weights(
        input: Any,
        output_grad: Any,
        filter_shape: Any,
        input_shape: Any = None,
        *options: Any,
        **named: Any,
    ) -> Variable:
        op = kind(input_shape, None, *options, **named)
        return op(input, output_grad, filter_shape[-kind.convdim :])

    return grad_wrt_weights


conv2d_grad_wrt_inputs = _grad_wrt_inputs(AbstractConv2d_gradInputs)
conv3d_grad_wrt_inputs = _grad_wrt_inputs(AbstractConv3d_gradInputs)
conv2d_grad_wrt_weights = _grad_wrt_weights(AbstractConv2d_gradWeights)
conv3d_grad_wrt_weights = _grad_wrt_weights(AbstractConv3d_gradWeights)


def _separable(kind: type[AbstractConv]) -> Any:
    def separable_conv(
        input: Any,
        depthwise_filters: Any,
        pointwise_filters: Any,
        num_channels: int,
        input_shape: Any = None,
        depthwise_filter_shape: Any = None,
        pointwise_filter_shape: Any = None,
        border_mode: Any = "valid",
        subsample: Any = None,
        filter_flip: bool = True,
        filter_dilation: Any = None,
    ) -> Variable:
        options = (border_mode, subsample, filter_flip, filter_dilation, num_channels)
        spread = kind(input_shape, depthwise_filter_shape, *options)(input, depthwise_filters)
        return kind(None, pointwise_filter_shape, filter_flip=False)(spread, pointwise_filters)

    return separable_conv


separable_conv2d, separable_conv3d = _separable(AbstractConv2d), _separable(AbstractConv3d)


@door
def causal_conv1d(
    input: Any,
    filters: Any,
    filter_shape: Any,
    input_shape: Any = None,
    subsample: int = 1,
    filter_flip: bool = True,
    filter_dilation: int = 1,
    num_groups: int = 1,
    unshared: bool = False,
) -> Variable:
    only_default("unshared", unshared, False)
    return kt.conv(
        input,
        filters,
        stride=subsample,
        padding=[((filter_shape[2] - 1) * filter_dilation, 0)],
        dilation=filter_dilation,
        groups=num_groups,
        flip=filter_flip,
    )


@door
def get_conv_shape_1axis(
    image_shape: Any, kernel_shape: Any, border_mode: Any, subsample: Any, dilation: Any = 1
) -> Any:
    if any(size is None for size in (image_shape, kernel_shape, border_mode, subsample, dilation)):
        return None
    span = (kernel_shape - 1) * dilation + 1
    padding = border_mode if isinstance(_checked_border(border_mode), str) else [border_mode]
    ((before, after),) = as_padding(padding, [image_shape], [span], [subsample])
    return (image_shape + before + after - span) // subsample + 1


def get_conv_output_shape(
    image_shape: Any,
    kernel_shape: Any,
    border_mode: Any,
    subsample: Any,
    filter_dilation: Any = None,
) -> tuple[Any, ...]:
    """An entry is None if it depends on one that is."""
    rank = len(subsample)
    borders = border_mode if isinstance(border_mode, list | tuple) else [border_mode] * rank
    dilations = [1] * rank if filter_dilation is None else filter_dilation
    axes = (image_shape[2:], kernel_shape[-rank:], borders, subsample, dilations)
    return (image_shape[0], kernel_shape[0], *map(get_conv_shape_1axis, *axes))


@door
def bilinear_upsampling(
    input: Any,
    ratio: Any = None,
    frac_ratio: Sequence[Any] | None = None,
    batch_size: Any = None,
    num_input_channels: Any = None,
    use_1D_kernel: bool = True,
) -> Variable:
    only_default("frac_ratio", frac_ratio)
    x = as_tensor(input)
    if ratio is None or x.ndim != 4:
        raise ValueError("bilinear_upsampling takes a tensor with four axes, and a ratio")
    for axis in (2, 3):
        steps = kt.arange(extent(x, axis) * ratio) - (ratio - 1) // 2
        x = kt.interpolate(x, kt.astype(steps, "float64") / ratio, axis)
    return x
