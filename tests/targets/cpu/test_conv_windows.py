"""A convolution's result depends only on what lies under its filter, in all three roles."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kroton as kt
from random_graphs import eager_threads, eager_winograd, uses_winograd
from support import randn


def normal(*shape, seed=0):
    return randn(*shape, dtype="float32", seed=seed)


def convolution(weights, padding=1):
    x = kt.tensor4("x", dtype=weights.dtype.name)
    return kt.function([x], kt.conv(x, kt.shared(weights), padding=padding))


def mask_with_a_hole(dtype="float32"):
    mask = np.ones((4, 32, 32, 32), dtype)
    mask[:, :, 9:22, 9:22] = 0
    return mask


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_fill_value_stays_out_of_windows_that_miss_it(dtype):
    f = convolution((normal(32, 32, 3, 3) / 17).astype(dtype))
    clean = normal(4, 32, 32, 32, seed=1).astype(dtype)
    filled = clean.copy()
    filled[..., :14] = 1e20
    np.testing.assert_allclose(f(filled)[..., 15:], f(clean)[..., 15:], atol=1e-4)


def test_one_nan_spoils_nine_positions():
    images = normal(4, 32, 32, 32)
    images[1, 0, 11, 12] = np.nan
    assert np.isnan(convolution(normal(32, 32, 3, 3))(images)).any(1).sum() == 9


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_counting_with_a_convolution_is_exact(dtype):
    counts = convolution(np.ones((32, 32, 3, 3), dtype))(mask_with_a_hole(dtype))
    assert not counts[:, :, 10:21, 10:21].any()
    np.testing.assert_array_equal(counts, counts.round())


def three_roles(filters, dtype="float32", backend="cpu", **options):
    """A function of images, filters of this shape and the result's gradient."""
    x, slopes = kt.tensor4(dtype=dtype), kt.tensor4(dtype=dtype)
    w = kt.placeholder(shape=filters, dtype=dtype)
    y = kt.conv(x, w, **options)
    outputs = [y, *kt.Lop(y, [x, w], slopes)]
    return kt.function([x, w, slopes], outputs, backend=backend, profile=backend == "cpu")


def assert_bounded_by_own_terms(f, arrays, **options):
    """Within 1e-5 of the sum of the terms, each at the largest value of its pixel or filter.

    So a result with no term is exactly zero.
    """
    reference = three_roles(arrays[1].shape, "float64", "reference", **options)
    wide = [array.astype("float64") for array in arrays]
    sizes = [np.where(np.isfinite(array), abs(array), 0) for array in wide]
    peaks = [size.max(1, keepdims=True) + 0 * size for size in sizes]
    with np.errstate(all="ignore"):
        checks = zip(f(*arrays), reference(*wide), reference(*peaks), strict=True)
        for found, truth, terms in checks:
            finite = np.isfinite(truth)
            np.testing.assert_array_equal(found[~finite], truth[~finite])
            assert (abs(found - truth) <= 1e-5 * terms)[finite].all()


REGIONS = st.tuples(
    st.sampled_from([slice(None), slice(1), slice(-1, None)]),
    st.sampled_from([slice(None), slice(None), slice(1)]),
    *[st.sampled_from([slice(None), slice(1), slice(-1, None), slice(5, 6), slice(3, 10)])] * 2,
)


