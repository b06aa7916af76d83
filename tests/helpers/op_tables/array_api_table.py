"""The table of the Array API's functions."""

import numpy as np

import kroton as kt
from support import Case, both, normal, same


def rounded(rng, shape, dtype):
    return np.round(2 * rng.normal(size=shape)).astype(dtype)


def inside(rng, shape, dtype):
    return rng.uniform(-0.9, 0.9, shape).astype(dtype)


def bits(rng, shape, dtype):
    return rng.integers(0, 9, shape)


CASES = [
    *(same(name, arguments=[inside]) for name in ("acos", "asin", "atan", "asinh", "atanh")),
    both("acosh", lambda m, x: m.acosh(2 + x), [inside]),
    same("atan2", arguments=[normal, normal]),
    same("positive"),
    same("nextafter", arguments=[normal, normal]),
    same("signbit", arguments=[rounded], differentiable=False),
    same("bitwise_invert", arguments=[bits], differentiable=False),
    same("bitwise_left_shift", arguments=[bits, bits], differentiable=False),
    same("bitwise_right_shift", arguments=[bits, bits], differentiable=False),
    same("cumulative_sum", axis=1, include_initial=True),
    same("cumulative_prod", axis=0, include_initial=True),
    both("cumulative_vector", lambda m, x: m.cumulative_sum(m.ravel(x))),
    same("var", axis=-1, correction=0.3),
    same("std", axis=-1, correction=1, keepdims=True),
    both("diff_ends", lambda m, x: m.diff(x, n=2, axis=1, prepend=0.5, append=x * x)),
    both("unstack", lambda m, x: m.unstack(m.stack([x, x * x], axis=1), axis=1)),
    same("vecdot", axis=-2, arguments=[normal, normal]),
    same("isin", arguments=[rounded, bits], differentiable=False),
    both("isin_not", lambda m, x: m.isin(x, 1, invert=True), [rounded], False),
    both(
        "sort_stable",
        lambda m, x: [m.sort(x, stable=False), m.argsort(x, stable=True)],
        differentiable=False,
    ),
    both("copies", lambda m, x: m.reshape(m.astype(x, m.float64, copy=False), (-1,), copy=True)),
    both("devices", lambda m, x: m.full_like(x, 2, device=x.device) * m.asarray(x, copy=False)),
    both(
        "broadcast_shapes",
        lambda m, x: m.broadcast_to(x, m.broadcast_shapes(x.shape, (2, 1, 1, 1), x.shape[1:])),
    ),
    Case(
        "empty",
        lambda x: [kt.empty_like(x), kt.empty(x.shape, dtype=x.dtype)],
        lambda a: [0 * a] * 2,
        differentiable=False,
    ),
    Case("unique_values", kt.unique_values, np.unique),
]
