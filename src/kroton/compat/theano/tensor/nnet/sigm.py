"""The sigmoid and its relatives."""

import kroton.tensor as kt
from kroton.ops import functions

from ..._door import door, elementwise

sigmoid = elementwise(functions.sigmoid)
ultra_fast_sigmoid = sigmoid  # Theano approximated it, for a speed that the exact one now has.
softplus = elementwise(functions.softplus)
hard_sigmoid = door(kt.hard_sigmoid)
