"""The normalisations among `nnabla.functions`."""

from typing import Any

from .functions import (
    batch_normalization,
    fused_batch_normalization,
    group_normalization,
    instance_normalization,
    layer_normalization,
    sync_batch_normalization,
    tensor_normalization,
    weight_standardization,
)
from .functions._common import listed as _force_list

__all__ = [
    "batch_normalization",
    "fused_batch_normalization",
    "group_normalization",
    "instance_normalization",
    "layer_normalization",
    "sync_batch_normalization",
    "tensor_normalization",
    "weight_standardization",
]


def _get_axes_excluding(ndim: int, axes: Any) -> list[int]:
    return sorted(set(range(ndim)) - {axis % ndim for axis in _force_list(axes)})


def _apply_affine(x: Any, scale: Any = None, bias: Any = None) -> Any:
    scaled = x if scale is None else x * scale
    return scaled if bias is None else scaled + bias
