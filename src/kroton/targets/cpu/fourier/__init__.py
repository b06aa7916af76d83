"""Fourier transforms of any length, in generated code."""
