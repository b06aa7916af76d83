"""What every random stream has in common: seeding, and the shapes and dtypes of draws."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kroton.core.dialect import current_dialect
from kroton.core.dtypes import ALL_FLOATS, INTEGERS, NARROW_FLOATS, dtype_name
from kroton.core.jit_trace import current_trace
from kroton.core.op import Extent, as_tensor
from kroton.core.shared import SharedVariable
from kroton.core.variable import Variable, constant
from kroton.errors import ArgumentError, GraphTypeError
from kroton.ops.broadcast import Broadcast
from kroton.ops.extents import extent, extents, is_number
from kroton.ops.functions import equal, not_equal, where
from kroton.ops.promotion import cast, promote
from kroton.tensor import reductions
from kroton.tensor.arguments import as_extent, as_shape
from kroton.tensor.elementwise import require
from kroton.tensor.shapes import broadcast_arrays


def sizes_of_draw(shape: Any, *parameters: Any) -> list[Extent]:
    """The shape given, or else the one to which the parameters broadcast."""
    return extents(broadcast_arrays(*parameters)[0]) if shape is None else as_shape(shape)


def fitted(parameter: Any, sizes: Sequence[Extent], dtype: str) -> Variable:
    """A parameter in this dtype, which may not have more elements than the draw."""
    tensor = cast(parameter, dtype)
    return Broadcast()(tensor, *sizes) if tensor.ndim else tensor


def float_dtype(dtype: Any, *parameters: Any) -> str:
    if dtype is None:
        return promote([constant(0, current_dialect().default_float), *parameters])[0].dtype
    if dtype_name(dtype) not in ALL_FLOATS:
        raise GraphTypeError(f"this distribution gives floats, not {dtype}")
    return dtype_name(dtype)


def drawn_in(dtype: str) -> str:
    """The float in which a draw of this dtype is computed, before it is rounded."""
    return "float32" if dtype in NARROW_FLOATS else dtype


def whole_numbers(draw: Variable, low: Any, high: Any, dtype: Any) -> Variable:
    """An int64 draw from `low` to `high` inclusive, in a dtype that must hold all of those."""
    dtype = dtype_name(dtype)
    if dtype == "int64" or not current_dialect().checks_ranges:
        return cast(draw, dtype)
    if dtype in INTEGERS:
        least, most = np.iinfo(dtype).min, min(np.iinfo(dtype).max, 2**63 - 1)
    elif dtype == "bool":
        least, most = 0, 1
    else:
        most = 2 ** (np.finfo(dtype).nmant + 1)
        least = -most
    fits = reductions.all(cast(low, "int64") >= least) & reductions.all(cast(high, "int64") <= most)
    message = f"{dtype} cannot hold every number that may be drawn; ask for a wider dtype"
    return cast(require(draw, fits, message), dtype)


def population(a: Any) -> tuple[Extent, Variable | None]:
    """How many items there are, and the tensor whose rows they are unless they are 0, 1, ..."""
    items = as_tensor(a)
    return (extent(items, 0), items) if items.ndim else (as_extent(a), None)


class Stream(ABC):
    """Each draw owns a shared state, whose default update gives new numbers at every call.

    `state_updates` lists each state with that update, in the order of the draws.
    """

    def __init__(self, seed: Any = None) -> None:
        self.state_updates: list[tuple[SharedVariable, Variable]] = []
        self._first_seed = seed
        self.seed(seed)

    @abstractmethod
    def _restart(self, seed: Any) -> None:
        """Begin the sequence of first states again."""

    @abstractmethod
    def _next_state(self) -> Any:
        """The first state of the next draw."""

    @abstractmethod
    def _standard_uniform(self, sizes: Sequence[Extent], dtype: str) -> Variable:
        """Floats in [0, 1), at least as precise as `dtype`."""

    @abstractmethod
    def _standard_normal(self, sizes: Sequence[Extent], dtype: str) -> Variable:
        """Standard normal floats, at least as precise as `dtype`."""

    def seed(self, seed: Any = None) -> None:
        """Restart every draw, as if the stream had been made with `seed` (by default its own)."""
        try:
            self._restart(self._first_seed if seed is None else seed)
        except (TypeError, ValueError) as error:
            raise ArgumentError(f"{seed!r} is not a seed; give a whole number ({error})") from None
        for state, _ in self.state_updates:
            state.set_value(self._next_state(), borrow=True)

    def updates(self) -> list[tuple[SharedVariable, Variable]]:
        """Each state with its update, which for a draw within a loop may be the loop's."""
        return [
            (state, advanced if state.default_update is None else state.default_update)
            for state, advanced in self.state_updates
        ]

    def latest_update(self) -> tuple[SharedVariable, Variable]:
        """The entry of `state_updates` for the draw that has just been built."""
        trace = current_trace.get()
        state = None if trace is None else trace.latest_state(self)
        return next(x for x in reversed(self.state_updates) if state is None or x[0] is state)

    def _state_for_draw(self, holder: Callable[[Any], SharedVariable]) -> SharedVariable:
        def make() -> SharedVariable:
            return holder(self._next_state())

        trace = current_trace.get()
        return make() if trace is None else trace.random_state(self, make)

    def _advance(self, state: SharedVariable, advanced: Variable) -> None:
        if state.default_update is None:
            self.state_updates.append((state, advanced))
        else:  # An earlier trace made it, and `seed` relies on its place.
            place = next(n for n, (x, _) in enumerate(self.state_updates) if x is state)
            self.state_updates[place] = state, advanced
        state.default_update = advanced

    def uniform(
        self, shape: Any = None, low: Any = 0.0, high: Any = 1.0, dtype: Any = None
    ) -> Variable:
        """Floats spread evenly from `low` up to, but not including, `high`. Both get a gradient."""
        sizes, dtype = sizes_of_draw(shape, low, high), float_dtype(dtype, low, high)
        draw = self._standard_uniform(sizes, drawn_in(dtype))
        is_standard = is_number(low, 0) and is_number(high, 1)
        if is_standard and draw.dtype == dtype:
            return draw
        low, high = (fitted(bound, sizes, draw.dtype) for bound in (low, high))
        if not is_standard:  # Halving is exact, and the width of the range may not be finite.
            draw = (low * 0.5 + (high * 0.5 - low * 0.5) * draw) * 2
        draw, low, high = (cast(x, dtype) for x in (draw, low, high))
        if not current_dialect().checks_ranges and dtype not in NARROW_FLOATS:
            return draw
        # What rounds up to `high` makes up for `low`, to which nothing rounds up.
        return where(equal(draw, high) & not_equal(low, high), low, draw)

    def normal(
        self, shape: Any = None, loc: Any = 0.0, scale: Any = 1.0, dtype: Any = None
    ) -> Variable:
        """Normal floats. The mean `loc` and the standard deviation `scale` get a gradient."""
        sizes, dtype = sizes_of_draw(shape, loc, scale), float_dtype(dtype, loc, scale)
        draw = self._standard_normal(sizes, drawn_in(dtype))
        return cast(located(draw, sizes, loc, scale), dtype)


def located(draw: Variable, sizes: Sequence[Extent], loc: Any, scale: Any) -> Variable:
    if not is_number(scale, 1):
        draw = fitted(scale, sizes, draw.dtype) * draw
    return draw if is_number(loc, 0) else fitted(loc, sizes, draw.dtype) + draw
