"""Elementary functions at infinities, NaN, denormals and the ends of the range."""

import itertools
import math

import numpy as np
import pytest
import theano.tensor as T
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special
from theano.tensor.signal.pool import pool_2d

import theano

FUNCTIONS = {
    "exp": (lambda v: T.exp(v), np.exp),
    "log": (lambda v: T.log(v), np.log),
    "tanh": (lambda v: T.tanh(v), np.tanh),
    "sigmoid": (lambda v: T.nnet.sigmoid(v), special.expit),
    "softplus": (lambda v: T.nnet.softplus(v), lambda v: np.logaddexp(0, v)),
    "erf": (lambda v: T.erf(v), special.erf),
}


def awkward_values(dtype):
    info = np.finfo(dtype)
    tiny, eps, largest = float(info.tiny), float(info.eps), float(info.max)
    sizes = [0.0, tiny * eps, tiny / 3, tiny, 1e-20, eps, 1.0, 50.0, 1e4, 1e30]
    sizes += [math.log(largest) + shift for shift in (-0.01, 0.01, 5.0)]
    sizes += [largest, math.inf]
    return np.array([*sizes, *(-size for size in sizes), math.nan], dtype=dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_special_values(name, dtype):
    symbolic, reference = FUNCTIONS[name]
    v = T.vector("v", dtype=dtype)
    f = theano.function([v], symbolic(v))
    info = np.finfo(dtype)
    # Sigmoid and softplus may round a denormal result to zero; the others may not.
    denormal_step = float(info.tiny) * float(info.eps)
    atol = float(info.tiny) if name in ("sigmoid", "softplus") else 4 * denormal_step
    values = awkward_values(dtype)
    # Each value alone, then in every lane of a vector loop.
    for batch in [*values[:, None], np.tile(values, 64)]:
        with np.errstate(all="ignore"):
            expected = reference(batch.astype("float64")).astype(dtype)
            got = f(batch)
            assert got.dtype == dtype
            assert_allclose(got, expected, rtol=16 * float(info.eps), atol=atol, err_msg=str(batch))


def test_nan_reaches_the_result_of_max_min_and_clip():
    v, w = T.dvector("v"), T.dvector("w")
    outputs = [v.max(), v.min(), T.maximum(v, w), T.minimum(w, v), T.clip(v, 1, 9)]
    f = theano.function([v, w], outputs)
    other = np.full(67, 5.0)
    for position in (0, 1, 33, 66):
        value = np.arange(67.0)
        value[position] = np.nan
        top, bottom, larger, smaller, clipped = f(value, other)
        assert np.isnan(top) and np.isnan(bottom)
        assert_array_equal(larger, np.maximum(value, other))
        assert_array_equal(smaller, np.minimum(other, value))
        assert_array_equal(clipped, np.clip(value, 1, 9))


def test_running_a_function_leaves_denormals_enabled_for_numpy():
    v = T.fvector("v")
    assert_allclose(theano.function([v], T.exp(v))(np.zeros(1 << 20, dtype="float32")), 1, 1e-6)
    smallest_normal = np.full(8, np.finfo("float32").tiny, dtype="float32")
    with np.errstate(under="ignore"):
        # Compared as bits: with denormals off, a float comparison would not see the loss.
        assert_array_equal((smallest_normal / np.float32(4)).view("uint32"), 1 << 21)


def test_max_pooling_passes_nan_on_from_any_corner():
    """Theano issue 3060."""
    images = T.dtensor4("images")
    f = theano.function([images], pool_2d(images, (2, 2), ignore_border=True))
    for row, column in itertools.product([2, 3], [0, 1]):
        value = np.arange(16.0).reshape(1, 1, 4, 4)
        value[0, 0, row, column] = np.nan
        assert_array_equal(f(value), value.reshape(1, 1, 2, 2, 2, 2).max(axis=(3, 5)))


@pytest.mark.parametrize("dtype", ["uint64", "int64"])
def test_max_and_min_of_wide_integers_are_exact(dtype):
    """PyTensor issue 770: the values went through a float."""
    v = T.vector("v", dtype=dtype)
    f = theano.function([v], [v.max(), v.min()])
    top, bottom = np.iinfo(dtype).max, np.iinfo(dtype).min
    for items in ([2**53 + 1, 5], [top - 2, top - 1, top - 5], [top, bottom, 3]):
        high, low = f(np.array(items, dtype=dtype))
        assert (int(high), int(low)) == (max(items), min(items))


def test_signed_remainder_and_quotient_follow_python():
    """Numba issue 151: exact multiples of a negative divisor."""
    a, b = T.wvector("a"), T.wvector("b")
    f = theano.function([a, b], [a // b, a % b])
    pairs = list(itertools.product([-1024, -7, -1, 0, 7, 1024], [-256, -3, -1, 1, 3]))
    quotient, remainder = f(*np.array(pairs, dtype="int16").T)
    assert quotient.tolist() == [p // q for p, q in pairs]
    assert remainder.tolist() == [p % q for p, q in pairs]