@pytest.mark.parametrize("overlaps", [False, True])
@pytest.mark.parametrize(
    ("side", "stride", "padding"), [(3, 1, 1), (3, 1, 4), (5, 1, 0), (3, 2, 1), (4, 2, 0)]
)
def test_any_region_of_any_value(side, stride, padding, overlaps):
    options = {"stride": stride, "padding": padding}
    with kt.config.change(num_threads=3, check_memory="end"):
        f = three_roles((24, 20, side, side), **options)

    @settings(max_examples=40, deadline=None, derandomize=True, database=None)
    @given(
        size=st.tuples(st.integers(11, 23), st.integers(11, 23)),
        regions=st.tuples(REGIONS, REGIONS),
        fills=st.tuples(*[st.sampled_from([None, 0, 0, 1e-9, 1e4, 1e15, np.inf, np.nan])] * 2),
    )
    def check(size, regions, fills):
        result = [(n + 2 * padding - side) // stride + 1 for n in size]
        images, slopes = normal(2, 20, *size), normal(2, 24, *result)
        for maps, region, fill in zip((images, slopes), regions, fills, strict=True):
            if fill is not None:
                maps[region] = fill
        assert_bounded_by_own_terms(f, [images, normal(24, 20, side, side), slopes], **options)

    with eager_threads(), eager_winograd(overlaps):
        check()
    assert uses_winograd(f) == 3


@pytest.fixture(scope="module")
def padded_roles():
    with kt.config.change(num_threads=2):
        f = three_roles((32, 32, 3, 3), padding=1)
    f(normal(4, 32, 32, 32), normal(32, 32, 3, 3), normal(4, 32, 32, 32))
    assert uses_winograd(f) == 3
    return f


def test_whole_numbers_and_binary_fractions_are_exact(padded_roles):
    arrays = [np.rint(4 * normal(*shape)) for shape in [(4, 32, 32, 32), (32, 32, 3, 3)]]
    arrays = [arrays[0], (arrays[1] + 99) / 16, arrays[0][::-1]]
    exact = three_roles((32, 32, 3, 3), "float32", "reference", padding=1)(*arrays)
    np.testing.assert_equal(padded_roles(*arrays), exact)


def test_a_masked_filter_ignores_what_lies_under_its_zeros(padded_roles):
    images, filters = normal(4, 32, 32, 32), normal(32, 32, 3, 3)
    filters[:, :, 2] = filters[:, :, 1, 1:] = 0
    changed = images.copy()
    changed[:, :, 17:] *= 3
    before, after = (padded_roles(x, filters, x)[0][:, :, :17] for x in (images, changed))
    np.testing.assert_array_equal(before, after)


def test_a_channel_in_large_units_does_not_hide_a_fill_value(padded_roles):
    images, filters = normal(4, 32, 32, 32), normal(32, 32, 3, 3)
    images[:, 0] *= 1e7
    filters[:, 0] *= 1e-7
    filled = images.copy()
    filled[:, 1, :, :14] = -99999
    clean, found = (padded_roles(x, filters, x)[0][..., 15:] for x in (images, filled))
    np.testing.assert_allclose(found, clean, atol=3e-4)


@pytest.mark.parametrize("scale", [1e-35, 1e-20, 1e20, 1e35])
@pytest.mark.parametrize("scaled", range(3))
def test_the_transforms_neither_overflow_nor_underflow(padded_roles, scaled, scale):
    shapes = [(4, 32, 32, 32), (32, 32, 3, 3), (4, 32, 32, 32)]
    arrays = [1 + normal(*shape, seed=seed) % 1 / 8 for seed, shape in enumerate(shapes)]
    arrays[scaled] *= np.float32(scale / 4)
    assert_bounded_by_own_terms(padded_roles, arrays, padding=1)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_weight_that_is_not_finite_spoils_only_its_own_filter(padded_roles, bad):
    images, filters = 1 + normal(4, 32, 32, 32) ** 2, normal(32, 32, 3, 3)
    filters[5, 7, 1, 1] = bad
    result = padded_roles(images, filters, images)[0]
    np.testing.assert_array_equal(result[:, 5], bad)
    assert np.isfinite(np.delete(result, 5, 1)).all()


def test_taps_that_meet_only_padding_get_no_gradient(padded_roles):
    images = normal(64, 32, 1, 32)
    slope = padded_roles(images, normal(32, 32, 3, 3), images)[2]
    assert slope[:, :, 1].all() and not slope[:, :, ::2].any()


@pytest.mark.parametrize("fill", [-9999, 1e20])
def test_a_masked_loss_keeps_a_fill_value_out_of_the_filters_gradient(padded_roles, fill):
    images, slopes = normal(4, 32, 32, 32), normal(4, 32, 32, 32, seed=1)
    images[..., :14], slopes[..., :15] = fill, 0
    filters = normal(32, 32, 3, 3)
    found = padded_roles(images, filters, slopes)[2]
    images[..., :14] = 0
    np.testing.assert_allclose(found, padded_roles(images, filters, slopes)[2], atol=1e-3)


def test_a_weight_of_zero_does_not_hide_a_nan(backend):
    images = np.float32([[[[1, np.nan, np.inf]]]])
    np.testing.assert_equal(
        convolution(np.zeros((1, 1, 1, 1), "float32"), 0)(images), [[[[0, np.nan, np.nan]]]]
    )
