"""PyTorch's results for the tests' seeded inputs, stored so that the tests need no PyTorch.

A test passes the function that computes them to `from_pytorch`, and only `tests/record_pytorch.py`
has that function called. In any other run `torch` is an inert stand-in, for tables to name.
"""

import functools
import importlib
import os
from unittest import mock

import numpy as np
from safetensors.numpy import load_file

from folders import FIXTURES

FILE = FIXTURES / "pytorch.safetensors"
IS_RECORDING = bool(os.environ.get("KROTON_RECORD_PYTORCH"))
MOST_ELEMENTS = 500

torch = importlib.import_module("torch") if IS_RECORDING else mock.MagicMock(name="torch")


@functools.cache
def stored():
    return {} if IS_RECORDING else load_file(FILE)


def from_pytorch(compute, label="results"):
    """The running test's arrays, as the list or the dict that `compute()` gave."""
    test = os.environ["PYTEST_CURRENT_TEST"].rpartition("/")[2].removesuffix(" (call)")
    prefix = f"{test}/{label}/"
    if IS_RECORDING:
        found = compute()
        for name, x in found.items() if isinstance(found, dict) else enumerate(found):
            array = x.detach().numpy() if isinstance(x, torch.Tensor) else x
            stored()[f"{prefix}{name}"] = np.array(array, order="C")
    arrays = {k.removeprefix(prefix): x for k, x in stored().items() if k.startswith(prefix)}
    assert arrays, f"nothing is stored for {test}: run tests/record_pytorch.py"
    return [arrays[str(n)] for n in range(len(arrays))] if "0" in arrays else arrays


def thinned(arrays):
    """Each array as it is, or if it is too large to store, its shape and a seeded sample."""
    parts = []
    for x in arrays:
        if x.size > MOST_ELEMENTS:
            picks = np.random.RandomState(x.size).choice(x.size, MOST_ELEMENTS, replace=False)
            parts += [np.array(x.shape), x.ravel()[picks]]
        else:
            parts.append(x)
    return parts
