"""Functions that are written in Python."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from kroton.extend.types import host_array

from ._function import Function, Work
from ._modes import modes
from ._nd_array import NdArray
from ._variable import Cell, Variable, variable_over
from .context import Context, context_scope, get_current_context


class PythonFunction:
    """Subclass it to write a function with NumPy or `NdArray`s. It runs between fused plans."""

    def __init__(self, ctx: Context | None = None) -> None:
        self._ctx = ctx or get_current_context()

    def __call__(self, *inputs: Any, n_outputs: int = -1, outputs: Any = None) -> Any:
        made = _Callback(self)
        return made(*inputs, n_outputs=n_outputs, auto_forward=modes.auto_forward, outputs=outputs)

    @property
    def ctx(self) -> Context:
        return vars(self).setdefault("_ctx", get_current_context())

    @property
    def name(self) -> str:
        raise NotImplementedError(f"{type(self).__name__} must define the property `name`")

    def min_outputs(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} must define min_outputs")

    def grad_depends_input_data(self, i: int, j: int) -> bool:
        return True

    def grad_depends_output_data(self, i: int, o: int) -> bool:
        return True

    def setup_impl(self, inputs: list[Variable], outputs: list[Variable]) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define setup_impl")

    def forward_impl(self, inputs: list[Variable], outputs: list[Variable]) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define forward_impl")

    def backward_impl(
        self,
        inputs: list[Variable],
        outputs: list[Variable],
        propagate_down: list[bool],
        accum: list[bool],
    ) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define backward_impl")


def _written_in_place(name: str) -> Any:
    """As an argument of a `PythonFunction`, a variable keeps its dtype when it is assigned to."""

    def assign(self: Variable, value: Any) -> None:
        getattr(self._cell, name).data[...] = host_array(value)

    return property(lambda self: getattr(self._cell, name).data, assign)


class UnsafeVariable(Variable):
    d, g = _written_in_place("data"), _written_in_place("grad")


def _arguments(cells: Sequence[Cell]) -> list[Variable]:
    variables = [variable_over(cell) for cell in cells]
    for variable in variables:
        variable.__class__ = UnsafeVariable
    return variables


class _Callback(Function):
    def __init__(self, user: PythonFunction) -> None:
        super().__init__(user.name, getattr(user, "args", {}))
        self.tags, self._user = getattr(user, "tags", {}), user

    def _call(self, method: Any, cells: Sequence[Cell], *flags: list[bool]) -> None:
        with context_scope(self._user.ctx):
            method(_arguments([x._cell for x in self._inputs]), _arguments(cells), *flags)

    def _new_cells(self, count: int) -> list[Cell]:
        self._shapes = [x.shape for x in self._inputs]
        cells = [Cell(NdArray()) for _ in range(self.min_outputs() if count < 0 else count)]
        self._call(self._user.setup_impl, cells)
        return cells

    def _forward(self, saving: bool) -> Work:
        def run() -> None:
            for cell in self._cells:  # It may fill them through their live arrays.
                cell.data._buffer.discarded = False
            self._call(self._user.forward_impl, self._cells)

        return [], run

    def _backward(self, wanted: tuple[bool, ...], adds: Sequence[bool], saved: bool = True) -> Work:
        def run() -> None:
            flags = list(zip(self._inputs, wanted, adds, strict=False))
            for x, want, add in flags:
                if want and not add:
                    x.grad.zero()
                x.grad._buffer.discarded = False
            accum = [want and add for _, want, add in flags]
            self._call(self._user.backward_impl, self._cells, list(wanted), accum)

        return [], run

    def min_outputs(self) -> int:
        return self._user.min_outputs()

    def grad_depends_input_data(self, i: int, j: int) -> bool:
        return bool(self._user.grad_depends_input_data(i, j))

    def grad_depends_output_data(self, i: int, o: int) -> bool:
        return bool(self._user.grad_depends_output_data(i, o))
