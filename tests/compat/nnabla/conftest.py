"""Serve the drop-in."""

import importlib

import pytest

import kroton.compat

kroton.compat.install()


@pytest.fixture
def clean_state():
    nn = importlib.import_module("nnabla")
    context = nn.get_current_context()
    nn.clear_parameters()
    yield
    nn.clear_parameters()
    nn.set_auto_forward(False)
    nn.set_default_context(context)
