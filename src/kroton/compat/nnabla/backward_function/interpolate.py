"""The gradient of `F.interpolate`, as a function."""

from ..backward_functions import registry
from .backward_function import UnaryDataGrad

interpolate_backward = registry["Interpolate"]


class InterpolateDataGrad(UnaryDataGrad):
    forward = "interpolate"
    skips = True
