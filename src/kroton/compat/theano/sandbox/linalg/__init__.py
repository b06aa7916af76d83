"""Where linear algebra was before it moved to `tensor.nlinalg` and `tensor.slinalg`."""

from . import ops
from .ops import *
