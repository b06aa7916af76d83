"""Python 2's syntax, put into Python 3's by fissix. Meanings are left to `translation`."""

from __future__ import annotations

import ast
import functools
import importlib
import json
import re
from typing import Any

from kroton.extend.system import cached

_FORMAT = 1  # Raise this when the text that `_convert` gives changes.
_FIXES = ("except", "exec", "ne", "numliterals", "paren", "print", "raise", "repr", "tuple_params")
_NEW_KEYWORDS = ("async", "await", "nonlocal")
_UNICODE_ESCAPE = re.compile(r"\\\\|\\([uUN])")


def parse_python2(text: str, path: str) -> ast.Module:
    """The tree of a Python 2 module, with the line numbers of the file."""
    stored = cached("p", ascii((_FORMAT, text)), lambda: json.dumps(_convert(text, path)).encode())
    converted, lines = json.loads(stored)
    old, new = [*text.split("\n"), ""], converted.split("\n")
    try:
        tree = ast.parse(converted, "<translation>")
    except SyntaxError as error:
        raise _refusal(error.msg, text, path, lines[(error.lineno or 1) - 1]) from None
    edited = {n + 1 for n, line in enumerate(new) if line != old[lines[n] - 1]}
    node: Any
    for node in ast.walk(tree):
        if hasattr(node, "lineno"):
            if node.lineno in edited or node.end_lineno in edited:
                node.col_offset = node.end_col_offset = -1  # A traceback then marks no columns.
            node.lineno, node.end_lineno = lines[node.lineno - 1], lines[node.end_lineno - 1]
    return tree


def _refusal(reason: str, text: str, path: str, line: int) -> SyntaxError:
    lines = text.split("\n")
    line = min(line, len(lines))
    return SyntaxError(f"not valid Python 2: {reason}", (path, line, None, lines[line - 1]))


@functools.cache
def _tool(print_function: bool) -> Any:
    fixes = [f"fissix.fixes.fix_{name}" for name in _FIXES]
    refactor = importlib.import_module("fissix.refactor")
    return refactor.RefactoringTool(fixes, {"print_function": print_function}, explicit=fixes)


def _convert(text: str, path: str) -> tuple[str, list[int]]:
    """The module in Python 3's syntax, and for each of its lines the line that it came from."""
    futures = " ".join(re.findall(r"(?m)^from +__future__ +import *(\([^)]*|.*(?:\\\n.*)*)", text))
    tool = _tool("print_function" in futures)
    parse, tokenize = (importlib.import_module(f"fissix.pgen2.{m}") for m in ("parse", "tokenize"))
    try:
        tree = tool.driver.parse_string(text + "\n")
    except parse.ParseError as error:
        raise _refusal("invalid syntax", text, path, error.context[1][0]) from None
    except tokenize.TokenError as error:
        raise _refusal(error.args[0], text, path, error.args[1][0]) from None
    except IndentationError as error:
        raise _refusal(error.msg, text, path, error.lineno or 1) from None
    for leaf in tree.leaves():
        leaf.prefix = leaf.prefix.expandtabs(8)
        leaf.value = _token(leaf.value, "unicode_literals" in futures)
    tree.future_features = frozenset()
    tool.refactor_tree(tree, path)
    origins: dict[int, int] = {}
    line = 0
    for leaf in tree.leaves():
        line += leaf.prefix.count("\n")
        for offset in range(leaf.value.strip().count("\n") + 1):
            if leaf.lineno and leaf.value.strip():
                origins.setdefault(line + offset, leaf.lineno + offset)
        line += leaf.value.count("\n")
    lines = [1]
    for number in range(line + 1):
        lines.append(max(lines[-1], origins.get(number, 0)))
    return str(tree), lines[1:]


def _token(value: str, unicode_literals: bool) -> str:
    if not value.strip():
        return value.expandtabs(8)
    if value in _NEW_KEYWORDS:
        return value + "_"
    if value[-1] not in "'\"":
        return value
    body = value.lstrip("bBrRuU")
    prefix = value.removesuffix(body).lower()
    if prefix == "ur":
        return "u" + re.sub(r"\\(?![uU\n'\"])", r"\\\\", body).replace("\\'", "\\\\\\'")
    if "r" not in prefix and "u" not in prefix and not unicode_literals:
        body = _UNICODE_ESCAPE.sub(lambda found: "\\" + found[0] if found[1] else found[0], body)
    if "b" in prefix and not body.isascii():
        body = body.encode().decode("ascii", "backslashreplace")
    return prefix + body
