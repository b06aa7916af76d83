"""CUDArray's interface on kroton's engine: eager arrays, and the layers that DeepPy needs."""

import numpy as _numpy

from . import _arrays, batch, extra, linalg, nnet, random
from ._arrays import (
    array,
    asarray,
    ascontiguousarray,
    bool_,
    copyto,
    empty,
    empty_like,
    float_,
    int_,
    ndarray,
    ones,
    ones_like,
    reshape,
    transpose,
    zeros,
    zeros_like,
)
from .elementwise import *
from .linalg import *
from .nnet import *
from .reduction import *

__version__ = "0.1.dev"
__getattr__ = _arrays.rest_from(_numpy, __name__)
_backend = _arrays.BACKEND
