"""Labelled images to train on."""

from kroton.data.dataset import ImageDataset
from kroton.data.digits import load_digits
from kroton.data.idx import load_mnist_format

__all__ = ["ImageDataset", "load_digits", "load_mnist_format"]
