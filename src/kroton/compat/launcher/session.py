"""The start of a process under `kroton run`."""

from __future__ import annotations

import ast
import linecache
import os
import sys
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import CodeType, ModuleType, TracebackType
from typing import Any

from kroton.compat.launcher.shims import after_import, install_shims
from kroton.compat.launcher.sources import (
    compile_file,
    compile_text,
    install_rewriting,
    is_old,
    needs_rewriting,
    parse,
    version,
)

_HERE = os.path.dirname(__file__)
_MACHINERY = (_HERE, os.path.join(os.path.dirname(_HERE), "hook.py"), "<frozen importlib.")


def start() -> None:
    install_shims()
    install_rewriting()
    after_import("runpy", _adapt_runpy)
    after_import("_pytest.assertion.rewrite", _adapt_pytest)
    sys.excepthook = _report
    if os.path.isfile(sys.argv[0]) and needs_rewriting(sys.argv[0]):
        sys.path_hooks.insert(0, _claim_script)


def run_text() -> None:
    """Run the program of `kroton run -c TEXT` or `kroton run -`."""
    del sys.argv[0]
    if sys.argv[0] == "-c":
        text = sys.argv.pop(1)
        if sys.version_info >= (3, 13):  # Tracebacks quote it from then on.
            linecache.cache["<string>"] = len(text), None, text.splitlines(True), "<string>"
        code = compile_text(text, "<string>")
    else:
        code = compile_text(sys.stdin.buffer.read(), "<stdin>")
    exec(code, vars(sys.modules["__main__"]))


def _claim_script(path: str) -> _Script:
    """Python offers its script to the path hooks, in case it is a zip file."""
    if path != os.path.join(os.getcwd(), sys.argv[0]) and path != os.path.abspath(sys.argv[0]):
        raise ImportError
    sys.path_hooks.remove(_claim_script)
    return _Script("__main__", path)


class _Script(SourceFileLoader):
    """Finds and loads `__main__`, and puts back what Python sets differently for a zip file."""

    def find_spec(self, name: str, target: ModuleType | None = None) -> ModuleSpec | None:
        sys.path_importer_cache.pop(self.path, None)
        sys.path[:1] = [] if sys.flags.safe_path else [os.path.dirname(os.path.realpath(self.path))]
        return ModuleSpec(name, self, origin=self.path)

    def get_code(self, fullname: str) -> CodeType:
        return compile("__import__('sys').modules[__name__].__loader__.run()", __file__, "exec")

    def run(self) -> None:
        names = vars(sys.modules["__main__"])
        names.update(__spec__=None, __package__=None)
        exec(compile_file(self.path), names)


def _report(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    """Print a traceback without the frames that plain Python would not have had."""
    entries: list[TracebackType] = []
    while trace is not None:
        file = trace.tb_frame.f_code.co_filename
        if file == __file__:
            entries.clear()
        elif not file.startswith(_MACHINERY):
            entries.append(trace)
        trace = trace.tb_next
    for entry in reversed(entries):
        trace = TracebackType(trace, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    sys.__excepthook__(kind, error.with_traceback(trace), trace)


def _adapt_runpy(runpy: Any) -> None:
    """`run_path` is how a process that `multiprocessing` spawns reads its parent's script."""

    def compile_script(source: bytes, path: str, mode: str) -> CodeType:
        if needs_rewriting(path):
            return compile_file(path)
        return compile(source, path, mode, dont_inherit=True)

    runpy.compile = compile_script


def _adapt_pytest(rewrite: Any) -> None:
    """pytest reads test modules itself, and must not mix up their cached code with plain code."""

    def rewrite_test(file: Any, config: Any) -> tuple[os.stat_result, CodeType]:
        status, source, path = os.stat(file), file.read_bytes(), str(file)
        tree = parse(source, path) if is_old(path) else ast.parse(source, path)
        rewrite.rewrite_asserts(tree, source, path, config)
        return status, compile(tree, path, "exec", dont_inherit=True)

    if hasattr(rewrite, "_rewrite_test") and hasattr(rewrite, "PYC_TAIL"):
        rewrite._rewrite_test = rewrite_test
        rewrite.PYC_TAIL = f".kroton-{version()}{rewrite.PYC_TAIL}"
