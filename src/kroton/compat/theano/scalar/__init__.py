"""Scalar types and operations."""

from .basic import *
