"""What a plan is made of."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from kroton.compiler.plan.reasons import Reason
from kroton.core import sizes as sz
from kroton.core.frozen import Check
from kroton.core.kernel.expr import Access, Buffer, Index
from kroton.core.kernel.nest import Nest
from kroton.core.panels import Panels
from kroton.core.scopes import Carry, Loop, Scope
from kroton.core.sizes import Atom, Size
from kroton.core.variable import Apply, Variable

_CACHE_LINE = 64


def gap_after(share: Size) -> Size:
    """In bytes. A core prefetches past the end of a long share, and would take the next one's."""
    return sz.if_negative(share - 2048, 0, 16 << 10)


def whole_lines(size: Size) -> Size:
    return sz.ceiling(size, _CACHE_LINE) * _CACHE_LINE


class Place(NamedTuple):
    """When something runs: in which stage, and only if `predicate` is 1."""

    stage: int = 0
    predicate: Size = 1
    loop: Loop | None = None

    @property
    def scope(self) -> Scope:
        return Scope(self.loop, self.predicate)


class Allocation(NamedTuple):
    """Where a buffer comes into being, why, and for which value of the graph."""

    place: Place
    reason: Reason
    value: Variable | None = None


class View(NamedTuple):
    """A tensor in memory. Strides and the offset count elements."""

    buffer: Buffer
    sizes: tuple[Size, ...]
    strides: tuple[Size, ...]
    offset: Size = 0

    @staticmethod
    def dense(buffer: Buffer, sizes: Sequence[Size], order: Sequence[int] | None = None) -> View:
        strides: list[Size] = [0] * len(sizes)
        total: Size = 1
        for axis in reversed(range(len(sizes)) if order is None else order):
            strides[axis] = 0 if sizes[axis] == 1 else total
            total = total * sizes[axis]
        return View(buffer, tuple(sizes), tuple(strides))

    def at(self, index: Sequence[Index]) -> Access:
        address = Index(offset=self.offset)
        for i, stride in zip(index, self.strides, strict=True):
            if stride != 0:
                address += i * stride
        return Access(self.buffer, address)

    def is_dense(self, order: Sequence[int] | None = None) -> bool:
        return self.strides == View.dense(self.buffer, self.sizes, order).strides

    @property
    def is_whole(self) -> bool:
        return self.offset == 0 and sz.product(self.sizes) == self.buffer.elements

    @property
    def dense_order(self) -> list[int]:
        """The axes of a dense view, from outermost to innermost."""
        order: list[int] = []
        total: Size = 1
        pending = list(range(len(self.sizes)))
        while pending:
            axis = next((a for a in reversed(pending) if self.strides[a] == total), pending[-1])
            pending.remove(axis)
            order.insert(0, axis)
            total = total * self.sizes[axis]
        return order

    def transposed(self, order: Sequence[int]) -> View:
        sizes, strides = (tuple(part[a] for a in order) for part in (self.sizes, self.strides))
        return self._replace(sizes=sizes, strides=strides)

    def reversed(self, axes: Sequence[int]) -> View:
        offset = self.offset + sum((self.sizes[a] - 1) * self.strides[a] for a in axes)
        strides = tuple(-stride if a in axes else stride for a, stride in enumerate(self.strides))
        return self._replace(strides=strides, offset=offset)


class Split(NamedTuple):
    """A way to cut a step into rows that can run in any order.

    Row `r` touches only elements `r * pitch` to `(r + 1) * pitch` of the buffers in `pitches`.
    """

    pitches: dict[Buffer, Size]
    axes: int = 0  # How many of a nest's leading axes make up a row number.
    least_tile: Size = 1  # Fewer rows at a time would waste work.
    grain: Size = 1  # Tiles are best a multiple of this, and always are of a power of two.
    row: Size | None = None  # The points in each row of a nest, if short ones need a coarser grain.


class UndoLog(NamedTuple):
    """What a write to a shared variable destroys. If the call fails, it is put back."""

    shared: Variable
    places: Buffer  # Counted in elements.
    values: Buffer


UNSPLIT = 1  # The row count of the split that leaves a step whole.


