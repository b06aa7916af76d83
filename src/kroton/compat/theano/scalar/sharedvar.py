"""Shared scalars, which are tensors with no axes."""

from ..compile.sharedvalue import shared
from ..tensor.sharedvar import ScalarSharedVariable

__all__ = ["ScalarSharedVariable", "shared"]
