"""A function of scalars as an elementwise function of tensors that broadcast."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from kroton.core.op import as_tensor
from kroton.core.variable import Variable
from kroton.errors import ArgumentError
from kroton.transforms.control.mapping import vmap


def _over_axes(function: Callable[..., Any], *operands: Any) -> Any:
    ranks = [x.ndim if isinstance(x, Variable) else 0 for x in operands]
    if not any(ranks):
        return function(*operands)
    rows, axes = list(operands), [0 if rank == max(ranks) else None for rank in ranks]
    for i, x in enumerate(operands):
        if axes[i] == 0 and x.broadcastable[0]:
            rows[i], axes[i] = x[0], None
    each = functools.partial(_over_axes, function)
    return vmap(each, tuple(axes), axis_size=None if 0 in axes else 1)(*rows)


def vectorize(function: Callable[..., Any]) -> Callable[..., Any]:
    """Turn a function of scalars into an elementwise function, whose arguments broadcast.

    `function` may use `cond`, `while_loop`, `grad` and `custom_vjp` on its one element, and may
    give several results. Keyword arguments are passed on as they are. Arithmetic and `where` fuse
    with their neighbours, as they do in any function.

    >>> @kt.vectorize
    ... def gcd(a, b):
    ...     return kt.while_loop(lambda p: p[1] != 0, lambda p: (p[1], p[0] % p[1]), (a, b))[0]
    >>> gcd([[12], [35]], [8, 21]).eval().tolist()
    [[4, 3], [1, 7]]
    """
    if not callable(function):
        raise ArgumentError(f"vectorize takes a function of scalars, not {function!r}")

    @functools.wraps(function, updated=())
    def elementwise(*args: Any, **options: Any) -> Any:
        # A Python number stays one, so that it widens no float.
        operands = (x if isinstance(x, int | float | complex) else as_tensor(x) for x in args)
        return _over_axes(functools.partial(function, **options), *operands)

    return elementwise
