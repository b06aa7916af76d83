"""Convolutions, patches and upsampling, against loops in NumPy."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

import kroton as kt
from op_tables.network_ops_table import CONVOLUTIONS, each_axis, margins
from support import assert_same, evaluate, randn


def convolve(x, w, stride=1, padding=0, dilation=1, groups=1, flip=False):
    """One output position at a time."""
    n = x.ndim - 2
    strides, dilations = each_axis(stride, n), each_axis(dilation, n)
    spans = [(k - 1) * d + 1 for k, d in zip(w.shape[2:], dilations, strict=True)]
    x = np.pad(x, [(0, 0), (0, 0), *margins(padding, x.shape[2:], spans, strides)])
    w = np.flip(w, tuple(range(2, w.ndim))) if flip else w
    size = [(m - k) // s + 1 for m, k, s in zip(x.shape[2:], spans, strides, strict=True)]
    out, bank = np.zeros((len(x), len(w), *size), x.dtype), w.reshape(groups, -1, w[0].size)
    for at in np.ndindex(*size):
        axes = zip(at, strides, spans, dilations, strict=True)
        patch = x[(..., *(slice(i * s, i * s + k, d) for i, s, k, d in axes))]
        products = np.einsum("bgk,gfk->bgf", patch.reshape(len(x), groups, w[0].size), bank)
        out[(..., *at)] = products.reshape(len(x), len(w))
    return out


def check_convolution(x, w, options):
    """The result by its definition, and both transposes by being its adjoints."""

    def build(x, w, y):
        images = kt.conv_transpose(y, w, x.shape[2:], **options)
        return kt.conv(x, w, **options), images, kt.conv_filter_grad(x, y, w.shape[2:], **options)

    want = convolve(x, w, **options)
    y, tolerance = randn(*want.shape, dtype=x.dtype), 1e-10 if x.dtype == "float64" else 1e-3
    result, images, filters = evaluate(build, [x, w, y])
    assert_same(result, want, tolerance)
    assert (images.shape, filters.shape) == (x.shape, w.shape)
    other_x, other_w = randn(*x.shape, seed=5), randn(*w.shape, seed=6)
    found = [(images * other_x).sum(), (filters * other_w).sum()]
    expected = [(convolve(*pair, **options) * y).sum() for pair in [(other_x, w), (x, other_w)]]
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("images", "filters", "options"), CONVOLUTIONS, ids=str)
def test_convolution(images, filters, options, dtype, backend):
    check_convolution(randn(*images, dtype=dtype), randn(*filters, dtype=dtype), options)


@pytest.mark.parametrize(("images", "filters", "options"), CONVOLUTIONS, ids=str)
def test_convolution_derivatives(images, filters, options, backend):
    kt.check_grad(partial(kt.conv, **options), [randn(*images), randn(*filters)], 2, trials=1)


@st.composite
def convolutions(draw):
    n, groups = draw(st.integers(1, 3)), draw(st.integers(1, 2))

    def sizes(low, high):
        return [draw(st.integers(low, high)) for _ in range(n)]

    kernel, dilation = sizes(1, 3), sizes(1, 2)
    image = [(k - 1) * d + more for k, d, more in zip(kernel, dilation, sizes(1, 4), strict=True)]
    pairs = list(zip(sizes(0, 3), sizes(0, 3), strict=True))
    options = {
        "stride": sizes(1, 3),
        "padding": draw(st.sampled_from([pairs, "valid", "same", "half", "full"])),
        "dilation": dilation,
        "groups": groups,
        "flip": draw(st.booleans()),
    }
    channels, filters = draw(st.integers(1, 3)), draw(st.integers(1, 3))
    return randn(2, channels * groups, *image), randn(filters * groups, channels, *kernel), options


@pytest.mark.parametrize(("name", "examples"), [("reference", 60), ("cpu", 15)])
def test_random_convolutions(name, examples):
    @settings(max_examples=examples, derandomize=True, deadline=None, database=None)
    @given(convolutions())
    def check(drawn):
        with kt.config.change(backend=name):
            check_convolution(*drawn)

    check()


@pytest.mark.parametrize(("padding", "size"), [(0, 9), (1, 7), ("same", 8), ("full", 5)])
def test_the_default_size_of_a_transposed_convolution(padding, size):
    build = partial(kt.conv_transpose, stride=2, padding=padding)
    assert evaluate(build, [randn(1, 2, 4), randn(2, 5, 3)]).shape == (1, 5, size)


def test_patches_and_their_transpose(backend):
    def build(x):
        overlapping = kt.patches(x, (2, 3), (1, 2))
        return overlapping, kt.fold_patches(kt.patches(x, (2, 5)), x.shape[1:])

    a = randn(2, 4, 5)
    windows = np.lib.stride_tricks.sliding_window_view(a, (2, 3), (1, 2))
    assert_same(evaluate(build, [a]), [windows[:, :, ::2], a])
    kt.check_grad(build, [a], order=2)


@pytest.mark.parametrize(("mode", "order"), [("nearest", 0), ("linear", 1)])
def test_upsampling(mode, order, backend):
    build = partial(kt.upsample, factor=(2, 3), mode=mode)
    a = randn(2, 1, 3, 4)
    want = ndimage.zoom(a, (1, 1, 2, 3), order=order, mode="nearest", grid_mode=True)
    assert_same(evaluate(build, [a]), want)
    kt.check_grad(build, [a], order=2)
