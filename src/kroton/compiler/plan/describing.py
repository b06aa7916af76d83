"""What a step of a plan does and costs, in a user's terms."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable

from kroton.compiler.plan.loop_bodies import from_outside, repeated_steps
from kroton.compiler.plan.steps import LoopStep, NestStep, Region, Step
from kroton.core import sizes as sz
from kroton.core.dtypes import ALL_FLOATS
from kroton.core.kernel.expr import Buffer
from kroton.core.sizes import Size
from kroton.core.variable import Apply, Origin
from kroton.ops.elemwise import SCALARS, Elemwise
from kroton.ops.lowering import Map, Trapping

CONV_LABELS = {"result": "conv", "images": "conv image gradient", "filters": "conv filter gradient"}


def summarised(names: Iterable[str], most: int = 6) -> str:
    """Such as "2 multiply, exp"."""
    counts = Counter(names)
    shown = [name if n == 1 else f"{n} {name}" for name, n in list(counts.items())[:most]]
    return ", ".join(shown + ["..."] * (len(counts) > most))


def _computes(node: Apply) -> bool:
    return not isinstance(node.op, Map) or isinstance(node.op, Trapping) or node.op.cost > 0


def _name(node: Apply) -> str:
    return str(node.op) if isinstance(node.op, Elemwise) else type(node.op).__name__.lower()


def _names(step: Step) -> list[str]:
    return [step.label] if step.label else [_name(n) for n in reversed(step.nodes) if _computes(n)]


def describe(step: Step | Apply) -> str:
    """A node stands for the host step that runs it."""
    if isinstance(step, Apply):
        return f"{step.op} on the host"
    if isinstance(step, LoopStep):
        names = (name for inner in step.body.steps for name in _names(inner))
        return f"loop of {summarised(names) or 'copies'}"
    return summarised(_names(step)) or "copy"


def lines_of(step: Step | Apply) -> tuple[Origin, ...]:
    """Those that computed something or, if none did, those that made the views that it copies."""
    if isinstance(step, Apply):
        return (step.origin,)
    nodes = [*filter(_computes, step.nodes)] or step.nodes or [*filter(None, [step.subject])]
    return tuple(dict.fromkeys(node.origin for node in reversed(nodes) if node.origin.line))


def _repeated(step: LoopStep, measure: Callable[[Step], Size]) -> Size:
    """What only the kernel knows, such as the length of an inner loop, is guessed."""
    each = sum(measure(inner) * times for inner, times in repeated_steps(step.body))
    reached = step.until if step.reached is None else step.reached.size
    return from_outside(step.body)(each) * (reached - step.body.loop.done.size)


def flops(step: Step) -> Size:
    """A function such as `exp` counts as one operation."""
    if isinstance(step, LoopStep):
        return _repeated(step, flops)
    if not isinstance(step, NestStep):
        return step.flops
    nest = step.nest
    counted = [e for e in nest.expressions if e.op in SCALARS and e.axes]
    counted += [store.value for store in nest.stores if store.combiner or store.accumulate]
    return sum(e.dtype in ALL_FLOATS for e in counted) * sz.product(nest.sizes)


def moved_bytes(step: Step, region: Region) -> Size:
    if isinstance(step, LoopStep):
        return _repeated(step, lambda inner: moved_bytes(inner, region))

    def touched(buffer: Buffer) -> Size:
        if not isinstance(step, NestStep):
            return buffer.elements
        points = sz.product(step.nest.sizes)
        return points if buffer.role == "growing" else sz.minimum(buffer.elements, points)

    buffers = [buffer for buffer in (*step.reads, *step.writes) if buffer not in region.local]
    return sum(touched(buffer) * buffer.itemsize for buffer in buffers)
