"""Compile on the other cores too. llvmlite runs one call at a time, so that takes processes."""

from __future__ import annotations

import contextlib
import marshal
import os
import subprocess
import sys
import threading
from collections.abc import Iterator

import llvmlite.binding as llvm

from kroton.system.platform import survive_broken_pipes
from kroton.targets.cpu import objects
from kroton.targets.cpu.machine import Machine

Jobs = Iterator[tuple[str, str]]  # Names and texts. Each goes to whoever asks for it first.

_START = """\
import sys
script, packages = sys.argv[1:]
sys.path.append(packages)
exec(compile(open(script, "rb").read(), script, "exec"))
"""


def _start() -> subprocess.Popen[bytes]:
    """A bare interpreter: it runs nothing of the user's, and finds only our own llvmlite."""
    if getattr(sys, "frozen", False) or "python" not in os.path.basename(sys.executable or ""):
        raise OSError("Python is embedded in another program")
    packages = os.path.dirname(os.path.dirname(llvm.__path__[0]))
    return subprocess.Popen(
        [sys.executable, "-I", "-S", "-B", "-c", _START, objects.__file__, packages],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    )


def _feed(
    helper: subprocess.Popen[bytes], machine: Machine, jobs: Jobs, codes: dict[str, bytes]
) -> None:
    survive_broken_pipes()
    assert helper.stdin and helper.stdout
    with contextlib.suppress(OSError, EOFError, ValueError), helper.stdout, helper.stdin:
        objects.send(machine[:3], helper.stdin)
        if marshal.load(helper.stdout) == llvm.llvm_version_info:
            for name, text in jobs:
                objects.send(text, helper.stdin)
                codes[name] = marshal.load(helper.stdout)


@contextlib.contextmanager
def helping(count: int, machine: Machine, jobs: Jobs, codes: dict[str, bytes]) -> Iterator[None]:
    """While the block runs, up to `count` processes take `jobs` and add to `codes`.

    Nothing waits for them: one that is slow or fails leaves its job for the caller to do.
    """
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError, RuntimeError):
            for _ in range(count):
                helper = stack.enter_context(_start())
                feeder = threading.Thread(target=_feed, args=(helper, machine, jobs, codes))
                feeder.start()
                stack.callback(feeder.join)
                stack.callback(helper.kill)
        yield
