"""Give a function its programs for the CPU: from the disk cache, or else from the compiler.

The compiler is imported only when it is needed, since that takes longer than loading a program.
"""

from __future__ import annotations

import functools
import importlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

import kroton._executor as executor
from kroton.compiler.observed import Observed
from kroton.compiler.options import Options
from kroton.compiler.profile import Profile
from kroton.compiler.rewrite.folding import recording_folds
from kroton.core.computation import Computation
from kroton.core.hashing import fingerprint
from kroton.targets.cpu.stored import StoredPrograms, through_stored_form

if TYPE_CHECKING:
    from kroton.compiler.pipeline import Levels
    from kroton.targets.cpu.compiler import Compiler


class Provider:
    """With `verify`, every program is compiled afresh, and then written and read in memory."""

    def __init__(self, computation: Computation, options: Options, profile: Profile | None) -> None:
        self.computation, self.options, self.profile = computation, options, profile

    @functools.cached_property
    def _compiler(self) -> Compiler:
        module = importlib.import_module("kroton.targets.cpu.compiler")
        return module.Compiler(self.computation, self.options, self.profile)

    def preview(self, observed: Observed) -> Levels:
        return self._compiler.preview(observed)

    def programs(self, observed: Observed) -> Iterator[executor.Program]:
        """The stored programs that may suit this call, and then a new one."""
        options = self.options
        # A profile and the checking mode put objects of this process into the program.
        is_plain = not self.profile and options.check_memory == "off" and not observed.any_size
        graph = fingerprint(self.computation) if is_plain else None
        stored = StoredPrograms(graph, options, observed) if graph and not options.verify else None
        if stored:
            yield from (program.load() for program in stored.find(observed.is_admitted))

        with recording_folds() as folds:
            levels = self._compiler.levels(observed)
        program = self._compiler.linked(levels)
        if stored:
            stored.keep(program, levels.program.ranges, folds)
        elif graph:
            program = through_stored_form(program, graph, folds, options)
        yield program.load()
