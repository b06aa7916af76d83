"""A loop whose body is small, as one kernel that takes many steps."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from kroton.backends.cpu.emitter import Pointer, Value
from kroton.backends.cpu.kernel import Kernel, KernelEmitter
from kroton.backends.cpu.machine import Vectors
from kroton.backends.cpu.nest_kernel import emit_nest
from kroton.graph import sizes as sz
from kroton.graph.scopes import Loop
from kroton.graph.sizes import Atom, Size
from kroton.kernel.expr import Buffer
from kroton.kernel.nest import Nest

_LARGEST_LOCAL = 64  # Elements of a buffer that is kept on the stack, and so perhaps in registers.
_MOST_EXPRESSIONS = 600
_MOST_BUFFERS = 64


def _is_polynomial_in(symbol: Atom, size: Size) -> bool:
    atoms = (atom for monomial, _ in sz.terms_of(size) for atom in monomial)
    return all(atom is symbol or symbol not in atom.symbols for atom in atoms)


def _buffers(nests: Sequence[Nest]) -> list[Buffer]:
    loads = [load.payload.buffer for nest in nests for load in nest.loads]
    return list(dict.fromkeys([*loads, *(s.access.buffer for nest in nests for s in nest.stores)]))


def can_fuse(loop: Loop, nests: Sequence[Nest]) -> bool:
    """Whether a kernel can work out by itself all that changes from step to step."""
    indices = [index for nest in nests for index in nest.indices]
    sizes = [size for index in indices for size in (index.offset, *(n for _, n in index.terms))]
    return (
        all(nest.trap is None and loop.done not in sz.symbols_of(nest.sizes) for nest in nests)
        and all(_is_polynomial_in(loop.done, size) for size in sizes)
        and sum(len(nest.expressions) for nest in nests) <= _MOST_EXPRESSIONS
        and len(_buffers(nests)) <= _MOST_BUFFERS
    )


class _LoopEmitter(KernelEmitter):
    def __init__(self, done: Atom) -> None:
        super().__init__()
        self._symbol = done
        self.done: Value
        self.locals: dict[Buffer, Pointer] = {}

    def size(self, size: Size) -> Value:
        by_power: dict[int, Size] = {0: 0}
        for monomial, coefficient in sz.terms_of(size):
            factor = sz.product(atom.size for atom in monomial if atom is not self._symbol)
            power = monomial.count(self._symbol)
            by_power[power] = by_power.get(power, 0) + coefficient * factor
        total = super().size(by_power[max(by_power)])
        for power in reversed(range(max(by_power))):
            total = total * self.done + super().size(by_power.get(power, 0))
        return total

    def buffer(self, buffer: Buffer) -> Pointer:
        return self.locals.get(buffer) or super().buffer(buffer)


def loop_kernel(
    loop: Loop, nests: Sequence[Nest], inner: Collection[Buffer], until: Size, vectors: Vectors
) -> Kernel:
    """Take the steps from `loop.done` to `until`. The `inner` buffers last for one step only."""
    e = _LoopEmitter(loop.done)
    kept = []
    for buffer in _buffers(nests):
        count = buffer.elements
        if isinstance(count, int) and 0 < count <= _LARGEST_LOCAL:
            if buffer.role == "state":
                kept.append((e.buffer(buffer), buffer, e.constant(count)))
            if buffer.role == "state" or buffer in inner:
                e.locals[buffer] = e.array(
                    "uint8" if buffer.dtype == "bool" else buffer.dtype, count
                ).to(buffer.dtype)
    for home, buffer, elements in kept:
        e.locals[buffer].copy_from(home, elements)
    with e.loop(e.argument(loop.done.size), e.argument(until)) as e.done:
        for nest in nests:
            emit_nest(e, nest, 0, vectors)
    for home, buffer, elements in kept:
        home.copy_from(e.locals[buffer], elements)
    return e.finish()
