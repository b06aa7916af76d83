"""A small, target-neutral description of loop nests over buffers."""
