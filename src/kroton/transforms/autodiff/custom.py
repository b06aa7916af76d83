"""A value whose gradient follows a rule of the caller's."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from kroton.core.dialect import native
from kroton.core.dtypes import DISCRETE
from kroton.core.variable import Apply, Variable
from kroton.errors import OpProtocolError
from kroton.ops.pass_through import PassThrough

Rule = Callable[..., Sequence[Variable | None]]


@dataclass(frozen=True)
class WithGradient(PassThrough):
    rule: Rule = field(compare=False)  # Values are equal whatever their rules are.

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[False], *([x.dtype not in DISCRETE] for x in node.inputs[1:])]

    def vjp(
        self, g: Variable, out: Variable, value: Variable, *inputs: Variable
    ) -> list[Variable | None]:
        terms = self.rule(g, out, *inputs)
        if not isinstance(terms, list | tuple) or len(terms) != len(inputs):
            raise OpProtocolError(f"a gradient rule must return a list of {len(inputs)}: {terms!r}")
        return [None, *terms]


@native
def with_gradient(value: Any, inputs: Sequence[Any], rule: Rule) -> Variable:
    """Return `value`, but send its gradient `g` to `inputs` as `rule(g, result, *inputs)` says.

    The rule gives a gradient, or None, for each input. Higher derivatives are those of the rule.

    >>> x = kt.scalar("x")
    >>> rounded = with_gradient(kt.floor(x), [x], lambda g, y, x: [g])
    >>> float(kt.grad(rounded**2, x).eval({x: 3.5}))
    6.0
    """
    return WithGradient(rule)(value, *inputs)
