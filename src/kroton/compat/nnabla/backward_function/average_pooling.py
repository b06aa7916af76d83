"""The gradient of `F.average_pooling`, as a function."""

from ..backward_functions import registry
from .backward_function import UnaryDataGrad

average_pooling_backward = registry["AveragePooling"]


class AveragePoolingDataGrad(UnaryDataGrad):
    forward = "average_pooling"
