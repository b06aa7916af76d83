"""Factorisations and solves of small matrices, as straight-line code over scalar expressions.

A matrix is a list of rows. Nothing branches, so each lane of a vector can hold another matrix.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence

from kroton.core.kernel.expr import Expr, convert, literal, scalar

Rows = list[list[Expr]]


def _minus_products(total: Expr, pairs: Iterable[tuple[Expr, Expr]]) -> Expr:
    for a, b in pairs:
        total = scalar("subtract", total, scalar("multiply", a, b))
    return total


def cholesky(a: Rows) -> Rows:
    """A pivot that is not positive stays on the diagonal in place of its root."""
    n, zero = len(a), literal(0, a[0][0].dtype)
    factor = [[zero] * n for _ in range(n)]
    for j in range(n):
        left = factor[j][:j]
        pivot, *below = (
            _minus_products(a[i][j], zip(factor[i], left, strict=False)) for i in range(j, n)
        )
        root = scalar("sqrt", pivot)
        factor[j][j] = scalar("where", scalar("greater", pivot, zero), root, pivot)
        for i, value in enumerate(below, j + 1):
            factor[i][j] = scalar("divide", value, root)
    return factor


def reverse_cholesky(factor: Rows, g: Rows) -> Rows:
    """The steps of the factorisation undone, from the last column to the first."""
    n, both = len(factor), [list(row) for row in g]
    for j in reversed(range(n)):
        below = range(n - 1, j, -1)  # What has been known longest comes first.
        for i in (*below, j):
            rest = _minus_products(g[i][j], ((both[i][k], factor[k][j]) for k in below))
            both[i][j] = both[j][i] = scalar("divide", rest, factor[j][j])
    return both


def substitution(a: Rows, b: Sequence[Expr], lower: bool, unit: bool) -> list[Expr]:
    x: dict[int, Expr] = {}
    for i in range(len(a)) if lower else reversed(range(len(a))):
        rest = _minus_products(b[i], ((a[i][k], known) for k, known in x.items()))
        x[i] = rest if unit else scalar("divide", rest, a[i][i])
    return [x[i] for i in range(len(a))]


def lu(a: Rows) -> tuple[Rows, list[Expr], list[Expr], Expr]:
    """What `LUFactors` gives. Each larger candidate for a pivot changes places with the last."""
    n, dtype = len(a), a[0][0].dtype
    zero, one, odd = literal(0, dtype), literal(1, dtype), literal(False, "bool")
    numbers = [literal(i, "int32") for i in range(n)]
    rows = [[*row, number] for row, number in zip(a, numbers, strict=True)]
    for k in range(n - 1):
        for i in range(k + 1, n):
            swap = scalar("greater", *(scalar("absolute", rows[r][k]) for r in (i, k)))
            pairs = list(zip(rows[i], rows[k], strict=True))
            rows[k] = [scalar("where", swap, x, y) for x, y in pairs]
            rows[i] = [scalar("where", swap, y, x) for x, y in pairs]
            odd = scalar("bitwise_xor", odd, swap)
        pivot = rows[k][k]
        divisor = scalar("where", scalar("equal", pivot, zero), one, pivot)
        for row in rows[k + 1 :]:
            row[k] = scalar("divide", row[k], divisor)
            row[k + 1 : n] = (
                _minus_products(row[j], [(row[k], rows[k][j])]) for j in range(k + 1, n)
            )
    order = [row.pop() for row in rows]

    def place_of(number: Expr) -> Expr:
        place = numbers[0]
        for i in range(1, n):
            place = scalar("where", scalar("equal", order[i], number), numbers[i], place)
        return place

    return rows, order, list(map(place_of, numbers)), scalar("where", odd, literal(-1, dtype), one)


def cofactors(a: Rows) -> Rows:
    """By their definition, for an order up to 3."""
    n = len(a)

    def cofactor(i: int, j: int) -> Expr:
        if n < 3:
            minor = a[1 - i][1 - j] if n == 2 else literal(1, a[0][0].dtype)
            return minor if i == j else scalar("negative", minor)
        (p, q), (r, s) = ([a[(i + y) % 3][(j + x) % 3] for x in (1, 2)] for y in (1, 2))
        return _minus_products(scalar("multiply", p, s), [(q, r)])

    return [[cofactor(i, j) for j in range(n)] for i in range(n)]


def determinant(a: Rows) -> Expr:
    terms = (scalar("multiply", x, y) for x, y in zip(a[0], cofactors(a)[0], strict=True))
    return functools.reduce(functools.partial(scalar, "add"), terms)


def converted(a: Rows, dtype: str) -> Rows:
    return [[convert(x, dtype) for x in row] for row in a]
