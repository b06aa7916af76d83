"""Matrix products, and every other sum of products, in terms of them."""

from __future__ import annotations

import functools
import re
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

from kroton.core.op import as_tensor
from kroton.core.variable import Variable
from kroton.errors import GraphTypeError, ShapeError
from kroton.ops.contraction import MatMul
from kroton.ops.einsum import Einsum, Labels, Term, contract
from kroton.ops.functions import conjugated
from kroton.ops.promotion import cast, promote
from kroton.ops.quantized import quantized_matrix, times_transpose
from kroton.ops.views import Dim, pad_rank, restore_axes, shuffle, sizes_agree
from kroton.tensor.arguments import axis_list, known_integer
from kroton.tensor.shapes import concatenate, flatten, moveaxis, squeeze
from kroton.tensor.structure import diagonal


def _paired(a: Variable, b: Variable, pairs: dict[int, int], batch: int = 0) -> Variable:
    """Sum over pairs of axes, given from `b` to `a`. The first `batch` axes are shared."""
    pairs = {**{axis: axis for axis in range(batch)}, **pairs}
    second = [pairs.get(axis, a.ndim + axis) for axis in range(b.ndim)]
    return contract(Term(a, range(a.ndim)), Term(b, second), range(batch)).x


def dot(a: Any, b: Any) -> Variable:
    """NumPy's `dot`: sum over the last axis of `a` and the last but one, or only, axis of `b`."""
    a, b = promote([a, b])
    if not a.ndim or not b.ndim:
        return a * b
    if (matrix := quantized_matrix(b, transpose=True)) is not None:
        return times_transpose(a, matrix)
    return _paired(a, b, {max(b.ndim - 2, 0): a.ndim - 1})


def matmul(a: Any, b: Any) -> Variable:
    """`a @ b`: the product of vectors, matrices, or stacks of matrices that broadcast together.

    >>> (kt.ones((2, 3)) @ kt.ones(3)).eval()
    array([3., 3.], dtype=float32)
    """
    a, b = promote([a, b])
    if not a.ndim or not b.ndim:
        raise GraphTypeError(f"cannot multiply the matrices {a!r} and {b!r}: use * for a scalar")
    if a.ndim == 1 or b.ndim <= 2:
        return dot(a, b)
    return MatMul()(pad_rank(a, b.ndim), pad_rank(b, a.ndim))


def tensordot(a: Any, b: Any, axes: Any = 2, *, batch: int = 0) -> Variable:
    """Sum over the last `axes` axes of `a` and the first of `b`, or over two lists of axes.

    The first `batch` axes of both are matched, and neither summed over nor counted in a number.
    """
    a, b = promote([a, b])
    if not isinstance(axes, Sequence):
        count = known_integer(axes, "the number of axes to sum over")
        if not 0 <= count <= min(a.ndim, b.ndim) - batch:
            raise ShapeError(f"cannot sum over {count} axes of {a!r} and {b!r}")
        axes = range(a.ndim - count, a.ndim), range(batch, batch + count)
    if len(axes) != 2:
        raise ShapeError(f"axes must be a number, or the axes of both tensors, not {axes}")
    first, second = axis_list(axes[0], a.ndim), axis_list(axes[1], b.ndim)
    if len(first) != len(second) or min([a.ndim, b.ndim, *first, *second]) < batch:
        raise ShapeError(f"cannot pair the axes {axes[0]} of {a!r} with {axes[1]} of {b!r}")
    return _paired(a, b, dict(zip(second, first, strict=True)), batch)


def batched_dot(a: Any, b: Any) -> Variable:
    """`dot(a[i], b[i])` for every `i`, stacked."""
    a, b = promote([a, b])
    if not a.ndim or not b.ndim:
        raise GraphTypeError(f"{a!r} and {b!r} do not both have a batch axis")
    return _paired(a, b, {} if 1 in (a.ndim, b.ndim) else {max(b.ndim - 2, 1): a.ndim - 1}, 1)


def vecdot(a: Any, b: Any, *, axis: int = -1) -> Variable:
    """The inner products of the vectors along `axis`. Those of `a` are conjugated.

    >>> kt.vecdot([[1, 2], [3, 4]], [10, 1]).eval()
    array([12, 34])
    """
    a, b = moveaxis(a, axis, -1), moveaxis(b, axis, -1)
    return (conjugated(a)[..., None, :] @ b[..., None])[..., 0, 0]


def outer(a: Any, b: Any) -> Variable:
    """The matrix of products of every element of `a` with every element of `b`."""
    return restore_axes(flatten(a), [1]) * flatten(b)


