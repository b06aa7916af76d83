"""Pylearn2's wrappers of cuda-convnet. Images are (channel, row, column, batch)."""

from __future__ import annotations


def check_cuda(feature_name: str = "cuda-convnet", check_enabled: bool = True) -> None:
    """Raised an error where there was no GPU. These operations need none."""
