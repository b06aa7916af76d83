"""Export to ONNX. Each primitive has a rule here, or is written as what it expands to."""

from kroton.io.onnx.export import export_onnx

__all__ = ["export_onnx"]
