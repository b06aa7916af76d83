"""What an operation requires of sizes, and the error raised when it does not hold."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from kroton.errors import KrotonError, ShapeError
from kroton.graph.sizes import UNKNOWN, Size, is_nonnegative
from kroton.graph.variable import Origin, Variable


class Requirement(NamedTuple):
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


class Needs:
    """Collects the requirements of one operation, leaving out those that are certain to hold."""

    def __init__(self) -> None:
        self.requirements: list[Requirement] = []

    def equal(self, left: Size, right: Size, problem: str, *shown: Size) -> Size:
        """Require two sizes to be equal, and return the better known."""
        if left != right:
            shown = shown or (left, right)
            self.requirements.append(Requirement(left, right, True, problem, shown, ShapeError))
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
            self.requirements.append(Requirement(left, right, False, problem, shown, error))


def failure(
    error: type[KrotonError],
    verb: str,
    operands: Sequence[tuple[Variable, Sequence[Size]]],
    problem: str,
    origin: Origin,
) -> KrotonError:
    """Say what was tried on which shapes, where, and (after a newline in `problem`) the remedy."""
    shown = [
        (f"`{x.name}` " if x.name else "shape ") + str(tuple(sizes)) for x, sizes in operands[:6]
    ]
    subject = " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))
    cause, _, remedy = problem.partition("\n")
    lines = [f"cannot {verb} {subject}".rstrip() + f": {cause}.", f"built at {origin}", remedy]
    return error("\n  ".join(filter(None, lines)))
