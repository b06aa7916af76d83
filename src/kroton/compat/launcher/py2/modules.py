"""Python 2's standard modules. They have other names here, so only translated code finds them."""

from __future__ import annotations

import array
import base64
import binascii
import bz2
import gzip
import hashlib
import hmac
import itertools
import marshal
import math
import os
import random
import re
import string
import struct
import sys
import zlib
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from kroton.compat.launcher.old_names import same
from kroton.compat.launcher.py2.arithmetic import ceil, divide, divide_in_place, floor
from kroton.compat.launcher.py2.files import File, old_opener, open_file, string_file
from kroton.compat.launcher.py2.interfaces import CODECS, JSON, RE, STRUCT, TEMPFILE
from kroton.compat.launcher.py2.randomness import FUNCTIONS, Random
from kroton.compat.launcher.py2.runtime import BUILTINS, TYPES, alias
from kroton.compat.launcher.py2.strings import as_text, on_bytes
from kroton.compat.launcher.shims import OverlayLoader, resolve

_PREFIX = "_python2_"
_INTERFACES = f"{__package__}.interfaces"


def _urlopen(*args: Any, **options: Any) -> File:
    return File(resolve("urllib.request:urlopen")(*args, **options), "b")


def _taking_text(module: ModuleType, names: str, skipped: int = 0) -> dict[str, Any]:
    """Functions of bytes, from text such as "kept old=new"."""
    sources = same(module.__name__, names)
    return {name: on_bytes(resolve(source), skipped) for name, source in sources.items()}


def _giving_text(functions: dict[str, Any]) -> dict[str, Any]:
    def convert(function: Any) -> Any:
        return lambda *args, **keywords: as_text(function(*args, **keywords))

    return {name: convert(function) for name, function in functions.items()}


def _copy(module: ModuleType) -> dict[str, Any]:
    """Its functions, for a module so much used that finding them beneath would be slow."""
    return {n: value for n, value in vars(module).items() if n[0] != "_" and callable(value)}


def _hmac(key: Any, msg: Any = None, digestmod: Any = "md5") -> Any:
    return on_bytes(lambda key, msg: hmac.new(key, msg, digestmod))(key, msg)


_BASE64 = """b16decode b32decode b64decode decodestring=decodebytes standard_b64decode
    urlsafe_b64decode"""
_PICKLE = ["pickle"], same(f"{__package__}.pickles", "Unpickler dumps load loads")
_URLLIB = ["urllib.request", "urllib.parse", "urllib.error", "urllib"], {"urlopen": _urlopen}
_STRING_IO = ["io"], {"StringIO": string_file}
_STRING_METHODS = "find lower lstrip maketrans replace rfind rstrip split strip upper zfill"
_RENAMED = {
    "BaseHTTPServer": "http.server",
    "ConfigParser": "configparser",
    "HTMLParser": "html.parser",
    "Queue": "queue",
    "SocketServer": "socketserver",
    "Tkinter": "tkinter",
    "commands": "subprocess",
    "copy_reg": "copyreg",
    "htmlentitydefs": "html.entities",
    "httplib": "http.client",
    "repr": "reprlib",
    "thread": "_thread",
    "urlparse": "urllib.parse",
    "xmlrpclib": "xmlrpc.client",
}

