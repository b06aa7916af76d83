"""Images as rows of patches, and back."""

from __future__ import annotations

from typing import Any

import kroton as kt
from kroton import Variable
from kroton.errors import GraphTypeError, UnsupportedError
from kroton.extend.shapes import as_shape, extent, extents, product
from kroton.extend.types import as_tensor
from kroton.extend.windows import as_padding

from ..._door import door
from ._composed import Composed


def _require_mode(mode: str, *modes: str) -> None:
    if mode not in modes:
        raise UnsupportedError(f"mode must be one of {', '.join(modes)}, not {mode!r}")


@door
def images2neibs(
    ten4: Any, neib_shape: Any, neib_step: Any = None, mode: str = "valid"
) -> Variable:
    _require_mode(mode, "valid", "half", "full", "ignore_borders", "wrap_centered")
    x, window = as_tensor(ten4), as_shape(neib_shape, 2)
    if x.ndim != 4:
        raise GraphTypeError(f"{x!r} does not have four axes")
    step = window if neib_step is None else as_shape(neib_step, 2)
    named = {"ignore_borders": "valid", "wrap_centered": "half"}.get(mode, mode)
    margins = [(0, 0), (0, 0), *as_padding(named, extents(x, (2, 3)), window, step)]
    x = kt.pad(x, margins, "wrap" if mode == "wrap_centered" else "constant")
    for axis, span, stride in zip((2, 3), window, step, strict=True):
        if mode == "wrap_centered":
            x = kt.require(x, kt.equal(span % 2, 1), "a centred patch needs odd sizes")
        elif mode != "ignore_borders":
            fills = kt.equal((extent(x, axis) - span) % stride, 0)
            x = kt.require(x, fills, f"the patches do not cover axis {axis} exactly")
    windows = kt.patches(x, window, step)
    return kt.reshape(windows, (product(extents(windows, range(4))), product(window)))


class Images2Neibs(Composed):
    def __init__(self, mode: str = "valid") -> None:
        self.mode = mode

    def build(self, ten4: Any, neib_shape: Any, neib_step: Any = None) -> Variable:
        return images2neibs(ten4, neib_shape, neib_step, self.mode)


@door
def neibs2images(neibs: Any, neib_shape: Any, original_shape: Any, mode: str = "valid") -> Variable:
    """With "ignore_borders", what no patch covered is zero."""
    _require_mode(mode, "valid", "ignore_borders")
    window, (batch, channels, *size) = as_shape(neib_shape, 2), as_shape(original_shape, 4)
    counts = [length // span for length, span in zip(size, window, strict=True)]
    return kt.fold_patches(kt.reshape(neibs, (batch, channels, *counts, *window)), size)
