"""The errors that a program raises, besides those of the operations' own requirements."""

from __future__ import annotations

from kroton.core.constraints import Failure
from kroton.core.scopes import Loop
from kroton.core.sizes import Size
from kroton.core.variable import Apply
from kroton.errors import ShapeError


def ragged_rows(loop: Loop, first: Size, found: Size) -> Failure:
    problem = "an axis is {} at the first step and {} at step {}\nAn output must keep its shape."
    shown = (first, found, loop.done.size)
    return Failure(ShapeError, "stack a loop's outputs", (), problem, shown, loop.origin)


def broken_promise(node: Apply, axis: int, found: Size, promised: Size) -> Failure:
    """A host step's result is not of the size that was promised for it."""
    problem = f"it gave size {{}} on axis {axis}, where its type or infer_shape promised {{}}"
    return Failure(ShapeError, f"run {node.op}", (), problem, (found, promised), node.origin)
