"""Solvers, determinants and Cholesky factors, as loops over the columns."""

from __future__ import annotations

import contextlib
from dataclasses import replace

import numpy as np

from kroton.io.onnx.control import Step, loop
from kroton.io.onnx.graph import Builder, Value
from kroton.io.onnx.rules import Sizes, rule
from kroton.linalg.primitives import (
    Cholesky,
    Determinant,
    Inverse,
    LogDeterminant,
    Solve,
    SolveTriangular,
)


def _line(x: Value, k: Value, axis: int) -> Value:
    return x.apply("Gather", k.along("Unsqueeze", [0]), axis=axis)


def _grid(g: Builder, a: Value) -> tuple[Value, Value]:
    """The numbers of the rows and of the columns."""
    columns = g.count(a.sizes[-1])
    return columns.along("Unsqueeze", [1]), columns


def _eliminated(g: Builder, matrix: Value, guarded: bool = False) -> tuple[Value, Value]:
    """Gauss-Jordan with row exchanges: the last matrix, and the pivots, signed, on a first axis.

    If `guarded`, a pivot of zero spoils no other.
    """
    sizes = matrix.sizes
    rows = g.count(sizes[-2]).along("Unsqueeze", [1])

    def step(k: Value, m: Value) -> Step:
        best = (rows >= k).where(abs(_line(m, k, -1)), -1).apply("ArgMax", axis=len(sizes) - 2)
        order = rows.equals(k).where(best, rows.equals(best).where(k, rows))
        m = m.apply("GatherElements", order.expand(sizes), axis=-2)
        pivot = _line(_line(m, k, -2), k, -1)
        row = _line(m, k, -2) / (pivot.equals(0).where(1, pivot) if guarded else pivot)
        factor = best.equals(k).where(pivot, -pivot).along("Squeeze", [-2, -1])
        following = rows.equals(k).where(row, m - _line(m, k, -1) * row)
        return Step([following], [replace(factor, sizes=sizes[:-2])])

    (last,), (pivots,), _ = loop(g, sizes[-2], [matrix], step)
    return last, pivots


def _all(x: Value) -> Value:
    return (~x).cast("float32").apply("ReduceSum", keepdims=0).equals(0)


def _if_regular(x: Value, pivots: Value, lenient: bool) -> Value:
    """`pivots` has the batch axes of `x`, and two more."""
    zeros = pivots.equals(0)
    if lenient:
        return (zeros.cast("float32").along("ReduceSum", [-2, -1]) > 0).where(np.nan, x)
    return x.only_if(_all(~zeros), "the matrix is singular")


def _solved(g: Builder, sizes: Sizes, a: Value, b: Value, lenient: bool) -> Value:
    n = sizes[-2]
    both = g.op("Concat", a.expand([*sizes[:-1], n]), b.expand(sizes), axis=-1)
    width = n + sizes[-1]
    last, pivots = _eliminated(g, replace(both, sizes=(*sizes[:-1], width)))
    pivots = pivots.transpose([*range(1, len(sizes) - 1), 0]).along("Unsqueeze", [-1])
    return _if_regular(last.cut({-1: (n, width, 1)}), pivots, lenient)


@rule(Solve, SolveTriangular)
def _solve(g: Builder, op: Solve | SolveTriangular, sizes: Sizes, a: Value, b: Value) -> Value:
    if a.data is not None:  # A product is then enough.
        identity = np.eye(a.data.shape[-1]).reshape(*[1] * (a.ndim - 2), *a.data.shape[-2:])
        with contextlib.suppress(np.linalg.LinAlgError):
            inverse = op.reference(a.data.astype("float64"), identity)
            return g.literal(inverse, a.dtype).apply("MatMul", b)
    if isinstance(op, SolveTriangular):
        rows, columns = _grid(g, a)
        a = (rows >= columns if op.lower else rows <= columns).where(a, 0)
        a = rows.equals(columns).where(1, a) if op.unit else a
        # Row exchanges could hide a zero on the diagonal behind rounding.
        b = _if_regular(b, rows.equals(columns).where(a, 1), op.lenient)
    return _solved(g, sizes, a, b, op.lenient)


@rule(Inverse)
def _inverse(g: Builder, op: Inverse, sizes: Sizes, a: Value) -> Value | None:
    if a.data is not None:
        return None
    rows, columns = _grid(g, a)
    return _solved(g, sizes, a, rows.equals(columns).cast(a.dtype), op.lenient)


@rule(Determinant)
def _determinant(g: Builder, op: Determinant, sizes: Sizes, a: Value) -> Value:
    return _eliminated(g, a, guarded=True)[1].along("ReduceProd", [0], keepdims=0)


@rule(LogDeterminant)
def _log_determinant(g: Builder, op: LogDeterminant, sizes: Sizes, a: Value) -> Value:
    pivots = _eliminated(g, a, guarded=True)[1].along("Unsqueeze", [a.ndim - 1])
    sign = pivots.apply("Sign").along("ReduceProd", [0], keepdims=0)
    return g.op(
        "Concat", sign, abs(pivots).apply("Log").along("ReduceSum", [0], keepdims=0), axis=-1
    )


@rule(Cholesky)
def _cholesky(g: Builder, op: Cholesky, sizes: Sizes, a: Value) -> Value | None:
    if a.data is not None:
        return None
    rows, _ = _grid(g, a)

    def step(k: Value, rest: Value) -> Step:
        column = _line(rest, k, -1)
        column = (rows >= k).where(column / _line(column, k, -2).apply("Sqrt"), 0)
        flat = replace(column.along("Squeeze", [-1]), sizes=sizes[:-1])
        return Step([rest - column * flat.along("Unsqueeze", [-2])], [flat])

    factor = loop(g, sizes[-1], [a], step)[1][0].transpose([*range(1, a.ndim), 0])
    failed = factor.apply("IsNaN") | factor.apply("IsInf")
    if op.lenient:
        return (failed.cast("float32").along("ReduceSum", [-2, -1]) > 0).where(np.nan, factor)
    return factor.only_if(_all(~failed), "the matrix is not positive definite")
