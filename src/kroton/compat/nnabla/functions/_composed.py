"""Functions that appear in the graph as several others."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._nd_array import NdArray
from .._variable import Variable
from ._activations import softmax
from ._arithmetic import maximum2, maximum_scalar, minimum2, minimum_scalar
from ._arrays import broadcast, concatenate, pad, reshape, transpose
from ._matrices import affine, batch_matmul
from ._reductions import norm
from ._selection import bool_fill
from ._stochastic import dropout as drop


def _bounded(x: Any, bound: Any, by_array: Any, by_scalar: Any) -> Any:
    if not (np.isscalar(bound) or isinstance(bound, Variable | NdArray)):
        raise TypeError(f"a bound must be a Variable, an NdArray or a scalar, not {bound!r}")
    return by_scalar(x, bound) if np.isscalar(bound) else by_array(x, bound)


def clip_by_value(x: Any, min: Any, max: Any) -> Any:
    return _bounded(_bounded(x, min, maximum2, maximum_scalar), max, minimum2, minimum_scalar)


def clip_by_norm(x: Any, clip_norm: Any, axis: Any = None) -> Any:
    """`x`, scaled down wherever its norm along `axis` is above `clip_norm`."""
    if np.isscalar(clip_norm) and not np.greater(clip_norm, 0):
        raise ValueError(f"clip_norm must be positive, not {clip_norm!r}")
    return x * clip_norm / _bounded(norm(x, 2.0, axis, True), clip_norm, maximum2, maximum_scalar)


def multi_head_attention(
    query: Any,
    key: Any,
    value: Any,
    num_heads: int,
    q_weight: Any,
    k_weight: Any,
    v_weight: Any,
    out_weight: Any,
    q_bias: Any = None,
    k_bias: Any = None,
    v_bias: Any = None,
    out_bias: Any = None,
    attn_bias_k: Any = None,
    attn_bias_v: Any = None,
    dropout: float = 0.0,
    additive_mask: Any = None,
    key_padding_mask: Any = None,
) -> tuple[Any, Any]:
    """Attend over sequences (time, batch, features). Give the result and the heads' weights."""
    length, batch, _ = query.shape
    q = affine(query, q_weight, q_bias, 2)
    k, v = affine(key, k_weight, k_bias, 2), affine(value, v_weight, v_bias, 2)
    if q.shape[2] != k.shape[2] or q.shape[2] % num_heads or v.shape[2] % num_heads:
        raise ValueError("queries and keys must be equally wide, and num_heads divide all widths")
    if attn_bias_k is not None:
        k, v = (
            concatenate(x, broadcast(reshape(bias, (1, 1, -1)), (1, *x.shape[1:])), axis=0)
            for x, bias in ((k, attn_bias_k), (v, attn_bias_v))
        )
        masks = additive_mask, key_padding_mask
        additive_mask, key_padding_mask = (m if m is None else pad(m, (0, 1)) for m in masks)
    q = q * (q.shape[2] // num_heads) ** -0.5
    q, k, v = (
        transpose(reshape(x, (x.shape[0], batch * num_heads, -1)), (1, 0, 2)) for x in (q, k, v)
    )
    scores = batch_matmul(q, k, transpose_b=True)
    if additive_mask is not None:
        scores = scores + reshape(additive_mask, (1, *additive_mask.shape))
    if key_padding_mask is not None:
        ignored = reshape(key_padding_mask, (batch, 1, k.shape[1]))
        masked = bool_fill(reshape(scores, (batch, -1, k.shape[1])), ignored, -np.inf)
        scores = reshape(masked, scores.shape)
    shares = drop(softmax(scores), dropout) if dropout > 0 else softmax(scores)
    joined = reshape(transpose(batch_matmul(shares, v), (1, 0, 2)), (length, batch, -1))
    return affine(joined, out_weight, out_bias, 2), shares