def cov(
    m: Any, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: int | None = None
) -> Variable:
    """The covariances of the rows of `m` and `y`; without `rowvar`, of their columns.

    >>> kt.cov([[0, 1, 2], [4, 2, 0]]).eval()
    array([[ 1., -2.],
           [-2.,  4.]], dtype=float32)
    """
    parts = promote([as_tensor(x) for x in (m, y) if x is not None], "quotient")
    if any(x.ndim > 2 for x in parts):
        raise ShapeError(f"cov takes vectors or matrices, not {', '.join(map(repr, parts))}")
    rows = concatenate([pad_rank(x if rowvar else x.T, 2) for x in parts])
    centred = rows - rows.mean(1, keepdims=True)
    count = rows.shape[1] - (int(not bias) if ddof is None else ddof)
    return squeeze(centred @ conjugated(centred).T / cast(count, rows.dtype))


_TERM = r"[a-zA-Z]*(?:\.\.\.)?[a-zA-Z]*"


def _spelled_out(term: str, spare: int) -> list[Hashable]:
    """Letters label themselves. Negative numbers label the axes of an ellipsis, from its end."""
    head, ellipsis, tail = term.partition("...")
    return [*head, *range(-spare if ellipsis else 0, 0), *tail]


def _parse(subscripts: str, operands: Sequence[Variable]) -> tuple[list[Term], Labels]:
    text = subscripts.replace(" ", "")
    if not re.fullmatch(f"{_TERM}(,{_TERM})*(->{_TERM})?", text):
        raise ShapeError(f'{subscripts!r} are not subscripts for einsum; try "ij,jk->ik"')
    left, arrow, right = text.partition("->")
    written = left.split(",")
    if len(written) != len(operands):
        raise ShapeError(f"{subscripts!r} names {len(written)} operands, not {len(operands)}")
    terms, widest = [], 0
    for term, x in zip(written, operands, strict=True):
        spare = x.ndim - len(term.replace("...", ""))
        if spare < 0 or (spare and "..." not in term):
            raise ShapeError(f"{term!r} in {subscripts!r} does not fit the axes of {x!r}")
        terms.append(Term(x, _spelled_out(term, spare)))
        widest = max(widest, spare)
    uses = Counter(filter(str.isalpha, left))
    if not arrow:
        right = "..." + "".join(sorted(letter for letter, count in uses.items() if count == 1))
    letters = right.replace("...", "")
    if len(set(letters)) < len(letters) or not set(letters) <= set(uses):
        raise ShapeError(f"the result in {subscripts!r} repeats a letter, or has a new one")
    if widest and "..." not in right:
        raise ShapeError(f"the result in {subscripts!r} needs an ellipsis too")
    return terms, _spelled_out(right, widest)


def _simplified(term: Term) -> Term:
    """Take diagonals, so that no label repeats, and drop the axes that broadcast."""
    x, labels = term.x, list(term.labels)
    while repeated := [label for label in labels if labels.count(label) > 1]:
        i = labels.index(repeated[0])
        j = labels.index(repeated[0], i + 1)
        check = sizes_agree("take a diagonal of", f"the axes {repeated[0]!r} are {{}} and {{}}")
        x = diagonal(check(x, Dim(i)(x), Dim(j)(x)), 0, i, j)
        labels = [*(label for a, label in enumerate(labels) if a not in (i, j)), repeated[0]]
    fixed = [axis for axis in range(x.ndim) if not x.broadcastable[axis]]
    return Term(shuffle(x, fixed), [labels[axis] for axis in fixed])


def einsum(subscripts: str, *operands: Any) -> Variable:
    """A sum of products in Einstein's notation, as in NumPy.

    Operands are combined two at a time, in an order that is chosen for their sizes in the call.

    >>> kt.einsum("ii->i", [[1, 2], [3, 4]]).eval()
    array([1, 4])
    """
    if not isinstance(subscripts, str) or not operands:
        raise GraphTypeError("einsum takes a string of subscripts, then at least one tensor")
    parsed, result = _parse(subscripts, promote([as_tensor(x) for x in operands]))
    terms = [_simplified(term) for term in parsed]

    def needed(without: int) -> set[Hashable]:
        others = (term.labels for i, term in enumerate(terms) if i != without)
        return set(result).union(*others)

    terms = [term.keeping(needed(i)) for i, term in enumerate(terms)]
    if len(terms) < 3:
        return functools.reduce(functools.partial(contract, kept=result), terms).arranged(result)
    found = [label for label in result if any(label in term.labels for term in terms)]
    numbers: dict[Hashable, int] = {}
    axes = (*(term.labels for term in terms), found)
    numbered = tuple(tuple(numbers.setdefault(n, len(numbers)) for n in labels) for labels in axes)
    total = Einsum(numbered, omitted=len(terms))(*(term.x for term in terms))
    return Term(total, found).arranged(result)
