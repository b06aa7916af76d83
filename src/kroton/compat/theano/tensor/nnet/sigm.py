"""The sigmoid and its relatives."""

import kroton.tensor as kt
from kroton.ops import functions

from ..._door import door, elementwise

sigmoid = ultra_fast_sigmoid = elementwise(functions.sigmoid)
softplus = elementwise(functions.softplus)
hard_sigmoid = door(kt.hard_sigmoid)
