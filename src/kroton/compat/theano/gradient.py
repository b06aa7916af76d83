"""Derivatives, and the markers that alter them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

import kroton as kt
from kroton import Variable, check_grad
from kroton.config import config
from kroton.errors import DisconnectedInputError, GradientError
from kroton.errors import NullGradientError as NullTypeGradError
from kroton.extend.autodiff import (
    DisconnectedType,
    NullType,
    dependencies,
    grad_not_implemented,
    grad_undefined,
)
from kroton.extend.evaluation import compute_test_values
from kroton.extend.graph import ancestors, flatten, pairs_of, toposort
from kroton.extend.primitives import (
    DisconnectedGrad,
    GradClip,
    GradScale,
    IfElse,
    UndefinedGrad,
    ZeroGrad,
)
from kroton.extend.types import DISCRETE

from ._door import door
from ._sources import derived_from, used_by, variables_in
from .compile.mode import get_mode
from .gof.null_type import null_type

zero_grad_, disconnected_grad_, undefined_grad_ = ZeroGrad(), DisconnectedGrad(), UndefinedGrad()
ConsiderConstant, consider_constant_ = ZeroGrad, zero_grad_
disconnected_type = DisconnectedType()
zero_grad = consider_constant = door(kt.zero_grad)
disconnected_grad = door(kt.disconnected_grad)
undefined_grad = door(kt.undefined_grad)
grad_scale = door(kt.grad_scale)
subgraph_grad = door(kt.subgraph_grad)


def _listed(items: Any) -> list[Any]:
    return list(items) if isinstance(items, list | tuple) else [items]


@door
def grad_clip(x: Any, lower_bound: float, upper_bound: float) -> Variable:
    return kt.grad_clip(x, lower_bound, upper_bound)


def _steer(sources: list[Variable], cost: Variable) -> bool:
    """Whether each reaches the condition of an `ifelse`, which in Theano connects it to `cost`."""
    conditions = [x.operands[-1] for x in ancestors([cost]) if isinstance(x.producer, IfElse)]
    return len(set().union(*dependencies(sources, conditions))) == len(sources)


def _spread(gradient: Any, x: Any) -> Any:
    """A scalar that is given as the gradient of a tensor stands for each of its elements."""
    tensors = all(isinstance(getattr(y, "type", None), kt.TensorType) for y in (gradient, x))
    is_short = tensors and x.ndim and not gradient.ndim
    return kt.broadcast_to(gradient, x.shape) if is_short else gradient


def _fill_in_test_values(results: Any) -> None:
    """The derivative of an `OpFromGraph` is built without them."""
    if config.test_values != "off":
        with config.change(test_values="ignore"):
            for node in toposort(variables_in(results)):
                if not hasattr(node.outputs[0].tag, "test_value"):
                    compute_test_values(node)


@door
def grad(
    cost: Variable | None,
    wrt: Any,
    consider_constant: Any = None,
    disconnected_inputs: str = "raise",
    add_names: bool = True,
    known_grads: Any = None,
    return_disconnected: str = "zero",
    null_gradients: str = "raise",
) -> Any:
    seed = dict(known_grads or ()).get(cost)
    if isinstance(getattr(seed, "type", None), NullType):
        raise NullTypeGradError(f"the gradient of the cost is null: {seed.type.why_null}")  # type: ignore[union-attr]
    differentiate = functools.partial(
        kt.grad,
        cost,
        wrt,
        known_grads=[(x, _spread(g, x)) for x, g in pairs_of(known_grads, "known_grads")],
        consider_constant=None if consider_constant is None else list(consider_constant),
        return_disconnected=return_disconnected,
        null_gradients=null_gradients,
    )
    try:
        gradients = differentiate(disconnected_inputs=disconnected_inputs)
    except DisconnectedInputError:
        found = differentiate(disconnected_inputs="ignore", return_disconnected="Disconnected")
        pairs = zip(variables_in(wrt), variables_in(found), strict=True)
        absent = [x for x, g in pairs if isinstance(g.type, DisconnectedType)]
        if cost is None or not _steer(absent, cost):
            raise
        gradients = differentiate(disconnected_inputs="ignore")
    if cost is not None and cost.dtype in DISCRETE and seed is None:
        leaves, structure = flatten(gradients)
        pairs = zip(variables_in(wrt), leaves, strict=True)
        gradients = structure.rebuild([kt.ones_like(g) if x is cost else g for x, g in pairs])
    _fill_in_test_values(gradients)
    derived_from(gradients, cost)
    if add_names and cost is not None and cost.name:
        for x, g in zip(_listed(wrt), _listed(gradients), strict=True):
            if isinstance(g, Variable) and x.name and g.owner and not g.name:
                g.name = f"(d{cost.name}/d{x.name})"
    return gradients


@door
def Lop(
    f: Any,
    wrt: Any,
    eval_points: Any,
    consider_constant: Any = None,
    disconnected_inputs: str = "raise",
) -> Any:
    products = kt.Lop(
        _listed(f),
        wrt,
        _listed(eval_points),
        consider_constant=None if consider_constant is None else list(consider_constant),
        disconnected_inputs=disconnected_inputs,
    )
    return derived_from(products, f)


@door
def Rop(
    f: Any,
    wrt: Any,
    eval_points: Any,
    disconnected_outputs: str = "raise",
    return_disconnected: str = "zero",
) -> Any:
    moving = set(variables_in(wrt))
    if all(not moving.isdisjoint(used_by([y])) for y in variables_in(f)):
        disconnected_outputs = "ignore"  # Such as a gradient that is constant in `wrt`.
    products = kt.Rop(
        f,
        _listed(wrt),
        _listed(eval_points),
        disconnected_outputs=disconnected_outputs,
        return_disconnected=return_disconnected,
    )
    return derived_from(products, f, eval_points)


@door
def jacobian(
    expression: Variable,
    wrt: Any,
    consider_constant: Any = None,
    disconnected_inputs: str = "raise",
) -> Any:
    constants = None if consider_constant is None else list(consider_constant)
    rows = kt.jacobian(
        expression, wrt, consider_constant=constants, disconnected_inputs=disconnected_inputs
    )
    return derived_from(rows, expression)


@door
def hessian(
    cost: Variable, wrt: Any, consider_constant: Any = None, disconnected_inputs: str = "raise"
) -> Any:
    constants = None if consider_constant is None else list(consider_constant)
    rows = kt.hessian(
        cost, wrt, consider_constant=constants, disconnected_inputs=disconnected_inputs
    )
    return derived_from(rows, cost)


@door
def verify_grad(
    fun: Callable[..., Any],
    pt: Sequence[Any],
    n_tests: int = 2,
    rng: np.random.RandomState | None = None,
    eps: float | None = None,
    out_type: Any = None,
    abs_tol: float | None = None,
    rel_tol: float | None = None,
    mode: Any = None,
    cast_to_output_type: bool = False,
    no_debug_ref: bool = True,
) -> None:
    # `out_type` and `cast_to_output_type` set the precision of the sums, which is always float64.
    def in_floats(*inputs: Variable) -> list[Variable]:
        """A result that is an integer has a gradient too, which is zero."""
        results = _listed(fun(*inputs))
        return [kt.astype(y, "float64") if y.dtype in DISCRETE else y for y in results]

    with config.change(backend=get_mode(mode).backend or config.backend):
        check_grad(
            in_floats,
            pt,
            modes=["reverse"],
            eps=eps,
            rtol=rel_tol,
            atol=abs_tol or 0.0,
            trials=n_tests,
            seed=0 if rng is None else rng.randint(2**31),
        )


verify_grad.E_grad = GradientError  # type: ignore[attr-defined]


def format_as(use_list: bool, use_tuple: bool, outputs: Any) -> Any:
    items = _listed(outputs)
    return items if use_list else tuple(items) if use_tuple else items[0]


class numeric_grad:
    """`gf` is the gradient of the Python function `f` at `pt`, by forward differences."""

    type_eps: ClassVar = {"float64": 1e-7, "float32": 3e-4, "float16": 1e-1}

    def __init__(self, f: Any, pt: Any, eps: float | None = None, out_type: Any = None) -> None:
        arrays = [np.array(x) for x in _listed(pt)]
        single = out_type == "float32" or any(x.dtype == "float32" for x in arrays)
        step, here = eps or self.type_eps["float32" if single else "float64"], np.array(f(*arrays))
        slopes = [np.zeros(x.shape) for x in arrays]
        for x, slope in zip(arrays, slopes, strict=True):
            for index in np.ndindex(x.shape):
                before = x[index]
                x[index] += step
                slope[index] = (f(*arrays) - here) / step
                x[index] = before
        self.gf: Any = slopes if isinstance(pt, list | tuple) else slopes[0]

    @staticmethod
    def abs_rel_err(a: Any, b: Any) -> tuple[np.ndarray, np.ndarray]:
        gap = np.asarray(abs(a - b))
        return gap, np.asarray(gap / np.maximum(abs(a) + abs(b), 1e-8))

    def abs_rel_errors(self, g_pt: Any) -> list[tuple[np.ndarray, np.ndarray]]:
        return [self.abs_rel_err(*pair) for pair in zip(g_pt, _listed(self.gf), strict=True)]

    def max_err(self, g_pt: Any, abs_tol: float, rel_tol: float) -> tuple[int, int, float, float]:
        """The worst element: its argument, its flat position, and its two errors."""
        found = [
            (argument, position, gap, ratio)
            for argument, (gaps, ratios) in enumerate(self.abs_rel_errors(g_pt))
            for position, (gap, ratio) in enumerate(zip(gaps.flat, ratios.flat, strict=True))
        ]
        return max(found, key=lambda item: min(item[2] / abs_tol, item[3] / rel_tol))
