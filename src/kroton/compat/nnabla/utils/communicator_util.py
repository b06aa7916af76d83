"""The communicator of a program that may or may not have been started by MPI."""

import os
from typing import Any

from kroton.errors import UnsupportedError

from ..communicators import MultiProcessCommunicator
from ..logger import logger

__all__ = ["create_communicator", "current_communicator", "single_or_rankzero"]


def current_communicator() -> Any:
    """None, which stands for a single process."""
    return None


def create_communicator(
    ignore_error: bool = False, extension_module: str = "cudnn", type_config: str = "float"
) -> Any:
    """None in a single process, and an error under `mpirun`."""
    if os.environ.get("OMPI_COMM_WORLD_SIZE", "1") != "1":
        try:
            return MultiProcessCommunicator()
        except UnsupportedError as error:
            if not ignore_error:
                raise
            logger.warning("%s", error)
    return None


def single_or_rankzero() -> bool:
    communicator = current_communicator()
    return communicator is None or communicator.rank == 0
