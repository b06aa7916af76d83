"""Dtypes, sizes, types, variables and primitives, and the ways to walk, match and store a graph."""
