"""A loop whose body is small, as one kernel that takes many steps."""

from __future__ import annotations

from kroton.compiler.plan.loop_fusion import buffers_of, can_fuse
from kroton.compiler.plan.steps import UNSPLIT, LoopStep, NestStep, Plan, Region, StripGroup
from kroton.core import sizes as sz
from kroton.core.frozen import FrozenGraph
from kroton.core.kernel.expr import Buffer
from kroton.core.scopes import Loop
from kroton.core.sizes import Atom, Size
from kroton.targets.cpu.emitter import Pointer, Value
from kroton.targets.cpu.kernel import Kernel, KernelEmitter
from kroton.targets.cpu.machine import Vectors
from kroton.targets.cpu.nest_kernel import emit_nest

_LARGEST_LOCAL = 64  # Elements of a buffer that is kept on the stack, and so perhaps in registers.
_WORK_BETWEEN_POLLS = 1 << 22


def fuse_if_small(graph: FrozenGraph, plan: Plan, loop: Loop) -> None:
    """Make the body one step, which takes as many of the loop's as fit between two polls."""
    stage = plan.stages[plan.loops[loop].first]
    steps = [step for region in stage.regions for step in region.steps]
    body = [step for step in steps if isinstance(step, NestStep)]
    if len(body) < len(steps) or any(region.rows != UNSPLIT for region in stage.regions):
        return
    if not can_fuse(graph, plan, loop, [step.nest for step in body]):
        return
    work = sum(step.work for step in body)
    stride = sz.maximum(_WORK_BETWEEN_POLLS // sz.maximum(work, 1), 1)
    until = plan.loops[loop].advanced = sz.minimum(loop.done.size + stride, loop.count)
    writes = list(dict.fromkeys(buffer for step in body for buffer in step.writes))
    fused = LoopStep(
        reads=list(dict.fromkeys(buffer for step in body for buffer in step.reads)),
        writes=writes,
        splits={},
        work=work * (until - loop.done.size),
        place=body[0].place,
        nodes=tuple(node for step in reversed(body) for node in step.nodes),
        loop=loop,
        body=body,
        until=until,
        inner={buffer for buffer in writes if plan.allocations[buffer].place.loop is loop},
    )
    stage.regions = [Region([fused], UNSPLIT, work=fused.work, groups=[StripGroup([fused], 1)])]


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


def loop_kernel(step: LoopStep, vectors: Vectors) -> Kernel:
    done, nests = step.loop.done, [inner.nest for inner in step.body]
    e = _LoopEmitter(done)
    kept = []
    for buffer in buffers_of(nests):
        count = buffer.elements
        if isinstance(count, int) and 0 < count <= _LARGEST_LOCAL:
            if buffer.role == "state":
                kept.append((e.buffer(buffer), buffer, e.constant(count)))
            if buffer.role == "state" or buffer in step.inner:
                e.locals[buffer] = e.array(
                    "uint8" if buffer.dtype == "bool" else buffer.dtype, count
                ).to(buffer.dtype)
    for home, buffer, elements in kept:
        e.locals[buffer].copy_from(home, elements)
    with e.loop(e.argument(done.size), e.argument(step.until)) as e.done:
        for nest in nests:
            emit_nest(e, nest, 0, vectors)
    for home, buffer, elements in kept:
        home.copy_from(e.locals[buffer], elements)
    return e.finish()
