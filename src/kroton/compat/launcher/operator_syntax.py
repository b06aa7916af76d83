"""Turns the operators of old code into calls of helpers, which give them their old meanings.

Where the operands are variables, a test of their types keeps plain arithmetic free of calls:

    f(x) * y   ->   mul(f(x), y)
    x * y + 1  ->   x * y + 1 if type(x) in numbers and type(y) in numbers else add(mul(x, y), 1)
"""

from __future__ import annotations

import ast
import copy
from typing import Any

from kroton.compat.launcher.array_syntax import call
from kroton.compat.launcher.operators import helper_name

NUMPY1_OPERATORS: dict[type, str] = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.USub: "neg"},
    **{ast.FloorDiv: "floordiv", ast.Mod: "mod", ast.Pow: "pow", ast.BitXor: "xor"},
    **{ast.LShift: "lshift", ast.RShift: "rshift", ast.BitAnd: "and", ast.BitOr: "or"},
}
# These helpers differ from their operators even between plain numbers.
_NEVER_INLINE = {"div", "pow"}
_SEQUENCE_DISPLAYS = (ast.List, ast.ListComp, ast.Tuple)


def restore_operators(tree: ast.AST, helpers: dict[type, str]) -> None:
    """Rewrite `tree` in place. `helpers` names the helper for each class of operator."""
    ast.fix_missing_locations(_Operators(helpers).visit(tree))


def helper(name: str, *arguments: ast.expr, at: ast.AST) -> ast.expr:
    return call(helper_name(name), *arguments, at=at)


def _has_type(name: str, types: str, at: ast.AST) -> ast.expr:
    kind = helper("type", ast.Name(name, ast.Load()), at=at)
    return ast.Compare(kind, [ast.In()], [ast.Name(helper_name(types), ast.Load())])


def _parts(node: ast.AST) -> tuple[ast.AST | None, list[ast.expr]]:
    """An expression's operator and operands."""
    match node:
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
            return op, [left, right]
        case ast.UnaryOp(op, operand):
            return op, [operand]
    return None, []


def _is_sequence(node: ast.AST) -> bool:
    return isinstance(node, _SEQUENCE_DISPLAYS) or (
        isinstance(node, ast.Constant) and isinstance(node.value, str)
    )


def _is_atom(node: ast.AST | None) -> bool:
    return node is None or isinstance(node, ast.Name | ast.Constant)


class _Operators(ast.NodeTransformer):
    def __init__(self, helpers: dict[type, str]) -> None:
        self._helpers = helpers

    def _variables(self, node: ast.AST) -> set[str] | None:
        """The variables of an expression that needs no helper so long as they are numbers."""
        if isinstance(node, ast.Name):
            return {node.id}
        if isinstance(node, ast.Constant):
            return set() if isinstance(node.value, int | float) else None
        op, operands = _parts(node)
        if op is None or self._helpers.get(type(op), "div") in _NEVER_INLINE:
            return None
        found = [self._variables(operand) for operand in operands]
        return None if None in found else set().union(*filter(None, found))

    def _as_calls(self, node: ast.expr) -> ast.expr:
        op, operands = _parts(node)
        if op is None:
            return node
        return helper(self._helpers[type(op)], *map(self._as_calls, operands), at=node)

    def _visit_operation(self, node: ast.expr) -> ast.AST:
        op, operands = _parts(node)
        if type(op) not in self._helpers or (
            isinstance(op, ast.Add | ast.Mult) and any(map(_is_sequence, operands))
        ):
            return self.generic_visit(node)
        types, names = "numbers", self._variables(node)
        match node:
            case ast.Compare(ast.Name(name), [ast.Eq() | ast.NotEq()], [right]) if _is_atom(right):
                types, names = "plain", {name, *(self._variables(right) or ())}
        if names is None:
            return helper(self._helpers[type(op)], *map(self.visit, operands), at=node)
        if not names:
            return node
        tests = [_has_type(name, types, node) for name in sorted(names)]
        test = ast.BoolOp(ast.And(), tests) if tests[1:] else tests[0]
        return ast.copy_location(ast.IfExp(test, node, self._as_calls(node)), node)

    visit_BinOp = visit_UnaryOp = _visit_operation

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        operands = [node.left, *node.comparators]
        if node.ops[1:] and ast.Lt in self._helpers and all(map(_is_atom, operands[1:-1])):
            links = zip(operands, node.ops, node.comparators, strict=False)
            pairs = [ast.copy_location(ast.Compare(a, [op], [b]), node) for a, op, b in links]
            return self.generic_visit(ast.copy_location(ast.BoolOp(ast.And(), [*pairs]), node))
        return self._visit_operation(node)

    def visit_AugAssign(self, node: ast.AugAssign) -> Any:
        name = self._helpers.get(type(node.op))
        self.generic_visit(node)
        if name is None or (isinstance(node.op, ast.Add) and _is_sequence(node.value)):
            return node
        target, temporaries = node.target, {}
        if not isinstance(target, ast.Name) and not _is_atom(target.value):
            temporaries["__owner__"], target.value = target.value, ast.Name("__owner__", ast.Load())
        if isinstance(target, ast.Subscript) and not _is_atom(target.slice):
            temporaries["__index_of_owner__"] = _index_as_value(target.slice)
            target.slice = ast.Name("__index_of_owner__", ast.Load())
        old = copy.copy(target)
        old.ctx = ast.Load()
        update: ast.stmt = ast.Assign([target], helper(f"i{name}", old, node.value, at=node))
        ast.copy_location(update, node)
        if isinstance(target, ast.Name) and name == "add":
            # Python appends to a string in place only in a statement of its own.
            types = "numbers" if isinstance(node.value, ast.Constant) else "sequences"
            update = ast.If(_has_type(target.id, types, node), [node], [update])
        statements = [ast.Assign([ast.Name(n, ast.Store())], v) for n, v in temporaries.items()]
        release = [ast.Delete([ast.Name(n, ast.Del())]) for n in temporaries]
        return [ast.copy_location(s, node) for s in (*statements, update, *release)]


def _index_as_value(index: ast.expr) -> ast.expr:
    match index:
        case ast.Tuple(items):
            return ast.Tuple([_index_as_value(item) for item in items], ast.Load())
        case ast.Slice(lower, upper, step):
            bounds = (bound or ast.Constant(None) for bound in (lower, upper, step))
            return helper("slice", *bounds, at=index)
    return index
