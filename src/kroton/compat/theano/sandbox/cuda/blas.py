"""Correlations and matrix products."""

from __future__ import annotations

from typing import Any

import kroton as kt

from ..._door import door
from ...tensor.nnet import corr, corr3d


class _Padded(corr.BaseCorrMM):
    """This back end also took the padding as `pad`, in addition to a "valid" border."""

    def __init__(
        self, border_mode: Any = "valid", *args: Any, pad: Any = None, **kwargs: Any
    ) -> None:
        if pad is not None and (isinstance(pad, str) or any(pad)):
            if border_mode != "valid":
                raise ValueError(f"give either border_mode={border_mode!r} or pad={pad!r}")
            border_mode = pad
        super().__init__(border_mode, *args, **kwargs)


class GpuCorrMM(_Padded, corr.CorrMM):
    pass


class GpuCorrMM_gradWeights(_Padded, corr.CorrMM_gradWeights):
    pass


class GpuCorrMM_gradInputs(_Padded, corr.CorrMM_gradInputs):
    pass


class GpuCorr3dMM(_Padded, corr3d.Corr3dMM):
    pass


class GpuCorr3dMM_gradWeights(_Padded, corr3d.Corr3dMM_gradWeights):
    pass


class GpuCorr3dMM_gradInputs(_Padded, corr3d.Corr3dMM_gradInputs):
    pass


gpu_dot22 = batched_dot = door(kt.matmul)
