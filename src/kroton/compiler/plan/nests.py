"""Turn stored values into loop nests, inlining all that has no memory of its own.

Takes a value and the views of what is stored already. Gives the steps that write it.

    y = exp(x.T) * 2     ->     for i, j: y[n * i + j] = exp(x[m * j + i]) * 2
"""

from __future__ import annotations

import copy
import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from kroton.compiler.plan.builder import StepBuilder, innermost, loops_over
from kroton.compiler.plan.layouts import Order, loop_sizes
from kroton.compiler.plan.packing import is_packable
from kroton.compiler.plan.reasons import Reason
from kroton.compiler.plan.splits import SMALL_WORK, cost, is_small, nest_step
from kroton.compiler.plan.steps import Step, UndoLog, View
from kroton.compiler.plan.unrolling import is_worth_reshaping
from kroton.core import sizes as sz
from kroton.core.constraints import TrapFailure
from kroton.core.kernel.expr import Expr, Index, all_of, convert, literal, scalar
from kroton.core.kernel.nest import Nest, Store, Trap
from kroton.core.sizes import Size
from kroton.core.variable import Apply, Constant, Variable, new_tensor
from kroton.ops.lowering import Assembly, At, CustomCall, Fold, Layout, Map, Sweep, Trapping, Write

_WORTH_GATHERING = 16  # The cost of a running step for which strided lines are put in the lanes.
_SHORT_REDUCTION = 4  # Not worth the lanes of a vector.
_LONGEST_PACKED_REDUCTION = 64
_SHORTEST_OWNED_ROW = 64  # Every thread tests every row, with a branch that cannot be predicted.
_MOST_STREAMS = 32  # Rows that a sum down the columns reads side by side,
_WIDEST_PARTIAL = 1 << 15  # unless running totals would not stay in the cache.
_WORK_PER_PARTITION = 2 * SMALL_WORK


