import numpy as np
import pytest

import kroton as kt
from kroton.errors import GraphTypeError, ShapeError
from support import assert_same, evaluate, randn

OPTIONS = {"stride": 2, "padding": 1, "dilation": (1, 2), "groups": 2}


@pytest.mark.parametrize("flip", [False, True])
def test_each_position_has_its_own_filters(flip, backend):
    x, filters = randn(2, 4, 4, 5), randn(6, 3, 3, 2, 2, 2, seed=1)
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
    want = np.empty((2, 6, 3, 3))
    for f, i, j in np.ndindex(6, 3, 3):
        patch = padded[:, f // 3 * 2 :, 2 * i :, 2 * j :: 2][:, :2, :2, :2]
        taps = np.flip(filters[f, i, j], (1, 2) if flip else ())
        want[:, f, i, j] = (patch * taps).sum((1, 2, 3))
    got = evaluate(lambda x, w: kt.local_conv(x, w, flip=flip, **OPTIONS), [x, filters])
    assert_same(got, want)


def test_derivatives():
    kt.check_grad(kt.local_conv, [randn(2, 2, 4), randn(3, 3, 2, 2, seed=1)], order=2, trials=1)


def test_filters_that_do_not_fit(backend):
    with pytest.raises(GraphTypeError, match="unshared filters"):
        kt.local_conv(randn(1, 1, 4), randn(1, 1, 2))
    with pytest.raises(ShapeError):
        evaluate(kt.local_conv, [randn(1, 1, 4), randn(1, 2, 1, 2)])
