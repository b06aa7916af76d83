"""The table of maxout and its kin."""

import numpy as np

from kroton.ops.choice import chosen
from kroton.tensor import competition
from support import Case, normal, uniform


def tied_max_pool(x):
    windows, axes = competition.pooling_windows(x, (2,), None, 0, ragged=True, fill=-np.inf)
    return chosen(windows, axes, windows.max(axes))


def response_norm(size, blocked):
    def by_numpy(x):
        y = np.empty_like(x)
        for c in range(x.shape[1]):
            first = c // size * size if blocked else c - size // 2
            y[:, c] = x[:, c] / (2 + 0.5 * (x[:, max(first, 0) : first + size] ** 2).sum(1)) ** 0.75
        return y

    def op(x):
        return competition.local_response_norm(x, size, 0.5, 0.75, 2, blocked=blocked)

    return Case(f"response_norm-{size}-{blocked}", op, by_numpy)


def pairs(x):
    return x.reshape(len(x), -1, 2)


def detectors(x):
    weights = np.exp(pairs(x) + 0.5)
    return (weights / (1 + weights.sum(-1, keepdims=True))).reshape(x.shape)


CASES = [
    response_norm(4, False),
    response_norm(3, True),
    Case(
        "weighted_pool",
        lambda x: competition.weighted_pool(x, (2,)),
        lambda x: pairs(x * x).sum(-1) / pairs(x).sum(-1),
        [uniform(0.5, 2)],
    ),
    Case(
        "tied_max_pool",
        tied_max_pool,
        lambda x: pairs(x).max(-1),
    ),
    Case("detectors", lambda x: competition.probabilistic_max_pool(x, (2,), 0.5)[1], detectors),
    Case(
        "pooling_units",
        lambda x: competition.probabilistic_max_pool(x, (2,), 0.5)[0],
        lambda x: pairs(detectors(x)).sum(-1),
        [normal],
    ),
]
