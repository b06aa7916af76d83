"""Handing a loss and its derivatives to `scipy.optimize`."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from kroton.core.dtypes import COMPLEXES
from kroton.core.shared import SharedVariable
from kroton.core.types import TensorType
from kroton.core.variable import Variable
from kroton.errors import ArgumentError, ShapeError
from kroton.ops.functions import where
from kroton.optim.base import trainable
from kroton.runtime.function import Function, function
from kroton.transforms.autodiff import Lop, grad
from kroton.transforms.control.state import Tracking

_WITHOUT_GRADIENT = ("nelder-mead", "powell", "cobyla", "cobyqa")
_WITH_PRODUCT = ("newton-cg", "trust-ncg", "trust-krylov", "trust-constr")
_WITH_MATRIX = ("dogleg", "trust-exact")


def _reals(array: np.ndarray) -> np.ndarray:
    wide = "complex128" if np.iscomplexobj(array) else "float64"
    return np.asarray(array, wide).ravel().view("float64")


def _numbers(reals: Any, dtype: str) -> np.ndarray:
    flat = np.ascontiguousarray(reals, "float64")
    return np.asarray(flat.view("complex128") if dtype in COMPLEXES else flat, dtype)


class Objective:
    """A scalar `loss` as a function of one float64 vector, which holds all of `params` in order.

    A complex number takes two places. `disconnected_inputs` is as for `grad`.
    `inputs` gives the loss's other inputs their values. Calling it gives the loss and its gradient.
    Only `assign` changes a shared variable, so random draws are the same in every call.

    >>> w = kt.shared([1.0, 2.0])
    >>> objective = kt.optim.Objective((w**3).sum(), [w])
    >>> objective(objective.start)
    (9.0, array([ 3., 12.]))
    >>> objective.hessp(objective.start, [1, 0])
    array([6., 0.])
    """

    def __init__(
        self,
        loss: Variable,
        params: Iterable[SharedVariable],
        inputs: Mapping[Variable, Any] | None = None,
        *,
        disconnected_inputs: str = "raise",
    ) -> None:
        if not isinstance(inputs, Mapping | None):
            raise ArgumentError(
                "inputs is a dict from variables to their values, such as {x: data}"
            )
        self._params, self._inputs = trainable(params), dict(inputs or {})
        self._loss = loss
        self._grads = grad(loss, self._params, disconnected_inputs=disconnected_inputs)
        values = [param.get_value(borrow=True) for param in self._params]
        self._shapes = [value.shape for value in values]
        self._ends = np.cumsum([_reals(value).size for value in values])
        self.start = self._joined(values)

    def _stand_ins(self) -> list[Variable]:
        return [TensorType(param.dtype, param.static_shape)() for param in self._params]

    def _compiled(self, outputs: Any, more: Iterable[Variable] = ()) -> Function:
        point = self._stand_ins()
        return function(
            [*point, *more, *self._inputs],
            outputs,
            givens=dict(zip(self._params, point, strict=True)),
            no_default_updates=True,
            on_unused_input="ignore",
        )

    @functools.cached_property
    def _value(self) -> Function:
        return self._compiled(self._loss)

    @functools.cached_property
    def _slope(self) -> Function:
        return self._compiled([self._loss, *self._grads])

    @functools.cached_property
    def _product(self) -> Function:
        direction = self._stand_ins()  # The Hessian is symmetric, and reverse mode knows every op.
        products = Lop(self._grads, self._params, direction, disconnected_inputs="ignore")
        return self._compiled(products, direction)

    @functools.cached_property
    def _settled(self) -> tuple[list[SharedVariable], Function | None]:
        """The inputs never change, so each state goes to where its moves would take it at last."""
        moves = Tracking([self._loss]).moves()
        limits = [where(keep < 1, added / (1 - keep), x) for x, (keep, added) in moves.items()]
        return list(moves), self._compiled(limits) if moves else None

    def _joined(self, arrays: Iterable[np.ndarray]) -> np.ndarray:
        return np.concatenate(list(map(_reals, arrays)))

    def _split(self, vector: Any) -> list[np.ndarray]:
        if np.shape(vector) != self.start.shape:
            raise ShapeError(
                f"the parameters have {self.start.size} elements in all, "
                f"but the vector has shape {np.shape(vector)}"
            )
        parts = zip(np.split(vector, self._ends[:-1]), self._shapes, self._params, strict=True)
        return [_numbers(part, param.dtype).reshape(shape) for part, shape, param in parts]

    def __call__(self, x: Any) -> tuple[float, np.ndarray]:
        loss, *grads = self._slope(*self._split(x), *self._inputs.values())
        return float(loss), self._joined(grads)

    def value(self, x: Any) -> float:
        """The loss alone."""
        return float(self._value(*self._split(x), *self._inputs.values()))

    def hessp(self, x: Any, p: Any) -> np.ndarray:
        """The product of the Hessian at `x` and the vector `p`, without making the Hessian."""
        return self._joined(self._product(*self._split(x), *self._split(p), *self._inputs.values()))

    def hess(self, x: Any) -> np.ndarray:
        """The Hessian, from one product for each element of `x`."""
        return np.array([self.hessp(x, p) for p in np.eye(self.start.size)])

    def assign(self, x: Any) -> None:
        """Give the parameters the values in `x`, and running statistics those that they lead to."""
        values, (states, settled) = self._split(x), self._settled
        values += settled(*values, *self._inputs.values()) if settled else []
        for param, value in zip([*self._params, *states], values, strict=True):
            param.set_value(value)


def minimize(
    loss: Variable,
    params: Iterable[SharedVariable],
    inputs: Mapping[Variable, Any] | None = None,
    *,
    method: Any = "L-BFGS-B",
    disconnected_inputs: str = "raise",
    **arguments: Any,
) -> Any:
    """Run `scipy.optimize.minimize` on an `Objective`, set `params` to its answer, and return that.

    The method gets the derivatives that it can use, and the other `arguments`, such as `bounds`,
    `callback` and `options`. A run that raises an error leaves the parameters as they were.

    >>> w, x = kt.shared(np.zeros(2)), kt.vector("x", dtype="float64")
    >>> result = kt.optim.minimize(((w - x) ** 2).sum(), [w], {x: [1, 2]}, method="trust-ncg")
    >>> bool(result.success), w.get_value().round(6).tolist()
    (True, [1.0, 2.0])
    """
    objective = Objective(loss, params, inputs, disconnected_inputs=disconnected_inputs)
    name = method.lower() if isinstance(method, str) else None
    given: dict[str, Any] = {"fun": objective, "jac": True}
    if name in _WITHOUT_GRADIENT:
        given = {"fun": objective.value}
    elif name in _WITH_MATRIX:
        given["hess"] = objective.hess
    elif name in _WITH_PRODUCT or callable(method):
        given["hessp"] = objective.hessp
    scipy_minimize = importlib.import_module("scipy.optimize").minimize  # It is slow to import.
    result = scipy_minimize(x0=objective.start, method=method, **given, **arguments)
    objective.assign(result.x)
    return result
