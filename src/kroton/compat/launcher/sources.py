"""Which files are old code, and how they are compiled. The files themselves are only read."""

from __future__ import annotations

import ast
import contextlib
import functools
import importlib
import os
import sys
import warnings
from collections.abc import Callable
from importlib import machinery
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import CodeType, ModuleType
from typing import Any

from kroton.compat.launcher.array_syntax import restore_array_habits, restore_numpy_calls
from kroton.compat.launcher.arrays import HELPERS as ARRAY_HELPERS
from kroton.compat.launcher.eras import (
    INSTALLED,
    OLD_LIBRARIES,
    PYTHON2_FILES,
    as_python3,
    folders,
    futures,
    imported_packages,
    is_current,
    may_be_old,
    record_era,
)
from kroton.compat.launcher.numpy1_calls import NUMPY1_CALLS, as_it_was
from kroton.compat.launcher.old_library import load_source
from kroton.compat.launcher.operator_syntax import NUMPY1_OPERATORS, restore_operators
from kroton.compat.launcher.operators import HELPERS, admit_wide_scalars, install_helpers
from kroton.compat.launcher.shims import after_import, resolve

_PY2_PROJECT = os.environ.get("KROTON_RUN_PY2", "")
_THEANO_FAMILY = {"blocks", "lasagne", "pylearn2", "theano"}
_SEARCH_PATH = folders(*sys.path)


def _in_library(path: str) -> bool:
    """Whether a file is reached through the search path, and not as part of the project."""
    path, (project,) = os.path.realpath(path), folders(_PY2_PROJECT)
    holders = [folder for folder in _SEARCH_PATH if path.startswith(folder)]
    return path.startswith(INSTALLED) or (
        not path.startswith(project) and any(not project.startswith(f) for f in holders)
    )


def _py2() -> ModuleType:
    return importlib.import_module("kroton.compat.launcher.py2.translation")


def _expects_numpy1(tree: ast.Module, source: bytes | str, path: str) -> bool:
    """Theano never ran with NumPy 2, so the program's old files that import it did not either."""
    packages = imported_packages(tree)
    installed = os.path.realpath(path).startswith(INSTALLED)
    # Fuel scales batches by a Python 2 program's scalars, whose dtypes are NumPy 1's.
    suits = (packages & _THEANO_FAMILY and not installed) or (_PY2_PROJECT and "fuel" in packages)
    return bool(suits) and not packages & {"kroton", "numba"} and not is_current(tree, source)


def _restore_array_habits(tree: ast.Module, source: bytes | str, *era: bool) -> bool:
    """Numba could not compile the result."""
    return "numba" not in imported_packages(tree) and restore_array_habits(tree, source, *era)


def parse(
    source: bytes | str, path: str, adjust: Callable[[ast.Module], None] | None = None
) -> ast.Module:
    """The syntax tree of a file that may be old, rewritten to do what it used to.

    `adjust` sees the tree while it still has its operators.
    """
    tree = None
    if _PY2_PROJECT and _py2().is_python2(source, path, _in_library(path)):
        tree = _py2().translate(source, path)
    python2 = tree is not None
    if tree is None:
        try:
            tree = ast.parse(source, path)
        except SyntaxError as error:
            if not _PY2_PROJECT:
                # Debian 12's Python does not print the notes of a syntax error.
                error.msg += "\nIf this file is Python 2, use `kroton run --py2`."
            raise error.with_traceback(None) from None
    if python2 or not os.path.isabs(path):
        record_era(path, python2 or not is_current(tree, source), python2)
    numpy1 = not python2 and _expects_numpy1(tree, source, path)
    _restore_array_habits(tree, source, python2, numpy1)
    if adjust:
        adjust(tree)
    if python2:
        _py2().restore_arithmetic(tree, futures(tree))
    elif numpy1:
        restore_numpy_calls(tree, NUMPY1_CALLS, "numpy1_call")
        restore_operators(tree, NUMPY1_OPERATORS)
    return tree


