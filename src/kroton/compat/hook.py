"""The import hook that serves the drop-in packages under their original names.

The launcher loads this file as Python starts, so it imports nothing from the rest of kroton.
"""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from opcode import opmap, opname
from types import CodeType, FrameType, ModuleType
from typing import Any

_CONVNET = "pylearn2.sandbox.cuda_convnet"
DROP_INS = ("theano", "nnabla", "nnabla_ext", "cudarray", _CONVNET)
_FOLDERS = {_CONVNET: "pylearn2_cuda_convnet"}
_CONVNET_PARENTS = ("pylearn2", "pylearn2.sandbox")
_PICKLE_CALLS = frozenset(["load", "loads", "find_class", "dump", "dumps"])
_HOME = os.path.dirname(__file__)


def _within(name: str, package: str) -> bool:
    return f"{name}.".startswith(f"{package}.")


def _is_for_pickle(frame: FrameType | None) -> bool:
    """Whether an import or a look-up comes from `pickle`, whose C code has no frame of its own."""
    while frame and frame.f_code.co_filename.startswith(("<frozen", __file__)):
        frame = frame.f_back
    if frame is None or frame.f_globals.get("__name__") == "pickle":
        return frame is not None
    is_call = "CALL" in opname[frame.f_code.co_code[frame.f_lasti]]
    return is_call and not _PICKLE_CALLS.isdisjoint(frame.f_code.co_names)


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        def missing(name: str) -> ModuleType:
            """Old code relies on submodules that the original had happened to import."""
            full_name, caller = f"{module.__name__}.{name}", sys._getframe(1)
            if name.isidentifier() and not caller.f_code.co_filename.startswith("<frozen"):
                found = PathFinder.find_spec(name, vars(module).get("__path__", []))
                if found and found.origin and not name.startswith("__"):
                    return importlib.import_module(full_name)
            is_class = name.lstrip("_")[:1].isupper()
            if _within(full_name, "theano") and is_class and _is_for_pickle(caller):
                return importlib.import_module("theano._old_pickles").record(module.__name__, name)
            message = f"kroton does not provide {full_name}"
            # `from ... import` would replace an AttributeError with a message of its own.
            importing = caller.f_code.co_code[caller.f_lasti] == opmap["IMPORT_FROM"]
            if importing and full_name not in sys.modules:
                raise ImportError(message, name=module.__name__)
            raise AttributeError(message)

        vars(module)["__getattr__"] = missing
        super().exec_module(module)


class _EmptyLoader(_Loader):
    """For a module that only a pickle names."""

    def get_code(self, fullname: str) -> CodeType:
        return compile("", fullname, "exec")


def find_elsewhere(finder: Any, name: str, path: Sequence[str] | None) -> ModuleSpec | None:
    """What the import system would find if it passed over `finder` and those before it."""
    later = sys.meta_path[sys.meta_path.index(finder) + 1 :]
    specs = (other.find_spec(name, path) for other in later if hasattr(other, "find_spec"))
    return next(filter(None, specs), None)


def _drop_in(name: str, path: Sequence[str] | None) -> ModuleSpec:
    if name in DROP_INS:
        found = PathFinder.find_spec(_FOLDERS.get(name, name), [_HOME])
    else:
        found = PathFinder.find_spec(name, path)
    if found is None or found.origin is None:
        if _within(name, "theano") and _is_for_pickle(sys._getframe()):
            return ModuleSpec(name, _EmptyLoader(name, ""), is_package=True)
        raise ModuleNotFoundError(f"kroton does not provide the module {name}", name=name)
    found.name, found.loader = name, _Loader(name, found.origin)
    return found


def _empty_package(name: str) -> ModuleSpec:
    return ModuleSpec(name, None, is_package=True)


class _Finder:
    @classmethod
    def find_spec(
        cls, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name == f"{_CONVNET}.tests":  # A checkout's own tests run against the drop-in.
            sandboxes = sys.modules["pylearn2.sandbox"].__path__
            return find_elsewhere(cls, name, [os.path.join(p, "cuda_convnet") for p in sandboxes])
        if any(_within(name, package) for package in DROP_INS):
            return None if _within(name, f"{_CONVNET}.tests") else _drop_in(name, path)
        if name in _CONVNET_PARENTS:
            return find_elsewhere(cls, name, path) or _empty_package(name)
        if _within(name, "pylearn2") and path == []:
            raise ModuleNotFoundError(
                f"kroton provides only {_CONVNET}; for {name}, put a checkout of Pylearn2 on "
                "PYTHONPATH",
                name=name,
            )
        return None


def install() -> None:
    """Make `import theano` give kroton's drop-in, even if the original is installed.

    So too for `nnabla`, `nnabla_ext`, `cudarray` and `pylearn2.sandbox.cuda_convnet`. Calling it
    again changes nothing, and no other library is touched.
    """
    for name in DROP_INS:
        loaded = sys.modules.get(name)
        if loaded and not isinstance(getattr(loaded, "__loader__", None), _Loader):
            raise ImportError(
                f"another {name} has already been imported; call kroton.compat.install() first"
            )
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)
