"""The version of NNabla whose interface this is."""

__version__ = "1.39.0"
