"""Training over several processes, on `kroton.distributed`. Without `mpiexec` there is one."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kroton import distributed
from kroton.extend.distributed import Team, world

from ._errors import require
from ._nd_array import NdArray

__all__ = [
    "Communicator",
    "MultiProcessCommunicator",
    "MultiProcessDataParalellCommunicator",
    "MultiProcessDataParallelCommunicator",
]


def _arrays(data: Any) -> list[NdArray]:
    arrays = list(data) if isinstance(data, list | tuple) else [data]
    for array in arrays:
        if not isinstance(array, NdArray):
            raise TypeError(f"a communicator takes NdArrays, such as x.grad, not {array!r}")
    return arrays


def _read(arrays: Sequence[NdArray]) -> list[np.ndarray]:
    return [array.get_data("r", np.float32) for array in arrays]


def _write(arrays: Sequence[NdArray], values: Sequence[np.ndarray]) -> None:
    shapes = [array.shape for array in arrays], [value.shape for value in values]
    require(shapes[0] == shapes[1], "arrays of shapes {} cannot receive {}".format(*shapes))
    for array, value in zip(arrays, values, strict=True):
        array.data = value


class Communicator:
    """Arrays travel as float32. `inplace` and the size of packs change nothing but NCCL's speed."""

    name = "MultiProcessDataParallelCommunicator"

    def __init__(self, ctx: Any = None) -> None:
        distributed.init()
        self.rank, self.size = distributed.rank(), distributed.size()
        self.local_rank = distributed.local_rank()
        self._ranks = {"world": list(range(self.size))}
        self._teams: dict[str, Team | None] = {"world": world()}
        self._parameters: list[Any] = []

    def init(self) -> None:
        self.barrier()

    def barrier(self) -> None:
        distributed.barrier()

    def abort(self) -> None:
        sys.exit(1)

    def add_context_and_parameters(self, ctx_param_dict: tuple[Any, dict[str, Any]]) -> None:
        pair = isinstance(ctx_param_dict, tuple) and len(ctx_param_dict) == 2
        require(pair, "give a tuple of a context and a dict of parameters")
        self._parameters += ctx_param_dict[1].values()

    def clear_context_parameters(self) -> None:
        self._parameters = []

    def new_group(self, name_ranks: tuple[str, Sequence[int]]) -> str:
        name, ranks = name_ranks[0], list(name_ranks[1])
        require(name not in self._ranks, f"there is a group called {name!r} already")
        valid = len(set(ranks) & set(self._ranks["world"])) == len(ranks) > 0
        require(valid, f"a group is some distinct ranks below {self.size}, not {ranks}")
        self._teams[name], self._ranks[name] = world().subset(ranks), ranks
        return name

    def list_groups(self) -> dict[str, list[int]]:
        return {name: self.find_group(name) for name in self._ranks}

    def find_group(self, group: str) -> list[int]:
        return list(self._ranks.get(group, ()))

    def _position(self, rank: int, group: str) -> int:
        require(group in self._ranks, f"there is no group called {group!r}")
        require(rank in self._ranks[group], f"rank {rank} is not in the group {group!r}")
        return self._ranks[group].index(rank)

    def _team(self, group: str) -> Any:
        self._position(self.rank, group)
        return self._teams[group]

    def _sums(self, arrays: Sequence[NdArray], division: bool, group: str) -> list[np.ndarray]:
        team = self._team(group)
        return (team.average if division else team.add)(_read(arrays))

    def allreduce(self, division: bool = False, inplace: bool = False) -> None:
        self.all_reduce([x.grad for x in self._parameters], division, inplace)

    def all_reduce(
        self, data: Any, division: bool = False, inplace: bool = False, group: str = "world"
    ) -> None:
        arrays = _arrays(data)
        # A solver skips a gradient that nothing has written, so one that no rank has must stay so.
        zeros = self._team(group).gather([array.zeroing for array in arrays])
        if len(set(map(len, zeros))) == 1:
            arrays = [x for x, *zero in zip(arrays, *zeros, strict=True) if not all(zero)]
        _write(arrays, self._sums(arrays, division, group))

    def reduce(
        self,
        data: Any,
        dst: int,
        division: bool = False,
        inplace: bool = False,
        group: str = "world",
    ) -> None:
        arrays = _arrays(data)
        self._position(dst, group)
        sums = self._sums(arrays, division, group)
        if self.rank == dst:
            _write(arrays, sums)

    def bcast(self, data: Any, src: int, inplace: bool = False, group: str = "world") -> None:
        arrays = _arrays(data)
        values = self._team(group).broadcast(_read(arrays), self._position(src, group))
        if self.rank != src:
            _write(arrays, values)

    def all_gather(self, ndarray: NdArray, ndarray_list: Any, group: str = "world") -> None:
        (value,) = _read(_arrays(ndarray))
        _write(_arrays(ndarray_list), self._team(group).gather(value))

    def reduce_scatter(
        self, ndarray_list: Any, ndarray: NdArray, division: bool = False, group: str = "world"
    ) -> None:
        arrays, team = _arrays(ndarray_list), self._team(group)
        require(len(arrays) == team.size, f"give {team.size} arrays, one for each rank")
        _write(_arrays(ndarray), [self._sums(arrays, division, group)[team.rank]])

    def all_reduce_callback(
        self,
        data: Any,
        pack_size: int,
        division: bool = False,
        group: str = "world",
        scale_grad: float = 1,
        keep_dtype: bool = False,
    ) -> Callable[[], None]:
        """For `backward`'s `communicator_callbacks`, which run once it is done."""
        return functools.partial(self._reduce_scaled, _arrays(data), division, group, scale_grad)

    def _reduce_scaled(self, arrays: list[Any], division: bool, group: str, scale: float) -> None:
        self.all_reduce(arrays, division, group=group)
        for array in arrays:
            if scale != 1 and not array.zeroing:
                array *= scale


MultiProcessCommunicator = MultiProcessDataParallelCommunicator = Communicator
MultiProcessDataParalellCommunicator = Communicator  # The original's first spelling.
