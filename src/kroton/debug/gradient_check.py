"""Checking symbolic derivatives against finite differences."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kroton.core.dialect import NATIVE, in_dialect
from kroton.core.dtypes import COMPLEXES, FLOATS
from kroton.core.trees import flatten
from kroton.core.types import host_array
from kroton.core.variable import Variable, type_for
from kroton.errors import ArgumentError, GradientError
from kroton.ops.broadcast import Sum
from kroton.ops.cloning import require_variables
from kroton.ops.functions import absolute, complex, imag, real, sin
from kroton.ops.promotion import cast
from kroton.ops.views import iota_along
from kroton.runtime.function import function
from kroton.transforms.autodiff import Rop, grad

_STEP = {"float32": 3e-3, "float64": 1e-6}
_TOLERANCE = {"float32": 1e-2, "float64": 1e-5}


def _float_parts(y: Variable) -> list[Variable]:
    dtype = getattr(y.type, "dtype", None)
    return [real(y), imag(y)] if dtype in COMPLEXES else [y] if dtype in FLOATS else []


def _projected(outputs: Sequence[Variable], rng: np.random.Generator) -> tuple[Variable, Variable]:
    """A sum of `outputs` with irregular weights, and the sum of its terms' magnitudes."""
    total: Any = 0
    magnitude: Any = 0
    for y in outputs:
        phase = cast(rng.uniform(0, 6), "float64")
        for axis in range(y.ndim):
            phase = phase * rng.uniform(1, 2) + cast(iota_along(y, axis), "float64") * rng.uniform(
                1, 3
            )
        terms = cast(y, "float64") * (1 + sin(phase * phase) / 2)
        summed = Sum(tuple(range(y.ndim)))
        total, magnitude = total + summed(terms), magnitude + summed(absolute(terms))
    return total, magnitude


def _derivatives(
    outputs: list[Variable],
    wrt: list[Variable],
    tangents: list[Variable],
    order: int,
    modes: Sequence[str],
    rng: np.random.Generator,
) -> list[dict[str, Any]]:
    """For each order: a scalar made of the previous order's gradients, and its derivatives."""
    levels = []
    for _ in range(order):
        cost, magnitude = _projected(outputs, rng)
        level: dict[str, Any] = {"cost": cost, "magnitude": magnitude}
        if "forward" in modes:
            level["forward"] = Rop(cost, wrt, tangents, disconnected_outputs="ignore")
        outputs = level["reverse"] = grad(cost, wrt, disconnected_inputs="ignore")
        levels.append(level)
    return levels


def check_grad(
    fn: Callable[..., Any],
    args: Sequence[Any],
    order: int = 1,
    *,
    modes: Sequence[str] = ("reverse", "forward"),
    eps: float | None = None,
    rtol: float | None = None,
    atol: float = 0.0,
    trials: int = 2,
    seed: Any = 0,
) -> None:
    """Raise `GradientError` unless the derivatives of `fn` at `args` match finite differences.

    `fn` gets a variable for each array in `args`, and may return nested variables. Each float
    argument, and each part of a complex one, is moved by `eps` along `trials` random directions,
    and the change is compared with `grad` and `Rop`. Each higher order checks the gradient of the
    one before. The defaults of `eps` and `rtol` suit the least precise dtype, and the rounding
    error of the differences is allowed for. Only one function is compiled.

    >>> check_grad(lambda x, y: kt.tanh(x @ y), [np.eye(2), np.ones((2, 3))], order=2)
    >>> check_grad(lambda x: kt.grad_scale(x, 2), [1.0])  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    kroton.errors.GradientError: the reverse-mode derivative of order 1 for argument 0 is wrong...
    """
    if order < 1 or trials < 1 or not modes or not set(modes) <= {"reverse", "forward"}:
        raise ArgumentError(
            "check_grad needs an order and trials of at least 1, and modes from reverse and forward"
        )
    values: list[np.ndarray] = []
    inputs, arguments = [], []
    for i, array in enumerate(map(host_array, args)):
        parts = {f"argument {i}": array}
        if array.dtype.kind == "c":
            parts = {f"the real part of argument {i}": array.real}
            parts[f"the imaginary part of argument {i}"] = array.imag
        own = [type_for(part.dtype.name, part.shape)(name) for name, part in parts.items()]
        arguments.append(complex(*own) if len(own) == 2 else own[0])
        inputs += own
        values += map(np.array, parts.values())
    with in_dialect(NATIVE):  # The user's code is no part of a door's call.
        results, _ = flatten(fn(*arguments))
    require_variables(results, "the results of the function to check")
    outputs = [part for y in results for part in _float_parts(y)]
    moving = [i for i, x in enumerate(inputs) if x.dtype in FLOATS]
    if not outputs or not moving:
        raise ArgumentError("check_grad needs at least one float argument and one float result")
    wrt, rng = [inputs[i] for i in moving], np.random.default_rng(seed)
    tangents = [x.type() for x in wrt]
    levels = _derivatives(outputs, wrt, tangents, order, modes, rng)
    run = function([inputs, tangents], levels, on_unused_input="ignore", no_default_updates=True)

    precision = min(x.dtype for x in [*wrt, *outputs])
    step = _STEP[precision] if eps is None else eps
    tolerance = _TOLERANCE[precision] if rtol is None else rtol
    for (slot, position), _ in itertools.product(enumerate(moving), range(trials)):
        value = values[position]
        nudge = step * rng.uniform(0.5, 1, value.shape) * rng.choice([-1, 1], value.shape)
        ends = [np.asarray(value + sign * nudge, value.dtype) for sign in (1, -1)]
        directions = [np.zeros_like(values[i]) for i in moving]
        directions[slot] = np.asarray((ends[0] - ends[1]) / (2 * step), value.dtype)
        if not directions[slot].all():
            raise ArgumentError(f"a step of {step} is lost in {inputs[position].name}; raise eps")
        runs = [
            run([*values[:position], point, *values[position + 1 :]], directions)
            for point in (value, *ends)
        ]
        for level, (here, ahead, behind) in enumerate(zip(*runs, strict=True), 1):
            numeric = (ahead["cost"] - behind["cost"]) / (2 * step)
            terms = here["reverse"][slot].astype("float64") * directions[slot]
            rounding = 4 * np.finfo(precision).eps * here["magnitude"] / step
            allowed = atol + rounding + tolerance * max(abs(numeric), np.linalg.norm(terms))
            for mode in modes:
                symbolic = terms.sum() if mode == "reverse" else here["forward"]
                if not abs(symbolic - numeric) <= allowed < np.inf:
                    raise GradientError(
                        f"the {mode}-mode derivative of order {level} for {inputs[position].name} "
                        f"is wrong: along a random direction it is {symbolic:.8g}, and finite "
                        f"differences give {numeric:.8g} (a gap of {allowed:.2g} is allowed)"
                    )
