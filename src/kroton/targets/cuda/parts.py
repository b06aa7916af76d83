"""Share the work of nests between blocks of threads."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from kroton.compiler.estimate import Estimate
from kroton.compiler.plan.reasons import Reason
from kroton.compiler.plan.steps import UNSPLIT, Allocation, NestStep, Place, Plan, Region
from kroton.core import sizes as sz
from kroton.core.kernel.expr import Access, Buffer, Index, all_of, literal, scalar
from kroton.core.kernel.nest import Nest, Store
from kroton.core.scopes import Loop
from kroton.core.sizes import Atom, Size

BLOCK = 256  # Threads.
_TINY = 4 * BLOCK  # Points that one block does in about the time of a launch.
_LARGE = 1 << 16  # Points that fill a device even at four to a thread.
_MOST_PARTITIONS = 512
_ENOUGH_BLOCKS = 1024
_SECTOR = 8  # Elements that memory serves at once.


class Share(NamedTuple):
    """A nest, and how much of it a block takes.

    The kept axes are counted through as one, and so are the reduced axes. Block `b` takes run
    `b % runs` of the results, and run `b // runs` of their terms.
    """

    nest: Nest
    results: Size
    terms: Size
    runs: Size
    commits: bool
    in_fours: bool = False  # It is large enough for vector loads to pay.


@dataclass(eq=False)
class Part:
    """Nests that each of some blocks runs one after another. No block waits for another."""

    shares: list[Share]
    blocks: Size
    place: Place
    is_tiny: bool = False  # One block does it all, so other such nests can join it.
    loop: Loop | None = None  # Whose steps it takes, all at once.

    @property
    def reads(self) -> list[Buffer]:
        return [load.payload.buffer for share in self.shares for load in share.nest.loads]

    @property
    def writes(self) -> list[Buffer]:
        return [store.access.buffer for share in self.shares for store in share.nest.stores]

    @property
    def commits(self) -> bool:
        return any(share.commits for share in self.shares)


def extent(nest: Nest, reduced: bool, first: int = 0) -> Size:
    sizes = list(enumerate(nest.sizes))[first:]
    return sz.product(size for axis, size in sizes if nest.is_reduced(axis) == reduced)


def has_totals(nest: Nest) -> bool:
    return not nest.ordered and any(store.combiner or store.start for store in nest.stores)


def partials_of(nest: Nest) -> list[Buffer]:
    return [store.access.buffer for store in nest.stores if store.access.buffer.role == "partial"]


def team_of(nest: Nest) -> str:
    """How threads work together on a reduction, by the name of a function in the prelude."""
    terms = extent(nest, True)
    along_rows = nest.lane_axis is None or nest.is_reduced(nest.lane_axis)
    few = isinstance(terms, int) and terms <= (4 if along_rows else 32)
    if few or any(store.start for store in nest.stores):
        return "alone"
    return "along_rows" if along_rows else "down_columns"


def _clamped(size: Size, low: Size, high: Size) -> Size:
    return sz.maximum(sz.minimum(size, high), low)


class Divider:
    """Turns steps into parts, in the order of the plan. `partitions` counts partial results."""

    def __init__(self, plan: Plan, estimate: Estimate) -> None:
        self._plan, self._estimate = plan, estimate
        self.partitions: dict[Atom, Size] = {}
        self._resolved = sz.Substitution(lambda s: self.partitions.get(s, s.size))

    def _nest(self, step: NestStep) -> Nest:
        nest = step.nest
        sizes = tuple(map(self._resolved, nest.sizes))
        return replace(nest, sizes=sizes, reduced=nest.reduced if has_totals(nest) else 0)

    def _count(self, nest: Nest, partitions: Size) -> None:
        for buffer in partials_of(nest):
            self.partitions[self._plan.partials[buffer]] = partitions
            self._plan.partition_counts[buffer] = partitions

    def _is_large(self, nest: Nest) -> bool:
        return not self._estimate.at_most(sz.product(nest.sizes), _LARGE - 1)

    def _starves(self, rows: Size, length: Size) -> bool:
        """Whether a block for each row would leave most of a device idle for long."""
        return self._estimate.choose(
            lambda count, each: count < _MOST_PARTITIONS and each > max(8 * BLOCK, 64 * count),
            rows,
            length,
        )

    def by_rows(self, region: Region) -> Part | None:
        """One part in which each block takes a few rows through all the steps, if that pays."""
        steps = [step for step in region.steps if isinstance(step, NestStep)]
        if region.rows == UNSPLIT or len(steps) < max(len(region.steps), 2):
            return None
        nests, splits = list(map(self._nest, steps)), [s.splits[region.rows] for s in steps]
        lengths = (sz.product(n.sizes[s.axes :]) for n, s in zip(nests, splits, strict=True))
        row = functools.reduce(sz.maximum, dict.fromkeys([1, *lengths]))
        if self._starves(region.rows, row) or any(nest.ordered for nest in nests):
            return None
        points = 4 * BLOCK if any(map(self._is_large, nests)) else BLOCK
        columns = any(team_of(nest) == "down_columns" for nest in nests if not partials_of(nest))
        tile = sz.maximum(points // row, _SECTOR if columns else 1)
        if any(map(partials_of, nests)):
            tile = sz.maximum(tile, sz.ceiling(region.rows, _MOST_PARTITIONS))
        blocks, shares = sz.ceiling(region.rows, tile), []
        for step, nest, split in zip(steps, nests, splits, strict=True):
            results, terms = (extent(nest, side, split.axes) for side in (False, True))
            self._count(nest, blocks)
            share = Share(nest, results * tile, terms, blocks, step.commits, self._is_large(nest))
            if partials_of(nest):
                share = share._replace(results=results, terms=terms * tile, runs=1)
            shares.append(share)
        return Part(shares, blocks, region.place)

    def alone(self, step: NestStep) -> Iterator[Part]:
        nest = self._nest(step)
        nests: Iterable[Nest] = [nest]
        if nest.ordered and not nest.stores[0].accumulate:
            nests = self._last_write_wins(nest, step.place)
        elif team_of(nest) != "alone" and not partials_of(nest):
            starves = self._starves(4 * extent(nest, False), extent(nest, True) // 4)
            nests = self._in_two_passes(nest, step.place) if starves else nests
        return (self._spread(each, step) for each in nests)

    def _spread(self, nest: Nest, step: NestStep) -> Part:
        results, terms = extent(nest, False), extent(nest, True)
        points, partial, team = results * sz.maximum(terms, 1), partials_of(nest), team_of(nest)
        # There are never many partial results, so their likely number can decide.
        bounded = (
            isinstance(results, int) and results <= BLOCK and terms in self.partitions.values()
        )
        if (
            (bounded or isinstance(points, int))
            and not partial
            and self._estimate.at_most(points, _TINY)
        ):
            return Part([Share(nest, results, terms, 1, step.commits)], 1, step.place, True)
        in_fours = self._is_large(nest)
        run: Size = 4 * BLOCK if in_fours and not has_totals(nest) else BLOCK
        if team != "alone":
            wide = partial or not self._estimate.at_most(results, 8 * BLOCK - 1)
            least = 1 if team == "along_rows" else 32 if wide else _SECTOR
            run = _clamped(4 * BLOCK // sz.maximum(terms, 1), least, BLOCK)
        runs, partitions = sz.ceiling(results, run), 1
        if partial and team != "alone":
            most = sz.minimum(_ENOUGH_BLOCKS // sz.maximum(runs, 1), _MOST_PARTITIONS)
            partitions = _clamped(terms * sz.minimum(run, results) // (8 * BLOCK), 1, most)  # type: ignore[assignment]
        self._count(nest, partitions)
        share = Share(
            nest, run, 4 * sz.ceiling(terms, 4 * partitions), runs, step.commits, in_fours
        )
        return Part([share], runs * partitions, step.place)

    def _in_two_passes(self, nest: Nest, place: Place) -> Iterator[Nest]:
        """A few long reductions, through partial results. The first pass must be spread at once."""
        partials = {
            store: Buffer(store.value.dtype, store.access.buffer.elements, "partial")
            for store in nest.stores
            if store.combiner
        }
        for partial in partials.values():
            self._plan.partials[partial] = sz.new_symbol()
            self._plan.allocations[partial] = Allocation(place, Reason.PARTIAL)
        stores = (
            s._replace(access=Access(partials[s], s.access.address)) if s.combiner else s
            for s in nest.stores
        )
        yield replace(nest, stores=tuple(stores))
        for store, partial in partials.items():
            term = Access(partial, Index.of(0) + Index.of(1) * partial.elements).load()
            total = Store(Access(store.access.buffer, Index.of(0)), term, store.combiner)
            sizes = partial.elements, self.partitions[self._plan.partials[partial]]
            yield Nest(sizes, (total,), reduced=0b10, lane_axis=0)

    def _last_write_wins(self, nest: Nest, place: Place) -> Sequence[Nest]:
        """Each place first learns which point is the last to write there, and only that does."""
        (store,) = nest.stores
        winners = Buffer("int64", store.access.buffer.elements)
        self._plan.allocations[winners] = Allocation(place, Reason.SCRATCH)
        winner, turn = Access(winners, store.access.address), Index()
        for axis, size in enumerate(nest.sizes):
            turn = turn * size + Index.of(axis)
        wins = all_of([nest.only_if, scalar("equal", winner.load(), turn.value)])
        return [
            replace(nest, stores=(Store(winner, literal(0, "int64")),)),
            replace(nest, stores=(Store(winner, turn.value, "maximum"),)),
            replace(nest, only_if=wins),
        ]
