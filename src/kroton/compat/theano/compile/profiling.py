"""kroton's profiles, under Theano's names."""

from __future__ import annotations

import sys
from collections import Counter
from typing import Any

from kroton.compiler.profile import Profile
from kroton.config import config

from .._door import extend


class ProfileStats(Profile):
    """Adds up the calls of every function that is given it."""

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


def _summary(profile: Profile, file: Any = None, n_ops_to_print: int = 20, **options: Any) -> None:
    print(profile.table(n_ops_to_print), file=file or sys.stderr)


def _by_kernel(field: str) -> Any:
    def totals(profile: Profile) -> dict[str, float]:
        found: Counter[str] = Counter()
        for kernel in profile.kernels:
            found[kernel.name] += getattr(kernel, field)
        return dict(found)

    return totals


extend(
    Profile,
    compile_time=property(lambda profile: sum(profile.compile_seconds.values())),
    fct_call_time=Profile.seconds,
    fct_callcount=Profile.calls,
    message=property(lambda profile: profile.name),
    op_callcount=_by_kernel("runs"),
    op_time=_by_kernel("seconds"),
    print_summary=_summary,
    summary=_summary,
    vm_call_time=Profile.seconds,
)
