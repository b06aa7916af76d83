"""Contexts. Every one computes in float32. That of a GPU chooses the engine's device."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

from kroton import config
from kroton.compat._gpu import find_gpu
from kroton.errors import DeviceError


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
_displaced: list[str] = []  # The engine's device before the first context of a GPU.


def _device_of(ctx: Context) -> str | None:
    """None leaves the engine's setting alone."""
    if any(name.startswith("cud") for name in getattr(ctx, "backend", ())):
        with suppress(DeviceError):
            device = find_gpu(ctx.device_id)
            _displaced[:] = _displaced or [config.device]
            return device
    return _displaced[0] if _displaced else None


@contextmanager
def context_scope(ctx: Context) -> Iterator[None]:
    device = _device_of(ctx)
    _scopes.append(ctx)
    try:
        with config.change(device=device) if device else nullcontext():
            yield
    finally:
        _scopes.pop()


def set_default_context(ctx: Context) -> None:
    if len(_scopes) > 1:
        raise AssertionError("the default context cannot be set inside a context_scope")
    _scopes[0], config.device = ctx, _device_of(ctx) or config.device


def get_current_context() -> Context:
    return _scopes[-1]
