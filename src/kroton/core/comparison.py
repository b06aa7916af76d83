"""`==` and `!=`, which compare elements and still let lists and dicts find a variable."""

from __future__ import annotations

import contextvars
import functools
import sys
from collections.abc import Sequence
from numbers import Number
from types import SimpleNamespace
from typing import Any

from kroton.core.dialect import NATIVE
from kroton.core.jit_trace import REMEDY_FOR_CONDITIONS, is_traced
from kroton.core.op import active_builder, as_tensor
from kroton.core.traversal import postorder
from kroton.core.trees import map_leaves
from kroton.core.types import is_array
from kroton.core.variable import Variable, attributed_to, is_users, users_line
from kroton.errors import GraphTypeError

_SET_BY_BUILDING = frozenset(["type", "owner", "index", "sizes"])


class Comparison(Variable):
    """The boolean tensor `left == right` or `left != right`.

    Python also asks for it in `left in items`, where the two need not fit together, so its node is
    built only when something looks at it as a tensor. Its truth is that of `left is right`, or of
    `left is not right`. If `right` holds numbers, it has none.
    """

    _sides: list[Any] | None = None  # None once the node is built.
    _context: contextvars.Context | None = None
    _is_traced = False

    def __init__(self, left: Variable, right: Any, equal: bool, truth: bool | None) -> None:
        self.name = None
        self._sides, self._is_equal, self._truth = [left, right], equal, truth
        if is_traced(left) or (isinstance(right, Variable) and is_traced(right)):
            self._is_traced = True
        # The node gets the line, the settings and the enclosing loop of the place that wrote it.
        self._origin, self._context = users_line(), contextvars.copy_context()

    def __bool__(self) -> bool:
        if self._is_traced and is_users(sys._getframe(1)):
            raise GraphTypeError(
                "a comparison of traced values is symbolic, so it is neither true nor false."
                f"\n  built at {self._origin}\n  {REMEDY_FOR_CONDITIONS}"
            )
        if self._truth is None:
            raise GraphTypeError(
                "a comparison of a variable with a number or an array is symbolic, so it is "
                f"neither true nor false.\n  built at {self._origin}\n  Choose with where() or "
                "ifelse(), combine with & and |, read fixed sizes from .static_shape, "
                "or test identity with `is`."
            )
        return self._truth

    def __getattr__(self, name: str) -> Any:
        if name in _SET_BY_BUILDING:
            self._build()
        return object.__getattribute__(self, name)

    @functools.cached_property
    def tag(self) -> SimpleNamespace:
        """Building computes the test value."""
        self._build()
        return vars(self).get("tag", SimpleNamespace())

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_context"}

    def _unbuilt_operands(self) -> list[Comparison]:
        return [x for x in self._sides or () if isinstance(x, Comparison) and x._sides]

    def _build(self) -> None:
        """Operands come first, so that a long chain of comparisons does not recurse."""
        for comparison in postorder([self], Comparison._unbuilt_operands):
            (comparison._context or contextvars.Context()).copy().run(comparison._build_node)

    def _build_node(self) -> None:
        if self._sides is None:
            return
        assert active_builder.get() is None, "a rewrite must call equal or not_equal"
        left, right = self._sides
        with attributed_to(self._origin):
            result = left._equal(right) if self._is_equal else left._not_equal(right)
        vars(self).update(vars(result), name=self.name, _sides=None, _context=None)
        result.owner.outputs[result.index] = self


def _leaves(value: Any) -> list[Any]:
    if isinstance(value, Sequence) and not isinstance(value, str | bytes):
        return [leaf for item in value for leaf in _leaves(item)]
    return [value]


def _is_tensor_like(value: Any) -> bool:
    if isinstance(value, type | str | bytes):  # NumPy's classes and strings have `__array__` too.
        return False
    return isinstance(value, Variable | Number) or is_array(value)


def compare(left: Variable, right: Any, equal: bool) -> Any:
    """`left == right`, or `left != right`. For what is no tensor, Python falls back on identity."""
    if isinstance(right, Variable):
        if right.dialect is not NATIVE:  # Its own operator answers.
            return NotImplemented
        return Comparison(left, right, equal, truth=(left is right) == equal)
    if type(right) in (bool, int, float, complex):
        return Comparison(left, right, equal, truth=None)
    leaves = _leaves(right)
    if not all(map(_is_tensor_like, leaves)):
        return NotImplemented
    if leaves and all(isinstance(leaf, Variable) for leaf in leaves):
        return Comparison(left, map_leaves(lambda leaf: leaf, right), equal, truth=not equal)
    # The values are copied now, since their owner may change them.
    return Comparison(left, as_tensor(right), equal, truth=None)
