"""The type of a gradient that does not exist."""

from kroton.extend.autodiff import NullType

null_type = NullType()
