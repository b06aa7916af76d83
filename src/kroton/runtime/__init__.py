"""Calling a compiled function: its signature, its programs and the C executor."""
