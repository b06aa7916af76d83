"""Sets a process up for translated code, and translates the text that such code runs."""

from __future__ import annotations

import ast
import builtins
import functools
import io
import re
import sys
from collections.abc import Callable
from types import CodeType
from typing import Any

import numpy as np

from kroton.compat.launcher.array_syntax import restore_array_habits
from kroton.compat.launcher.eras import futures
from kroton.compat.launcher.numpy1_calls import as_it_was
from kroton.compat.launcher.operators import helper_name, install_helpers
from kroton.compat.launcher.py2.arithmetic import divide, divide_in_place
from kroton.compat.launcher.py2.attributes import attribute
from kroton.compat.launcher.py2.classes import expect_on_instances, old_class, old_style_class
from kroton.compat.launcher.py2.files import File
from kroton.compat.launcher.py2.formatting import old_str, percent, print_function, print_statement
from kroton.compat.launcher.py2.grammar import parse_snippet
from kroton.compat.launcher.py2.modules import ModuleFinder
from kroton.compat.launcher.py2.numpy_calls import PYTHON2_CALLS
from kroton.compat.launcher.py2.ordering import COMPARISONS
from kroton.compat.launcher.py2.runtime import BUILTINS, compiler
from kroton.compat.launcher.py2.scopes import bound_name, variables
from kroton.compat.launcher.py2.strings import OldBytes, as_bytes, as_text
from kroton.compat.launcher.py2.translation import REDEFINED, restore_arithmetic, restore_meanings

# Programs read their data with `eval`, a line at a time, so literals must not wait for fissix.
_LITERAL = re.compile(
    r"""(?:[][(){},:\s]|u?'[ -&(-[\]-~]*'|u?"[ !#-[\]-~]*"|True|False|None"""
    r"|-?(?!0\d)\d++(?:\.\d*+)?(?:e[-+]?\d++)?)*+"
)


@functools.lru_cache(1024)
def _compile(text: str, mode: str, features: tuple[str, ...], hidden: frozenset[str]) -> CodeType:
    """`hidden` holds the built-in names that the code's variables hide."""
    tree: Any = parse_snippet(f"({text}\n)" if mode == "eval" else text, features)
    features += tuple(futures(tree))
    used = restore_meanings(tree, "<string>", features, only_python2=True)
    used -= hidden | set(map(bound_name, ast.walk(tree)))
    for node in ast.walk(tree):  # An import of these would end up among the program's variables.
        if isinstance(node, ast.Name) and node.id in used:
            node.id = helper_name(node.id)
    restore_array_habits(ast.fix_missing_locations(tree), text, python2=True)
    restore_arithmetic(tree, features)
    if mode == "eval":
        tree = ast.Expression(tree.body[-1].value)
    return compile(tree, "<string>", mode, dont_inherit=True)


def _run(function: Any, features: tuple[str, ...], source: Any, /, *args: Any, **more: Any) -> Any:
    """Call `compile`, `eval` or `exec` for a module that has these features of the future."""
    if not any(function is own for own in (compile, eval, exec)):  # The program has bound the name.
        return function(source, *args, **more)
    source = as_text(source.read() if isinstance(source, File) else source)
    if function is compile:
        if isinstance(source, str) and len(args) == 2 and args[1] != "single" and not more:
            return _compile(source, args[1], features, frozenset()).replace(co_filename=args[0])
        return compile(source, *args, **more)
    names, local_names = (*args, None, None)[:2]
    if names is None:
        frame = sys._getframe(1)
        names, local_names = frame.f_globals, frame.f_locals if local_names is None else local_names
    if isinstance(source, str) and not _LITERAL.fullmatch(source):
        hidden = frozenset(BUILTINS.keys() & {*names, *(local_names or ())})
        source = _compile(source, function.__name__, features, hidden)
    return function(source, names, local_names)


def _bytes(value: Any) -> OldBytes:
    return OldBytes(value if isinstance(value, bytes | bytearray) else as_bytes(old_str(value)))


_HELPERS = {
    **BUILTINS,
    **COMPARISONS,
    **{f"current_{name}": vars(builtins)[name] for name in REDEFINED},
    "attribute": attribute,
    "bytearray": lambda source: bytearray(as_bytes(source)),
    "bytes": _bytes,
    "class": old_class,
    "div": divide,
    "expect_on_instances": expect_on_instances,
    "idiv": divide_in_place,
    "integers": (int, np.int64),
    "ipercent": functools.partial(percent, arithmetic="imod"),
    "percent": percent,
    "print_function": print_function,
    "print_statement": print_statement,
    "python2_call": functools.partial(as_it_was, PYTHON2_CALLS),
    "run": _run,
    "str": old_str,
    "strings": (str, bytes),
    "style_class": old_style_class,
    "variables": variables,
}


def install_python2(compile_file: Callable[[str], CodeType]) -> None:
    compiler.compile_file, compiler.run = compile_file, _run
    install_helpers(_HELPERS)
    sys.meta_path.append(ModuleFinder)
    for stream, encoding in ((sys.stdin, "ascii"), (sys.stdout, "utf-8"), (sys.stderr, "utf-8")):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=encoding, errors="surrogateescape")
