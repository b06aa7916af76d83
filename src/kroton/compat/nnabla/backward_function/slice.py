"""The gradient of `F.slice`, as a function."""

from ..backward_functions import registry
from .backward_function import UnaryDataGrad

slice_backward = registry["Slice"]


class SliceDataGrad(UnaryDataGrad):
    forward = "slice"