@dataclass(eq=False, kw_only=True)
class Step:
    """One kernel's work."""

    reads: list[Buffer]
    writes: list[Buffer]
    splits: dict[Size, Split]  # By row count, coarsest first.
    work: Size  # Roughly, vector lanes times instructions.
    place: Place = field(default_factory=Place)
    awaits: tuple[Buffer, ...] = ()  # It runs after their writers, though it does not read them.
    commits: bool = False  # It overwrites a shared variable.
    is_deferred: bool = False  # Each partition adds much work, so it waits to run beside its like.
    undo_log: UndoLog | None = None  # That it fills. Such a step has a region to itself.
    nodes: tuple[Apply, ...] = ()  # That a nest computes, the last first.
    subject: Apply | None = None  # That it was made for.
    label: str = ""  # For people, where the nodes do not say it.
    flops: Size = 0  # Of a step that is not a nest.

    def scratch_bytes(self, tile: Size) -> Size:
        return 0

    def read_by_example(self, count: Size) -> Collection[Buffer]:
        """If its rows are cut into `count` equal parts, each reads only its own part of these."""
        return ()


@dataclass(eq=False, kw_only=True)
class NestStep(Step):
    nest: Nest


class SizeInMemory(NamedTuple):
    symbol: Atom
    view: View  # Of an int64.
    predicate: Size


BodyItem: TypeAlias = "Step | SizeInMemory | Check | LoopBody"


class LoopBody(NamedTuple):
    """All that a step of a loop does, in order."""

    loop: Loop
    items: list[BodyItem]
    stop: View | None

    def flattened(self) -> Iterator[BodyItem]:
        """Every item, with those of an inner loop after that loop."""
        for item in self.items:
            yield item
            if isinstance(item, LoopBody):
                yield from item.flattened()

    @property
    def steps(self) -> list[Step]:
        return [item for item in self.flattened() if isinstance(item, Step)]


def predicate_of(item: BodyItem) -> Size:
    if isinstance(item, LoopBody):
        return item.loop.predicate
    return item.place.predicate if isinstance(item, Step) else item.predicate


@dataclass(frozen=True)
class Examples:
    """The rows of a loop that never meet. Its other steps and buffers are uniform."""

    count: Size
    rows: dict[Step, Size]  # Of a step, for each example. A nest's first axis is the examples.
    pitches: dict[Buffer, Size]  # The elements of each example in a buffer that the loop writes.


@dataclass(eq=False, kw_only=True)
class LoopStep(Step):
    """Takes all the steps of a loop, or as many as its growing stacks have room for."""

    body: LoopBody
    until: Size  # The steps that are done afterwards, unless it stops.
    reached: Atom | None  # If it can stop, it binds this to the steps that are done.
    inlined: Collection[Step]  # The others have kernels of their own, which it calls.
    inner: Collection[Buffer]  # They last for one step only.
    private: Sequence[Buffer]  # It keeps them on its stack,
    sources: dict[Buffer, Buffer]  # and takes the carries among them from these.
    examples: Examples | None  # They are its rows.
    block: int  # How many examples it takes at once, in the lanes of vectors; or 0.

    def scratch_layout(self, tile: Size) -> tuple[dict[Buffer, Size], Size]:
        """Where the examples' buffers start in its scratch, after what its steps use; and the end.

        Side by side with another thread's rows, they would be fetched away by its core.
        """
        examples, starts = self.examples, {}
        rows = examples.rows if examples else {}
        end: Size = 0
        for step in self.body.steps:
            own = tile * rows[step] if step in rows else next(iter(step.splits))
            end = sz.maximum(end, step.scratch_bytes(own))
        for buffer, pitch in examples.pitches.items() if examples and not self.block else ():
            starts[buffer] = end = whole_lines(end)
            end += tile * pitch * buffer.itemsize
        return starts, end

    def scratch_bytes(self, tile: Size) -> Size:
        return self.scratch_layout(tile)[1]


def can_fail(step: Step) -> bool:
    if isinstance(step, LoopStep):
        return any(isinstance(item, Check) for item in step.body.flattened()) or any(
            map(can_fail, step.body.steps)
        )
    return isinstance(step, NestStep) and step.nest.trap is not None


def touched_by(steps: Iterable[Step]) -> dict[Buffer, None]:
    return dict.fromkeys(buffer for step in steps for buffer in (*step.reads, *step.writes))


class StripGroup(NamedTuple):
    """Consecutive steps of a region, which go through a tile a strip of rows at a time."""

    steps: list[Step]
    strip: Size
    local: Collection[Buffer] = ()  # Only a strip exists.


@dataclass(eq=False)
class Region:
    """Steps that run one after another on each tile of the same rows."""

    steps: list[Step]
    rows: Size
    partitions: Size = 1
    tile: Size = 1
    grain: Size = 1
    work: Size = 0
    local: dict[Buffer, Size] = field(default_factory=dict)  # Only a tile exists; with pitches.
    groups: list[StripGroup] = field(default_factory=list)
    scratch: Buffer | None = None  # What its kernels work in, with a copy for each thread.
    wave: Wave | None = None

    @property
    def place(self) -> Place:
        return self.steps[0].place

    @property
    def is_deferred(self) -> bool:
        return self.steps[0].is_deferred


