"""One checkpoint for all the ranks of a run. Only rank 0 touches the file."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kroton import distributed
from kroton.core.shared import SharedVariable
from kroton.core.traversal import graph_inputs
from kroton.distributed.launch import launched_rank
from kroton.errors import ArgumentError, DataError, NumericalError
from kroton.io.checkpoints import restore
from kroton.io.format import Checksum, Contents, checksum, read, require_storable, write
from kroton.io.slots import current_state, find_slots
from kroton.system.files import is_stream, sole_writer
from kroton.train.data_sets import computations, possible_data_sets

_FAULTS = ("finite", "infinite", "NaN")  # From better to worse.


class _DataSet(NamedTuple):
    """How a variable that may hold a data set was when the run began."""

    times_set: int
    checksum: Checksum


def _fault(variable: SharedVariable) -> int:
    """Its place in `_FAULTS`. Unlike `isfinite`, the extremes need no array of results."""
    value = variable.get_value(borrow=True)
    if not isinstance(value, np.ndarray) or value.dtype.kind not in "fc":
        return 0
    parts = (value.real, value.imag) if value.dtype.kind == "c" else (value,)
    extremes = [end(initial=0) for part in parts for end in (part.min, part.max)]
    return 2 if np.isnan(extremes).any() else int(np.isinf(extremes).any())


def _differences(state: Mapping[str, Any]) -> list[dict[str, Any]]:
    """For each rank, its state where that is not rank 0's, such as its running statistics."""
    checksums = {name: checksum(x) for name, x in state.items()}
    first = distributed.broadcast(checksums)
    return distributed.gather(
        {name: x for name, x in state.items() if checksums[name] != first[name]}
    )


def _independent_rank() -> str | None:
    """This process's rank, if a launcher started it as one of several independent runs."""
    rank = launched_rank()
    return str(rank) if rank is not None and distributed.size() == 1 else None


class Checkpoint:
    """The file of one call of `fit`. It holds the objects' state, but data sets only as checksums.

    A data set is a shared array that no function updates, that nothing owns, and that has not been
    set since the run began.
    """

    def __init__(self, path: Path, objects: Mapping[str, Any]) -> None:
        if is_stream(path):
            raise ArgumentError(f"a run cannot resume from {path}; give the path of a file")
        self._path, self._objects = path, objects
        slots, graphs = find_slots(objects), computations(objects)
        for name, slot in slots.items():
            require_storable(name, slot.get())  # Now, and not after an epoch.
        self._data = {
            name: _DataSet(x.times_set, checksum(slots[name].get()))
            for name, x in possible_data_sets(objects).items()
        }
        updated = {x: None for graph in graphs for x, _ in graph.updates}
        # What a step only writes, such as the norm of its last gradient, does the run no harm.
        is_read = {x for graph in graphs for x in graph_inputs(graph.results)}
        shared = [x for x in updated if isinstance(x, SharedVariable)]
        self._faults = {x: _fault(x) for x in shared if x.is_owned or x in is_read}

    def _refuse_lost_state(self) -> None:
        """A gradient may be NaN where the loss is finite, which shows that only a step later."""
        for x, before in self._faults.items():
            if (now := _fault(x)) > before:
                raise NumericalError(
                    f"{x!r} has become {_FAULTS[now]}, so {self._path} is left as it was; "
                    "find the cause with function(..., nan_guard=True)"
                )

    def save(self) -> None:
        self._refuse_lost_state()
        slots = find_slots(self._objects)
        state = current_state(slots)
        for name, began in list(self._data.items()):
            x = slots[name].variable if name in slots else None
            # A borrowed array may be written in place, which only its checksum shows.
            if (
                x is not None
                and x.times_set == began.times_set
                and checksum(state[name]) == began.checksum
            ):
                state[name] = began.checksum
            else:
                del self._data[name]
        values: dict[str, Any] = {"ranks": _differences(state)} if distributed.size() > 1 else {}
        if (rank := _independent_rank()) is not None:
            values["independent rank"] = rank
        if distributed.rank() == 0:
            write(self._path, Contents(state, values))
        distributed.barrier()

    def _require_same_data(self, state: dict[str, Any]) -> None:
        """Version 1 held data sets whole, and did not say which arrays had been set."""
        for name in self._data.keys() & state.keys():
            state[name] = checksum(state[name])
            if state[name] != self._data[name].checksum:
                raise DataError(
                    f"{self._path}: `{name}` holds other data than the run was trained on. Give it "
                    "the same data, or start a new checkpoint. To take the file's, call "
                    "io.load(path, step=step, **state) before fit"
                )

    def resume(self, stack: ExitStack) -> None:
        """Restore the objects if the file exists. It is this run's alone until `stack` closes."""
        found = None
        if distributed.rank() == 0:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(sole_writer(self._path))
            found = read(self._path, self._objects) if self._path.exists() else None
        if (contents := distributed.broadcast(found)) is None:
            return
        writer, rank = contents.values.get("independent rank"), _independent_rank()
        if None not in (writer, rank) and writer != rank:
            raise DataError(
                f"{self._path} is the checkpoint of rank {writer}, and rank {rank} is a run of its "
                "own; give each a path of its own, or call kroton.distributed.init() for one job"
            )
        ranks = contents.values.get("ranks", [])
        state = contents.state | (
            ranks[distributed.rank()] if len(ranks) == distributed.size() else {}
        )
        if contents.version == 1:
            self._require_same_data(state)
        restore(self._path, contents._replace(state=state), self._objects)
        self._faults = {x: max(fault, _fault(x)) for x, fault in self._faults.items()}