def needs_rewriting(path: str, only_if_old: bool = False) -> bool:
    if not may_be_old(path):
        return False
    try:
        with open(path, "rb") as file:
            source = file.read()
        if b"\0" in source:
            return False
        if (tree := as_python3(source)) is None:
            return True
        if only_if_old and is_current(tree, source):
            return False
        if _PY2_PROJECT or _expects_numpy1(tree, source, path):
            return True
        return _restore_array_habits(tree, source)
    except (OSError, RecursionError):
        return False


def _without_syntax_warnings(old: bool) -> contextlib.AbstractContextManager[Any]:
    """No bytecode is kept, so those of old libraries and of Python 2 would come in every run."""
    quiet = warnings.catch_warnings(action="ignore", category=SyntaxWarning)
    return quiet if old else contextlib.nullcontext()


def compile_text(
    source: bytes | str, path: str, adjust: Callable[[ast.Module], None] | None = None
) -> CodeType:
    try:
        with _without_syntax_warnings(os.path.realpath(path).startswith(INSTALLED)):
            tree = parse(source, path, adjust)
            with _without_syntax_warnings(path in PYTHON2_FILES):
                return compile(tree, path, "exec", dont_inherit=True)
    except RecursionError:  # Python compiles deeper expressions from text than from a tree.
        return compile(source, path, "exec", dont_inherit=True)


def compile_file(path: str) -> CodeType:
    with open(path, "rb") as file:
        return compile_text(file.read(), path)


class _Loader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType | None:
        return compile_file(self.path)


class _InstalledLoader(SourceFileLoader):
    """For an installed module under `--py2`, which is translated only if it must be."""

    def get_code(self, fullname: str) -> CodeType | None:
        with contextlib.suppress(SyntaxError):
            return super().get_code(fullname)
        return compile_file(self.path)


class _Finder(machinery.FileFinder):
    """Serves one folder of the search path, so tools that ask `PathFinder` get our loaders too."""

    def find_spec(self, name: str, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = super().find_spec(name, target)
        if spec and spec.origin and type(spec.loader) is SourceFileLoader:
            spec.loader = _loader_for(name, spec.origin)(name, spec.origin)
        return spec


def _loader_for(name: str, path: str) -> Any:
    if may_be_old(path) and not _found_by_another(name.partition(".")[0]):
        if "pytest" in sys.modules and needs_rewriting(path, only_if_old=True):
            loader = resolve(f"{__package__}.old_tests:OldCodeLoader")
            return functools.partial(loader, compile_text=compile_text)
        return _Loader
    if _PY2_PROJECT and os.path.realpath(path).startswith(INSTALLED):
        return _InstalledLoader
    return SourceFileLoader


def _found_by_another(package: str) -> bool:
    """Whether this is a current library that an editable install's own finder has served."""
    loader = getattr(sys.modules.get(package), "__loader__", None)
    return type(loader) is SourceFileLoader and package not in OLD_LIBRARIES


def _repair_imp(imp: Any) -> None:
    imp.load_source = functools.partial(load_source, kind=_Loader)


def install_rewriting() -> None:
    after_import("imp", _repair_imp)
    after_import("numpy", admit_wide_scalars)
    numpy1_call = functools.partial(as_it_was, NUMPY1_CALLS)
    install_helpers(HELPERS | ARRAY_HELPERS | {"numpy1_call": numpy1_call})
    if _PY2_PROJECT:
        resolve(f"{__package__}.py2.startup:install_python2")(compile_file)
    hook = _Finder.path_hook(
        (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
        (SourceFileLoader, machinery.SOURCE_SUFFIXES),
        (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
    )
    # Python's own hook for folders was made by the same method, and so has the same name.
    names = [getattr(other, "__name__", None) for other in sys.path_hooks]
    sys.path_hooks.insert(names.index(hook.__name__), hook)
    sys.path_importer_cache.clear()
