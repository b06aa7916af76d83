"""Layers whose weights are products of low rank, and start near a full weight."""

from __future__ import annotations

from typing import Any

import numpy as np

from .. import functions as F
from ..parameter import get_parameter
from ._common import (
    Ints,
    Layout,
    affine_layout,
    convolution_layout,
    learned,
    parametric_function_api,
)


def _full_weight(layout: Layout, init: Any, rank: int) -> Any:
    if rank < 1:
        raise AssertionError(f"the rank must be positive, not {rank}")
    init = layout.init(init)
    return init if isinstance(init, np.ndarray) else init(layout.weight)


def _factors(names: str, fixed: bool, factorize: Any) -> Any:
    """The parameters with these one-letter names, which `factorize` gives if any is new."""
    held = [get_parameter(name) for name in names]
    values = factorize() if any(p is None for p in held) else [p.d for p in held if p is not None]
    pairs = zip(names, values, strict=True)
    return [learned(name, value.shape, value.astype("float32"), fixed) for name, value in pairs]


def _truncated_svd(matrices: np.ndarray, rank: int) -> Any:
    left, values, right = np.linalg.svd(matrices, full_matrices=False)
    return (left * values[..., None, :])[..., :rank], right[..., :rank, :]


def _canonical_polyadic(
    tensor: np.ndarray, rank: int, steps: int, tolerance: float, ridge: float, rng: Any
) -> Any:
    """By alternating least squares, three matrices whose columns make up nearly `tensor`."""
    rng = np.random.RandomState(313) if rng is None else rng
    parts = [np.zeros((len(tensor), rank)), *(rng.rand(n, rank) for n in tensor.shape[1:])]
    scales, error = np.ones(rank), np.inf
    for step in range(steps):
        for axis in range(3):
            a, b = parts[:axis] + parts[axis + 1 :]
            gram = (a.T @ a) * (b.T @ b) + ridge * np.eye(rank)
            target = np.einsum("nab,ar,br->nr", np.moveaxis(tensor, axis, 0), a, b, optimize=True)
            part = target @ np.linalg.pinv(gram)
            scales = np.maximum(part.max(0), 1) if step else np.linalg.norm(part, axis=0)
            parts[axis] = part / scales
        residue = tensor - np.einsum("r,ar,br,cr->abc", scales, *parts, optimize=True)
        before, error = error, np.square(residue).sum() / np.square(tensor).sum()
        if abs(before - error) < tolerance:
            break
    return parts[0] * scales, parts[1], parts[2]


@parametric_function_api("svd_affine")
def svd_affine(
    inp: Any,
    n_outmaps: Any,
    r: int,
    base_axis: int = 1,
    uv_init: Any = None,
    b_init: Any = None,
    fix_parameters: bool = False,
    rng: Any = None,
    with_bias: bool = True,
) -> Any:
    layout = affine_layout(inp, n_outmaps, base_axis, rng)
    full = _full_weight(layout, uv_init, r)

    def factorize() -> Any:
        u, v = _truncated_svd(full.reshape(layout.weight[0], -1), r)
        return u, v.reshape(r, *layout.bias)

    u, v = _factors("UV", fix_parameters, factorize)
    b = layout.b(b_init, fix_parameters, with_bias)
    return F.affine(F.affine(inp, u, None, base_axis), v, b, base_axis)


@parametric_function_api("svd_conv")
def svd_convolution(
    inp: Any,
    outmaps: int,
    kernel: Ints,
    r: int,
    pad: Any = None,
    stride: Any = None,
    dilation: Any = None,
    uv_init: Any = None,
    b_init: Any = None,
    base_axis: int = 1,
    fix_parameters: bool = False,
    rng: Any = None,
    with_bias: bool = True,
) -> Any:
    """`r` filters for each channel, and then a convolution that only mixes channels."""
    layout = convolution_layout(inp, outmaps, kernel, 1, base_axis, rng)
    full = _full_weight(layout, uv_init, r).reshape(outmaps, inp.shape[base_axis], -1)

    def factorize() -> Any:
        u, v = _truncated_svd(np.moveaxis(full, 0, -1), r)
        filters = u.swapaxes(1, 2).reshape(inp.shape[base_axis] * r, *kernel)
        return filters, np.moveaxis(v, -1, 0).reshape(outmaps, -1, *[1] * len(kernel))

    u, v = _factors("UV", fix_parameters, factorize)
    y = F.depthwise_convolution(inp, u, None, base_axis, pad, stride, dilation, r)
    return F.convolution(y, v, layout.b(b_init, fix_parameters, with_bias), base_axis)


@parametric_function_api("cpd3_conv")
def cpd3_convolution(
    inp: Any,
    outmaps: int,
    kernel: Ints,
    r: int,
    pad: Any = None,
    stride: Any = None,
    dilation: Any = None,
    oik_init: Any = None,
    b_init: Any = None,
    base_axis: int = 1,
    fix_parameters: bool = False,
    rng: Any = None,
    with_bias: bool = True,
    max_iter: int = 500,
    stopping_criterion: float = 1e-05,
    lambda_reg: float = 0.0,
) -> Any:
    """Mix the channels into `r`, filter each of those, and mix them into `outmaps`."""
    layout = convolution_layout(inp, outmaps, kernel, 1, base_axis, rng)
    full = _full_weight(layout, oik_init, r).reshape(outmaps, inp.shape[base_axis], -1)

    def factorize() -> Any:
        o, i, k = _canonical_polyadic(full, r, max_iter, stopping_criterion, lambda_reg, rng)
        point = [1] * len(kernel)
        return i.T.reshape(r, -1, *point), o.reshape(-1, r, *point), k.T.reshape(r, *kernel)

    i, o, k = _factors("IOK", fix_parameters, factorize)
    y = F.convolution(inp, i, None, base_axis)
    y = F.depthwise_convolution(y, k, None, base_axis, pad, stride, dilation)
    return F.convolution(y, o, layout.b(b_init, fix_parameters, with_bias), base_axis)
