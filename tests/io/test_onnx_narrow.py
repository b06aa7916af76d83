"""Modules with narrow or quantised weights export."""

import numpy as np
import pytest

from exporting import check
from kroton import nn


@pytest.mark.parametrize("bits", [8, 4])
def test_quantised_layers(bits):
    model = nn.Sequential(nn.Embedding(70, 40, rng=0), nn.Linear(40, 5, rng=1))
    check(nn.quantize(model, bits), [np.array([[69, 0, -3]])], tolerance=1e-2)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_converted_layers(dtype):
    check(nn.convert(nn.Linear(4, 5, rng=0), dtype), [np.ones((2, 4), "float32")])
