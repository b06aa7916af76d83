"""Sparse matrices."""

from . import _operators, basic, sharedvar, type
from .basic import *
from .sharedvar import sparse_constructor as shared

enable_sparse = True
