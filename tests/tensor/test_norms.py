"""Norms, spreads and angles at zero, and at both ends of the range of floats."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

import kroton as kt
from kroton import linalg, optim
from support import assert_same, evaluate, randn, with_slope

f32 = np.float32


def close(found, wanted):
    assert_allclose(found, wanted, rtol=1e-4, atol=1e-6, equal_nan=False)


def as_complex(x):
    return kt.complex(x[0], x[1])


AT_ZERO = {
    **{f"order_{p}": partial(kt.norm, ord=p, axis=1) for p in (-1, 0.5, 1, 1.5, 2, 3, np.inf)},
    "symbolic_order": lambda x: kt.norm(x, kt.shared(f32(2.5))),
    "linalg": linalg.norm,
    "squared": lambda x: linalg.norm(x) ** 2,
    **{f"matrix_{p}": partial(linalg.matrix_norm, ord=p) for p in ("fro", 1)},
    "complex": lambda x: kt.norm(as_complex(x)),
    "absolute": lambda x: abs(as_complex(x)),
    "angle": lambda x: kt.angle(as_complex(x)),
    "arctan2": lambda x: kt.atan2(x[0], x[1]),
    "hypot": lambda x: kt.hypot(x[0], x[1]),
    "std": lambda x: kt.std(x + 2, 1, ddof=1),
    "global_norm": lambda x: optim.global_norm([x[0], x[1]]),
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("build", AT_ZERO.values(), ids=AT_ZERO)
def test_derivatives_at_zero(build, dtype, backend):
    def derivatives(x):
        y, slope = with_slope(build)(x)
        ones = kt.ones_like(x)
        return [y, slope, kt.Rop(y, x, ones), kt.Rop(slope, x, ones), kt.grad(slope.sum(), x)]

    found = evaluate(derivatives, [np.zeros((2, 3), dtype)])
    assert not any(first.any() for first in found[:3])
    for second in found[3:]:
        close(second, 2 if build is AT_ZERO["squared"] else 0)


def test_equal_values_have_no_gradient_of_their_std():
    close(evaluate(with_slope(kt.std), [f32([2, 2, 2])])[1], [0, 0, 0])


def test_atan2_at_the_origin_has_a_zero_gradient():
    close(evaluate(with_slope(kt.atan2), [f32([0, 1]), f32([0, 1])])[1], [0, 0.5])


@pytest.mark.parametrize(
    "limit",
    [lambda x: x / kt.maximum(linalg.norm(x), 1), lambda x: optim.clip_by_global_norm([x], 1)[0]],
)
def test_limiting_the_length_of_zeros_is_the_identity(limit, backend):
    close(evaluate(with_slope(limit), [f32([0, 0])])[1], [1, 1])


def test_pairwise_distances_have_a_gradient(backend):
    distances = with_slope(lambda x: linalg.norm(x[:, None] - x[None], axis=-1))
    slope = evaluate(distances, [f32([[0, 0], [3, 4]])])[1]
    close(slope, [[-1.2, -1.6], [1.2, 1.6]])


SCALES = [f32(1e20), f32(1e-30), f32(5e37), *map(np.float64, (1e200, 1e-200, 3e307, 1e-310, 1e144))]
HOMOGENEOUS = {
    **{f"order_{p}": partial(kt.norm, ord=p) for p in (-2, 0.9, 2, 3, 100)},
    "std": kt.std,
    "hypot": lambda x: kt.hypot(x[0], x[1]),
    "complex": lambda x: kt.norm(as_complex(x)[None]),
    "global_norm": lambda x: optim.global_norm([x[:1], x[1:]]),
}


@pytest.mark.parametrize("build", HOMOGENEOUS.values(), ids=HOMOGENEOUS)
def test_norms_scale_with_their_elements(build, backend):
    unit = np.array([1.5, -2])
    value, slope = evaluate(with_slope(build), [unit], "reference")
    for scale in SCALES:
        found = evaluate(with_slope(build), [unit.astype(scale.dtype) * scale])
        close(found[0] / scale, value)
        close(found[1], slope)


def test_norm_does_not_overflow_before_its_result():
    value, slope = evaluate(with_slope(linalg.norm), [f32([3e20, 4e20])])
    close(value, 5e20)
    close(slope, [0.6, 0.8])
    close(evaluate(lambda x: kt.norm(x, 100), [f32([3, 1])]), 3)


def test_float64_norms_of_mixed_magnitudes(backend):
    values = [0, 5e-324, 1e-200, 2.0**-501, 2.0**-499, 1e-120, 1, 2.0**479, 2.0**481, 1e308, np.inf]
    pairs = np.array([[a, -b] for a in [*values, np.nan] for b in values])
    wanted = np.where(np.isnan(pairs[:, 0]), np.nan, np.hypot(*pairs.T))
    assert_allclose(evaluate(partial(kt.norm, axis=1), [pairs]), wanted, rtol=1e-15)


@pytest.mark.parametrize("order", [0, 1, 2, 2.5, -1, np.inf, -np.inf])
def test_a_symbolic_order_is_a_plain_one(order, backend):
    x = randn(2, 3)
    found = evaluate(with_slope(lambda x, p: kt.norm(x, p, 1)), [x, np.float64(order)])
    assert_same(found, evaluate(with_slope(lambda x: kt.norm(x, order, 1)), [x]))


def test_the_order_has_derivatives():
    with kt.config.change(backend="reference"):
        kt.check_grad(lambda x, p: kt.norm(x, p, 1), [randn(2, 3), np.float64(2.5)], order=2)


def test_slopes_of_a_tiny_or_huge_angle(backend):
    for scale in f32(1e-30), f32(1e25):
        slope = evaluate(with_slope(lambda x: kt.atan2(x[0], x[1])), [f32([3, 4]) * scale])[1]
        close(slope * scale, [0.16, -0.12])


def test_a_zeroth_power_keeps_its_mixed_derivative(backend):
    def mixed(x, y):
        return kt.grad(kt.grad((x**y).sum(), x).sum(), y)

    close(evaluate(mixed, [f32([2, 0.25]), f32([0, 0])]), [0.5, 4])


def test_normalising_huge_values(backend):
    huge = f32([[3e20, -4e20]])
    close(evaluate(kt.rms_norm, [huge]), np.array([[0.6, -0.8]]) * 2**0.5)
    close(evaluate(kt.l2_normalize, [huge]), [[0.6, -0.8]])


STANDARDISERS = {
    "layer": lambda x: kt.layer_norm(x, epsilon=1e-30),
    "rms": lambda x: kt.rms_norm(x, epsilon=1e-30),
    "batch": lambda x: kt.batch_norm(x, epsilon=1e-30).output,
    "group": lambda x: kt.group_norm(x, 1, epsilon=1e-30),
}


@pytest.mark.parametrize("name", STANDARDISERS)
@pytest.mark.parametrize(
    ("dtype", "exponents"), [("float32", [58, 64, 90, 120]), ("float64", [508, 512, 800, 1015])]
)
def test_a_norm_and_its_gradient_scale_past_the_range_of_squares(name, dtype, exponents, backend):
    x, rng = kt.matrix(dtype=dtype), np.random.default_rng(0)
    value, weights = rng.normal(size=(2, 19, 21)).astype(dtype)
    y = STANDARDISERS[name](x)
    f = kt.function([x], [y, kt.grad((y * weights).sum(), x)], backend=backend)
    output, slope = f(value)
    for exponent in exponents:
        found = f(np.ldexp(value, exponent))
        np.testing.assert_allclose(found[0], output, atol=1e-5)
        np.testing.assert_allclose(np.ldexp(found[1], exponent), slope, atol=1e-5)


def test_huge_equal_values_normalise_to_zero(backend):
    close(evaluate(kt.layer_norm, [np.full((1, 4), 2.0**100, "float32")]), np.zeros((1, 4)))


def test_a_stored_variance_that_overflowed_is_not_taken_for_equal_values(backend):
    assert np.isnan(evaluate(lambda x: kt.batch_norm_inference(x, 0, np.inf), [f32([[3e20]])]))


def test_the_statistics_of_a_large_float16_batch(backend):
    x = (np.random.default_rng(0).normal(size=(70_000, 2)) * 30 + 5).astype("float16")
    _, mean, variance, *_ = evaluate(lambda x: list(kt.batch_norm(x)), [x])
    np.testing.assert_allclose(mean, x.mean(0, "float64"), rtol=1e-3)
    np.testing.assert_allclose(variance, x.var(0, "float64"), rtol=1e-3)


def test_global_norm_counts_imaginary_parts():
    close(evaluate(lambda z: optim.global_norm([z]), [np.complex64([3 + 4j])]), 5)
    mixed = [np.complex128([2j]), f32([1]), np.array([2])]
    assert_same(evaluate(lambda *xs: optim.global_norm(xs), mixed), np.float64(3))


@pytest.mark.parametrize("order", ["nuc", 2, -2])
def test_spectral_norms_of_zeros_have_a_zero_gradient(order):
    norm = with_slope(partial(linalg.matrix_norm, ord=order))
    close(evaluate(norm, [np.zeros((2, 3))])[1], 0)
