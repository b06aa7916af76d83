"""The functions of a graph: how one is connected, and what it adds to a pass."""

from __future__ import annotations

import copy
import itertools
import weakref
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from ._errors import require
from ._graphs import filled
from ._modes import modes
from ._nd_array import NdArray, array_over
from ._passes import perform
from ._plans import Step
from ._storage import Buffer, Shape
from ._variable import Cell, Variable, variable_over
from .context import get_current_context

Work = tuple[list[Step], Callable[[], None] | None]


class Function:
    """One use of a function. Calling it connects it to inputs, and gives its outputs."""

    need_grad = False
    rank = _depth = 0
    _is_view = _prohibits_clearing = _ran_at_once = False
    _key: Buffer | None = None
    _inputs: list[Variable]
    _every_input: Sequence[Variable] = ()  # Set once a mask has left some out of `_inputs`.
    _cells: list[Cell]
    _outputs: list[weakref.ref[Variable]]

    def __init__(self, type_name: str, args: dict[str, Any]) -> None:
        self.name, self.args = type_name, args
        self.context = get_current_context()
        self._inputs, self._cells, self._outputs = [], [], []

    def __repr__(self) -> str:
        return self.name

    @property
    def arguments(self) -> dict[str, Any]:
        return self.args

    @property
    def tags(self) -> dict[str, Any]:
        return vars(self).setdefault("_tags", {})

    @tags.setter
    def tags(self, tags: dict[str, Any]) -> None:
        self._tags = tags

    @property
    def info(self) -> SimpleNamespace:
        return SimpleNamespace(type_name=self.name, args=self.args, tags=self.tags)

    @property
    def inputs(self) -> list[Variable]:
        return list(self._every_input or self._inputs)

    def set_active_input_mask(self, mask: Sequence[Any]) -> None:
        """Choose the inputs of `add_n` or `mul_n` that count. Passes do not visit the others."""
        every = self.inputs
        require(self.name in ("AddN", "MulN"), f"{self.name} cannot leave out some of its inputs")
        require(len(mask) == len(every), f"the mask needs an entry for each of {len(every)} inputs")
        require(any(mask), f"{self.name} needs at least one active input")
        active = list(itertools.compress(every, mask))
        if list(map(id, active)) != list(map(id, self._inputs)):
            self._every_input, self._inputs = every, active
            self._refresh()
            modes.edits += 1

    @property
    def outputs(self) -> list[Variable]:
        found = []
        for i, cell in enumerate(self._cells):
            y = self._outputs[i]()
            if y is None or y._cell is not cell:
                y = variable_over(cell, self)
                self._outputs[i] = weakref.ref(y)
            found.append(y)
        return found

    def __call__(
        self, *inputs: Any, n_outputs: int = -1, auto_forward: bool = True, outputs: Any = None
    ) -> Any:
        graph, self._inputs = True, list(inputs)
        for i, x in enumerate(inputs):
            if isinstance(x, NdArray):  # No gradient is ever taken, so none is made.
                graph, self._inputs[i] = False, variable_over(Cell(x, x))
            elif isinstance(x, np.ndarray):
                self._inputs[i] = Variable.from_numpy_array(x)
            elif not isinstance(x, Variable):
                raise TypeError(f"{self.name} takes Variables or NdArrays, not {x!r}")
        self._cells = cells = self._new_cells(n_outputs)
        for cell, given in zip(cells, outputs, strict=False) if outputs else ():
            if given is not None:
                array = given.data if isinstance(given, Variable) else given
                require(
                    array.size == cell.data.size,
                    f"{self.name} gives the shape {cell.data.shape}, which {given!r} cannot hold",
                )
                cell.data._buffer, self._is_view = array._buffer, False
        results: list[Any]
        if not graph:
            self._run(False)
            results = [cell.data for cell in cells]
        elif auto_forward and modes.no_grad:
            self._run(False)
            results = [variable_over(cell).apply(need_grad=False) for cell in cells]
        else:
            results = self._link()
            if auto_forward:
                self._ran_at_once = True
                self._run(self.need_grad)
        return results[0] if len(results) == 1 else tuple(results)

    def _link(self) -> list[Variable]:
        use, depth = weakref.ref(self), 0
        for x in self._inputs:
            x._used_by(use)
            if x.need_grad:
                self.need_grad = True
            if x._parent is not None and x._parent._depth > depth:
                depth = x._parent._depth
        self.rank, self._depth = depth, depth + 1
        results = [variable_over(cell, self) for cell in self._cells]
        self._outputs = list(map(weakref.ref, results))
        return results

    def _run(self, saving: bool) -> None:
        if self._key is not None:
            self._draw()
        perform(*self._forward(saving))

    def _refresh(self) -> None:
        """Follow any change to the flags, shapes or arrays of the inputs."""
        need_grad = any(x.need_grad for x in self._inputs)
        if need_grad != self.need_grad:
            self.need_grad = need_grad
            modes.edits += 1
        self.rank = self._depth = 1 + max((x.rank for x in self._inputs), default=0)
        if self._shapes != [x.shape for x in self._inputs]:
            for y, cell in zip(self.outputs, self._new_cells(len(self._cells)), strict=True):
                y.reset_shape(cell.data.shape, True)
            modes.edits += 1
        if self._is_view and self._cells[0].data._buffer is not self._inputs[0].data._buffer:
            self._cells[0].data._buffer = self._inputs[0].data._buffer
            modes.edits += 1

    def _watch(self) -> None:
        """From now on, a change to one of its variables voids the passes that have been planned."""
        for x in self._inputs:
            x._watched = x._cell.watched = True
        for cell in self._cells:
            cell.watched = True

    def _seeds(self) -> list[NdArray]:
        """Gradients that stand in for those of the outputs in a `backward` that starts here."""
        seeds = vars(self).get("_seed_arrays")
        if seeds is None or [seed.shape for seed in seeds] != [c.data.shape for c in self._cells]:
            seeds = self._seed_arrays = [array_over(c.data.shape, Buffer()) for c in self._cells]
        return seeds

    @property
    def _keeps_inputs(self) -> bool:
        return self._is_view or self._prohibits_clearing

    _shapes: list[Shape]

    def _new_cells(self, count: int) -> list[Cell]:
        """Prepare for the shapes of the inputs, and make the arrays of the outputs."""
        raise NotImplementedError

    def _forward(self, saving: bool) -> Work:
        raise NotImplementedError

    def _backward(self, wanted: tuple[bool, ...], adds: Sequence[bool], saved: bool = True) -> Work:
        raise NotImplementedError

    def _draw(self) -> None:
        raise NotImplementedError

    def _recompute(self) -> None:
        perform(*self._forward(True))

    def _products(self) -> list[Buffer]:
        return [cell.data._buffer for cell in self._cells]

    def _stale_statistics(self) -> list[Buffer]:
        return []

    def _kept_for_backward(self) -> list[Buffer]:
        every = range(len(self._inputs))
        reads = (
            ([x._cell for x in self._inputs], self.grad_depends_input_data),
            (self._cells, self.grad_depends_output_data),
        )
        return [
            cell.data._buffer
            for cells, depends in reads
            for j, cell in enumerate(cells)
            if any(depends(i, j) for i in every)
        ]

    def _read_by(self, steps: Sequence[Step]) -> list[Buffer]:
        """The stored values that its backward steps read."""
        return self._kept_for_backward()

    def grad_depends_input_data(self, i: int, j: int) -> bool:
        return False

    def grad_depends_output_data(self, i: int, o: int) -> bool:
        return False

    def auto_grad_depends_input_data(self, i: int, j: int) -> bool:
        return self.grad_depends_input_data(i, j)

    def auto_grad_depends_output_data(self, i: int, o: int) -> bool:
        return self.grad_depends_output_data(i, o)

    def min_outputs(self) -> int:
        return len(self._cells) or 1

    def inplace_data(self, i: int) -> int:
        return int(self._is_view and i == 0)

    def inplace_data_with(self, i: int) -> int:
        return 0

    def need_setup_recompute(self, o: int) -> bool:
        return False

    def _unconnected(self) -> Function:
        """A function of the same type and arguments, to be called with other inputs."""
        twin = copy.copy(self)
        twin.need_grad = twin._ran_at_once = False
        twin._every_input = ()
        vars(twin).pop("_seed_arrays", None)
        return twin

    def _on(self, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> Any:
        """This function on other variables, with the same random draw and saved values."""
        twin = copy.copy(self)
        twin._inputs, twin._cells = list(inputs), [y._cell for y in outputs]
        twin._is_view = False
        if vars(self).get("_shapes") != [x.shape for x in inputs]:
            for y, cell in zip(outputs, twin._new_cells(len(outputs)), strict=True):
                y.reset_shape(cell.data.shape, True)
        return twin

    def setup(self, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> None:
        self._on(inputs, outputs)

    setup_recompute = setup

    def forward(self, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> None:
        self._on(inputs, outputs)._run(False)

    def recompute(self, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> None:
        self._on(inputs, outputs)._recompute()

    def backward(
        self, inputs: Sequence[Variable], outputs: Sequence[Variable], accum: Any = None
    ) -> None:
        adds = [*map(bool, () if accum is None else accum), *[True] * len(inputs)]
        wanted = tuple(x.need_grad for x in inputs)
        perform(*self._on(inputs, outputs)._backward(wanted, adds, saved=False))


class Sink(Function):
    """Joins several graphs, so that one `forward` or `backward` runs them all."""

    _prohibits_clearing = True

    def _new_cells(self, count: int) -> list[Cell]:
        self._shapes = [x.shape for x in self._inputs]
        return [Cell(NdArray())]

    def _forward(self, saving: bool) -> Work:
        return [], None

    def _backward(self, wanted: tuple[bool, ...], adds: Sequence[bool], saved: bool = True) -> Work:
        seeded = self._inputs if self.args["one_input_grad"] else []
        return [Step(filled(x.shape, 1), (), [x.grad._buffer], (False,)) for x in seeded], None
