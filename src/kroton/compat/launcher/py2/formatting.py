"""How Python 2 and NumPy 1.11 turned values into text, which programs put in names and files."""

from __future__ import annotations

import atexit
import functools
import re
import string
import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from kroton.compat.launcher.operators import ARITHMETIC
from kroton.compat.launcher.py2.strings import as_text

_UNCHANGED = {bool, int, str, type(None)}
_FORMAT_THEMSELVES = {int, str}
_ONLY_LAYOUT = re.compile(r"(.?[<>^=])?[-+ 0-9,]*")
_CONVERSION = re.compile(r"%(?:\(([^)]*)\))?([-+ #0-9.*]*)[hlL]?(.)", re.DOTALL)


def _in_old_style(convert: Callable[[Any], str], value: Any) -> str:
    with np.printoptions(legacy="1.13"):
        return convert(value).replace("\\udc", "\\x")


def old_str(value: Any = "") -> str:
    """A float had twelve digits."""
    if type(value) in _UNCHANGED:
        return str(value)
    if type(value) is bytearray:
        value = bytes(value)
    elif type(value) is np.ndarray and not value.ndim:
        value = value.item()
    if type(value) in (float, np.float64):
        return format(value, ".12")
    return as_text(value) if isinstance(value, bytes) else _in_old_style(str, value)


def old_repr(value: Any) -> str:
    if type(value) in (bool, float, int):
        return repr(value)
    return _in_old_style(repr, as_text(value))


def old_format(value: Any, spec: str = "") -> str:
    """Whatever had no format of its own was formatted as its text."""
    if isinstance(value, np.ndarray | np.generic) and not value.ndim:
        value = value.item()
    if type(value) is float and _ONLY_LAYOUT.fullmatch(spec):
        spec += ".12"
    formats = next(kind for kind in type(value).__mro__ if "__format__" in vars(kind))
    if isinstance(value, bytes) or formats in (object, np.ndarray):
        value = old_str(value)
    return format(value, spec)


class _Formatter(string.Formatter):
    def format_field(self, value: Any, format_spec: str) -> str:
        return old_format(value, format_spec)

    def convert_field(self, value: Any, conversion: str | None) -> Any:
        return value if conversion is None else {"r": old_repr, "s": old_str}[conversion](value)


def format_method(template: str, /, *args: Any, **keywords: Any) -> str:
    if not keywords and _FORMAT_THEMSELVES.issuperset(map(type, args)):
        return str.format(template, *args)
    return _Formatter().vformat(as_text(template), args, keywords)


class _Shown:
    """Stands in for a value under `%s` or `%r`."""

    def __init__(self, value: Any) -> None:
        self._value = value

    def __str__(self) -> str:
        return old_str(self._value)

    def __repr__(self) -> str:
        return old_repr(self._value)


def _argument(value: Any, conversion: str) -> Any:
    if conversion in "rs":
        return _Shown(value)
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.item()
    return int(value) if conversion in "oxX" and isinstance(value, float) else value


@functools.lru_cache(1024)
def _conversions(template: str) -> tuple[str, bool]:
    """The letter for each argument, and whether the arguments have names."""
    found = [parts for parts in _CONVERSION.findall(template) if parts[2] != "%"]
    letters = "".join("d" * flags.count("*") + letter for _, flags, letter in found)
    return letters, any(key for key, _, _ in found)


def percent(left: Any, right: Any, arithmetic: str = "mod") -> Any:
    """The operator `%`."""
    if not isinstance(left, str | bytes):
        return ARITHMETIC[arithmetic](left, right)
    template = as_text(left)
    letters, named = _conversions(template)
    if named and isinstance(right, Mapping):

        def convert(found: re.Match[str]) -> str:
            key, flags, letter = found.groups()
            return "%" if key is None else f"%{flags}{letter}" % (_argument(right[key], letter),)

        return _CONVERSION.sub(convert, template)
    values = right if isinstance(right, tuple) else (right,)
    plain = "r" not in letters and _UNCHANGED.issuperset(map(type, values))
    if plain or named or len(values) != len(letters):
        return template % right
    return template % tuple(map(_argument, values, letters))


# The streams, by identity, on which a `print` with a trailing comma has left a space pending.
_soft_space: dict[int, Any] = {}


def print_statement(*values: Any, end: str = "\n", file: Any = None) -> None:
    stream = sys.stdout if file is None else file
    for value in values:
        text = old_str(value)
        stream.write(text if _soft_space.pop(id(stream), None) is None else " " + text)
        if not (isinstance(value, str) and text[-1:].isspace() and text[-1] != " "):
            _soft_space[id(stream)] = stream
    if end == "\n":
        write_text(stream, end)


def print_function(*values: Any, **options: Any) -> None:
    print(*map(old_str, values), **options)


def write_text(stream: Any, text: Any) -> Any:
    _soft_space.pop(id(stream), None)
    return stream.write(as_text(text))


@atexit.register
def _end_last_line() -> None:
    if id(sys.stdout) in _soft_space and not getattr(sys.stdout, "closed", False):
        sys.stdout.write("\n")
