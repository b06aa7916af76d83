"""Serve the drop-in. Where the fixture is imported, no test's flags outlast it."""

import importlib

import pytest

import kroton.compat
from kroton import config

kroton.compat.install()
importlib.import_module("theano")


@pytest.fixture(autouse=True)
def _theano_dialect():
    with config.change(theano_float="float64", test_values="off"):
        yield
