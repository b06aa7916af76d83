"""Reductions by a user's function of two scalars.

The function's graph gives the derivatives. Kernels get it as a `Formula`, where a sum has "add".
"""

from __future__ import annotations

import contextvars
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from kroton.core.constraints import ShapeConstraints
from kroton.core.dtypes import COMPLEXES, DISCRETE, NARROW_FLOATS, NATIVE_DTYPES, TABLE
from kroton.core.kernel.combiners import Formula, combined, operands
from kroton.core.kernel.expr import Expr, literal
from kroton.core.kernel.legalization import OF_REALS
from kroton.core.op import Inferred, active_builder, as_tensor, internal_graph
from kroton.core.serial import registered
from kroton.core.traversal import graph_inputs, postorder
from kroton.core.variable import Constant, Variable, constant, new_tensor, users_line
from kroton.errors import ArgumentError, GraphTypeError, UnsupportedError
from kroton.ops.broadcast import Reduce, filled_like
from kroton.ops.elemwise import SCALARS, Scalar
from kroton.ops.lowering import At, Map, Reader, Sweep, Trapping
from kroton.ops.promotion import cast
from kroton.ops.running import CumProd, Recurrence, delayed
from kroton.ops.slicing import reverse
from kroton.ops.views import restore_axes
from kroton.tensor.arguments import Axes, as_axes
from kroton.transforms.autodiff import grad
from kroton.transforms.control.call import OpFromGraph
from kroton.transforms.control.vectorizing import vectorize

_SAMPLES = {"f": (0.25, 0.375, 0.625), "i": (2, 3, 5), "u": (2, 3, 5), "b": (False, True)}


def _with_remedy(message: str) -> str:
    return f"{message}.\n  built at {users_line()}\n  `scan` takes any step, and any state."


class _Expressions(dict[Variable, Expr]):
    """A reader for a graph of scalars, each of which is one expression."""

    def read(self, x: Variable, at: At = (), mask: Expr | None = None) -> Expr:
        for y in postorder([x], lambda y: [] if y in self else y.operands):
            if y not in self:
                self[y] = self._lowered(y)
        return self[x]

    def _lowered(self, x: Variable) -> Expr:
        op = x.owner.primitive if x.owner else None
        if not x.ndim and x.dtype in NATIVE_DTYPES:
            if op is None:
                return literal(x.data, x.dtype)
            if isinstance(op, Map) and op.has_lowering and not isinstance(op, Trapping):
                if not any(f.has_order or f.name in OF_REALS for f in op.scalar_functions):
                    return op.element(self, (), x, *op.arguments(x.operands))
            elif not op.multiple_results and (expansion := op.expand(*x.operands)) is not None:
                return self.read(expansion)
        raise UnsupportedError(
            _with_remedy(f"reduce takes elementwise functions of real scalars, not {op or x!r}")
        )


