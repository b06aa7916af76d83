"""What a function does besides computing its results, noted while `jit` traces it."""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from kroton.core.shared import SharedVariable
from kroton.core.variable import Variable, users_line
from kroton.errors import ArgumentError, DuplicateUpdateError, GraphTypeError

REMEDY_FOR_CONDITIONS = (
    "Choose with kt.where or kt.cond, loop with kt.while_loop, or name the argument in "
    "jit's `static`."
)


RandomStates = weakref.WeakKeyDictionary[Any, list[SharedVariable]]  # Those of each stream.


class UnknownLengthError(GraphTypeError):
    """Python iterates over a traced array. `jit` can trace again, with the short axes declared."""


@dataclass
class JitTrace:
    random_states: RandomStates  # All the traces of a function share them.
    modules: dict[int, Any] = field(default_factory=dict)  # Those that it looked at, by `id`.
    optimizers: list[weakref.ref[Any]] = field(default_factory=list)
    # The function may still change these dicts, as in `updates[w] = clip(updates[w], -1, 1)`.
    _updates: dict[int, Mapping[SharedVariable, Any]] = field(default_factory=dict)
    _is_composing: bool = False
    _draws: Counter[Any] = field(default_factory=Counter)

    def random_state(self, stream: Any, make: Callable[[], SharedVariable]) -> SharedVariable:
        """A draw goes on from where the same draw of another trace has come."""
        states = self.random_states.setdefault(stream, [])
        self._draws[stream] += 1
        if len(states) < self._draws[stream]:
            states.append(make())
        return self.latest_state(stream)

    def latest_state(self, stream: Any) -> SharedVariable:
        return self.random_states[stream][self._draws[stream] - 1]

    def add_updates(self, updates: Mapping[SharedVariable, Any]) -> None:
        if not self._is_composing:
            self._updates[id(updates)] = updates

    @property
    def is_composing(self) -> bool:
        return self._is_composing

    @contextmanager
    def composing(self) -> Iterator[None]:
        """Within it, updates are only parts of those that the caller will add."""
        previous, self._is_composing = self._is_composing, True
        try:
            yield
        finally:
            self._is_composing = previous

    def updates(self) -> dict[SharedVariable, Any]:
        merged: dict[SharedVariable, Any] = {}
        for target, value in (pair for part in self._updates.values() for pair in part.items()):
            if merged.setdefault(target, value) is not value:
                raise DuplicateUpdateError(
                    f"a jitted function gives {target!r} two updates, and both start from its old "
                    "value; combine them into one, or call the function twice"
                )
        return merged

    def note_read(self, module: Any, value: Any) -> None:
        """A module's attribute is being read."""
        self.modules[id(module)] = module
        if isinstance(value, SharedVariable) and any(value in u for u in self._updates.values()):
            raise ArgumentError(
                f"{value!r} is read after its update, which is stored only when the call "
                f"returns.\n  built at {users_line()}\n  Read it before the update for the old "
                "value, or in a second jitted function for the new one."
            )


current_trace: ContextVar[JitTrace | None] = ContextVar("current_trace", default=None)


def is_traced(x: Variable) -> bool:
    """Whether a Python condition on `x` can only be meant for its values."""
    return current_trace.get() is not None and not isinstance(x, SharedVariable)
