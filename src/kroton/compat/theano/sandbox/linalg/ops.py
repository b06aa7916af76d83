"""Linear algebra, and the hint that a matrix is positive semidefinite, which is not needed."""

from kroton.extend.types import as_tensor

from ..._door import door
from ...tensor.nlinalg import *
from ...tensor.slinalg import *

psd = door(as_tensor)
