"""Arrays in the one precision that cuda-convnet has, and their comparison."""

from functools import partial

import numpy as np

import door_support

rand = partial(door_support.rand, dtype="float32")


def close(got, want):
    assert got.dtype == np.float32
    door_support.close(got, want, 2e-4)