def partitions_for(work: Size, threads: int) -> Size:
    return 1 if threads == 1 else sz.maximum(sz.minimum(work // _WORK_PER_PARTITION, threads), 1)


def _is_wide(width: int, count: int) -> bool:
    """Whether threads should share the columns of a sum down `count` rows, and not the rows."""
    return width > 16 * max(count, 16) and (count <= _MOST_STREAMS or width > _WIDEST_PARTIAL)


def _counts_examples(builder: StepBuilder, kept: Size, reduced: Size) -> bool:
    """Whether, in a loop, the kept axis of a reduction is more like its batch than the other.

    Partial results would then be all that kept a thread from taking examples through the loop.
    """
    loop = builder.place.loop
    shapes = [c.current.sizes for c in loop.carries if len(c.current.sizes) > 1] if loop else []
    return (
        any(shape[0] == kept for shape in shapes)
        and sum(kept in shape for shape in shapes) > sum(reduced in shape for shape in shapes)
        and not builder.estimate.at_most(kept, builder.threads - 1)
    )


class _Reader:
    """Reads values for one nest, and lists the nodes that it inlines."""

    def __init__(self, nests: Nests, computed: Variable | None = None) -> None:
        """`computed` is a value whose work the caller puts in the nest."""
        self.nodes: dict[Apply, None] = (
            {computed.owner: None} if computed is not None and computed.owner else {}
        )
        self._nests = nests
        self._mask: Expr | None = None
        self._known: dict[tuple[Variable, At, Expr | None], Expr] = {}

    def _under(self, mask: Expr | None) -> _Reader:
        inner = copy.copy(self)  # It shares what is known, and the nodes.
        inner._mask = mask
        return inner

    def read(self, x: Variable, at: At, mask: Expr | None = None) -> Expr:
        if isinstance(x, Constant) and x.data.size == 1:
            return literal(x.data.flat[0], x.dtype)
        mask = all_of([self._mask, mask]) if mask else self._mask
        if 1 in x.sizes:
            at = [Index() if size == 1 else i for i, size in zip(at, x.sizes, strict=True)]
        key = (x, tuple(at), mask)
        if key not in self._known:
            view = self._nests.views.get(x)
            inner = self if mask is self._mask else self._under(mask)
            self._known[key] = view.at(at).load(mask) if view else inner.compute(x, at)
        return self._known[key]

    def compute(self, x: Variable, at: At) -> Expr:
        assert x.owner is not None
        op, arguments = x.producer, self._nests.arguments(x)
        self.nodes[x.owner] = None
        if isinstance(op, Map):
            return op.element(self, at, x, *arguments)
        assert isinstance(op, Fold)
        return op.term(self, at, [Index()] * (len(loop_sizes(x)) - x.ndim), x, *arguments)


class Nests:
    """Knows where each stored value lies, and gives a builder the nests that compute others."""

    def __init__(self) -> None:
        self.views: dict[Variable, View] = {}
        self._arguments: dict[Variable, list[Any]] = {}

    def arguments(self, x: Variable) -> list[Any]:
        if x not in self._arguments:
            assert x.owner is not None
            self._arguments[x] = x.owner.op.arguments(x.operands)
        return self._arguments[x]

    def redirect(self, x: Variable, position: int, view: View) -> None:
        """From now on `x` reads this operand from `view`."""
        stand_in = self.arguments(x)[position] = new_tensor(view.buffer.dtype, view.sizes)
        self.views[stand_in] = view

    def writes(self, x: Variable) -> Sequence[Write]:
        assert isinstance(x.producer, Assembly)
        return x.producer.writes(x, *self.arguments(x))

    def existing_view(self, x: Variable) -> View | None:
        """Where `x` lies already, if it is stored or is only a view of something stored."""
        if x in self.views:
            return self.views[x]
        _, at = loops_over(x.sizes, range(x.ndim))
        expr = _Reader(self).read(x, at)
        if expr.op != "load" or expr.children:
            return None
        buffer, address = expr.payload
        strides = tuple(address.stride(i.terms[0][0]) if i.terms else 0 for i in at)
        return View(buffer, x.sizes, strides, address.offset)

    def in_memory(self, builder: StepBuilder, x: Variable, layout: Layout, reason: Reason) -> View:
        """`x` with this layout, copied or computed only if it does not lie so already."""
        if (x, layout) not in builder.prepared:
            view = self.existing_view(x)
            if view is None or not _satisfies(view, layout):
                reason = Reason.LAYOUT if view and reason is Reason.OPERAND else reason
                beside = builder.beside(x)
                view = beside.allocate_for(x, reason, layout.order or builder.order_of(x))
                if not _satisfies(view, layout):
                    view = View.dense(view.buffer, x.sizes)
                self.store(beside, x, view)
            builder.prepared[x, layout] = view
        return builder.prepared[x, layout]

    def store(self, builder: StepBuilder, x: Variable, target: View) -> list[Step]:
        reader = _Reader(self)
        nest = builder.storing(lambda at: reader.read(x, at), target)
        return builder.add_nest(nest, reader.nodes)

    def trap(self, builder: StepBuilder, x: Variable, op: Trapping, target: View) -> None:
        assert x.owner is not None
        looped, at = loops_over(x.sizes, builder.order_of(x))
        reader, arguments = _Reader(self), self.arguments(x)
        given = tuple(size for size in arguments if not isinstance(size, Variable))
        failure = TrapFailure(op.refusal, given, x.owner.origin)
        trap = Trap(*op.fault(reader, at, x, *arguments), failure)
        store = Store(target.at(at), reader.compute(x, at))
        sizes = tuple(x.sizes[axis] for axis in looped)
        nest = Nest(sizes, (store,), lane_axis=innermost(looped), trap=trap)
        builder.add_nest(nest, reader.nodes)

    def sweep(self, builder: StepBuilder, x: Variable, op: Sweep, target: View) -> None:
        reader = _Reader(self, x)
        order = [*(axis for axis in builder.order_of(x) if axis != op.axis), op.axis]
        looped, at = loops_over(x.sizes, order)
        value = op.step(reader, at, Expr("carry", x.dtype), *self.arguments(x))
        store = Store(target.at(at), value, start=literal(op.start, x.dtype))
        across = [position for position, axis in enumerate(looped) if axis != op.axis]
        reduced = 1 << len(across) if op.axis in looped else 0
        contiguous = bool(across) and target.strides[looped[across[-1]]] == 1
        sizes = tuple(x.sizes[axis] for axis in looped)
        nest = Nest(sizes, (store,), reduced)
        if contiguous or (across and cost(nest) >= _WORTH_GATHERING):
            nest = replace(nest, lane_axis=across[-1])
        builder.add_nest(nest, reader.nodes)

    def unroll(
        self, builder: StepBuilder, x: Variable, op: CustomCall, targets: Sequence[View | None]
    ) -> None:
        """One nest for all the results of the node of `x`, but for those with no target."""
        reader = _Reader(self, x)
        sizes = op.points(*self.arguments(x)) or ()
        looped, at = loops_over(sizes, range(len(sizes)))
        results = op.listed(op.unrolled(reader, at, *self.arguments(x)))
        stores = tuple(
            Store(target.at(place), value)
            for target, elements in zip(targets, results, strict=True)
            if target
            for place, value in elements
        )
        nest = Nest(tuple(sizes[a] for a in looped), stores, lane_axis=innermost(looped))
        builder.add(nest_step(nest, builder.estimate), reader.nodes)

    def fold(
        self,
        builder: StepBuilder,
        x: Variable,
        op: Fold,
        order: Order,
        target: View,
        *,
        in_runs: bool,
    ) -> None:
        reader = _Reader(self, x)
        sizes = loop_sizes(x)
        looped = [axis for axis in order if sizes[axis] != 1]
        kept = [axis for axis in looped if axis < x.ndim]
        last = looped[-1]
        results, terms = sz.product(x.sizes), sz.product(sizes[x.ndim :])
        if (
            kept
            and looped[0] not in kept
            and (
                is_small(2 * results * terms)
                or _counts_examples(builder, sizes[kept[0]], sizes[looped[0]])
                or builder.estimate.choose(_is_wide, results, terms)
            )
        ):
            looped = [kept[0], *(axis for axis in looped if axis != kept[0])]
        _, at = loops_over(sizes, looped)
        term = op.term(reader, at[: x.ndim], at[x.ndim :], x, *self.arguments(x))
        value = convert(term, op.accumulator(x.dtype))
        shared_out = looped[0] not in kept and not is_small(2 * results * terms)
        partial = builder.partial(value.dtype, x.sizes, builder.order_of(x)) if shared_out else None
        in_runs &= (term.dtype, value.dtype) == ("float32", "float64")
        store = Store((partial or target).at(at[: x.ndim]), value, op.combiner, in_runs=in_runs)
        reduced = sum(1 << position for position, axis in enumerate(looped) if axis not in kept)
        nest = Nest(tuple(sizes[a] for a in looped), (store,), reduced, looped.index(last))
        if kept and last not in kept:
            across = replace(nest, lane_axis=looped.index(kept[-1]))
            nest = across if _is_better_across(builder, nest, across) else nest
        builder.add_nest(nest, reader.nodes)
        if partial:
            builder.combine(partial, builder.order_of(x), op.combiner, target)

    def log(self, builder: StepBuilder, write: Write, shared: Variable) -> UndoLog:
        """Save the elements of a shared variable that a write will change, with their places."""
        looped, at = loops_over(write.sizes, range(len(write.sizes)))
        reader = _Reader(self)
        element = self.views[shared].at(write.place(reader, at))
        places, values = (
            builder.allocate(dtype, write.sizes, Reason.UNDO_LOG, shared)
            for dtype in ("int64", element.buffer.dtype)
        )
        stores = Store(places.at(at), element.address.value), Store(values.at(at), element.load())
        sizes = tuple(write.sizes[axis] for axis in looped)
        nest = Nest(sizes, stores, lane_axis=innermost(looped))
        step = builder.add(nest_step(nest, builder.estimate), reader.nodes)
        step.label, step.undo_log = "undo log", UndoLog(shared, places.buffer, values.buffer)
        return step.undo_log

    def write(self, builder: StepBuilder, x: Variable, write: Write, target: View) -> list[Step]:
        """Add one of the writes of the assembly `x`."""
        order, reader = _write_order(write, target), _Reader(self, x)
        looped, at = loops_over(write.sizes, order)
        place = write.place(reader, at)
        # Along an axis that is itself a part of the place, no place repeats.
        free = len(list(itertools.takewhile(lambda axis: at[axis] in place, looped)))
        repeats = any(axis < write.ordered for axis in looped[free:])
        store = Store(target.at(place), reader.read(write.source, at), accumulate=write.accumulate)
        lanes = None if repeats and looped[-1] < write.ordered else innermost(looped)
        sizes = tuple(write.sizes[axis] for axis in looped)
        nest = Nest(sizes, (store,), lane_axis=lanes, ordered=repeats, free=free * repeats)
        row = sz.product(write.sizes[write.ordered :])
        owners: Size = 1
        if repeats and not free and not builder.estimate.at_most(row, _SHORTEST_OWNED_ROW - 1):
            owners = partitions_for(8 * sz.product(sizes), builder.threads)
        if owners == 1:
            return builder.add_nest(nest, reader.nodes)
        # A new buffer's rows stay with the threads that filled them. Others are dealt out in turn,
        # since the rows that are written most often tend to be neighbours.
        is_new = target.buffer.role == "temporary"
        share = sz.ceiling(target.sizes[0], owners) if is_new else None
        owned = _by_owners(nest, place[0], owners, share)
        step = nest_step(owned, builder.estimate, 4 * sz.product(sizes))
        return [builder.add(step, reader.nodes)]


def _is_better_across(builder: StepBuilder, along: Nest, across: Nest) -> bool:
    """Whether each lane should have a result of its own, so that none are folded together.

    In a table of all pairs of rows, such as their distances, one side can be transposed for that.
    """
    estimate = builder.estimate
    if estimate.at_most(along.lane_length, _SHORT_REDUCTION):
        return True
    can_pack = builder.has_vectors and is_worth_reshaping(across)
    if not (can_pack and is_packable(across, estimate)):
        return False
    return estimate.at_most(along.lane_length, _LONGEST_PACKED_REDUCTION)


def _write_order(write: Write, target: View) -> list[int]:
    """The target's order, in which the axes where places may repeat keep their own."""
    order, shift = target.dense_order, len(target.sizes) - len(write.sizes)
    if not write.ordered:
        return list(range(len(write.sizes))) if shift else order
    rest = [axis - shift for axis in order if axis - shift >= write.ordered]
    outside = len(list(itertools.takewhile(lambda axis: axis - shift >= write.ordered, order)))
    return [*rest[:outside], *range(write.ordered), *rest[outside:]]


def _by_owners(nest: Nest, row: Index, owners: Size, share: Size | None) -> Nest:
    """Each thread takes the rows that it owns, so repeated places are still written in order.

    It owns a run of `share` rows or, with None, one row in every `owners`.
    """
    owned = replace(nest, only_if=row.value)
    moved = owned.rewritten(axes={axis: Index.of(axis + 1) for axis in range(len(nest.sizes))})
    assert moved.only_if is not None
    row, thread = Index.of(moved.only_if), Index.of(0)
    if share is None:
        is_own = scalar("equal", row.divide(owners)[1].value, thread.value)
    else:
        is_own = (row - thread * share).below(share)
    return replace(
        moved,
        sizes=(owners, *nest.sizes),
        lane_axis=None if nest.lane_axis is None else nest.lane_axis + 1,
        only_if=is_own,
        free=1,
    )


def _satisfies(view: View, layout: Layout) -> bool:
    if layout.order is not None:
        return view.is_dense(layout.order)
    return all(
        view.strides[outer] == view.strides[inner] * view.sizes[inner]
        for run in layout.runs
        for outer, inner in itertools.pairwise(run)
    )
