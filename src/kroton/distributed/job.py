"""This process's place in the job, and what the ranks do together outside graphs."""

from __future__ import annotations

import atexit
import faulthandler
import os
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from fractions import Fraction
from typing import Any, NamedTuple, TypeVar

import numpy as np

from kroton.config import config
from kroton.core.shared import SharedVariable
from kroton.distributed.failure import watch_for_failure
from kroton.distributed.launch import JOINED, chosen_by_variable, launched_rank, launched_size
from kroton.distributed.team import MpiTeam, Team
from kroton.errors import ArgumentError, ConfigError, ShapeError
from kroton.system.extras import import_extra
from kroton.system.host import own_cores, usable_cores

T = TypeVar("T")
_JOIN_SECONDS = 600


class _Place(NamedTuple):
    team: Team
    local_rank: int


_SINGLE = _Place(Team(), 0)
_joined: dict[int, _Place] = {}  # By process, since a rank's forks are no ranks.
_alone_depth = 0  # Not a context variable: a loader's threads must see it too.


def share_of_cores(own: set[int], masks: Sequence[set[int]], quota: int) -> int:
    """Each core is divided among the ranks that may run on it, and a quota among all."""
    users = Counter(core for mask in masks for core in mask)
    share = sum(Fraction(1, users[core]) for core in own)
    return max(1, int(min(share, quota // len(masks)) if quota < len(own) else share))


def _share_cores(neighbours: Any) -> None:
    own = set(own_cores())
    masks = neighbours.allgather(own)
    if not os.environ.get("KROTON_NUM_THREADS") and config.num_threads == usable_cores():
        config.num_threads = share_of_cores(own, masks, usable_cores())


def _wait_until_every_rank_has_joined() -> tuple[Any, Any]:
    """A rank may end before it joins, and Python cannot interrupt `MPI_Init`."""
    faulthandler.dump_traceback_later(_JOIN_SECONDS, exit=True, file=sys.__stderr__ or 2)
    try:
        mpi = import_extra("mpi4py.MPI")
        return mpi, mpi.COMM_WORLD.Dup()  # The user's own messages stay apart from ours.
    finally:
        faulthandler.cancel_dump_traceback_later()


def _join() -> None:
    watch_for_failure()
    mpi, comm = _wait_until_every_rank_has_joined()
    team, process = MpiTeam(mpi, comm), os.getpid()
    if launched_size() not in (None, team.size):
        raise ConfigError(
            f"the launcher started {launched_size()} ranks, but MPI sees {team.size}; "
            "use the mpiexec of the MPI library that mpi4py loads, or srun with its --mpi option"
        )
    os.environ[JOINED] = str(process)
    atexit.register(lambda: team.leave() if os.getpid() == process else None)  # Not in a fork.
    neighbours = comm.Split_type(mpi.COMM_TYPE_SHARED)
    _share_cores(neighbours)
    _joined[process] = _Place(team, neighbours.Get_rank())


def init() -> None:
    """Make the processes that a launcher started one job, and wait until all have joined it.

    Call it first in the program. From then on a rank that fails ends the job. It does nothing
    without a launcher, or with `KROTON_DISTRIBUTED=off`.

    >>> kt.distributed.init()
    >>> kt.distributed.size()
    1
    """
    if not _joined and launched_rank() is not None and chosen_by_variable() is not False:
        _join()


def _follow_the_variable() -> None:
    if chosen_by_variable() is None:
        raise ConfigError(
            f"a launcher started this process as rank {launched_rank()} of "
            f"{launched_size() or 'several'}, and kroton cannot tell whether they work together.\n"
            "  For one job that shares its batches and averages its gradients, call "
            "kroton.distributed.init() first, or set KROTON_DISTRIBUTED=on.\n"
            "  For independent runs, each with files of its own, set KROTON_DISTRIBUTED=off."
        )
    init()


def _place() -> _Place:
    """Whatever depends on the other ranks asks here, so nothing acts on a guess."""
    if _alone_depth:
        return _SINGLE
    if not _joined and launched_rank() is not None:
        _follow_the_variable()
    return _joined.get(os.getpid(), _SINGLE)


def world() -> Team:
    return _place().team


def rank() -> int:
    """This process's number, from 0.

    >>> kt.distributed.rank(), kt.distributed.size()
    (0, 1)
    """
    return world().rank


def size() -> int:
    """How many ranks the job has: 1 without a launcher, and in an independent run."""
    return world().size


def local_rank() -> int:
    """This process's number among the ranks on its machine."""
    return _place().local_rank


@contextmanager
def alone() -> Iterator[None]:
    """Act as a single process inside the block: what is built or run there waits for no one."""
    global _alone_depth
    _alone_depth += 1
    try:
        yield
    finally:
        _alone_depth -= 1


def share_of(length: int, rank: int, ranks: int) -> slice:
    each, extra = divmod(length, ranks)
    return slice(*(number * each + min(number, extra) for number in (rank, rank + 1)))


def shard(items: Any) -> Any:
    """This rank's slice of a sequence. The slices' lengths differ by at most one, and may be 0.

    >>> kt.distributed.shard(range(5))
    range(0, 5)
    """
    return items[share_of(len(items), rank(), size())]


def barrier() -> None:
    """Wait until every rank has come here."""
    world().meet("pass a barrier")


def broadcast(value: T) -> T:
    """Rank 0's `value`, which must be picklable."""
    return world().broadcast(value)


def gather(value: T) -> list[T]:
    """The `value` of each rank, in order, on every rank. It must be picklable.

    >>> kt.distributed.gather("here")
    ['here']
    """
    return world().gather(value)


def synchronize(variables: Iterable[SharedVariable]) -> None:
    """Give these shared variables the values that they have on rank 0."""
    variables = list(variables)
    for x in variables:
        if not isinstance(x, SharedVariable):
            raise ArgumentError(f"cannot synchronise {x!r}: it is not a shared variable")
    if size() == 1:
        return
    values = [x.get_value(borrow=True) for x in variables]
    layouts = gather([(np.shape(value), getattr(value, "dtype", None)) for value in values])
    for other, layout in enumerate(layouts):
        if layout != layouts[0]:
            raise ShapeError(
                f"the variables of rank {other} differ from those of rank 0 in number, shape or "
                "dtype; every rank must build the same model"
            )
    for x, value in zip(variables, values, strict=True):
        received = broadcast(value)
        if rank():
            x.set_value(received)
