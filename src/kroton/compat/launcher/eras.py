"""Which code is old. Only old code may get another result than it would under plain Python."""

from __future__ import annotations

import ast
import linecache
import os
import re
import site
import sys
import warnings
from collections.abc import Iterator

OLD_LIBRARIES = {
    *("blocks", "deeppy", "fuel", "keras", "keras_applications", "keras_preprocessing"),
    *("lasagne", "nolearn", "parmesan", "pylearn2", "pymc3", "sklearn_theano", "theanets"),
}
_PYTHON3_NODES = {
    *("AnnAssign", "AsyncFunctionDef", "Await", "JoinedStr", "MatMult", "Match", "NamedExpr"),
    *("Nonlocal", "TemplateStr", "TryStar", "TypeAlias", "YieldFrom"),
}
_PYTHON3_FIELDS = ("annotation", "returns", "cause", "kwonlyargs", "posonlyargs", "type_params")
_PYTHON3_LITERAL = re.compile(rb"[0-9.][0-9a-fx.]*_|rb['\"]", re.IGNORECASE)


def folders(*paths: str) -> tuple[str, ...]:
    return tuple(os.path.join(os.path.realpath(path), "") for path in paths)


INSTALLED = folders(*site.getsitepackages(), site.getusersitepackages())
_KROTON = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
_NEVER = folders(os.path.dirname(os.__file__), _KROTON)
_old_files: dict[str, bool] = {}
PYTHON2_FILES: set[str] = set()


def may_be_old(path: str) -> bool:
    """Whether a file is the user's, or belongs to an installed library of Theano's time."""
    path = os.path.realpath(path)
    for folder in INSTALLED:
        if path.startswith(folder):
            return path.removeprefix(folder).split(os.sep)[0] in OLD_LIBRARIES
    return not path.startswith(_NEVER)


def as_python3(source: bytes | str) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (SyntaxError, ValueError):
        return None


def futures(tree: ast.Module) -> set[str]:
    imports = (s for s in tree.body if isinstance(s, ast.ImportFrom) and s.module == "__future__")
    return {alias.name for statement in imports for alias in statement.names}


def is_current(tree: ast.Module, source: bytes | str) -> bool:
    """Whether the module that `source` parses to has syntax that Python 2 lacks."""
    features = futures(tree)
    if features & {"annotations", "generator_stop"}:
        return True
    lines = (source.encode(errors="replace") if isinstance(source, str) else source).splitlines()
    indices: set[ast.AST] = set()
    for node in ast.walk(tree):
        match node:
            case ast.Subscript(slice=index):
                indices.update([index, *getattr(index, "elts", ())])
            case ast.Constant(value=value) if value is ...:
                if node not in indices:
                    return True
            case ast.Constant(value=int() | float() | complex() | bytes()):
                if _PYTHON3_LITERAL.match(lines[node.lineno - 1], node.col_offset):
                    return True
            case ast.Call(func=ast.Name(id="print")) if "print_function" not in features:
                if node.keywords or _has_star(node.args):
                    return True
            case _ if _needs_python3(node):
                return True
    return False


def imported_packages(tree: ast.Module) -> set[str]:
    names: set[str] = set()
    for node in ast.walk(tree):
        match node:
            case ast.Import(aliases):
                names.update(alias.name for alias in aliases)
            case ast.ImportFrom(str(module), _, 0):
                names.add(module)
    return {name.partition(".")[0] for name in names}


def _has_star(items: list[ast.expr]) -> bool:
    return any(isinstance(item, ast.Starred) for item in items)


def _needs_python3(node: ast.AST) -> bool:
    match node:
        case ast.Name(id=name):
            return not name.isascii()
        case ast.Call(func=ast.Name(id="super"), args=[]) | ast.ClassDef(keywords=[_, *_]):
            return True
        case ast.Call(args=arguments, keywords=keywords):
            return _has_star(arguments[:-1]) or any(k.arg is None for k in keywords[:-1])
        case ast.List(elts=items) | ast.Set(elts=items) | ast.Tuple(elts=items):
            return _has_star(items)
        case ast.Dict(keys=keys):
            return None in keys
        case ast.FunctionDef() if _returns_from_generator(node):
            return True
    return type(node).__name__ in _PYTHON3_NODES or any(
        getattr(node, field, None) for field in _PYTHON3_FIELDS
    )


def _returns_from_generator(function: ast.FunctionDef) -> bool:
    nodes = list(_in_scope(function))
    gives_value = any(isinstance(node, ast.Return) and node.value for node in nodes)
    return gives_value and any(isinstance(node, ast.Yield) for node in nodes)


def _in_scope(function: ast.AST) -> Iterator[ast.AST]:
    pending = list(ast.iter_child_nodes(function))
    while pending:
        yield (node := pending.pop())
        if not isinstance(node, ast.FunctionDef | ast.Lambda):
            pending += ast.iter_child_nodes(node)


def record_era(path: str, old: bool, python2: bool = False) -> None:
    """For code that could not be judged later from its file: Python 2, or the text of `-c`."""
    _old_files[path] = old
    if python2:
        PYTHON2_FILES.add(path)


def caller_of(library: str) -> str:
    """The file of the code that called into `library`."""
    frame = sys._getframe(1)
    between = (library, __package__, "collections.abc", "_collections_abc")
    while frame.f_back and any(
        f"{frame.f_globals.get('__name__')}.".startswith(f"{name}.") for name in between
    ):
        frame = frame.f_back
    return frame.f_code.co_filename


def caller_is_python2(library: str) -> bool:
    return bool(PYTHON2_FILES) and caller_of(library) in PYTHON2_FILES


def caller_is_old(library: str) -> bool:
    """Whether it was old code that called into `library`, for a shim that changes a result."""
    path = caller_of(library)
    if path not in _old_files:
        source = "".join(linecache.getlines(path)) if may_be_old(path) else ""
        tree = as_python3(source) if source else None
        record_era(path, tree is not None and not is_current(tree, source))
    return _old_files[path]
