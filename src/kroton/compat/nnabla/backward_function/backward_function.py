"""The gradient of a linear function for one of its inputs, as a function of the others."""

from __future__ import annotations

from typing import Any, ClassVar

from .. import functions as F
from .._errors import require
from .._modes import switched
from .._nd_array import NdArray
from .._variable import Variable
from ..backward_functions import _derived
from ..context import Context


class _Transposed:
    """Takes a context and the arguments of the function `forward`. Set the shape, then call it."""

    forward: ClassVar[str]
    position: ClassVar[int] = 0
    shape_name: ClassVar[str] = "xshape"

    def __init__(self, ctx: Context, *args: Any, **kwargs: Any) -> None:
        self.ctx, self._args, self._kwargs = ctx, args, kwargs

    @property
    def name(self) -> str:
        return type(self).__name__

    def _linear(self, inputs: list[Variable]) -> Variable:
        bias = [None] if len(inputs) == 2 else []
        return getattr(F, self.forward)(*inputs, *bias, *self._args, **self._kwargs)

    def __call__(self, dy: Any, *others: Any) -> Any:
        require(hasattr(self, self.shape_name), f"set {self.name}'s {self.shape_name} first")
        at_once = any(isinstance(x, NdArray) for x in (dy, *others))
        seed, *inputs = (
            Variable(x.shape).apply(data=x) if isinstance(x, NdArray) else x for x in (dy, *others)
        )
        inputs.insert(self.position, Variable(getattr(self, self.shape_name)))
        with switched("auto_forward", False):
            y = self._linear(inputs)
        require(y.shape == seed.shape, f"{self.name} needs a gradient of {y.shape}, not {dy.shape}")
        wanted = [i == self.position for i in range(len(inputs))]
        found: Any = _derived(y.parent, wanted, [seed], [y], self.name)[self.position]  # type: ignore[arg-type]
        if at_once:
            found.forward()
        return found.data if at_once else found


class LinearDataGrad(_Transposed):
    """`(dy, w)` gives the gradient of the data, whose shape is `xshape`."""


class LinearFilterGrad(_Transposed):
    """`(dy, x)` gives the gradient of the weights, whose shape is `wshape`."""

    position, shape_name = 1, "wshape"
