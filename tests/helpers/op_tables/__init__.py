"""Rows of operations, which the tests of their topic, of `vmap`, of ONNX and of CUDA all run."""
