"""The elementwise primitive."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, overload

import numpy as np

from kroton.core import sizes as sz
from kroton.core.constraints import ShapeConstraints
from kroton.core.dtypes import COMPLEXES, DISCRETE, NARROW_FLOATS, complex_dtype, real_dtype
from kroton.core.introspection import OfInstances
from kroton.core.kernel import complexes
from kroton.core.kernel.expr import PREDICATES, Expr, literal
from kroton.core.op import Inferred, active_builder, fully_connected, size_of
from kroton.core.patterns import Pattern, uniform_value
from kroton.core.serial import loader, reduction
from kroton.core.sizes import UNKNOWN, Size
from kroton.core.variable import Variable
from kroton.errors import GraphTypeError, UnsupportedError
from kroton.ops import descriptions
from kroton.ops.batching import (
    always,
    over_leading_axes,
)
from kroton.ops.broadcast import sum_to
from kroton.ops.lowering import At, Map, Reader
from kroton.ops.promotion import all_weak, cast, promote, weakened
from kroton.ops.views import pad_rank, stretched_sizes

SCALARS: dict[str, Scalar] = {}
_REAL_VALUED = ("absolute", "real", "imag", "angle")
_OWN_COMPLEX_RULE = (*_REAL_VALUED, "conj", "sign", "add", "subtract", "negative", "where")


def _unless_overflowing(function: Callable[[Size, Size], Size]) -> Callable[..., Size | None]:
    """Integers wrap and sizes do not, which shows once a product is divided or bounded."""
    return lambda a, b: None if sz.may_overflow(a) or sz.may_overflow(b) else function(a, b)


SIZE_ARITHMETIC: dict[str, Callable[..., Size | None]] = {
    "add": lambda a, b: a + b,
    "subtract": lambda a, b: a - b,
    "multiply": lambda a, b: a * b,
    "negative": lambda a: -a,
    "floor_divide": _unless_overflowing(sz.quotient),
    "remainder": _unless_overflowing(sz.remainder),
    "minimum": _unless_overflowing(sz.minimum),
    "maximum": _unless_overflowing(sz.maximum),
}


@dataclass(frozen=True, eq=False)
class Scalar:
    """A function of scalars that share one dtype (`where` aside).

    `pullback(g, out, *operands)` scales `g` by each partial derivative. The Jacobian is diagonal,
    so it serves tangents as well as cotangents. `cost` is None if no back end has native code.
    """

    name: str
    arity: int
    domain: str  # "any", "number", "float", "quotient", "integer" or "comparison".
    reference: Callable[..., Any]
    pullback: Callable[..., Any] | None
    cost: int | None = 1
    commutes: bool = False
    has_order: bool = False  # The first operand picks one of a family, and code needs it constant.
    parameters: str = ""  # Their names, unless those are `x`, or `x1` and `x2`.
    doc: str | None = None  # None for a function that only the library calls.

    def __post_init__(self) -> None:
        SCALARS.setdefault(self.name, self)

    def __reduce__(self) -> tuple[Any, ...]:
        return reduction("scalar function", self.name)

    @property
    def is_variadic(self) -> bool:
        """Whether a call may give more than two operands."""
        return self.commutes and self.domain != "comparison"

    @property
    def signature(self) -> inspect.Signature:
        return descriptions.signature(self.parameters, self.arity, self.is_variadic)

    @property
    def docstring(self) -> str | None:
        traits = self.arity, self.is_variadic, self.domain
        return self.doc and descriptions.docstring(self.name, self.doc, *traits)


@loader("scalar function")
def _scalar_named(name: str) -> Scalar:
    return SCALARS[name]


@dataclass(frozen=True, eq=False)
class Elemwise(Map):
    """Apply a scalar function to operands that broadcast together."""

    scalar: Scalar
    batch = over_leading_axes
    batches_steps = always
    connection_pattern = fully_connected

    __name__ = OfInstances(lambda op: op.scalar.name)
    __signature__ = OfInstances(lambda op: op.scalar.signature)
    __doc__ = OfInstances(lambda op: op.scalar.docstring, __doc__)
    is_elementwise = True

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Elemwise) and other.scalar is self.scalar

    def __hash__(self) -> int:
        return id(self.scalar)

    def __str__(self) -> str:
        return self.scalar.name

    __repr__ = __str__

    @property
    def verb(self) -> str:
        return str(self) if str(self) in ("add", "subtract", "multiply", "divide") else super().verb

    @property
    def cost(self) -> int:
        return self.scalar.cost or 0

    @property
    def has_lowering(self) -> bool:
        return self.scalar.cost is not None

    def lowers(self, dtype: str) -> bool:
        if dtype in COMPLEXES:
            return self.scalar.name in ("complex", "where", *complexes.FUNCTIONS)
        # A step of the wider float would be rounded away.
        return dtype not in NARROW_FLOATS or self.scalar.name != "nextafter"

    @property
    def only_copies(self) -> bool:
        return self.scalar.name == "where"

    @property
    def scalar_functions(self) -> tuple[Scalar, ...]:
        return (self.scalar,)

    @property
    def vjp_is_adjoint(self) -> bool:
        return True

    @property
    def commutes(self) -> bool:
        return self.scalar.commutes

    @overload  # type: ignore[override]
    def __call__(self, first: Pattern, /, *operands: Any) -> Pattern: ...
    @overload
    def __call__(self, *operands: Variable | np.ndarray | np.generic | complex) -> Variable: ...
    def __call__(self, *operands: Any) -> Any:
        if any(isinstance(x, Pattern) for x in operands):
            return Pattern(self, operands)
        if len(operands) > 2 and self.scalar.is_variadic:
            return functools.reduce(self, operands)
        result = super().__call__(*operands)
        values = operands[1:] if self.scalar.name == "where" else operands
        if active_builder.get() is not None or not all_weak(values):
            return result
        if all_weak(operands):
            return weakened(result)
        return result if result.dtype != "float64" else cast(result, "float32")

    def prepare(self, *operands: Any) -> list[Variable]:
        function = self.scalar
        if len(operands) != function.arity:
            raise GraphTypeError(f"{self} takes {function.arity} operands, not {len(operands)}")
        conditions = [cast(operands[0], "bool")] if function.name == "where" else []
        values = promote(operands[len(conditions) :], function.domain)
        if function.domain == "integer" and values[0].dtype not in DISCRETE:
            raise GraphTypeError(f"{self} takes integers or booleans, not {values[0].dtype}")
        if function.name == "complex" and values[0].dtype in COMPLEXES:
            raise GraphTypeError("the real and imaginary parts of a complex number must be real")
        ndim = max(x.ndim for x in conditions + values)
        return [pad_rank(x, ndim) for x in conditions + values]

    def infer(self, need: ShapeConstraints, *operands: Variable) -> Inferred:
        name, dtype = self.scalar.name, operands[-1].dtype
        if name in PREDICATES:
            dtype = "bool"
        elif dtype in COMPLEXES and name in _REAL_VALUED:
            dtype = real_dtype(dtype)
        elif name == "complex":
            dtype = complex_dtype(dtype)
        return dtype, stretched_sizes(need, operands, operands[0].ndim)

    def reference(self, *values: np.ndarray) -> Any:
        return self.scalar.reference(*values)

    def pullback(self, g: Variable, out: Variable, *inputs: Variable) -> list[Variable | None]:
        """`g` times each partial derivative, before any summing over broadcast axes.

        A complex cotangent holds those of the real and the imaginary part, so it is scaled by the
        conjugate of a holomorphic function's derivative.
        """
        if self.scalar.pullback is None:
            raise UnsupportedError(f"{self} of {inputs[-1].dtype} has no derivative")
        flips = inputs[-1].dtype in COMPLEXES and self.scalar.name not in _OWN_COMPLEX_RULE
        flip: Any = Elemwise(SCALARS["conj"]) if flips else lambda term: term
        scaled = self.scalar.pullback(flip(g), out, *inputs)
        terms = scaled if isinstance(scaled, tuple) else [scaled]
        return [None if term is None else flip(term) for term in terms]

    def vjp(self, g: Variable, out: Variable, *inputs: Variable) -> list[Variable | None]:
        pairs = zip(self.pullback(g, out, *inputs), inputs, strict=True)
        return [None if scaled is None else sum_to(scaled, x) for scaled, x in pairs]

    def size_value(self, *inputs: Variable) -> Size:
        arithmetic = SIZE_ARITHMETIC.get(self.scalar.name)
        if arithmetic is None or inputs[0].dtype != "int64":
            return UNKNOWN
        # Only one level is looked at: a walk could be as deep as the graph.
        known = [UNKNOWN if isinstance(x.producer, Elemwise) else size_of(x) for x in inputs]
        if self.scalar.name == "remainder" and not (isinstance(known[1], int) and known[1]):
            return UNKNOWN  # The divisor may be 0, and then so is the result.
        value = arithmetic(*known)
        return UNKNOWN if value is None else value

    def element(self, k: Reader, at: At, out: Variable, *operands: Variable) -> Expr:
        known = [literal(uniform_value(operands[0]), out.dtype)] if self.scalar.has_order else []
        read = [k.read(x, at) for x in operands[len(known) :]]
        return Expr(self.scalar.name, out.dtype, (*known, *read))
