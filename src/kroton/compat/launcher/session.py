"""The start of a process under `kroton run`."""

from __future__ import annotations

import functools
import linecache
import os
import sys
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import CodeType, ModuleType, TracebackType
from typing import Any

from kroton.compat.launcher.remedies import remedy_for
from kroton.compat.launcher.shims import after_import, install_shims
from kroton.compat.launcher.sources import (
    compile_file,
    compile_text,
    install_rewriting,
    needs_rewriting,
)

_HERE = os.path.dirname(__file__)
_MACHINERY = (_HERE, os.path.join(os.path.dirname(_HERE), "hook.py"), "<frozen importlib.")


def start() -> None:
    install_shims()
    install_rewriting()
    after_import("runpy", _adapt_runpy)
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
    file = entries[-1].tb_frame.f_code.co_filename if entries else ""
    if remedy := remedy_for(error, file):
        print(f"kroton: {remedy}.", file=sys.stderr)


def _adapt_runpy(runpy: Any) -> None:
    """`run_path` is how a process that `multiprocessing` spawns reads its parent's script."""
    run_plainly = runpy.run_path

    @functools.wraps(run_plainly)
    def run_path(path_name: Any, init_globals: Any = None, run_name: str | None = None) -> Any:
        path, name = os.fsdecode(path_name), run_name or "<run_path>"
        if not needs_rewriting(path):
            return run_plainly(path_name, init_globals, run_name)
        module = ModuleType(name)
        vars(module).update(init_globals or {}, __name__=name, __file__=path, __cached__=None)
        module.__package__ = name.rpartition(".")[0]
        hidden, program = sys.modules.get(name), sys.argv[0]
        sys.modules[name], sys.argv[0] = module, path
        try:
            exec(compile_file(path), vars(module))
        finally:
            sys.argv[0] = program
            del sys.modules[name]
            if hidden is not None:
                sys.modules[name] = hidden
        return vars(module).copy()

    runpy.run_path = run_path
