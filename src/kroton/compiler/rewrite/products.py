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


def _merged(x: Variable, y: Variable, combine: Callable[..., Variable]) -> Variable | None:
    op = x.producer
    if not isinstance(op, Contraction) or op != y.producer:
        return None
    if x is y or not are_same(x.operands[2:], y.operands[2:]) or not are_read_once(x, y):
        return None
    (a, b, *sizes), (c, d, *_) = x.operands, y.operands
    if a is c and b.sizes == d.sizes:
        return op(a, combine(b, d), *sizes)
    return op(combine(a, c), b, *sizes) if b is d and a.sizes == c.sizes else None


@rules.on(X + Y)
def add_before_multiplying(x: Variable, y: Variable) -> Variable | None:
    return _merged(x, y, add)


@rules.on(X - Y)
def subtract_before_multiplying(x: Variable, y: Variable) -> Variable | None:
    return _merged(x, y, subtract)
