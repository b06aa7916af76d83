"""The gradients of `F.deconvolution`, as functions."""

from ..backward_functions import registry
from .backward_function import LinearDataGrad, LinearFilterGrad

deconvolution_backward = registry["Deconvolution"]


class DeconvolutionDataGrad(LinearDataGrad):
    forward = "deconvolution"


class DeconvolutionFilterGrad(LinearFilterGrad):
    forward = "deconvolution"
