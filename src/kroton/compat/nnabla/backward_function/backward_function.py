"""The gradient of a linear function for one of its inputs, as a function of the others."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from .. import functions as F
from .._errors import require
from .._modes import switched
from .._nd_array import NdArray
from .._storage import Shape
from .._variable import Variable, forward_all
from ..backward_functions import BuiltIn, _derived, registry
from ..context import Context


class _Transposed:
    """Takes a context and the arguments of the function `forward`. Set the shape, then call it."""

    forward: ClassVar[str]
    position: ClassVar[int] = 0
    shape_name: ClassVar[str] = "xshape"
    skips: ClassVar[bool] = False  # Whether it lacks the parameter that follows the tensors.

    def __init_subclass__(cls) -> None:
        if hasattr(cls, "forward"):
            registry[cls.__name__] = BuiltIn(cls.__name__)

    def __init__(self, ctx: Context, *args: Any, **kwargs: Any) -> None:
        self.ctx, self._args, self._kwargs = ctx, args, kwargs

    @property
    def name(self) -> str:
        return type(self).__name__

    def _linear(self, inputs: list[Variable]) -> Variable:
        return getattr(F, self.forward)(*inputs, *[None] * self.skips, *self._args, **self._kwargs)

    def _shapes(self) -> Sequence[Shape]:
        """Those of the inputs whose gradients it gives."""
        return [getattr(self, self.shape_name)]

    def __call__(self, dy: Any, *others: Any) -> Any:
        require(hasattr(self, self.shape_name), f"set {self.name}'s {self.shape_name} first")
        at_once = any(isinstance(x, NdArray) for x in (dy, *others))
        seed, *inputs = (
            Variable(x.shape).apply(data=x) if isinstance(x, NdArray) else x for x in (dy, *others)
        )
        unknowns = [Variable(shape) for shape in self._shapes()]
        inputs[self.position : self.position] = unknowns
        with switched("auto_forward", False):
            y = self._linear(inputs)
        require(y.shape == seed.shape, f"{self.name} needs a gradient of {y.shape}, not {dy.shape}")
        wanted = [x in unknowns for x in inputs]
        found: Any = [g for g in _derived(y.parent, wanted, [seed], [y], self.name) if g]  # type: ignore[arg-type]
        if at_once:
            forward_all(found)
            found = [g.data for g in found]
        return found[0] if len(found) == 1 else tuple(found)


class UnaryDataGrad(_Transposed):
    """`(dy)` gives the gradient of the only input, whose shape is `xshape`."""


class LinearDataGrad(_Transposed):
    """`(dy, w)` gives the gradient of the data, whose shape is `xshape`."""

    skips = True


class LinearFilterGrad(_Transposed):
    """`(dy, x)` gives the gradient of the weights, whose shape is `wshape`."""

    position, shape_name, skips = 1, "wshape", True
