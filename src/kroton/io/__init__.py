"""Checkpoints, weights from PyTorch, and export to ONNX."""

from kroton.core import migration, serial
from kroton.io.checkpoints import load, save
from kroton.io.onnx import export_onnx
from kroton.io.pytorch import load_pytorch

__all__ = ["export_onnx", "load", "load_pytorch", "save"]

serial.publish(__name__)
migration.keep_old_paths(__name__)
