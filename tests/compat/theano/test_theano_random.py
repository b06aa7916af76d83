"""Both RandomStreams classes. Only distributions and reproducibility are fixed, not the draws."""

import numpy as np
import pytest
import theano.tensor as T
from theano.sandbox.rng_mrg import MRG_RandomStreams
from theano.tensor.shared_randomstreams import RandomStreams

import theano

both = pytest.mark.parametrize("streams", [RandomStreams, MRG_RandomStreams])
N = 4000


def has_moments(sample, mean, std):
    """Six standard errors on the mean and a tenth on the spread: chance never fails this."""
    assert abs(sample.mean() - mean) < 6 * std / np.sqrt(sample.size)
    assert abs(sample.std() / std - 1) < 0.1


@both
def test_uniform_normal_and_binomial(streams):
    rng = streams(seed=1)
    u, z, b = theano.function(
        [],
        [
            rng.uniform(size=(N // 4, 4), low=-1, high=3),
            rng.normal(size=(N + 1,), avg=2, std=3),
            rng.binomial(size=(N,), n=1, p=0.3),
        ],
    )()
    assert (u.shape, z.shape, b.shape) == ((N // 4, 4), (N + 1,), (N,))
    assert (u.dtype, z.dtype, b.dtype) == ("float64", "float64", "int64")
    has_moments(u, 1, 4 / np.sqrt(12))
    has_moments(z, 2, 3)
    has_moments(b, 0.3, np.sqrt(0.21))
    assert -1 <= u.min() < u.max() <= 3
    assert set(b) == {0, 1}
    assert abs((abs(z - 2) < 3).mean() - 0.6827) < 0.05


@both
def test_symbolic_size_parameters_and_dtype(streams):
    rng, w, std = streams(2), theano.shared(np.ones((N, 2), "float32")), T.fvector()
    noisy = w
    noisy += rng.normal(size=w.shape, avg=0.0, std=std, dtype=w.dtype)
    assert noisy.type == w.type
    f = theano.function([std], noisy)
    sample = f([1, 8])
    has_moments(sample[:, 0], 1, 1)
    has_moments(sample[:, 1], 1, 8)
    w.set_value(np.ones((3, 2), "float32"))
    assert f([1, 1]).shape == (3, 2)
    with theano.change_flags(floatX="float32"):
        assert rng.uniform((2,)).dtype == rng.normal((2,)).dtype == "float32"


@both
def test_one_variable_is_one_draw_per_call(streams):
    rng = streams(3)
    a, b = rng.uniform((5,)), rng.uniform((5,))
    f = theano.function([], [a, 2 * a, b])
    first, second = f(), f()
    np.testing.assert_array_equal(2 * first[0], first[1])
    assert len(np.unique([first[0], first[2], second[0], second[2]])) == 20


@both
def test_seeding(streams):
    def sampler(seed):
        rng = streams(seed)
        return rng, theano.function([], rng.uniform((6,)))

    rng, f = sampler(7)
    draws = [f(), f()]
    np.testing.assert_array_equal(sampler(7)[1](), draws[0])
    assert not np.array_equal(sampler(8)[1](), draws[0])
    rng.seed(7)
    np.testing.assert_array_equal([f(), f()], draws)


@both
def test_state_lives_in_shared_variables(streams):
    rng = streams(4)
    draw = rng.uniform((6,))
    frozen = theano.function([], draw, no_default_updates=True)
    np.testing.assert_array_equal(frozen(), frozen())
    ((state, advanced),) = [update[:2] for update in rng.state_updates]
    f = theano.function([], draw, updates=[(state, advanced)], no_default_updates=True)
    saved = state.get_value()
    first = f()
    assert not np.array_equal(f(), first)
    state.set_value(saved)
    np.testing.assert_array_equal(f(), first)


@both
def test_gradient_treats_the_draw_as_fixed(streams):
    rng, x, scale = streams(5), T.dvector(), T.dscalar()
    keep = rng.binomial(x.shape, p=0.5, dtype=x.dtype)
    noise = rng.normal(x.shape)
    grads = T.grad((x * keep + scale * noise).sum(), [x, scale])
    kept, drawn, gx, gs = theano.function([x, scale], [keep, noise, *grads])(np.ones(9), 2)
    np.testing.assert_array_equal(gx, kept)
    np.testing.assert_allclose(gs, drawn.sum())


@both
@pytest.mark.parametrize("n", [1, 4])
def test_multinomial(streams, n):
    p, chances = T.dmatrix(), np.array([0.1, 0.0, 0.6, 0.3])
    counts = theano.function([p], streams(6).multinomial(n=n, pvals=p))(np.tile(chances, (N, 1)))
    assert (counts.shape, counts.dtype) == ((N, 4), "int64")
    assert (counts.sum(1) == n).all()
    assert not counts[:, 1].any()
    np.testing.assert_allclose(counts.mean(0) / n, chances, atol=0.05)


def test_distributions_of_the_numpy_streams():
    rng = RandomStreams(8)
    dice, events, hits, orders, picks = theano.function(
        [],
        [
            rng.random_integers((N,), low=1, high=6),
            rng.poisson((N,), lam=4.0),
            rng.binomial((N,), n=10, p=0.2),
            rng.permutation(size=(20,), n=7),
            rng.choice((5,), a=T.arange(5) * 10, replace=False),
        ],
    )()
    assert set(dice) == {1, 2, 3, 4, 5, 6}  # the upper end is included
    has_moments(events, 4, 2)
    has_moments(hits, 2, np.sqrt(1.6))
    assert (np.sort(orders) == np.arange(7)).all()
    assert len(np.unique(orders, axis=0)) > 1
    assert sorted(picks) == [0, 10, 20, 30, 40]


def test_distributions_of_the_mrg_streams():
    rng, p = MRG_RandomStreams(9), T.dmatrix()
    z, picks = theano.function(
        [p], [rng.truncated_normal((N,)), rng.choice(size=2, p=p, replace=False)]
    )(np.tile([0.5, 0, 0.5], (20, 1)))
    has_moments(z, 0, 1)  # cut at two deviations, then rescaled to the requested spread
    assert abs(z).max() < 2.28
    assert (np.sort(picks) == [0, 2]).all()
