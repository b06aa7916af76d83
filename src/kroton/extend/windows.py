"""The parts from which convolutions, poolings and response norms are composed."""

from kroton.ops.choice import chosen
from kroton.tensor.competition import neighbourhood_sums, pooling_windows
from kroton.tensor.convolution import as_padding

__all__ = ["as_padding", "chosen", "neighbourhood_sums", "pooling_windows"]
