"""Cut a host step loose from the frozen graph and the plan, which it would otherwise keep alive.

Its node is replaced by a copy on operands that nothing computes:

    RunNode(sort(exp(x)), operands=[b3])    ->    RunNode(sort(<float32 vector>), operands=[None])

A user's op keeps its node, since its methods may look at what computes their operands.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

from kroton.core.kernel.expr import Buffer
from kroton.core.op import Primitive
from kroton.core.sizes import UNKNOWN
from kroton.core.variable import Apply, Constant, Variable


def _stand_in(x: Variable) -> Variable:
    blank = Variable(x.type, name=x.name)
    blank.sizes = tuple(size if isinstance(size, int) else UNKNOWN for size in x.sizes)
    return blank


def init_fields(step: Any) -> dict[str, Any]:
    """What a dataclass was made from."""
    return {f.name: getattr(step, f.name) for f in dataclasses.fields(step) if f.init}


def detached(step: Callable[..., list[Any]]) -> Callable[..., list[Any]]:
    """A step that refers to the graph is a dataclass. Any other is returned as it is."""
    copies: dict[Variable, Variable] = {}

    def loose(item: Any) -> Any:
        if isinstance(item, Apply) and isinstance(item.op, Primitive):
            outputs = list(map(_stand_in, item.outputs))
            return Apply(item.op, loose(item.inputs), outputs, item.origin)
        if isinstance(item, Variable) and not isinstance(item, Constant):
            return copies.setdefault(item, _stand_in(item))
        if type(item) in (list, tuple):
            return type(item)(map(loose, item))
        return None if isinstance(item, Buffer) else item

    if not dataclasses.is_dataclass(step):
        return step
    return type(step)(**{name: loose(value) for name, value in init_fields(step).items()})
