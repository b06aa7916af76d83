"""What a function's calls have shown of sizes. It needs nothing of the planner."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from kroton.core.computation import Computation
from kroton.core.shared import SharedVariable, example_of


class AxisRange(NamedTuple):
    """The sizes that a program takes on one axis of one argument. The bounds are included."""

    argument: int
    axis: int
    least: int | None
    most: int | None


class Strided(NamedTuple):
    """How an argument that is not in C order lies. Its innermost axis has no gaps."""

    order: tuple[int, ...]  # The axes, from outermost to innermost.
    padded: int  # A bit for each axis whose stride leaves a gap, and so is known only to a call.


class Layouts(NamedTuple):
    """Which arguments a program reads where they lie. It refuses any that another could so read."""

    strided: tuple[tuple[int, Strided], ...] = ()  # By position. The others are in C order.
    largest_copied: int = sys.maxsize  # Bytes. Up to these, it copies what is not in C order.


def is_within(size: int, least: int | None, most: int | None) -> bool:
    return (least is None or least <= size) and (most is None or size <= most)


@dataclass(frozen=True)
class Observed:
    """Shared variables are compiled for the sizes they have, until one is seen to change."""

    arguments: Sequence[Any] = ()  # The last that needed a program, without the arrays' contents.
    fixed_sizes: dict[SharedVariable, dict[int, int]] = field(default_factory=dict)  # By axis.
    layouts: Layouts = field(default_factory=Layouts)
    any_size: bool = False  # Whether the program is to serve sizes that it suits badly, too.

    def is_admitted(self, ranges: Sequence[AxisRange]) -> bool:
        """Whether a program may serve. Its guards on anything else are tested only as it runs."""
        return all(is_within(self.arguments[n].shape[axis], *ends) for n, axis, *ends in ranges)

    def with_call(
        self, computation: Computation, arguments: Sequence[Any], layouts: Layouts
    ) -> Observed:
        fixed = {}
        for x in computation.shared_variables():
            shape = dict(enumerate(example_of(x).shape if x.sizes else ()))
            before = self.fixed_sizes.get(x, shape)
            fixed[x] = {axis: size for axis, size in before.items() if shape[axis] == size}
        shapes = [
            np.broadcast_to(0, x.shape) if isinstance(x, np.ndarray) and x.ndim else x
            for x in arguments
        ]
        return Observed(shapes, fixed, layouts)
