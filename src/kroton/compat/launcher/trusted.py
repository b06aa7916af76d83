"""What a data file may name, if the program has not said that it trusts the file.

A pickle or a YAML tag can call whatever it can name. So it may name only types of plain data, the
functions that rebuild those, and the program's own classes.
"""

from __future__ import annotations

import enum
import functools
import importlib
import re
import sys
from importlib.machinery import PathFinder
from typing import Any

from kroton.compat.launcher.eras import OLD_LIBRARIES, may_be_old

_SPARSE = " ".join(
    f"{layout}_{kind}"
    for layout in ("bsr", "coo", "csc", "csr", "dia", "dok", "lil")
    for kind in ("array", "matrix")
)
# For each pattern of modules, the names that a file may take from them. These are the names under
# which libraries have written their objects to files, and so some are private ones.
_DATA = {
    "builtins": """bool bytearray bytes complex dict Ellipsis float frozenset int list object range
        set slice str tuple""",
    "_codecs": "encode",
    "argparse": "Namespace",
    "array": "_array_reconstructor array",
    "collections": "Counter OrderedDict UserDict UserList defaultdict deque",
    "copyreg": "__newobj__ __newobj_ex__ _reconstructor",
    "datetime": "date datetime time timedelta timezone",
    "decimal": "Decimal",
    "fractions": "Fraction",
    r"numpy(\._?core\.(multiarray|numeric|records)|\.matrixlib\.defmatrix|\.rec)?": """
        _frombuffer _reconstruct bool bool_ bytes_ complex64 complex128 dtype float16 float32
        float64 int8 int16 int32 int64 matrix ndarray object_ recarray record scalar str_ uint8
        uint16 uint32 uint64 void""",
    r"numpy\.ma(\.core)?": "_mareconstruct MaskedArray MaskedConstant",
    r"numpy\.random(\.(_mt19937|_pcg64|_pickle|bit_generator|mtrand))?": """
        __bit_generator_ctor __generator_ctor __pyx_unpickle_SeedSequence __randomstate_ctor
        __RandomState_ctor MT19937 PCG64 RandomState SeedSequence""",
    r"pathlib(\._local)?": "PosixPath PurePosixPath PureWindowsPath WindowsPath",
    "random": "Random",
    r"scipy\.sparse(\._?(bsr|coo|csc|csr|dia|dok|lil))?": _SPARSE,
    "types": "SimpleNamespace",
    # Shared variables, as kroton and as Theano wrote them.
    "kroton": "SharedVariable TensorType",
    r"kroton\.graph\.(pickling|shared|sizes|types)": """_check_format _restore _shell _stored
        SharedVariable TensorType UNKNOWN""",
    r"theano\.(gof\.(link|utils)|tensor\.(sharedvar|type))": """Container ScalarSharedVariable
        scratchpad Scratchpad TensorSharedVariable TensorType""",
    r"theano\.compile\.sharedvalue": "SharedVariable",
    r"theano\.sandbox\.cuda\.(type|var)": """CudaNdarray_unpickler CudaNdarraySharedVariable
        CudaNdarrayType""",
}
# What a file may ask of kroton's one loading function, which can also build operations.
_SHARED_VARIABLE_PARTS = (
    "SharedVariable",
    "TensorType",
    "graph",
    "shell",
    "start",
    "storage",
    "unknown size",
)
_MOVED_MODULES = {"__builtin__": "builtins", "copy_reg": "copyreg"}
_MOVED_NAMES = {
    ("builtins", "long"): ("builtins", "int"),
    ("builtins", "unicode"): ("builtins", "str"),
    ("builtins", "xrange"): ("builtins", "range"),
    ("numpy.random", "__RandomState_ctor"): ("numpy.random", "RandomState"),
}
# What rebuilding an object, or dropping it again, can run.
_LIFE_CYCLE = ("__new__", "__init__", "__setstate__", "__del__")
_PLAIN_BASES = {"abc", "collections.abc", "enum", "typing"}


class UntrustedName(ValueError):
    """A file names something that could run code."""


def find_trusted(module: str, name: str) -> Any:
    """The object that a file calls `module.name`. Nothing is imported unless it is trusted."""
    module = _MOVED_MODULES.get(module, module)
    module, name = _MOVED_NAMES.get((module, name), (module, name))
    if (module, name) == ("kroton", "_unpickle"):
        return _unpickle_shared
    if (module, name) == ("builtins", "getattr"):
        return _enum_member
    if _is_data(module, name):
        return getattr(importlib.import_module(module), name)
    if module not in sys.modules and _defines_class(module, name.partition(".")[0]):
        importlib.import_module(module)
    found = functools.reduce(_member, name.split("."), sys.modules.get(module))
    if isinstance(found, type) and _is_own(found) and _is_built_by_own_code(found):
        return found
    raise UntrustedName(
        f"the file names {module}.{name}, which is neither plain data nor a class of this program, "
        "so loading it could run any code"
    )


def _unpickle_shared(version: int, name: str, *arguments: Any) -> Any:
    if type(name) is not str or name not in _SHARED_VARIABLE_PARTS:
        raise UntrustedName(
            f"the file holds kroton's {name}, which is no part of a shared variable, "
            "so loading it could run any code"
        )
    return importlib.import_module("kroton")._unpickle(version, name, *arguments)


def _enum_member(owner: Any, name: Any) -> enum.Enum:
    """Early releases of Python 3.11, such as Debian 12's, pickle one as a call of `getattr`."""
    if not (isinstance(owner, enum.EnumType) and name in owner.__members__):
        raise UntrustedName(
            "the file calls getattr for something that is no member of an enumeration, "
            "so loading it could run any code"
        )
    return owner.__members__[name]


def _is_data(module: str, name: str) -> bool:
    return any(name in names.split() and re.fullmatch(m, module) for m, names in _DATA.items())


def _member(owner: Any, name: str) -> Any:
    """Unlike `getattr`, this runs no property and no module's `__getattr__`."""
    return getattr(owner, "__dict__", {}).get(name)


def _is_own_module(module: str, path: str | None) -> bool:
    """Old libraries do not count, since some of their classes evaluate the text that they hold."""
    if path is None:
        return module == "__main__"
    return may_be_old(path) and module.partition(".")[0] not in OLD_LIBRARIES


def _is_own(cls: type) -> bool:
    return _is_own_module(cls.__module__, _member(sys.modules.get(cls.__module__), "__file__"))


def _is_built_by_own_code(cls: type) -> bool:
    """A subclass of `Popen`, say, is no safer than `Popen`."""
    for method in _LIFE_CYCLE:
        base = next((base for base in cls.__mro__ if method in vars(base)), object)
        plain = base.__module__ in _PLAIN_BASES or _is_data(base.__module__, base.__name__)
        error = base.__module__ == "builtins" and issubclass(base, BaseException)
        if not (plain or error or _is_own(base)):
            return False
    return True


def _defines_class(module: str, name: str) -> bool:
    """Whether a module of the program has such a class, found out without running it."""
    spec, path = None, None
    for part in module.split("."):
        if not part.isidentifier() or (spec := PathFinder.find_spec(part, path)) is None:
            return False
        path = list(spec.submodule_search_locations or ())
    if not (spec and spec.origin and _is_own_module(module, spec.origin)):
        return False
    with open(spec.origin, "rb") as file:
        return bool(re.search(rb"(?m)^class +%b\b" % re.escape(name).encode(), file.read()))
