"""The table of reductions."""

from functools import partial

import numpy as np
from scipy import special

import kroton as kt
from support import Case, both, same

SHAPES = [(3, 2, 17), (0, 3, 2), (1, 1, 1)]


def over_several_axes(name, differentiable=True):
    def everything(m, x):
        reduce = getattr(m, name)
        return [reduce(x, 1), reduce(x, axis=-1, keepdims=True), reduce(x, (1, 2))]

    return both(name, everything, differentiable=differentiable)


def from_scipy(name, **options):
    op, oracle = (partial(getattr(m, name), **options) for m in (kt, special))
    return Case(f"{name}-{options['axis']}", op, oracle)


CASES = [
    *map(over_several_axes, ["sum", "prod", "mean", "var", "max", "min", "ptp"]),
    *(over_several_axes(name, False) for name in ("all", "any", "count_nonzero")),
    same("sum"),
    same("sum", 0),
    same("prod", (0, 2), keepdims=True),
    same("sum", ()),
    same("std", (1, 2)),
    same("argmax", 1, differentiable=False),
    same("argmin", -1, keepdims=True, differentiable=False),
    same("cumsum"),
    same("cumsum", 0),
    same("cumprod", -1),
    same("diff", 2),
    same("diff", 1, 0),
    same("sort"),
    same("sort", None),
    same("argsort", 0, differentiable=False),
    *(
        Case(f"norm-{p}", partial(kt.norm, ord=p, axis=2), partial(np.linalg.norm, ord=p, axis=2))
        for p in (0, 1, 2, 3, np.inf, -np.inf)
    ),
    from_scipy("logsumexp", axis=-1),
    from_scipy("logsumexp", axis=1, keepdims=True),
    from_scipy("softmax", axis=-1),
    from_scipy("softmax", axis=1),
    from_scipy("log_softmax", axis=(1, 2)),
]
