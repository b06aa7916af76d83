"""The type of a gradient that does not exist."""

from kroton.autodiff import NullType

null_type = NullType()
