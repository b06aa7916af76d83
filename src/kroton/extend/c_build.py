"""Building users' C++ into extension modules, with the system's compiler."""

from __future__ import annotations

import importlib.machinery
import importlib.util
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

import numpy as np

from kroton.errors import KrotonError, UnsupportedError
from kroton.targets import cache

MODULE = "kroton_user_op"


class CompileError(KrotonError, RuntimeError):
    """The C code of a user's operation does not compile, or does not load."""


@dataclass
class Toolchain:
    """`compiler` is a command; "" forbids compiling, and None means `$CXX` or a usual name."""

    compiler: str | None = None
    flags: str = ""

    def command(self) -> str:
        if self.compiler is not None:
            return self.compiler
        found = filter(None, map(shutil.which, ("g++", "c++", "clang++")))
        return os.environ.get("CXX") or next(map(shlex.quote, found), "")


toolchain = Toolchain()
_loaded: dict[str, ModuleType] = {}


def _load(library: bytes, what: str) -> ModuleType:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "op.so")
        path.write_bytes(library)
        loader = importlib.machinery.ExtensionFileLoader(MODULE, str(path))
        try:
            return importlib.util.module_from_spec(ModuleSpec(MODULE, loader, origin=str(path)))
        except ImportError as error:
            raise CompileError(f"the C code of {what} does not load: {error}") from None


def _compile(compiler: list[str], source: str, options: list[str], what: str) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        text, library = Path(folder, "op.cpp"), Path(folder, "op.so")
        text.write_text(source, encoding="utf-8")
        command = [*compiler, str(text), "-o", str(library), *options]
        try:
            done = subprocess.run(command, capture_output=True)
        except OSError as error:
            raise UnsupportedError(f"cannot run the C++ compiler for {what}: {error}") from None
        if done.returncode or not library.exists():
            report = done.stderr.decode(errors="replace").replace(folder + os.sep, "").strip()
            raise CompileError(f"the C code of {what} does not compile:\n{report}")
        return library.read_bytes()


def build(source: str, arguments: list[str], version: object, what: str) -> ModuleType:
    """Compile and import `source`. With a `version`, the result is kept for later processes."""
    compiler = shlex.split(toolchain.command())
    if not compiler:
        raise UnsupportedError(
            f"{what} has only C code, and there is no C++ compiler to build it; "
            "install g++ or clang++, or give the operation a perform method"
        )
    options = ["-shared", "-fPIC", "-O3", "-w", "-fpermissive", "-fno-math-errno"]
    options += ["-undefined", "dynamic_lookup"] if sys.platform == "darwin" else []
    options += [f"-I{sysconfig.get_path('include')}", f"-I{np.get_include()}"]
    options += [*shlex.split(toolchain.flags), *arguments]
    platform = (np.__version__, sysconfig.get_config_var("SOABI"))
    key = cache.key_for("c", repr((source, compiler, options, version, platform)))
    if key not in _loaded:
        # Code for this very processor would crash another that shares the cache.
        keep = version and not any(option.endswith("=native") for option in options)
        cached = cache.load(key) if keep else None
        library = cached or _compile(compiler, source, options, what)
        _loaded[key] = _load(library, what)
        if keep and not cached:
            cache.save(key, library)
    return _loaded[key]
