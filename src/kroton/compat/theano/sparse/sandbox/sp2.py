"""The old home of much of `theano.sparse.basic`."""

from ..basic import *
from ..basic import remove0 as eliminate_zeros
