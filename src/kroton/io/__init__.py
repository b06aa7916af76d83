"""Checkpoints, weights from PyTorch, and export to ONNX."""
