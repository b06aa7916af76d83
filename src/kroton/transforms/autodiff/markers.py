"""Markers: they pass a value on unchanged, and alter only the derivatives through it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from kroton.core.variable import Apply, Variable
from kroton.errors import ArgumentError
from kroton.ops.functions import each_part, maximum, minimum
from kroton.ops.views import Identity
from kroton.transforms.autodiff.absent import grad_undefined, zeros_for


@dataclass(frozen=True)
class Marker(Identity):
    """Unless it overrides `jvp`, a marker affects only reverse mode."""

    is_view = False  # No stable form may bypass it.
    changes_gradient = True


@dataclass(frozen=True)
class ZeroGrad(Marker):
    def vjp(self, g: Variable, out: Variable, x: Variable) -> list[Variable]:
        return [zeros_for(x)]

    def jvp(self, tangents: list[Any], out: Variable, x: Variable) -> Variable:
        return zeros_for(x)


@dataclass(frozen=True)
class DisconnectedGrad(Marker):
    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[False]]

    def vjp(self, g: Variable, out: Variable, x: Variable) -> list[Variable]:
        return []


@dataclass(frozen=True)
class UndefinedGrad(Marker):
    def vjp(self, g: Variable, out: Variable, x: Variable) -> list[Variable]:
        return [grad_undefined(self, 0, x)]

    def jvp(self, tangents: list[Any], out: Variable, x: Variable) -> Variable:
        return grad_undefined(self, 0, x)


@dataclass(frozen=True)
class GradClip(Marker):
    low: float
    high: float

    def __post_init__(self) -> None:
        if not self.low <= self.high:
            raise ArgumentError(f"cannot clip a gradient to [{self.low}, {self.high}]: it is empty")

    def vjp(self, g: Variable, out: Variable, x: Variable) -> list[Variable]:
        return [each_part(lambda part: minimum(maximum(part, self.low), self.high), g)]


@dataclass(frozen=True)
class GradScale(Marker):
    multiplier: float

    def vjp(self, g: Variable, out: Variable, x: Variable) -> list[Variable]:
        return [g * self.multiplier]


def _number(value: Any, what: str) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        raise ArgumentError(f"{what} must be a plain number, not {value!r}") from None


def zero_grad(x: Any) -> Variable:
    """Return `x` unchanged. Derivatives through the result are zero."""
    return ZeroGrad()(x)


def disconnected_grad(x: Any) -> Variable:
    """Return `x` unchanged, as if it were a constant.

    Unlike `zero_grad`, it is an error to ask for a gradient whose only path it blocks.
    """
    return DisconnectedGrad()(x)


def undefined_grad(x: Any) -> Variable:
    """Return `x` unchanged. It is an error to ask for any derivative through the result."""
    return UndefinedGrad()(x)


def grad_clip(x: Any, low: float, high: float) -> Variable:
    """Return `x` unchanged, clipping the gradient that flows back through it to [low, high].

    Only reverse mode is affected: `Rop` passes tangents through as they are.

    >>> x = kt.scalar("x")
    >>> float(kt.grad(kt.grad_clip(x, -1, 1) ** 2, x).eval({x: 3.0}))
    1.0
    """
    return GradClip(_number(low, "a bound"), _number(high, "a bound"))(x)


def grad_scale(x: Any, multiplier: float) -> Variable:
    """Return `x` unchanged, multiplying the gradient that flows back through it.

    Only reverse mode is affected: `Rop` passes tangents through as they are.
    """
    return GradScale(_number(multiplier, "the multiplier"))(x)