@registered("Combiner")
@dataclass(frozen=True, eq=False)
class _Combiner:
    body: OpFromGraph
    identity: int | float

    def __str__(self) -> str:
        return str(self.body)

    @functools.cached_property
    def formula(self) -> Formula:
        return contextvars.copy_context().run(self._formula)

    def _formula(self) -> Formula:
        active_builder.set(None)  # Expansions must stay out of a graph that is being frozen.
        (result,) = self.body.inner_outputs
        known = _Expressions(zip(self.body.inner_inputs, operands(result.dtype), strict=True))
        with internal_graph():
            return Formula(known.read(result), literal(self.identity, result.dtype))

    @property
    def scalar_functions(self) -> tuple[Scalar, ...]:
        return tuple(SCALARS[expr.op] for expr in self.formula.steps if expr.op in SCALARS)

    def reference(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        values = self.formula.given(a, b)
        for expr in self.formula.steps:
            args = [values[arg] for arg in expr.args]
            if expr.op in SCALARS:
                args = [SCALARS[expr.op].reference(*args)]
            values[expr] = np.asarray(args[0] if args else expr.number).astype(expr.dtype)
        return np.broadcast_to(values[self.formula.value], np.broadcast_shapes(a.shape, b.shape))

    def slopes(self, totals: Variable, terms: Variable, axis: int) -> list[Variable]:
        """The derivatives of each running total, for the one before it and for its term."""

        def of_one(a: Variable, b: Variable) -> Any:
            return grad(self.body(a, b), [a, b], disconnected_inputs="ignore")

        return vectorize(of_one)(delayed(totals, axis, self.identity), terms)


@dataclass(frozen=True)
class CustomReduce(Reduce):
    function: _Combiner

    @property
    def combiner(self) -> Formula:
        return self.function.formula

    @property
    def scalar_functions(self) -> tuple[Scalar, ...]:
        return self.function.scalar_functions

    def reference(self, x: np.ndarray) -> np.ndarray:
        moved = np.moveaxis(x, self.axes, range(count := len(self.axes)))
        rows = moved.reshape(math.prod(moved.shape[:count]), *moved.shape[count:])
        nothing = np.full((1, *rows.shape[1:]), self.function.identity, x.dtype)
        while len(rows) != 1:
            if len(rows) % 2 or not len(rows):
                rows = np.concatenate([rows, nothing])
            else:
                rows = self.function.reference(rows[::2], rows[1::2])
        return rows[0]

    def vjp(self, g: Variable, out: Variable, x: Variable) -> list[Variable]:
        """That of combining the terms in order, one axis after another."""
        if x.dtype in DISCRETE:
            return [filled_like(x, 0, g.dtype)]
        slope = restore_axes(g, self.axes)
        for axis in self.axes:
            totals = CustomAccumulate(axis, self.function)(x)
            to_total, to_term = self.function.slopes(totals, x, axis)
            later = CumProd(axis)(delayed(reverse(to_total, [axis]), axis, 1))
            slope = slope * reverse(later, [axis]) * to_term
            x = restore_axes(CustomReduce((axis,), self.function)(x), [axis])
        return [slope]


@dataclass(frozen=True)
class CustomAccumulate(Sweep):
    """The running totals of a `CustomReduce` of floats, which its derivative needs."""

    axis: int
    function: _Combiner

    @property
    def start(self) -> float:
        return self.function.identity

    @property
    def scalar_functions(self) -> tuple[Scalar, ...]:
        return self.function.scalar_functions

    def infer(self, need: ShapeConstraints, x: Variable) -> Inferred:
        return x.dtype, x.sizes

    def reference(self, x: np.ndarray) -> np.ndarray:
        totals, total = np.moveaxis(x, self.axis, 0).copy(), np.asarray(self.start, x.dtype)
        for i, term in enumerate(totals):
            total = totals[i] = self.function.reference(total, term)
        return np.moveaxis(totals, 0, self.axis)

    def vjp(self, g: Variable, out: Variable, x: Variable) -> list[Variable]:
        to_total, to_term = self.function.slopes(out, x, self.axis)
        return [Recurrence(self.axis).backwards(to_total, g) * to_term]

    def step(self, k: Reader, at: At, previous: Expr, x: Variable) -> Expr:
        return combined(self.function.formula, previous, k.read(x, at))


def _traced(combine: Callable[..., Any], identity: Any, dtype: str) -> _Combiner:
    with np.errstate(invalid="ignore"):
        is_number = isinstance(identity, int | float | np.integer | np.floating | np.bool_)
        start = np.asarray(identity if is_number else np.nan).astype(dtype)
    if not is_number or (dtype in DISCRETE and start != identity):
        raise ArgumentError(f"the identity must be a number that {dtype} holds, not {identity!r}")
    with internal_graph():
        pair = [new_tensor(dtype, ()), new_tensor(dtype, ())]
        result = combine(*pair)
    if not isinstance(result, Variable) or result.type != pair[0].type:
        raise GraphTypeError(_with_remedy(f"reduce needs one {dtype} scalar, not {result!r}"))
    for x in graph_inputs([result], set(pair)):
        if not (x in pair or isinstance(x, Constant)):
            raise UnsupportedError(
                _with_remedy(f"the function of a reduce reads {x!r}; apply that to the terms")
            )
    name = getattr(combine, "__name__", "combine")
    return _Combiner(OpFromGraph(pair, [result], name=name), start.item())


def _check_laws(function: _Combiner, dtype: str) -> None:
    """Try a few values, since a function that breaks a law would give a result without meaning."""
    samples = np.array(_SAMPLES[np.dtype(dtype).kind], dtype)
    f, (a, b, c) = function.reference, np.meshgrid(samples, samples, samples)
    with np.errstate(all="ignore"):
        both, start = f(a, b), np.asarray(function.identity, dtype)
        laws = {
            "f(a, b) == f(b, a)": (both, f(b, a)),
            "f(f(a, b), c) == f(a, f(b, c))": (f(both, c), f(a, f(b, c))),
            f"f({start}, a) == a": (f(start, both), both),
            f"f({start}, {start}) == {start}": (f(start, start), start),
        }
        for law, (left, right) in laws.items():
            agree = left == right if dtype in DISCRETE else np.isclose(left, right, 1e-3, 1e-6)
            if not np.all(agree | np.isnan(right)):
                raise ArgumentError(_with_remedy(f"reduce needs {law}, which {function} breaks"))


def reduce(
    combine: Callable[[Variable, Variable], Variable],
    x: Any,
    axis: Axes = None,
    keepdims: bool = False,
    *,
    identity: float,
) -> Variable:
    """Combine the elements along `axis` by `combine(a, b)`, an elementwise function of two scalars.

    It fuses, vectorises and shares threads as `sum` does, so terms meet in any order. `combine`
    must be associative and commutative, and the number `identity` must change nothing; these are
    tried on a few values. It keeps the dtype of `x`, and reads no other variable.

    >>> either = kt.reduce(lambda a, b: a + b - a * b, [[0.5, 0.5], [0.25, 0]], 1, identity=0)
    >>> either.eval()
    array([0.75, 0.25], dtype=float32)
    """
    if not callable(combine):
        raise ArgumentError(f"reduce takes a function of two scalars first, not {combine!r}")
    x = as_tensor(x)
    if x.dtype in COMPLEXES:
        raise GraphTypeError(_with_remedy(f"reduce takes real numbers, not {x!r}"))
    dtype = TABLE[x.dtype].arithmetic if x.dtype in NARROW_FLOATS else x.dtype
    function, axes = _traced(combine, identity, dtype), as_axes(axis, x.ndim)
    _check_laws(function, dtype)
    total = CustomReduce(axes, function)(cast(x, dtype)) if axes else cast(x, dtype)
    # Kernels may hand on a lone term as it is, but `hypot(a, 0)`, say, is not `a`.
    total = vectorize(function.body)(total, constant(function.identity, dtype))
    return restore_axes(cast(total, x.dtype), axes if keepdims else ())
