"""What runs a program: the NumPy reference, the CPU and CUDA."""
