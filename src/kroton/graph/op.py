"""Operations: the protocol that users implement, and the primitives that the engine knows."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, ClassVar, Protocol, TypeAlias

import numpy as np

from kroton.config import config
from kroton.errors import GraphTypeError, MissingInputError, UnsupportedError
from kroton.graph import thunks
from kroton.graph.requirements import Needs
from kroton.graph.serial import Registered
from kroton.graph.shared import SharedVariable
from kroton.graph.sizes import UNKNOWN, Size
from kroton.graph.types import TensorType, Type
from kroton.graph.variable import (
    Apply,
    Constant,
    Origin,
    Variable,
    constant,
    new_tensor,
    users_line,
)

Inferred = tuple[str, Sequence[Size]]
Extent: TypeAlias = "int | Variable"  # A size as a graph is built: a number, or an int64 scalar.


class _NodeMaker:
    """Holds `__call__` above `Op`, where Theano's clients reach for it by `super(Op, self)`."""

    default_output: int | None = None

    def __call__(self, *inputs: Any, return_list: bool = False, **options: Any) -> Any:
        node = self.make_node(*inputs, **options)  # type: ignore[attr-defined]
        if not isinstance(self, Primitive):  # Blame the caller, and not a user's own `make_node`.
            node.origin = users_line()
        if config.test_values != "off":
            compute_test_values(node)
        outputs = list(node.outputs)
        if self.default_output is not None:
            outputs = [outputs[self.default_output]]
        return outputs[0] if len(outputs) == 1 and not return_list else outputs


class Op(_NodeMaker, Registered):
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
        names = self.__props__ or getattr(self, "__match_args__", ())
        details = ", ".join(f"{name}={getattr(self, name)}" for name in names)
        return type(self).__name__ + (f"{{{details}}}" if details else "")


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


def run_node(node: Apply, values: Sequence[Any], impl: str | None = None) -> list[Any]:
    """Run a node, and hold its results to the declared types. `values` are never written.

    With `impl="py"`, an operation that has both `perform` and C code runs the former.
    """
    if isinstance(node.op, Primitive):
        cells: list[list[Any]] = [[None]]
        node.op.perform(node, list(values), cells)
        found: Sequence[Any] = cells[0]
    else:
        found = _runner(node, impl)(*_private(node, values))
    results = []
    for index, (output, value) in enumerate(zip(node.outputs, found, strict=True)):
        try:
            results.append(output.type.filter(value, allow_downcast=True))
        except TypeError as error:
            raise GraphTypeError(
                f"output {index} of {node.op}.perform does not fit its type: {error}"
                f"\n  built at {node.origin}"
            ) from None
    return results


def get_test_value(x: Variable) -> Any:
    """The value that stands in for `x` while the graph is built; `AttributeError` if none does."""
    if isinstance(x, Constant):
        return x.data
    if isinstance(x, SharedVariable):
        return x.get_value(borrow=True)
    return x.type.filter(x.tag.test_value)


def compute_test_values(node: Apply) -> None:
    values = []
    for x in node.inputs:
        try:
            values.append(get_test_value(x))
        except AttributeError:
            message = f"{node.op} needs a test value for {x}; set its .tag.test_value"
            if config.test_values == "raise":
                raise MissingInputError(message) from None
            if config.test_values == "warn":
                warnings.warn(message, stacklevel=3)
            return
    for output, value in zip(node.outputs, run_node(node, values, "py"), strict=True):
        output.tag.test_value = value


class GraphBuilder(Protocol):
    def apply(self, op: Primitive, inputs: Sequence[Variable]) -> Variable: ...


active_builder: ContextVar[GraphBuilder | None] = ContextVar("active_builder", default=None)


def _not_a_sequence(value: Any) -> Variable:
    raise GraphTypeError(f"cannot make a tensor from {value!r}")


class _Conversions:
    stack: Callable[[Any], Variable] = staticmethod(_not_a_sequence)  # Bound by `kroton.ops`.


conversions = _Conversions()


def _holds_variables(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_holds_variables, value))
    return isinstance(value, Variable)


def as_tensor(value: Any) -> Variable:
    """A tensor variable as it is; a list of them stacked; anything else as a constant."""
    if not isinstance(value, Variable):
        return conversions.stack(value) if _holds_variables(value) else constant(value)
    if not isinstance(value.type, TensorType):
        raise GraphTypeError(f"{value} is not a tensor: its type is {value.type}")
    return value


def as_size(value: Any) -> Variable:
    if isinstance(value, int | np.integer):
        return constant(max(-(2**63), min(int(value), 2**63 - 1)), "int64")
    size = as_tensor(value)
    if size.ndim or "int" not in size.dtype:
        raise GraphTypeError(f"a size or position must be an integer scalar, not {size!r}")
    return size


def size_of(x: Variable) -> Size:
    """The value of a size operand, as far as it is known."""
    if isinstance(x, Constant):
        return int(x.data)
    return x.owner.op.size_value(*x.owner.inputs) if isinstance(x.producer, Primitive) else UNKNOWN  # type: ignore[union-attr]


class Batched(Protocol):
    """An operand as a batching rule sees it: what stands for one example's variable."""

    @property
    def value(self) -> Variable: ...

    @property
    def mapped(self) -> bool:
        """Whether `value` has a first axis of examples. Otherwise they all share it."""

    @property
    def lifted(self) -> Variable:
        """The value with a first axis, which may be broadcast."""

    def stretched(self, size: Extent) -> Variable:
        """The value with a first axis of `size` examples."""


