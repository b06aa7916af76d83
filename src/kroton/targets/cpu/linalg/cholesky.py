"""Cholesky's factorisation and its reverse, in place, by recursion over halves.

    L11 = cholesky(A11);  L21 = A21 / L11.T;  L22 = cholesky(A22 - L21 @ L21.T)

A block that ends the recursion is transposed onto the stack, where each column is one wide vector.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator

from kroton.targets.cpu.emitter import Cell, Emitter, Value
from kroton.targets.cpu.linalg.blocks import BLOCK, Calls, Matrix, Shape, first_half
from kroton.targets.cpu.machine import Vectors


def _blocks(calls: Calls, order: Value, source: Matrix) -> Iterator[Matrix]:
    """For each width of vector, code that runs if it suits, with the source's columns as rows."""
    e, dtype = calls.e, source.start.dtype
    room = e.array(dtype, BLOCK * BLOCK)
    for narrower, width in ((0, BLOCK // 2), (BLOCK // 2, BLOCK)):
        with e.when((order > narrower) & (order <= width)):
            block = Matrix(room, width)
            with e.loop(0, order) as i:
                block.at(i, 0).store(e.constant(0, dtype, width))
            calls.copy(order, order, source.T, block)
            yield block


def _lanes_after(j: Value, values: Value) -> Value:
    numbers = j.emitter.constants(range(values.lanes), values.dtype)
    return (numbers > j.cast(values.dtype)).select(values, 0)


@functools.cache
def cholesky_text(dtype: str, vectors: Vectors) -> str:
    """It takes the table, the order, and a matrix's start and stride. Junk is left above."""
    e = Emitter(4)
    table, order, start, stride = e.parameters
    calls, a = Calls(e, e.pointer(table, "int64")), Matrix(e.pointer(start, dtype), stride)
    for block in _blocks(calls, order, a):
        width = int(block.row)  # type: ignore[arg-type]
        with e.loop(0, order) as j:
            column, diagonal = Cell(block.at(j, 0).load(width)), Cell(block.at(j, j).load())
            with e.loop(0, j) as k:
                factor = block.at(k, j).load()
                column.set((-factor).fma(block.at(k, 0).load(width), column.get()))
                diagonal.set((-factor).fma(factor, diagonal.get()))
            pivot = diagonal.get()
            root = pivot.intrinsic("sqrt")
            block.at(j, 0).store(_lanes_after(j, column.get() * (1 / root)))
            a.at(j, j).store((pivot > 0).select(root, pivot))
        with e.loop(0, order) as j:  # Until now, these stores would have stalled the wide loads.
            block.at(j, j).store(a.at(j, j).load())
        calls.copy(order, order, block.T, a)
    with e.when(order > BLOCK):
        half = first_half(order)
        rest, below, corner = order - half, a.corner(half, 0), a.corner(half, half)
        calls.recurse(half, *a[:2])
        calls.substitute((half, rest), a, below.T, below.T, lower=True)
        calls.multiply(
            (rest, rest, half), below, below.T, corner, Shape.SUBTRACTS | Shape.LOWER_RESULT
        )
        calls.recurse(rest, *corner[:2])
    return e.text()


@functools.cache
def reverse_cholesky_text(dtype: str, vectors: Vectors) -> str:
    """It takes the table, the order, the factor, and the start and stride of the cotangent.

    That is read from its lower triangle, and becomes what `CholeskyCotangent` gives.
    """
    e = Emitter(7)
    table, order, factor_start, factor_row, factor_column, start, stride = e.parameters
    calls, g = Calls(e, e.pointer(table, "int64")), Matrix(e.pointer(start, dtype), stride)
    factor = Matrix(e.pointer(factor_start, dtype), factor_row, factor_column)
    for block in _blocks(calls, order, g):
        width = int(block.row)  # type: ignore[arg-type]
        with e.loop(0, order) as turn:
            j = order - 1 - turn
            column, diagonal = Cell(block.at(j, 0).load(width)), Cell(block.at(j, j).load())
            with e.loop(j + 1, order) as k:
                column.set((-factor.at(k, j).load()).fma(block.at(k, 0).load(width), column.get()))
            reciprocal = 1 / factor.at(j, j).load()
            block.at(j, 0).store(_lanes_after(j, column.get() * reciprocal))
            with e.loop(j + 1, order) as k:
                found = block.at(j, k).load()
                block.at(k, j).store(found)
                diagonal.set((-found).fma(factor.at(k, j).load(), diagonal.get()))
            block.at(j, j).store(diagonal.get() * reciprocal)
        calls.copy(order, order, block, g)
    with e.when(order > BLOCK):
        half = first_half(order)
        rest, below, beside = order - half, g.corner(half, 0), g.corner(0, half)
        corner, factor_below = g.corner(half, half), factor.corner(half, 0)
        calls.recurse(rest, *factor.corner(half, half), *corner[:2])
        calls.multiply((rest, half, rest), corner, factor_below, below, Shape.SUBTRACTS)
        calls.substitute((half, rest), factor.T, below.T, beside, lower=False)
        calls.copy(rest, half, beside.T, below)
        shape = Shape.SUBTRACTS | Shape.LOWER_RESULT
        calls.multiply((half, half, rest), beside, factor_below, g, shape)
        calls.recurse(half, *factor, *g[:2])
    return e.text()
