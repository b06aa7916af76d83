"""The type of a gradient that does not exist."""

from kroton.transforms.autodiff import NullType

null_type = NullType()
