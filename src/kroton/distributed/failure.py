"""Ending the whole job when one of its ranks fails.

Left alone, a failing rank waits in `MPI_Finalize` for the others, which wait for its gradients.
"""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import threading
import time
from typing import Any, NoReturn

from kroton.distributed.launch import launched_rank

_RELAY_SECONDS = 0.2  # An abort makes the launcher drop the output that it has not passed on yet.


def end_job(status: int) -> None:
    """Stop every rank. It returns only if the launcher will do so when this process exits."""
    with contextlib.suppress(OSError, ValueError):
        print(f"kroton: rank {launched_rank()} failed, so the job ends", file=sys.stderr)
        sys.stderr.flush()
        sys.stdout.flush()
    time.sleep(_RELAY_SECONDS)
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi and mpi.Is_initialized():
        if not mpi.Is_finalized():
            mpi.COMM_WORLD.Abort(status)
    elif "MPI_LOCALNRANKS" in os.environ:
        # Until a process has joined, MPICH's launcher overlooks any end of it but a signal.
        signal.raise_signal(signal.SIGKILL)


class _Exit(SystemExit):
    @property
    def code(self) -> Any:  # type: ignore[override]
        """The interpreter asks, from no frame, when nothing has caught the exception."""
        (status,) = self.args
        if sys._getframe().f_back is None and launched_rank() is not None:
            if not isinstance(status, int):
                print(status, file=sys.stderr)
                status = 1
            end_job(status)
        return status


def watch_for_failure() -> None:
    """Make an uncaught exception, or `sys.exit` with an error, end the job."""
    report, leave, process = sys.excepthook, sys.exit, os.getpid()

    def excepthook(kind: type[BaseException], error: BaseException, traceback: Any) -> None:
        report(kind, error, traceback)
        if os.getpid() == process:
            end_job(128 + signal.SIGINT if issubclass(kind, KeyboardInterrupt) else 1)

    def exit(status: Any = None, /) -> NoReturn:
        if status in (None, 0) or threading.current_thread() is not threading.main_thread():
            leave(status)
        raise _Exit(status)

    sys.excepthook, sys.exit = excepthook, exit
