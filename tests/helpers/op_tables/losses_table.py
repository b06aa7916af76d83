"""The table of losses."""

from functools import partial

import numpy as np
from scipy import special

import kroton as kt
from support import Case, normal, uniform


def distributions(rng, shape, dtype):
    return special.softmax(normal(rng, shape, dtype), -1)


def labels(rng, shape, dtype):
    return rng.integers(shape[-1], size=shape[:-1])


def flags(rng, shape, dtype):
    return rng.random(shape[:-1]) < 0.5


def smoothed(x, p):
    return -((0.75 * p + 0.25 / x.shape[-1]) * special.log_softmax(x, -1)).sum(-1)


def contrastive(a, b, same):
    distance = np.linalg.norm(a - b, axis=-1)
    return np.where(same, distance, np.maximum(6 - distance, 0)) ** 2


WIDE = [uniform(-5, 5)]
CASES = [
    Case("mish", kt.mish, lambda x: x * np.tanh(np.logaddexp(0, x)), WIDE),
    Case("hard_swish", kt.hard_swish, lambda x: x * np.clip(x + 3, 0, 6) / 6, WIDE),
    Case(
        "gelu_tanh",
        partial(kt.gelu, approximate=True),
        lambda x: x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))),
        WIDE,
    ),
    Case("glu", partial(kt.glu, axis=0), lambda x: x[:2] * special.expit(x[2:])),
    Case("rms_norm", kt.rms_norm, lambda x: x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6)),
    Case("soft", partial(kt.cross_entropy, smoothing=0.25), smoothed, [normal, distributions]),
    Case(
        "labels",
        partial(kt.cross_entropy, smoothing=0.25),
        lambda x, y: smoothed(x, np.eye(x.shape[-1], dtype=x.dtype)[y]),
        [normal, labels],
    ),
    Case(
        "kl_divergence",
        kt.kl_divergence,
        lambda x, p: special.rel_entr(p, special.softmax(x, -1)).sum(-1),
        [normal, distributions],
    ),
    Case(
        "normal_kl_divergence",
        kt.normal_kl_divergence,
        lambda m, v: (m * m + np.exp(v) - 1 - v) / 2,
        [normal, normal],
    ),
    Case(
        "contrastive", partial(kt.contrastive_loss, margin=6), contrastive, [normal, normal, flags]
    ),
]
