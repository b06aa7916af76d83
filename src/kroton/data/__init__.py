"""Batches from arrays and streams, and labelled images to train on."""

from kroton.core import migration, serial
from kroton.data.batches import Batches
from kroton.data.collation import pad
from kroton.data.dataset import ImageDataset
from kroton.data.digits import load_digits
from kroton.data.idx import load_mnist_format
from kroton.data.prefetching import prefetch

__all__ = ["Batches", "ImageDataset", "load_digits", "load_mnist_format", "pad", "prefetch"]

serial.publish(__name__)
migration.keep_old_paths(__name__)
