"""Serve the drop-in. A folder whose conftest imports the fixture builds by Theano's rules."""

import importlib

import pytest

import kroton.compat
from kroton import config

kroton.compat.install()

# Importing theano switches the dialect. Within a scope, that switch ends with the scope.
with config.change(dialect="theano"):
    importlib.import_module("theano")


@pytest.fixture(autouse=True)
def _theano_dialect():
    with config.change(dialect="theano", theano_float="float64", test_values="off"):
        yield
