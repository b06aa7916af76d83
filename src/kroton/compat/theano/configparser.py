"""`theano.config`: flags, where their first values come from, and `change_flags`."""

from __future__ import annotations

import configparser
import functools
import os
import shlex
from collections.abc import Callable, Mapping
from typing import Any

from kroton.config import config as settings
from kroton.errors import ConfigError
from kroton.extend.system import warn_user

if not __name__.startswith("theano."):  # A second copy would have classes and flags of its own.
    raise ImportError("call kroton.compat.install(), and then import this package as `theano`")

_flags: dict[str, ConfigParam] = {}
_config_var_list: list[ConfigParam] = []


def parse_config_string(config_string: str, issue_warnings: bool = True) -> dict[str, str]:
    """The flags in "a=1,b.c=2". Quotes protect commas, and a later value wins."""
    items = shlex.shlex(config_string, posix=True)
    items.whitespace, items.whitespace_split, items.commenters = ",", True, ""
    flags = {}
    try:
        given = [item.strip() for item in items]
    except ValueError as error:
        raise ConfigError(f"cannot read the flags {config_string!r}: {error}") from None
    for item in filter(None, given):
        name, equals, value = item.partition("=")
        if equals:
            flags[name.strip()] = value.strip()
        elif issue_warnings:
            warn_user(f"the Theano flag {name!r} has no value, and is ignored")
    return flags


def _read_files() -> dict[str, str]:
    paths = os.environ.get("THEANORC", f"~/.theanorc{os.pathsep}~/.theanorc.txt").split(os.pathsep)
    parser = configparser.ConfigParser(
        interpolation=None, strict=False, inline_comment_prefixes=";"
    )
    try:
        for path in map(os.path.expanduser, paths):
            parser.read(path, encoding="utf-8-sig")
    except (configparser.Error, UnicodeError) as error:
        raise ConfigError(
            f"cannot read {path}, which must be an INI file in UTF-8: {error}"
        ) from None
    return {
        f"{section}.{name}".removeprefix("global.").lower(): value
        for section in parser.sections()
        for name, value in parser.items(section)
    }


THEANO_FLAGS = os.environ.get("THEANO_FLAGS", "")
THEANO_FLAGS_DICT = parse_config_string(THEANO_FLAGS)
_from_files = _read_files()


class ConfigParam:
    """One flag. `filter` converts each value given, and raises `ValueError` for a bad one."""

    fullname = ""
    doc = ""

    def __init__(
        self, default: Any, filter: Callable[[Any], Any] | None = None, allow_override: bool = True
    ) -> None:
        self.default, self.filter, self.allow_override = default, filter, allow_override

    def __get__(self, config: Any, owner: type | None = None) -> Any:
        if "val" not in vars(self):
            self.val = self._checked(self.default() if callable(self.default) else self.default)
        return self.val

    def __set__(self, config: Any, value: Any) -> None:
        if not self.allow_override and self.fullname in _flags:
            raise ConfigError(f"{self.fullname} can be set only before theano is imported")
        self.val = self._checked(value)

    def _checked(self, value: Any) -> Any:
        try:
            return self.filter(value) if self.filter else value
        except (TypeError, ValueError) as error:
            raise ConfigError(f"the flag {self.fullname} cannot be {value!r}: {error}") from None


class EngineParam(ConfigParam):
    """A flag that is another name for one of kroton's settings."""

    def __init__(self, setting: str) -> None:
        super().__init__(None)
        self.setting = setting

    def __get__(self, config: Any, owner: type | None = None) -> Any:
        value = getattr(settings, self.setting)
        return os.fspath(value) if isinstance(value, os.PathLike) else value

    def __set__(self, config: Any, value: Any) -> None:
        try:
            setattr(settings, self.setting, value)
        except ConfigError as error:
            raise ConfigError(str(error).replace(self.setting, self.fullname, 1)) from None


def TypedParam(
    default: Any,
    mytype: Callable[[Any], Any],
    is_valid: Callable[[Any], bool] | None = None,
    allow_override: bool = True,
) -> ConfigParam:
    def convert(value: Any) -> Any:
        converted = mytype(value)
        if is_valid and not is_valid(converted):
            raise ValueError("it is not among the values that the flag takes")
        return converted

    return ConfigParam(default, convert, allow_override)


