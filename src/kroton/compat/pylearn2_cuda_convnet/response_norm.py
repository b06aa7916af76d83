"""Local response normalisation across channels."""

from __future__ import annotations

from typing import Any, ClassVar

import kroton as kt
from kroton.errors import ShapeError
from kroton.extend.windows import neighbourhood_sums

from ._c01b import C01BOp, batch_first, batch_last

__all__ = ["CrossMapNorm", "CrossMapNormUndo"]


class CrossMapNorm(C01BOp):
    """Gives `x * d ** -pow_scale`, and `d = 1 + add_scale * sum(x * x)`, which has no gradient."""

    __props__: ClassVar[tuple[str, ...]] = ("_size_f", "_add_scale", "_pow_scale", "_blocked")

    def __init__(self, size_f: int, add_scale: float, pow_scale: float, blocked: bool) -> None:
        if size_f < 1:
            raise ShapeError(f"size_f must be at least 1, not {size_f}")
        self._size_f, self._blocked = int(size_f), bool(blocked)
        self._add_scale, self._pow_scale = float(add_scale), float(pow_scale)

    def build(self, images: Any) -> list[kt.Variable]:
        size, alpha, beta, blocked = self._properties()
        x = batch_first(images)
        y = kt.local_response_norm(x, size, alpha, beta, blocked=blocked)
        denominators = 1 + alpha * neighbourhood_sums(x * x, size, 1, blocked)
        return [batch_last(y), batch_last(kt.zero_grad(denominators))]


class CrossMapNormUndo(CrossMapNorm):
    """The first result is the gradient of the images. With `inplace` too, no input changes."""

    __props__ = (*CrossMapNorm.__props__, "_inplace")

    def __init__(
        self, size_f: int, add_scale: float, pow_scale: float, blocked: bool, inplace: bool = False
    ) -> None:
        super().__init__(size_f, add_scale, pow_scale, blocked)
        self._inplace = bool(inplace)

    @property
    def inplace(self) -> bool:
        return self._inplace

    def as_inplace(self) -> CrossMapNormUndo:
        if self._inplace:
            raise ValueError(f"{self} is in place already")
        return type(self)(self._size_f, self._add_scale, self._pow_scale, self._blocked, True)

    def build(self, images: Any, acts: Any, denoms: Any, dout: Any) -> list[kt.Variable]:  # type: ignore[override]
        size, alpha, beta, blocked, _ = self._properties()
        x, y, denominators, g = map(batch_first, (images, acts, denoms, dout))
        pull = -2 * alpha * beta * y * g / denominators  # Twice the gradient of each sum.
        spread = neighbourhood_sums(pull, size, 1, blocked, transposed=True)
        return [batch_last(g * denominators**-beta + x * spread), batch_last(pull)]