# For each: the modules that it draws on, and its own names.
MODULES: dict[str, tuple[list[str], dict[str, Any]]] = {
    **{old: ([new], {}) for old, new in _RENAMED.items()},
    "StringIO": _STRING_IO,
    "UserDict": (["collections"], {"DictMixin": "collections.abc:MutableMapping"}),
    "UserList": (["collections"], {}),
    "__builtin__": (["builtins"], BUILTINS | {"False_": False, "None_": None, "True_": True}),
    "array": (["array"], {"array": alias("array", array.array, on_bytes(array.array, 1))}),
    "base64": (
        ["base64"],
        _taking_text(base64, _BASE64)
        | _giving_text(_taking_text(base64, _BASE64.replace("decode", "encode"))),
    ),
    "binascii": (
        ["binascii"],
        _taking_text(binascii, "a2b_base64 a2b_hex crc32 unhexlify")
        | _giving_text(_taking_text(binascii, "b2a_base64 b2a_hex hexlify")),
    ),
    "bz2": (
        ["bz2"],
        {"BZ2File": old_opener(bz2.BZ2File)} | _taking_text(bz2, "compress decompress"),
    ),
    "codecs": (["codecs"], CODECS),
    "cPickle": _PICKLE,
    "cStringIO": _STRING_IO,
    "exceptions": (["builtins"], {"StandardError": Exception}),
    "gzip": (["gzip"], dict.fromkeys(["GzipFile", "open"], old_opener(gzip.GzipFile))),
    "hashlib": (
        ["hashlib"],
        _taking_text(hashlib, "md5 sha1 sha224 sha256 sha384 sha512")
        | _taking_text(hashlib, "new pbkdf2_hmac", skipped=1),
    ),
    "hmac": (["hmac"], {"new": _hmac}),
    "io": (["io"], same(_INTERFACES, "BytesIO")),
    "itertools": (
        ["itertools"],
        {"ifilter": filter, "imap": map, "izip": zip}
        | {"ifilterfalse": itertools.filterfalse, "izip_longest": itertools.zip_longest},
    ),
    "json": (["json"], JSON),
    "marshal": (["marshal"], _taking_text(marshal, "loads") | _taking_text(marshal, "dumps", 1)),
    "math": (["math"], _copy(math) | {"ceil": ceil, "floor": floor}),
    "md5": ([], _taking_text(hashlib, "md5 new=md5")),
    "new": ([], {"classobj": type, "instancemethod": TYPES["MethodType"]}),
    "operator": (["operator"], {"div": divide, "idiv": divide_in_place}),
    "os": (
        ["os"],
        {"fdopen": open_file, "getcwdu": "os:getcwd"} | _taking_text(os, "read urandom write"),
    ),
    "pickle": _PICKLE,
    "random": (["random"], _copy(random) | FUNCTIONS | {"Random": Random}),
    "re": (["re"], _copy(re) | RE),
    "sets": ([], {"ImmutableSet": frozenset, "Set": set}),
    "sha": ([], _taking_text(hashlib, "new=sha1 sha=sha1")),
    "string": (
        ["string"],
        {name: getattr(str, name) for name in _STRING_METHODS.split()}
        | {name: getattr(string, f"ascii_{name}") for name in ("letters", "lowercase", "uppercase")}
        | {"atof": float, "atoi": int, "join": lambda words, sep=" ": sep.join(words)},
    ),
    "struct": (["struct"], _taking_text(struct, "pack_into unpack unpack_from") | STRUCT),
    "subprocess": (["subprocess"], same(_INTERFACES, "Popen check_output")),
    "sys": (["sys"], {"maxint": sys.maxsize, "setdefaultencoding": lambda encoding: None}),
    "tempfile": (["tempfile"], TEMPFILE),
    "types": (
        ["types"],
        same(
            "builtins",
            """BooleanType=bool ClassType=type DictType=dict FloatType=float IntType=int
            ListType=list LongType=int SliceType=slice StringType=str ComplexType=complex
            TupleType=tuple TypeType=type UnicodeType=str DictionaryType=dict""",
        )
        | TYPES,
    ),
    "urllib": _URLLIB,
    "urllib2": _URLLIB,
    "zlib": (["zlib"], _taking_text(zlib, "adler32 compress crc32 decompress")),
}


def module_name(old: str) -> str:
    return _PREFIX + old if old in MODULES else old


class ModuleFinder:
    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        old = name.removeprefix(_PREFIX)
        if old == name or old not in MODULES:
            return None
        loader: Any = OverlayLoader(old, *MODULES[old])
        return ModuleSpec(name, loader)
