"""Rewrites that gave wrong values in related compilers, against NumPy and SciPy."""

import numpy as np
import theano.tensor as T
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import theano


def test_sum_of_products_is_not_merged_into_one_reduction():
    """Theano issue 3451."""
    m = T.dmatrix("m")
    value = np.array([[2.0, 3.0, 0.5], [7.0, -1.0, 4.0]])
    sum_of_products = theano.function([m], m.prod(axis=0).sum())
    product_of_sums = theano.function([m], m.sum(axis=0).prod())
    assert_allclose(sum_of_products(value), value.prod(axis=0).sum())
    assert_allclose(product_of_sums(value), value.sum(axis=0).prod())


def test_uniform_negative_constant_keeps_its_length():
    """PyTensor issue 584."""
    s = T.dscalar("s")
    offsets = np.full(6, -2.5)
    f = theano.function([s], [T.constant(offsets) + s, (s + offsets).sum()])
    shifted, total = f(4.0)
    assert shifted.shape == (6,)
    assert_array_equal(shifted, offsets + 4.0)
    assert total == 9.0


def test_large_masking_constant_does_not_swallow_the_scores():
    """JAX issue 6566: reassociating a sum lost the small term."""
    scores, keep = T.fvector("scores"), T.fvector("keep")
    f = theano.function([scores, keep], (keep - np.float32(1)) * np.float32(1e25) + scores)
    values = np.linspace(-2, 2, 37).astype("float32")
    flags = (np.arange(37) % 3 != 1).astype("float32")
    assert_allclose(f(values, flags), np.where(flags == 1, values, -1e25), rtol=1e-6)


def test_stabilising_logs_of_exponentials_adds_no_nan():
    """PyTensor pull request 1883: the plain formula gives -inf, not NaN."""
    a, b, m = T.dvector("a"), T.dvector("b"), T.dmatrix("m")
    outputs = [
        T.log(T.exp(a) - T.exp(b)),
        T.log(T.exp(a) + T.exp(b)),
        T.log(T.exp(m).sum(axis=0)),
    ]
    first = np.array([-np.inf, 1.0, 2.0, np.inf])
    second = np.array([-np.inf, -np.inf, 0.5, 0.0])
    got = theano.function([a, b, m], outputs)(first, second, np.stack([first, second]))
    with np.errstate(divide="ignore"):
        assert_allclose(got[0], np.log(np.exp(first) - np.exp(second)))
    assert_allclose(got[1], np.logaddexp(first, second))
    assert_allclose(got[2], np.logaddexp(first, second))


def test_log_softmax_stays_finite_through_a_transpose():
    """Theano issue 3254."""
    m = T.dmatrix("m")
    logits = np.array([[0.0, 900.0, -400.0], [1200.0, 3.0, 1199.0]])
    expected = logits - special.logsumexp(logits, axis=1, keepdims=True)
    f = theano.function([m], T.log(T.nnet.softmax(m).T))
    assert_allclose(f(logits), expected.T, atol=1e-12)
