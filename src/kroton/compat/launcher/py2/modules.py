"""Python 2's standard modules. They have other names here, so only translated code finds them."""

from __future__ import annotations

import bz2
import gzip
import io
import itertools
import random
import string
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import CodeType, ModuleType
from typing import Any

from kroton.compat.launcher.old_names import same
from kroton.compat.launcher.py2.files import File, old_opener, open_file, string_file
from kroton.compat.launcher.py2.runtime import BUILTINS, compiler
from kroton.compat.launcher.shims import OverlayLoader, resolve

_PREFIX = "_python2_"


def _urlopen(*args: Any, **options: Any) -> File:
    return File(resolve("urllib.request:urlopen")(*args, **options), "b")


def _listed(population: Any) -> Sequence[Any]:
    return population if isinstance(population, Sequence) else [*population]


class Random(random.Random):
    def sample(self, population: Any, k: int, **options: Any) -> list[Any]:
        return super().sample(_listed(population), k, **options)


_PICKLE = ["pickle"], same(f"{__package__}.pickles", "Unpickler dumps load loads")
_URLLIB = ["urllib.request", "urllib.parse", "urllib.error", "urllib"], {"urlopen": _urlopen}
_STRING_IO = ["io"], {"StringIO": string_file}
_STRING_METHODS = "find lower lstrip maketrans replace rfind rstrip split strip upper zfill"
_RENAMED = {
    "ConfigParser": "configparser",
    "HTMLParser": "html.parser",
    "Queue": "queue",
    "SocketServer": "socketserver",
    "Tkinter": "tkinter",
    "commands": "subprocess",
    "copy_reg": "copyreg",
    "htmlentitydefs": "html.entities",
    "httplib": "http.client",
    "thread": "_thread",
    "urlparse": "urllib.parse",
    "xmlrpclib": "xmlrpc.client",
}

# For each: the modules that it draws on, and its own names.
_MODULES: dict[str, tuple[list[str], dict[str, Any]]] = {
    **{old: ([new], {}) for old, new in _RENAMED.items()},
    "StringIO": _STRING_IO,
    "UserDict": (["collections"], {"DictMixin": "collections.abc:MutableMapping"}),
    "__builtin__": (["builtins"], BUILTINS),
    "bz2": (["bz2"], {"BZ2File": old_opener(bz2.BZ2File)}),
    "cPickle": _PICKLE,
    "cStringIO": _STRING_IO,
    "exceptions": (["builtins"], {"StandardError": Exception}),
    "gzip": (["gzip"], dict.fromkeys(["GzipFile", "open"], old_opener(gzip.GzipFile))),
    "itertools": (
        ["itertools"],
        {"ifilter": filter, "imap": map, "izip": zip}
        | {"ifilterfalse": itertools.filterfalse, "izip_longest": itertools.zip_longest},
    ),
    "operator": (["operator"], {"div": f"{__package__}.runtime:divide"}),
    "os": (["os"], {"fdopen": open_file, "getcwdu": "os:getcwd"}),
    "pickle": _PICKLE,
    "random": (
        ["random"],
        {"Random": Random, "sample": lambda population, k: random.sample(_listed(population), k)},
    ),
    "sets": ([], {"ImmutableSet": frozenset, "Set": set}),
    "string": (
        ["string"],
        {name: getattr(str, name) for name in _STRING_METHODS.split()}
        | {name: getattr(string, f"ascii_{name}") for name in ("letters", "lowercase", "uppercase")}
        | {"atof": float, "atoi": int, "join": lambda words, sep=" ": sep.join(words)},
    ),
    "sys": (["sys"], {"maxint": sys.maxsize, "setdefaultencoding": lambda encoding: None}),
    "types": (
        ["types"],
        same(
            "builtins",
            """BooleanType=bool ClassType=type DictType=dict FloatType=float IntType=int
            ListType=list LongType=int SliceType=slice StringType=str StringTypes=str
            TupleType=tuple TypeType=type UnicodeType=str""",
        ),
    ),
    "urllib": _URLLIB,
    "urllib2": _URLLIB,
}


def module_name(old: str) -> str:
    return _PREFIX + old if old in _MODULES else old


class _Finder:
    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        old = name.removeprefix(_PREFIX)
        if old == name or old not in _MODULES:
            return None
        loader: Any = OverlayLoader(old, *_MODULES[old])
        return ModuleSpec(name, loader)


def install_modules(compile_file: Callable[[str], CodeType]) -> None:
    compiler.compile_file = compile_file
    sys.meta_path.append(_Finder)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
