"""Convolutions and their transposes. Declared shapes are checked only if a flag asks for it."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import kroton as kt
from kroton import Lop, Variable, local_conv
from kroton.errors import GraphTypeError, ShapeError
from kroton.extend.shapes import as_extent, as_shape, extent, extents
from kroton.extend.types import as_tensor
from kroton.extend.windows import as_padding

from ..._door import door
from ...configdefaults import config
from ._composed import Composed


def checked_border(border_mode: Any) -> Any:
    if isinstance(border_mode, str) and border_mode not in ("valid", "full", "half"):
        raise ShapeError(f'border_mode is "valid", "full", "half" or numbers, not {border_mode!r}')
    return border_mode


@dataclass(eq=False)
class BaseAbstractConv(Composed):
    convdim: int
    imshp: Any = None
    kshp: Any = None
    border_mode: Any = "valid"
    subsample: Any = None
    filter_flip: bool = True
    filter_dilation: Any = None
    num_groups: int = 1
    unshared: bool = False

    def __post_init__(self) -> None:
        checked_border(self.border_mode)
        for name in ("subsample", "filter_dilation"):
            if getattr(self, name) is None:
                setattr(self, name, (1,) * self.convdim)

    def _apply(self, role: Any, *operands: Any) -> Variable:
        if as_tensor(operands[0]).ndim != self.convdim + 2:
            raise GraphTypeError(f"{operands[0]!r} does not have {self.convdim + 2} axes")
        return role(
            *operands,
            stride=self.subsample,
            padding=self.border_mode,
            dilation=self.filter_dilation,
            groups=self.num_groups,
            flip=self.filter_flip,
        )


def transposed(linear: Callable[[Variable], Variable], shape: Any, top: Variable) -> Variable:
    """The transpose of a linear function of tensors of this `shape`, applied to `top`."""
    origin = kt.zeros(shape, top.dtype)
    return Lop(linear(origin), origin, top)


class AbstractConv(BaseAbstractConv):
    def build(self, img: Any, kern: Any) -> Variable:
        img, kern = assert_shape(img, self.imshp), assert_shape(kern, self.kshp)
        return self._apply(local_conv if self.unshared else kt.conv, img, kern)


class AbstractConv_gradInputs(BaseAbstractConv):
    def build(self, kern: Any, topgrad: Any, shape: Any, add_assert_shape: bool = True) -> Variable:
        if not self.unshared:
            return self._apply(kt.conv_transpose, topgrad, kern, shape)
        kern, top = as_tensor(kern), as_tensor(topgrad)
        channels = extent(kern, -self.convdim - 1) * self.num_groups
        sizes = [extent(top, 0), channels, *as_shape(shape, self.convdim)]
        return transposed(lambda img: self._apply(local_conv, img, kern), sizes, top)


class AbstractConv_gradWeights(BaseAbstractConv):
    def build(self, img: Any, topgrad: Any, shape: Any, add_assert_shape: bool = True) -> Variable:
        if not self.unshared:
            return self._apply(kt.conv_filter_grad, img, topgrad, shape)
        img, top = as_tensor(img), as_tensor(topgrad)
        channels = extent(img, 1) // self.num_groups
        sizes = [*extents(top)[1:], channels, *as_shape(shape, self.convdim)]
        return transposed(lambda kern: self._apply(local_conv, img, kern), sizes, top)


class _Planar(BaseAbstractConv):
    __init__ = functools.partialmethod(BaseAbstractConv.__init__, 2)


class _Solid(BaseAbstractConv):
    __init__ = functools.partialmethod(BaseAbstractConv.__init__, 3)


class AbstractConv2d(_Planar, AbstractConv):
    pass


class AbstractConv3d(_Solid, AbstractConv):
    pass


class AbstractConv2d_gradInputs(_Planar, AbstractConv_gradInputs):
    pass


class AbstractConv3d_gradInputs(_Solid, AbstractConv_gradInputs):
    pass


class AbstractConv2d_gradWeights(_Planar, AbstractConv_gradWeights):
    pass


class AbstractConv3d_gradWeights(_Solid, AbstractConv_gradWeights):
    pass


def _forward(kind: Any) -> Any:
    def conv(
        input: Any,
        filters: Any,
        input_shape: Any = None,
        filter_shape: Any = None,
        border_mode: Any = "valid",
        subsample: Any = None,
        filter_flip: bool = True,
        filter_dilation: Any = None,
        num_groups: int = 1,
        unshared: bool = False,
    ) -> Variable:
        options = (border_mode, subsample, filter_flip, filter_dilation, num_groups, unshared)
        return kind(input_shape, filter_shape, *options)(input, filters)

    return conv


conv2d, conv3d = _forward(AbstractConv2d), _forward(AbstractConv3d)


def _grad_wrt_inputs(kind: Any) -> Any:
    def grad_wrt_inputs(
        output_grad: Any,
        filters: Any,
        input_shape: Any,
        filter_shape: Any = None,
        border_mode: Any = "valid",
        subsample: Any = None,
        filter_flip: bool = True,
        filter_dilation: Any = None,
        num_groups: int = 1,
        unshared: bool = False,
    ) -> Variable:
        options = (border_mode, subsample, filter_flip, filter_dilation, num_groups, unshared)
        op = kind(None, filter_shape, *options)
        return op(filters, output_grad, input_shape[-op.convdim :])

    return grad_wrt_inputs


def _grad_wrt_weights(kind: Any) -> Any:
    def grad_wrt_weights(
        input: Any,
        output_grad: Any,
        filter_shape: Any,
        input_shape: Any = None,
        border_mode: Any = "valid",
        subsample: Any = None,
        filter_flip: bool = True,
        filter_dilation: Any = None,
        num_groups: int = 1,
        unshared: bool = False,
    ) -> Variable:
        options = (border_mode, subsample, filter_flip, filter_dilation, num_groups, unshared)
        op = kind(input_shape, None, *options)
        return op(input, output_grad, filter_shape[-op.convdim :])

    return grad_wrt_weights


conv2d_grad_wrt_inputs = _grad_wrt_inputs(AbstractConv2d_gradInputs)
conv3d_grad_wrt_inputs = _grad_wrt_inputs(AbstractConv3d_gradInputs)
conv2d_grad_wrt_weights = _grad_wrt_weights(AbstractConv2d_gradWeights)
conv3d_grad_wrt_weights = _grad_wrt_weights(AbstractConv3d_gradWeights)


def _separable(kind: Any) -> Any:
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
    convolve = local_conv if unshared else kt.conv
    return convolve(
        input,
        filters,
        stride=subsample,
        padding=[((filter_shape[-1] - 1) * filter_dilation, 0)],
        dilation=filter_dilation,
        groups=num_groups,
        flip=filter_flip,
    )


def border_mode_to_pad(mode: Any, convdim: int, kshp: Any) -> tuple[Any, ...]:
    spans = [kshp[axis] for axis in range(convdim)]
    return tuple(as_padding(checked_border(mode), spans, spans, [1] * convdim))


def _margin(border_mode: Any, span: Any) -> Any:
    """The padding on both sides of one axis together."""
    mode = border_mode if isinstance(border_mode, str) else [border_mode]
    ((before, after),) = border_mode_to_pad(mode, 1, [span])
    return before + after


def _any_unknown(*sizes: Any) -> bool:
    return any(size is None for size in sizes)


@door
def get_conv_shape_1axis(
    image_shape: Any, kernel_shape: Any, border_mode: Any, subsample: Any, dilation: Any = 1
) -> Any:
    if _any_unknown(image_shape, kernel_shape, border_mode, subsample, dilation):
        return None
    span = (kernel_shape - 1) * dilation + 1
    return (image_shape + _margin(border_mode, span) - span) // subsample + 1


@door
def get_conv_gradinputs_shape_1axis(
    kernel_shape: Any, top_shape: Any, border_mode: Any, subsample: Any, dilation: Any
) -> Any:
    if _any_unknown(kernel_shape, top_shape, border_mode, dilation) or subsample != 1:
        return None
    span = (kernel_shape - 1) * dilation + 1
    return top_shape + span - 1 - _margin(border_mode, span)


@door
def get_conv_gradweights_shape_1axis(
    image_shape: Any, top_shape: Any, border_mode: Any, subsample: Any, dilation: Any
) -> Any:
    if _any_unknown(image_shape, top_shape, border_mode, dilation) or subsample != 1:
        return None
    if border_mode == "half":
        return None
    if border_mode == "full":
        return (top_shape - image_shape) // dilation + 1
    return (image_shape + _margin(border_mode, 1) - top_shape) // dilation + 1


def _spatial_sizes(
    one_axis: Any, a: Any, b: Any, border_mode: Any, subsample: Any, dilation: Any
) -> list[Any]:
    rank = len(subsample)
    borders = border_mode if isinstance(border_mode, list | tuple) else [border_mode] * rank
    dilations = [1] * rank if dilation is None else dilation
    lasts = ([shape[axis] for axis in range(-rank, 0)] for shape in (a, b))
    return list(map(one_axis, *lasts, borders, subsample, dilations))


def get_conv_output_shape(
    image_shape: Any,
    kernel_shape: Any,
    border_mode: Any,
    subsample: Any,
    filter_dilation: Any = None,
) -> tuple[Any, ...]:
    """An entry is None if it depends on one that is."""
    given = (image_shape, kernel_shape, border_mode, subsample, filter_dilation)
    return (image_shape[0], kernel_shape[0], *_spatial_sizes(get_conv_shape_1axis, *given))


def get_conv_gradinputs_shape(
    kernel_shape: Any,
    top_shape: Any,
    border_mode: Any,
    subsample: Any,
    filter_dilation: Any = None,
    num_groups: int = 1,
) -> tuple[Any, ...]:
    """An entry is None if several sizes would fit."""
    given = (kernel_shape, top_shape, border_mode, subsample, filter_dilation)
    each = kernel_shape[-len(subsample) - 1]
    channels = None if each is None else each * num_groups
    return (top_shape[0], channels, *_spatial_sizes(get_conv_gradinputs_shape_1axis, *given))


def get_conv_gradweights_shape(
    image_shape: Any,
    top_shape: Any,
    border_mode: Any,
    subsample: Any,
    filter_dilation: Any = None,
    num_groups: int = 1,
    unshared: bool = False,
) -> tuple[Any, ...]:
    """An entry is None if several sizes would fit."""
    given = (image_shape, top_shape, border_mode, subsample, filter_dilation)
    channels = None if image_shape[1] is None else image_shape[1] // num_groups
    kernel = _spatial_sizes(get_conv_gradweights_shape_1axis, *given)
    return (top_shape[1], *(top_shape[2:] if unshared else ()), channels, *kernel)


def check_conv_gradinputs_shape(
    image_shape: Any,
    kernel_shape: Any,
    output_shape: Any,
    border_mode: Any,
    subsample: Any,
    filter_dilation: Any = None,
) -> bool:
    """False if the sizes that are known show that these images cannot give this output."""
    ranks = {len(tuple(shape)) - 2 for shape in (image_shape, kernel_shape, output_shape)}
    if ranks | {len(filter_dilation or subsample)} != {len(subsample)}:
        return False
    options = (border_mode, subsample, filter_dilation)
    pairs = zip(
        output_shape, get_conv_output_shape(image_shape, kernel_shape, *options), strict=True
    )
    sizes = [(as_extent(a), as_extent(b)) for a, b in pairs if not _any_unknown(a, b)]
    return all(a == b for a, b in sizes if isinstance(a, int) and isinstance(b, int))


@door
def assert_shape(x: Any, expected_shape: Any, msg: str = "Unexpected shape.") -> Any:
    if expected_shape is not None and config.conv.assert_shape:
        for size, expected in zip(extents(as_tensor(x)), expected_shape, strict=True):
            x = x if expected is None else kt.require(x, kt.equal(size, expected), msg)
    return x


@door
def bilinear_kernel_1D(ratio: Any, normalize: bool = True) -> Variable:
    triangle = kt.astype(ratio - kt.abs(kt.arange(1 - ratio, ratio)), config.floatX)
    return triangle / kt.astype(ratio, triangle.dtype) if normalize else triangle


@door
def bilinear_kernel_2D(ratio: Any, normalize: bool = True) -> Variable:
    ratios = ratio if isinstance(ratio, tuple) else (ratio, ratio)
    return kt.outer(*(bilinear_kernel_1D(each, normalize) for each in ratios))


def _resampled(images: Any, fractions: Sequence[tuple[Any, Any]]) -> Variable:
    x = as_tensor(images)
    if x.ndim != 4:
        raise ShapeError(f"bilinear upsampling takes a tensor with four axes, not {x!r}")
    for axis, (up, down) in enumerate(fractions, 2):
        steps = kt.arange(0, extent(x, axis) * up, down) - (up - 1) // 2
        x = kt.interpolate(x, kt.astype(steps, "float64") / up, axis)
    return x


@door
def frac_bilinear_upsampling(input: Any, frac_ratio: Any) -> Variable:
    """`frac_ratio` is (numerator, denominator), or one such pair for rows and one for columns."""
    if not isinstance(frac_ratio, tuple) or len(frac_ratio) != 2:
        raise ValueError(f"frac_ratio must be a pair, not {frac_ratio!r}")
    pairs = frac_ratio if isinstance(frac_ratio[0], tuple) else (frac_ratio, frac_ratio)
    return _resampled(input, [(p // math.gcd(p, q), q // math.gcd(p, q)) for p, q in pairs])


@door
def bilinear_upsampling(
    input: Any,
    ratio: Any = None,
    frac_ratio: Any = None,
    batch_size: Any = None,
    num_input_channels: Any = None,
    use_1D_kernel: bool = True,
) -> Variable:
    if (ratio is None) == (frac_ratio is None):
        raise ValueError("bilinear_upsampling takes either ratio or frac_ratio")
    if ratio is None:
        return frac_bilinear_upsampling(input, frac_ratio)
    return _resampled(input, [(ratio, 1)] * 2)
