"""Ranks that exchange arrays and objects. Everything that calls MPI to communicate is here."""

from __future__ import annotations

import time
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from kroton.errors import CheckError
from kroton.system.platform import yield_processor

BUCKET_BYTES = 4 << 20
_ENDED = -1
_SPIN_SECONDS, _LONGEST_NAP = 2e-3, 0.02


def _buckets(arrays: Sequence[np.ndarray]) -> Iterator[list[int]]:
    """The positions of arrays of one dtype that together fill a bucket, or of a larger one."""
    for dtype in dict.fromkeys(array.dtype for array in arrays):
        bucket: list[int] = []
        filled = 0
        for position, array in enumerate(arrays):
            if array.dtype != dtype:
                continue
            if bucket and filled + array.nbytes > BUCKET_BYTES:
                yield bucket
                bucket, filled = [], 0
            bucket.append(position)
            filled += array.nbytes
        yield bucket


def _wait(requests: Sequence[Any], *, naps: bool = False) -> None:
    """MPI's own wait spins, which takes the core from a rank that has work, and ignores Ctrl-C."""
    start = time.monotonic()
    while not all([request.Test() for request in requests]):  # noqa: C419  Each test makes progress.
        waited = time.monotonic() - start
        if naps and waited > _SPIN_SECONDS:
            time.sleep(min(waited / 32, _LONGEST_NAP))
        else:
            yield_processor()


def _layout(arrays: Sequence[np.ndarray], first_axis: int = 0) -> list[tuple[str, Any]]:
    return [(array.dtype.char, array.shape[first_axis:]) for array in arrays]


class Team:
    """A single process. Every member of a team calls the same methods in the same order."""

    rank, size = 0, 1

    def meet(self, purpose: str, details: Any = None) -> None:
        """Wait for all the members, and raise an error if they have come for different things."""

    def gather(self, value: Any) -> list[Any]:
        return [value]

    def broadcast(self, value: Any, root: int = 0) -> Any:
        return value

    def add(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The sum of each array over the members, in new memory."""
        return [np.array(array) for array in arrays]

    def average(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        return [np.divide(total, self.size, out=total) for total in self.add(arrays)]

    def join(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The rows of each array on all the members, in order of rank."""
        return [np.array(array) for array in arrays]

    def subset(self, ranks: Sequence[int]) -> Team | None:
        """The team of some of the members. The others get None."""
        return self if self.rank in ranks else None


class MpiTeam(Team):
    def __init__(self, mpi: Any, comm: Any) -> None:
        self._mpi, self._comm = mpi, comm
        self.rank, self.size = comm.Get_rank(), comm.Get_size()
        self._subsets: list[MpiTeam] = []
        self._fault: str | None = None

    def _announce(self, code: int) -> tuple[Any, np.ndarray]:
        codes = np.full(self.size, code, "int64")
        return self._comm.Iallgather(self._mpi.IN_PLACE, codes), codes

    def meet(self, purpose: str, details: Any = None) -> None:
        if self._fault is None:
            own = zlib.crc32(repr((purpose, details)).encode())
            request, codes = self._announce(own)
            _wait([request], naps=True)
            if (codes == own).all():
                return
            ended = np.flatnonzero(codes == _ENDED)
            self._fault = f"rank {self.rank} waits to {purpose}, but " + (
                f"rank {ended[0]} has ended"
                if ended.size
                else f"rank {np.argmax(codes != own)} does something else, or has other shapes"
            )
        raise CheckError(
            f"{self._fault}.\n  Every rank must take the same steps. "
            "Put work for one rank under `with kroton.distributed.alone():`."
        )

    def _farewells(self) -> list[tuple[Any, np.ndarray]]:
        own = [] if self._fault else [self._announce(_ENDED)]
        return own + [farewell for team in self._subsets for farewell in team._farewells()]

    def leave(self) -> None:
        """Tell the members that wait for this one, now or later, that it will not come."""
        if not self._mpi.Is_finalized():
            farewells = self._farewells()
            _wait([request for request, _ in farewells], naps=True)

    def gather(self, value: Any) -> list[Any]:
        self.meet("gather values")
        return self._comm.allgather(value)

    def broadcast(self, value: Any, root: int = 0) -> Any:
        self.meet("broadcast a value", root)
        received = self._comm.bcast(value, root)
        return value if self.rank == root else received

    def add(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        self.meet("add up tensors", _layout(arrays))
        sums, requests = list(arrays), []
        for bucket in _buckets(arrays):
            flat = np.concatenate([arrays[position] for position in bucket], axis=None)
            requests.append(self._comm.Iallreduce(self._mpi.IN_PLACE, flat, self._mpi.SUM))
            start = 0
            for position in bucket:
                like = arrays[position]
                sums[position] = flat[start : start + like.size].reshape(like.shape)
                start += like.size
        _wait(requests)
        return sums

    def join(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        self.meet("join tensors", _layout(arrays, 1))
        lengths = np.tile(np.array([len(array) for array in arrays], "int64"), (self.size, 1))
        _wait([self._comm.Iallgather(self._mpi.IN_PLACE, lengths)])
        joined, requests = [], []
        for array, counts in zip(arrays, lengths.T, strict=True):
            whole = np.empty((counts.sum(), *array.shape[1:]), array.dtype)
            whole[counts[: self.rank].sum() :][: len(array)] = array
            elements = (counts * whole[:1].size).tolist()
            requests.append(self._comm.Iallgatherv(self._mpi.IN_PLACE, [whole, elements]))
            joined.append(whole)
        _wait(requests)
        return joined

    def subset(self, ranks: Sequence[int]) -> Team | None:
        ranks = [int(rank) for rank in ranks]
        self.meet("form a group", ranks)
        if self.rank not in ranks:
            self._comm.Split(self._mpi.UNDEFINED)
            return None
        self._subsets.append(MpiTeam(self._mpi, self._comm.Split(0, ranks.index(self.rank))))
        return self._subsets[-1]
