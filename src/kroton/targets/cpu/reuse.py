"""Emit the kernel of a step once, however many layers repeat that step on other buffers."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable

from kroton.compiler.plan.steps import UNSPLIT, LoopStep, NestStep, Region, Step
from kroton.core.kernel.expr import Access, Buffer, Expr, Index
from kroton.core.kernel.nest import Nest
from kroton.targets.cpu.kernel import Kernel, KernelEmitter
from kroton.targets.cpu.loop_kernel import loop_kernel
from kroton.targets.cpu.machine import Vectors
from kroton.targets.cpu.nest_kernel import emit_nest
from kroton.targets.cpu.routine_step import RoutineStep

Structure = tuple[Hashable, list[Buffer]]  # All but which buffers are used, and those in order.
_FOR_THE_SCHEDULER = frozenset(field.name for field in dataclasses.fields(Step))


def _numbered(buffer: Buffer, buffers: dict[Buffer, int]) -> Hashable:
    number = buffers.setdefault(buffer, len(buffers))
    return number, buffer.dtype, buffer.role, buffer.elements, buffer.is_uncached


def _nest_structure(nest: Nest) -> Structure:
    numbers: dict[Expr | None, int | None] = {e: n for n, e in enumerate(nest.expressions)}
    numbers[None] = None
    buffers: dict[Buffer, int] = {}

    def described(item: object) -> Hashable:
        if isinstance(item, Access):
            return _numbered(item.buffer, buffers), described(item.address)
        if isinstance(item, Index):
            terms = ((t if isinstance(t, int) else (numbers[t],), n) for t, n in item.terms)
            return item.offset, *terms
        return item

    expressions = [
        (e.op, e.dtype, described(e.payload), *map(numbers.get, e.args)) for e in nest.expressions
    ]
    stores = [s._replace(access=described(s.access), value=numbers[s.value]) for s in nest.stores]  # type: ignore[arg-type]
    trap = [numbers[part] for part in nest.trap[:2]] if nest.trap else []
    shape = (nest.sizes, nest.reduced, nest.lane_axis, nest.ordered, numbers[nest.only_if])
    fetched = tuple(map(described, nest.fetched))
    return (shape, fetched, *trap, *expressions, *stores), list(buffers)


def _routine_structure(step: RoutineStep) -> Structure:
    buffers: dict[Buffer, int] = {}

    def described(item: object) -> Hashable:
        if isinstance(item, Buffer):
            return _numbered(item, buffers)
        if isinstance(item, RoutineStep):
            own = (f.name for f in dataclasses.fields(item) if f.name not in _FOR_THE_SCHEDULER)
            return type(item), *(described(getattr(item, name)) for name in own)
        return tuple(map(described, item)) if isinstance(item, tuple | list) else item

    return described(step), list(buffers)


class Kernels:
    def __init__(self, vectors: Vectors) -> None:
        self._vectors = vectors
        self._emitted: dict[Hashable, tuple[Kernel, list[Buffer]]] = {}

    def of(self, step: Step, region: Region) -> Kernel:
        if isinstance(step, LoopStep):
            return loop_kernel(step, region.tile, self._vectors, self._of_rows)
        if isinstance(step, RoutineStep):
            return self._of_rows(step, region.rows != UNSPLIT)
        return self._of_rows(step, step.splits[region.rows].axes)

    def _of_rows(self, step: Step, row_axes: int) -> Kernel:
        """With no axes of rows, the kernel does the whole step."""
        vectors = self._vectors
        if isinstance(step, RoutineStep):
            split, structure = bool(row_axes), _routine_structure(step)
            return self._reused(*structure, split, lambda: step.kernel(vectors, split))
        assert isinstance(step, NestStep)

        def emit() -> Kernel:
            e = KernelEmitter()
            emit_nest(e, step.nest, int(row_axes), vectors)
            return e.finish()

        return self._reused(*_nest_structure(step.nest), row_axes, emit)

    def _reused(
        self, structure: Hashable, buffers: list[Buffer], rows: int, emit: Callable[[], Kernel]
    ) -> Kernel:
        found = self._emitted.get((structure, rows))
        if found is None:
            found = self._emitted[structure, rows] = emit(), buffers
        (text, arguments), originals = found
        ours = dict(zip(originals, buffers, strict=True))
        return Kernel(text, [ours[a] if isinstance(a, Buffer) else a for a in arguments])
