"""The gradient of `F.global_average_pooling`, as a function."""

from ..backward_functions import registry
from .backward_function import UnaryDataGrad

global_average_pooling_backward = registry["GlobalAveragePooling"]


class GlobalAveragePoolingDataGrad(UnaryDataGrad):
    forward = "global_average_pooling"