class Primitive(Op):
    """An operation of the engine, with one output. Subclasses are frozen dataclasses.

    The first `tensors` operands (all, if None) are tensors. The rest are sizes: integer scalars,
    which `infer` and the lowerings get as `Size`s and `reference` gets as Python integers.
    A primitive that neither expands nor has a lowering runs on the host, through `reference`.

    Passes learn what a primitive is from the traits and rules below, and keep no lists of classes.
    Every default is safe, so leaving one out costs only speed. Forward mode uses the method
    `jvp(tangents, out, *inputs)` if there is one, in which absent tangents are None.
    """

    tensors: ClassVar[int | None] = None
    rearranges: ClassVar[bool] = False  # Every element of the result is one of its tensors'.
    # It picks elements of its first operand, and their derivatives too, as the others say. So an
    # elementwise function may be applied before it or after it.
    is_view: ClassVar[bool] = False
    # It is linear in all its operands that are not integers, taken together.
    linear: ClassVar[bool] = False

    @property
    def only_copies(self) -> bool:
        """Whether it does no arithmetic on elements, and so cannot make a NaN."""
        return self.rearranges or self.is_view

    @property
    def has_lowering(self) -> bool:
        """Whether the planner can make native code of it, for the dtypes that have such code."""
        return False

    @property
    def runs_on_host(self) -> bool:
        """Whether it is a host step in every function."""
        return not self.has_lowering and type(self).expand is Primitive.expand

    @property
    def checks_values(self) -> bool:
        """Whether it may refuse its operands' values, so that it counts even with no elements."""
        return False

    @property
    def verb(self) -> str:
        """Completes "cannot ..." in an error, before the operands."""
        return f"apply {self} to"

    def prepare(self, *operands: Any) -> list[Variable]:
        """Turn what the user passed into operands. Doing so twice changes nothing."""
        count = len(operands) if self.tensors is None else self.tensors
        return [*map(as_tensor, operands[:count]), *map(as_size, operands[count:])]

    def infer(self, need: Needs, *operands: Any) -> Inferred:
        """The result's dtype and sizes. What must hold of the operands' sizes goes to `need`."""
        raise NotImplementedError

    def reference(self, *values: Any) -> Any:
        """The result, by NumPy. The operands are known to fit."""
        raise NotImplementedError

    def vjp(self, g: Variable, out: Variable, *inputs: Any) -> Sequence[Variable | None]:
        """The cotangents of the inputs. None, or leaving one off the end, means disconnected."""
        raise UnsupportedError(f"{self} has no derivative")

    def expand(self, *inputs: Any) -> Variable | None:
        """The same value from simpler primitives, asked for once the graph is frozen."""
        return None

    def batch(self, size: Extent, *operands: Any) -> Any:
        """The result for `size` examples, from `Batched` operands of which some tensor is mapped.

        A result that lacks the new first axis is shared by all the examples. With None, `vmap`
        batches the expansion, or else loops over the examples. `ops/batching.py` has common rules.
        """
        return None

    def batches_steps(self, varying: Sequence[bool], *inputs: Any) -> bool:
        """Whether it pays to `batch` it over all a loop's steps, given which operands vary."""
        return False

    def indices(self, inputs: Sequence[Variable]) -> Sequence[Variable]:
        """The operands that hold positions, which may be out of range."""
        return ()

    def size_value(self, *inputs: Any) -> Size:
        """The result's value, if it is a size that is known without running anything."""
        return UNKNOWN

    def is_weak(self, inputs: Sequence[Variable]) -> bool:
        return self.rearranges and all(x.weak for x in inputs[: self.tensors])

    def arguments(self, inputs: Sequence[Variable]) -> list[Any]:
        """The operands as `infer` and the lowerings take them."""
        if self.tensors is None:
            return list(inputs)
        return [*inputs[: self.tensors], *map(size_of, inputs[self.tensors :])]

    def _checked(self, inputs: Sequence[Variable], arguments: list[Any], at: Origin) -> Inferred:
        need = Needs()
        inferred = self.infer(need, *arguments)
        for broken in need.requirements:
            if broken.is_broken:
                pairs = zip(inputs[: self.tensors], arguments, strict=False)
                operands = [(x, known.sizes) for x, known in pairs]
                raise broken.failure(self.verb, operands, at).error()
        return inferred

    def make_node(self, *operands: Any) -> Apply:
        inputs, origin = self.prepare(*operands), users_line()
        output = new_tensor(*self._checked(inputs, self.arguments(inputs), origin))
        if self.is_weak(inputs):
            output.weak = True
        return Apply(self, inputs, [output], origin)

    def __call__(self, *operands: Any) -> Variable:  # type: ignore[override]
        builder = active_builder.get()
        if builder is None:
            return super().__call__(*operands)
        return builder.apply(self, self.prepare(*operands))

    def perform(self, node: Apply, inputs: list[Any], output_storage: list[list[Any]]) -> None:
        count = len(inputs) if self.tensors is None else self.tensors
        sizes = [int(size) for size in inputs[count:]]
        stand_ins = [Variable(x.type) for x in node.inputs[:count]]
        for stand_in, value in zip(stand_ins, inputs, strict=False):
            stand_in.sizes = value.shape
        dtype, _ = self._checked(node.inputs, [*stand_ins, *sizes], node.origin)
        try:
            with np.errstate(all="ignore"):
                output_storage[0][0] = np.asarray(self.reference(*inputs[:count], *sizes), dtype)
        except (IndexError, ValueError, AssertionError) as error:
            error.args = (f"{error}\n  built at {node.origin}",)
            raise
