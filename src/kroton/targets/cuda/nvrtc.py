"""Compile kernels with NVRTC, which needs no GPU, and keep the results on disk."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from kroton.errors import DeviceError
from kroton.system.host import usable_cores
from kroton.targets import cache
from kroton.targets.cuda.printer import NAME, prelude

# A value may be recomputed in two kernels and then compared with itself, as in the gradient of a
# maximum. So it must round alike in both, which contraction to FMA would not promise.
OPTIONS = ("--std=c++17", "--fmad=false", "--disable-warnings")
_UNIT_BYTES = 60_000  # Of kernels that are compiled together.


def source_of(texts: Sequence[str]) -> str:
    """A translation unit, whose kernels are called k0, k1 and so on."""
    return "\n".join([prelude(), *(text.replace(NAME, f"k{n}") for n, text in enumerate(texts))])


def in_units(texts: Sequence[str]) -> list[list[str]]:
    units: list[list[str]] = []
    for text in dict.fromkeys(texts):
        if not units or sum(map(len, units[-1])) > _UNIT_BYTES:
            units.append([])
        units[-1].append(text)
    return units


def _call(function: str, *arguments: Any) -> Any:
    status, *results = getattr(importlib.import_module("cuda.bindings.nvrtc"), function)(*arguments)
    if status:
        raise DeviceError(f"{function} failed with {status.name}")
    return results


def version() -> list[int]:
    return _call("nvrtcVersion")


def _read(what: str, program: Any) -> bytes:
    (size,) = _call(f"nvrtcGet{what}Size", program)
    contents = bytearray(size)
    _call(f"nvrtcGet{what}", program, contents)
    return bytes(contents)


def compile_source(source: str, architecture: str, options: Sequence[str] = OPTIONS) -> bytes:
    """The cubin for an architecture such as "sm_90"."""
    (program,) = _call("nvrtcCreateProgram", source.encode(), b"kernels.cu", 0, [], [])
    try:
        flags = [flag.encode() for flag in (f"--gpu-architecture={architecture}", *options)]
        try:
            _call("nvrtcCompileProgram", program, len(flags), flags)
        except DeviceError as error:
            log = _read("ProgramLog", program).rstrip(b"\0").decode(errors="replace")
            raise DeviceError(f"cannot compile for {architecture}: {error}\n{log}") from None
        return _read("CUBIN", program)
    finally:
        _call("nvrtcDestroyProgram", program)


def cubins(sources: Sequence[str], architecture: str) -> list[bytes]:
    """From the disk cache, or compiled side by side."""
    salt = repr((architecture, OPTIONS, version()))
    keys = [cache.key_for("g", salt + source) for source in sources]
    found = list(map(cache.load, keys))
    with ThreadPoolExecutor(usable_cores()) as pool:
        jobs = [
            code or pool.submit(compile_source, source, architecture)
            for source, code in zip(sources, found, strict=True)
        ]
        codes = [job if isinstance(job, bytes) else job.result() for job in jobs]
    for key, old, code in zip(keys, found, codes, strict=True):
        if not old:
            cache.save(key, code)
    return codes
