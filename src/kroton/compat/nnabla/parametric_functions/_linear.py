"""Affine, convolutional and embedding layers."""

from __future__ import annotations

from typing import Any

from .. import functions as F
from ..initializer import UniformInitializer
from ._common import (
    Ints,
    Layout,
    affine_layout,
    convolution_layout,
    filters_shape,
    glorot,
    learned,
    parametric_function_api,
)


@parametric_function_api("affine")
def affine(
    inp: Any,
    n_outmaps: Any,
    base_axis: int = 1,
    w_init: Any = None,
    b_init: Any = None,
    fix_parameters: bool = False,
    rng: Any = None,
    with_bias: bool = True,
    apply_w: Any = None,
    apply_b: Any = None,
) -> Any:
    layout = affine_layout(inp, n_outmaps, base_axis, rng)
    w = layout.w(w_init, fix_parameters, apply_w)
    return F.affine(inp, w, layout.b(b_init, fix_parameters, with_bias, apply_b), base_axis)


@parametric_function_api("conv")
def convolution(
    inp: Any,
    outmaps: int,
    kernel: Ints,
    pad: Any = None,
    stride: Any = None,
    dilation: Any = None,
    group: int = 1,
    channel_last: bool = False,
    w_init: Any = None,
    b_init: Any = None,
    base_axis: int = 1,
    fix_parameters: bool = False,
    rng: Any = None,
    with_bias: bool = True,
    apply_w: Any = None,
    apply_b: Any = None,
) -> Any:
    layout = convolution_layout(inp, outmaps, kernel, group, base_axis, rng, channel_last)
    w = layout.w(w_init, fix_parameters, apply_w)
    b = layout.b(b_init, fix_parameters, with_bias, apply_b)
    return F.convolution(inp, w, b, base_axis, pad, stride, dilation, group, channel_last)


@parametric_function_api("deformable_conv")
def deformable_convolution(
    inp: Any,
    outmaps: int,
    kernel: Ints,
    offset: Any,
    mask: Any = None,
    pad: Any = None,
    stride: Any = None,
    dilation: Any = None,
    group: int = 1,
    deformable_group: int = 1,
    channel_last: bool = False,
    w_init: Any = None,
    b_init: Any = None,
    base_axis: int = 1,
    fix_parameters: bool = False,
    rng: Any = None,
    with_bias: bool = True,
    apply_w: Any = None,
    apply_b: Any = None,
) -> Any:
    layout = convolution_layout(inp, outmaps, kernel, group, base_axis, rng, channel_last)
    w = layout.w(w_init, fix_parameters, apply_w)
    b = layout.b(b_init, fix_parameters, with_bias, apply_b)
    options = base_axis, pad, stride, dilation, group, deformable_group, channel_last
    return F.deformable_convolution(inp, w, offset, mask, b, *options)


@parametric_function_api("deconv")
def deconvolution(
    inp: Any,
    outmaps: int,
    kernel: Ints,
    pad: Any = None,
    stride: Any = None,
    dilation: Any = None,
    group: int = 1,
    channel_last: bool = False,
    output_padding: Any = None,
    w_init: Any = None,
    b_init: Any = None,
    base_axis: int = 1,
    fix_parameters: bool = False,
    rng: Any = None,
    with_bias: bool = True,
    apply_w: Any = None,
    apply_b: Any = None,
) -> Any:
    channels = inp.shape[-1 if channel_last else base_axis]
    shape = filters_shape(channels, outmaps // group, kernel, channel_last)
    layout = Layout(shape, (outmaps,), glorot(outmaps, channels, rng, kernel))
    w = layout.w(w_init, fix_parameters, apply_w)
    b = layout.b(b_init, fix_parameters, with_bias, apply_b)
    options = base_axis, pad, stride, dilation, group, channel_last, output_padding
    return F.deconvolution(inp, w, b, *options)


@parametric_function_api("depthwise_conv")
def depthwise_convolution(
    inp: Any,
    kernel: Ints,
    pad: Any = None,
    stride: Any = None,
    dilation: Any = None,
    multiplier: int = 1,
    w_init: Any = None,
    b_init: Any = None,
    base_axis: int = 1,
    fix_parameters: bool = False,
    rng: Any = None,
    with_bias: bool = True,
) -> Any:
    maps = inp.shape[base_axis] * multiplier
    layout = Layout((maps, *kernel), (maps,), glorot(maps, inp.shape[base_axis], rng, kernel))
    w, b = layout.w(w_init, fix_parameters), layout.b(b_init, fix_parameters, with_bias)
    return F.depthwise_convolution(inp, w, b, base_axis, pad, stride, dilation, multiplier)


@parametric_function_api("depthwise_deconv")
def depthwise_deconvolution(
    inp: Any,
    kernel: Ints,
    pad: Any = None,
    stride: Any = None,
    dilation: Any = None,
    divisor: int = 1,
    w_init: Any = None,
    b_init: Any = None,
    base_axis: int = 1,
    fix_parameters: bool = False,
    rng: Any = None,
    with_bias: bool = True,
) -> Any:
    maps = inp.shape[base_axis]
    layout = Layout((maps, *kernel), (maps // divisor,), glorot(maps, maps, rng, kernel))
    w, b = layout.w(w_init, fix_parameters), layout.b(b_init, fix_parameters, with_bias)
    return F.depthwise_deconvolution(inp, w, b, base_axis, pad, stride, dilation, divisor)


@parametric_function_api("embed")
def embed(
    inp: Any,
    n_inputs: int,
    n_features: int,
    initializer: Any = None,
    fix_parameters: bool = False,
    apply_w: Any = None,
) -> Any:
    layout = Layout((n_inputs, n_features), (), UniformInitializer((-(3**0.5), 3**0.5)))
    return F.embed(inp, layout.w(initializer, fix_parameters, apply_w))


@parametric_function_api("prelu")
def prelu(
    inp: Any,
    base_axis: int = 1,
    shared: bool = True,
    fix_parameters: bool = False,
    slope_init: Any = None,
) -> Any:
    shape = () if shared else (inp.shape[base_axis],)
    return F.prelu(inp, learned("slope", shape, slope_init, fix_parameters, 0.25), base_axis)
