"""What a node can apply. The compiler and the transforms see every operation as a primitive."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, TypeAlias

import numpy as np

from kroton.config import config
from kroton.core.constraints import ShapeConstraints
from kroton.core.dialect import NATIVE, in_dialect
from kroton.core.dtypes import DISCRETE, INTEGERS
from kroton.core.serial import Registered
from kroton.core.shared import SharedVariable
from kroton.core.sizes import UNKNOWN, Size
from kroton.core.types import TensorType
from kroton.core.variable import (
    Apply,
    Constant,
    Origin,
    Variable,
    constant,
    new_tensor,
    users_line,
)
from kroton.errors import GraphTypeError, MissingInputError, UnsupportedError

Inferred = tuple[str, Sequence[Size]]
Extent: TypeAlias = "int | Variable"  # A size as a graph is built: a number, or an int64 scalar.


class Operation(Registered):
    """What a node applies: a `Primitive`, or a user's `Op`, for which a primitive stands in."""

    default_output: int | None = None  # The only output that a call returns.

    def make_node(self, *inputs: Any) -> Apply:
        raise NotImplementedError

    def __call__(self, *inputs: Any, return_list: bool = False, **options: Any) -> Any:
        node = self.make_node(*inputs, **options)
        if not isinstance(self, Primitive):  # Blame the caller, and not a user's own `make_node`.
            node.origin = users_line()
        compute_test_values(node)
        outputs = list(node.outputs)
        if self.default_output is not None:
            outputs = [outputs[self.default_output]]
        return outputs[0] if len(outputs) == 1 and not return_list else outputs

    def as_primitive(self) -> Primitive:
        """What the compiler and the transforms see."""
        raise NotImplementedError

    def _described(self, fields: Sequence[str]) -> str:
        details = ", ".join(f"{name}={getattr(self, name)}" for name in fields)
        return type(self).__name__ + (f"{{{details}}}" if details else "")

    def __str__(self) -> str:
        return self._described(getattr(self, "__match_args__", ()))


def run_node(node: Apply, values: Sequence[Any], impl: str | None = None) -> list[Any]:
    """Run a node, and hold its results to the declared types. `values` are never written.

    With `impl="py"`, a user's operation that has both Python and C code runs the former.
    """
    pairs = zip(node.outputs, node.primitive.run_on_host(node, values, impl), strict=True)
    return [held_to_type(node, output, value) for output, value in pairs]


def held_to_type(node: Apply, output: Variable, value: Any) -> Any:
    """What `node` gave for one of its outputs, as the type of that holds it."""
    try:
        return output.type.filter(value, allow_downcast=True)
    except TypeError as error:
        raise GraphTypeError(
            f"output {output.index} of {node.op}.perform does not fit its type: {error}"
            f"\n  built at {node.origin}"
        ) from None


def get_test_value(x: Variable) -> Any:
    """The value that stands in for `x` while the graph is built; `AttributeError` if none does."""
    if isinstance(x, Constant):
        return x.data
    if isinstance(x, SharedVariable):
        return x.get_value(borrow=True)
    return x.type.filter(x.tag.test_value)


def compute_test_values(node: Apply) -> None:
    """The one hook on a new node. It does nothing within `internal_graph`."""
    if config.test_values == "off":
        return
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


@contextmanager
def internal_graph() -> Iterator[None]:
    """What the block builds is for the engine alone: a compiler pass, say, or a loop's body.

    So it is built natively whoever called, and gets no test values. A user's method that the block
    calls finds the setting off, and so does not look for them.
    """
    with in_dialect(NATIVE), config.change(test_values="off"):
        yield


class GraphBuilder(Protocol):
    estimate: Any

    def apply(self, op: Primitive, inputs: Sequence[Variable]) -> list[Variable]: ...


active_builder: ContextVar[GraphBuilder | None] = ContextVar("active_builder", default=None)
_GUESSED_SIZE = 64


def choose_by_size(function: Callable[..., Any], *sizes: Size) -> Any:
    """For `expand`: `function` of the sizes' likely values. It may be asked again, with others."""
    if builder := active_builder.get():
        return builder.estimate.choose(function, *sizes)
    return function(*(size if isinstance(size, int) else _GUESSED_SIZE for size in sizes))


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
    if size.ndim or size.dtype not in INTEGERS:
        raise GraphTypeError(f"a size or position must be an integer scalar, not {size!r}")
    return size


def size_of(x: Variable) -> Size:
    """The value of a size operand, as far as it is known."""
    if isinstance(x, Constant):
        return int(x.data)
    return x.owner.primitive.size_value(*x.owner.inputs) if x.owner else UNKNOWN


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


def is_discrete(x: Variable) -> bool:
    return isinstance(x.type, TensorType) and x.dtype in DISCRETE


