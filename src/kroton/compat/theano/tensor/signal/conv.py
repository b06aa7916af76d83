"""Convolution of images that have no channels."""

from __future__ import annotations

from typing import Any

import kroton as kt
from kroton import Variable
from kroton.errors import GraphTypeError
from kroton.extend.shapes import pad_rank
from kroton.extend.types import as_tensor

from ..._door import door
from ..nnet import conv


@door
def conv2d(
    input: Any,
    filters: Any,
    image_shape: Any = None,
    filter_shape: Any = None,
    border_mode: str = "valid",
    subsample: Any = (1, 1),
    **kargs: Any,
) -> Variable:
    """Each operand is a matrix or a stack of them. The result has an axis for each stack."""
    operands = [as_tensor(input), as_tensor(filters)]
    if any(x.ndim not in (2, 3) for x in operands):
        raise GraphTypeError(f"{input!r} and {filters!r} do not both have two or three axes")
    images, kernels = (kt.expand_dims(pad_rank(x, 3), 1) for x in operands)
    result = conv.conv2d(images, kernels, None, None, border_mode, subsample, **kargs)
    return kt.squeeze(result, [axis for axis, x in enumerate(operands) if x.ndim == 2])
