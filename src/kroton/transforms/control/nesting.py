"""The limit on loops and calls within one another, which are walked by recursion."""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from kroton.core.traversal import toposort
from kroton.core.variable import Variable, users_line
from kroton.errors import LimitError

_DEEPEST = 100
_being_traced: ContextVar[int] = ContextVar("being_traced", default=0)


def _checked(depth: int) -> int:
    if depth > _DEEPEST:
        raise LimitError(
            f"loops and calls can nest {_DEEPEST} deep; write a recursion as one loop."
            f"\n  built at {users_line()}"
        )
    return depth


def depth_around(outputs: Sequence[Variable], inputs: Container[Variable] = ()) -> int:
    """The `nesting` of an operation whose body computes `outputs`."""
    inner = (getattr(node.op, "nesting", 0) for node in toposort(outputs, inputs))
    return _checked(1 + max(inner, default=0))


@contextmanager
def tracing_a_body() -> Iterator[None]:
    token = _being_traced.set(_checked(_being_traced.get() + 1))
    try:
        yield
    finally:
        _being_traced.reset(token)
