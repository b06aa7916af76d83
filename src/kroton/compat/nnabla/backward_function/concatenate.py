"""The gradient of `F.concatenate`, as a function."""

from .._storage import Shape
from ..backward_functions import registry
from .backward_function import UnaryDataGrad

concatenate_backward = registry["Concatenate"]


class ConcatenateDataGrad(UnaryDataGrad):
    forward = "concatenate"
    shape_name = "xshapes"
    xshapes: list[Shape]

    def _shapes(self) -> list[Shape]:
        return self.xshapes
