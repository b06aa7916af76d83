"""Arrays in CUDArray's precision, and NumPy definitions to compare its results with."""

from functools import partial

import numpy as np

import cudarray as ca
import door_support

rand = partial(door_support.rand, dtype=ca.float_)


def close(got, want):
    got = np.array(got)
    assert got.shape == np.shape(want)
    np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4)


def slope(f, x, dy):
    """Central differences of sum(f(x) * dy), in double precision."""
    return door_support.slope(lambda at: np.sum(f(at) * dy), x)


def windows(x, size, pad, strides, fill=0):
    x = np.pad(x, [(0, 0), (0, 0), (pad[0],) * 2, (pad[1],) * 2], constant_values=fill)
    return np.lib.stride_tricks.sliding_window_view(x, size, (2, 3))[
        :, :, :: strides[0], :: strides[1]
    ]
