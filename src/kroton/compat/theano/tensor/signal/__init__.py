"""Pooling, and convolution of plain images."""

from . import conv, downsample, pool
