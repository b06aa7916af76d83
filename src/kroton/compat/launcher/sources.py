"""Which files are old code, and how they are compiled. The files themselves are only read."""

from __future__ import annotations

import ast
import contextlib
import functools
import importlib
import os
import site
import sys
import warnings
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import source_hash
from types import CodeType, ModuleType
from typing import Any

from kroton.compat.launcher.array_syntax import restore_array_habits
from kroton.compat.launcher.old_library import load_source
from kroton.compat.launcher.shims import after_import

_HERE = os.path.dirname(__file__)
_PY2_PROJECT = os.environ.get("KROTON_RUN_PY2", "")
_OLD_LIBRARIES = {
    *("blocks", "deeppy", "fuel", "keras", "keras_applications", "keras_preprocessing"),
    *("lasagne", "nolearn", "parmesan", "pylearn2", "pymc3", "sklearn_theano", "theanets"),
}


def _folders(*paths: str) -> tuple[str, ...]:
    return tuple(os.path.join(os.path.realpath(path), "") for path in paths)


_INSTALLED = _folders(*site.getsitepackages(), site.getusersitepackages())
_NEVER = _folders(os.path.dirname(os.__file__), os.path.dirname(os.path.dirname(_HERE)))
_SEARCH_PATH = _folders(*sys.path)


def is_old(path: str) -> bool:
    """Whether a file is the user's, or belongs to an installed library of Theano's time."""
    path = os.path.realpath(path)
    for folder in _INSTALLED:
        if path.startswith(folder):
            return path.removeprefix(folder).split(os.sep)[0] in _OLD_LIBRARIES
    return not path.startswith(_NEVER)


def _in_library(path: str) -> bool:
    """Whether a file is reached through the search path, and not as part of the project."""
    path, (project,) = os.path.realpath(path), _folders(_PY2_PROJECT)
    holders = [folder for folder in _SEARCH_PATH if path.startswith(folder)]
    return path.startswith(_INSTALLED) or (
        not path.startswith(project) and any(not project.startswith(f) for f in holders)
    )


def _py2() -> ModuleType:
    return importlib.import_module("kroton.compat.launcher.py2.translation")


def parse(source: bytes | str, path: str) -> ast.Module:
    """The syntax tree of old code, rewritten to do what it used to."""
    if _PY2_PROJECT and _py2().is_python2(source, path, _in_library(path)):
        tree = _py2().translate(source, path)
    else:
        try:
            tree = ast.parse(source, path)
        except SyntaxError as error:
            if not _PY2_PROJECT:
                error.add_note("If this file is Python 2, use `kroton run --py2`.")
            raise error.with_traceback(None) from None
    restore_array_habits(tree)
    return tree


def needs_rewriting(path: str) -> bool:
    if not is_old(path):
        return False
    try:
        with open(path, "rb") as file, warnings.catch_warnings(action="ignore"):
            source = file.read()
            return b"\0" not in source and bool(
                _PY2_PROJECT or restore_array_habits(ast.parse(source))
            )
    except SyntaxError:
        return True
    except (OSError, ValueError, RecursionError):
        return False


def compile_text(source: bytes | str, path: str) -> CodeType:
    try:
        return compile(parse(source, path), path, "exec", dont_inherit=True)
    except RecursionError:  # Python compiles deeper expressions from text than from a tree.
        return compile(source, path, "exec", dont_inherit=True)


def compile_file(path: str) -> CodeType:
    with open(path, "rb") as file:
        return compile_text(file.read(), path)


def version() -> str:
    """Changes whenever the code that a file compiles to may."""
    stamps = [
        (name, os.stat(os.path.join(folder, name)).st_mtime_ns)
        for folder in (_HERE, os.path.join(_HERE, "py2"))
        for name in sorted(os.listdir(folder))
        if name.endswith(".py")
    ]
    return source_hash(ascii((_PY2_PROJECT, stamps)).encode()).hex()


class _Loader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType | None:
        return compile_file(self.path)


class _InstalledLoader(SourceFileLoader):
    """For an installed module under `--py2`, which is translated only if it must be."""

    def get_code(self, fullname: str) -> CodeType | None:
        with contextlib.suppress(SyntaxError):
            return super().get_code(fullname)
        return compile_file(self.path)


class _Finder:
    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target)
        if spec and spec.origin and type(spec.loader) is SourceFileLoader:
            if is_old(spec.origin) and not _found_by_another(name.partition(".")[0]):
                spec.loader = _Loader(name, spec.origin)
            elif _PY2_PROJECT and os.path.realpath(spec.origin).startswith(_INSTALLED):
                spec.loader = _InstalledLoader(name, spec.origin)
        return spec


def _found_by_another(package: str) -> bool:
    """Whether this is a current library that an editable install's own finder has served."""
    loader = getattr(sys.modules.get(package), "__loader__", None)
    return type(loader) is SourceFileLoader and package not in _OLD_LIBRARIES


def _repair_imp(imp: Any) -> None:
    imp.load_source = functools.partial(load_source, kind=_Loader)


def install_rewriting() -> None:
    after_import("imp", _repair_imp)
    if _PY2_PROJECT:
        importlib.import_module("kroton.compat.launcher.py2.modules").install_modules()
    sys.meta_path.insert(sys.meta_path.index(PathFinder), _Finder)
