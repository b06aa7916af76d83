"""Settings and their scopes."""

from __future__ import annotations

import importlib
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, Generic, TypeVar

from kroton.errors import ConfigError
from kroton.system.host import usable_cores

__all__ = ["config"]

T = TypeVar("T")
MAX_THREADS = 1024

# What a function reads when it is made, and keeps.
_COMPILE_SETTINGS = (
    "backend",
    "device",
    "tf32",
    "mixed_precision",
    "device_results",
    "num_threads",
    "winograd",
    "profile",
    "nan_guard",
    "check_memory",
    "verify",
    "vectors",
    "theano_float",
)


class _Setting(Generic[T]):
    """Its value comes from `change`, else from assignment, else from `KROTON_<NAME>`."""

    def __init__(self, parse: Callable[[Any], T], default: Callable[[], T]) -> None:
        self._parse, self._default = parse, default

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def parse(self, value: Any, source: str) -> T:
        try:
            return self._parse(value)
        except (TypeError, ValueError) as error:
            raise ConfigError(f"{source} cannot be {value!r}: {error}") from None

    def __get__(self, settings: Config, owner: type | None = None) -> T:
        for values in (settings._overrides.get({}), settings._values):
            if self._name in values:
                return values[self._name]
        variable = f"KROTON_{self._name.upper()}"
        text = os.environ.get(variable, "").strip()
        value = self.parse(text, variable) if text else self._default()
        settings._values[self._name] = value
        return value

    def __set__(self, settings: Config, value: T) -> None:
        scoped = settings._overrides.get({})
        values = scoped if self._name in scoped else settings._values
        values[self._name] = self.parse(value, self._name)
        settings._key = None


def _choice(*options: str) -> _Setting[str]:
    def parse(value: Any) -> str:
        if str(value) not in options:
            raise ValueError(f"use one of {', '.join(options)}")
        return str(value)

    return _Setting(parse, lambda: options[0])


def _switch(default: bool = False) -> _Setting[bool]:
    def parse(value: Any) -> bool:
        if str(value).lower() not in ("1", "true", "on", "0", "false", "off"):
            raise ValueError("use on or off")
        return str(value).lower() in ("1", "true", "on")

    return _Setting(parse, lambda: default)


def _megabytes(value: Any) -> int:
    if not str(value).isdecimal():
        raise ValueError("use a whole number of megabytes")
    return int(value)


def _thread_count(value: Any) -> int:
    if not str(value).isdecimal() or not 1 <= int(value) <= MAX_THREADS:
        raise ValueError(f"use a whole number from 1 to {MAX_THREADS}")
    return int(value)


def _device(value: Any) -> str:
    if not re.fullmatch(r"cpu|cuda(:[0-9]{1,4})?", str(value)):
        raise ValueError("use cpu, cuda, or cuda:N for the GPU with number N")
    return str(value)


def _directory(value: Any) -> Path:
    try:
        return Path(value).expanduser()
    except RuntimeError:
        raise ValueError("its home directory is unknown; give the full path") from None


def _user_cache() -> Path:
    """Imported late, so that a machine with KROTON_CACHE_DIR set needs one package fewer."""
    return importlib.import_module("platformdirs").user_cache_path("kroton")


class Config:
    """The settings. Assign to one, scope it with `change`, or set `KROTON_<NAME>`.

    >>> with config.change(num_threads=3):
    ...     config.num_threads
    3
    """

    __slots__ = ("_key", "_overrides", "_values")

    backend = _choice("cpu", "reference")
    device = _Setting(_device, lambda: "cpu")
    tf32 = _switch()
    mixed_precision = _switch()
    device_results = _switch()
    num_threads = _Setting(_thread_count, usable_cores)
    cache_dir = _Setting(_directory, _user_cache)
    cache_size = _Setting(_megabytes, lambda: 512)
    winograd = _switch(True)
    profile = _switch()
    nan_guard = _switch()
    check_memory = _choice("off", "end", "start")
    verify = _switch()
    defer_compilation = _switch(True)
    vectors = _choice("host", "avx512", "avx2", "neon")
    theano_float = _choice("float64", "float32", "float16")
    test_values = _choice("off", "ignore", "warn", "raise")

    def __init__(self) -> None:
        self._values: dict[str, Any] = {}
        self._overrides: ContextVar[dict[str, Any]] = ContextVar("overrides")
        self._key: tuple[dict[str, Any] | None, tuple[Any, ...]] | None = None

    def compile_key(self) -> tuple[Any, ...]:
        """The settings that a function made now would keep, as a key for a cache of functions."""
        scope, known = self._overrides.get(None), self._key
        if known is None or known[0] is not scope:
            known = self._key = scope, tuple(getattr(self, name) for name in _COMPILE_SETTINGS)
        return known[1]

    def __getstate__(self) -> tuple[None, dict[str, Any]]:
        """A copy or a pickle records the settings that are in force, and has no effect on them."""
        names = [name for name, item in vars(Config).items() if isinstance(item, _Setting)]
        return None, {"_values": {name: getattr(self, name) for name in names}}

    def __setstate__(self, state: tuple[None, dict[str, Any]]) -> None:
        Config.__init__(self)
        self._values.update(state[1]["_values"])

    @contextmanager
    def change(self, **settings: Any) -> Iterator[None]:
        """Use these settings inside the block, in this thread only."""
        scoped = dict(self._overrides.get({}))
        for name, value in settings.items():
            setting = vars(Config).get(name)
            if not isinstance(setting, _Setting):
                raise ConfigError(f"there is no setting called {name!r}")
            scoped[name] = setting.parse(value, name)
        token = self._overrides.set(scoped)
        try:
            yield
        finally:
            self._overrides.reset(token)


config = Config()
