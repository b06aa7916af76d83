"""The nodes of NNabla's graphs, which hold values and gradients."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Iterable
from typing import Any, Self

import numpy as np

from kroton.extend.graph import postorder

from ._errors import NNablaError, require
from ._modes import modes
from ._nd_array import NdArray, Tensor, array_over, as_shape
from ._passes import Backward, Forward, Function, Pass, parents
from ._storage import Buffer, Shape
from .context import Context

__all__ = ["Context", "Variable", "forward_all"]

_REMEMBERED_PASSES = 16


class Cell:
    """The arrays of a variable, which its unlinked variables share."""

    __slots__ = ("data", "grad", "watched")

    def __init__(self, data: NdArray, grad: NdArray | None = None) -> None:
        self.data, self.grad = data, grad or array_over(data.shape, Buffer())
        self.watched = False


def _flag(name: str) -> Any:
    def assign(self: Variable, value: Any) -> None:
        if getattr(self, name) is not bool(value):
            setattr(self, name, bool(value))
            modes.edits += self._watched

    return property(lambda self: getattr(self, name), assign)


def _array(name: str) -> Any:
    def assign(self: Variable, array: NdArray) -> None:
        if not isinstance(array, NdArray):
            raise TypeError(f".{name} takes an NdArray; assign NumPy arrays to .{name[0]}")
        require(array.shape == self.shape, f"cannot put the shape {array.shape} in {self!r}")
        if array is not getattr(self._cell, name):
            modes.edits += self._cell.watched
            setattr(self._cell, name, array)

    return property(lambda self: getattr(self._cell, name), assign)


class Variable(Tensor):
    """Values `d` and a gradient `g` of one shape, and the function `parent` that computes them."""

    name = ""
    info: Any = None
    _parent: Function | None = None
    _need_grad: bool | None = None  # None follows the parent.
    _persistent = _recompute = False
    _watched = False  # Some pass has been planned with what it is now.
    _prune_at = 16
    _cell: Cell
    _uses: list[weakref.ref[Function]]

    def __new__(cls, shape: Any = (), need_grad: Any = None, info: Any = None) -> Self:
        """NNabla's is built here, so a subclass may use it before `__init__`, or call that bare."""
        self = super().__new__(cls)
        self._cell, self._uses = Cell(array_over(as_shape(shape), Buffer())), []
        self._need_grad = None if need_grad is None else bool(need_grad)
        self._recompute, self.info = modes.recompute, info
        return self

    def __init__(self, shape: Any = (), need_grad: Any = None, info: Any = None) -> None:
        pass

    @staticmethod
    def from_numpy_array(data: Any, grad: Any = None, need_grad: Any = None) -> Variable:
        """A variable that holds copies of the arrays, in their dtypes."""
        cell = Cell(NdArray.from_numpy_array(data))
        if grad is not None:
            cell.grad = NdArray.from_numpy_array(grad)
            if cell.grad.shape != cell.data.shape:
                raise AssertionError(f"data is {cell.data.shape}, but grad is {cell.grad.shape}")
        variable = variable_over(cell)
        variable._need_grad = None if need_grad is None else bool(need_grad)
        return variable

    def __repr__(self) -> str:
        return f"<Variable({self.shape}, need_grad={self.need_grad}) at {id(self):#x}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Variable) and other._cell is self._cell

    def __hash__(self) -> int:
        return hash(self._cell)

    def __reduce__(self) -> Any:
        raise TypeError("a Variable cannot be pickled or copied; use its .d, or save_parameters")

    def apply(self, **attributes: Any) -> Variable:
        for name, value in attributes.items():
            setattr(self, name, value)
        return self

    data, grad = _array("data"), _array("grad")
    persistent, recompute = _flag("_persistent"), _flag("_recompute")

    @property
    def shape(self) -> Shape:  # type: ignore[override]
        return self._cell.data.shape

    @property
    def d(self) -> np.ndarray:
        return self._cell.data.data

    @d.setter
    def d(self, value: Any) -> None:
        self._cell.data.data = value

    @property
    def g(self) -> np.ndarray:
        return self._cell.grad.data

    @g.setter
    def g(self, value: Any) -> None:
        self._cell.grad.data = value

    @property
    def need_grad(self) -> bool:
        if self._need_grad is None:
            return self._parent is not None and self._parent.need_grad
        return self._need_grad

    @need_grad.setter
    def need_grad(self, value: Any) -> None:
        if self._need_grad is not bool(value):
            self._need_grad = bool(value)
            modes.edits += self._watched

    @property
    def parent(self) -> Function | None:
        return self._parent

    @parent.setter
    def parent(self, function: Function | None) -> None:
        self._parent = function
        modes.edits += self._watched

    @property
    def rank(self) -> int:
        return self._parent._depth if self._parent else 0

    @property
    def function_references(self) -> list[Function]:
        """The living functions that take this variable."""
        return list(dict.fromkeys([function for use in self._uses if (function := use())]))

    def _used_by(self, use: weakref.ref[Function]) -> None:
        self._uses.append(use)
        if len(self._uses) > self._prune_at:
            self._uses = [use for use in self._uses if use()]
            self._prune_at = 2 * len(self._uses) + 16
        if self._watched and self._parent:  # It may no longer be cleared.
            modes.edits += 1

    def reset_shape(self, shape: Any, force: bool = False) -> None:
        """Change the shape. A change of size needs `force`, and discards the values."""
        shape, cell = as_shape(shape), self._cell
        if shape != self.shape:
            keeps = math.prod(shape) == self.size
            require(keeps or force, f"changing the shape {self.shape} to {shape} needs force=True")
            for array in (cell.data, cell.grad):
                array.shape, array._buffer = shape, array._buffer if keeps else Buffer()
            modes.edits += self._cell.watched

    def _unlinked_view(self, shape: Any) -> Variable:
        view = variable_over(Cell(self.data.view(shape), self.grad.view(shape)))
        return view.apply(need_grad=self.need_grad)

    def get_unlinked_variable(self, need_grad: Any = None) -> Variable:
        """A variable with the same arrays and no parent."""
        twin = variable_over(self._cell)
        twin._need_grad = self.need_grad if need_grad is None else bool(need_grad)
        return twin

    unlinked = get_unlinked_variable

    def rewire_on(self, var: Variable) -> None:
        """Take the place of `var` as the output of its parent."""
        require(var.shape == self.shape, f"cannot rewire {self!r} on {var!r}: shapes differ")
        parent = var._parent
        if parent is None:
            raise NNablaError(f"cannot rewire on {var!r}, which is not the output of a function")
        parent._outputs = [weakref.ref(self) if y() is var else y for y in parent._outputs]
        var._parent, self._parent = None, parent
        self._cell, self._need_grad = var._cell, var._need_grad
        modes.edits += self._watched or var._watched

    def visit(self, f: Callable[[Function], Any]) -> None:
        """Call `f` with each function that this variable depends on, inputs first."""
        for function in postorder([self._parent] if self._parent else [], parents):
            f(function)

    def visit_check(self, f: Callable[[Function], Any]) -> bool:
        return any(map(f, postorder([self._parent] if self._parent else [], parents)))

    def clear_all_graph_links(self) -> None:
        self.visit(lambda function: [y.apply(parent=None) for y in function.outputs])

    def _planned(self, key: Any, plan: Callable[[], Pass]) -> Pass:
        passes = vars(self).setdefault("_passes", {})
        found = passes.get(key)
        if found is None or found.edits != modes.edits:
            if len(passes) >= _REMEMBERED_PASSES:
                passes.clear()
            found = passes[key] = plan()
        return found

    def forward(
        self,
        clear_buffer: bool = False,
        clear_no_need_grad: bool = False,
        function_pre_hook: Any = None,
        function_post_hook: Any = None,
    ) -> None:
        """Compute this variable and all that it depends on.

        `clear_buffer` keeps only persistent inner values, and `clear_no_need_grad` also those that
        `backward` reads. Either lets more work be fused.
        """
        require(self._parent, "cannot run forward from a variable that has no parent")
        flags = bool(clear_buffer), bool(clear_no_need_grad)
        schedule = self._planned(flags, lambda: Forward([self], *flags))
        schedule.run(function_pre_hook, function_post_hook)

    def backward(
        self,
        grad: Any = 1,
        clear_buffer: bool = False,
        communicator_callbacks: Any = None,
        function_pre_hook: Any = None,
        function_post_hook: Any = None,
    ) -> None:
        """Propagate `grad`, or if that is None this variable's own gradient, from stored values."""
        if self._parent is None:
            raise NNablaError("cannot run backward from a variable that has no parent")
        given = communicator_callbacks or []
        callbacks = [c for c in (given if isinstance(given, list) else [given]) if c is not None]
        require(all(map(callable, callbacks)), "a callback is what all_reduce_callback returns")
        cells, seeds = self._parent._cells, self._parent._seeds()
        before = [cell.grad for cell in cells]
        try:
            for cell, seed in zip(cells, seeds, strict=True):
                if cell is not self._cell:
                    cell.grad = seed
                elif grad is not None:
                    seed.data = grad.get_data("r") if isinstance(grad, NdArray) else grad
                    cell.grad = seed
            key = "backward", grad is None, bool(clear_buffer)
            schedule = self._planned(key, lambda: Backward(self, bool(clear_buffer)))
            schedule.run(function_pre_hook, function_post_hook)
        finally:
            for cell, array in zip(cells, before, strict=True):
                cell.grad = array
        for callback in callbacks:
            callback()


def variable_over(cell: Cell, parent: Function | None = None) -> Variable:
    variable = object.__new__(Variable)
    variable._cell, variable._uses, variable._parent = cell, [], parent
    variable._recompute = modes.recompute
    return variable


def forward_all(
    variables: Iterable[Variable],
    clear_buffer: bool = False,
    clear_no_need_grad: bool = False,
    function_pre_hook: Any = None,
    function_post_hook: Any = None,
) -> None:
    """`forward` for several variables, which computes what they share once."""
    roots, flags = list(variables), (bool(clear_buffer), bool(clear_no_need_grad))
    if not all(isinstance(y, Variable) for y in roots):
        raise TypeError(f"forward_all takes a list of Variables, not {roots!r}")
    if roots:
        key = *flags, *((y._parent, y._cell) for y in roots)
        schedule = roots[0]._planned(key, lambda: Forward(roots, *flags))
        schedule.run(function_pre_hook, function_post_hook)
