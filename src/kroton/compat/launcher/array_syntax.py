"""Rewrites the subscripts and calls in old code that NumPy may now refuse. See `arrays`."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Collection, Iterator

from kroton.compat.launcher.arrays import ARRAY_METHODS, REPAIRED
from kroton.compat.launcher.eras import is_current
from kroton.compat.launcher.operators import helper_name

# Names that give floats, or parts of an index that a list may no longer hold.
_MAKE_FLOATS = {"ceil", "float", "floor", "rint", "round", "sqrt", "sum"}
_MAKE_SLICES = {"Ellipsis", "newaxis", "s_", "slice"}
_SUSPECTS = {prefix + name for name in _MAKE_FLOATS | _MAKE_SLICES for prefix in ("", ".")}


class _Scope:
    """An outermost function, or the rest of a module."""

    def __init__(self) -> None:
        self.flows: list[tuple[set[str], set[str]]] = []  # What is set, and from what.
        self.subscripts: list[ast.Subscript] = []
        self.lists: set[str] = set()  # The names that are set to a list.

    def note(self, node: ast.AST, owner: ast.AST) -> None:
        match node:
            case ast.Subscript():
                self.subscripts.append(node)
            case ast.Assign(targets=targets, value=value):
                self._flow(ast.Tuple(targets), value)
                if _is_list(value):
                    self.lists.update(filter(None, map(key_of, targets)))
            case ast.Return(value=ast.expr() as value):
                self.flows.append(({f".{getattr(owner, 'name', '')}"}, _sources(value)))
            case ast.For(target=target, iter=value) | ast.comprehension(target=target, iter=value):
                self._flow(target, value)
            case (
                ast.AugAssign(target=target)
                | ast.Call(func=ast.Attribute(value=target, attr="append" | "extend" | "insert"))
            ):
                self._flow(target, node)

    def _flow(self, target: ast.AST, source: ast.AST) -> None:
        self.flows.append((set(_targets(target)), _sources(source)))

    def suspects(self, known: set[str]) -> set[str]:
        """`known`, and the names whose values are made from them."""
        names, count = set(known), 0
        while count != len(names):
            count = len(names)
            names.update(*(made for made, sources in self.flows if not sources.isdisjoint(names)))
        return names


def restore_array_habits(
    tree: ast.Module, source: bytes | str, python2: bool = False, numpy1: bool = False
) -> bool:
    """Rewrite `tree` in place, and say whether anything changed.

    In current code, only what would otherwise be an error gets another meaning. Only in
    `python2` is it certain that a list of sequences, as an index, stands for a tuple.
    """
    stars: list[tuple[list[ast.stmt], ast.ImportFrom]] = []  # A block, and an `import *` in it.
    scopes: dict[ast.AST, _Scope] = defaultdict(_Scope)
    sites: list[
        tuple[ast.expr, str, str]
    ] = []  # A node, its field, and the helper to wrap that in.
    for node, owner in _with_owners(tree):
        scopes[owner].note(node, owner)
        if owner is tree:
            stars += _stars_of_numpy(node)
        match node:
            case ast.Call(func=function) if key_of(function).lstrip(".") in REPAIRED:
                sites.append((node, "func", "lenient"))
            case ast.Attribute(attr=name, ctx=ast.Load()) if name in ARRAY_METHODS:
                sites.append((node, "value", "with_method"))
            case ast.BinOp(ast.Call(ast.Name("range")), ast.Add(), ast.List()):
                sites.append((node, "left", "listed"))
            case ast.BinOp(ast.List(), ast.Add(), ast.Call(ast.Name("range"))):
                sites.append((node, "right", "listed"))
            case (
                ast.If(test=test)
                | ast.IfExp(test=test)
                | ast.While(test=test)
                | ast.Assert(test=test)
            ):
                sites += [(compared, "left", "as_a_whole") for compared in _with_none(test)]
        if isinstance(node, ast.Call) and _spells_out_an_order(node):
            sites.append((node, "func", "any_order"))
    old = bool(stars) and (python2 or not is_current(tree, source))
    shared = scopes[tree].suspects(_SUSPECTS)
    shared |= {n for scope in scopes.values() for n in scope.suspects(shared) if n[0] == "."}
    for scope in scopes.values():
        suspects = scope.suspects(shared) if scope.subscripts else shared
        lists = scope.lists | scopes[tree].lists
        for x in scope.subscripts:
            if python2 and (_is_list(x.slice) or key_of(x.slice) in lists):
                sites.append((x, "value", "python2_array"))
            elif (python2 and _has_bounds(x.slice)) or not _sources(x.slice).isdisjoint(suspects):
                sites.append((x, "value", "old_array"))
    for site, field, helper in sites:
        operand = getattr(site, field)
        method = [ast.Constant(site.attr)] if isinstance(site, ast.Attribute) else []
        extras = [ast.copy_location(extra, operand) for extra in method]
        setattr(site, field, call(helper_name(helper), operand, *extras, at=operand))
    for block, star in stars:
        arguments = map(ast.Constant, (star.module, old, python2 or numpy1))
        binding = call(helper_name("import_star"), call("globals", at=star), *arguments, at=star)
        block[block.index(star)] = ast.fix_missing_locations(
            ast.copy_location(ast.Expr(binding), star)
        )
    return bool(sites or stars)


def _spells_out_an_order(node: ast.Call) -> bool:
    given = [keyword.value for keyword in node.keywords if keyword.arg == "order"]
    if key_of(node.func).lstrip(".") in ("copy", "flatten", "ravel", "reshape"):
        given += node.args[-1:]
    words = (x.value for x in given if isinstance(x, ast.Constant) and isinstance(x.value, str))
    return any(len(word) > 1 and word[0].upper() in "CFAK" for word in words)


def _is_list(node: ast.AST) -> bool:
    match node:
        case ast.List() | ast.ListComp() | ast.Call(func=ast.Name(id="list" | "map" | "zip")):
            return True
    return False


def _has_bounds(index: ast.AST) -> bool:
    """Whether it holds a slice with a computed bound, which may be a float from another file."""
    slices = (part for part in getattr(index, "elts", [index]) if isinstance(part, ast.Slice))
    return any(map(_sources, slices))


def restore_numpy_calls(tree: ast.AST, names: Collection[str], helper: str) -> None:
    """Pass each function that is called by one of `names` through a helper first."""
    for node in [node for node in ast.walk(tree) if isinstance(node, ast.Call)]:
        lenient = key_of(node.func) == helper_name("lenient")  # Its argument is what is called.
        called = node.args[0] if lenient else node.func
        if (name := key_of(called).lstrip(".")) in names:
            wrapped = call(helper_name(helper), called, ast.Constant(name), at=called)
            if lenient:
                node.args[0] = wrapped
            else:
                node.func = wrapped


def _stars_of_numpy(node: ast.AST) -> Iterator[tuple[list[ast.stmt], ast.ImportFrom]]:
    for field in ("body", "orelse", "finalbody"):
        if isinstance(block := getattr(node, field, None), list):
            for statement in block:
                match statement:
                    case ast.ImportFrom(
                        "numpy" | "pylab" | "matplotlib.pylab", [ast.alias("*")], 0
                    ):
                        yield block, statement


def _with_none(test: ast.expr) -> Iterator[ast.Compare]:
    """Each `x == None` and `x != None` whose truth a condition takes."""
    match test:
        case ast.BoolOp(values=parts):
            for part in parts:
                yield from _with_none(part)
        case ast.UnaryOp(ast.Not(), operand):
            yield from _with_none(operand)
        case ast.Compare(_, [ast.Eq() | ast.NotEq()], [ast.Constant(None)]):
            yield test


def _with_owners(tree: ast.Module) -> Iterator[tuple[ast.AST, ast.AST]]:
    """Each node but names and constants, with its outermost function or else the module.

    Annotations, which may be kept as text, and patterns, which cannot hold calls, are left out.
    """
    pending: list[tuple[ast.AST, ast.AST]] = [(tree, tree)]
    while pending:
        node, owner = pending.pop()
        if node._fields and not isinstance(node, ast.Name | ast.Constant | ast.pattern):
            yield node, owner
            if owner is tree and type(node) is ast.FunctionDef:
                owner = node
            hint = getattr(node, "annotation", None) or getattr(node, "returns", None)
            pending += [(child, owner) for child in ast.iter_child_nodes(node) if child is not hint]


def key_of(node: ast.AST) -> str:
    """`x` for the variable x, `.x` for any attribute called x, and otherwise nothing."""
    return f".{node.attr}" if type(node) is ast.Attribute else getattr(node, "id", "")


def _sources(expression: ast.AST) -> set[str]:
    """The names that a value is made from. A literal counts as the name that would make it."""
    found, pending = set(), [expression]
    while pending:
        node = pending.pop()
        match node:
            case ast.Name(id=name):
                found.add(name)
                continue
            case ast.Attribute(attr="ndim" | "shape" | "size") | ast.Load():
                continue
            case ast.Call(func=ast.Name(id="int" | "len" | "range" | "xrange")):
                continue
            case ast.Call(func=ast.Name(id=name)):
                found.add(f".{name}")  # As for a method, this stands for what it returns.
            case ast.Attribute():
                found.add(key_of(node))
            case ast.Div() | ast.Constant(value=float()):
                found.add("float")
            case ast.List(elts=items):
                if any(isinstance(i, ast.Constant) and i.value in (None, ...) for i in items):
                    found.add("newaxis")
        pending += ast.iter_child_nodes(node)
    return found


def _targets(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Tuple | ast.List):
        for item in node.elts:
            yield from _targets(item)
    elif isinstance(node, ast.Subscript):
        yield from _targets(node.value)
    elif key_of(node):
        yield key_of(node)


def call(name: str, *arguments: ast.expr, at: ast.AST) -> ast.expr:
    function = ast.copy_location(ast.Name(name, ast.Load()), at)
    return ast.copy_location(ast.Call(function, list(arguments), []), at)


def add_imports(tree: ast.Module, module: str, names: dict[str, str]) -> None:
    """Import `names`, each under its alias."""
    if names:
        aliases = [ast.alias(*pair) for pair in names.items()]
        insert_at_start(tree, ast.ImportFrom(module, aliases, 0))


def insert_at_start(tree: ast.Module, statement: ast.stmt) -> None:
    """That is, after the docstring and the `__future__` imports."""
    start = int(ast.get_docstring(tree) is not None)
    while start < len(tree.body) and getattr(tree.body[start], "module", None) == "__future__":
        start += 1
    tree.body.insert(start, ast.fix_missing_locations(statement))
