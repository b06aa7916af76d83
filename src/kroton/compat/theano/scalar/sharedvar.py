"""Shared scalars, which are tensors with no axes."""

from ..compile.sharedvalue import SharedVariable as ScalarSharedVariable
from ..compile.sharedvalue import shared

__all__ = ["ScalarSharedVariable", "shared"]
