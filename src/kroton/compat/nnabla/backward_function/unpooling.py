"""The gradient of `F.unpooling`, as a function."""

from ..backward_functions import registry
from .backward_function import UnaryDataGrad

unpooling_backward = registry["Unpooling"]


class UnpoolingDataGrad(UnaryDataGrad):
    forward = "unpooling"
