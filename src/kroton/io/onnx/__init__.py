"""Export to ONNX. Each primitive has a rule here, or is written as what it expands to.

`importing` goes the other way.
"""

from kroton.io.onnx.export import export_onnx
from kroton.io.onnx.importing.model import OnnxModel, import_onnx

__all__ = ["OnnxModel", "export_onnx", "import_onnx"]
