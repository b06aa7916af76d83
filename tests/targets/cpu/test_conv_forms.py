"""The forms that a convolution takes by its shape, in all three roles, against the reference."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kroton as kt
from random_graphs import eager_threads, eager_winograd, uses_winograd
from support import assert_same, randn

CHOICES = st.fixed_dictionaries(
    {
        "num_threads": st.sampled_from([1, 3]),
        "vectors": st.sampled_from(["avx512", "avx2", "neon"]),
        "check_memory": st.sampled_from(["end", "start"]),
    }
)
FEW = settings(max_examples=6, deadline=None, derandomize=True, database=None)


def checked_roles(filters, shapes, flips=False, **options):
    """A function of the result and both gradients, once it has been right on these images."""
    x = kt.placeholder(shape=(None,) * len(filters), dtype="float32")
    w = kt.shared(randn(*filters, dtype="float32") / 8)
    y = kt.conv(x, kt.flip(w, tuple(range(2, w.ndim))) if flips else w, **options)
    graph = [x], [y, *kt.grad((y**2).sum(), [x, w])]
    native, reference = kt.function(*graph, profile=True), kt.function(*graph, backend="reference")
    for batch, *sides in shapes:
        images = randn(batch, filters[1] * options.get("groups", 1), *sides, dtype="float32")
        for found, truth in zip(native(images), reference(images), strict=True):
            assert_same(found / (scale := np.abs(truth).max(initial=1)), truth / scale, 1e-5)
        w.set_value(-2 * w.get_value())
    return native


@FEW
@given(
    dilation=st.sampled_from([(2, 2), (3, 1), (2, 5)]),
    margins=st.tuples(st.integers(0, 2), st.integers(0, 1)),
    shapes=st.lists(
        st.tuples(st.integers(0, 3), *[st.integers(11, 20)] * 2), min_size=2, max_size=2
    ),
    overlaps=st.booleans(),
    choices=CHOICES,
)
def test_dilated_filters_take_each_phase_as_an_image(dilation, margins, shapes, overlaps, choices):
    padding = [(step * margins[0], step * margins[1]) for step in dilation]
    with kt.config.change(**choices), eager_threads(), eager_winograd(overlaps):
        f = checked_roles((17, 9, 3, 3), shapes, dilation=dilation, padding=padding)
    assert uses_winograd(f) == 2


@FEW
@given(
    taps=st.integers(1, 3),
    along=st.sampled_from([(1, 1), (2, 1), (1, 2)]),
    across=st.sampled_from([(3, 1), (4, 2)]),
    padding=st.tuples(*[st.tuples(st.integers(0, 3), st.integers(0, 1))] * 3),
    shapes=st.lists(st.tuples(st.integers(0, 2), *[st.integers(5, 9)] * 3), min_size=2, max_size=2),
    overlaps=st.booleans(),
    choices=CHOICES,
)
def test_the_slices_of_a_volume_are_channels(
    taps, along, across, padding, shapes, overlaps, choices
):
    (stride, dilation), (side, step) = along, across
    options = {"stride": (stride, step, step), "dilation": (dilation, 1, 1), "padding": padding}
    with kt.config.change(**choices), eager_threads(), eager_winograd(overlaps):
        f = checked_roles((7, 5, taps, side, side), shapes, **options)
    assert uses_winograd(f) == (3 if stride == 1 else 2)


@pytest.mark.parametrize(("rank", "dilation"), [(2, 3), (3, 1)])
def test_a_nan_reaches_only_its_own_windows(rank, dilation):
    x, g = (kt.placeholder(shape=(None,) * (2 + rank), dtype="float32") for _ in "xg")
    w = kt.shared(randn(8, 8, *[3] * rank, dtype="float32"))
    y = kt.conv(x, w, padding=dilation, dilation=dilation)
    graph = [x, g], [y, *kt.Lop(y, [x, w], g)]
    arrays = [randn(2, 8, *[10] * rank, dtype="float32", seed=seed) for seed in (0, 1)]
    arrays[0][(0, 1, *[-2] * rank)] = arrays[1][(1, 2, *[-1] * rank)] = np.nan
    with eager_winograd(False):
        results = kt.function(*graph)(*arrays)
    for found, truth in zip(
        results, kt.function(*graph, backend="reference")(*arrays), strict=True
    ):
        np.testing.assert_allclose(found, truth, atol=1e-3)


@pytest.mark.parametrize("vectors", ["avx512", "avx2"])
@pytest.mark.parametrize(
    ("filters", "options"),
    [
        ((300, 256, 3, 3), {"padding": 1}),
        ((200, 700, 1, 1), {}),
        ((197, 210, 3, 2), {"padding": (2, 0), "stride": 2, "flips": True}),
        ((260, 256, 3), {"padding": 2, "dilation": 2}),
    ],
    ids=str,
)
def test_threads_share_the_filters_of_small_images(filters, options, vectors):
    shapes = [(batch, *(5, 4)[: len(filters) - 2]) for batch in (1, 0, 2)]
    with kt.config.change(num_threads=3, winograd=False, vectors=vectors, check_memory="end"):
        checked_roles(filters, shapes, **options)


@settings(FEW, max_examples=12)
@given(
    channels=st.sampled_from([16, 21, 48]),
    kernel=st.tuples(st.integers(1, 3), st.sampled_from([1, 2, 3, 5, 7])),
    steps=st.sampled_from([(1, 1), (1, 1), (2, 1), (1, 2)]),
    padding=st.tuples(*[st.tuples(st.integers(0, 4), st.integers(0, 3))] * 2),
    choices=CHOICES,
)
def test_depthwise_filters_slide_along_rows_of_any_width(channels, kernel, steps, padding, choices):
    stride, dilation = steps
    least = max((kernel[1] - 1) * dilation + 1 - sum(padding[1]), 1)
    shapes = [(2, 5, least + stride * more) for more in (0, 2, 3, 6, 7, 11, 12, 16)]
    options = {"stride": stride, "dilation": dilation, "padding": padding, "groups": channels}
    with kt.config.change(**choices), eager_threads():
        checked_roles((channels, 1, *kernel), shapes, **options)


def test_small_images_in_a_loop():
    x, w = kt.tensor4(dtype="float32"), kt.shared(randn(256, 256, 3, 3, dtype="float32") / 64)
    last, _ = kt.scan(lambda h, _: (kt.tanh(kt.conv(h, w, padding=1)), None), x, kt.arange(3))
    graph = [x], [last, *kt.grad(last.sum(), [x, w])]
    images = randn(1, 256, 3, 4, dtype="float32")
    with kt.config.change(num_threads=2, winograd=False):
        results = kt.function(*graph)(images)
    for found, truth in zip(results, kt.function(*graph, backend="reference")(images), strict=True):
        np.testing.assert_allclose(found, truth, atol=1e-4)
