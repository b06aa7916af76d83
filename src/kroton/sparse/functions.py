"""The public functions of sparse matrices."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import kroton.tensor as kt
from kroton.core.dtypes import DISCRETE, INTEGERS, dtype_name
from kroton.core.op import as_tensor
from kroton.core.variable import Variable
from kroton.errors import GraphTypeError
from kroton.ops.promotion import promote
from kroton.ops.views import pad_rank, sizes_agree
from kroton.sparse import operations as ops
from kroton.sparse.types import as_either, as_sparse, issparse
from kroton.tensor.arguments import as_axes, as_axis, as_shape, as_vector


def _positions(x: Any, what: str = "an index") -> Variable:
    x = as_vector(x, what)
    if x.dtype not in INTEGERS and x.static_shape != (0,):
        raise GraphTypeError(f"{what} must hold integers, not {x!r}")
    return kt.astype(x, "int64")


def _matrix(x: Any) -> Variable:
    x = as_tensor(x)
    if x.ndim > 2:
        raise GraphTypeError(f"a sparse matrix has two axes, so it cannot go with {x!r}")
    return pad_rank(x, 2)


def _agreeing(x: Variable, size: Any, other: Any, action: str) -> Variable:
    return sizes_agree(action, "an axis is {} in one operand and {} in the other")(x, size, other)


def from_dense(x: Any, format: str = "csr") -> Variable:
    """The elements of `x` that are not zero. A vector becomes a row.

    >>> kt.sparse.from_dense([[0, 4], [0, 0]]).eval().nnz
    1
    """
    x = _matrix(x)
    return ops.Convert(format, x.dtype)(x)


def to_dense(x: Any, *, structured: bool = False) -> Variable:
    """A tensor with the elements of `x`. For `structured`, see `matmul`."""
    return ops.ToDense(structured)(as_sparse(x))


def from_entries(values: Any, rows: Any, columns: Any, shape: Any, format: str = "csr") -> Variable:
    """The matrix with these values at these positions. Values at one position are summed.

    >>> kt.sparse.from_entries([1, 2, 3], [0, 1, 1], [1, 0, 0], (2, 2)).eval().toarray()
    array([[0, 1],
           [5, 0]])
    """
    at = _positions(rows, "rows"), _positions(columns, "columns")
    return ops.FromEntries(format)(as_vector(values, "values"), *at, kt.stack(as_shape(shape, 2)))


def entries(x: Any) -> tuple[Variable, Variable, Variable]:
    """The values, rows and columns of what `x` stores, with one entry for each position.

    >>> [part.eval().tolist() for part in kt.sparse.entries(kt.sparse.from_dense([[0, 4]]))]
    [[4], [0], [1]]
    """
    return tuple(ops.Entries()(as_sparse(x)))


def from_compressed(
    data: Any, indices: Any, indptr: Any, shape: Any, format: str = "csr"
) -> Variable:
    """The matrix that stores these three vectors, which mean what they do in SciPy.

    >>> kt.sparse.from_compressed([4], [1], [0, 1], (1, 2)).eval().toarray()
    array([[0, 4]])
    """
    at = _positions(indices, "indices"), _positions(indptr, "indptr")
    return ops.FromCompressed(format)(as_vector(data, "data"), *at, kt.stack(as_shape(shape, 2)))


def compressed(x: Any) -> tuple[Variable, Variable, Variable]:
    """The `data`, `indices` and `indptr` of `x`, as they are stored."""
    return tuple(ops.Compressed()(as_sparse(x)))


def shape(x: Any) -> Variable:
    return ops.Shape()(as_sparse(x))


def astype(x: Any, dtype: Any = None, *, format: str | None = None) -> Variable:
    """`x` with another dtype, another format, or both."""
    x = as_sparse(x)
    return ops.Convert(format or x.type.format, dtype_name(dtype or x.dtype))(x)


def eliminate_zeros(x: Any) -> Variable:
    """`x` with its entries in order, and none of them zero."""
    x = as_sparse(x)
    return ops.Convert(x.type.format, x.dtype, prune=True)(x)


def map_values(function: Callable[[Variable], Any], x: Any) -> Variable:
    """Apply an elementwise `function` to what `x` stores. All other elements stay zero.

    >>> kt.sparse.map_values(lambda v: v + 1, kt.sparse.from_dense([[0, 4]])).eval().toarray()
    array([[0, 5]])
    """
    x = as_sparse(x)
    values, rows, columns = entries(x)
    return from_entries(function(values), rows, columns, shape(x), x.type.format)


def transpose(x: Any) -> Variable:
    """The transpose, which has the other format."""
    return ops.Transpose()(as_sparse(x))


def add(a: Any, b: Any) -> Variable:
    """`a + b`, which is sparse if both are."""
    if issparse(a) and issparse(b):
        return ops.Add()(as_sparse(a), as_sparse(b))
    a, b = (a, b) if issparse(a) else (b, a)
    return to_dense(a) + b


def multiply(a: Any, b: Any) -> Variable:
    """`a * b` elementwise, which is sparse. A dense operand broadcasts.

    >>> kt.sparse.multiply(kt.sparse.diag([1, 2]), [10, 100]).eval().data.tolist()
    [10, 200]
    """
    a, b = (as_sparse(a), b) if issparse(a) else (as_sparse(b), a)
    if issparse(b):
        return ops.Multiply()(a, as_sparse(b))
    b = _matrix(promote([kt.zeros((), a.dtype), b])[1])
    for axis in (0, 1):
        if not b.broadcastable[axis]:
            b = _agreeing(b, b.shape[axis], shape(a)[axis], "multiply a sparse matrix by")
    return ops.Multiply()(a, b)


def negative(x: Any) -> Variable:
    """`-x`, which stores the same entries."""
    x = as_sparse(x)
    return multiply(x, -kt.ones((), x.dtype))


def subtract(a: Any, b: Any) -> Variable:
    """`a - b`, which is sparse if both are."""
    return add(a, negative(b) if issparse(b) else -b if type(b) in (int, float) else -as_tensor(b))


def matmul(a: Any, b: Any, *, structured: bool = False) -> Variable:
    """`a @ b`, which is sparse if both are. A dense operand may be a vector.

    The gradient for a sparse operand is dense in general. With `structured`, the first sparse
    operand gets one only where it stores an entry, which is as sparse as it is and costs far less.

    >>> x = kt.sparse.matrix("x")
    >>> slope = kt.grad(kt.sparse.matmul(x, [3.0, 4.0], structured=True).sum(), x)
    >>> slope.eval({x: np.eye(2, dtype="float32")}).toarray()
    array([[3., 0.],
           [0., 4.]], dtype=float32)
    """
    a, b = as_either(a), as_either(b)
    if not (issparse(a) or issparse(b)) or not {a.ndim, b.ndim} <= {1, 2}:
        raise GraphTypeError(
            f"cannot multiply {a!r} and {b!r}: one must be sparse, and the other a matrix or vector"
        )
    if a.ndim == 1:
        return matmul(a[None], b, structured=structured)[0]
    if b.ndim == 1:
        return matmul(a, b[:, None], structured=structured)[:, 0]
    return ops.Product(int(not issparse(a)) if structured else None)(a, b)


def sampled_matmul(a: Any, b: Any, pattern: Any) -> Variable:
    """`pattern * (a @ b)` for dense `a` and `b`, computed only where `pattern` stores an entry.

    >>> kt.sparse.sampled_matmul([[1], [2]], [[3, 4]], kt.sparse.diag([1, 2])).eval().data.tolist()
    [3, 16]
    """
    a, b, pattern = as_tensor(a), as_tensor(b), as_sparse(pattern)
    if (a.ndim, b.ndim) != (2, 2):
        raise GraphTypeError(f"expected two matrices, not {a!r} and {b!r}")
    sizes, action = shape(pattern), "sample a product of"
    a = _agreeing(_agreeing(a, a.shape[0], sizes[0], action), a.shape[1], b.shape[0], action)
    b = _agreeing(b, b.shape[1], sizes[1], action)
    _, rows, columns = entries(pattern)
    return map_values(lambda values: values * ops.sampled(a, b, rows, columns), pattern)


def sum(x: Any, axis: Any = None, *, structured: bool = False) -> Variable:
    """The dense sum along `axis`, or of everything. For `structured`, see `matmul`.

    >>> kt.sparse.sum(kt.sparse.diag([1, 2]), 0).eval()
    array([1, 2])
    """
    x, axes = as_sparse(x), as_axes(axis, 2)
    if not axes:
        return to_dense(x, structured=structured)
    if x.dtype in DISCRETE:
        x = astype(x, kt.sum(kt.zeros((), x.dtype)).dtype)
    return kt.sum(ops.summed(x, axes[0], structured), axes)


def concatenate(blocks: Sequence[Any], axis: int = 0, *, format: str | None = None) -> Variable:
    """Sparse matrices joined along `axis`, in `format` or else in that of the first.

    >>> kt.sparse.concatenate([kt.sparse.diag([1, 2])] * 2).eval().shape
    (4, 2)
    """
    parts = [as_sparse(block) for block in blocks]
    if not parts:
        raise GraphTypeError("cannot join an empty list of matrices")
    return ops.Stack(as_axis(axis, 2), format or parts[0].type.format)(*parts)


def diagonal(x: Any) -> Variable:
    """The main diagonal, as a dense vector."""
    at = kt.arange(kt.min(shape(x)))
    return ops.Lookup()(as_sparse(x), at, at)


def diag(values: Any, format: str = "csr") -> Variable:
    """The square matrix that has `values` on its diagonal.

    >>> kt.sparse.to_dense(kt.sparse.diag([1, 2])).eval().tolist()
    [[1, 0], [0, 2]]
    """
    count = as_vector(values, "a diagonal").shape[0]
    return from_entries(values, kt.arange(count), kt.arange(count), (count, count), format)


def getitem(x: Variable, key: Any) -> Variable:
    """Two numbers or two vectors pick dense elements. Anything else gives a sparse matrix."""
    keys = key if isinstance(key, tuple) else (key,)
    if len(keys) > 2:
        raise GraphTypeError(f"a sparse matrix has two axes, so it cannot take the index {key}")
    if len(keys) == 2 and not any(isinstance(part, slice) for part in keys):
        rows, columns = kt.broadcast_arrays(*keys)
        picked = ops.Lookup()(x, _positions(rows.ravel()), _positions(columns.ravel()))
        return kt.reshape(picked, rows.shape) if rows.ndim else picked[0]
    sizes = shape(x)
    for axis, part in enumerate(keys):
        if not isinstance(part, slice):
            x = ops.Take(axis)(x, _positions(pad_rank(as_tensor(part), 1)))
        elif any(bound is not None for bound in (part.start, part.stop, part.step)):
            x = ops.Take(axis)(x, kt.arange(sizes[axis])[part])
    return x
