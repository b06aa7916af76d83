"""Steps that write their own kernels, and those that call a routine for each item of a batch."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

from kroton.compiler.plan.splits import is_small
from kroton.compiler.plan.steps import UNSPLIT, Split, Step, View
from kroton.core import sizes as sz
from kroton.core.kernel.expr import Buffer
from kroton.core.sizes import Size
from kroton.targets.cpu.emitter import Pointer, Value
from kroton.targets.cpu.kernel import Kernel, KernelEmitter
from kroton.targets.cpu.machine import Vectors


@dataclass(eq=False, kw_only=True)
class RoutineStep(Step):
    """Its kernel may depend only on the fields that its class adds to those of `Step`."""

    def kernel(self, vectors: Vectors, split: bool) -> Kernel:
        """Unless `split`, the kernel is called once, for rows 0 to 1, and must do all the work."""
        raise NotImplementedError


@dataclass(eq=False, kw_only=True)
class BatchStep(RoutineStep):
    """Does the same for each position on the leading axes, which are the rows that threads share.

    Operands broadcast along those axes. A result is None if nothing reads it.
    """

    batch: tuple[Size, ...]
    operands: tuple[View, ...]
    results: tuple[View | None, ...]

    @classmethod
    def of(
        cls,
        batch: Sequence[Size],
        operands: Sequence[View],
        results: Sequence[View | None],
        work_of_one: Size,
        *,
        whole: bool = False,
        **fields: Any,
    ) -> BatchStep:
        """With `whole`, one thread gets all the rows, and the routine may share out each."""
        count, written = sz.product(batch), [view for view in results if view]
        pitches: dict[Buffer, Size | None] = {}
        for view in (*operands, *written):
            in_rows = view.is_whole and view.is_dense() and view.sizes[: len(batch)] == tuple(batch)
            pitch = sz.product(view.sizes[len(batch) :]) if in_rows else None
            pitches[view.buffer] = pitch if pitches.get(view.buffer, pitch) == pitch else None
        splits: dict[Size, Split] = (
            {UNSPLIT: Split({})} if whole or is_small(count * work_of_one) else {}
        )
        if not whole:
            splits.setdefault(count, Split({b: n for b, n in pitches.items() if n is not None}))
        return cls(
            reads=list(dict.fromkeys(view.buffer for view in operands)),
            writes=[view.buffer for view in written],
            splits=splits,
            work=count * work_of_one,
            batch=tuple(batch),
            operands=tuple(operands),
            results=tuple(results),
            **fields,
        )

    def emit_item(self, e: KernelEmitter, vectors: Vectors, *starts: Any) -> None:
        """The work for one item, given a `Pointer` to it for each operand and result, or None."""
        raise NotImplementedError

    def around_items(self, e: KernelEmitter) -> AbstractContextManager[None]:
        return nullcontext()

    def kernel(self, vectors: Vectors, split: bool) -> Kernel:
        e = KernelEmitter()
        end = e.end * e.argument(1 if split else sz.product(self.batch))
        with self.around_items(e), e.loop(e.begin, end) as item:
            positions = self._unravelled(e, item)
            views = (*self.operands, *self.results)
            self.emit_item(e, vectors, *(view and _item(e, view, positions) for view in views))
        return e.finish()

    def _unravelled(self, e: KernelEmitter, item: Value) -> list[Value]:
        inner: list[Value] = []
        for size in map(e.argument, self.batch[:0:-1]):
            inner, item = [item % size, *inner], item // size
        return [item, *inner][: len(self.batch)]


def _item(e: KernelEmitter, view: View, positions: Sequence[Value]) -> Pointer:
    start = e.start_of(view)
    for position, stride in zip(positions, view.strides, strict=False):
        start += position * e.argument(stride)
    return start
