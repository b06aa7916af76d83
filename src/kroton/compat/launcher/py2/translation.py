"""Decides which files are Python 2, and gives their trees Python 2's meanings."""

from __future__ import annotations

import ast
import builtins
import functools
import io
import os
import tokenize
from collections.abc import Collection
from importlib.util import decode_source
from pathlib import Path
from typing import Any

from kroton.compat.launcher.array_syntax import (
    add_imports,
    insert_at_start,
    key_of,
    restore_numpy_calls,
)
from kroton.compat.launcher.eras import as_python3, futures, imported_packages, is_current
from kroton.compat.launcher.operator_syntax import NUMPY1_OPERATORS, helper, restore_operators
from kroton.compat.launcher.operators import helper_name
from kroton.compat.launcher.py2.attributes import ATTRIBUTES, ENCODE_AS_TEXT
from kroton.compat.launcher.py2.classes import RENAMED_METHODS, SPECIAL_METHODS
from kroton.compat.launcher.py2.grammar import parse_python2
from kroton.compat.launcher.py2.modules import module_name
from kroton.compat.launcher.py2.numpy_calls import PYTHON2_CALLS
from kroton.compat.launcher.py2.runtime import BUILTINS
from kroton.compat.launcher.py2.runtime import __name__ as _RUNTIME
from kroton.compat.launcher.py2.scopes import (
    bound_name,
    expression_of,
    restore_scopes,
    statements_of,
)

