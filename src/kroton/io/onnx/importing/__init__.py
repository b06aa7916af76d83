"""Import from ONNX. Each operator has a rule, or is built as the function that defines it."""
