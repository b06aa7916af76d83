"""Emit the kernel of a nest once, however many layers repeat that nest on other buffers."""

from __future__ import annotations

from collections.abc import Hashable

from kroton.backends.cpu.kernel import Kernel, KernelEmitter
from kroton.backends.cpu.machine import Vectors
from kroton.backends.cpu.nest_kernel import emit_nest
from kroton.kernel.expr import Access, Buffer, Expr, Index
from kroton.kernel.nest import Nest


def _structure(nest: Nest) -> tuple[Hashable, list[Buffer]]:
    """All that a nest is but for which buffers it uses, and those in order."""
    numbers: dict[Expr | None, int | None] = {e: n for n, e in enumerate(nest.expressions)}
    numbers[None] = None
    buffers: dict[Buffer, int] = {}

    def described(item: object) -> Hashable:
        if isinstance(item, Access):
            buffer = item.buffer
            number = buffers.setdefault(buffer, len(buffers))
            return number, buffer.dtype, buffer.role, buffer.elements, described(item.address)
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
    return (shape, *trap, *expressions, *stores), list(buffers)


class NestKernels:
    def __init__(self, vectors: Vectors) -> None:
        self._vectors = vectors
        self._emitted: dict[Hashable, tuple[Kernel, list[Buffer]]] = {}

    def get(self, nest: Nest, row_axes: int) -> Kernel:
        structure, buffers = _structure(nest)
        if (structure, row_axes) not in self._emitted:
            e = KernelEmitter()
            emit_nest(e, nest, row_axes, self._vectors)
            self._emitted[structure, row_axes] = e.finish(), buffers
        (text, arguments), originals = self._emitted[structure, row_axes]
        ours = dict(zip(originals, buffers, strict=True))
        return Kernel(text, [ours[a] if isinstance(a, Buffer) else a for a in arguments])
