"""Asks for cuda-convnet's kernels, whose work the engine's own do."""

from __future__ import annotations


def convnet_available() -> bool:
    return True
