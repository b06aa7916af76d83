"""The operation that users subclass, whose protocol is Theano's.

To the compiler each is a host step that it cannot look into, reached through `run_on_host`.
"""

from __future__ import annotations

import copy
from abc import ABCMeta
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from kroton.core.op import Operation
from kroton.core.types import TensorType, Type
from kroton.core.variable import Apply
from kroton.errors import GraphTypeError, UnsupportedError
from kroton.extend import thunks


class Op(Operation, metaclass=ABCMeta):
    """An operation on variables. Subclass it to add your own.

    Define `make_node` (or list `itypes` and `otypes`), `perform` and, to differentiate through it,
    `grad(inputs, output_grads)`. `__props__` names the attributes that make two instances equal,
    so that their duplicate uses merge. With `infer_shape(node, shapes)`, asking for the shape of
    the result does not run the operation.

    In place of `perform` there may be `c_code(node, name, inputs, outputs, sub)`, which gives C++
    over NumPy's C API and is built by the system's compiler, or `make_thunk`. An operation that
    writes to its input `i` for its output `o` says so by `destroy_map = {o: [i]}`, and gets a copy.
    """

    __props__: ClassVar[tuple[str, ...] | None] = None
    itypes: Sequence[Type] | None = None
    otypes: Sequence[Type] | None = None

    def make_node(self, *inputs: Any) -> Apply:
        if self.itypes is None or self.otypes is None:
            raise UnsupportedError(f"{self} needs a make_node method, or itypes and otypes")
        found = [getattr(x, "type", type(x)) for x in inputs]
        if found != list(self.itypes):
            raise GraphTypeError(f"{self} takes {list(self.itypes)}, not {found}")
        return Apply(self, inputs, [kind() for kind in self.otypes])

    def perform(self, node: Apply, inputs: list[Any], output_storage: list[list[Any]]) -> None:
        """Compute with NumPy, storing result `i` in `output_storage[i][0]`."""
        raise UnsupportedError(f"{self} cannot run: it has no perform method")

    def prepare_node(self, node: Apply, storage_map: Any, compute_map: Any, impl: Any) -> None:
        """Called once, before `node` first runs."""

    def get_params(self, node: Apply) -> Any:
        """With a `params_type`: a last argument for `perform`, and `sub["params"]` in C code."""
        if not hasattr(getattr(self, "params_type", None), "get_params"):
            raise UnsupportedError(f"{self} has no get_params method")
        return self.params_type.get_params(self)  # type: ignore[attr-defined]

    def make_thunk(
        self, node: Apply, storage_map: Any, compute_map: Any, no_recycling: Any, impl: Any = None
    ) -> Callable[[], Any]:
        """A function that computes `storage_map[y][0]` for each output `y`, from the inputs'."""
        self.prepare_node(node, storage_map, compute_map, impl or "py")
        return thunks.as_thunk(thunks.best_runner(node, impl), node, storage_map, compute_map)

    def _runs_in_python(self) -> bool:
        return getattr(self.perform, "__func__", None) is not Op.perform

    def _c_body(self, *arguments: Any) -> str:
        return self.c_code(*arguments)  # type: ignore[attr-defined]

    def do_constant_folding(self, node: Apply) -> bool:
        """Whether `function` may run a node whose inputs are constant once, and keep its result."""
        return True

    def _properties(self) -> tuple[Any, ...]:
        return tuple(getattr(self, name) for name in self.__props__ or ())

    def __eq__(self, other: Any) -> bool:
        if self.__props__ is None or type(other) is not type(self):
            return self is other
        return self._properties() == other._properties()

    def __hash__(self) -> int:
        return id(self) if self.__props__ is None else hash((type(self), self._properties()))

    def __str__(self) -> str:
        return self._described(self.__props__ or getattr(self, "__match_args__", ()))

    def run_on_host(self, node: Apply, values: Sequence[Any], impl: str | None) -> Sequence[Any]:
        return _runner(node, impl)(*_private(node, values))

    @classmethod
    def __subclasshook__(cls, kind: type) -> Any:
        """Programs walk graphs with `isinstance(x.owner.op, Op)`, and mean any operation."""
        return True if cls is Op and issubclass(kind, Operation) else NotImplemented


def _runner(node: Apply, impl: str | None) -> thunks.Runner:
    runners = vars(node).setdefault("_evaluators", {})  # Pickles and copies leave this out.
    if impl not in runners:
        if type(node.op).make_thunk is Op.make_thunk:
            node.op.prepare_node(node, None, None, impl or "py")
            runners[impl] = thunks.best_runner(node, impl)
        else:
            runners[impl] = thunks.thunk_runner(node, impl)
    return runners[impl]


def _private(node: Apply, values: Sequence[Any]) -> list[Any]:
    """`values`, with copies of those that the node writes to, or could keep inside an object."""
    values = list(values)
    if not all(isinstance(y.type, TensorType) for y in node.outputs):
        values = [np.array(x) if isinstance(x, np.ndarray) else x for x in values]
    for positions in getattr(node.op, "destroy_map", {}).values():
        for position in positions:
            values[position] = copy.deepcopy(values[position])
    return values
