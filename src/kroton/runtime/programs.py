"""The programs of one function. Each serves a range of sizes, which its guards test."""

from __future__ import annotations

import contextlib
import functools
import importlib
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import kroton._executor as executor
from kroton.compiler.observed import Layouts, Observed, Strided
from kroton.compiler.options import Options
from kroton.compiler.profile import Profile
from kroton.core.computation import Computation
from kroton.core.types import TensorType
from kroton.system.host import collector_paused

if TYPE_CHECKING:
    from kroton.compiler.pipeline import Levels

_MOST_PROGRAMS = 32
_GUARDED_TRIES = 2
_LARGEST_COPIED = 16 << 10  # Bytes. The layout of so small an argument is not worth a program.


class Programs:
    def __init__(self, computation: Computation, options: Options, profile: Profile | None) -> None:
        self._computation, self._options, self.profile = computation, options, profile
        self._observed = Observed()
        self.loaded: list[Any] = []  # The latest to run comes first. The executor shares the list.

    @functools.cached_property
    def provider(self) -> Any:
        """LLVM is loaded only when something is compiled."""
        arguments = self._computation, self._options, self.profile
        if self._options.device == "cpu":
            return importlib.import_module("kroton.targets.cpu.provider").Provider(*arguments)
        return importlib.import_module("kroton.targets.cuda.compiler").Compiler(*arguments)

    def run(self, values: tuple[Any, ...]) -> list[Any]:
        results, tries = self._run_loaded(values), 0
        while results is None:
            # A program refuses the call that it was made for if a shared variable has just been
            # resized, or if a guard's arithmetic overflows. The latter would happen every time.
            results = self._run_another(values, any_size=tries >= _GUARDED_TRIES)
            tries += 1
        return results

    def _run_loaded(self, values: tuple[Any, ...]) -> list[Any] | None:
        """None if no program's guards hold."""
        if self._options.device == "cpu":
            return executor.run_first(self.loaded, values)
        for position, program in enumerate(self.loaded.copy()):
            if (results := program.run(values)) is not None:
                if position:
                    self.loaded = sorted(self.loaded, key=lambda other: other is not program)
                return results
        return None

    def _layouts(self, values: Sequence[Any]) -> Layouts:
        inputs, options = self._computation.inputs, self._options
        writes_to_one = not {x for x, _ in self._computation.updates}.isdisjoint(inputs)
        # A GPU and the checking mode copy the arguments anyway.
        if writes_to_one or options.device != "cpu" or options.check_memory != "off":
            return Layouts()
        strided = (
            (position, Strided(*layout))
            for position, (x, value) in enumerate(zip(inputs, values, strict=True))
            if isinstance(x.type, TensorType)
            and value.nbytes > _LARGEST_COPIED
            and (layout := executor.layout_of(value))
        )
        return Layouts(tuple(strided), _LARGEST_COPIED)

    def _run_another(self, values: tuple[Any, ...], any_size: bool) -> list[Any] | None:
        observed = self._observed.with_call(self._computation, values, self._layouts(values))
        if observed.fixed_sizes != self._observed.fixed_sizes:
            self.loaded.clear()
        self._observed = observed
        candidates = self.provider.programs(replace(observed, any_size=any_size))
        while True:
            with collector_paused():  # What compiling makes stays alive: it would only be walked.
                program = next(candidates, None)
            if program is None:
                return None
            # It goes last, so that it takes over the working memory of the first.
            self.loaded[_MOST_PROGRAMS - 1 :] = [program]
            if (results := self._run_loaded(values)) is not None:
                return results
            with contextlib.suppress(ValueError):
                self.loaded.remove(program)

    def preview(self, arguments: Sequence[Any] | None) -> Levels:
        """What these arguments, or else the last to need a program, get. It changes nothing."""
        last = self._observed
        call = (
            (last.arguments, last.layouts)
            if arguments is None
            else (arguments, self._layouts(arguments))
        )
        return self.provider.preview(last.with_call(self._computation, *call))

    def release(self) -> None:
        """Give back the working memory that is kept between calls."""
        for program in self.loaded:
            if isinstance(program, executor.Program):
                program.release()
