"""Matrix products with few terms, as plain nests that merge with their neighbours.

    c = a @ b, of depth 2     ->     for i, j: c[i, j] = a[i, 0] * b[0, j] + a[i, 1] * b[1, j]

The routine for large products would spend longer on finding its way than on the arithmetic.
"""

from __future__ import annotations

from collections.abc import Sequence

from kroton.compiler.plan.builder import StepBuilder
from kroton.compiler.plan.steps import View
from kroton.core import sizes as sz
from kroton.core.kernel.expr import Expr, Index, literal, scalar
from kroton.core.kernel.nest import Nest, Store
from kroton.core.variable import Variable

_SHALLOW, _DEEPEST = 8, 16  # Terms. A shallow product may be wide; a deeper one may not.
_LARGEST_SHALLOW, _LARGEST_DEEP = 4096, 384  # Elements of the right operand.
_LARGEST_FOR_ROWS, _FEWEST_ROWS = 64, 1024


def is_small_product(builder: StepBuilder, a: View, b: View) -> bool:
    """Whether it is, and is also repeated: in a loop, for a stack, or for each of many rows."""
    depth, elements = a.sizes[-1], sz.product(b.sizes[-2:])
    if not isinstance(depth, int) or not 0 < depth <= _DEEPEST:
        return False
    if builder.place.loop is None and sz.product(b.sizes[:-2]) == 1:
        is_tiny = isinstance(elements, int) and elements <= _LARGEST_FOR_ROWS
        return is_tiny and not builder.estimate.at_most(sz.product(a.sizes[:-1]), _FEWEST_ROWS - 1)
    largest = _LARGEST_SHALLOW if depth <= _SHALLOW else _LARGEST_DEEP
    return builder.estimate.at_most(elements, largest)


def _sum_of_products(pairs: Sequence[Sequence[Expr]]) -> Expr:
    total = literal(0, pairs[0][0].dtype)
    for pair in pairs:
        total = scalar("multiply_add", *pair, total)
    return total


def add_small_product(builder: StepBuilder, x: Variable, a: View, b: View, out: View) -> None:
    depth, (*stack, rows, columns) = a.sizes[-1], range(x.ndim)
    assert isinstance(depth, int)
    looped = [axis for axis in range(x.ndim) if out.sizes[axis] != 1]
    # The lanes run along a row of the result, or else down its one column.
    if columns in looped and b.strides[columns] != 1:
        b = builder.arranged(x.operands[1], b, (*stack, rows, columns))
    elif looped[-1:] == [rows] and a.strides[rows] != 1:
        a = builder.arranged(x.operands[0], a, (*stack, columns, rows))
    *outer, i, j = at = [
        Index.of(looped.index(n)) if n in looped else Index() for n in range(x.ndim)
    ]
    terms = [Index(offset=term) for term in range(depth)]
    pairs = [(a.at([*outer, i, k]).load(), b.at([*outer, k, j]).load()) for k in terms]
    value = _sum_of_products(pairs[:_SHALLOW])
    if depth > _SHALLOW:  # Two short chains wait less than one long one.
        value = scalar("add", value, _sum_of_products(pairs[_SHALLOW:]))
    sizes = tuple(out.sizes[axis] for axis in looped)
    nest = Nest(sizes, (Store(out.at(at), value),), lane_axis=len(looped) - 1 if looped else None)
    builder.add_nest(nest)
