"""Small classes that user code and old pickles name."""

from types import SimpleNamespace

scratchpad = Scratchpad = SimpleNamespace


class MethodNotDefined(Exception):
    """An operation raises this from an optional method that it lacks."""
