"""Keep a computation's programs on disk, so that a later function for it skips the compiler.

The key covers all that decides a program but the sizes of a call and the contents of constant
arrays. Under it are a few numbered entries, each of which opens with the contents' digest and the
sizes that it is for. So a loop that puts new data into its graphs cannot flood the cache.

An entry names its kernels, whose object code has entries of its own.
"""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import json
import sys
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import llvmlite.binding as llvm
import numpy as np

import kroton._executor as executor
from kroton.compiler.observed import Observed
from kroton.compiler.options import Options
from kroton.compiler.program import host
from kroton.compiler.program.encoding import Unstorable, decode, encode, record_classes
from kroton.compiler.rewrite.folding import Folded
from kroton.config import config
from kroton.core import constraints, panels
from kroton.core.dtypes import numpy_dtype
from kroton.core.hashing import Fingerprint
from kroton.core.shared import SharedVariable
from kroton.system.host import cache_sizes
from kroton.system.sources import source_digest
from kroton.targets import cache
from kroton.targets.cpu import foreign, image, jit
from kroton.targets.cpu.image import Code, Image
from kroton.targets.cpu.machine import host_machine

_PROGRAMS = 16  # Under one key.
_CLASSES = record_classes(constraints, foreign, host, image, panels)


class Linked(NamedTuple):
    """A program, and what loading it takes."""

    image: Image
    kernels: Mapping[str, jit.Loaded]
    shared: Sequence[SharedVariable]

    def load(self) -> executor.Program:
        return self.image.load(self.kernels, [x.storage for x in self.shared])


@functools.cache
def _libraries() -> str:
    """SciPy is slow to import, so the file that states its version stands for it."""
    scipy = importlib.util.find_spec("scipy")
    origin = scipy and scipy.origin
    stated = Path(origin).with_name("version.py").read_text() if origin else None
    return repr((sys.version, llvm.llvm_version_info, np.__version__, stated))


def _bfloat16_number() -> int | None:
    """NumPy numbers other libraries' dtypes in the order of their imports."""
    return numpy_dtype("bfloat16").num if "ml_dtypes" in sys.modules else None


def _encoded(program: Linked, graph: Fingerprint, folds: Folded) -> bytes:
    numbers = {x: number for number, x in enumerate(graph.shared)}
    return encode((program.image, [numbers[x] for x in program.shared]), graph, folds, _CLASSES)


def _decoded(stored: bytes, graph: Fingerprint, options: Options) -> Linked | None:
    """None if a kernel is gone."""
    found, numbers = decode(stored, graph, _CLASSES)
    names = dict.fromkeys(x.name for x in found.addresses if isinstance(x, Code))
    kernels = jit.find(names, host_machine(options.vectors))
    return None if kernels is None else Linked(found, kernels, [graph.shared[n] for n in numbers])


def through_stored_form(
    program: Linked, graph: Fingerprint, folds: Folded, options: Options
) -> Linked:
    """The program as a later process would read it, if it can be stored. No entry is touched."""
    try:
        read = _decoded(_encoded(program, graph, folds), graph, options)
    except Unstorable:
        return program
    assert read is not None
    return read


class StoredPrograms:
    """The entries for one graph. `sizes` say, in JSON's terms, which calls a program is for."""

    def __init__(self, graph: Fingerprint, options: Options, observed: Observed) -> None:
        self._graph, self._options, self._source = graph, options, source_digest()
        self._keys: list[str] = []
        self._free: list[str] = []  # Keys under which `find` saw nothing that could be loaded.
        with contextlib.suppress(OSError, ValueError):
            fixed = [observed.fixed_sizes.get(x) for x in graph.shared]
            machine = host_machine(options.vectors), cache_sizes()
            settings = options, config.compile_key(), observed.layouts
            libraries = _libraries(), _bfloat16_number()
            described = repr((graph.outline, fixed, settings, machine, libraries, self._source))
            if self._source:
                key = cache.key_for("p", described)
                self._keys = [cache.key_for("p", f"{key} {n}") for n in range(_PROGRAMS)]

    def find(self, admits: Callable[[Any], bool]) -> Iterator[Linked]:
        """Those whose `sizes` are admitted."""
        for key in self._keys:
            try:
                found = None
                if entry := cache.load(key):
                    digest, sizes, stored = entry.split(b"\n")
                    if digest.decode() != self._graph.digest or not admits(json.loads(sizes)):
                        continue
                    found = _decoded(stored, self._graph, self._options)
            except Exception:  # If folding raised it, compiling will too.
                found = None
            if found is None:
                self._free.append(key)
            else:
                yield found

    def keep(self, program: Linked, sizes: Any, folds: Folded) -> None:
        """Call it when `find` has given nothing that serves."""
        # The compiler's modules are imported late, so they may be newer than the key.
        if self._keys and source_digest() == self._source:
            with contextlib.suppress(Unstorable):
                opening = f"{self._graph.digest}\n{json.dumps(sizes)}\n"
                entry = opening.encode() + _encoded(program, self._graph, folds)
                key = self._free.pop(0) if self._free else self._keys[zlib.crc32(entry) % _PROGRAMS]
                cache.save(key, entry)
