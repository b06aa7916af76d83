"""Loops, branches and reusable graphs, with their derivatives."""
