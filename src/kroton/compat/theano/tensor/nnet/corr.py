"""Correlation of images: convolution with filters that are not flipped."""

from __future__ import annotations

from typing import Any

from kroton import Variable
from kroton.errors import ShapeError
from kroton.extend.shapes import extents
from kroton.extend.types import as_tensor

from . import abstract_conv
from .abstract_conv import AbstractConv, AbstractConv_gradInputs, AbstractConv_gradWeights


class BaseCorrMM(abstract_conv.BaseAbstractConv):
    rank = 2

    def __init__(
        self,
        border_mode: Any = "valid",
        subsample: Any = None,
        filter_dilation: Any = None,
        num_groups: int = 1,
        unshared: bool = False,
        openmp: Any = None,
    ) -> None:
        options = (border_mode, subsample, False, filter_dilation, num_groups, unshared)
        super().__init__(self.rank, None, None, *options)

    def _implied(self, sizes_for: Any, known: Any, topgrad: Any) -> Any:
        """The spatial sizes of the third tensor, which only some options determine."""
        shapes = (extents(as_tensor(x)) for x in (known, topgrad))
        sizes = sizes_for(*shapes, self.border_mode, self.subsample, self.filter_dilation)
        if any(size is None for size in sizes):
            raise ShapeError(f"{type(self).__name__} needs `shape` with this stride and border")
        return sizes[2:]


class CorrMM(BaseCorrMM, AbstractConv):
    pass


class CorrMM_gradWeights(BaseCorrMM, AbstractConv_gradWeights):
    def build(self, img: Any, topgrad: Any, shape: Any = None) -> Variable:  # type: ignore[override]
        if shape is None:
            shape = self._implied(abstract_conv.get_conv_gradweights_shape, img, topgrad)
        return super().build(img, topgrad, shape)


class CorrMM_gradInputs(BaseCorrMM, AbstractConv_gradInputs):
    def build(self, kern: Any, topgrad: Any, shape: Any = None) -> Variable:  # type: ignore[override]
        if shape is None:
            shape = self._implied(abstract_conv.get_conv_gradinputs_shape, kern, topgrad)
        return super().build(kern, topgrad, shape)
