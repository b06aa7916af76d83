"""Python 2's rules for variables: in list comprehensions, and after `exec`."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any

from kroton.compat.launcher.array_syntax import call, key_of
from kroton.compat.launcher.operator_syntax import helper

_OWN_SCOPE = ast.FunctionDef | ast.Lambda | ast.ClassDef
_LAZY = ast.GeneratorExp | ast.SetComp | ast.DictComp
_EXECUTED = "__executed__"


def restore_scopes(tree: ast.Module) -> None:
    for node in list(ast.walk(tree)):
        if isinstance(node, ast.ClassDef):
            _ShareClassVariables().share(node)
        elif isinstance(node, ast.Module | ast.FunctionDef):
            _leak_variables(node)
            if isinstance(node, ast.FunctionDef) and any(map(_executes_locally, _own_nodes(node))):
                _Executing(node).rewrite()


def _own_nodes(scope: Any) -> Iterator[ast.AST]:
    pending = list(scope.body)
    while pending:
        yield (node := pending.pop())
        if not isinstance(node, _OWN_SCOPE):
            pending += ast.iter_child_nodes(node)


def bound_name(node: ast.AST) -> str | None:
    """The variable that this node itself sets."""
    match node:
        case ast.Name(name, ast.Store()) | ast.arg(name):
            return name
        case ast.FunctionDef(name) | ast.ClassDef(name) | ast.ExceptHandler(name=name):
            return name
        case ast.alias(name, alias):
            return alias or name.partition(".")[0]
    return None


def _stored(node: ast.AST) -> list[ast.Name]:
    return [n for n in ast.walk(node) if isinstance(n, ast.Name) and type(n.ctx) is ast.Store]


def _read_freely(node: ast.AST) -> set[str]:
    """The variables that are read, outside any comprehension that sets them."""
    if isinstance(node, ast.Name):
        return set() if isinstance(node.ctx, ast.Store) else {node.id}
    names = set().union(*map(_read_freely, ast.iter_child_nodes(node)))
    if isinstance(node, ast.ListComp | _LAZY):
        own = {name.id for loop in node.generators for name in _stored(loop.target)}
        return names - own | _read_freely(node.generators[0].iter)
    return names


def _leaking_loops(node: ast.AST) -> Iterator[ast.comprehension]:
    """The loops of list comprehensions, where Python lets `:=` reach the scope around them."""
    if isinstance(node, ast.comprehension):
        yield node
    for child in node.ifs if isinstance(node, ast.comprehension) else ast.iter_child_nodes(node):
        if not isinstance(child, _OWN_SCOPE | _LAZY):
            yield from _leaking_loops(child)


def _leak_variables(scope: ast.Module | ast.FunctionDef) -> None:
    """`[f(x) for x in xs]` becomes `[f(x) for __x__ in xs if [x := __x__]]`, if x is read later."""
    statements = (s for s in scope.body if not isinstance(s, _OWN_SCOPE))
    loops = [loop for statement in statements for loop in _leaking_loops(statement)]
    read = _read_freely(scope) if loops else set()
    for loop in loops:
        copies: list[ast.expr] = []
        for name in _stored(loop.target):
            if name.id in read:
                outer, name.id = ast.Name(name.id, ast.Store()), f"__each_{name.id}__"
                copies.append(ast.NamedExpr(outer, ast.Name(name.id, ast.Load())))
        if copies:
            loop.ifs.insert(0, ast.List(copies, ast.Load()))


class _ShareClassVariables(ast.NodeTransformer):
    """`[size * n for n in ns]` becomes `(lambda size: [size * n for n in ns])(size)`."""

    def share(self, definition: ast.ClassDef) -> None:
        self._bound: set[str] = set()
        definition.body = [self.visit(statement) for statement in definition.body]

    def visit(self, node: Any) -> Any:
        if isinstance(node, ast.ListComp):
            names = sorted(_read_freely(node) & self._bound)
            parameters = ast.arguments([], [*map(ast.arg, names)], None, [], [], None, [])
            values: list[ast.expr] = [ast.Name(name, ast.Load()) for name in names]
            return ast.copy_location(ast.Call(ast.Lambda(parameters, node), values, []), node)
        if isinstance(node, ast.Assign):  # The value cannot see the variable that it sets.
            node.value = self.visit(node.value)
            self._bound.update(name.id for target in node.targets for name in _stored(target))
        elif not isinstance(node, _OWN_SCOPE | _LAZY):
            self.generic_visit(node)
        self._bound.update(filter(None, [bound_name(node)]))
        return node


def _executes_locally(node: ast.AST) -> bool:
    match node:
        case ast.Call(ast.Name("exec"), [_] | [*_, ast.Call(ast.Name("locals"))]):
            return True
    return False


class _Executing(ast.NodeTransformer):
    """Keeps what `exec` sets in a dictionary, which the function's own variables follow."""

    def __init__(self, function: ast.FunctionDef) -> None:
        nodes = [*_own_nodes(function), *ast.walk(function.args)]
        self._function = function
        self._globals = {name for n in nodes if isinstance(n, ast.Global) for name in n.names}
        self._locals = set(filter(None, map(bound_name, nodes))) - self._globals - {"*"}

    def rewrite(self) -> None:
        function = self._function
        statements = self.generic_visit(ast.Module(function.body, []))
        assert isinstance(statements, ast.Module)
        function.body = statements.body
        start = int(ast.get_docstring(function) is not None)
        function.body[start:start] = statements_of(f"{_EXECUTED} = {{}}", function)

    def visit(self, node: ast.AST) -> Any:
        return node if isinstance(node, _OWN_SCOPE) else super().visit(node)

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if node.id in self._locals | self._globals or not isinstance(node.ctx, ast.Load):
            return node
        text = f"{_EXECUTED}[{node.id!r}] if {node.id!r} in {_EXECUTED} else {node.id}"
        return expression_of(text, node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        """A function that is called keeps its plain name if later passes look for that."""
        function, name = node.func, key_of(node.func)
        self.generic_visit(node)
        if name in ("eval", "exec", "isinstance", "locals", "print", "str"):
            node.func = function
        executed = ast.Name(_EXECUTED, ast.Load())
        variables = helper("variables", executed, call("locals", at=node), at=node)
        if name in ("eval", "exec") and len(node.args) == 1:
            node.args += [call("globals", at=node), variables]
        return variables if name == "locals" else node

    def visit_Expr(self, node: ast.Expr) -> Any:
        # Given `locals()`, it could add variables but not change the function's own.
        executes = _executes_locally(node.value) and not getattr(node.value, "args", [])[1:]
        self.generic_visit(node)
        lines = (f"if {n!r} in {_EXECUTED}: {n} = {_EXECUTED}[{n!r}]" for n in sorted(self._locals))
        return [node, *statements_of("\n".join(lines), node)] if executes else node


def variables(executed: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    """All the variables of a function that uses `exec`."""
    executed.update({name: value for name, value in own.items() if name != _EXECUTED})
    return executed


def statements_of(text: str, at: ast.AST) -> list[ast.stmt]:
    statements = ast.parse(text).body
    for statement in statements:
        for node in ast.walk(statement):
            ast.copy_location(node, at)
    return statements


def expression_of(text: str, at: ast.AST) -> ast.expr:
    (statement,) = statements_of(text, at)
    assert isinstance(statement, ast.Expr)
    return statement.value
