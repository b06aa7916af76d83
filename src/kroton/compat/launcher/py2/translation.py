"""Decides which files are Python 2, and gives their trees Python 2's meanings."""

from __future__ import annotations

import ast
import copy
import functools
import os
from importlib.util import decode_source
from pathlib import Path
from typing import Any

from kroton.compat.launcher.array_syntax import add_imports, call, key_of
from kroton.compat.launcher.eras import as_python3, futures, is_current
from kroton.compat.launcher.py2.attributes import ATTRIBUTES
from kroton.compat.launcher.py2.grammar import parse_python2
from kroton.compat.launcher.py2.modules import module_name
from kroton.compat.launcher.py2.runtime import BUILTINS
from kroton.compat.launcher.py2.runtime import __name__ as _RUNTIME

_PYTHON2_NAMES = {"xrange", "cPickle", "raw_input", "execfile", "urllib2", "cStringIO"}
_RENAMED_METHODS = {
    "__div__": "__truediv__",
    "__idiv__": "__itruediv__",
    "__nonzero__": "__bool__",
    "__rdiv__": "__rtruediv__",
    "next": "__next__",
}
_ORDERINGS = {ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge"}


def _needs_python2(tree: ast.Module | None) -> bool:
    """Code for both Pythons may name Python 2's things too, but in a `try` or with `six`."""
    if tree is None:
        return True
    names = {getattr(n, "id", None) or getattr(n, "name", None) for n in ast.walk(tree)}
    modules = {(getattr(n, "module", None) or "").rpartition(".")[2] for n in ast.walk(tree)}
    guards = {"ImportError", "NameError", "sys", "six", "moves", "compat"}
    return bool(names & _PYTHON2_NAMES) and not guards & (names | modules)


@functools.cache
def _holds_python2(folder: str) -> bool:
    files = (file for file in Path(folder).glob("*.py") if os.access(file, os.R_OK))
    return any(as_python3(file.read_bytes()) is None for file in files)


def is_python2(source: bytes | str, path: str, in_library: bool) -> bool:
    """A project's file is Python 2 unless it cannot be. A library's must show that it is."""
    tree = as_python3(source)
    if tree and is_current(tree, source):
        return False
    return not in_library or _needs_python2(tree) or _holds_python2(os.path.dirname(path))


def translate(source: bytes | str, path: str) -> ast.Module:
    try:
        text = source if isinstance(source, str) else decode_source(source)
    except (SyntaxError, UnicodeDecodeError) as error:
        reason = f"{error}; save the file as UTF-8, or declare its encoding"
        raise SyntaxError(reason, (path, 1, None, "")) from None
    try:
        tree = parse_python2(text, path)
    except SyntaxError:
        if modern := as_python3(text):
            return modern
        raise
    meanings = _Meanings(tree, path)
    meanings.visit(tree)
    add_imports(tree, _RUNTIME, dict(sorted(meanings.imports.items())))
    return ast.fix_missing_locations(tree)


def _is_none(node: ast.AST) -> bool:
    return isinstance(node, ast.Constant) and node.value is None


def _statements(text: str, at: ast.AST) -> list[ast.stmt]:
    statements = ast.parse(text).body
    for statement in statements:
        for node in ast.walk(statement):
            ast.copy_location(node, at)
    return statements


class _Meanings(ast.NodeTransformer):
    def __init__(self, tree: ast.Module, path: str) -> None:
        self.imports: dict[str, str] = {}
        # For the module and each function being visited: its `yield` and `global` statements.
        self._functions: list[list[ast.AST]] = [[]]
        self._futures, self._file = futures(tree), Path(path)
        self._maybe_none = {
            key_of(target)
            for node in ast.walk(tree)
            if isinstance(node, ast.Assign) and _is_none(node.value)
            for target in node.targets
        } - {""}
        for node in ast.walk(tree):
            if isinstance(node, ast.arguments):
                pairs = zip(node.args[::-1], node.defaults[::-1], strict=False)
                self._maybe_none |= {a.arg for a, default in pairs if _is_none(default)}

    def _helper(self, name: str, *arguments: ast.expr, at: ast.AST) -> ast.expr:
        self.imports[name] = f"__{name}__"
        return call(f"__{name}__", *arguments, at=at)

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if node.id in BUILTINS:
            self.imports[node.id] = node.id
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        self.generic_visit(node)
        if node.attr in ATTRIBUTES and isinstance(node.ctx, ast.Load):
            return self._helper("attribute", node.value, ast.Constant(node.attr), at=node)
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.op, ast.Div) and "division" not in self._futures:
            return self._helper("divide", node.left, node.right, at=node)
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> Any:
        self.generic_visit(node)
        if not isinstance(node.op, ast.Div) or "division" in self._futures:
            return node
        target, operands = node.target, []
        if not isinstance(target, ast.Name):  # What leads to the place is evaluated only once.
            operands.append(ast.Assign([ast.Name("__owner__", ast.Store())], target.value))
            target.value = ast.Name("__owner__", ast.Load())
        if isinstance(target, ast.Subscript):
            self.imports["subscripts"] = "__subscripts__"
            index = ast.Subscript(ast.Name("__subscripts__", ast.Load()), target.slice, ast.Load())
            operands.append(ast.Assign([ast.Name("__where__", ast.Store())], index))
            target.slice = ast.Name("__where__", ast.Load())
        old = copy.copy(target)
        old.ctx = ast.Load()
        new = self._helper("divide_in_place", old, node.value, at=node)
        return [ast.copy_location(s, node) for s in (*operands, ast.Assign([target], new))]

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        """None was less than everything."""
        operands = [node.left, *node.comparators]
        suspect = any(_is_none(x) or key_of(x) in self._maybe_none for x in operands)
        self.generic_visit(node)
        if suspect and len(node.ops) == 1 and (name := _ORDERINGS.get(type(node.ops[0]))):
            return self._helper("order", ast.Constant(name), node.left, *node.comparators, at=node)
        return node

    def visit_ExceptHandler(self, node: ast.ExceptHandler) -> ast.AST:
        """The exception's name outlived the block."""
        self.generic_visit(node)
        if node.name:
            node.body[:0] = _statements(f"{node.name} = __caught__", node.type or node)
            node.name = "__caught__"
        return node

    def visit_Yield(self, node: ast.Yield) -> ast.AST:
        self._functions[-1].append(node)
        return self.generic_visit(node)

    def visit_Global(self, node: ast.Global) -> ast.AST:
        self._functions[-1].append(node)
        return ast.copy_location(ast.Pass(), node)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        """StopIteration ended a generator, and `global` could come after a use."""
        self._functions.append([])
        self.generic_visit(node)
        found = self._functions.pop()
        start = int(ast.get_docstring(node) is not None)
        if any(isinstance(part, ast.Yield) for part in found):
            guard: Any = _statements("try: pass\nexcept StopIteration: pass", node)[0]
            guard.body, node.body[start:] = node.body[start:], [guard]
        node.body[start:start] = [part for part in found if isinstance(part, ast.Global)]
        return node

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        self.generic_visit(node)
        defined = {s.name for s in node.body if isinstance(s, ast.FunctionDef)}
        for statement in node.body:
            if isinstance(statement, ast.Assign):
                defined |= {t.id for t in statement.targets if isinstance(t, ast.Name)}
                if key_of(statement.targets[0]) == "__metaclass__":
                    node.keywords = [ast.keyword("metaclass", statement.value)]
        for old, new in _RENAMED_METHODS.items():
            if old in defined and new not in defined:
                node.body += _statements(f"{new} = {old}", node)
        if defined & {"__cmp__", "__eq__"}:
            self.imports["old_comparisons"] = "__old_comparisons__"
            name = ast.Name("__old_comparisons__", ast.Load())
            node.decorator_list.append(ast.copy_location(name, node))
        return node

    def _is_neighbour(self, module: str) -> bool:
        """Whether a plain import of this name finds a module of the file's own package."""
        place = self._file.with_name(module.partition(".")[0])
        return (
            "absolute_import" not in self._futures
            and self._file.with_name("__init__.py").is_file()
            and place.name != self._file.stem
            and (place.with_suffix(".py").is_file() or (place / "__init__.py").is_file())
        )

    def _either(self, relative: list[ast.stmt], absolute: ast.stmt) -> ast.stmt:
        """The same file can be part of a package in one run, and a script in another."""
        in_package = _statements("__package__ and __name__ != '__main__'", absolute)[0]
        assert isinstance(in_package, ast.Expr)
        return ast.copy_location(ast.If(in_package.value, relative, [absolute]), absolute)

    def visit_Import(self, node: ast.Import) -> list[ast.stmt]:
        statements = []
        for alias in node.names:
            plain = ast.copy_location(ast.Import([alias]), node)
            first, served = alias.name.partition(".")[0], module_name(alias.name)
            if self._is_neighbour(alias.name):
                parent, _, last = alias.name.rpartition(".")
                text = f"from .{parent} import {last} as {alias.asname or '__module__'}"
                if not alias.asname:
                    text += f"; del __module__; from . import {first}"
                statements.append(self._either(_statements(text, node), plain))
            elif served != alias.name and not self._shadows(first):
                statements += _statements(f"import {served} as {alias.asname or first}", node)
            else:
                statements.append(plain)
        return statements

    def visit_ImportFrom(self, node: ast.ImportFrom) -> ast.AST:
        if node.names[0].name == "*" and len(self._functions) > 1:
            return _statements(f"exec({ast.unparse(node)!r}, globals())", node)[0]
        if node.level or node.module is None:
            return node
        if self._is_neighbour(node.module):
            relative = ast.copy_location(ast.ImportFrom(node.module, node.names, 1), node)
            return self._either([relative], node)
        if not self._shadows(node.module):
            node.module = module_name(node.module)
        return node

    def _shadows(self, module: str) -> bool:
        return module != self._file.stem and self._file.with_name(f"{module}.py").is_file()
