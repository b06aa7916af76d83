"""The gradients of `F.affine`, as functions."""

from ..backward_functions import registry
from .backward_function import LinearDataGrad, LinearFilterGrad

affine_backward = registry["Affine"]


class AffineDataGrad(LinearDataGrad):
    forward = "affine"


class AffineFilterGrad(LinearFilterGrad):
    forward = "affine"
