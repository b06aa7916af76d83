"""A value whose derivatives follow a rule."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from kroton.core.op import Extent, is_discrete
from kroton.core.variable import Apply, Variable
from kroton.errors import OpProtocolError
from kroton.ops.pass_through import PassThrough

Rule = Callable[..., Sequence[Variable | None]]


@dataclass(frozen=True)
class WithGradient(PassThrough):
    """Its operand `passed`, whose gradient `g` goes to the others as `rule(g, out, *others)` says.

    A rule may also have the methods `tangent(tangents, out, *others)`, without which forward mode
    transposes it, and `for_batch()`, which gives the rule for operands with a new first axis.
    """

    rule: Any = field(compare=False)  # Values are equal whatever their rules are.
    passed: int = 0  # type: ignore[misc]
    changes_gradient = True

    def _others(self, items: Sequence[Any]) -> list[Any]:
        return [*items[: self.passed], *items[self.passed + 1 :]]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[i != self.passed and not is_discrete(x)] for i, x in enumerate(node.inputs)]

    def vjp(self, g: Variable, out: Variable, *inputs: Variable) -> list[Variable | None]:
        others = self._others(inputs)
        terms = self.rule(g, out, *others)
        if not isinstance(terms, list | tuple) or len(terms) != len(others):
            raise OpProtocolError(f"a gradient rule must return a list of {len(others)}: {terms!r}")
        return [*terms[: self.passed], None, *terms[self.passed :]]

    @property
    def jvp(self) -> Any:
        tangent = self.rule.tangent  # An `AttributeError` here means that there is no `jvp`.
        return lambda moves, out, *inputs: tangent(self._others(moves), out, *self._others(inputs))

    def batch(self, size: Extent, *operands: Any) -> Variable | None:
        if not hasattr(self.rule, "for_batch"):
            return None
        return replace(self, rule=self.rule.for_batch())(*(x.stretched(size) for x in operands))
