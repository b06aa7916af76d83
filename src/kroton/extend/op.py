"""The operation that users subclass, whose protocol is Theano's. The engine sees a `HostOp`."""

from __future__ import annotations

from abc import ABCMeta
from collections.abc import Sequence
from typing import Any, ClassVar

from kroton.core.op import Operation, as_tensor, get_test_value
from kroton.core.types import Type
from kroton.core.variable import Apply, Variable
from kroton.errors import GraphTypeError, UnsupportedError
from kroton.extend import thunks
from kroton.extend.host_op import HostOp


class OpDefaults:
    """The optional parts of the protocol."""

    __props__: ClassVar[tuple[str, ...] | None] = None

    def prepare_node(self, node: Apply, storage_map: Any, compute_map: Any, impl: Any) -> None:
        """Called once, before `node` first runs."""

    def get_params(self, node: Apply) -> Any:
        """With a `params_type`: a last argument for `perform`, and `sub["params"]` in C code."""
        if not hasattr(getattr(self, "params_type", None), "get_params"):
            raise UnsupportedError(f"{self} has no get_params method")
        return self.params_type.get_params(self)  # type: ignore[attr-defined]

    def do_constant_folding(self, node: Apply) -> bool:
        """Whether `function` may run a node whose inputs are constant once, and keep its result."""
        return True

    make_thunk = thunks.default_thunk

    def make_c_thunk(
        self, node: Apply, storage_map: Any, compute_map: Any, no_recycling: Any
    ) -> Any:
        return thunks.as_thunk(thunks.c_runner(node), node, storage_map, compute_map)

    def make_py_thunk(
        self, node: Apply, storage_map: Any, compute_map: Any, no_recycling: Any
    ) -> Any:
        return thunks.as_thunk(thunks.python_runner(node), node, storage_map, compute_map)

    def c_code_cache_version(self) -> Any:
        return ()

    def c_support_code(self) -> str:
        return ""

    def _needs_nothing(self) -> list[str]:
        return []

    c_compile_args = c_header_dirs = c_headers = _needs_nothing
    c_init_code = c_lib_dirs = c_libraries = _needs_nothing

    def _c_body(self, *arguments: Any) -> str:
        return self.c_code(*arguments)  # type: ignore[attr-defined]

    def _properties(self) -> tuple[Any, ...]:
        return tuple(getattr(self, name) for name in self.__props__ or ())

    _props = _properties

    def _props_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__props__ or ()}

    @staticmethod
    def _get_test_value(x: Any) -> Any:
        return get_test_value(x if isinstance(x, Variable) else as_tensor(x))


class Op(OpDefaults, Operation, metaclass=ABCMeta):
    """An operation on variables. Subclass it to add your own.

    Define `make_node` (or list `itypes` and `otypes`), `perform` and, to differentiate through it,
    `grad(inputs, output_grads)`. `__props__` names the attributes that make two instances equal,
    so that their duplicate uses merge. With `infer_shape(node, shapes)`, asking for the shape of
    the result does not run the operation.

    In place of `perform` there may be `c_code(node, name, inputs, outputs, sub)`, which gives C++
    over NumPy's C API and is built by the system's compiler, or `make_thunk`. An operation that
    writes to its input `i` for its output `o` says so by `destroy_map = {o: [i]}`, and gets a copy.
    """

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

    def as_primitive(self) -> HostOp:
        return HostOp(self)

    def _runs_in_python(self) -> bool:
        return getattr(self.perform, "__func__", None) is not Op.perform

    def __eq__(self, other: Any) -> bool:
        if self.__props__ is None or type(other) is not type(self):
            return self is other
        return self._properties() == other._properties()

    def __hash__(self) -> int:
        return id(self) if self.__props__ is None else hash((type(self), self._properties()))

    def __str__(self) -> str:
        return self._described(self.__props__ or getattr(self, "__match_args__", ()))

    @classmethod
    def __subclasshook__(cls, kind: type) -> Any:
        """Programs walk graphs with `isinstance(x.owner.op, Op)`, and mean any operation."""
        return True if cls is Op and issubclass(kind, Operation) else NotImplemented
