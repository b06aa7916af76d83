"""Indexing."""

from ..sandbox.cuda.basic_ops import GpuAdvancedSubtensor1
