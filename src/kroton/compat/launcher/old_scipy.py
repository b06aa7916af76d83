"""What SciPy has removed or changed."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from kroton.compat.launcher.eras import caller_is_python2
from kroton.compat.launcher.shims import resolve


def itemfreq(a: Any) -> np.ndarray:
    return np.array(np.unique(a, return_counts=True)).T


def linear_assignment(costs: Any) -> np.ndarray:
    return np.transpose(resolve("scipy.optimize:linear_sum_assignment")(costs))


def repair_sparse(sparse: Any) -> None:
    if not hasattr(sparse.spmatrix, "A"):
        sparse.spmatrix.A = property(lambda matrix: matrix.toarray())


def repair_operators(linalg: Any) -> None:
    """An operator's dtype was found by giving it a vector of floats, which is now one of int8."""
    custom: Any = type(linalg.LinearOperator((1, 1), matvec=np.asarray, dtype=float))
    initialize = custom.__init__

    @functools.wraps(initialize)
    def probing(self: Any, shape: Any, matvec: Any, *args: Any, **options: Any) -> None:
        if len(args) < 3 and options.get("dtype") is None and caller_is_python2("scipy"):
            options["dtype"] = np.asarray(matvec(np.zeros(shape[-1]))).dtype
        initialize(self, shape, matvec, *args, **options)

    custom.__init__ = probing


def repair_mode(stats: Any) -> None:
    """`mode` kept the axis that it reduced."""
    mode = stats.mode

    @functools.wraps(mode)
    def keeping_axis(*args: Any, **options: Any) -> Any:
        if len(args) < 4 and "keepdims" not in options and caller_is_python2("scipy"):
            options["keepdims"] = True
        return mode(*args, **options)

    stats.mode = keeping_axis
