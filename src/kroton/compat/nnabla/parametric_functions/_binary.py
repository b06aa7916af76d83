"""Layers whose weights are signs, or become powers of two."""

from __future__ import annotations

from typing import Any

from .. import functions as F
from ._common import (
    Ints,
    affine_layout,
    convolution_layout,
    parametric_function_api,
    state,
)


@parametric_function_api("bicon_affine")
def binary_connect_affine(
    inp: Any,
    n_outmaps: Any,
    base_axis: int = 1,
    quantize_zero_to: float = 1.0,
    w_init: Any = None,
    wb_init: Any = None,
    b_init: Any = None,
    fix_parameters: bool = False,
    rng: Any = None,
    with_bias: bool = True,
) -> Any:
    layout = affine_layout(inp, n_outmaps, base_axis, rng)
    w, wb = layout.w(w_init, fix_parameters), state("Wb", layout.weight, layout.init(wb_init))
    b = layout.b(b_init, fix_parameters, with_bias)
    return F.binary_connect_affine(inp, w, wb, b, base_axis, quantize_zero_to)


@parametric_function_api("bwn_affine")
def binary_weight_affine(
    inp: Any,
    n_outmaps: Any,
    base_axis: int = 1,
    quantize_zero_to: float = 1.0,
    w_init: Any = None,
    wb_init: Any = None,
    b_init: Any = None,
    fix_parameters: bool = False,
    rng: Any = None,
    with_bias: bool = True,
) -> Any:
    layout = affine_layout(inp, n_outmaps, base_axis, rng)
    w, wb = layout.w(w_init, fix_parameters), state("Wb", layout.weight, layout.init(wb_init))
    alpha, b = state("alpha", layout.bias), layout.b(b_init, fix_parameters, with_bias)
    return F.binary_weight_affine(inp, w, wb, alpha, b, base_axis, quantize_zero_to)


@parametric_function_api("bicon_conv")
def binary_connect_convolution(
    inp: Any,
    outmaps: int,
    kernel: Ints,
    pad: Any = None,
    stride: Any = None,
    dilation: Any = None,
    group: int = 1,
    quantize_zero_to: float = 1.0,
    w_init: Any = None,
    wb_init: Any = None,
    b_init: Any = None,
    base_axis: int = 1,
    fix_parameters: bool = False,
    rng: Any = None,
    with_bias: bool = True,
) -> Any:
    layout = convolution_layout(inp, outmaps, kernel, group, base_axis, rng)
    w, wb = layout.w(w_init, fix_parameters), state("Wb", layout.weight, layout.init(wb_init))
    b = layout.b(b_init, fix_parameters, with_bias)
    return F.binary_connect_convolution(
        inp, w, wb, b, base_axis, pad, stride, dilation, group, quantize_zero_to
    )


@parametric_function_api("bwn_conv")
def binary_weight_convolution(
    inp: Any,
    outmaps: int,
    kernel: Ints,
    pad: Any = None,
    stride: Any = None,
    dilation: Any = None,
    group: int = 1,
    quantize_zero_to: float = 1.0,
    w_init: Any = None,
    wb_init: Any = None,
    b_init: Any = None,
    base_axis: int = 1,
    fix_parameters: bool = False,
    rng: Any = None,
    with_bias: bool = True,
) -> Any:
    layout = convolution_layout(inp, outmaps, kernel, group, base_axis, rng)
    w, wb = layout.w(w_init, fix_parameters), state("Wb", layout.weight, layout.init(wb_init))
    alpha, b = state("alpha", layout.bias), layout.b(b_init, fix_parameters, with_bias)
    return F.binary_weight_convolution(
        inp, w, wb, alpha, b, base_axis, pad, stride, dilation, group, quantize_zero_to
    )


@parametric_function_api("inq_affine")
def inq_affine(
    inp: Any,
    n_outmaps: Any,
    base_axis: int = 1,
    num_bits: int = 4,
    inq_iterations: Any = (),
    selection_algorithm: str = "random",
    seed: int = -1,
    w_init: Any = None,
    i_init: Any = None,
    b_init: Any = None,
    fix_parameters: bool = False,
    rng: Any = None,
    with_bias: bool = True,
) -> Any:
    layout = affine_layout(inp, n_outmaps, base_axis, rng)
    w, fixed = layout.w(w_init, fix_parameters), state("I", layout.weight, i_init)
    b = layout.b(b_init, fix_parameters, with_bias)
    schedule = num_bits, inq_iterations, selection_algorithm, seed
    return F.inq_affine(inp, w, fixed, b, base_axis, *schedule)


@parametric_function_api("inq_conv")
def inq_convolution(
    inp: Any,
    outmaps: int,
    kernel: Ints,
    pad: Any = None,
    stride: Any = None,
    dilation: Any = None,
    group: int = 1,
    num_bits: int = 4,
    inq_iterations: Any = (),
    selection_algorithm: str = "random",
    seed: int = -1,
    w_init: Any = None,
    i_init: Any = None,
    b_init: Any = None,
    base_axis: int = 1,
    fix_parameters: bool = False,
    rng: Any = None,
    with_bias: bool = True,
) -> Any:
    layout = convolution_layout(inp, outmaps, kernel, group, base_axis, rng)
    w, fixed = layout.w(w_init, fix_parameters), state("I", layout.weight, i_init)
    b = layout.b(b_init, fix_parameters, with_bias)
    schedule = num_bits, inq_iterations, selection_algorithm, seed
    return F.inq_convolution(inp, w, fixed, b, base_axis, pad, stride, dilation, group, *schedule)
