"""Turn stored values into loop nests, inlining all that has no memory of its own.

Takes a value and the views of what is stored already. Gives the steps that write it.

    y = exp(x.T) * 2     ->     for i, j: y[n * i + j] = exp(x[m * j + i]) * 2
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from kroton.compiler.estimate import Estimate
from kroton.compiler.plan.layouts import Order, loop_sizes
from kroton.compiler.plan.packing import strided_rereads
from kroton.compiler.plan.reasons import Reason
from kroton.compiler.plan.splits import SMALL_WORK, is_small, nest_step
from kroton.compiler.plan.steps import Allocation, Place, Prepacked, Step, UndoLog, View, gap_after
from kroton.compiler.plan.unrolling import by_phases, is_worth_reshaping, without_short_axes
from kroton.core import sizes as sz
from kroton.core.constraints import TrapFailure
from kroton.core.kernel.expr import Access, Buffer, Expr, Index, all_of, convert, literal, scalar
from kroton.core.kernel.nest import Nest, Store, Trap
from kroton.core.scopes import TOP
from kroton.core.sizes import Atom, Size
from kroton.core.variable import Apply, Constant, Variable, new_tensor
from kroton.ops.lowering import At, CustomCall, Fold, Layout, Map, Sweep, Trapping, Write

_SHORT_REDUCTION = 4  # Not worth the lanes of a vector.
_PARTIAL_ALIGNMENT = 16  # Elements; keeps two threads' partial results off one cache line.
_SHORTEST_OWNED_ROW = 64  # Every thread tests every row, with a branch that cannot be predicted.
_MOST_STREAMS = 32  # Rows that a sum down the columns reads side by side,
_WIDEST_PARTIAL = 1 << 15  # unless running totals would not stay in the cache.
_WORK_PER_PARTITION = 2 * SMALL_WORK


def partitions_for(work: Size, threads: int) -> Size:
    return 1 if threads == 1 else sz.maximum(sz.minimum(work // _WORK_PER_PARTITION, threads), 1)


def _loops(sizes: Sequence[Size], order: Sequence[int], first: int = 0) -> tuple[list[int], At]:
    """The axes that need a loop, outermost first, and the index that those loops make."""
    looped = [axis for axis in order if sizes[axis] != 1]
    at = [Index.of(first + looped.index(a)) if a in looped else Index() for a in range(len(sizes))]
    return looped, at


def _is_wide(width: int, count: int) -> bool:
    """Whether threads should share the columns of a sum down `count` rows, and not the rows."""
    return width > 16 * max(count, 16) and (count <= _MOST_STREAMS or width > _WIDEST_PARTIAL)


def _innermost(looped: Sequence[int]) -> int | None:
    return len(looped) - 1 if looped else None


class _Reader:
    """Reads values for one nest."""

    def __init__(self, nests: Nests, mask: Expr | None = None, known: Any = None) -> None:
        self._nests, self._mask = nests, mask
        self._known: dict[tuple[Variable, At, Expr | None], Expr] = {} if known is None else known

    def read(self, x: Variable, at: At, mask: Expr | None = None) -> Expr:
        if isinstance(x, Constant) and x.data.size == 1:
            return literal(x.data.flat[0], x.dtype)
        mask = all_of([self._mask, mask]) if mask else self._mask
        if 1 in x.sizes:
            at = [Index() if size == 1 else i for i, size in zip(at, x.sizes, strict=True)]
        key = (x, tuple(at), mask)
        if key not in self._known:
            view = self._nests.views.get(x)
            inner = self if mask is self._mask else _Reader(self._nests, mask, self._known)
            self._known[key] = view.at(at).load(mask) if view else inner.compute(x, at)
        return self._known[key]

    def compute(self, x: Variable, at: At) -> Expr:
        op, arguments = x.producer, self._nests.arguments(x)
        self._nests.note(x)
        if isinstance(op, Map):
            return op.element(self, at, x, *arguments)
        assert isinstance(op, Fold)
        return op.term(self, at, [Index()] * (len(loop_sizes(x)) - x.ndim), x, *arguments)


class Nests:
    """Collects steps. `views` says where each stored value lies."""

    def __init__(
        self, threads: int, estimate: Estimate, places: dict[Variable, Place], *, has_vectors: bool
    ) -> None:
        self.threads, self.estimate, self._has_vectors = threads, estimate, has_vectors
        self.places, self.place = places, Place()  # The latter is that of the steps being added.
        self.allocations: dict[Buffer, Allocation] = {}
        self.steps: list[Step] = []
        self.views: dict[Variable, View] = {}
        self.orders: dict[Variable, Order] = {}
        self.partials: dict[Buffer, Atom] = {}
        self.prepared: dict[Hashable, View] = {}  # For the target, by whatever it likes.
        self.prepacked = Prepacked()
        self.subject: Variable | None = None  # What the next steps are made for.
        self._noted: dict[Apply, None] = {}
        self._arguments: dict[Variable, list[Any]] = {}
        self._copies: dict[tuple[Variable, Layout], View] = {}
        # Copies of parts of each buffer, since it was last written.
        self._packed: dict[Buffer, dict[tuple[View, Place], View]] = {}

    def note(self, x: Variable) -> None:
        """The next step computes `x`."""
        if x.owner is not None:
            self._noted[x.owner] = None

    def add(self, step: Step) -> Step:
        step.place = self.place
        step.nodes, self._noted = tuple(self._noted), {}
        step.subject = None if self.subject is None else self.subject.owner
        self.steps.append(step)
        for buffer in step.writes:
            self._packed.pop(buffer, None)
        return step

    def add_nest(self, nest: Nest) -> None:
        """Add the steps of a nest, in the form that suits the target's lanes."""
        if not (self._has_vectors and is_worth_reshaping(nest)):
            self.add(nest_step(nest, self.estimate))
            return
        noted = self._noted
        for part in by_phases(without_short_axes(nest, self.estimate)):
            rereads, self._noted = list(strided_rereads(part, self.estimate)), {}
            packed = {access: self._pack(view).at(at).load() for access, view, at in rereads}
            self._noted = noted
            self.add(nest_step(part.rewritten(values=packed) if packed else part, self.estimate))

    def _pack(self, view: View) -> View:
        copies = self._packed.setdefault(view.buffer, {})
        if (view, self.place) not in copies:
            copy = self.allocate(view.buffer.dtype, view.sizes, Reason.PACKED)
            self.copy(self.standing_for(view), copy)
            copies[view, self.place] = copy
        return copies[view, self.place]

    def allocate(
        self,
        dtype: str,
        sizes: Sequence[Size],
        reason: Reason,
        value: Variable | None = None,
        order: Order | None = None,
    ) -> View:
        buffer = Buffer(dtype, sz.product(sizes))
        self.allocations[buffer] = Allocation(self.place, reason, value)
        return View.dense(buffer, sizes, order)

    def allocate_for(self, x: Variable, reason: Reason, order: Order | None = None) -> View:
        return self.allocate(x.dtype, x.sizes, reason, x, order)

    def arguments(self, x: Variable) -> list[Any]:
        if x not in self._arguments:
            assert x.owner is not None
            self._arguments[x] = x.owner.op.arguments(x.operands)
        return self._arguments[x]

    def standing_for(self, view: View) -> Variable:
        x = new_tensor(view.buffer.dtype, view.sizes)
        self.views[x], self.places[x] = view, self.place
        return x

    @contextmanager
    def beside(self, x: Variable) -> Iterator[None]:
        """Add steps where `x` is computed, which may be outside the current loop."""
        previous, self.place = self.place, self.places[x]
        yield
        self.place = previous

    def can_keep(self, x: Variable, view: View) -> bool:
        known = all(isinstance(n, int) for n in (*view.sizes, *view.strides, view.offset))
        read_only = view.buffer in self.prepacked.read_only or view.buffer.role == "lasting"
        return known and read_only and self.places[x].scope == TOP

    @contextmanager
    def preparing(self, x: Variable, view: View, *, optional: bool = False) -> Iterator[None]:
        """Add steps that read only `view`, where `x` lies. If it is read-only, their work is kept.

        `optional` work waits for a call that finds the weights unchanged.
        """
        prepacked, first, is_kept = self.prepacked, len(self.steps), self.can_keep(x, view)
        with self.keeping(optional=optional) if is_kept else self.beside(x):
            yield
        if is_kept and len(self.steps) > first and view.buffer in prepacked.read_only:
            prepacked.watched[prepacked.read_only[view.buffer]] = None

    @contextmanager
    def keeping(self, *, optional: bool = False) -> Iterator[None]:
        """Add steps whose work lasts from call to call, for as long as no weight changes."""
        prepacked, first, previous = self.prepacked, len(self.steps), self.place
        due = prepacked.unchanged * prepacked.unsettled.size if optional else prepacked.changed.size
        self.place = Place(predicate=due)
        yield
        self.place = previous
        for buffer in (buffer for step in self.steps[first:] for buffer in step.writes):
            buffer.role = "lasting"
            prepacked.buffers.append(buffer)

    def existing_view(self, x: Variable) -> View | None:
        """Where `x` lies already, if it is stored or is only a view of something stored."""
        if x in self.views:
            return self.views[x]
        _, at = _loops(x.sizes, range(x.ndim))
        expr, self._noted = _Reader(self).read(x, at), {}
        if expr.op != "load" or expr.children:
            return None
        buffer, address = expr.payload
        strides = tuple(address.stride(i.terms[0][0]) if i.terms else 0 for i in at)
        return View(buffer, x.sizes, strides, address.offset)

    def in_memory(self, x: Variable, layout: Layout, reason: Reason) -> View:
        """`x` with this layout, copied or computed only if it does not lie so already."""
        if (x, layout) not in self._copies:
            view = self.existing_view(x)
            if view is None or not _satisfies(view, layout):
                reason = Reason.LAYOUT if view and reason is Reason.OPERAND else reason
                with self.beside(x):
                    view = self.allocate_for(x, reason, layout.order or self.orders.get(x))
                    if not _satisfies(view, layout):
                        view = View.dense(view.buffer, x.sizes)
                    self.copy(x, view)
            self._copies[x, layout] = view
        return self._copies[x, layout]

    def arranged(self, x: Variable, view: View, order: Order) -> View:
        """`x`, which lies in `view`, with its axes in this order."""
        if (x, Layout(order)) not in self._copies:
            if not _satisfies(view, Layout(order)):
                with self.preparing(x, view):
                    source, view = (
                        self.standing_for(view),
                        self.allocate_for(x, Reason.LAYOUT, order),
                    )
                    self.copy(source, view)
            self._copies[x, Layout(order)] = view
        return self._copies[x, Layout(order)]

    def copy(self, x: Variable, target: View) -> None:
        def nest_in(order: Sequence[int]) -> Nest:
            looped, at = _loops(target.sizes, order)
            store = Store(target.at(at), _Reader(self).read(x, at))
            sizes = tuple(target.sizes[axis] for axis in looped)
            return Nest(sizes, (store,), lane_axis=_innermost(looped))

        order, _ = _loops(target.sizes, _dense_order(target))
        nest = nest_in(order)
        cross = nest.cross_axis
        if cross is not None and self.estimate.at_most(
            sz.product(nest.sizes[:cross]), 4 * self.threads - 1
        ):
            order.insert(
                -1, order.pop(cross)
            )  # Threads can share only the axes outside a transpose.
            nest = nest_in(order)
        self.add_nest(nest)

    def trap(self, x: Variable, op: Trapping, target: View) -> None:
        assert x.owner is not None
        looped, at = _loops(x.sizes, self.orders[x])
        reader, arguments = _Reader(self), self.arguments(x)
        given = tuple(size for size in arguments if not isinstance(size, Variable))
        failure = TrapFailure(op.refusal, given, x.owner.origin)
        trap = Trap(*op.fault(reader, at, x, *arguments), failure)
        store = Store(target.at(at), reader.compute(x, at))
        sizes = tuple(x.sizes[axis] for axis in looped)
        self.add_nest(Nest(sizes, (store,), lane_axis=_innermost(looped), trap=trap))

    def sweep(self, x: Variable, op: Sweep, target: View) -> None:
        self.note(x)
        order = [*(axis for axis in self.orders[x] if axis != op.axis), op.axis]
        looped, at = _loops(x.sizes, order)
        value = op.step(_Reader(self), at, Expr("carry", x.dtype), *self.arguments(x))
        store = Store(target.at(at), value, start=literal(op.start, x.dtype))
        across = [position for position, axis in enumerate(looped) if axis != op.axis]
        reduced = 1 << len(across) if op.axis in looped else 0
        contiguous = bool(across) and target.strides[looped[across[-1]]] == 1
        sizes = tuple(x.sizes[axis] for axis in looped)
        self.add_nest(Nest(sizes, (store,), reduced, across[-1] if contiguous else None))

    def unroll(self, x: Variable, op: CustomCall, targets: Sequence[View | None]) -> None:
        """One nest for all the results of the node of `x`, but for those with no target."""
        self.note(x)
        sizes = op.points(*self.arguments(x)) or ()
        looped, at = _loops(sizes, range(len(sizes)))
        results = op.listed(op.unrolled(_Reader(self), at, *self.arguments(x)))
        stores = tuple(
            Store(target.at(place), value)
            for target, elements in zip(targets, results, strict=True)
            if target
            for place, value in elements
        )
        nest = Nest(tuple(sizes[a] for a in looped), stores, lane_axis=_innermost(looped))
        self.add(nest_step(nest, self.estimate))

    def fold(self, x: Variable, op: Fold, order: Order, target: View, *, in_runs: bool) -> None:
        self.note(x)
        sizes = loop_sizes(x)
        looped = [axis for axis in order if sizes[axis] != 1]
        kept = [axis for axis in looped if axis < x.ndim]
        innermost = looped[-1]
        results, terms = sz.product(x.sizes), sz.product(sizes[x.ndim :])
        if (
            kept
            and looped[0] not in kept
            and (is_small(2 * results * terms) or self.estimate.choose(_is_wide, results, terms))
        ):
            looped = [kept[0], *(axis for axis in looped if axis != kept[0])]
        _, at = _loops(sizes, looped)
        term = op.term(_Reader(self), at[: x.ndim], at[x.ndim :], x, *self.arguments(x))
        value = convert(term, op.accumulator(x.dtype))
        shared_out = looped[0] not in kept and not is_small(2 * results * terms)
        partial = self.partial(value.dtype, x.sizes, self.orders[x]) if shared_out else None
        in_runs &= (term.dtype, value.dtype) == ("float32", "float64")
        store = Store((partial or target).at(at[: x.ndim]), value, op.combiner, in_runs=in_runs)
        reduced = sum(1 << position for position, axis in enumerate(looped) if axis not in kept)
        nest = Nest(tuple(sizes[a] for a in looped), (store,), reduced, looped.index(innermost))
        can_move = kept and innermost not in kept
        if can_move and self.estimate.at_most(nest.lane_length, _SHORT_REDUCTION):
            nest = replace(nest, lane_axis=looped.index(kept[-1]))
        self.add_nest(nest)
        if partial:
            self.combine(partial, self.orders[x], op.combiner, target)

    def partial(self, dtype: str, sizes: Sequence[Size], order: Order | None = None) -> View:
        """Room for one result for each partition of the step that writes it."""
        elements = sz.ceiling(sz.product(sizes), _PARTIAL_ALIGNMENT) * _PARTIAL_ALIGNMENT
        buffer = Buffer(dtype, elements, "partial")
        if self._has_vectors:
            buffer.elements += gap_after(elements * buffer.itemsize) // buffer.itemsize
        self.partials[buffer] = sz.new_symbol()
        self.allocations[buffer] = Allocation(self.place, Reason.PARTIAL, self.subject)
        return View.dense(buffer, sizes, order)

    def combine(self, partial: View, order: Sequence[int], combiner: str, target: View) -> None:
        looped, at = _loops(target.sizes, order)
        buffer, address = partial.at(at)
        term = Access(buffer, address + Index.of(len(looped)) * buffer.elements).load()
        sizes = (*(target.sizes[axis] for axis in looped), self.partials[buffer].size)
        nest = Nest(
            sizes, (Store(target.at(at), term, combiner),), 1 << len(looped), _innermost(looped)
        )
        points = sz.product(target.sizes) * self.threads
        self.add(nest_step(nest, self.estimate, points)).label = "combine partials"

    def log(self, write: Write, shared: Variable) -> UndoLog:
        """Save the elements of a shared variable that a write will change, with their places."""
        looped, at = _loops(write.sizes, range(len(write.sizes)))
        element = self.views[shared].at(write.place(_Reader(self), at))
        places, values = (
            self.allocate(dtype, write.sizes, Reason.UNDO_LOG, shared)
            for dtype in ("int64", element.buffer.dtype)
        )
        stores = Store(places.at(at), element.address.value), Store(values.at(at), element.load())
        sizes = tuple(write.sizes[axis] for axis in looped)
        step = self.add(nest_step(Nest(sizes, stores, lane_axis=_innermost(looped)), self.estimate))
        step.label, step.undo_log = "undo log", UndoLog(shared, places.buffer, values.buffer)
        return step.undo_log

    def write(self, write: Write, target: View) -> None:
        order, reader = _write_order(write, target), _Reader(self)
        looped, at = _loops(write.sizes, order)
        place = write.place(reader, at)
        # Along an axis that is itself a part of the place, no place repeats.
        free = len(list(itertools.takewhile(lambda axis: at[axis] in place, looped)))
        repeats = any(axis < write.ordered for axis in looped[free:])
        store = Store(target.at(place), reader.read(write.source, at), accumulate=write.accumulate)
        lanes = None if repeats and looped[-1] < write.ordered else _innermost(looped)
        sizes = tuple(write.sizes[axis] for axis in looped)
        nest = Nest(sizes, (store,), lane_axis=lanes, ordered=repeats, free=free * repeats)
        row = sz.product(write.sizes[write.ordered :])
        owners: Size = 1
        if repeats and not free and not self.estimate.at_most(row, _SHORTEST_OWNED_ROW - 1):
            owners = partitions_for(8 * sz.product(sizes), self.threads)
        if owners == 1:
            self.add_nest(nest)
            return
        # A new buffer's rows stay with the threads that filled them. Others are dealt out in turn,
        # since the rows that are written most often tend to be neighbours.
        if target.buffer.role == "temporary":
            owner, _ = place[0].divide(sz.maximum(sz.ceiling(target.sizes[0], owners), 1))
        else:
            _, owner = place[0].divide(owners)
        self.add(nest_step(_by_owners(nest, owner, owners), self.estimate, 4 * sz.product(sizes)))


