"""Binomial and multinomial counts, and weighted picks, against their exact distributions."""

import numpy as np
import pytest
from scipy import stats

import kroton as kt
from kroton.errors import CheckError

UNLIKELY = 1e-4
N = 40_000


def assert_binomial(sample, n, p):
    """A chi-squared test on about 30 bins of equal mass."""
    law = stats.binom(n, p)
    edges = np.unique(np.floor(stats.norm.ppf(np.arange(1, 30) / 30, law.mean(), law.std())))
    edges = edges[(edges >= 0) & (edges < n)]
    expected = np.diff([0, *law.cdf(edges), 1]) * sample.size
    counts = np.bincount(np.searchsorted(edges, sample), minlength=len(expected))
    assert sample.min() >= 0 and sample.max() <= n
    assert stats.chisquare(counts, expected).pvalue > UNLIKELY


def sampler(seed):
    n, p = kt.vector(dtype="int64"), kt.vector(dtype="float64")
    return kt.function([n, p], kt.RandomStream(seed).binomial(n=n, p=p))


PARAMETERS = [
    *((2, 0.5), (19, 0.5), (20, 0.5), (21, 0.55), (100, 0.099), (100, 0.1), (1000, 0.3)),
    *((1000, 0.997), (10**6, 1e-5), (10**9, 0.9), (10**15, 3e-15), (10**15, 1e-13), (2**53, 0.4)),
]


def test_binomial_counts_have_their_distribution(backend):
    ns, ps = (np.tile(column, N) for column in zip(*PARAMETERS, strict=True))
    samples = sampler(0)(ns, ps).reshape(N, -1).T
    for sample, (n, p) in zip(samples, PARAMETERS, strict=True):
        assert_binomial(sample, n, p)


def test_the_back_ends_draw_the_same_counts():
    rng = np.random.default_rng(0)
    ns = (10 ** rng.uniform(-1, 7, 3001)).astype("int64")
    ps = np.append(rng.random(len(ns) - 2), [0, 1])
    with kt.config.change(backend="reference"):
        expected = sampler(1)(ns, ps)
    np.testing.assert_array_equal(sampler(1)(ns, ps), expected)
    assert expected[-2:].tolist() == [0, ns[-1]]


def test_too_many_trials_are_refused():
    with pytest.raises(CheckError, match=r"at most 2\*\*53 trials"):
        sampler(0)([2**53 + 1], [0.5])


@pytest.mark.parametrize("outcomes", [1, 3, 8, 21])
def test_multinomial_counts_have_their_margins(outcomes, backend):
    p = np.random.default_rng(outcomes).uniform(0.1, 1, outcomes)
    p[1::4] = 0
    p /= p.sum()
    weights, n = kt.vector(dtype="float64"), 300
    counts = kt.RandomStream(2).multinomial(n, weights, 5000).eval({weights: p * 1e308})
    assert (counts.sum(1) == n).all() and not counts[:, 1::4].any()
    for chosen in ([0], [2], [0, 2], [0, 8, 16], [20]):
        if max(chosen) < outcomes and 0 < p[chosen].sum() < 0.99:
            assert_binomial(counts[:, chosen].sum(1), n, p[chosen].sum())


def test_many_trials_take_no_memory():
    counts = kt.RandomStream(0).multinomial(10**14, np.ones(1000)).eval()
    assert counts.sum() == 10**14 and np.abs(counts - 10**11).max() < 3e6


def test_each_row_of_weights_gets_its_own_picks(backend):
    weights, rng = kt.placeholder(shape=(None, 1, None, None)), kt.RandomStream(3)
    picks = [rng.categorical(weights, (500, 2, 4, 3)), rng.choice(5, (2, 250), p=weights)]
    p = np.zeros((2, 1, 3, 5), "float32")
    for i, j in np.ndindex(2, 3):
        p[i, 0, j, [i + j, 4]] = 3, 1
    by_shape, by_choice = kt.function([weights], picks)(p)
    for i, j in np.ndindex(2, 3):
        for sample in (by_shape[:, i, :, j], by_choice[i, 0, j]):
            assert set(sample.flat) == {i + j, 4}
            assert stats.binomtest((sample == 4).sum(), sample.size, 0.25).pvalue > UNLIKELY
