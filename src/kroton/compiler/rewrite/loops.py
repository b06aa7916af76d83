"""The rewrites of loops. They act as the builder makes a body's nodes and the loop's results.

Each takes a node or a result of an open loop, and gives one that does less at each step. A product
of a sequence's row moves before the loop, a sum of products moves after it, and a backward loop
reads what the forward loop computed.

    for t: h = tanh(xs[t] @ w + h)    ->    p = xs @ w; for t: h = tanh(p[t] + h)

Hoisting needs no rule, and nor does dropping what is dead: see `core/scopes.py`.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any, Protocol

from kroton.compiler.estimate import Estimate
from kroton.compiler.rewrite.frozen_ops import (
    broadcast,
    like,
    long_axes,
    reshaped,
    size_variable,
    with_sizes,
)
from kroton.core.dtypes import ALL_FLOATS
from kroton.core.op import size_of
from kroton.core.patterns import uniform_value
from kroton.core.scopes import Carry, Current, Entry, Exit, Final, Loop, Scope, Stack
from kroton.core.sizes import Size, product
from kroton.core.traversal import postorder
from kroton.core.types import TensorType
from kroton.core.variable import Variable, constant, new_tensor
from kroton.ops.branch import IfElse
from kroton.ops.broadcast import Sum
from kroton.ops.contraction import Contraction, MatMul, transposed
from kroton.ops.functions import add, multiply
from kroton.ops.loop import Row
from kroton.ops.promotion import cast
from kroton.ops.slicing import INDEX, Slice, spans
from kroton.ops.views import shuffle
from kroton.transforms.control.batching.operands import Operand

_MOST_TERMS = 64
_LARGEST_TOTALS = 1 << 18  # Elements, over all the examples.


class Builder(Protocol):
    """What loops need of the builder that holds them."""

    estimate: Estimate

    def scope(self, x: Variable) -> Scope: ...
    def loop_of(self, sizes: Iterable[Size]) -> Loop | None: ...
    def predicated_as(self, scope: Loop | Scope) -> AbstractContextManager[None]: ...
    def find(self, op: Any, inputs: Sequence[Variable | None]) -> Any: ...
    def apply(self, op: Any, inputs: Sequence[Variable]) -> list[Variable]: ...
    def add(
        self, op: Any, inputs: Sequence[Variable], outputs: Sequence[Variable], scope: Scope
    ) -> list[Variable]: ...


class LoopRewriter:
    def __init__(self, builder: Builder, rewrite: bool) -> None:
        self._builder, self._rewrite = builder, rewrite
        self._from_rows: set[Variable] = set()  # They depend on their loop only through its rows.
        self._batchable: set[Variable] = set()  # Those of them that have a form for all steps.
        self._batched: dict[Variable, Variable] = {}

    def entry(self, loop: Loop) -> Variable:
        marker = new_tensor("int64", ())
        return self._builder.add(Entry(loop), [], [marker], Scope(loop, loop.predicate))[0]

    def exit(self, loop: Loop) -> Variable:
        marker = new_tensor("int64", ())
        return self._builder.add(Exit(loop), [], [marker], Scope(loop.parent, loop.predicate))[0]

    def current(self, loop: Loop, number: int, init: Variable) -> Variable:
        inputs, scope = [self.entry(loop), init], Scope(loop, loop.predicate)
        return self._builder.add(Current(loop, number), inputs, [like(init, init.sizes)], scope)[0]

    def _leaving(self, op: Final | Stack, x: Variable, sizes: list[Size]) -> Variable:
        loop = op.loop
        scope = Scope(loop.parent, loop.predicate)
        return self._builder.add(op, [self.exit(loop), x], [like(x, sizes)], scope)[0]

    def _inside(self, loop: Loop, x: Variable) -> bool:
        return self._builder.scope(x).loop is loop

    def _runs_every_step(self, loop: Loop, x: Variable) -> bool:
        """Whether `x` is computed at every step, always with the same sizes."""
        if not self._inside(loop, x):
            return True
        always = self._builder.scope(x).predicate == loop.predicate
        return always and self._builder.loop_of(x.sizes) is not loop

    def stack(self, loop: Loop, y: Variable) -> Variable:
        known = y in self._batchable if self._inside(loop, y) else not loop.settled
        if known and not loop.stops:
            return broadcast(self._all_steps(loop, y), [loop.count, *y.sizes])
        sizes = [loop.settled[size].size if size in loop.settled else size for size in y.sizes]
        return self._leaving(Stack(loop), y, [loop.steps, *sizes])

    def final(self, loop: Loop, number: int) -> Variable:
        carry = loop.carries[number]
        is_tensor = isinstance(carry.init.type, TensorType)
        summed = self._summed_afterwards(loop, carry) if self._rewrite and is_tensor else None
        return self._final(loop, carry.current) if summed is None else summed

    def _final(self, loop: Loop, current: Variable) -> Variable:
        return self._leaving(Final(loop), current, list(current.sizes))

    def _new_carry(self, loop: Loop, init: Variable) -> Variable:
        """Its next value must be set before another is made."""
        return self.current(loop, len(loop.carries), init)

    def improved(self, out: Variable) -> Variable | None:
        """Note what a new node depends on, and give something better for it if there is."""
        if not self._rewrite:
            return None
        if isinstance(op := out.producer, Slice) and op.cuts[:1] == (INDEX,):
            rows, index, *bounds = out.operands
            find = self._last_row_unless_skipped if rows.producer == IfElse() else self._last_row
            if (row := find(rows, size_of(index))) is not None:
                return Slice(op.cuts[1:])(row, *bounds)
        loop = self._builder.scope(out).loop
        if loop is None or not self._runs_every_step(loop, out):
            return None
        varying = [x for x in out.operands if self._inside(loop, x)]
        if isinstance(out.producer, Row):
            if size_of(out.operands[1]) == loop.position and not self._inside(
                loop, out.operands[0]
            ):
                self._from_rows.add(out)
                self._batchable.add(out)
        elif varying and self._from_rows.issuperset(varying):
            self._from_rows.add(out)
            costly = out.producer.is_costly or isinstance(out.producer, Contraction)
            saved = self._saved(loop, out) if costly else None
            if saved is not None:
                return self._row(loop, saved)
            if self._batchable.issuperset(varying) and self._can_batch(loop, out):
                self._batchable.add(out)
                if isinstance(out.producer, MatMul) and not loop.stops:
                    return self._row(loop, self._all_steps(loop, out))
        return None

    def _row(self, loop: Loop, xs: Variable) -> Variable:
        return Row()(xs, size_variable(loop.position), size_variable(loop.count))

    def _last_row_unless_skipped(self, choice: Variable, index: Size) -> Variable | None:
        """A loop whose hoisted work can fail is one side of a branch, and a blank the other."""
        stack, blank, runs = choice.operands
        value = uniform_value(blank) if stack.sizes[1:] == blank.sizes[1:] else None
        if value is None or (row := self._last_row(stack, index)) is None:
            return None
        return self._builder.apply(IfElse(), [row, broadcast(constant(value), row.sizes), runs])[0]

    def _last_row(self, stack: Variable, index: Size) -> Variable | None:
        """`ys[-1]` is a carry's final value. That a step ran is checked as for any index."""
        if not isinstance(stack.producer, Stack):
            return None
        loop, y = stack.producer.loop, stack.operands[1]
        lasts = (0,) if loop.reverse else (-1, loop.steps - 1)
        if index not in lasts or not self._runs_every_step(loop, y):
            return None
        current = next((carry.current for carry in loop.carries if carry.next is y), None)
        if current is None:
            with self._builder.predicated_as(loop):
                init = broadcast(constant(0, y.dtype), y.sizes)
            current = self._new_carry(loop, init)
            loop.carries.append(Carry(init, current, y))
        return self._final(loop, current)

    def _can_batch(self, loop: Loop, x: Variable) -> bool:
        op, varying = x.producer, [self._inside(loop, y) for y in x.operands]
        return op is not None and op.batches_steps(varying, *x.operands)

    def _all_steps(self, loop: Loop, x: Variable) -> Variable:
        """`x` for every step at once, along a new first axis that may broadcast.

        The steps are the examples of a batch, so this takes the rules that `vmap` does.
        """

        def operand(y: Variable) -> Operand:
            return Operand(self._batched[y], True) if self._inside(loop, y) else Operand(y, False)

        def pending(y: Variable) -> list[Variable]:
            done = y in self._batched or isinstance(y.producer, Row)
            return [] if done else [z for z in y.operands if self._inside(loop, z)]

        def batched(op: Any, y: Variable) -> Variable:
            count = size_variable(loop.count)
            if isinstance(op, Row):
                return spans(y.operands[0], {0: (0, count)})
            return with_sizes(op.batch(count, *map(operand, y.operands)), [loop.count, *y.sizes])

        with self._builder.predicated_as(loop):
            for y in postorder([x], pending) if self._inside(loop, x) else ():
                if y not in self._batched:
                    self._batched[y] = batched(y.producer, y)
            return operand(x).lifted

    def _saved(self, loop: Loop, out: Variable) -> Variable | None:
        """If a backward loop is recomputing `out`, the stack of what the forward loop computed."""

        def varying(x: Variable) -> list[Variable]:
            rows = isinstance(x.producer, Row)
            return [] if rows else [y for y in x.operands if self._inside(loop, y)]

        cone = postorder([out], varying)
        stacks = [x.operands[0].producer for x in cone if isinstance(x.producer, Row)]
        forward = next((op.loop for op in stacks if isinstance(op, Stack)), None)
        if (
            forward is None
            or forward.stops
            or (forward.count, forward.parent) != (loop.count, loop.parent)
        ):
            return None
        originals: dict[Variable, Variable | None] = {}
        with self._builder.predicated_as(forward):
            for x in cone:
                op, operands = x.producer, [originals.get(y, y) for y in x.operands]
                if isinstance(op, Row) and x.operands[0].producer == Stack(forward):
                    originals[x] = x.operands[0].operands[1]
                    continue
                if isinstance(op, Row):
                    operands[1:] = map(size_variable, (forward.position, forward.count))
                found = self._builder.find(op, operands)
                originals[x] = found and found[x.index]
            original = originals[out]
            if original is None or not self._runs_every_step(forward, original):
                return None
            return self.stack(forward, original)

    def _summed_afterwards(self, loop: Loop, carry: Carry) -> Variable | None:
        """A carry that only gathers terms, of which some are better summed after the loop."""
        terms: list[Variable] = []
        pending = [carry.next]
        while pending and len(terms) < _MOST_TERMS:
            term = pending.pop()
            is_sum = term.producer == add and self._inside(loop, term)
            (pending if is_sum else terms).extend(term.operands if is_sum else [term])
        if pending or sum(term is carry.current for term in terms) != 1:
            return None
        terms = [term for term in terms if term is not carry.current]
        others = [other.next for other in loop.carries if other is not carry]

        def needed_for(roots: list[Variable]) -> set[Variable]:
            return set(postorder(roots, lambda x: x.operands if self._inside(loop, x) else ()))

        made_anyway = needed_for(others)
        if carry.current in made_anyway or carry.current in needed_for(terms):
            return None
        distinct = dict.fromkeys(terms)
        totals = {t: None if t in made_anyway else self._total(loop, t) for t in distinct}
        if all(total is None for total in totals.values()):
            return None
        result, rest = carry.init, [term for term in terms if totals[term] is None]
        if rest:
            current = self._new_carry(loop, carry.init)
            loop.carries.append(Carry(carry.init, current, sum(rest, current)))
            result = self._final(loop, current)
        repeats = [totals[term] for term in terms]
        return sum((total for total in repeats if total is not None), result)

    def _total(self, loop: Loop, term: Variable) -> Variable | None:
        """The sum over all the steps of a product, or of a sum over examples."""
        op = term.producer
        if not self._inside(loop, term) or not all(
            self._runs_every_step(loop, x) for x in (term, *term.operands)
        ):
            return None
        if op and op.reorders:
            total = self._total(loop, term.operands[0])
            return None if total is None else op(total, *term.operands[1:])
        if isinstance(op, Sum):
            return self._total_by_example(loop, op, term.operands[0])
        if not long_axes(term):
            return None
        # Stacks of deeper products, as in attention by blocks, have operands too large to keep.
        if isinstance(op, MatMul) and (term.ndim == 2 or term.operands[0].sizes[-1] == 1):
            return self._deep_product(loop, transposed(term.operands[0]), term.operands[1])
        if op != multiply or term.dtype not in ALL_FLOATS:
            return None
        a, b = sorted(term.operands, key=long_axes)
        stack = [axis for axis in long_axes(a) if axis in long_axes(b)]
        own = [[axis for axis in long_axes(x) if axis not in stack] for x in (a, b)]
        if not len(own[0]) == len(own[1]) == 1:
            return None
        rows = (shuffle(x, [*stack, None, *axis]) for x, axis in zip((a, b), own, strict=True))
        total, axes = self._deep_product(loop, *rows), stack + own[0] + own[1]
        return shuffle(total, [axes.index(i) if i in axes else None for i in range(term.ndim)])

    def _total_by_example(self, loop: Loop, op: Sum, x: Variable) -> Variable | None:
        """Each example keeps its own total, so that the examples never meet inside the loop."""
        shapes = [carry.current.sizes for carry in loop.carries]
        leading = itertools.takewhile(op.axes.__contains__, range(x.ndim))
        axes = [
            a for a in leading if x.sizes[a] != 1 and any(s[:1] == (x.sizes[a],) for s in shapes)
        ]
        if not axes:
            return None
        # Beside the batch there may be the positions to attend to, which fewer carries have.
        examples = max(axes, key=lambda axis: sum(x.sizes[axis] in shape for shape in shapes))
        others = tuple(axis for axis in op.axes if axis != examples)
        sizes = [size for axis, size in enumerate(x.sizes) if axis not in others]
        if not self._builder.estimate.at_most(product(sizes), _LARGEST_TOTALS):
            return None
        with self._builder.predicated_as(loop):
            term = cast(x, op.accumulator(x.dtype))
            init = broadcast(constant(0, term.dtype), sizes)
            current = self._new_carry(loop, init)
            own = replace(op, axes=others)(term) if others else term
            loop.carries.append(Carry(init, current, current + own))
            return cast(Sum((0,))(self._final(loop, current)), x.dtype)

    def _deep_product(self, loop: Loop, a: Variable, b: Variable) -> Variable:
        def tall(x: Variable) -> Variable:
            steps = shuffle(self.stack(loop, x), [*range(1, x.ndim - 1), 0, x.ndim - 1, x.ndim])
            return reshaped(steps, [*x.sizes[:-2], loop.steps * a.sizes[-2], x.sizes[-1]])

        return MatMul()(transposed(tall(a)), tall(b))
