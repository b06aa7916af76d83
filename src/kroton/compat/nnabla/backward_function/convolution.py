"""The gradients of `F.convolution`, as functions."""

from ..backward_functions import registry
from .backward_function import LinearDataGrad, LinearFilterGrad

convolution_backward = registry["Convolution"]


class ConvolutionDataGrad(LinearDataGrad):
    forward = "convolution"


class ConvolutionFilterGrad(LinearFilterGrad):
    forward = "convolution"
