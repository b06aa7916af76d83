"""The gradient of `F.pad`, as a function."""

from ..backward_functions import registry
from .backward_function import UnaryDataGrad

pad_backward = registry["Pad"]


class PadDataGrad(UnaryDataGrad):
    forward = "pad"
