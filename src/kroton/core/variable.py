"""The nodes of a graph: variables, constants, and applications of operations."""

from __future__ import annotations

import contextlib
import functools
import linecache
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType, SimpleNamespace
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from kroton.core import idioms
from kroton.core.dialect import NATIVE, Dialect, current_dialect, dialect_of
from kroton.core.dtypes import dtype_name, kind_code
from kroton.core.pickling import GraphObject
from kroton.core.serial import registered
from kroton.core.sizes import UNKNOWN, Size
from kroton.core.types import TensorType, Type, host_array, is_array
from kroton.errors import GraphTypeError, printable

_LIBRARY = os.path.dirname(os.path.dirname(__file__)) + os.sep
_NOT_THE_USERS = (_LIBRARY, "<frozen ", contextlib.__file__)  # The last wraps scoped functions.


@registered("Origin")
class Origin(NamedTuple):
    """The line of the user's program that built something."""

    file: str
    line: int

    def __str__(self) -> str:
        source = linecache.getline(self.file, self.line).strip()
        return f"{self.file}:{self.line}" + (f": {source}" if source else "")


_origin_at = functools.lru_cache(1024)(Origin)  # A line's nodes share one, which is pickled once.
_assumed_origin: ContextVar[Origin | None] = ContextVar("assumed_origin", default=None)


@contextmanager
def attributed_to(origin: Origin) -> Iterator[None]:
    """Blame this line for what the block builds: a copy of a node, say, or its derivative."""
    token = _assumed_origin.set(origin)
    try:
        yield
    finally:
        _assumed_origin.reset(token)


_records: ContextVar[tuple[set[Apply], ...]] = ContextVar("records", default=())


@contextmanager
def recording_nodes(record: set[Apply]) -> Iterator[None]:
    """Add to `record` every node that the block builds."""
    token = _records.set((*_records.get(), record))
    try:
        yield
    finally:
        _records.reset(token)


def is_users(frame: FrameType) -> bool:
    return not frame.f_code.co_filename.startswith(_NOT_THE_USERS)


def users_line() -> Origin:
    if assumed := _assumed_origin.get():
        return assumed
    frame = sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith(_NOT_THE_USERS):
        frame = frame.f_back
    return _origin_at(frame.f_code.co_filename, frame.f_lineno)


def warn_user(message: str) -> None:
    """Warn at the line of the user's program that called the library."""
    warnings.warn_explicit(message, UserWarning, *users_line())


@idioms.lacking(idioms.OF_VARIABLES)
class Variable(GraphObject):
    """A symbolic value. `==` compares elements, but in a Python condition it tests identity.

    `type` is the contract: a dtype, and which axes broadcast. `sizes` is all that is known of the
    shape: integers and `UNKNOWN` in a user's graph, expressions in a frozen one.
    """

    __array_priority__ = 1000  # Makes `array + variable` call `Variable.__radd__`.
    dialect: ClassVar[Dialect] = NATIVE
    weak = False  # A size, or arithmetic on sizes: natively it never widens a float.

    def __init__(
        self,
        type: Type,
        owner: Apply | None = None,
        index: int | None = None,
        name: str | None = None,
    ) -> None:
        if name is not None and not isinstance(name, str):
            raise GraphTypeError(f"a variable's name must be a string, not {name!r}")
        self.type: Any = type
        self.owner, self.index, self.name = owner, index, name
        shape = type.shape if isinstance(type, TensorType) else ()
        self.sizes: tuple[Size, ...] = tuple(UNKNOWN if n is None else n for n in shape)
        dialect = getattr(type, "dialect", NATIVE)
        (current_dialect() if dialect is NATIVE else dialect).adopt(self)

    @functools.cached_property
    def tag(self) -> SimpleNamespace:
        """A place for the user's own notes, and for `test_value`."""
        return SimpleNamespace()

    @property
    def dtype(self) -> str:
        return self.type.dtype

    @property
    def ndim(self) -> int:
        return self.type.ndim

    @property
    def broadcastable(self) -> tuple[bool, ...]:
        return self.type.broadcastable

    @property
    def static_shape(self) -> tuple[int | None, ...]:
        """The sizes known before any call; None for the others."""
        return tuple(size if isinstance(size, int) else None for size in self.sizes)

    @property
    def producer(self) -> Any:
        """The primitive that computes it, or None."""
        return self.owner.op.as_primitive() if self.owner else None

    @property
    def operands(self) -> list[Variable]:
        return self.owner.inputs if self.owner else []

    def _label(self) -> str:
        return self.name or (f"{self.owner.op}.{self.index}" if self.owner else f"<{self.type}>")

    def __str__(self) -> str:
        return repr(self) if self.dialect is NATIVE else self._label()

    def __format__(self, spec: str) -> str:
        """Within a sentence, a variable goes by its name alone."""
        is_short = self.dialect is NATIVE and self._listed_sizes is None
        return format(self._label() if is_short else str(self), spec)

    @property
    def _listed_sizes(self) -> tuple[int | None, ...] | None:
        """What is known of the shape that this variable holds, if it is some `x.shape`."""
        return getattr(vars(self).get("tag"), "listed_sizes", None)

    def __repr__(self) -> str:
        if not isinstance(self.type, TensorType):
            return printable(self._label())
        if self._listed_sizes is not None and not self.name:
            return str(self._listed_sizes)
        label = printable(self.name or self.producer or "tensor")
        return f"<{label}: {self.dtype}{list(self.sizes)}>"

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        raise GraphTypeError(
            f"{self!r} is symbolic and has no values; evaluate it with .eval() or a function, or "
            "call kroton's function in place of NumPy's, as kt.exp(x) for np.exp(x)"
        )

    def __float__(self) -> float:
        raise GraphTypeError(f"{self!r} is symbolic and has no value; {idioms.VALUES}")

    if TYPE_CHECKING:  # Operators and methods are bound by the layers that implement them.
        _Operator = Callable[..., "Variable"]
        __add__: ClassVar[_Operator]
        __radd__: ClassVar[_Operator]
        __sub__: ClassVar[_Operator]
        __rsub__: ClassVar[_Operator]
        __mul__: ClassVar[_Operator]
        __rmul__: ClassVar[_Operator]
        __truediv__: ClassVar[_Operator]
        __rtruediv__: ClassVar[_Operator]
        __floordiv__: ClassVar[_Operator]
        __rfloordiv__: ClassVar[_Operator]
        __mod__: ClassVar[_Operator]
        __rmod__: ClassVar[_Operator]
        __pow__: ClassVar[_Operator]
        __rpow__: ClassVar[_Operator]
        __matmul__: ClassVar[_Operator]
        __rmatmul__: ClassVar[_Operator]
        __and__: ClassVar[_Operator]
        __or__: ClassVar[_Operator]
        __xor__: ClassVar[_Operator]
        __lshift__: ClassVar[_Operator]
        __rshift__: ClassVar[_Operator]
        __lt__: ClassVar[_Operator]
        __le__: ClassVar[_Operator]
        __gt__: ClassVar[_Operator]
        __ge__: ClassVar[_Operator]
        __neg__: ClassVar[_Operator]
        __abs__: ClassVar[_Operator]
        __invert__: ClassVar[_Operator]
        __getitem__: ClassVar[_Operator]
        __iter__: ClassVar[Callable[..., Iterator[Variable]]]

        def __eq__(self, other: object) -> Any: ...
        def __ne__(self, other: object) -> Any: ...
        def __hash__(self) -> int: ...
        def __getattr__(self, name: str) -> Any: ...


