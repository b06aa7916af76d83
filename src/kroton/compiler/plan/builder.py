"""Add steps and buffers to a plan. This is all of the planner that a back end sees.

A builder never moves. It stands at one place and works for one value of the graph, and gives
another builder for work that belongs elsewhere:

    weights = builder.preparing(w, view)      # Before the loop, or kept from call to call.
    packed = weights.allocate(...);  weights.add(PackStep(...))
    builder.add(MatMulStep(...))
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from kroton.compiler.estimate import Estimate
from kroton.compiler.plan.layouts import Order
from kroton.compiler.plan.packing import strided_rereads
from kroton.compiler.plan.reasons import Reason
from kroton.compiler.plan.splits import nest_step
from kroton.compiler.plan.steps import (
    Allocation,
    Packing,
    Place,
    Plan,
    Prepacked,
    Step,
    View,
    gap_after,
)
from kroton.compiler.plan.unrolling import by_phases, is_worth_reshaping, without_short_axes
from kroton.core import sizes as sz
from kroton.core.dtypes import TABLE
from kroton.core.kernel.combiners import Combiner
from kroton.core.kernel.expr import Access, Buffer, Expr, Index, Role, literal
from kroton.core.kernel.nest import Nest, Store
from kroton.core.panels import Panels
from kroton.core.scopes import TOP, Loop
from kroton.core.sizes import Size
from kroton.core.variable import Apply, Constant, Variable
from kroton.ops.lowering import At, Layout

_PARTIAL_ALIGNMENT = 16  # Elements; keeps two threads' partial results off one cache line.
_SMALLEST_PACKING = 64 << 10  # Bytes. Looking for less at each call is not worth the memory saved.


def loops_over(sizes: Sequence[Size], order: Sequence[int]) -> tuple[list[int], At]:
    """The axes that need a loop, outermost first, and the index that those loops make."""
    looped = [axis for axis in order if sizes[axis] != 1]
    at = [Index.of(looped.index(a)) if a in looped else Index() for a in range(len(sizes))]
    return looped, at


def innermost(looped: Sequence[int]) -> int | None:
    return len(looped) - 1 if looped else None


@dataclass
class Draft:
    """What the builders of one plan share. They enter their buffers in `plan`."""

    plan: Plan
    threads: int
    has_vectors: bool
    estimate: Estimate
    places: Mapping[Variable, Place]
    orders: Mapping[Variable, Order]
    steps: list[Step] = field(default_factory=list)
    prepared: dict[Hashable, View] = field(default_factory=dict)
    # Copies of parts of each buffer, since it was last written.
    packed: dict[Buffer, dict[tuple[View, Place], View]] = field(default_factory=dict)

    def builder(self, subject: Variable, place: Place | None = None) -> StepBuilder:
        return StepBuilder(self, subject, place or self.places[subject])


@dataclass(frozen=True)
class StepBuilder:
    _draft: Draft
    subject: Variable  # What its steps are made for.
    place: Place
    _keeps: bool = False  # Whether its buffers last from call to call.

    @property
    def threads(self) -> int:
        return self._draft.threads

    @property
    def has_vectors(self) -> bool:
        return self._draft.has_vectors

    @property
    def estimate(self) -> Estimate:
        return self._draft.estimate

    @property
    def prepacked(self) -> Prepacked:
        return self._draft.plan.prepacked

    @property
    def prepared(self) -> dict[Hashable, View]:
        """Work that several values may share, by any key. A copy's is its value and its layout."""
        return self._draft.prepared

    def loop_of(self, x: Variable) -> Loop | None:
        return self._draft.places[x].loop

    def order_of(self, x: Variable) -> Order:
        return self._draft.orders[x]

    def at(self, place: Place) -> StepBuilder:
        return self._draft.builder(self.subject, place)

    def beside(self, x: Variable) -> StepBuilder:
        """For steps where `x` is computed, which may be outside the current loop."""
        return self.at(self._draft.places[x])

    def keeping(self, *, optional: bool = False) -> StepBuilder:
        """For steps whose work lasts from call to call, for as long as no weight changes.

        `optional` work waits for a call that finds the weights unchanged.
        """
        prepacked = self.prepacked
        due = prepacked.unchanged * prepacked.unsettled.size if optional else prepacked.changed.size
        return replace(self, place=Place(predicate=due), _keeps=True)

    def can_keep(self, x: Variable, view: View) -> bool:
        known = all(isinstance(n, int) for n in (*view.sizes, *view.strides, view.offset))
        read_only = view.buffer in self.prepacked.read_only or view.buffer.role == "lasting"
        return known and read_only and self._draft.places[x].scope == TOP

    def preparing(self, x: Variable, view: View, *, optional: bool = False) -> StepBuilder:
        """For steps that read only `view`, where `x` lies. Their work is kept if it can be."""
        if not self.can_keep(x, view):
            return self.beside(x)
        if view.buffer in self.prepacked.read_only:
            self.prepacked.watched[self.prepacked.read_only[view.buffer]] = None
        return self.keeping(optional=optional)

    def permuting(
        self,
        x: Variable,
        view: View,
        room: Size,
        reason: Reason,
        width: Size,
        *,
        optional: bool = False,
    ) -> tuple[StepBuilder, View, Buffer]:
        """As `preparing`, for steps that only copy `view` into `Panels` of this width.

        It also gives the view that they are to read, and a buffer with `room` elements to write.
        """
        early, prepacked = self.preparing(x, view, optional=optional), self.prepacked
        if not (early._keeps and self._is_whole_weight(view)):
            return early, view, early.allocate(x.dtype, [room], reason, x).buffer
        shared, missing = prepacked.read_only[view.buffer], sz.new_symbol()
        place = Place(predicate=missing.size * (prepacked.unchanged if optional else 1))
        source, packed = replace(view.buffer), Buffer(x.dtype, room, "lasting")
        known: tuple[Any, ...] = shared.sizes, view.sizes, view.strides, width
        prepacked.packings[packed] = Packing(
            shared, Panels(*known), source, missing, place.predicate
        )
        self._draft.plan.symbol_stages[missing] = 0
        self._draft.plan.allocations[packed] = Allocation(place, reason, x)
        return self.at(place), view._replace(buffer=source), packed

    def _is_whole_weight(self, view: View) -> bool:
        """Whether it has each element of a large shared variable on the CPU exactly once."""
        buffer, owner = view.buffer, self.prepacked.read_only.get(view.buffer)
        if owner is None or isinstance(owner, Constant) or not self.has_vectors:
            return False
        return (
            buffer.dtype in ("float32", "float64")
            and isinstance(buffer.elements, int)
            and buffer.elements * buffer.itemsize >= _SMALLEST_PACKING
            and view.is_whole
            and view.is_dense(view.dense_order)
        )

    def allocate(
        self,
        dtype: str,
        sizes: Sequence[Size],
        reason: Reason,
        value: Variable | None = None,
        order: Order | None = None,
        *,
        role: Role = "temporary",
    ) -> View:
        buffer = Buffer(dtype, sz.product(sizes), "lasting" if self._keeps else role)
        self._draft.plan.allocations[buffer] = Allocation(self.place, reason, value)
        if self._keeps:
            self.prepacked.buffers.append(buffer)
        return View.dense(buffer, sizes, order)

    def allocate_for(
        self, x: Variable, reason: Reason, order: Order | None = None, *, role: Role = "temporary"
    ) -> View:
        return self.allocate(x.dtype, x.sizes, reason, x, order, role=role)

    def partial(self, dtype: str, sizes: Sequence[Size], order: Order | None = None) -> View:
        """Room for one result for each partition of the step that writes it."""
        elements = sz.ceiling(sz.product(sizes), _PARTIAL_ALIGNMENT) * _PARTIAL_ALIGNMENT
        if self.has_vectors:
            itemsize = TABLE[dtype].itemsize
            elements += gap_after(elements * itemsize) // itemsize
        room = self.allocate(dtype, [elements], Reason.PARTIAL, self.subject, role="partial")
        self._draft.plan.partials[room.buffer] = sz.new_symbol()
        return View.dense(room.buffer, sizes, order)

    def add(self, step: Step, nodes: Iterable[Apply] | None = None) -> Step:
        """`nodes` are those that the step computes, if not just the subject's."""
        step.place, step.subject = self.place, self.subject.owner
        step.nodes = tuple(filter(None, [step.subject]) if nodes is None else nodes)
        self._draft.steps.append(step)
        for buffer in step.writes:
            self._draft.packed.pop(buffer, None)
        return step

    def add_nest(self, nest: Nest, nodes: Iterable[Apply] | None = None) -> list[Step]:
        """Add a nest in the form that suits the target's lanes. Gives the steps of its stores."""
        if not (self.has_vectors and is_worth_reshaping(nest)):
            return [self.add(nest_step(nest, self.estimate), nodes)]
        steps = []
        for part in by_phases(without_short_axes(nest, self.estimate)):
            rereads = list(strided_rereads(part, self.estimate))
            packed = {access: self._pack(view).at(at).load() for access, view, at in rereads}
            step = nest_step(part.rewritten(values=packed) if packed else part, self.estimate)
            steps.append(self.add(step, nodes))
        return steps

    def _pack(self, view: View) -> View:
        copies = self._draft.packed.setdefault(view.buffer, {})
        if (view, self.place) not in copies:
            copy = self.allocate(view.buffer.dtype, view.sizes, Reason.PACKED)
            self.copy(view, copy)
            copies[view, self.place] = copy
        return copies[view, self.place]

    def storing(self, element: Callable[[At], Expr], target: View) -> Nest:
        """The nest that stores `element` of each index in a dense target."""

        def nest_in(order: Sequence[int]) -> Nest:
            looped, at = loops_over(target.sizes, order)
            sizes = tuple(target.sizes[axis] for axis in looped)
            return Nest(sizes, (Store(target.at(at), element(at)),), lane_axis=innermost(looped))

        order, _ = loops_over(target.sizes, target.dense_order)
        nest = nest_in(order)
        cross = nest.cross_axis
        if cross is None:
            return nest
        # Threads can share only the axes outside a transpose.
        if not self.estimate.at_most(sz.product(nest.sizes[:cross]), 4 * self.threads - 1):
            return nest
        order.insert(-1, order.pop(cross))
        return nest_in(order)

    def copy(self, source: View, target: View) -> list[Step]:
        return self.add_nest(self.storing(lambda at: source.at(at).load(), target), nodes=())

    def clear(self, target: View) -> None:
        self.add_nest(self.storing(lambda _: literal(0, target.buffer.dtype), target), nodes=())

    def arranged(self, x: Variable, view: View, order: Order) -> View:
        """`x`, which lies in `view`, with its axes in this order."""
        key = x, Layout(order)
        if key not in self.prepared:
            arranged = view
            if not view.is_dense(order):
                turned = view.transposed(order)
                builder, source, buffer = self.permuting(
                    x, turned, sz.product(x.sizes), Reason.LAYOUT, turned.sizes[-1]
                )
                arranged = View.dense(buffer, x.sizes, order)
                builder.copy(view._replace(buffer=source.buffer), arranged)
            self.prepared[key] = arranged
        return self.prepared[key]

    def combine(
        self, partial: View, order: Sequence[int], combiner: Combiner, target: View
    ) -> None:
        looped, at = loops_over(target.sizes, order)
        buffer, address = partial.at(at)
        term = Access(buffer, address + Index.of(len(looped)) * buffer.elements).load()
        sizes = (*(target.sizes[axis] for axis in looped), self._draft.plan.partials[buffer].size)
        store = Store(target.at(at), term, combiner)
        nest = Nest(sizes, (store,), 1 << len(looped), innermost(looped))
        points = sz.product(target.sizes) * self.threads
        self.add(nest_step(nest, self.estimate, points), nodes=()).label = "combine partials"
