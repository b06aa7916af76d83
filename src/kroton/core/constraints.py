"""What an operation requires of sizes, and the error raised when it does not hold."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from kroton.core.sizes import UNKNOWN, Size, is_nonnegative
from kroton.core.variable import Origin, Variable
from kroton.errors import KrotonError, ShapeError

Evaluate = Callable[[Size], Size]


class ShapeConstraint(NamedTuple):
    left: Size
    right: Size
    exact: bool  # `left == right`, or else `left <= right`.
    problem: str  # A template over the values of `shown`.
    shown: tuple[Size, ...]
    error: type[KrotonError]

    @property
    def is_broken(self) -> bool:
        """True only if it is certain."""
        gap = self.right - self.left
        return isinstance(gap, int) and (gap != 0 if self.exact else gap < 0)

    def failure(
        self, verb: str, operands: Iterable[tuple[Variable, Sequence[Size]]], origin: Origin
    ) -> Failure:
        named = [(x.name, sizes) for x, sizes in operands]
        return Failure(self.error, verb, named, self.problem, self.shown, origin)


class ShapeConstraints:
    """Collects the constraints of one operation, leaving out those that are certain to hold."""

    def __init__(self) -> None:
        self.constraints: list[ShapeConstraint] = []
        # What these sizes measure tells at which values the best plan changes.
        self.product_sides: list[Size] = []  # Of a matrix product, or a convolution's batch.
        self.images: list[Sequence[Size]] = []  # The sides of each that is convolved.
        self.specialised: list[tuple[Size, int]] = []

    def specialise(self, size: Size, at_most: int) -> None:
        """Ask that the arguments' axes in `size` be integers when frozen, if all are this short.

        Each length then gets a program of its own, so this is not for what may be a batch.
        """
        self.specialised.append((size, at_most))

    def is_one(self, size: Size) -> bool:
        """Whether to take `size` to be 1. Only a graph that is being frozen may ask a call."""
        return size == 1

    def equal(self, left: Size, right: Size, problem: str, *shown: Size) -> Size:
        """Require two sizes to be equal, and return the better known."""
        if left != right:
            shown = shown or (left, right)
            self.constraints.append(ShapeConstraint(left, right, True, problem, shown, ShapeError))
        return right if isinstance(right, int) or left is UNKNOWN else left

    def at_most(
        self,
        left: Size,
        right: Size,
        problem: str,
        *shown: Size,
        error: type[KrotonError] = ShapeError,
    ) -> None:
        if not is_nonnegative(right - left):
            shown = shown or (left, right)
            self.constraints.append(ShapeConstraint(left, right, False, problem, shown, error))


class Failure(NamedTuple):
    """An error as data. It says what was tried on which shapes, where, and what to do."""

    kind: type[KrotonError]
    verb: str
    operands: Sequence[tuple[str | None, Sequence[Size]]]  # Their names and shapes.
    problem: str  # A template over the values of `shown`, with the remedy after a newline.
    shown: Sequence[Size]
    origin: Origin

    @property
    def sizes(self) -> list[Size]:
        return [*(size for _, shape in self.operands for size in shape), *self.shown]

    def error(self, evaluate: Evaluate = lambda size: size) -> KrotonError:
        listed = [
            (f"`{name}` " if name else "shape ") + str(tuple(map(evaluate, sizes)))
            for name, sizes in self.operands[:6]
        ]
        subject = " and ".join(filter(None, [", ".join(listed[:-1]), *listed[-1:]]))
        cause, _, remedy = self.problem.format(*map(evaluate, self.shown)).partition("\n")
        attempt = f"cannot {self.verb} {subject}".rstrip()
        lines = [f"{attempt}: {cause}.", f"built at {self.origin}", remedy]
        return self.kind("\n  ".join(filter(None, lines)))


class Refusal(NamedTuple):
    """The error of an operation that refuses its operands' values, as data."""

    kind: type[KrotonError]
    template: str  # Over the value that is reported, and then the operation's sizes.
    endings: tuple[str, ...] = ("",)  # Plain text. The reported value chooses among several.
    # The value is a flat position within the sizes, and the template is over its indices.
    unravels: bool = False

    def error(self, reported: int, *sizes: Size) -> KrotonError:
        if self.unravels:
            return self.kind(self.template.format(*np.unravel_index(reported, sizes)))  # type: ignore[arg-type]
        ending = self.endings[reported if len(self.endings) > 1 else 0]
        return self.kind(self.template.format(reported, *sizes) + ending)


class TrapFailure(NamedTuple):
    """What a call raises when a kernel has stopped at a bad value."""

    refusal: Refusal
    sizes: tuple[Size, ...]
    origin: Origin

    def error(self, reported: int, evaluate: Evaluate = lambda size: size) -> KrotonError:
        error = self.refusal.error(reported, *map(evaluate, self.sizes))
        if self.origin.line:
            error.args = (f"{error}\n  built at {self.origin}",)
        return error
