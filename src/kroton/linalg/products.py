"""Products, powers and diagonals, under the names that the Array API has in `linalg`."""

from __future__ import annotations

from typing import Any

import kroton.tensor as kt
from kroton.core.op import as_tensor
from kroton.core.variable import Variable
from kroton.errors import ShapeError
from kroton.linalg.functions import inv, solve
from kroton.ops.extents import extents, product
from kroton.ops.views import pad_rank, sizes_agree
from kroton.tensor.arguments import axis_list, known_integer


def diagonal(x: Any, *, offset: Any = 0) -> Variable:
    """A diagonal of each matrix.

    >>> kt.linalg.diagonal([[[1, 2], [3, 4]]]).eval()
    array([[1, 4]])
    """
    return kt.diagonal(x, offset, -2, -1)


def trace(x: Any, *, offset: Any = 0, dtype: Any = None) -> Variable:
    """The sum along a diagonal of each matrix.

    >>> kt.linalg.trace([[[1, 2], [3, 4]]]).eval()
    array([5])
    """
    return kt.sum(diagonal(x, offset=offset), -1, dtype)


def cross(a: Any, b: Any, *, axis: int = -1) -> Variable:
    """The cross products of the vectors of three elements along `axis`.

    >>> kt.linalg.cross([1, 0, 0], [0, 1, 0]).eval()
    array([0, 0, 1])
    """
    check = sizes_agree("take a cross product of", "a vector has {} elements, not {}")
    a, b = (check(x, x.shape[-1], 3) for x in (kt.moveaxis(a, axis, -1), kt.moveaxis(b, axis, -1)))
    parts = [a[..., i] * b[..., j] - a[..., j] * b[..., i] for i, j in ((1, 2), (2, 0), (0, 1))]
    return kt.stack(parts, axis)


def kron(a: Any, b: Any) -> Variable:
    """The Kronecker product: a block `a[i, j] * b` for each element of `a`.

    >>> kt.linalg.kron([1, 10], [1, 2]).eval()
    array([ 1,  2, 10, 20])
    """
    a, b = as_tensor(a), as_tensor(b)
    a, b = pad_rank(a, b.ndim), pad_rank(b, a.ndim)
    odd, even = range(1, 2 * a.ndim, 2), range(0, 2 * a.ndim, 2)
    sizes = [m * n for m, n in zip(extents(a), extents(b), strict=True)]
    return kt.reshape(kt.expand_dims(a, odd) * kt.expand_dims(b, even), sizes)


def matrix_power(a: Any, n: int) -> Variable:
    """The product of `n` copies of a square matrix, or if `n` is negative of its inverse.

    >>> kt.linalg.matrix_power([[1, 1], [1, 0]], 5).eval().tolist()
    [[8, 5], [5, 3]]
    """
    a, n = as_tensor(a), known_integer(n, "the power")
    if a.ndim < 2:
        raise ShapeError(f"cannot take a power of {a!r}: a matrix needs two axes")
    check = sizes_agree("take a power of", "the matrix is {} by {}, not square")
    a = check(a, *extents(a, (-2, -1)))
    if n == 0:
        return kt.zeros_like(a) + kt.eye(a.shape[-1], dtype=a.dtype)
    result = a = a if n > 0 else inv(a)
    for digit in f"{abs(n):b}"[1:]:
        result = result @ result @ a if digit == "1" else result @ result
    return result


def tensorinv(a: Any, ind: int = 2) -> Variable:
    """The inverse of `a` as a map from its axes after the first `ind` to those.

    >>> kt.linalg.tensorinv(np.eye(6).reshape(2, 3, 6)).eval().shape
    (6, 2, 3)
    """
    a = as_tensor(a)
    if not 0 < ind <= a.ndim:
        raise ShapeError(f"ind must count some of the axes of {a!r}, and is {ind}")
    first, last = extents(a)[:ind], extents(a)[ind:]
    return kt.reshape(inv(kt.reshape(a, [product(first), product(last)])), [*last, *first])


def tensorsolve(a: Any, b: Any, axes: Any = None) -> Variable:
    """The `x` for which `tensordot(a, x, x.ndim)` is `b`, once `axes` of `a` are moved last.

    >>> kt.linalg.tensorsolve(np.eye(2).reshape(2, 1, 2), [3.0, 4.0]).eval()
    array([[3., 4.]])
    """
    a, b = as_tensor(a), as_tensor(b)
    if axes is not None:
        moved = axis_list(axes, a.ndim)
        a = kt.moveaxis(a, moved, range(-len(moved), 0))
    first, last = extents(a)[: b.ndim], extents(a)[b.ndim :]
    return kt.reshape(solve(kt.reshape(a, [product(first), product(last)]), kt.ravel(b)), last)
