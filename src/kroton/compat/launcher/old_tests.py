"""Loads old code while pytest is running.

pytest compiles a test module itself, and caches the result, if the path finders offer it as a plain
source file. Old code is offered under another kind of loader, which pytest leaves alone. So its
cache only ever holds what it would hold without the launcher.
"""

from __future__ import annotations

import ast
import importlib.abc
import os
import re
from collections.abc import Callable
from types import CodeType
from typing import Any

from kroton.compat.launcher.array_syntax import add_imports, call

_TEST_FILE = re.compile(r"test_.*|.*_test\.py|conftest\.py")
_OPERANDS = ("__left__", "__right__")
_SIGNS = {
    **{ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="},
    **{ast.In: "in", ast.NotIn: "not in", ast.Is: "is", ast.IsNot: "is not"},
}


class OldCodeLoader(importlib.abc.FileLoader, importlib.abc.SourceLoader):  # type: ignore[misc]
    def __init__(self, name: str, path: str, compile_text: Callable[..., CodeType]) -> None:
        super().__init__(name, path)
        self._compile_text = compile_text

    def get_code(self, fullname: str) -> CodeType:
        adjust = _explain_comparisons if _TEST_FILE.fullmatch(os.path.basename(self.path)) else None
        return self._compile_text(self.get_data(self.path), self.path, adjust)


def describe(left: Any, sign: str, right: Any) -> str:
    return f"assert {left!r} {sign} {right!r}"


class _Explainer(ast.NodeTransformer):
    def visit_Assert(self, node: ast.Assert) -> Any:
        match node:
            case ast.Assert(test=ast.Compare(left, [relation], [right]) as test, msg=None):
                targets = [ast.Name(name, ast.Store()) for name in _OPERANDS]
                test.left = ast.NamedExpr(targets[0], left)
                test.comparators = [ast.NamedExpr(targets[1], right)]
                first, second = (ast.Name(name, ast.Load()) for name in _OPERANDS)
                sign = ast.Constant(_SIGNS[type(relation)])
                node.msg = call("__describe__", first, sign, second, at=node)
                # The operands are let go, because a test may go on to check that they are freed.
                return [node, ast.copy_location(ast.Assign([*targets], ast.Constant(None)), node)]
        return node


def _explain_comparisons(tree: ast.Module) -> None:
    """Make a failing `assert a == b` show both values, as pytest's own rewriting would."""
    _Explainer().visit(tree)
    add_imports(tree, __name__, {"describe": "__describe__"})
    ast.fix_missing_locations(tree)
