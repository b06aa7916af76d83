"""Names that bridged Python 2 and 3. `six` is the library itself, which Theano once bundled."""

from __future__ import annotations

import configparser
import importlib
import sys
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping, ValuesView
from collections.abc import MutableMapping as DictMixin
from importlib import reload
from io import BytesIO
from operator import truediv as operator_div
from typing import Any

import six
from six import PY3, b

izip, imap, ifilter, next = zip, map, filter, six.next

_MOVED = "builtins configparser copyreg cPickle queue urllib urllib.error urllib.parse"
for _name in ("six", "six.moves", *(f"six.moves.{name}" for name in _MOVED.split())):
    sys.modules[f"{__name__}.{_name}"] = importlib.import_module(_name)


def exc_message(e: BaseException) -> Any:
    """The first argument of an exception, looking inside those that it wraps."""
    message: Any = e
    while isinstance(message, BaseException):
        message = message.args[0] if message.args else ""
    return message


def cmp(x: Any, y: Any) -> int:
    return int(x > y) - int(x < y)


def get_unbound_function(unbound: Any) -> Any:
    return getattr(unbound, "__func__", unbound)


def decode_with(x: bytes, encoding: str = "utf-8") -> str:
    return x.decode(encoding)


decode = decode_with


def decode_iter(itr: Iterable[bytes]) -> Iterator[str]:
    return map(decode, itr)


class DefaultOrderedDict(OrderedDict[Any, Any]):
    def __init__(self, default_factory: Any = None, *args: Any, **kwargs: Any) -> None:
        if default_factory is not None and not callable(default_factory):
            raise TypeError(f"default_factory must be callable, and {default_factory!r} is not")
        super().__init__(*args, **kwargs)
        self.default_factory = default_factory

    def __missing__(self, key: Any) -> Any:
        if self.default_factory is None:
            raise KeyError(key)
        return self.setdefault(key, self.default_factory())

    def copy(self) -> DefaultOrderedDict:
        return type(self)(self.default_factory, self)
