"""The table of attention. A shape is (heads, time, features)."""

from functools import partial

import numpy as np

import kroton as kt
from support import Case, normal


def softmax(scores, visible):
    powers = np.exp(scores) * np.asarray(visible, bool)
    totals = powers.sum(-1, keepdims=True)
    return powers / np.where(totals, totals, 1)


def attention(q, k, v, visible=True, bias=0, scale=None):
    return softmax(q @ k.mT * (scale or q.shape[-1] ** -0.5) + bias, visible) @ v


def causal(q, k, v, visible=True, bias=0, offset=0):
    return attention(q, k, v, visible & np.tri(q.shape[-2], k.shape[-2], offset, bool), bias)


def longer(rng, shape, dtype):
    return normal(rng, (shape[0], shape[1] + 2, shape[2]), dtype)


def scores(rng, shape, dtype):
    return normal(rng, (shape[0], shape[1], shape[1]), dtype)


def flags(rng, shape, dtype):
    return scores(rng, shape, dtype) > 0


attend, THREE = kt.dot_product_attention, [normal] * 3
SHAPES = [(2, 3, 4), (1, 1, 1), (2, 0, 3), (3, 70, 17)]
CASES = [
    Case("attention", attend, attention, [normal, longer, longer]),
    Case("self_attention", lambda x: attend(x, x, x, causal=True), lambda x: causal(x, x, x)),
    Case(
        "later_queries",
        partial(attend, causal=True, offset=2),
        partial(causal, offset=2),
        [normal, longer, longer],
    ),
    Case(
        "masked_and_biased",
        lambda q, k, v, mask, bias: attend(q, k, v, mask=mask, bias=bias, causal=True),
        causal,
        [*THREE, flags, scores],
    ),
    Case(
        "padded_keys",
        lambda q, k, v: attend(q, k, v, mask=v[:, None, :, 0] > 0, bias=k[0, :, 0], scale=0.3),
        lambda q, k, v: attention(q, k, v, v[:, None, :, 0] > 0, k[0, :, 0], 0.3),
        THREE,
    ),
    Case(
        "shared_heads",
        lambda q, k, v: attend(q, k[0], v[0, :, ::2], scale=kt.cos(q[:, :, :1].sum())),
        lambda q, k, v: attention(q, k[0], v[0, :, ::2], scale=np.cos(q[:, :, :1].sum())),
        THREE,
    ),
]
