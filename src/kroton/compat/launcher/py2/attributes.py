"""The methods that Python 2's own types had, or that gave something else."""

from __future__ import annotations

import codecs
import functools
import io
from collections.abc import Callable, Iterator, Mapping
from types import BuiltinMethodType, FunctionType, MethodType
from typing import Any

from kroton.compat.launcher.py2.files import File, OldBytes, as_bytes, as_text


def sort_key(cmp: Any, key: Any) -> Any:
    if cmp is None:
        return key
    return functools.cmp_to_key(cmp if key is None else lambda a, b: cmp(key(a), key(b)))


def _sort(items: list[Any], cmp: Any = None, key: Any = None, reverse: bool = False) -> None:
    items.sort(key=sort_key(cmp, key), reverse=bool(reverse))


def _decode(text: str | bytes, encoding: str = "utf-8", errors: str = "strict") -> Any:
    decoded = codecs.decode(
        as_bytes(text), encoding.replace("string_escape", "unicode_escape"), errors
    )
    return OldBytes(decoded) if isinstance(decoded, bytes) else decoded


def _encode(text: str | bytes, encoding: str = "utf-8", errors: str = "strict") -> OldBytes:
    if codecs.lookup(encoding).name in ("base64", "bz2", "hex", "zlib"):
        return OldBytes(codecs.encode(as_bytes(text), encoding))
    return OldBytes(as_text(text).encode(encoding, errors))


def _join(separator: str, parts: Any) -> str:
    return separator.join([as_text(p) if isinstance(p, bytes) else p for p in parts])


def _translate(text: str, table: Any, deleted: str = "") -> str:
    return text.translate(dict.fromkeys(map(ord, deleted))).translate(table or {})


def _method(function: Callable[..., Any]) -> Callable[[Any], Any]:
    return lambda owner: functools.partial(function, owner)


def _views(name: str) -> dict[str, tuple[Any, Callable[[Any], Any]]]:
    return {
        name: (Mapping, _method(lambda mapping: list(getattr(mapping, name)()))),
        f"iter{name}": (Mapping, _method(lambda mapping: iter(getattr(mapping, name)()))),
        f"view{name}": (Mapping, lambda mapping: getattr(mapping, name)),
    }


# For each name: the types that it has changed on, and what it gave for one of them.
ATTRIBUTES: dict[str, tuple[Any, Callable[[Any], Any]]] = {
    **_views("items"),
    **_views("keys"),
    **_views("values"),
    "has_key": (Mapping, lambda mapping: mapping.__contains__),
    "sort": (list, _method(_sort)),
    "next": (Iterator, lambda iterator: iterator.__next__),
    "decode": (str, _method(_decode)),
    "encode": (str | bytes, _method(_encode)),
    "join": (str, _method(_join)),
    "translate": (str, _method(_translate)),
    "read": (File, lambda file: file.read_old),
    "readline": (File, lambda file: file.read_old_line),
    "readlines": (File, _method(lambda file, hint=-1: list(file))),
    "xreadlines": (File, lambda file: file.__iter__),
    "write": (io.TextIOBase, _method(lambda stream, data: stream.write(as_text(data)))),
    "message": (BaseException, lambda error: error.args[0] if len(error.args) == 1 else ""),
    "func_code": (FunctionType, lambda function: function.__code__),
    "func_defaults": (FunctionType, lambda function: function.__defaults__),
    "func_globals": (FunctionType, lambda function: function.__globals__),
    "func_name": (FunctionType | MethodType, lambda function: function.__name__),
    "im_class": (MethodType, lambda method: type(method.__self__)),
    "im_func": (MethodType, lambda method: method.__func__),
    "im_self": (MethodType, lambda method: method.__self__),
}


def attribute(owner: Any, name: str) -> Any:
    """`owner.name`. What a class of the user's own defines comes first."""
    kinds, old = ATTRIBUTES[name]
    target = owner.__self__ if type(owner) is super else owner  # type: ignore[attr-defined]
    if not isinstance(target, kinds):
        return getattr(owner, name)
    found = getattr(owner, name, None)
    library = getattr(found, "__module__", None) in (None, "collections.abc")
    inherited = isinstance(found, BuiltinMethodType | MethodType) and library
    return old(owner) if kinds is File or inherited or not hasattr(owner, name) else found
