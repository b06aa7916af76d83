"""What a function's calls have shown of sizes. It needs nothing of the planner."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kroton.core.computation import Computation
from kroton.core.shared import SharedVariable


@dataclass(frozen=True)
class Observed:
    """Shared variables are compiled for the sizes they have, until one is seen to change."""

    arguments: Sequence[Any] = ()  # The last that needed a program, without the arrays' contents.
    fixed_sizes: dict[SharedVariable, dict[int, int]] = field(default_factory=dict)  # By axis.

    def with_call(self, computation: Computation, arguments: Sequence[Any]) -> Observed:
        fixed = {}
        for x in computation.shared_variables():
            shape = dict(enumerate(x.storage.value.shape if x.sizes else ()))
            before = self.fixed_sizes.get(x, shape)
            fixed[x] = {axis: size for axis, size in before.items() if shape[axis] == size}
        shapes = [
            np.broadcast_to(0, x.shape) if isinstance(x, np.ndarray) and x.ndim else x
            for x in arguments
        ]
        return Observed(shapes, fixed)
