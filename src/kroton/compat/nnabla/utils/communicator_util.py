"""The communicator of a program that may or may not have been started by MPI."""

from kroton.errors import KrotonError

from ..communicators import Communicator
from ..logger import logger

__all__ = ["create_communicator", "current_communicator", "single_or_rankzero"]

_current: Communicator | None = None


def current_communicator() -> Communicator | None:
    """The last that `create_communicator` gave."""
    return _current


def create_communicator(
    ignore_error: bool = False, extension_module: str = "cudnn", type_config: str = "float"
) -> Communicator | None:
    """None in a single process."""
    global _current
    try:
        communicator = Communicator()
        _current = communicator if communicator.size > 1 else None
    except KrotonError as error:
        if not ignore_error:
            raise
        logger.warning("%s", error)
    return _current


def single_or_rankzero() -> bool:
    return _current is None or _current.rank == 0
