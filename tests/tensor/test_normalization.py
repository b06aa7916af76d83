"""Batch and layer normalisation."""

from functools import partial

import numpy as np
import pytest

import kroton as kt
from support import assert_same, evaluate, randn


def standardised(a, axes, epsilon=1e-5):
    return (a - a.mean(axes, keepdims=True)) / np.sqrt(a.var(axes, keepdims=True) + epsilon)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_batch_norm(dtype, backend):
    a, gain, shift = (randn(*shape, dtype=dtype) for shape in [(4, 3, 17), (3,), (3,)])
    axes = (0, 2)
    mean, variance = a.mean(axes), a.var(axes)
    want = standardised(a, axes) * gain[:, None] + shift[:, None]
    statistics = [mean, variance, (variance + 1e-5) ** -0.5, a.var(axes, ddof=1)]
    assert_same(evaluate(kt.batch_norm, [a, gain, shift]), [want, *statistics])
    assert_same(evaluate(kt.batch_norm_inference, [a, mean, variance, gain, shift]), want)


def test_batch_norm_of_values_far_from_zero(backend):
    a = (1e4 + randn(64, 2)).astype("float32")
    got = evaluate(lambda x: kt.batch_norm(x).output, [a])
    assert_same(got, standardised(a.astype("float64"), 0).astype("float32"), 2e-3)


def test_layer_norm(backend):
    a, gain, shift = randn(2, 3, 17), randn(3, 17), randn(3, 17, seed=1)
    got = evaluate(partial(kt.layer_norm, axes=(1, 2)), [a, gain, shift])
    assert_same(got, standardised(a, (1, 2)) * gain + shift)


@pytest.mark.parametrize("normalise", [kt.batch_norm, kt.layer_norm])
def test_normalisation_derivatives(normalise, backend):
    arrays = [randn(4, 3, 3), randn(3), randn(3, seed=1), np.array(0.1)]
    kt.check_grad(lambda *xs: normalise(*xs[:3], epsilon=xs[3]), arrays, order=2)