_PYTHON2_NAMES = {"xrange", "cPickle", "raw_input", "execfile", "urllib2", "cStringIO"}
_OPERATORS: dict[type, str] = {
    **NUMPY1_OPERATORS,
    **{ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge"},
    ast.Mod: "percent",
}
REDEFINED = BUILTINS.keys() & vars(builtins).keys()
# Types keep their own names. Helpers stand for them only in a call, and in `isinstance`.
_CONSTRUCTORS = ("bytearray", "bytes", "str")
_INSTANCES = {"bytes": "strings", "int": "integers", "long": "integers", "str": "strings"}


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


def translate(source: bytes | str, path: str) -> ast.Module | None:
    """The tree but for its arithmetic, or None if the file turns out to be Python 3."""
    text, encoding = source, "utf-8"
    try:
        if isinstance(source, bytes):
            encoding = tokenize.detect_encoding(io.BytesIO(source).readline)[0].removesuffix("-sig")
            text = decode_source(source)
    except (SyntaxError, UnicodeDecodeError) as error:
        reason = f"{error}; save the file as UTF-8, or declare its encoding"
        raise SyntaxError(reason, (path, 1, None, "")) from None
    assert isinstance(text, str)
    modern = as_python3(text)
    try:
        tree = parse_python2(text, path, encoding)
    except SyntaxError:
        if modern:
            return None
        raise
    only_python2 = _needs_python2(modern) or _holds_python2(os.path.dirname(path))
    used = restore_meanings(tree, path, futures(tree), only_python2)
    add_imports(tree, _RUNTIME, {name: name for name in sorted(used)})
    return ast.fix_missing_locations(tree)


def restore_meanings(
    tree: ast.Module, path: str, features: Collection[str], only_python2: bool
) -> set[str]:
    """Rewrite all but the arithmetic in place, and give the lost built-in names that it uses."""
    restore_scopes(tree)
    meanings = _Meanings(tree, path, features, only_python2)
    meanings.visit(tree)
    return meanings.builtins


def restore_arithmetic(tree: ast.Module, features: Collection[str]) -> None:
    """This comes last, since other passes look for the operators that it takes away."""
    helpers: dict[type, str] = {} if "division" in features else {ast.Div: "div"}
    uses_numba = "numba" in imported_packages(tree)  # It could not compile the helpers.
    if not uses_numba:
        restore_numpy_calls(tree, PYTHON2_CALLS, "python2_call")
        helpers = _OPERATORS | helpers
    restore_operators(tree, helpers)
    imported = {bound_name(node) for node in ast.walk(tree) if isinstance(node, ast.alias)}
    _Builtins(REDEFINED - imported, uses_numba).visit(tree)


class _Builtins(ast.NodeTransformer):
    """Chooses Python 2's `sum`, say, wherever the name turns out to be Python's own.

    Binding it in the module would pass it on through `import *`, over NumPy's.
    """

    def __init__(self, names: Collection[str], spare_decorated: bool) -> None:
        self._names, self._spare_decorated = names, spare_decorated

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        return node if self._spare_decorated and node.decorator_list else self.generic_visit(node)

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if node.id not in self._names or not isinstance(node.ctx, ast.Load):
            return node
        old, current = helper_name(node.id), helper_name(f"current_{node.id}")
        return expression_of(f"{old} if {node.id} is {current} else {node.id}", node)


def _special_method_set(node: ast.AST) -> list[Any]:
    """The names that a node may set on some object."""
    match node:
        case ast.Attribute(attr=name, ctx=ast.Store()) | ast.keyword(arg=name):
            return [name]
        case ast.Call(ast.Name("setattr"), [_, ast.Constant(name), _]):
            return [name]
        case ast.Subscript(slice=ast.Constant(name), ctx=ast.Store()):
            return [name]
        case ast.Dict(keys):
            return [key.value for key in keys if isinstance(key, ast.Constant)]
    return []


class _Meanings(ast.NodeTransformer):
    def __init__(
        self, tree: ast.Module, path: str, features: Collection[str], only_python2: bool
    ) -> None:
        self.builtins: set[str] = set()
        self._futures, self._file, self._only_python2 = features, Path(path), only_python2
        # For the module and each function being visited: its `yield` and `global` statements.
        self._functions: list[list[ast.AST]] = [[]]
        self._in_hash = False
        nodes = list(ast.walk(tree))
        self._bound = set(map(bound_name, nodes))
        self._special = SPECIAL_METHODS & {name for n in nodes for name in _special_method_set(n)}

    def visit_Module(self, node: ast.Module) -> ast.AST:
        self.generic_visit(node)
        if self._special:
            names = ", ".join(map(repr, sorted(self._special)))
            text = f"{helper_name('expect_on_instances')}({names})"
            insert_at_start(node, statements_of(text, node.body[0])[0])
        return node

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if node.id == "hash" and self._in_hash and "hash" not in self._bound:
            node.id = helper_name("current_hash")  # Equal keys must agree with Python's own.
        elif node.id in BUILTINS and node.id not in REDEFINED:
            self.builtins.add(node.id)
        return node

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        is_text = isinstance(node.value, bytes) and self._only_python2
        return helper("bytes", node, at=node) if is_text else node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        self.generic_visit(node)
        if node.attr in ATTRIBUTES and isinstance(node.ctx, ast.Load):
            name = ENCODE_AS_TEXT if node.attr == "encode" and self._only_python2 else node.attr
            return helper("attribute", node.value, ast.Constant(name), at=node)
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        function = node.func
        if not isinstance(function, ast.Name):
            return node
        if function.id in ("compile", "eval", "exec") and node.args:
            node.args[:0] = [function, expression_of(repr(tuple(sorted(self._futures))), node)]
            node.func = ast.copy_location(ast.Name(helper_name("run"), ast.Load()), function)
        elif function.id not in self._bound:
            self._redirect(node, function)
        return node

    def _redirect(self, node: ast.Call, function: ast.Name) -> None:
        if function.id == "print":
            form = "function" if "print_function" in self._futures else "statement"
            function.id = helper_name(f"print_{form}")
        elif function.id in _CONSTRUCTORS and len(node.args) == 1 and not node.keywords:
            function.id = helper_name(function.id)
        elif function.id == "isinstance" and len(node.args) == 2:
            for kind in getattr(node.args[1], "elts", node.args[1:]):
                if (name := key_of(kind)) in _INSTANCES and name not in self._bound:
                    kind.id = helper_name(_INSTANCES[name])

    def visit_ExceptHandler(self, node: ast.ExceptHandler) -> ast.AST:
        """The exception's name outlived the block."""
        self.generic_visit(node)
        if node.name:
            node.body[:0] = statements_of(f"{node.name} = __caught__", node.type or node)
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
        self._in_hash = node.name == "__hash__"
        self.generic_visit(node)
        self._in_hash = False
        found = self._functions.pop()
        start = int(ast.get_docstring(node) is not None)
        if any(isinstance(part, ast.Yield) for part in found):
            guard: Any = statements_of("try: pass\nexcept StopIteration: pass", node)[0]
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
        for old, new in RENAMED_METHODS.items():
            if old in defined and new not in defined:
                method = "lambda self: not not self.__nonzero__()" if new == "__bool__" else old
                node.body += statements_of(f"{new} = {method}", node)
        # `object` could come before an old-style base, which now derives from it.
        node.bases[:-1] = [base for base in node.bases[:-1] if key_of(base) != "object"]
        old_style = not node.bases and "__metaclass__" not in self._bound
        decorator = helper_name("style_class" if old_style else "class")
        node.decorator_list.append(expression_of(decorator, node))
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
        in_package = expression_of("__package__ and __name__ != '__main__'", absolute)
        return ast.copy_location(ast.If(in_package, relative, [absolute]), absolute)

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
                statements.append(self._either(statements_of(text, node), plain))
            elif served != alias.name and not self._shadows(first):
                statements += statements_of(f"import {served} as {alias.asname or first}", node)
            else:
                statements.append(plain)
        return statements

    def visit_ImportFrom(self, node: ast.ImportFrom) -> ast.AST:
        if node.names[0].name == "*" and len(self._functions) > 1:
            return statements_of(f"exec({ast.unparse(node)!r}, globals())", node)[0]
        if node.level or node.module is None:
            return node
        if self._is_neighbour(node.module):
            relative = ast.copy_location(ast.ImportFrom(node.module, node.names, 1), node)
            return self._either([relative], node)
        if not self._shadows(node.module):
            node.module = module_name(node.module)
        return node

    def _shadows(self, module: str) -> bool:
        files = (self._file.with_name(f"{module}.py"), self._file.with_name(module) / "__init__.py")
        return module != self._file.stem and any(file.is_file() for file in files)
