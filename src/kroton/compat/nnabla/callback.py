"""Hooks that every function, or every solver, calls."""

from collections.abc import Callable
from typing import Any


class Hooks(dict[str, Callable[..., Any]]):
    def set(self, key: str, hook: Callable[..., Any] | None) -> None:
        if hook is not None:
            self[key] = hook

    def unset(self, key: str) -> None:
        self.pop(key, None)


before_function, after_function, after_clearing = Hooks(), Hooks(), Hooks()
before_solver, after_solver = Hooks(), Hooks()

set_function_pre_hook, unset_function_pre_hook = before_function.set, before_function.unset
set_function_post_hook, unset_function_post_hook = after_function.set, after_function.unset
set_solver_pre_hook, unset_solver_pre_hook = before_solver.set, before_solver.unset
set_solver_post_hook, unset_solver_post_hook = after_solver.set, after_solver.unset
