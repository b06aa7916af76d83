"""Modules that Theano kept apart as experimental."""
