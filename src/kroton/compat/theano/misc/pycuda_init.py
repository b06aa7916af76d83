"""PyCUDA cannot share kroton's device, so programs take the path that does without it."""

pycuda_available = False