@dataclass(eq=False)
class Wave:
    """Consecutive regions that run at the same time. Any thread may run any of their partitions."""

    regions: list[Region]
    threads: Size
    work: Size


def concurrent(regions: Iterable[Region]) -> list[list[Region]]:
    """The regions from each barrier to the next."""
    return [list(group) for _, group in itertools.groupby(regions, lambda r: r.wave or r)]


class HostStep(NamedTuple):
    """A node run by Python. A value is the buffer of an array, or a variable that holds it."""

    node: Apply
    operands: list[Buffer | Variable]
    predicate: Size
    next_stage: int  # The first that has its results.


@dataclass
class Stage:
    """Sizes are bound and checked between stages; host steps run at the end of one."""

    loop: Loop | None
    regions: list[Region] = field(default_factory=list)
    host_steps: list[HostStep] = field(default_factory=list)


@dataclass
class LoopPlan:
    """The stages from `first` to `last` are repeated."""

    first: int
    last: int
    advanced: Size  # The steps that are done after a pass through the stages.
    objects: list[Carry]  # The carries that are Python objects.
    growing: dict[Buffer, Size] = field(default_factory=dict)  # With the elements a step needs.
    stop: View | None = None
    is_fused: bool = False  # A `LoopStep` loads its sizes, makes its checks and runs its loops.


class Packing(NamedTuple):
    """A permutation of a shared variable, which the variable keeps and can do with alone."""

    shared: Variable
    layout: Panels
    source: Buffer  # The variable's value, which is there only if the packing is missing.
    missing: Atom  # 1 or 0, at the start of a call.
    due: Size  # The predicate of the steps that make it, and of no others.


@dataclass
class Prepacked:
    """What is made from weights that the function only reads lasts from one call to the next."""

    read_only: dict[Buffer, Variable] = field(default_factory=dict)  # All that could serve.
    watched: dict[Variable, None] = field(default_factory=dict)
    buffers: list[Buffer] = field(default_factory=list)  # That the program keeps.
    packings: dict[Buffer, Packing] = field(default_factory=dict)
    # Each is 1 or 0: whether the weights may have changed since the last call, and since the
    # last call that found them unchanged.
    changed: Atom = field(default_factory=sz.new_symbol)
    unsettled: Atom = field(default_factory=sz.new_symbol)

    @property
    def unchanged(self) -> Size:
        return 1 - self.changed.size


@dataclass
class Plan:
    stages: list[Stage]
    symbol_stages: dict[Atom, int]
    partials: dict[Buffer, Atom] = field(default_factory=dict)  # And what counts their partitions.
    allocations: dict[Buffer, Allocation] = field(default_factory=dict)  # Of all that is not given.
    prepacked: Prepacked = field(default_factory=Prepacked)
    partition_counts: dict[Buffer, Size] = field(default_factory=dict)  # If not their regions'.
    loops: dict[Loop, LoopPlan] = field(default_factory=dict)
    given: dict[Variable, Buffer] = field(default_factory=dict)
    strides: dict[Atom, tuple[Variable, int]] = field(default_factory=dict)  # Of arguments' axes.
    aliases: dict[Variable, Variable] = field(default_factory=dict)  # Two names for one object.
    # Temporaries that leave the call or go to a host step, and so are NumPy arrays of these shapes.
    arrays: dict[Buffer, tuple[Size, ...]] = field(default_factory=dict)
    loaded: dict[Atom, View] = field(default_factory=dict)  # Symbols that are read from memory.
    results: list[Buffer | Variable] = field(default_factory=list)
    # Shared variables that get a new array, and those that are updated where they lie.
    replaced: dict[Variable, Buffer | Variable] = field(default_factory=dict)
    overwritten: set[Variable] = field(default_factory=set)
    undo_logs: list[UndoLog] = field(default_factory=list)

    @property
    def regions(self) -> list[Region]:
        return [region for stage in self.stages for region in stage.regions]

    @property
    def read_by_the_executor(self) -> set[Buffer]:
        """Those of arrays, of computed sizes, of the flags that stop loops and of undo logs."""
        flags = [loop.stop for loop in self.loops.values() if loop.stop]
        logs = {buffer for log in self.undo_logs for buffer in (log.places, log.values)}
        return {view.buffer for view in (*self.loaded.values(), *flags)} | logs | set(self.arrays)

    def stage_of(self, sizes: Iterable[Size]) -> int:
        """The first stage in which these sizes are known."""
        return max((self.symbol_stages[symbol] for symbol in sz.symbols_of(sizes)), default=0)
