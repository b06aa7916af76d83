"""One checkpoint for all the ranks of a run. Only rank 0 touches the file."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from kroton import distributed
from kroton.errors import NumericalError
from kroton.function import Function
from kroton.graph.trees import flatten
from kroton.io.checkpoints import restore, snapshot
from kroton.io.format import Contents, fingerprint, read, write
from kroton.nn.module import Parameter


def _differences(state: Mapping[str, Any]) -> list[dict[str, Any]]:
    """For each rank, its state where that is not rank 0's, such as its running statistics."""
    digests = {name: fingerprint(name, x) for name, x in state.items()}
    first = distributed.broadcast(digests)
    return distributed.gather({name: state[name] for name in state if digests[name] != first[name]})


def _refuse_lost_parameters(path: Path, objects: Mapping[str, Any]) -> None:
    """A gradient may be NaN where the loss is finite, and the loss shows that only a step later."""
    for function in flatten(dict(objects))[0]:
        for x, _ in function.computation.updates if isinstance(function, Function) else ():
            if isinstance(x, Parameter) and np.isnan(x.get_value(borrow=True)).any():
                raise NumericalError(
                    f"the parameter {x!r} has become NaN, so {path} is left as it was; "
                    "find the cause with function(..., nan_guard=True)"
                )


def save_run(path: Path, objects: Mapping[str, Any]) -> None:
    _refuse_lost_parameters(path, objects)
    state = snapshot(objects).state
    values = {"ranks": _differences(state)} if distributed.size() > 1 else {}
    if distributed.rank() == 0:
        write(path, Contents(state, values))
    distributed.barrier()


def resume_run(path: Path, objects: Mapping[str, Any]) -> None:
    """Restore the objects if there is a checkpoint."""
    for name, value in snapshot(objects).state.items():
        fingerprint(name, value)  # What cannot be saved is refused now, and not after an epoch.
    found = None
    if distributed.rank() == 0:
        path.parent.mkdir(parents=True, exist_ok=True)
        found = read(path) if path.exists() else None
    if (contents := distributed.broadcast(found)) is None:
        return
    ranks = contents.values.get("ranks", [])
    own = ranks[distributed.rank()] if len(ranks) == distributed.size() else {}
    restore(path, contents.state | own, objects)
