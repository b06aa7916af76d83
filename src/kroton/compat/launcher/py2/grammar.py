"""Python 2's syntax, put into Python 3's by fissix. Meanings are left to `translation`."""

from __future__ import annotations

import ast
import functools
import importlib
import json
import re
import warnings
from collections.abc import Collection
from typing import Any

from kroton.compat.launcher.py2.strings import as_text
from kroton.extend.system import cached

_FORMAT = 3  # Raise this when the text that `_convert` gives changes.
_FIXES = ("except", "exec", "ne", "numliterals", "paren", "print", "raise", "repr", "tuple_params")
_NEW_KEYWORDS = ("async", "await", "nonlocal")
_CONSTANTS = ("False", "None", "True")
_HIGH_BYTE = re.compile(r"[^\0-\x7f]|\\(x[89a-fA-F]|[23][0-7][0-7])")
_UNICODE_ESCAPE = re.compile(r"\\\\|\\([uUN])")


def parse_python2(text: str, path: str, encoding: str) -> ast.Module:
    """The tree of a Python 2 module, with the line numbers of the file."""

    def convert() -> bytes:
        return json.dumps(_convert(text, path, encoding, _futures(text))).encode()

    converted, lines = json.loads(cached("p", ascii((_FORMAT, encoding, text)), convert))
    old, new = [*text.split("\n"), ""], converted.split("\n")
    try:
        tree = _parse(converted)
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


def parse_snippet(text: str, futures: Collection[str]) -> ast.Module:
    """The tree of the text that a program gives to `exec` or `eval`, which is not worth storing."""
    return _parse(_convert(text, "<string>", "utf-8", " ".join([*futures, _futures(text)]))[0])


def _parse(converted: str) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):  # An unknown escape was no mistake.
        return ast.parse(converted, "<translation>")


def _futures(text: str) -> str:
    return " ".join(re.findall(r"(?m)^from +__future__ +import *(\([^)]*|.*(?:\\\n.*)*)", text))


def _refusal(reason: str, text: str, path: str, line: int) -> SyntaxError:
    lines = text.split("\n")
    line = min(line, len(lines))
    return SyntaxError(f"not valid Python 2: {reason}", (path, line, None, lines[line - 1]))


@functools.cache
def _tool(print_function: bool) -> Any:
    fixes = [f"fissix.fixes.fix_{name}" for name in _FIXES]
    refactor = importlib.import_module("fissix.refactor")
    return refactor.RefactoringTool(fixes, {"print_function": print_function}, explicit=fixes)


def _convert(text: str, path: str, encoding: str, futures: str) -> tuple[str, list[int]]:
    """The module in Python 3's syntax, and for each of its lines the line that it came from."""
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
        leaf.value = _token(leaf, encoding, "unicode_literals" in futures)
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


def _is_used_as_name(leaf: Any) -> bool:
    """`True` and `False` could be imported and assigned."""
    before, after = (getattr(n, "value", None) for n in (leaf.prev_sibling, leaf.next_sibling))
    imported = leaf.parent.type == _symbol("import_as_names") or before == "import"
    return imported or before == "." or after in ("=", "as")


def _symbol(name: str) -> int:
    return getattr(importlib.import_module("fissix.pygram").python_symbols, name)


def _token(leaf: Any, encoding: str, unicode_literals: bool) -> str:
    value: str = leaf.value
    if not value.strip():
        return value.expandtabs(8)
    if value in _NEW_KEYWORDS or (value in _CONSTANTS and _is_used_as_name(leaf)):
        return value + "_"
    if re.fullmatch("0[0-7]+[lL]", value):  # fissix repairs only one of the two.
        return value[:-1]
    if value[-1] not in "'\"":
        return value
    body = value.lstrip("bBrRuU")
    prefix = value.removesuffix(body).lower()
    if prefix == "ur":
        return "u" + re.sub(r"\\(?![uU\n'\"])", r"\\\\", body).replace("\\'", "\\\\\\'")
    if "u" in prefix or (unicode_literals and "b" not in prefix):
        return prefix + body
    if "r" not in prefix:
        body = _UNICODE_ESCAPE.sub(lambda found: "\\" + found[0] if found[1] else found[0], body)
    # A docstring keeps its characters, since Python refuses escaped bytes in one.
    if _HIGH_BYTE.search(body) and ("b" in prefix or leaf.parent.type != _symbol("simple_stmt")):
        spelled = prefix.strip("b") + body.encode(encoding, "surrogateescape").decode("latin1")
        with warnings.catch_warnings(action="ignore"):
            data = ast.literal_eval(spelled).encode("latin1")
        return ascii(data if "b" in prefix else as_text(data))
    return prefix + body
