"""kroton's profiles, under Theano's names."""

from __future__ import annotations

import sys
from collections import Counter
from typing import Any

from kroton import Profile
from kroton.config import config

from .._dialect import counterpart_of


@counterpart_of(Profile)
class ProfileStats(Profile):
    """Adds up the calls of every function that is given it."""

    compile_time = property(lambda profile: sum(profile.compile_seconds.values()))
    fct_call_time = vm_call_time = property(lambda profile: profile.seconds)
    fct_callcount = property(lambda profile: profile.calls)
    message = property(lambda profile: profile.name)

    def __init__(
        self,
        atexit_print: bool = True,
        flag_time_thunks: Any = None,
        gpu_checks: bool = True,
        message: str | None = None,
    ) -> None:
        super().__init__(message or "profile")
        if atexit_print and config.profile:
            self.show_at_exit()

    def summary(self, file: Any = None, n_ops_to_print: int = 20, **options: Any) -> None:
        print(self.table(n_ops_to_print), file=file or sys.stderr)

    print_summary = summary

    def op_callcount(self) -> dict[str, float]:
        return self._by_kernel("runs")

    def op_time(self) -> dict[str, float]:
        return self._by_kernel("seconds")

    def _by_kernel(self, field: str) -> dict[str, float]:
        found: Counter[str] = Counter()
        for kernel in self.kernels:
            found[kernel.name] += getattr(kernel, field)
        return dict(found)
