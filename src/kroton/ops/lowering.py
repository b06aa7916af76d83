"""The ways in which a primitive describes its loops, whatever the target."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol

from kroton.core.constraints import Refusal
from kroton.core.dtypes import COMPLEXES, NARROW_FLOATS, NATIVE_DTYPES, TABLE
from kroton.core.kernel.combiners import Combiner
from kroton.core.kernel.expr import Expr, Index
from kroton.core.op import Primitive
from kroton.core.sizes import Size
from kroton.core.variable import Variable
from kroton.ops.batching import (
    along_shifted_axes,
)

At = Sequence[Index]


class Reader(Protocol):
    def read(self, x: Variable, at: At, mask: Expr | None = None) -> Expr:
        """The element of `x` at an index, read only where `mask` holds. Size 1 broadcasts."""


@dataclass(frozen=True)
class Layout:
    """How an operand must lie in memory. The default accepts any strides."""

    order: tuple[int, ...] | None = None  # Dense, with the axes from outermost to innermost.
    runs: tuple[tuple[int, ...], ...] = ()  # Each run of axes can be walked as one axis.


class Lowered(Primitive):
    """A primitive that the planner turns into native code."""

    @property
    def scalar_functions(self) -> tuple[Any, ...]:
        """The elementwise functions in its nests for which a target may have no code."""
        return ()

    @property
    def has_lowering(self) -> bool:
        return True

    def lowers(self, dtype: str) -> bool:
        """Whether the lowering takes operands or results of this dtype."""
        return True

    def layouts(self, out: Variable, *operands: Any) -> dict[int, Layout]:
        """The operands, by position, that must be in memory, and how."""
        return {}


class Map(Lowered):
    """Each element of the result is an expression of a few elements of the operands."""

    rereads: ClassVar[bool] = False  # Elements of the first operand may be read many times.

    @property
    def cost(self) -> int:
        """Roughly the instructions per element; a view costs nothing."""
        return 0

    def element(self, k: Reader, at: At, out: Variable, *operands: Any) -> Expr:
        raise NotImplementedError


class Trapping(Map):
    """A map that can fail. It always runs before any shared variable changes."""

    @property
    def checks_values(self) -> bool:
        return True

    def fault(self, k: Reader, at: At, out: Variable, *operands: Any) -> tuple[Expr, Expr]:
        """Whether this element is at fault, and an int64 to report."""
        raise NotImplementedError

    @property
    def refusal(self) -> Refusal:
        """The error for a fault. Its sizes are the operands after the tensors."""
        raise NotImplementedError


class Fold(Lowered):
    """Each element of the result combines terms over some inner axes."""

    @property
    def combiner(self) -> Combiner:
        """An associative and commutative function."""
        return "add"

    def lowers(self, dtype: str) -> bool:
        return dtype not in COMPLEXES or self.combiner in ("add", "multiply")

    def accumulator(self, dtype: str) -> str:
        return TABLE[dtype].arithmetic if dtype in NARROW_FLOATS else dtype

    def extents(self, out: Variable, *operands: Any) -> Sequence[Size]:
        raise NotImplementedError

    def term(self, k: Reader, at: At, inner: At, out: Variable, *operands: Any) -> Expr:
        raise NotImplementedError


class Sweep(Lowered):
    """Each element follows from the one before it along `axis`."""

    axis: int
    batch = along_shifted_axes

    @property
    def start(self) -> float:
        """What stands before the first element. Adding -0.0 changes nothing, even a zero's sign."""
        return -0.0

    def step(self, k: Reader, at: At, previous: Expr, *operands: Any) -> Expr:
        raise NotImplementedError


class Write(NamedTuple):
    """Put `source`, broadcast to `sizes`, at the places that `place` gives for its indices."""

    source: Variable
    sizes: Sequence[Size]
    place: Callable[[Reader, At], At]
    accumulate: str | None = None  # The function that combines it with what is there.
    ordered: int = 0  # Along this many leading axes places may repeat, so order matters.


class Assembly(Lowered):
    """The result is written piece by piece, over its first operand if it has a base."""

    has_base: ClassVar[bool] = True

    def writes(self, out: Variable, *operands: Any) -> list[Write]:
        raise NotImplementedError


class CustomCall(Lowered):
    """Its results, one or several, are written whole by a routine of the target's.

    On a target that has no routine for it, it is a host step. Where its sizes are small and known,
    it may instead be unrolled into a nest, with many elements of the results at each point.
    """

    # The operands of which an unrolled nest reads each element once, and so may compute them.
    read_once: ClassVar[tuple[int, ...]] = ()
    # Any axis of its first operand may be innermost. It must be dense, and its results lie alike.
    keeps_innermost: ClassVar[bool] = False
    is_costly = True

    def lowers(self, dtype: str) -> bool:
        return dtype in NATIVE_DTYPES

    def layouts(self, out: Variable, *operands: Any) -> dict[int, Layout]:
        return dict.fromkeys(range(len(operands[: self.tensors])), Layout())

    def order(self, out: Variable, orders: Sequence[Sequence[int]]) -> tuple[int, ...]:
        """The axes of one result, from outermost to innermost, given those of the operands."""
        return tuple(range(out.ndim))

    def points(self, *operands: Any) -> Sequence[Size] | None:
        """The sizes of the unrolled nest, or None if it takes a routine."""
        return None

    def unrolled(self, k: Reader, at: At, *operands: Any) -> Any:
        """For each result, the elements that one point gives, as pairs of an `At` and an `Expr`."""
        raise NotImplementedError
