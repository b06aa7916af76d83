"""The folder that `kroton run` puts on PYTHONPATH, which child processes inherit."""
