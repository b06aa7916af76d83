"""The first interface to convolution."""

from __future__ import annotations

import numbers
from dataclasses import dataclass
from typing import Any

import kroton as kt
from kroton import Variable
from kroton.errors import UnsupportedError
from kroton.extend.primitives import Identity
from kroton.extend.shapes import extents
from kroton.extend.types import as_tensor

from ..._door import door
from ._composed import Composed
from .abstract_conv import (
    AbstractConv2d,
    AbstractConv_gradInputs,
    AbstractConv_gradWeights,
    get_conv_output_shape,
)

_HINTS = {
    *("bsize", "direction_hint", "imshp", "kshp", "nkern", "openmp", "verbose", "version"),
    *("unroll_batch", "unroll_kern", "unroll_patch"),
}
_LOGICAL = {"imshp_logical", "kshp_logical", "kshp_logical_top_aligned"}


def require_hints(options: dict[str, Any]) -> None:
    """Accept the options that only chose among Theano's kernels."""
    if others := sorted(name for name in options.keys() - _HINTS if options[name] is not None):
        raise UnsupportedError(f"kroton's conv2d does not take {', '.join(others)}")


def conv2d(
    input: Any,
    filters: Any,
    image_shape: Any = None,
    filter_shape: Any = None,
    border_mode: str = "valid",
    subsample: Any = (1, 1),
    **kargs: Any,
) -> Variable:
    logical = {name: kargs.pop(name) for name in _LOGICAL & kargs.keys()}
    require_hints(kargs)
    imshp = None if image_shape is None else image_shape[1:]
    kshp = None if filter_shape is None else filter_shape[2:]
    dx, dy = subsample
    return ConvOp(imshp, kshp, None, None, dx, dy, border_mode, **logical)(input, filters)


@dataclass(frozen=True)
class Convolved(Identity):
    """Marks a result, since Pylearn2 transposes a convolution by calling `y.owner.op.grad`.

    Its images are then no input of the function, so their declared `size` has to serve.
    """

    size: tuple[int, ...] | None
    border_mode: str
    subsample: tuple[int, ...]

    @door
    def grad(self, inputs: Any, output_grads: Any) -> list[Variable]:
        (images, filters), (top,) = inputs, output_grads
        options = (2, None, None, self.border_mode, self.subsample)
        return [
            AbstractConv_gradInputs(*options)(filters, top, self.size or extents(images)[2:]),
            AbstractConv_gradWeights(*options)(images, top, extents(filters)[2:]),
        ]


def _spaced(x: Any, sizes: Any, logical: Any, top_aligned: bool = True) -> Variable:
    """`x`, whose last axes have these `sizes`, spaced with zeros to reach the `logical` ones."""
    x = as_tensor(x)
    if logical is None or tuple(logical[-2:]) == tuple(sizes[-2:]):
        return x
    places = []
    for size, wanted in zip(sizes[-2:], logical[-2:], strict=True):
        step = -(-wanted // size)
        places.append(slice(0 if top_aligned else (wanted - 1) % step, None, step))
    zeros = kt.zeros([*extents(x, (0, 1)), *logical[-2:]], x.dtype)
    return kt.set_subtensor(zeros[(..., *places)], x)


@dataclass(eq=False)
class ConvOp(Composed):
    imshp: Any = None
    kshp: Any = None
    nkern: Any = None
    bsize: Any = None
    dx: int = 1
    dy: int = 1
    output_mode: str = "valid"
    unroll_batch: Any = None
    unroll_kern: Any = None
    unroll_patch: Any = None
    imshp_logical: Any = None
    kshp_logical: Any = None
    kshp_logical_top_aligned: bool = True
    verbose: Any = 0
    version: Any = -1
    direction_hint: Any = "forward"
    openmp: Any = None

    @staticmethod
    def getOutputShape(inshp: Any, kshp: Any, stride: Any = (1, 1), mode: str = "valid") -> Any:
        return get_conv_output_shape((0, 0, *inshp), (0, 0, *kshp), mode, stride)[2:]

    def build(self, inputs: Any, kerns: Any) -> Variable:
        images = _spaced(inputs, self.imshp, self.imshp_logical)
        filters = _spaced(kerns, self.kshp, self.kshp_logical, self.kshp_logical_top_aligned)
        result = AbstractConv2d(None, None, self.output_mode, (self.dx, self.dy))(images, filters)
        if self.imshp_logical or self.kshp_logical or not isinstance(self.output_mode, str):
            return result
        size = (None,) if self.imshp is None else tuple(self.imshp)[-2:]
        known = all(isinstance(n, numbers.Integral) for n in size)
        return Convolved(size if known else None, self.output_mode, (self.dx, self.dy))(result)
