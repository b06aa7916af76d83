"""Lazy choices between nested tuples, lists and dicts."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from kroton.core.op import as_tensor
from kroton.core.trees import flatten, map_leaves
from kroton.core.variable import Variable, users_line
from kroton.errors import ArgumentError, GraphTypeError
from kroton.ops.branch import IfElse, as_condition
from kroton.ops.promotion import promote


def _chosen(condition: Variable, then: Any, otherwise: Any, path: str) -> Variable | None:
    if then is None and otherwise is None:
        return None
    problem = (
        f"the branches give {then!r} and {otherwise!r}{path and f' at {path}'}; "
        f"they need one nesting, dtype and rank.\n  built at {users_line()}"
    )
    if then is None or otherwise is None or not flatten(otherwise).structure.is_leaf:
        raise GraphTypeError(problem)
    sides = [x if type(x) in (int, float, complex) else as_tensor(x) for x in (then, otherwise)]
    strong = {x.dtype for x in sides if isinstance(x, Variable) and not x.weak}
    a, b = promote(sides)
    if not strong <= {a.dtype} or a.ndim != b.ndim:
        raise GraphTypeError(problem)
    return IfElse()(a, b, condition)


def ifelse(pred: Any, a: Any, b: Any) -> Any:
    """`a` if the scalar `pred` is true (or not zero), and else `b`. The other is not computed.

    `a` and `b` are nested alike, and their leaves agree in dtype and rank, but not always in size.
    A Python number takes the dtype of the other side. Derivatives are as lazy: an error or a NaN on
    the side that is not taken never shows. To choose element by element, use `where`.

    >>> x = kt.vector("x")
    >>> first = kt.ifelse(x.shape[0] > 0, x[0], -1)
    >>> float(first.eval({x: [7, 8]})), float(first.eval({x: []}))
    (7.0, -1.0)
    """
    condition = as_condition(pred)
    leaves, structure = flatten(a)
    try:
        others = structure.leaves_of(b, "the second branch")
    except ArgumentError as error:
        raise ArgumentError(f"{error}.\n  built at {users_line()}") from None
    triples = zip(leaves, others, structure.paths(), strict=True)
    return structure.rebuild([_chosen(condition, *triple) for triple in triples])


def cond(
    pred: Any, true_fun: Callable[..., Any], false_fun: Callable[..., Any], *operands: Any
) -> Any:
    """`ifelse(pred, true_fun(*operands), false_fun(*operands))`.

    Both functions are called to build the graph, and only one's result is computed.

    >>> x = kt.scalar("x")
    >>> y = kt.cond(x > 0, kt.sqrt, lambda x: -x, x)
    >>> float(kt.grad(y, x).eval({x: -4}))
    -1.0
    """
    operands = map_leaves(lambda x: as_tensor(x) if isinstance(x, np.ndarray) else x, operands)
    sides = true_fun(*operands), false_fun(*operands)
    return ifelse(pred, *sides)