class OpProtocol:
    """The point at which `kroton.extend` lets code for `kt.Op` meet the primitives in a graph."""

    def member(self, op: Primitive, name: str) -> Any:
        """An attribute that `op` does not have as a primitive."""
        raise AttributeError(f"{type(op).__name__!r} object has no attribute {name!r}")

    def subclassed(self, kind: type[Primitive]) -> None:
        """Called for each new class of primitives."""


class Primitive(Operation):
    """An operation of the engine's own. Subclasses are frozen dataclasses.

    The first `tensors` operands (all, if None) are tensors. The rest are sizes: integer scalars,
    which `infer` and the lowerings get as `Size`s and `reference` gets as Python integers.
    A primitive that neither expands nor has a lowering runs on the host, through `reference`.

    With `multiple_results`, each rule takes and gives a list wherever it would have one result, and
    `vjp` gets None for a result that has no cotangent. Its lowering, if any, is a `CustomCall`.

    Passes learn what a primitive is from the traits and rules below, and keep no lists of classes.
    Every default is safe, so leaving one out costs only speed. Forward mode uses the method
    `jvp(tangents, out, *inputs)` if there is one, in which absent tangents are None.
    """

    tensors: ClassVar[int | None] = None
    multiple_results: ClassVar[bool] = False
    rearranges: ClassVar[bool] = False  # Every element of the result is one of its tensors'.
    # It picks elements of its first operand, and their derivatives too, as the others say. So an
    # elementwise function may be applied before it or after it.
    is_view: ClassVar[bool] = False
    # It is linear in all its operands that are not integers, taken together.
    linear: ClassVar[bool] = False
    # Each element of the result is a function of the operands' elements at the same position.
    is_elementwise: ClassVar[bool] = False
    converts: ClassVar[bool] = False  # It gives its operand in another dtype.
    # It is a view that shows every element of its operand exactly once.
    reorders: ClassVar[bool] = False
    # A backward loop should read its results from the forward one, and not compute them again.
    is_costly: ClassVar[bool] = False
    # Its host step's results need no check, and may be its operands' memory. Nothing writes them.
    lends_arrays: ClassVar[bool] = False
    # Its expansion may hold a loop, so it is taken before loops are opened, and never on the CPU.
    expands_to_loops: ClassVar[bool] = False
    op_protocol: ClassVar[OpProtocol] = OpProtocol()

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.op_protocol.subclassed(cls)

    if not TYPE_CHECKING:  # A type checker would stop finding misspelt names.

        def __getattr__(self, name: str) -> Any:
            return type(self).op_protocol.member(self, name)

    def as_primitive(self) -> Primitive:
        return self

    @property
    def only_copies(self) -> bool:
        """Whether it does no arithmetic on elements, and so cannot make a NaN."""
        return self.rearranges or self.is_view

    @property
    def vjp_is_adjoint(self) -> bool:
        """Whether `vjp` is right for complex numbers as it is, and not a plain transpose."""
        return self.rearranges

    @property
    def changes_gradient(self) -> bool:
        """Whether reverse mode may give another derivative through it than forward mode does."""
        return False

    @property
    def has_lowering(self) -> bool:
        """Whether the planner can make native code of it, for the dtypes that have such code."""
        return False

    @property
    def runs_on_host(self) -> bool:
        """Whether it is a host step, unless the target takes what `decompose` gives."""
        return not self.has_lowering and type(self).expand is Primitive.expand

    @property
    def checks_values(self) -> bool:
        """Whether it may refuse its operands' values, so that it counts even with no elements."""
        return False

    @property
    def verb(self) -> str:
        """Completes "cannot ..." in an error, before the operands."""
        return f"apply {self} to"

    def listed(self, results: Any) -> list[Any]:
        """What a rule gave, with one item for each result."""
        return list(results) if self.multiple_results else [results]

    def prepare(self, *operands: Any) -> list[Variable]:
        """Turn what the user passed into operands. Doing so twice changes nothing."""
        count = len(operands) if self.tensors is None else self.tensors
        return [*map(as_tensor, operands[:count]), *map(as_size, operands[count:])]

    def infer(self, need: ShapeConstraints, *operands: Any) -> Any:
        """The result's `Inferred` dtype and sizes. What must hold of sizes goes to `need`."""
        raise NotImplementedError

    def reference(self, *values: Any) -> Any:
        """The result, by NumPy. The operands are known to fit."""
        raise NotImplementedError

    def vjp(self, g: Any, out: Any, *inputs: Any) -> Sequence[Variable | None]:
        """The cotangents of the inputs. None, or leaving one off the end, means disconnected."""
        raise UnsupportedError(f"{self} has no derivative")

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        """For each input and output, whether a derivative can pass between them."""
        tensors = len(node.inputs[: self.tensors])
        # An integer operand of a result that is no integer holds positions.
        integral = list(map(is_discrete, node.outputs))
        return [
            [i < tensors and (is_integral or not is_discrete(x)) for is_integral in integral]
            for i, x in enumerate(node.inputs)
        ]

    def can_fold(self, node: Apply) -> bool:
        """Whether a node whose operands are constants may run once, before any call."""
        return True

    def expand(self, *inputs: Any) -> Any:
        """The same value from simpler primitives, or None. It is asked for as a graph freezes."""
        return None

    def decompose(self, *inputs: Any) -> Any:
        """The same value from custom calls, or None. The CPU prefers it to `expand`."""
        return None

    def measured_first(self, *inputs: Any) -> Variable | None:
        """`decompose` for a result whose sizes depend on data: a form that first computes them."""
        return None

    def batch(self, size: Extent, *operands: Any) -> Any:
        """The result for `size` examples, from `Batched` operands of which some tensor is mapped.

        A result that lacks the new first axis is shared by all the examples. With None, `vmap`
        batches the expansion, or else loops over the examples. `ops/batching.py` has common rules.
        """
        return None

    def batch_with_mapped_sizes(self, size: Extent, *operands: Any) -> Any:
        """`batch`, where the examples differ in a size operand. With None, `vmap` refuses."""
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

    def _checked(
        self, inputs: Sequence[Variable], arguments: list[Any], at: Origin
    ) -> list[Inferred]:
        need = ShapeConstraints()
        inferred = self.infer(need, *arguments)
        for broken in need.constraints:
            if broken.is_broken:
                pairs = zip(inputs[: self.tensors], arguments, strict=False)
                operands = [(x, known.sizes) for x, known in pairs]
                raise broken.failure(self.verb, operands, at).error()
        return self.listed(inferred)

    def make_node(self, *operands: Any) -> Apply:
        inputs, origin = self.prepare(*operands), users_line()
        inferred = self._checked(inputs, self.arguments(inputs), origin)
        outputs = [new_tensor(dtype, sizes) for dtype, sizes in inferred]
        if self.is_weak(inputs):
            outputs[0].weak = True
        return Apply(self, inputs, outputs, origin)

    def __call__(self, *operands: Any) -> Variable:  # type: ignore[override]
        """The result, or a list if there are several."""
        builder = active_builder.get()
        if builder is None:
            return super().__call__(*operands)
        results: Any = list(builder.apply(self, self.prepare(*operands)))
        return results[0] if len(results) == 1 else results

    def run_on_host(self, node: Apply, values: Sequence[Any], impl: str | None) -> list[Any]:
        count = len(values) if self.tensors is None else self.tensors
        sizes = [int(size) for size in values[count:]]
        stand_ins = [Variable(x.type) for x in node.inputs[:count]]
        for stand_in, value in zip(stand_ins, values, strict=False):
            stand_in.sizes = value.shape
        self._checked(node.inputs, [*stand_ins, *sizes], node.origin)
        pairs = zip(self.host_function(node)(*values), node.outputs, strict=True)
        with np.errstate(all="ignore"):
            return [np.asarray(result, y.dtype) for result, y in pairs]

    def host_function(self, node: Apply) -> Callable[..., Sequence[Any]]:
        """From the values of operands that are known to fit, to results that are not yet checked.

        A program makes it once, and calls it many times.
        """
        count, several = len(node.inputs[: self.tensors]), self.multiple_results
        has_sizes, reference = count < len(node.inputs), np.errstate(all="ignore")(self.reference)

        def run(*values: Any) -> Sequence[Any]:
            if has_sizes:
                values = (*values[:count], *map(int, values[count:]))
            try:
                return reference(*values) if several else [reference(*values)]
            except (IndexError, ValueError, AssertionError) as error:
                error.args = (f"{error}\n  built at {node.origin}",)
                raise

        return run


