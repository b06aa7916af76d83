"""Scalar types and operations."""

from . import basic, basic_scipy
from .basic import *
from .basic_scipy import *
