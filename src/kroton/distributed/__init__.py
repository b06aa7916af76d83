"""Several processes or machines, through MPI. Without `mpiexec` there is one rank, and no MPI."""

from kroton.core import serial
from kroton.distributed.collectives import batch_norm, grad, mean, sum
from kroton.distributed.job import (
    alone,
    barrier,
    broadcast,
    gather,
    init,
    local_rank,
    rank,
    shard,
    size,
    synchronize,
)

__all__ = [
    "alone",
    "barrier",
    "batch_norm",
    "broadcast",
    "gather",
    "grad",
    "init",
    "local_rank",
    "mean",
    "rank",
    "shard",
    "size",
    "sum",
    "synchronize",
]

serial.publish(__name__)
