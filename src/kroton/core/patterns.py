"""Rules: a pattern written with ordinary operators, and the function that replaces a match."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from kroton.core.op import Opaque, Operation, Primitive
from kroton.core.variable import Constant, Variable

Replace = TypeVar("Replace", bound=Callable[..., "Variable | None"])
Bindings = dict[str, Variable]


class Pattern:
    """Matches `op(*operands)`, or with a `name`, anything. A number matches a uniform constant."""

    def __init__(
        self, op: Operation | None = None, operands: tuple[Any, ...] = (), name: str = ""
    ) -> None:
        self.op, self.operands, self.name = op, operands, name

    if TYPE_CHECKING:  # The operators are bound together with those of `Variable`.

        def __add__(self, other: Any) -> Pattern: ...
        def __radd__(self, other: Any) -> Pattern: ...
        def __sub__(self, other: Any) -> Pattern: ...
        def __rsub__(self, other: Any) -> Pattern: ...
        def __mul__(self, other: Any) -> Pattern: ...
        def __rmul__(self, other: Any) -> Pattern: ...
        def __truediv__(self, other: Any) -> Pattern: ...
        def __rtruediv__(self, other: Any) -> Pattern: ...
        def __pow__(self, other: Any) -> Pattern: ...
        def __neg__(self) -> Pattern: ...


X, Y, Z = (Pattern(name=name) for name in "xyz")


def uniform_value(x: Variable) -> Any:
    """The number that every element of `x` is, if `x` is a constant or a view of one; else None."""
    while (op := x.producer) is not None and op.rearranges and op.tensors == 1:
        x = x.operands[0]
    if op is not None and op.converts and isinstance(held := x.operands[0], Constant):
        is_exact = held.is_held and np.can_cast(held.dtype, x.dtype)
        return held.data.astype(x.dtype).flat[0] if is_exact else None
    if not isinstance(x, Constant) or not isinstance(x.data, np.ndarray) or not x.data.size:
        return None
    first = x.data.flat[0]
    if x.data.size == 1:
        return first
    return (
        first
        if x.data.flat[-1] == first and x.data.tobytes() == first.tobytes() * x.data.size
        else None
    )


def matches(pattern: Any, x: Variable, bound: Bindings) -> Iterator[Bindings]:
    if not isinstance(pattern, Pattern):
        value = uniform_value(x)
        if value is not None and value.item() == pattern:
            yield bound
    elif pattern.name:
        if bound.get(pattern.name, x) is x:
            yield {**bound, pattern.name: x}
    elif x.producer == pattern.op:
        yield from _match_all(pattern.operands, x.operands, bound)
        if getattr(pattern.op, "commutes", False):
            yield from _match_all(pattern.operands, x.operands[::-1], bound)


def _match_all(patterns: Any, operands: list[Variable], bound: Bindings) -> Iterator[Bindings]:
    if not patterns:
        yield bound
        return
    for extended in matches(patterns[0], operands[0], bound):
        yield from _match_all(patterns[1:], operands[1:], extended)


class Rule(NamedTuple):
    pattern: Pattern | type[Primitive]
    replace: Callable[..., Variable | None]


class Rules:
    """A set of rules, tried in the order of their definition. A rule declines by returning None.

    `@rules.on(log(1 + X))` passes the named parts of the match as keywords. `@rules.on(Reshape)`
    passes the result and then the operands of any use of that class, or of a subclass.
    """

    def __init__(self, *included: Rules) -> None:
        self._by_head: dict[Hashable, list[Rule]] = defaultdict(list)
        for rules in included:
            for pattern, replace in rules:
                self.on(pattern)(replace)

    def __iter__(self) -> Iterator[Rule]:
        return (rule for rules in self._by_head.values() for rule in rules)

    def on(self, pattern: Any) -> Callable[[Replace], Replace]:
        def register(replace: Replace) -> Replace:
            head = pattern.op if isinstance(pattern, Pattern) else pattern
            self._by_head[head].append(Rule(pattern, replace))
            return replace

        return register

    def replacements(self, x: Variable) -> Iterator[Variable]:
        """What each rule that fits would put in the place of `x`."""
        op = x.producer
        if op is None or isinstance(op, Opaque):
            return
        for head in (op, *type(op).__mro__):
            for pattern, replace in self._by_head.get(head, ()):
                if isinstance(pattern, Pattern):
                    results = (replace(**bound) for bound in matches(pattern, x, {}))
                    yield from (result for result in results if result is not None)
                elif (result := replace(x, *x.operands)) is not None:
                    yield result
