"""Layers that round or prune their parameters, and keep the results as `W_q` and `b_q`."""

from __future__ import annotations

from typing import Any

from .. import functions as F
from ._common import (
    Ints,
    affine_layout,
    convolution_layout,
    parametric_function_api,
)


def _rule(wanted: bool, function: Any, *options: Any) -> Any:
    return (lambda x, outputs: function(x, *options, outputs=outputs)) if wanted else None


@parametric_function_api("fp_quantized_affine")
def fixed_point_quantized_affine(
    inp: Any,
    n_outmaps: Any,
    base_axis: int = 1,
    w_init: Any = None,
    b_init: Any = None,
    fix_parameters: bool = False,
    rng: Any = None,
    with_bias: bool = True,
    quantize_w: bool = True,
    sign_w: bool = True,
    n_w: int = 8,
    delta_w: float = 2**-4,
    ste_fine_grained_w: bool = True,
    quantize_b: bool = True,
    sign_b: bool = True,
    n_b: int = 8,
    delta_b: float = 2**-4,
    ste_fine_grained_b: bool = True,
) -> Any:
    layout = affine_layout(inp, n_outmaps, base_axis, rng)
    on_w = _rule(quantize_w, F.fixed_point_quantize, sign_w, n_w, delta_w, True, ste_fine_grained_w)
    on_b = _rule(quantize_b, F.fixed_point_quantize, sign_b, n_b, delta_b, True, ste_fine_grained_b)
    w, b = layout.quantized(w_init, b_init, fix_parameters, with_bias, on_w, on_b)
    return F.affine(inp, w, b, base_axis)


@parametric_function_api("fp_quantized_conv")
def fixed_point_quantized_convolution(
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
    quantize_w: bool = True,
    sign_w: bool = True,
    n_w: int = 8,
    delta_w: float = 2**-4,
    ste_fine_grained_w: bool = True,
    quantize_b: bool = True,
    sign_b: bool = True,
    n_b: int = 8,
    delta_b: float = 2**-4,
    ste_fine_grained_b: bool = True,
) -> Any:
    layout = convolution_layout(inp, outmaps, kernel, group, base_axis, rng, channel_last)
    on_w = _rule(quantize_w, F.fixed_point_quantize, sign_w, n_w, delta_w, True, ste_fine_grained_w)
    on_b = _rule(quantize_b, F.fixed_point_quantize, sign_b, n_b, delta_b, True, ste_fine_grained_b)
    w, b = layout.quantized(w_init, b_init, fix_parameters, with_bias, on_w, on_b)
    return F.convolution(inp, w, b, base_axis, pad, stride, dilation, group, channel_last)


@parametric_function_api("pow2_quantized_affine")
def pow2_quantized_affine(
    inp: Any,
    n_outmaps: Any,
    base_axis: int = 1,
    w_init: Any = None,
    b_init: Any = None,
    fix_parameters: bool = False,
    rng: Any = None,
    with_bias: bool = True,
    quantize_w: bool = True,
    sign_w: bool = True,
    with_zero_w: bool = False,
    n_w: int = 8,
    m_w: int = 2,
    ste_fine_grained_w: bool = True,
    quantize_b: bool = True,
    sign_b: bool = True,
    with_zero_b: bool = False,
    n_b: int = 8,
    m_b: int = 2,
    ste_fine_grained_b: bool = True,
) -> Any:
    layout = affine_layout(inp, n_outmaps, base_axis, rng)
    on_w = _rule(
        quantize_w, F.pow2_quantize, sign_w, with_zero_w, n_w, m_w, True, ste_fine_grained_w
    )
    on_b = _rule(
        quantize_b, F.pow2_quantize, sign_b, with_zero_b, n_b, m_b, True, ste_fine_grained_b
    )
    w, b = layout.quantized(w_init, b_init, fix_parameters, with_bias, on_w, on_b)
    return F.affine(inp, w, b, base_axis)


@parametric_function_api("pow2_quantized_conv")
def pow2_quantized_convolution(
    inp: Any,
    outmaps: int,
    kernel: Ints,
    pad: Any = None,
    stride: Any = None,
    dilation: Any = None,
    group: int = 1,
    w_init: Any = None,
    b_init: Any = None,
    base_axis: int = 1,
    fix_parameters: bool = False,
    rng: Any = None,
    with_bias: bool = True,
    quantize_w: bool = True,
    with_zero_w: bool = False,
    sign_w: bool = True,
    n_w: int = 8,
    m_w: int = 2,
    ste_fine_grained_w: bool = True,
    quantize_b: bool = True,
    with_zero_b: bool = False,
    sign_b: bool = True,
    n_b: int = 8,
    m_b: int = 2,
    ste_fine_grained_b: bool = True,
) -> Any:
    layout = convolution_layout(inp, outmaps, kernel, group, base_axis, rng)
    on_w = _rule(
        quantize_w, F.pow2_quantize, sign_w, with_zero_w, n_w, m_w, True, ste_fine_grained_w
    )
    on_b = _rule(
        quantize_b, F.pow2_quantize, sign_b, with_zero_b, n_b, m_b, True, ste_fine_grained_b
    )
    w, b = layout.quantized(w_init, b_init, fix_parameters, with_bias, on_w, on_b)
    return F.convolution(inp, w, b, base_axis, pad, stride, dilation, group)


@parametric_function_api("pruned_affine")
def pruned_affine(
    inp: Any,
    n_outmaps: Any,
    base_axis: int = 1,
    w_init: Any = None,
    b_init: Any = None,
    fix_parameters: bool = False,
    rng: Any = None,
    with_bias: bool = True,
    prune_w: bool = True,
    rate_w: float = 0.9,
    prune_b: bool = True,
    rate_b: float = 0.9,
) -> Any:
    layout = affine_layout(inp, n_outmaps, base_axis, rng)
    on_w = _rule(prune_w, F.prune, rate_w)
    on_b = _rule(prune_b, F.prune, rate_b)
    w, b = layout.quantized(w_init, b_init, fix_parameters, with_bias, on_w, on_b)
    return F.affine(inp, w, b, base_axis)


@parametric_function_api("pruned_conv")
def pruned_convolution(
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
    prune_w: bool = True,
    rate_w: float = 0.9,
    prune_b: bool = True,
    rate_b: float = 0.9,
) -> Any:
    layout = convolution_layout(inp, outmaps, kernel, group, base_axis, rng, channel_last)
    on_w = _rule(prune_w, F.prune, rate_w)
    on_b = _rule(prune_b, F.prune, rate_b)
    w, b = layout.quantized(w_init, b_init, fix_parameters, with_bias, on_w, on_b)
    return F.convolution(inp, w, b, base_axis, pad, stride, dilation, group, channel_last)
