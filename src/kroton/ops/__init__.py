"""The primitives: type rule, NumPy reference, derivative and lowering side by side."""
