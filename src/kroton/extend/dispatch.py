"""Calling an eager operation as cheaply as NumPy calls one of its own."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from kroton._executor import Dispatcher
from kroton.config import config
from kroton.extend.inplace import InPlace


class Route(NamedTuple):
    """How the arguments of a call reach a function that has one result, or writes one array."""

    function: InPlace
    positions: tuple[int, ...]  # Of its operands among the arguments, with `~i` for a transpose.
    written: int | None = None  # The argument that it writes, which the call then gives.
    flat: bool = False  # It takes vectors, for arrays that all have one shape and are in C order.


def dispatching(
    general: Callable[..., Any], route: Callable[..., Route | None], array_type: type[np.ndarray]
) -> Callable[..., Any]:
    """`general`, with a shortcut for each kind of call that it has accepted. It can be a method.

    Calls are of one kind if their arguments agree in type, dtype, shape, layout and which are the
    same array. The integer 2 is a type of its own, for squares. `route` sees the first of a kind,
    and may give None. Later ones follow that route, and give an `array_type`, or a scalar for no
    axes. A call with a keyword, or with anything but NumPy's arrays, `array_type`, numbers and
    None, is always left to `general`.
    """

    def compiled_route(*arguments: Any) -> tuple[Any, ...] | None:
        found = route(*arguments) if config.device == "cpu" else None
        return found and (found.function._programs.loaded, *found[1:])

    return Dispatcher(general, compiled_route, array_type, config.compile_key)
