"""Real Fourier transforms, and the convolutions that were computed with them."""

from __future__ import annotations

from typing import Any

from kroton import Variable

from ...tensor import fft
from ...tensor.nnet.abstract_conv import AbstractConv2d, AbstractConv3d

CuFFTOp, CuIFFTOp, cufft, cuifft = fft.RFFTOp, fft.IRFFTOp, fft.rfft_op, fft.irfft_op
scikits_cuda_available = True


def _convolution(kind: Any) -> Any:
    def conv_fft(
        input: Any,
        filters: Any,
        image_shape: Any = None,
        filter_shape: Any = None,
        border_mode: str = "valid",
        pad_last_dim: bool = False,
    ) -> Variable:
        return kind(image_shape, filter_shape, border_mode)(input, filters)

    return conv_fft


conv2d_fft, conv3d_fft = _convolution(AbstractConv2d), _convolution(AbstractConv3d)
