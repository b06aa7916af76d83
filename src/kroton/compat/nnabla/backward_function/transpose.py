"""The gradient of `F.transpose`, as a function."""

from ..backward_functions import registry
from .backward_function import UnaryDataGrad

transpose_backward = registry["Transpose"]


class TransposeDataGrad(UnaryDataGrad):
    forward = "transpose"
