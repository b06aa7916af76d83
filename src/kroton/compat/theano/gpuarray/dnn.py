"""cuDNN's operations. These differ from the first back end's in the order of their options."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from kroton import Variable

from ..sandbox.cuda import dnn as _first
from ..sandbox.cuda.dnn import (
    GpuDnnConv,
    GpuDnnConvGradI,
    GpuDnnConvGradW,
    GpuDnnPool,
    GpuDnnPoolDesc,
    GpuDnnPoolGrad,
    dnn_available,
    dnn_batch_normalization_test,
    dnn_batch_normalization_train,
    dnn_pool,
)

dnn_present = dnn_available


def version(raises: bool = True) -> int:
    return _first.version()[0] if raises or dnn_present() else -1


def _by_name(options: tuple[Any, ...], later: str) -> dict[str, Any]:
    names = ["border_mode", "subsample", "dilation", "conv_mode", *later.split()]
    if len(options) > len(names):
        raise TypeError(f"expected at most the options {', '.join(names)}; got {len(options)}")
    return dict(zip(names, options, strict=False))


def _reordered(function: Callable[..., Variable], tensors: int, later: str) -> Any:
    def reordered(*args: Any, **named: Any) -> Variable:
        return function(*args[:tensors], **_by_name(args[tensors:], later), **named)

    return reordered


dnn_conv = _reordered(_first.dnn_conv, 2, "direction_hint workmem algo precision num_groups")
dnn_conv3d = _reordered(_first.dnn_conv, 2, "direction_hint algo precision num_groups")
dnn_gradweight = _reordered(_first.dnn_gradweight, 3, "precision algo num_groups")
dnn_gradinput = _reordered(_first.dnn_gradinput, 3, "precision algo num_groups")
dnn_gradweight3d, dnn_gradinput3d = dnn_gradweight, dnn_gradinput


class GpuDnnConvDesc(_first.GpuDnnConvDesc):
    def __init__(self, *options: Any, **named: Any) -> None:
        super().__init__(**_by_name(options, "precision num_groups"), **named)


class GpuDnnSoftmax(_first.GpuDnnSoftmax):
    def __init__(self, algo: str, mode: str) -> None:
        super().__init__("bc01", algo, mode)
