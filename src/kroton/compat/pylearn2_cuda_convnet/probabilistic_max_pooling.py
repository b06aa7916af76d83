"""The pooling of convolutional deep belief networks."""

from __future__ import annotations

from typing import Any

import kroton as kt
from kroton import probabilistic_max_pool
from kroton.errors import UnsupportedError

from ._c01b import C01BOp, batch_first, batch_last


def prob_max_pool_c01b(c01b: Any, pool_shape: Any, top_down: Any = None) -> list[kt.Variable]:
    """The expected values of the pooling units, and of the detectors."""
    bias = 0 if top_down is None else batch_first(top_down)
    return [*map(batch_last, probabilistic_max_pool(batch_first(c01b), pool_shape, bias))]


class ProbMaxPool(C01BOp):
    __props__ = ("ds",)

    def __init__(self, ds: int, start: int = 0, outputs: int = 0) -> None:
        if start:
            raise UnsupportedError(f"ProbMaxPool supports only start=0, not {start}")
        self.ds, self.stride, self.start = ds, ds, start

    def build(self, images: Any, top_down: Any) -> list[kt.Variable]:
        return prob_max_pool_c01b(images, (self.ds, self.ds), top_down)
