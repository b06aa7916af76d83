"""Checkpoints, weights from PyTorch, and ONNX's models."""

from kroton.core import migration, serial
from kroton.io.checkpoints import load, save
from kroton.io.onnx import OnnxModel, export_onnx, import_onnx
from kroton.io.pytorch import load_pytorch

__all__ = ["OnnxModel", "export_onnx", "import_onnx", "load", "load_pytorch", "save"]

serial.publish(__name__)
migration.keep_old_paths(__name__)