Type.variable_class = Variable


@functools.cache
def _broadcasting_type(dtype: str, pattern: tuple[bool, ...]) -> TensorType:
    return TensorType(dtype, pattern)


def type_for(dtype: str, sizes: Sequence[Size]) -> TensorType:
    """The type of a computed tensor. Sizes stay out of it, so `x.type()` takes any shape."""
    return _broadcasting_type(dtype, tuple([size == 1 for size in sizes]))


def new_tensor(
    dtype: str, sizes: Sequence[Size], name: str | None = None, dialect: Dialect = NATIVE
) -> Variable:
    """A root that stands for a user's variable must be given its `dialect`."""
    variable = Variable(type_for(dtype, sizes), name=name)
    variable.sizes = tuple(sizes)
    dialect.adopt(variable)
    return variable


class Constant(Variable):
    """A variable whose value, `data`, is fixed."""

    is_held = False  # It is one number, and a program may ask for its gradient.

    @property
    def is_literal(self) -> bool:
        """Whether an operation may take a converted copy in its place."""
        return not (self.name or self.is_held)

    def __init__(self, type: Type, data: Any, name: str | None = None) -> None:
        super().__init__(type, name=name)
        self.data = type.filter(data)
        if isinstance(type, TensorType):
            self.sizes = self.data.shape

    @functools.cached_property
    def tag(self) -> SimpleNamespace:
        """It has a test value, since an operation on variables may give a constant."""
        return SimpleNamespace(test_value=self.data)

    def __str__(self) -> str:
        return self._label()

    def _label(self) -> str:
        if self.name or not isinstance(self.data, np.ndarray):
            return self.name or str(self.data)
        return " ".join(np.array2string(self.data, threshold=8, edgeitems=2).split())


# Each is shown a Python bool that is to be a tensor, and raises if a door's `==` gave it.
bool_checks: list[Callable[[bool], None]] = []


def constant(value: Any, dtype: Any = None, name: str | None = None) -> Constant:
    """A constant tensor holding a copy of `value`. Its axes of size 1 broadcast."""
    if type(value) is bool:
        for check in bool_checks:
            check(value)
    array = host_array(value)
    if kind_code(array.dtype) not in "biufc":
        raise GraphTypeError(f"cannot make a tensor from {value!r}; give numbers or an array")
    if dtype is None:
        dtype = array.dtype if is_array(value) else current_dialect().literal_dtype(value, array)
    dtype = dtype_name(dtype)
    with np.errstate(over="ignore"):
        data = np.array(array, dtype, order="C")
    data.flags.writeable = False
    return Constant(type_for(dtype, data.shape), data, name)


class Apply(GraphObject):
    """One use of an operation: `outputs = op(*inputs)`."""

    def __init__(
        self,
        op: Any,
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        origin: Origin | None = None,
    ) -> None:
        self.op: Any = op
        self.inputs, self.outputs = list(inputs), list(outputs)
        for variable in self.inputs + self.outputs:
            if not isinstance(variable, Variable):
                raise GraphTypeError(f"{op} was applied with {variable!r}, which is no variable")
        for index, output in enumerate(self.outputs):
            if output.owner is not None:
                raise GraphTypeError(f"{op} cannot produce {output}: another operation does")
            output.owner, output.index = self, index
        if (dialect := dialect_of(self.inputs + self.outputs)) is not NATIVE:
            for item in (self, *self.outputs):
                dialect.adopt(item)
        self.origin = origin or users_line()
        for record in _records.get():
            record.add(self)

    @property
    def primitive(self) -> Any:
        """`op` as the compiler and the transforms see it. Only a user's `Op` looks different."""
        return self.op.as_primitive()

    @functools.cached_property
    def tag(self) -> SimpleNamespace:
        return SimpleNamespace()

    def __repr__(self) -> str:
        return printable(f"{self.op}({', '.join(map(format, self.inputs))})")
