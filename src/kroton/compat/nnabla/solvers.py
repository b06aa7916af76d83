"""The usual name for the contents of `nnabla.solver`."""

from .solver import *  # noqa: F403
