"""What the doors' suites share: seeded arrays, a comparison, and central differences."""

import numpy as np


def rand(*shape, seed=0, dtype="float64"):
    return np.asarray(np.random.RandomState([seed, *shape]).randn(*shape), dtype)


def close(got, want, tol=1e-8):
    assert np.shape(got) == np.shape(want)
    np.testing.assert_allclose(got, want, rtol=tol, atol=tol)


def slope(f, a, h=1e-6):
    """The gradient of the scalar function `f` at `a`, by central differences."""
    steps = h * np.eye(a.size).reshape(a.size, *a.shape)
    return np.reshape([(f(a + s) - f(a - s)) / (2 * h) for s in steps], a.shape)
