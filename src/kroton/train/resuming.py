"""One checkpoint for all the ranks of a run. Only rank 0 touches the file."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kroton import distributed
from kroton.io.checkpoints import restore, snapshot
from kroton.io.format import Contents, fingerprint, read, write


def _differences(state: Mapping[str, Any]) -> list[dict[str, Any]]:
    """For each rank, its state where that is not rank 0's, such as its running statistics."""
    digests = {name: fingerprint(name, x) for name, x in state.items()}
    first = distributed.broadcast(digests)
    return distributed.gather({name: state[name] for name in state if digests[name] != first[name]})


def save_run(path: Path, objects: Mapping[str, Any]) -> None:
    state = snapshot(objects).state
    values = {"ranks": _differences(state)} if distributed.size() > 1 else {}
    if distributed.rank() == 0:
        write(path, Contents(state, values))
    distributed.barrier()


def resume_run(path: Path, objects: Mapping[str, Any]) -> bool:
    """Restore the objects if there is a checkpoint, and say whether there was."""
    for name, value in snapshot(objects).state.items():
        fingerprint(name, value)  # What cannot be saved is refused now, and not after an epoch.
    found = None
    if distributed.rank() == 0:
        path.parent.mkdir(parents=True, exist_ok=True)
        found = read(path) if path.exists() else None
    if (contents := distributed.broadcast(found)) is None:
        return False
    ranks = contents.values.get("ranks", [])
    own = ranks[distributed.rank()] if len(ranks) == distributed.size() else {}
    restore(path, contents.state | own, objects)
    return True
