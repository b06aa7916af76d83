"""Contexts. They are recorded and reported, but every one computes in float32 on the CPU."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any


class Context:
    def __init__(
        self, backend: Iterable[str] | None = None, array_class: str = "", device_id: str = "0"
    ) -> None:
        self.backend = ["cpu:float"] if backend is None else list(backend)
        self.array_class, self.device_id = array_class, str(device_id)

    def __getitem__(self, key: str) -> Any:
        return getattr(self, key)

    def __repr__(self) -> str:
        return f"Context({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"


_scopes = [Context()]


@contextmanager
def context_scope(ctx: Context) -> Iterator[None]:
    _scopes.append(ctx)
    try:
        yield
    finally:
        _scopes.pop()


def set_default_context(ctx: Context) -> None:
    if len(_scopes) > 1:
        raise AssertionError("the default context cannot be set inside a context_scope")
    _scopes[0] = ctx


def get_current_context() -> Context:
    return _scopes[-1]