def fully_connected(op: Primitive, node: Apply) -> list[list[bool]]:
    """The `connection_pattern` of a primitive that takes no positions."""
    return [[True] * len(node.outputs) for _ in node.inputs]


class Opaque(Primitive):
    """A primitive with no shape rule, whose operands and results need not be tensors.

    It has a `make_node` of its own in place of `prepare` and `infer`, and no rewrite matches it.
    Unless the compiler opens it, as it does a loop, it is a host step, and the sizes of its
    results are read once it has run.
    """

    multiple_results = True
    vjp_is_adjoint = True
    changes_gradient = True
    connection_pattern = fully_connected
    __call__ = Operation.__call__

    @property
    def may_misdeclare(self) -> bool:
        """Whether `declared_shapes` is a user's word, to be taken only if the node need not run."""
        return False

    def make_node(self, *operands: Any) -> Apply:
        raise NotImplementedError

    def declared_shapes(self, node: Apply) -> Sequence[Sequence[Variable] | None]:
        """For each result, the scalars that give its sizes without running the node, or None."""
        return [None] * len(node.outputs)

    def run_on_host(self, node: Apply, values: Sequence[Any], impl: str | None) -> list[Any]:
        return self.listed(self.reference(*values))

    def host_function(self, node: Apply) -> Callable[..., Sequence[Any]]:
        return lambda *values: self.run_on_host(node, values, None)