def _boolean(value: Any) -> bool:
    if str(value) not in ("True", "true", "1", "False", "false", "0"):
        raise ValueError("use True or False")
    return str(value) in ("True", "true", "1")


def _typed(kind: Callable[[Any], Any]) -> Callable[..., ConfigParam]:
    def param(default: Any, is_valid: Any = None, allow_override: bool = True) -> ConfigParam:
        return TypedParam(default, kind, is_valid, allow_override)

    return param


StrParam, IntParam = _typed(str), _typed(int)
FloatParam, BoolParam = _typed(float), _typed(_boolean)


def EnumStr(default: str, *options: str, allow_override: bool = True) -> ConfigParam:
    def choose(value: Any) -> str:
        if str(value) not in (default, *options):
            raise ValueError(f"use one of {', '.join((default, *options))}")
        return str(value)

    return ConfigParam(default, choose, allow_override)


class TheanoConfigParser:
    """The flags as attributes. The dots in a flag's name lead through sections.

    Each section has a class of its own, of which its flags are descriptors. That is how the tools
    that patch an attribute for the length of a test know to restore it by assignment.
    """

    def __new__(cls, prefix: str = "") -> TheanoConfigParser:
        return object.__new__(type(cls.__name__, (cls,), {}))

    def __init__(self, prefix: str = "") -> None:
        self._prefix = prefix

    def __getattr__(self, name: str) -> Any:
        fullname = vars(self).get("_prefix", "") + name
        raise AttributeError(f"kroton does not provide theano.config.{fullname}")

    def __setattr__(self, name: str, value: Any) -> None:
        if flag := _flags.get(vars(self).get("_prefix", "") + name):
            setattr(type(self), name, flag)
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        """`mock` deletes what it has patched, and assigns the old value only if none is left."""
        if self._prefix + name in _flags:
            delattr(type(self), name)
        else:
            super().__delattr__(name)

    def __reduce__(self) -> tuple[Any, ...]:
        return _section, (self._prefix,)

    def __dir__(self) -> list[str]:
        own = (name.removeprefix(self._prefix) for name in _flags if name.startswith(self._prefix))
        return sorted({name.partition(".")[0] for name in own})

    def __str__(self) -> str:
        own = [name for name in sorted(_flags) if name.startswith(self._prefix)]
        return "\n".join(f"{name} = {_flags[name].__get__(self)}" for name in own)


config = TheanoConfigParser()


def _section(prefix: str) -> TheanoConfigParser:
    return functools.reduce(getattr, prefix.split(".")[:-1], config)


def AddConfigVar(
    name: str,
    doc: str,
    configparam: ConfigParam,
    root: TheanoConfigParser = config,
    in_c_key: bool = True,
) -> None:
    """Add a flag. Its first value comes from `THEANO_FLAGS`, else `.theanorc`, else its default."""
    fullname = root._prefix + name
    if fullname in _flags:
        raise AttributeError(f"the flag {fullname} already exists")
    for section in name.split(".")[:-1]:
        root = vars(root).setdefault(section, TheanoConfigParser(f"{root._prefix}{section}."))
    configparam.fullname, configparam.doc = fullname, doc
    given = THEANO_FLAGS_DICT.pop(fullname, _from_files.get(fullname.lower()))
    if given is not None:
        configparam.__set__(root, given)
    elif not callable(configparam.default):
        configparam._checked(configparam.default)
    _flags[fullname] = configparam
    setattr(type(root), name.rpartition(".")[2], configparam)
    _config_var_list.append(configparam)


class change_flags:
    """Set flags for the length of a `with` block, or of each call of a decorated function."""

    def __init__(self, args: Mapping[str, Any] | tuple[Any, ...] = (), **kwargs: Any) -> None:
        self.values = dict(args, **kwargs)
        for name in self.values:
            if name not in _flags:
                raise ConfigError(f"there is no flag called {name!r}")
        self._saved: list[dict[str, Any]] = []

    def __enter__(self) -> None:
        saved: dict[str, Any] = {}
        self._saved.append(saved)
        try:
            for name, value in self.values.items():
                before = _flags[name].__get__(config)
                _flags[name].__set__(config, value)
                saved[name] = before
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *exception: object) -> None:
        for name, value in self._saved.pop().items():
            _flags[name].__set__(config, value)

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def with_flags(*args: Any, **kwargs: Any) -> Any:
            with change_flags(self.values):
                return function(*args, **kwargs)

        return with_flags
