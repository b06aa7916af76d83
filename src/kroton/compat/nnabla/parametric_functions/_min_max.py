"""Quantisation over a range that is learned, or follows the data."""

from __future__ import annotations

import functools
from typing import Any

from .. import functions as F
from ..parameter import get_parameter_or_create
from ._common import (
    Ints,
    affine_layout,
    convolution_layout,
    or_constant,
    parametric_function_api,
    state,
)


@parametric_function_api("min_max_quantize")
def min_max_quantize(
    x: Any,
    ql_min: Any = 0,
    ql_max: Any = 255,
    decay: float = 0.999,
    x_min_max: bool = False,
    ema: bool = False,
    ste_fine_grained: bool = True,
    eps: float = 0.01,
    qr_min_init: Any = None,
    qr_max_init: Any = None,
    fix_parameters: bool = False,
    outputs: Any = None,
) -> Any:
    first, last = [
        state(name, (1,) * x.ndim, value=level) if isinstance(level, int | float) else level
        for name, level in (("ql_min", ql_min), ("ql_max", ql_max))
    ]
    flags = not (x_min_max and ema), not fix_parameters
    low, high = [
        get_parameter_or_create(name, first.shape, or_constant(init, value), *flags)
        for name, init, value in (("qr_min", qr_min_init, -6), ("qr_max", qr_max_init, 6))
    ]
    options = decay, x_min_max, ema, ste_fine_grained, eps
    return F.min_max_quantize(x, low, high, first, last, *options, outputs=outputs)


def _rules(given: Any) -> Any:
    """How to quantise the weight and the bias, from the arguments of a layer."""
    return [
        functools.partial(
            min_max_quantize,
            ql_min=given[f"ql_min_{p}"],
            ql_max=given[f"ql_max_{p}"],
            x_min_max=given[f"{p}_min_max"],
            ste_fine_grained=given[f"ste_fine_grained_{p}"],
            eps=given["eps"],
            qr_min_init=or_constant(given[f"qr_min_{p}_init"], -reach),
            qr_max_init=or_constant(given[f"qr_max_{p}_init"], reach),
            fix_parameters=given["fix_parameters"],
            name=f"min_max_quantize_{p}",
        )
        if given[f"quantize_{p}"]
        else None
        for p, reach in (("w", 2), ("b", 6))
    ]


@parametric_function_api("min_max_quantized_affine")
def min_max_quantized_affine(
    inp: Any,
    n_outmaps: Any,
    base_axis: int = 1,
    w_init: Any = None,
    b_init: Any = None,
    fix_parameters: bool = False,
    rng: Any = None,
    with_bias: bool = True,
    quantize_w: bool = True,
    ql_min_w: Any = 0,
    ql_max_w: Any = 255,
    w_min_max: bool = False,
    qr_min_w_init: Any = None,
    qr_max_w_init: Any = None,
    ste_fine_grained_w: bool = True,
    quantize_b: bool = True,
    ql_min_b: Any = 0,
    ql_max_b: Any = 255,
    b_min_max: bool = False,
    qr_min_b_init: Any = None,
    qr_max_b_init: Any = None,
    ste_fine_grained_b: bool = True,
    eps: float = 0.01,
) -> Any:
    layout = affine_layout(inp, n_outmaps, base_axis, rng)
    on_w, on_b = _rules(locals())
    w, b = layout.quantized(w_init, b_init, fix_parameters, with_bias, on_w, on_b)
    return F.affine(inp, w, b, base_axis)


@parametric_function_api("min_max_quantized_conv")
def min_max_quantized_convolution(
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
    ql_min_w: Any = 0,
    ql_max_w: Any = 255,
    w_min_max: bool = False,
    qr_min_w_init: Any = None,
    qr_max_w_init: Any = None,
    ste_fine_grained_w: bool = True,
    quantize_b: bool = True,
    ql_min_b: Any = 0,
    ql_max_b: Any = 255,
    b_min_max: bool = False,
    qr_min_b_init: Any = None,
    qr_max_b_init: Any = None,
    ste_fine_grained_b: bool = True,
    eps: float = 0.01,
) -> Any:
    layout = convolution_layout(inp, outmaps, kernel, group, base_axis, rng, channel_last)
    on_w, on_b = _rules(locals())
    w, b = layout.quantized(w_init, b_init, fix_parameters, with_bias, on_w, on_b)
    return F.convolution(inp, w, b, base_axis, pad, stride, dilation, group, channel_last)
