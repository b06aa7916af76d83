"""Running means of parameters, which often predict better than their last values."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np

from kroton.core.jit_trace import current_trace
from kroton.core.shared import SharedVariable, shared
from kroton.core.variable import Variable
from kroton.errors import ArgumentError
from kroton.ops.functions import equal, where
from kroton.ops.promotion import cast
from kroton.optim.base import Updates, require_within, shared_zeros_like, trainable
from kroton.transforms.control.state import state_updates


class Average:
    """The mean of each parameter over the calls so far: plain, or exponential with a `decay`.

    `values` maps each parameter to its mean, so it can be the `givens` of a function.

    >>> w = kt.shared(0.0)
    >>> average, updates = kt.optim.Average([w]), {w: w + 1}
    >>> train = kt.function([], updates=updates | average.updates(updates))
    >>> _ = train(), train(), train()
    >>> float(w.eval()), float(kt.function([], w, givens=average.values)())
    (3.0, 2.0)
    """

    def __init__(self, params: Iterable[SharedVariable], decay: float | None = None) -> None:
        if decay is not None:
            require_within("decay", decay, 1)
        self.decay = decay
        self.values = {param: shared_zeros_like(param, "average") for param in trainable(params)}
        self._count = shared(np.int64(0), "averaged")
        self.reset()

    def named_variables(self) -> dict[str, SharedVariable]:
        """What a checkpoint saves: the means, by their parameters' positions, and their count."""
        means = {str(number): mean for number, mean in enumerate(self.values.values())}
        return means | {"count": self._count}

    def reset(self) -> None:
        """Forget the calls so far. Until the next, each mean is its parameter's present value."""
        for param, mean in self.values.items():
            mean.set_value(param.get_value(borrow=True))
        self._count.set_value(np.int64(0))

    def swap(self) -> None:
        """Exchange the parameters with their means, to save or export them. Twice undoes it."""
        for param, mean in self.values.items():
            held = param.get_value()
            param.set_value(mean.get_value(borrow=True))
            mean.set_value(held, borrow=True)

    def updates(self, updates: Mapping[SharedVariable, Variable]) -> Updates:
        """The updates that take in the values which `updates` gives the parameters."""
        if not isinstance(updates, Mapping):
            raise ArgumentError(f"give the dict of an optimiser's updates, not {updates!r}")
        stored = [new for new in updates.values() if isinstance(new, Variable)]
        count, updates = self._count, {**state_updates(stored), **updates}
        share = 1 / cast(count + 1, "float64") if self.decay is None else 1 - self.decay
        moves: Updates = {count: count + 1}
        for param, mean in self.values.items():
            new = updates.get(param, param)
            moves[mean] = where(equal(count, 0), new, mean + cast(share, mean.dtype) * (new - mean))
        if trace := current_trace.get():
            trace.add_updates(moves)
        return moves
