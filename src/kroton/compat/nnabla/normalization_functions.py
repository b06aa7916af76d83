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


def _get_axes_excluding(ndim: int, axes: Any) -> list[int]:
    return sorted(set(range(ndim)) - {axis % ndim for axis in _force_list(axes)})
