"""Winograd's minimal filtering, in all three roles, against the reference back end."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kroton as kt
from kroton.targets.cpu.toom import POINTS, Toom
from random_graphs import eager_threads, eager_winograd, uses_winograd
from support import assert_same, randn


@pytest.mark.parametrize("toom", [Toom(n, taps) for n in POINTS for taps in range(2, n)], ids=str)
def test_the_matrices_correlate(toom):
    inputs, taps = randn(toom.inputs), randn(toom.taps)
    found = toom.result @ ((toom.filter @ taps) * (toom.data @ inputs))
    assert_same(found, np.correlate(inputs, taps))


def roles(weights, **options):
    x, w = kt.placeholder(shape=(None,) * 4, dtype=weights.dtype), kt.shared(weights)
    y = kt.conv(x, w, **options)
    return [x], [y, *kt.grad((y**2).sum(), [x, w])]


@pytest.mark.parametrize("overlaps", [False, True])
@settings(max_examples=18, deadline=None, derandomize=True, database=None)
@given(
    shape=st.sampled_from([(3, 1), (3, 1), (2, 1), (4, 1), (5, 1), (3, 2), (4, 2), (7, 2), (8, 4)]),
    counts=st.tuples(*[st.sampled_from([1, 3, 8, 17, 35])] * 2),
    padding=st.tuples(*[st.tuples(st.integers(0, 5), st.integers(0, 3))] * 2),
    sizes=st.lists(st.tuples(st.integers(0, 5), *[st.integers(8, 30)] * 2), min_size=2, max_size=2),
    choices=st.fixed_dictionaries(
        {
            "num_threads": st.sampled_from([1, 3, 16]),
            "vectors": st.sampled_from(["avx512", "avx2", "neon"]),
            "check_memory": st.sampled_from(["end", "start"]),
        }
    ),
)
def test_any_shape(overlaps, shape, counts, padding, sizes, choices):
    side, stride = shape
    graph = roles(randn(*counts, side, side, dtype="float32") / 8, stride=stride, padding=padding)
    with kt.config.change(**choices), eager_threads(), eager_winograd(overlaps):
        native = kt.function(*graph, profile=True)
        for batch, height, width in sizes:
            images = randn(batch, counts[1], height, width, dtype="float32")
            exact = kt.function(*graph, backend="reference")(images)
            for found, truth in zip(native(images), exact, strict=True):
                assert_same(found / (scale := np.abs(truth).max(initial=1)), truth / scale, 1e-5)
    # With one channel and one filter, only the filter's gradient is not a stencil.
    assert uses_winograd(native) == (1 if counts == (1, 1) else 3)


@pytest.mark.parametrize("counts", [(2, 1100), (1100, 2), (16, 16), (30, 33), (48, 20)], ids=str)
def test_narrow_and_lopsided_layers_stay_in_their_scratch(counts):
    weights, images = randn(*counts, 3, 3) / 8, randn(2, counts[1], 9, 14)
    exact = kt.function(*roles(weights, padding=1), backend="reference")(images)
    with kt.config.change(vectors="avx512", check_memory="end"), eager_winograd(False):
        f = kt.function(*roles(weights.astype("float32"), padding=1), profile=True)
        for found, truth in zip(f(images.astype("float32")), exact, strict=True):
            assert np.abs(found - truth).max() <= 2e-5 * np.abs(truth).max()
    assert uses_winograd(f) == 3


@pytest.mark.parametrize(("batch", "height"), [(4, 30), (32, 12)])
@pytest.mark.parametrize(("side", "stride"), [(3, 1), (5, 1), (4, 2)])
def test_the_error_bound_and_the_switch(side, stride, batch, height):
    weights, images = randn(48, 40, side, side), np.abs(randn(batch, 40, height, height))
    inputs, outputs = roles(weights.astype("float32"), stride=stride)
    exact = kt.function(*roles(weights, stride=stride), backend="reference")(images)
    for allowed in (True, False):
        with kt.config.change(winograd=allowed, num_threads=1):
            f = kt.function(inputs, outputs, profile=True)
        for found, truth in zip(f(images.astype("float32")), exact, strict=True):
            assert np.abs(found - truth).max() <= 1e-5 * np.abs(truth).max()
        assert uses_winograd(f) == 3 * allowed


@pytest.mark.parametrize("stride", [1, 2])
def test_kept_filters_serve_a_branch_whose_channels_are_unknown(stride):
    images, wanted = kt.tensor4(dtype="float32"), kt.scalar(dtype="bool")
    filters = kt.shared(randn(8, 6, 3, 3).astype("float32"))
    total = kt.ifelse(wanted, (kt.conv(images, filters, stride=stride) ** 2).sum(), images.sum())
    outputs, arguments = (
        [total, kt.grad(total, images)],
        [randn(2, 6, 9, 9).astype("float32"), True],
    )
    expected = kt.function([images, wanted], outputs, backend="reference")(*arguments)
    with eager_winograd(overlaps=False):
        found = kt.function([images, wanted], outputs)(*arguments)
    for got, want in zip(found, expected, strict=True):
        np.testing.assert_allclose(got, want, atol=1e-4 * np.abs(want).max())


def test_float64_takes_the_direct_method():
    f = kt.function(*roles(randn(32, 32, 3, 3)), profile=True)
    f(randn(4, 32, 32, 32))
    assert uses_winograd(f) == 0
