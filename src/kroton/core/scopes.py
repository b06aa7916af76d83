"""Where a frozen variable is computed: in which loop, and on which side of which conditions.

A frozen graph is open: a loop's body refers straight to the variables outside it. A variable lies
in the innermost loop that it depends on, so whatever does not change between steps is outside.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from kroton.core import sizes as sz
from kroton.core.op import Opaque
from kroton.core.sizes import Atom, Size
from kroton.core.variable import Origin, Variable


def narrowed(predicate: Size, taken: Size, side: bool) -> Size:
    """A predicate is 1 where work is to be done, or else 0. `taken` is a condition's 0 or 1."""
    return (
        sz.if_negative(taken - 1, 0, predicate) if side else sz.if_negative(taken - 1, predicate, 0)
    )


class Carry(NamedTuple):
    init: Variable
    current: Variable
    next: Variable


@dataclass(eq=False)
class Loop:
    parent: Loop | None
    reverse: bool
    stops: bool
    origin: Origin
    count: Size = 0  # The most steps that it takes.
    steps: Size = 0  # Those that it took.
    done: Atom = field(default_factory=sz.new_symbol)  # Steps finished before the current one.
    predicate: Size = 1
    carries: list[Carry] = field(default_factory=list)
    stop: Variable | None = None  # An int64 scalar.
    # Sizes of stacked rows that only a step can tell, and the symbols for them afterwards.
    settled: dict[Size, Atom] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.depth: int = 1 + (self.parent.depth if self.parent else 0)

    @property
    def position(self) -> Size:
        return self.count - 1 - self.done.size if self.reverse else self.done.size

    def outermost_within(self, outer: Loop | None) -> Loop:
        loop = self
        while loop.parent is not outer and loop.parent is not None:
            loop = loop.parent
        return loop


def innermost(loops: Iterable[Loop | None]) -> Loop | None:
    return max(filter(None, loops), key=lambda loop: loop.depth, default=None)


class Scope(NamedTuple):
    loop: Loop | None = None
    predicate: Size = 1


TOP = Scope()


@dataclass(frozen=True)
class Boundary(Opaque):
    """A place where values enter or leave a loop."""

    loop: Loop

    def __str__(self) -> str:
        return type(self).__name__


@dataclass(frozen=True)
class Entry(Boundary):
    """Stands for the start of a step, which binds `loop.done`."""


@dataclass(frozen=True)
class Exit(Boundary):
    """Stands for the end of the loop, which binds its steps and its settled sizes."""


@dataclass(frozen=True)
class Current(Boundary):
    """`Current(loop, number)(entry, init)` is a carry as a step finds it."""

    number: int


@dataclass(frozen=True)
class Final(Boundary):
    """`Final(loop)(exit, current)` is a carry after the last step."""


@dataclass(frozen=True)
class Stack(Boundary):
    """`Stack(loop)(exit, y)` holds the `y` of every step, each at that step's position."""
