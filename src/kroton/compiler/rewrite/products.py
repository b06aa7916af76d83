"""Rules that make one product of two that share an operand.

Each takes a sum or a difference of two products that nothing else reads, and gives one product.

    a @ b + a @ c    ->    a @ (b + c)

An infinity in the shared operand may then give an infinity where the two products gave NaN.
"""

from __future__ import annotations

from collections.abc import Callable

from kroton.compiler.rewrite.frozen_ops import are_read_once
from kroton.core.patterns import Rules, X, Y
from kroton.core.traversal import are_same
from kroton.core.variable import Variable
from kroton.ops.contraction import Contraction
from kroton.ops.functions import add, subtract

rules = Rules()


_DEEPEST = 4  # How far into a sum a partner is looked for, which keeps the pass linear.


def _merged(x: Variable, y: Variable, combine: Callable[..., Variable]) -> Variable | None:
    """`combine(x, y)` as one product, if they are the same view of two that share an operand."""
    op = x.producer
    if op is None or not (op.reorders or isinstance(op, Contraction)) or op != y.producer:
        return None
    tensors = 2 if isinstance(op, Contraction) else 1
    sizes = x.operands[tensors:]
    if x is y or not are_same(sizes, y.operands[tensors:]) or not are_read_once(x, y):
        return None
    if not isinstance(op, Contraction):
        a, b = x.operands[0], y.operands[0]
        inner = _merged(a, b, combine) if a.sizes == b.sizes else None
        return None if inner is None else op(inner, *sizes)
    (a, b), (c, d) = x.operands[:2], y.operands[:2]
    if a is c and b.sizes == d.sizes:
        return op(a, combine(b, d), *sizes)
    return op(combine(a, c), b, *sizes) if b is d and a.sizes == c.sizes else None


def _merged_into(
    total: Variable, y: Variable, combine: Callable[..., Variable], depth: int = _DEEPEST
) -> Variable | None:
    """`combine(total, y)`, with `y` merged into `total` or into one of the terms that it adds."""
    if total.producer != add:
        return _merged(total, y, combine)
    if depth and are_read_once(total):
        for term, rest in (total.operands, total.operands[::-1]):
            if (found := _merged_into(term, y, combine, depth - 1)) is not None:
                return found + rest
    return None


def _is_product(x: Variable) -> bool:
    while x.owner and x.producer.reorders:
        x = x.operands[0]
    return isinstance(x.producer, Contraction)


@rules.on(X + Y)
def add_before_multiplying(x: Variable, y: Variable) -> Variable | None:
    return _merged_into(x, y, add) if _is_product(y) else None


@rules.on(X - Y)
def subtract_before_multiplying(x: Variable, y: Variable) -> Variable | None:
    return _merged_into(x, y, subtract) if _is_product(y) else None
