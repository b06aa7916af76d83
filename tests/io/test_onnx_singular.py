"""Exported formulas keep their values at singular points, and their checks."""

from functools import partial

import numpy as np
import pytest

import kroton as kt
from exporting import check

f32 = np.float32
EXTREMES = np.array([[0, 0], [3e20, 4e20], [3e-30, -4e-30], [1, 2]])


@pytest.mark.parametrize("order", [2, 3, 0.5])
@pytest.mark.parametrize("x", [f32(EXTREMES), EXTREMES**9], ids=["float32", "float64"])
def test_norms(x, order):
    check(lambda x: [y := kt.norm(x, order, 1), kt.grad(y.sum(), x)], [x])


def test_losses():
    scores, targets = f32([[-np.inf, 1, 1]]), f32([[0, 0.5, 0.5]])
    check(lambda x, t: [kt.cross_entropy(x, t), kt.binary_cross_entropy(x, t)], [scores, targets])


def test_labels():
    scores = f32([[1, 2], [3, 5]])
    model = check(partial(kt.cross_entropy, ignore_index=-100), [scores, np.array([1, -100])])
    with pytest.raises(Exception, match="out of data bounds"):
        model(scores, np.array([1, -1]))


def test_masks():
    x = f32([[1, 2], [3, 5]])
    model = check(
        lambda x, mask: kt.dot_product_attention(x, x, x, mask=mask), [x, f32([[1, 1], [0, 0]])]
    )
    with pytest.raises(Exception, match="out of data bounds"):
        model(x, f32([[0, -np.inf], [0, 0]]))
