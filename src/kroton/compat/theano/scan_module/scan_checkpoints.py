"""A loop that keeps few states, and whose gradient recomputes the others."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import kroton as kt
from kroton import Variable
from kroton.errors import UnsupportedError
from kroton.extend.shapes import Extent, extents, known_integer
from kroton.extend.types import as_tensor

from .._door import door
from ..updates import OrderedUpdates
from .scan import ScanError, scan, step_count
from .scan_utils import get_updates_and_outputs, listed


def _in_chunks(x: Variable, steps: Extent, chunks: Extent, size: int) -> Variable:
    row = extents(x)[1:]
    filler = kt.zeros((chunks * size - steps, *row), x.dtype)
    return kt.reshape(kt.concat([x[:steps], filler]), (chunks, size, *row))


@door
def scan_checkpoints(
    fn: Callable[..., Any],
    sequences: Any = None,
    outputs_info: Any = None,
    non_sequences: Any = None,
    name: str = "checkpointscan_fn",
    n_steps: Any = None,
    save_every_N: int = 10,
    padding: bool = True,
) -> tuple[Any, OrderedUpdates]:
    """Like `scan`, but the outputs hold only every `save_every_N`th step, and the last.

    There are no taps and no `until`. Any number of steps is allowed, whatever `padding` says.
    """
    size = known_integer(save_every_N, "save_every_N")
    if size < 1:
        raise ScanError(f"save_every_N must be at least 1, not {size}")
    specs = listed(outputs_info)
    if any(isinstance(x, Mapping) and "taps" in x for x in [*listed(sequences), *specs]):
        raise UnsupportedError("scan_checkpoints takes no taps; carry each row as its own state")
    initials = [x.get("initial") if isinstance(x, Mapping) else x for x in specs]
    xs = [as_tensor(x["input"] if isinstance(x, Mapping) else x) for x in listed(sequences)]
    steps = step_count(n_steps, xs)
    chunks = (steps + (size - 1)) // size
    counts = kt.minimum(steps - size * kt.arange(chunks, dtype="int64"), size)

    def step(*args: Variable) -> Any:
        stop, outputs, updates = get_updates_and_outputs(fn(*args))
        if stop is not None:
            raise UnsupportedError("scan_checkpoints cannot stop early; use scan")
        return outputs, updates

    def chunk(count: Variable, *args: Variable) -> Any:
        others = iter(args[len(xs) :])
        states = [None if x is None else next(others) for x in initials]
        rows, updates = scan(step, args[: len(xs)], states, list(others), count, name=name)
        return [x[-1] for x in listed(rows)], updates

    chunked = [_in_chunks(x, steps, chunks, size) for x in xs]
    return scan(chunk, [counts, *chunked], initials, non_sequences, name=name)
