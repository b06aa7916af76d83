"""Rewrites the subscripts and calls in old code that NumPy may now refuse. See `arrays`."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator

from kroton.compat.launcher.arrays import ARRAY_METHODS, REPAIRED

_MAKE_FLOATS = {"__divide__", "ceil", "float", "floor", "rint", "round", "sqrt"}
_MAKE_SLICES = {"Ellipsis", "newaxis", "s_", "slice"}
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


def restore_array_habits(tree: ast.Module) -> bool:
    """Rewrite `tree` in place, and say whether anything changed."""
    nodes = list(ast.walk(tree))
    if any(_imports_numba(node) for node in nodes):  # Numba could not compile the result.
        return False
    anywhere = names_holding(tree, _is_suspect)
    attributes = {name for name in anywhere if name.startswith(".")}
    top = ast.Module([s for s in tree.body if not isinstance(s, (*_FUNCTIONS, ast.ClassDef))], [])
    everywhere = attributes | names_holding(top, _is_suspect)
    used = set()

    def wrap(helper: str, operand: ast.expr) -> ast.expr:
        used.add(helper)
        return call(f"__{helper}__", operand, at=operand)

    seen = set()
    for scope in [*(node for node in nodes if isinstance(node, _FUNCTIONS)), tree]:
        suspects = names_holding(scope, _is_suspect, everywhere)
        for node in ast.walk(scope):
            if node in seen:
                continue
            seen.add(node)
            if isinstance(node, ast.Subscript):
                listed = isinstance(node.slice, ast.List) and not isinstance(node.ctx, ast.Del)
                if listed or _holds(node.slice, _is_suspect, suspects):
                    node.value = wrap("old_array", node.value)
            elif isinstance(node, ast.Attribute) and node.attr in ARRAY_METHODS:
                if isinstance(node.ctx, ast.Load):
                    node.value = wrap("old_array", node.value)
            elif isinstance(node, ast.Call) and _may_be_refused(node):
                node.func = wrap("lenient", node.func)
    add_imports(
        tree, "kroton.compat.launcher.arrays", {name: f"__{name}__" for name in sorted(used)}
    )
    return bool(used)


def _imports_numba(node: ast.AST) -> bool:
    name = node.name if isinstance(node, ast.alias) else getattr(node, "module", None)
    return isinstance(name, str) and name.partition(".")[0] == "numba"


def _last_name(node: ast.AST) -> str:
    return node.id if isinstance(node, ast.Name) else getattr(node, "attr", "")


def _may_be_refused(node: ast.Call) -> bool:
    return _last_name(node.func) in REPAIRED and bool(node.args or node.keywords)


def _is_suspect(node: ast.AST) -> bool:
    """Whether this may give a float, or a part of an index that a list must not hold."""
    match node:
        case ast.BinOp(op=ast.Div()) | ast.AugAssign(op=ast.Div()) | ast.Constant(value=float()):
            return True
        case ast.List(elts=items):
            return any(isinstance(i, ast.Constant) and i.value in (None, ...) for i in items)
    return _last_name(node) in _MAKE_FLOATS or _last_name(node) in _MAKE_SLICES


def key_of(node: ast.AST) -> str:
    """`x` for the variable x, `.x` for any attribute called x, and otherwise nothing."""
    return f".{node.attr}" if isinstance(node, ast.Attribute) else _last_name(node)


def _holds(node: ast.AST, test: Callable[[ast.AST], bool], names: set[str]) -> bool:
    if test(node) or key_of(node) in names:
        return True
    if isinstance(node, ast.Call) and _last_name(node.func) in ("int", "len", "range", "xrange"):
        return False
    if isinstance(node, ast.Attribute) and node.attr in ("ndim", "shape", "size"):
        return False
    return any(_holds(child, test, names) for child in ast.iter_child_nodes(node))


def _targets(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Tuple | ast.List):
        for item in node.elts:
            yield from _targets(item)
    elif isinstance(node, ast.Subscript):
        yield from _targets(node.value)
    elif key_of(node):
        yield key_of(node)


def names_holding(
    scope: ast.AST, test: Callable[[ast.AST], bool], known: set[str] | None = None
) -> set[str]:
    """The names in `scope` whose values are made from anything that passes `test`."""
    flows: list[tuple[ast.AST, ast.AST]] = []
    for node in ast.walk(scope):
        match node:
            case ast.Assign(targets=targets, value=value):
                flows += [(target, value) for target in targets]
            case ast.AugAssign(target=target):
                flows.append((target, node))
            case ast.For(target=target, iter=value) | ast.comprehension(target=target, iter=value):
                flows.append((target, value))
            case ast.Call(func=ast.Attribute(value=target, attr="append" | "extend" | "insert")):
                flows.append((target, node))
    names, count = set(known or ()), -1
    while count != len(names):
        count = len(names)
        for changed, source in flows:
            fresh = set(_targets(changed)) - names
            if fresh and _holds(source, test, names):
                names |= fresh
    return names


def call(name: str, *arguments: ast.expr, at: ast.AST) -> ast.expr:
    function = ast.copy_location(ast.Name(name, ast.Load()), at)
    return ast.copy_location(ast.Call(function, list(arguments), []), at)


def add_imports(tree: ast.Module, module: str, names: dict[str, str]) -> None:
    """Import `names`, each under its alias, after the docstring and the `__future__` imports."""
    if not names:
        return
    start = int(ast.get_docstring(tree) is not None)
    while start < len(tree.body) and getattr(tree.body[start], "module", None) == "__future__":
        start += 1
    statement = ast.ImportFrom(module, [ast.alias(*pair) for pair in names.items()], 0)
    tree.body.insert(start, ast.fix_missing_locations(statement))
