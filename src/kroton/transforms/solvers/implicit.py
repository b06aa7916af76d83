"""Fixed points and roots, differentiated by the implicit function theorem and not step by step.

Each function is closed over what it reads, as an operation of `(x, *parameters)`. A rule then
applies it at the solution itself, which has derivatives by the same rule, so every order is right.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from kroton import linalg
from kroton import tensor as kt
from kroton.core.dtypes import FLOATS
from kroton.core.op import is_discrete
from kroton.core.serial import registered
from kroton.core.shared import SharedVariable
from kroton.core.variable import Variable
from kroton.errors import GraphTypeError
from kroton.ops.extents import extents
from kroton.ops.views import Identity
from kroton.tensor.elementwise import as_float
from kroton.transforms.autodiff import Lop, disconnected_grad
from kroton.transforms.autodiff.custom import with_gradient
from kroton.transforms.control import OpFromGraph, jacobian, while_loop
from kroton.transforms.control.replay import is_tensor
from kroton.transforms.control.tracing import Trace, next_value
from kroton.transforms.solvers.failures import check_options, if_solved

_TOLERANCES = {"float32": 1e-5, "float64": 1e-10}
_MOST_HALVINGS = 30


def _closed(
    function: Callable[[Variable], Any], x0: Variable
) -> tuple[OpFromGraph, list[Variable]]:
    """The function as an operation, and its operands after the first."""
    trace = Trace()
    x = trace.carry(x0, "x")
    y = next_value(x, trace.call(function, x))
    listed = [item for item in trace.captured([y]) if not isinstance(item, SharedVariable)]
    op = OpFromGraph([x, *listed], [y])
    return op, [*listed, *op.shared_inputs]


def _largest(x: Variable) -> Variable:
    return kt.max(kt.concatenate([kt.zeros(1, x.dtype), kt.ravel(abs(x))]))


@registered("Equation")
@dataclass(frozen=True, eq=False)
class _Equation:
    """`op(x, *parameters)` is `x`, or for a root is zero. Calling it is the solution's VJP."""

    op: OpFromGraph
    is_root: bool
    rtol: float
    max_steps: int
    on_error: str

    def solution(self, x0: Variable, parameters: Sequence[Variable], atol: Any) -> Variable:
        held = [disconnected_grad(x) if is_tensor(x) else x for x in parameters]

        def function(x: Variable) -> Variable:
            return self.op(x, *held)

        def is_close(x: Variable, change: Variable) -> Variable:
            return kt.isfinite(change) & (change <= atol + self.rtol * _largest(x))

        def goes_on(state: tuple[Variable, ...]) -> Variable:
            x, change, steps = state
            is_lost = (steps > 0) & ~kt.isfinite(change)
            return ~is_close(x, change) & ~is_lost & (steps < self.max_steps)

        def advance(state: tuple[Variable, ...]) -> tuple[Variable, ...]:
            x, _, steps = state
            if self.is_root:
                return *_newton_step(function, x), steps + 1
            following = function(x)
            return following, _largest(following - x), steps + 1

        start = disconnected_grad(x0), kt.constant(kt.inf, x0.dtype), kt.constant(0, "int64")
        x, change, _ = while_loop(goes_on, advance, start)
        name = "find_root" if self.is_root else "fixed_point, or its derivative,"
        message = f"{name} did not converge; start nearer, raise max_steps or loosen rtol"
        solved = if_solved(disconnected_grad(x), is_close(x, change), self.on_error, message)
        return with_gradient(solved, parameters, self)

    def __call__(self, g: Variable, out: Variable, *parameters: Variable) -> list[Variable | None]:
        x = Identity()(out)
        marked = [Identity()(p) if is_tensor(p) and not is_discrete(p) else p for p in parameters]
        y = self.op(x, *marked)
        adjoint = self._of_root(g, x, y) if self.is_root else self._of_fixed_point(g, x, y)
        pairs = list(zip(marked, parameters, strict=True))
        wrt = [mark for mark, parameter in pairs if mark is not parameter]
        terms = iter(Lop(y, wrt, adjoint, consider_constant=[x], disconnected_inputs="ignore"))
        return [None if mark is parameter else next(terms) for mark, parameter in pairs]

    def _of_root(self, g: Variable, x: Variable, y: Variable) -> Variable:
        transposed = _jacobian_matrix(y, x).T
        return -kt.reshape(
            linalg.solve(transposed, kt.ravel(g), on_error=self.on_error), extents(x)
        )

    def _of_fixed_point(self, g: Variable, x: Variable, y: Variable) -> Variable:
        op, parameters = _closed(lambda w: g + Lop(y, x, w, disconnected_inputs="ignore"), g)
        return _Equation(op, False, self.rtol, self.max_steps, self.on_error).solution(
            g, parameters, 0
        )


