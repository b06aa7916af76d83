"""The CPU back end: LLVM kernels run by the native executor."""
