"""A loop nest: statements over a box of axes, with nothing said of how a target runs it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from kroton.core.constraints import TrapFailure
from kroton.core.kernel.combiners import Combiner
from kroton.core.kernel.expr import Access, Buffer, Expr, Index, quotient
from kroton.core.sizes import Size, product
from kroton.core.traversal import postorder

SHORT_AXIS = 8  # The longest that is better unrolled than given the lanes of a vector.


class Store(NamedTuple):
    """Write `value` at every point of the nest, or once for each point of its kept axes."""

    access: Access
    value: Expr
    combiner: Combiner | None = None  # Combine over the reduced axes with this function.
    accumulate: str | None = None  # Combine it with what is there, by this function.
    start: Expr | None = None  # `value` uses a carry along the reduced axis, which starts so.
    in_runs: bool = False  # `value` widens a term, and a few terms may be added before that.

    @property
    def is_plain(self) -> bool:
        return self.combiner is None and not self.accumulate and self.start is None


class Trap(NamedTuple):
    """Stop the call where `condition` holds, and word the failure with `reported`."""

    condition: Expr
    reported: Expr
    failure: TrapFailure


@dataclass(frozen=True, eq=False)
class Nest:
    """Axes are numbered from outermost to innermost in memory. Sets of axes are bit masks."""

    sizes: tuple[Size, ...]
    stores: tuple[Store, ...]
    reduced: int = 0
    lane_axis: int | None = None  # The axis best run in parallel lanes, if any may be.
    trap: Trap | None = None
    only_if: Expr | None = None  # Points where this is false are skipped.
    ordered: bool = False  # Stores may repeat a place, so the other axes must run in order,
    free: int = 0  # but for this many leading ones.
    fetched: tuple[Access, ...] = ()  # Wanted soon. They may lie outside their buffers.

    @functools.cached_property
    def expressions(self) -> list[Expr]:
        """Every expression, after those that it is made of."""
        roots = [self.only_if] if self.only_if else []
        roots += self.trap[:2] if self.trap else []
        for store in self.stores:
            roots += [store.value, *store.access.address.computed]
        return postorder(roots, lambda expr: expr.children)

    @functools.cached_property
    def loads(self) -> list[Expr]:
        return [expr for expr in self.expressions if expr.op == "load"]

    @property
    def accesses(self) -> list[Access]:
        return [*(load.payload for load in self.loads), *(store.access for store in self.stores)]

    @functools.cached_property
    def indices(self) -> list[Index]:
        found = [expr.index for expr in self.expressions if expr.index]
        return list(dict.fromkeys([*found, *(store.access.address for store in self.stores)]))

    @property
    def is_idempotent(self) -> bool:
        """Whether a point of its kept axes may be run twice."""
        read = {load.payload.buffer for load in self.loads}
        return not any(
            store.accumulate or store.access.buffer in read or store.access.buffer.role == "partial"
            for store in self.stores
        )

    def is_reduced(self, axis: int) -> bool:
        return bool(self.reduced >> axis & 1)

    @functools.cached_property
    def joins_next(self) -> list[bool]:
        """For each axis, whether it and the next can be walked as one."""
        return [
            self.is_reduced(axis) == self.is_reduced(axis + 1)
            and axis != self.lane_axis
            and not self.ordered
            and all(i.stride(axis) == i.stride(axis + 1) * size for i in self.indices)
            for axis, size in enumerate(self.sizes[1:])
        ]

    @property
    def lane_length(self) -> Size:
        """The points of the lane axis, and of the axes that are walked as one with it."""
        if self.lane_axis is None:
            return 1
        first = self.lane_axis
        while first and self.joins_next[first - 1]:
            first -= 1
        return product(self.sizes[first : self.lane_axis + 1])

    def runs_across(self, address: Index, axis: int) -> bool:
        """Whether an access is contiguous along `axis`, and strided along the lane axis."""
        if self.lane_axis is None or address.stride(axis) != 1:
            return False
        inner = 1 << axis | 1 << self.lane_axis | self.reduced
        if any(term.axes & inner for term in address.computed) or address.axes & self.reduced:
            return False
        return address.stride(self.lane_axis) not in (0, 1)

    @functools.cached_property
    def cross_axis(self) -> int | None:
        """A kept axis along which an access is contiguous instead of the lanes: a transpose."""
        if self.ordered or self.lane_axis is None or self.is_reduced(self.lane_axis):
            return None
        if any(store.start for store in self.stores):
            return None
        accesses = [load.payload for load in self.loads if not load.args]
        accesses += [store.access for store in self.stores]
        axes = (axis for axis in range(len(self.sizes)) if not self.is_reduced(axis))
        return next((a for a in axes for _, at in accesses if self.runs_across(at, a)), None)

    def rewritten(
        self,
        *,
        axes: Mapping[int, Index] | None = None,
        buffers: Mapping[Buffer, Buffer] | None = None,
        addresses: Mapping[Access, Index] | None = None,
        values: Mapping[Access, Expr] | None = None,
        rule: Callable[[Expr], Expr] | None = None,
    ) -> Nest:
        """The nest with indices for its axes, other buffers or addresses, or values for loads.

        `rule` replaces each expression, once its operands have been replaced.
        """
        new: dict[Expr, Expr] = {}

        def term(old: int | Expr) -> Index:
            if isinstance(old, Expr):
                return Index.of(new[old])
            return axes[old] if axes else Index.of(old)

        def index(old: Index) -> Index:
            if not (axes or old.computed):
                return old
            return sum((term(t) * n for t, n in old.terms), Index(offset=old.offset))

        def access(old: Access) -> Access:
            address = (addresses or {}).get(old, old.address)
            return Access((buffers or {}).get(old.buffer, old.buffer), index(address))

        for expr in self.expressions:
            if values and expr.op == "load" and expr.payload in values:
                new[expr] = values[expr.payload]
            elif axes and expr.op == "quotient":
                new[expr] = quotient(*(Index.of(new[arg]) for arg in expr.args)).value
            elif expr.index is None and all(new[arg] is arg for arg in expr.args):
                new[expr] = expr
            else:
                payload = expr.payload
                if expr.index:
                    payload = access(payload) if expr.op == "load" else index(payload)
                new[expr] = Expr(expr.op, expr.dtype, tuple(new[a] for a in expr.args), payload)
            if rule:
                new[expr] = rule(new[expr])
        trap = self.trap
        return replace(
            self,
            stores=tuple(
                s._replace(access=access(s.access), value=new[s.value]) for s in self.stores
            ),
            trap=trap and Trap(new[trap.condition], new[trap.reported], trap.failure),
            only_if=self.only_if and new[self.only_if],
            fetched=tuple(map(access, self.fetched)),
        )

    def followed_by(self, other: Nest) -> Nest:
        """One nest for two with the same axes, that meet only at the same points."""
        written = {store.access: store.value for store in self.stores if store.is_plain}
        stores = self.stores + other.rewritten(values=written).stores
        return replace(self, stores=stores, reduced=self.reduced | other.reduced)
