"""Whose rules a graph is being built by. The outermost library call decides."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import ParamSpec, TypeVar

from kroton.config import config

P = ParamSpec("P")
R = TypeVar("R")

_building: ContextVar[str | None] = ContextVar("building", default=None)


def current_dialect() -> str:
    return _building.get() or "native"


def operators_dialect() -> str:
    """The dialect that an operator or a method would build in, if it were called now."""
    return _building.get() or config.dialect


def is_building() -> bool:
    """Whether a library call is under way, as opposed to the user's own code."""
    return _building.get() is not None


def default_float() -> str:
    return config.theano_float if current_dialect() == "theano" else "float32"


@contextmanager
def building_in(dialect: str | None) -> Iterator[None]:
    """Force a dialect on the block. Pass None around a call back into the user's code."""
    token = _building.set(dialect)
    try:
        yield
    finally:
        _building.reset(token)


def _outermost(choose: Callable[[], str], function: Callable[P, R]) -> Callable[P, R]:
    @functools.wraps(function)
    def scoped(*args: P.args, **kwargs: P.kwargs) -> R:
        if _building.get() is not None:
            return function(*args, **kwargs)
        token = _building.set(choose())
        try:
            return function(*args, **kwargs)
        finally:
            _building.reset(token)

    return scoped


def native(function: Callable[P, R]) -> Callable[P, R]:
    """Build natively when the user calls, and in the caller's dialect when the library does."""
    return _outermost(lambda: "native", function)


def theano(function: Callable[P, R]) -> Callable[P, R]:
    """Build by Theano's rules when the user calls."""
    return _outermost(lambda: "theano", function)


def ambient(function: Callable[P, R]) -> Callable[P, R]:
    """Build in `config.dialect` when the user calls. For operators and methods."""
    return _outermost(lambda: config.dialect, function)


def with_theano_form(method: Callable[..., R], form: Callable[..., R]) -> Callable[..., R]:
    """A method whose arguments differ by dialect. The library's own calls always get `method`."""

    @functools.wraps(method)
    def chosen(*args: object, **kwargs: object) -> R:
        theirs = _building.get() is None and config.dialect == "theano"
        return (form if theirs else method)(*args, **kwargs)

    return chosen
