"""Refusing assignments to a parameter or a module that would otherwise do nothing."""

from __future__ import annotations

import difflib
import sys
import traceback
from collections.abc import Iterable, Mapping

from kroton.errors import ArgumentError

_DIGITS = "0123456789"


def by_own_method(owner: object) -> bool:
    """Whether the assignment that called `owner.__setattr__` is in one of its own methods."""
    frame = sys._getframe(2)
    return frame.f_code.co_varnames[:1] == ("self",) and frame.f_locals.get("self") is owner


def in_a_formula() -> bool:
    """Whether the `p += x` that called an operator is the library's, or in an optimiser's step.

    There it means `p = p + x`, and no one expects the parameter to change.
    """
    frames = traceback.walk_stack(sys._getframe(2))
    modules = [frame.f_globals.get("__name__", "") for frame, _ in frames]
    return modules[0].startswith("kroton.") or "kroton.optim.base" in modules


def _misspelt(name: str, known: Iterable[str]) -> str | None:
    """`layer3` beside `layer2`, or `weight_mask` beside `weight`, is a name of its own."""
    stem = name.rstrip(_DIGITS)
    near = [k for k in known if abs(len(k) - len(name)) < 2 and k.rstrip(_DIGITS) != stem]
    return next(iter(difflib.get_close_matches(name, near, 1, 0.75)), None)


def check_new_name(label: str, name: str, known: Iterable[str], foreign: Mapping[str, str]) -> None:
    """Refuse a new attribute that is one of `known` misspelt, or has a remedy in `foreign`."""
    if name.startswith("_"):
        return
    remedy = foreign.get(name)
    if remedy is None and (meant := _misspelt(name, [*known, *foreign])):
        remedy = foreign.get(meant, f"did you mean `{meant}`?")
    if remedy is not None:
        raise ArgumentError(f"setting `{name}` on {label} would do nothing; {remedy}")
