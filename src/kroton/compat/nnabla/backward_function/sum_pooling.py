"""The gradient of `F.sum_pooling`, as a function."""

from ..backward_functions import registry
from .backward_function import UnaryDataGrad

sum_pooling_backward = registry["SumPooling"]


class SumPoolingDataGrad(UnaryDataGrad):
    forward = "sum_pooling"
