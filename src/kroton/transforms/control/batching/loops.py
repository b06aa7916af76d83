"""A batch of loops is one loop over batched states.

Takes a loop and its operands, some of them mapped. Gives one loop that runs until the last example
is done, in which the others' states rest.

    for t < n[b]: h[b] = f(h[b])    ->    for t < max(n): h = where(t < n, f(h), h)
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from kroton.core.op import Extent
from kroton.core.sizes import UNKNOWN
from kroton.core.variable import Apply, Variable, constant, new_tensor
from kroton.ops.broadcast import filled_like
from kroton.ops.functions import where
from kroton.ops.gather import Require
from kroton.ops.reduce import Logical
from kroton.ops.views import moved, spread
from kroton.transforms.control.batching.graphs import (
    Batcher,
    as_operand,
    batch_within,
    root_for,
    size_among,
    without_rule,
)
from kroton.transforms.control.batching.operands import (
    NeedsLoop,
    Operand,
    batched_like,
    largest,
    with_stand_ins,
)
from kroton.transforms.control.body import Body
from kroton.transforms.control.replay import is_tensor
from kroton.transforms.control.scan_op import Scan


class _Progress:
    """The roots of a body that say which examples take the current step, if not all do."""

    def __init__(self) -> None:
        self.position, self.lengths = new_tensor("int64", ()), new_tensor("int64", [UNKNOWN])
        self.stopped, self.steps = new_tensor("bool", [UNKNOWN]), new_tensor("int64", [UNKNOWN])
        self.active = ~self.stopped & (self.position < self.lengths)

    def seen(self, root: Operand, example: Variable) -> Operand:
        if not root.mapped:
            return root
        return Operand(batched_like(with_stand_ins(root.value, self.active), example), True)

    def extended(self, body: Body, carried: Sequence[bool], reverse: bool) -> Body:
        """`body` with states that rest while their example does.

        Each has a mapped form, and these come first. Then come the states that all the examples
        which still run have in common, and three counters.
        """
        states, shared = [], []
        for old, new, mapped in zip(body.carries, body.nexts, carried, strict=True):
            if not mapped:
                shared.append((old, new))
                old, new = root_for(old, True).value, Operand(new, False).lifted
            states.append((old, where(spread(self.active, new.ndim), new, old)))
        following, stopped, stop = self.position + (-1 if reverse else 1), self.stopped, None
        if body.stop is not None:
            stopped = stopped | (self.active & body.stop)
            stop = Logical((0,), "all")(stopped | (following >= self.lengths))
        states += [*shared, (self.position, following), (self.stopped, stopped)]
        carries, nexts = zip(*states, (self.steps, self.steps + self.active), strict=True)
        return Body(list(carries), body.rows, [*body.consts, self.lengths], list(nexts), stop)


class _BatchedLoop:
    """The body and the operands that all the twins of a loop share."""

    body: Body
    ys: dict[Variable, Operand]

    def __init__(
        self, op: Scan, ys: list[Variable], operands: Sequence[Operand], size: Extent
    ) -> None:
        n, inits, xs, consts = op.split_inputs(operands)
        if any(x.padded for x in (*inits, *consts)):
            raise NeedsLoop
        self.progress = _Progress() if n.mapped else None
        self.carried = [x.mapped or (n.mapped and op.reverse) for x in inits]
        others = [x.mapped for x in (*xs, *consts)]
        while not self._settles(op, ys, others):  # Flags only rise, so this comes to an end.
            pass
        pairs = zip(inits, self.carried, strict=True)
        firsts = [x.stretched(size) if mapped else x.value for x, mapped in pairs]
        rest = [moved(x.value, 0, 1) if x.mapped else x.value for x in xs]
        rest += [x.value for x in consts]
        self.inputs = [n.value, *firsts, *rest]
        if self.progress:
            self.body = self.progress.extended(self.body, self.carried, op.reverse)
            shared = [x for x, mapped in zip(firsts, self.carried, strict=True) if not mapped]
            firsts, lengths = [*(x.stretched(size) for x in inits), *shared], n.stretched(size)
            valid = Logical((0,), "all")(lengths >= 0)
            most = Require("a loop cannot take fewer than 0 steps")(largest(lengths), valid)
            position = most - 1 if op.reverse else constant(0, "int64")
            counters = position, filled_like(lengths, 0, "bool"), filled_like(lengths, 0)
            self.inputs = [most, *firsts, *counters, *rest, lengths]

    def _settles(self, op: Scan, ys: list[Variable], others: list[bool]) -> bool:
        """Batch the body, and say whether a step leaves the same states mapped as it found."""
        body, count, progress = op.body, len(self.carried), self.progress
        flags = zip(body.carries, self.carried, strict=True)
        opaque = any((mapped or progress) and not is_tensor(x) for x, mapped in flags)
        if opaque or (progress and op.truncate is not None):
            raise NeedsLoop
        old = [*body.carries, *body.rows, *body.consts]
        roots = list(map(root_for, old, [*self.carried, *others]))
        seen = list(map(progress.seen, roots, old)) if progress else roots
        size = size_among([*roots, *([Operand(progress.lengths, True)] if progress else [])])
        given = {x: new for x, new in zip(old, seen, strict=True) if new.mapped}
        stop = [] if body.stop is None else [body.stop]
        results = batch_within([*body.nexts, *ys, *stop], given, size)
        if stop and results[-1].mapped and not progress:
            self.progress = _Progress()
            return False
        carried = [mapped or x.mapped for mapped, x in zip(self.carried, results, strict=False)]
        if carried != self.carried:
            self.carried = carried
            return False
        _, carries, rows, consts = op.split_inputs([None, *(x.value for x in roots)])
        nexts = [
            x.stretched(size) if m else x.value for x, m in zip(results, carried, strict=False)
        ]
        self.body = Body(carries, rows, consts, nexts, results[-1].value if stop else None)  # type: ignore[arg-type]
        self.ys = dict(zip(ys, results[count:], strict=False))
        return True


@without_rule.register
def _scan(op: Scan, batcher: Batcher, node: Apply, operands: list[Operand]) -> list[Operand]:
    if not any(x.mapped for x in operands):
        raise NeedsLoop
    key = (op.body, op.reverse, op.truncate, *operands)
    if key not in batcher.memo:
        twins = [other.op for other in batcher.nodes if getattr(other.op, "body", None) is op.body]
        ys = list(dict.fromkeys(y for twin in twins for y in twin.ys))
        batcher.memo[key] = _BatchedLoop(op, ys, operands, batcher.size)
    loop: _BatchedLoop = batcher.memo[key]
    rows = [loop.ys[y] for y in op.ys]
    batched = replace(op, body=loop.body, ys=[row.value for row in rows])
    finals, stacks, steps = batched.run(*loop.inputs)
    stacks = [moved(x, 0, 1) if row.mapped else x for x, row in zip(stacks, rows, strict=True)]
    old = op.split_outputs(node.outputs)
    if loop.progress:
        finals, steps = finals[: len(old.finals)], finals[-1]
    padded = loop.progress is not None
    return [
        *map(as_operand, finals, old.finals),
        *(x._replace(padded=padded) for x in map(as_operand, stacks, old.stacks)),
        as_operand(steps, old.steps),
    ]
