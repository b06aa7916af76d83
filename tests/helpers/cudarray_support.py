"""Arrays in CUDArray's precision, and NumPy definitions to compare its results with."""

import numpy as np

import cudarray as ca


def rand(*shape, seed=0):
    return np.random.RandomState([seed, *shape]).randn(*shape).astype(ca.float_)


def close(got, want):
    got = np.array(got)
    assert got.shape == np.shape(want)
    np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4)


def slope(f, x, dy):
    """Central differences of sum(f(x) * dy), in double precision."""
    out = np.zeros(x.shape)
    for i in np.ndindex(*x.shape):
        step = np.zeros(x.shape)
        step[i] = 1e-6
        out[i] = np.sum((f(x + step) - f(x - step)) * dy) / 2e-6
    return out


def windows(x, size, pad, strides, fill=0):
    x = np.pad(x, [(0, 0), (0, 0), (pad[0],) * 2, (pad[1],) * 2], constant_values=fill)
    return np.lib.stride_tricks.sliding_window_view(x, size, (2, 3))[
        :, :, :: strides[0], :: strides[1]
    ]
