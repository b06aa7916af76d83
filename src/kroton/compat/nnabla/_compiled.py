"""The functions that the engine runs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from . import random
from ._function import Function, Work
from ._graphs import filled
from ._nd_array import array_over
from ._passes import perform
from ._plans import Step, run_alone
from ._storage import FLOAT, Buffer, form_of
from ._templates import Derivative, SharedDerivative, Template
from ._variable import Cell

KEY = form_of((2,), "uint64")

# NNabla's own gradients read these values, so programs may too after `clear_no_need_grad`.
_KEEP_INPUTS = {"Div2", "RPowScalar"}
_KEEP_OUTPUTS = {"GELU", "LeakyReLU", "LogSoftmax", "Prod", "Swish"}


class Compiled(Function):
    """A function that the engine runs. `trace` gives its template for shapes and an output count.

    `held` are the buffers of the template's inputs after the tensors.
    """

    _saved: list[Buffer] | None = None
    _own_keys: Iterator[tuple[int, int]] | None = None
    _template: Template

    def __init__(
        self,
        type_name: str,
        args: dict[str, Any],
        trace: Callable[..., Template],
        held: list[Buffer],
    ) -> None:
        super().__init__(type_name, args)
        self._trace, self._held = trace, held

    @property
    def _derivative(self) -> Derivative | SharedDerivative:
        return self._template.shared_derivative if self._ran_at_once else self._template.derivative

    def _new_cells(self, count: int) -> list[Cell]:
        self._shapes = [x._cell.data.shape for x in self._inputs]
        self._template, self._saved = self._trace(tuple(self._shapes), count), None
        cells = [Cell(array_over(shape, Buffer())) for shape in self._template.shapes]
        if self._is_view:
            cells[0].data._buffer = self._inputs[0]._cell.data._buffer
        if self._template.updates:
            self._statistics()  # A twin must share them.
        return cells

    def _unconnected(self) -> Function:
        twin: Any = super()._unconnected()
        if self._key is not None:
            twin._key = Buffer()
            twin._held = [*self._held[:-1], twin._key]
        return twin

    def _draw(self) -> None:
        assert self._key is not None
        self._key.own(KEY)[:] = next(self._own_keys or random._global_keys)

    def _statistics(self) -> list[Buffer]:
        """The buffers of what `forward` saves for the gradient."""
        if self._saved is None:
            self._saved = [Buffer() for _ in range(self._derivative.saves)]
            for buffer in self._saved[len(self._derivative.overwritten) :]:
                buffer.cleared = True
        return self._saved

    def _saves_regardless(self) -> bool:
        return bool(self._template.updates and self._derivative.overwritten)

    def _stale_statistics(self) -> list[Buffer]:
        if self._saves_regardless():
            return []
        return self._statistics() if self.need_grad else self._saved or []

    def _forward(self, saving: bool) -> Work:
        return self._steps(saving), None

    def _steps(self, saving: bool) -> list[Step]:
        if self._is_view:
            return []
        template = self._template
        sources = [x._cell.data._buffer for x in self._inputs] + self._held
        writes = [cell.data._buffer for cell in self._cells]
        graph = template.forward
        if template.updates:
            writes += [sources[i] for i in template.updates]
            saving = saving or self._saves_regardless()
        if saving and self._derivative.saves:
            graph = self._derivative.saving
            writes += self._statistics()
        return [Step(graph, [sources[i] for i in graph.used], writes, (False,) * len(writes))]

    def _offered(self) -> list[Buffer]:
        """The buffers for `Derivative.offered`, and those of the saved statistics."""
        derivative, cells = self._derivative, self._cells
        sources = [x._cell.data._buffer for x in self._inputs] + self._held
        sources += [cell.data._buffer for cell in cells] + [cell.grad._buffer for cell in cells]
        if derivative.saves:
            saved = self._statistics()
            for i, old in zip(derivative.overwritten, saved, strict=False):
                sources[i] = old
            sources += saved[len(derivative.overwritten) :]
        return [*sources, *derivative.numbers]

    def _backward(self, wanted: tuple[bool, ...], adds: Sequence[bool], saved: bool = True) -> Work:
        graph, moved = self._derivative.graph(wanted, saved, self.name)
        sources, inputs, steps = self._offered(), self._inputs, []
        if len(moved) < sum(wanted):
            for i, x in enumerate(inputs):
                if wanted[i] and not adds[i] and i not in moved:
                    steps.append(Step(filled(x.shape, 0), (), [x._cell.grad._buffer], (False,)))
        writes = [inputs[i]._cell.grad._buffer for i in moved]
        reads = [sources[i] for i in graph.used]
        return [*steps, Step(graph, reads, writes, tuple([adds[i] for i in moved]))], None

    def _read_by(self, steps: Sequence[Step]) -> list[Buffer]:
        gradients = [cell.grad._buffer for cell in self._cells]
        return [buffer for buffer in steps[-1].reads if buffer not in gradients]

    def _products(self) -> list[Buffer]:
        return super()._products() + (self._saved or [])

    def _recompute(self) -> None:
        """Fill what was cleared. State does not move, and a random draw is the last one."""
        for graph, _, writes, adds in self._steps(True):
            sources, products = self._offered(), self._products()
            writes = [b if b.form is None and b in products else Buffer() for b in writes]
            run_alone(Step(graph, [sources[i] for i in graph.used], writes, adds))

    def grad_depends_input_data(self, i: int, j: int) -> bool:
        return j in self._template.derivative.reads or self.name in _KEEP_INPUTS

    def grad_depends_output_data(self, i: int, o: int) -> bool:
        position = len(self._template.inputs) + o
        return position in self._template.derivative.reads or self.name in _KEEP_OUTPUTS

    def _kept_for_backward(self) -> list[Buffer]:
        sources = self._offered()
        kept = [sources[i] for i in self._derivative.reads]
        kept += sources[: len(self._inputs)] if self.name in _KEEP_INPUTS else []
        return kept + (self._products() if self.name in _KEEP_OUTPUTS else [])


class Typed(Compiled):
    """A function that computes in whatever dtype its first input holds when it runs."""

    def _forward(self, saving: bool) -> Work:
        return [], lambda: perform(self._steps(saving), None)

    def _steps(self, saving: bool) -> list[Step]:
        buffer = self._inputs[0]._cell.data._buffer
        held = buffer.form or buffer.former
        dtype = FLOAT if held is None or held.dtype.kind not in "iu" else held.dtype
        self._template = self._trace(tuple(self._shapes), len(self._cells), dtype.name)
        return super()._steps(saving)