def _jacobian_matrix(y: Variable, x: Variable) -> Variable:
    return kt.reshape(jacobian(y, x, disconnected_inputs="ignore"), (x.size, x.size))


def _newton_step(
    function: Callable[[Variable], Variable], x: Variable
) -> tuple[Variable, Variable]:
    """The next point, and the length of the whole step. It is halved until the residual falls."""
    residual = function(x)
    step = linalg.solve(_jacobian_matrix(residual, x), kt.ravel(residual), on_error="nan")
    size = kt.norm(kt.ravel(residual))
    step = kt.where(kt.equal(size, 0), 0, kt.reshape(step, extents(x)))

    def is_worse(share: Variable) -> Variable:
        return ~(kt.norm(kt.ravel(function(x - share * step))) <= size) & (
            share > 2.0**-_MOST_HALVINGS
        )

    share = while_loop(is_worse, lambda share: share / 2, kt.constant(1, x.dtype))
    return x - share * step, _largest(step)


def _solved(
    function: Callable[[Variable], Any], x0: Any, is_root: bool, atol: Any, **options: Any
) -> Variable:
    start = as_float(x0)
    if start.dtype not in FLOATS:
        raise GraphTypeError(f"the starting point must be float32 or float64, not {start!r}")
    usual = _TOLERANCES[start.dtype]
    options["rtol"] = usual if options["rtol"] is None else options["rtol"]
    atol = usual**1.5 if atol is None else atol
    check_options(**options, atol=atol)
    start = kt.astype(start, start.dtype)
    op, parameters = _closed(function, start)
    return _Equation(op, is_root, **options).solution(start, parameters, atol)


def fixed_point(
    function: Callable[[Variable], Any],
    x0: Any,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    max_steps: int = 1000,
    on_error: str = "raise",
) -> Variable:
    """The tensor `x` for which `function(x) == x`, by repeating the function from `x0`.

    It stops when no element moves by more than `atol + rtol * max(abs(x))`. `rtol` is by default
    1e-5 in float32 and 1e-10 in float64, and `atol` that to the power of 1.5. If `max_steps` are
    too few, `on_error` is "raise" or "nan". Derivatives for whatever the function reads keep no
    step in memory, and none reaches `x0`.

    >>> a = kt.scalar("a")
    >>> root = kt.fixed_point(lambda x: (x + a / x) / 2, 1.0)
    >>> kt.function([a], [root, kt.grad(root, a)])(4)
    [array(2., dtype=float32), array(0.25, dtype=float32)]
    """
    return _solved(function, x0, False, atol, rtol=rtol, max_steps=max_steps, on_error=on_error)


def find_root(
    function: Callable[[Variable], Any],
    x0: Any,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    max_steps: int = 100,
    on_error: str = "raise",
) -> Variable:
    """A tensor `x` for which `function(x)`, of its shape, is zero, by Newton's method from `x0`.

    Each step makes the whole Jacobian, so use `vmap` for many separate equations. The options and
    the derivatives are those of `fixed_point`.

    >>> a = kt.scalar("a")
    >>> root = kt.find_root(lambda x: x**3 - a, 1.0)
    >>> np.round(kt.function([a], [root, kt.grad(root, a)])(8), 4)
    array([2.    , 0.0833], dtype=float32)
    """
    return _solved(function, x0, True, atol, rtol=rtol, max_steps=max_steps, on_error=on_error)
