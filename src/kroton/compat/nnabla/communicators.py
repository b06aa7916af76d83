"""Training over several processes, which needs MPI."""

from typing import Any

from kroton.errors import UnsupportedError

__all__ = [
    "Communicator",
    "MultiProcessCommunicator",
    "MultiProcessDataParalellCommunicator",
    "MultiProcessDataParallelCommunicator",
]


class Communicator:
    def __init__(self, ctx: Any = None) -> None:
        raise UnsupportedError(
            "a communicator needs MPI support, which kroton does not have yet; run one process"
        )


MultiProcessCommunicator = MultiProcessDataParallelCommunicator = Communicator
MultiProcessDataParalellCommunicator = Communicator  # The original's first spelling.