def _write_order(write: Write, target: View) -> list[int]:
    """The target's order, in which the axes where places may repeat keep their own."""
    order, shift = _dense_order(target), len(target.sizes) - len(write.sizes)
    if not write.ordered:
        return list(range(len(write.sizes))) if shift else order
    rest = [axis - shift for axis in order if axis - shift >= write.ordered]
    outside = len(list(itertools.takewhile(lambda axis: axis - shift >= write.ordered, order)))
    return [*rest[:outside], *range(write.ordered), *rest[outside:]]


def _by_owners(nest: Nest, owner: Index, owners: Size) -> Nest:
    """Each thread takes the rows that it owns, so repeated places are still written in order."""
    owned = replace(nest, only_if=owner.value)
    moved = owned.rewritten(axes={axis: Index.of(axis + 1) for axis in range(len(nest.sizes))})
    assert moved.only_if is not None
    return replace(
        moved,
        sizes=(owners, *nest.sizes),
        lane_axis=None if nest.lane_axis is None else nest.lane_axis + 1,
        only_if=scalar("equal", moved.only_if, Index.of(0).value),
        free=1,
    )


def _dense_order(view: View) -> list[int]:
    """The axes of a dense view, from outermost to innermost."""
    order: list[int] = []
    total: Size = 1
    pending = list(range(len(view.sizes)))
    while pending:
        axis = next((a for a in reversed(pending) if view.strides[a] == total), pending[-1])
        pending.remove(axis)
        order.insert(0, axis)
        total = total * view.sizes[axis]
    return order


def _satisfies(view: View, layout: Layout) -> bool:
    if layout.order is not None:
        return view.is_dense(layout.order)
    return all(
        view.strides[outer] == view.strides[inner] * view.sizes[inner]
        for run in layout.runs
        for outer, inner in itertools.pairwise(run)
    )
