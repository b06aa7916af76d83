"""Matrix products, and every other sum of products, in terms of them."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Collection, Hashable, Sequence
from typing import Any, NamedTuple

from kroton.core.op import as_tensor
from kroton.core.variable import Variable
from kroton.errors import GraphTypeError, ShapeError
from kroton.ops.broadcast import Sum
from kroton.ops.contraction import MatMul
from kroton.ops.extents import extents, product
from kroton.ops.functions import conjugated
from kroton.ops.promotion import cast, promote
from kroton.ops.reduce import Logical
from kroton.ops.views import Dim, Reshape, pad_rank, restore_axes, shuffle, sizes_agree
from kroton.tensor.arguments import axis_list, known_integer
from kroton.tensor.shapes import concatenate, flatten, moveaxis, squeeze
from kroton.tensor.structure import diagonal

Labels = Sequence[Hashable]


class _Term(NamedTuple):
    """A tensor with a label for each axis."""

    x: Variable
    labels: Labels

    def arranged(self, labels: Labels) -> Variable:
        """The axes in this order, with one of size 1 for each label that it lacks."""
        own = list(self.labels)
        return shuffle(self.x, [own.index(label) if label in own else None for label in labels])

    def sizes(self, labels: Labels) -> list[Any]:
        return extents(self.x, map(self.labels.index, labels))

    def keeping(self, kept: Collection[Hashable]) -> _Term:
        """The sum over all the other axes."""
        axes = tuple(axis for axis, label in enumerate(self.labels) if label not in kept)
        total = Logical(axes, "any") if self.x.dtype == "bool" else Sum(axes)
        return _Term(total(self.x), [n for n in self.labels if n in kept]) if axes else self

    def matrices(self, batch: Labels, rows: Labels, columns: Labels) -> Variable:
        if len(rows) <= 1 and len(columns) <= 1:
            return self.arranged([*batch, *(rows or [None]), *(columns or [None])])
        merged = [product(self.sizes(labels)) for labels in (rows, columns)]
        return Reshape()(self.arranged([*batch, *rows, *columns]), *self.sizes(batch), *merged)


def _contract(a: _Term, b: _Term, kept: Collection[Hashable]) -> _Term:
    """Multiply, and sum over the shared labels that are not `kept`. Those that are come first."""
    batch = [label for label in a.labels if label in b.labels and label in kept]
    summed = [label for label in a.labels if label in b.labels and label not in kept]
    left = [label for label in a.labels if label not in b.labels]
    right = [label for label in b.labels if label not in a.labels]
    labels = [*batch, *left, *right]
    plain = len(summed) == 1 and len(left) <= 1 and len(right) <= 1
    for label in () if plain else summed:
        i, j = a.labels.index(label), b.labels.index(label)
        problem = f"its axis {j} is {{1}}, and axis {i} of the other factor is {{0}}"
        b = b._replace(x=sizes_agree("sum products with", problem)(b.x, Dim(i)(a.x), Dim(j)(b.x)))
    if not plain and not (summed and left and right):  # Merging axes would only force a copy.
        every = [*labels, *summed]
        return _Term(a.arranged(every) * b.arranged(every), every).keeping(labels)
    result = MatMul()(a.matrices(batch, left, summed), b.matrices(batch, summed, right))
    if len(left) <= 1 and len(right) <= 1:
        found = _Term(result, [*batch, *(left or [None]), *(right or [None])])
        return _Term(found.arranged(labels), labels)
    sizes = [*extents(result, range(len(batch))), *a.sizes(left), *b.sizes(right)]
    return _Term(Reshape()(result, *sizes), labels)


def _paired(a: Variable, b: Variable, pairs: dict[int, int], batch: int = 0) -> Variable:
    """Sum over pairs of axes, given from `b` to `a`. The first `batch` axes are shared."""
    pairs = {**{axis: axis for axis in range(batch)}, **pairs}
    second = [pairs.get(axis, a.ndim + axis) for axis in range(b.ndim)]
    return _contract(_Term(a, range(a.ndim)), _Term(b, second), range(batch)).x


def dot(a: Any, b: Any) -> Variable:
    """NumPy's `dot`: sum over the last axis of `a` and the last but one, or only, axis of `b`."""
    a, b = promote([a, b])
    if not a.ndim or not b.ndim:
        return a * b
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


def _parse(subscripts: str, operands: Sequence[Variable]) -> tuple[list[_Term], Labels]:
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
        terms.append(_Term(x, _spelled_out(term, spare)))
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


def _simplified(term: _Term) -> _Term:
    """Take diagonals, so that no label repeats, and drop the axes that broadcast."""
    x, labels = term.x, list(term.labels)
    while repeated := [label for label in labels if labels.count(label) > 1]:
        i = labels.index(repeated[0])
        j = labels.index(repeated[0], i + 1)
        check = sizes_agree("take a diagonal of", f"the axes {repeated[0]!r} are {{}} and {{}}")
        x = diagonal(check(x, Dim(i)(x), Dim(j)(x)), 0, i, j)
        labels = [*(label for a, label in enumerate(labels) if a not in (i, j)), repeated[0]]
    fixed = [axis for axis in range(x.ndim) if not x.broadcastable[axis]]
    return _Term(shuffle(x, fixed), [labels[axis] for axis in fixed])


def einsum(subscripts: str, *operands: Any) -> Variable:
    """A sum of products in Einstein's notation, as in NumPy.

    Operands are combined two at a time, the pair with the fewest axes in its result first.

    >>> kt.einsum("ii->i", [[1, 2], [3, 4]]).eval()
    array([1, 4])
    """
    if not isinstance(subscripts, str) or not operands:
        raise GraphTypeError("einsum takes a string of subscripts, then at least one tensor")
    parsed, result = _parse(subscripts, promote([as_tensor(x) for x in operands]))
    terms = [_simplified(term) for term in parsed]

    def needed(*without: int) -> set[Hashable]:
        others = (term.labels for i, term in enumerate(terms) if i not in without)
        return set(result).union(*others)

    def rank_after(pair: tuple[int, int]) -> int:
        return len(needed(*pair) & {*terms[pair[0]].labels, *terms[pair[1]].labels})

    terms = [term.keeping(needed(i)) for i, term in enumerate(terms)]
    while len(terms) > 1:
        i, j = min(itertools.combinations(range(len(terms)), 2), key=rank_after)
        terms[i] = _contract(terms[i], terms[j], needed(i, j))
        del terms[j]
    return terms[0].arranged(result)
