"""The first interface to convolution."""

from __future__ import annotations

from typing import Any

from kroton.errors import UnsupportedError
from kroton.graph.variable import Variable

from .abstract_conv import AbstractConv2d

_HINTS = {
    *("bsize", "direction_hint", "imshp", "kshp", "nkern", "openmp", "verbose", "version"),
    *("unroll_batch", "unroll_kern", "unroll_patch"),
}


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
    require_hints(kargs)
    return AbstractConv2d(image_shape, filter_shape, border_mode, subsample)(input, filters)
