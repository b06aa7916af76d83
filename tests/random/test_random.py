import pickle

import numpy as np
import pytest
from scipy import stats

import kroton as kt
from kroton.errors import ArgumentError, CheckError, GraphTypeError, ShapeError
from kroton.ops.functions import philox
from kroton.random import NumPyStream, RandomStream
from support import BACKENDS, assert_same, evaluate

N = 20_000
UNLIKELY = 1e-4
CHANCES = np.array([0.1, 0.0, 0.6, 0.3])
streams = pytest.mark.parametrize("stream", [RandomStream, NumPyStream])


def test_philox_gives_the_published_words(backend):
    """The first two words of Random123's known answers for Philox4x32-10."""
    key = np.array([0, 2**64 - 1, 0x299F31D0_A4093822], "uint64")
    counter = np.array([0, 2**64 - 1, 0x03707344_13198A2E], "uint64")
    index = np.array([0, 2**64 - 1, 0x85A308D3_243F6A88], "uint64")
    want = np.array([0xE169C58D_6627E8D5, 0x41C83B0E_408F276D, 0x94FDCCEB_D16CFE09], "uint64")
    assert_same(evaluate(philox, [key, counter, index]), want)


CONTINUOUS = {
    "uniform": (lambda s, dtype: s.uniform((N // 4, 4), -1, 3, dtype), stats.uniform(-1, 4)),
    "normal": (lambda s, dtype: s.normal(N + 1, 2, 3, dtype), stats.norm(2, 3)),
    "truncated": (
        lambda s, dtype: s.truncated_normal(N, 1, 2, dtype, bound=1.5),
        stats.truncnorm(-1.5, 1.5, 1, 2),
    ),
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("draw", "law"), CONTINUOUS.values(), ids=CONTINUOUS)
def test_continuous_distributions(draw, law, dtype, backend):
    f = kt.function([], draw(RandomStream(1), dtype))
    first, second = f().ravel(), f().ravel()
    assert first.dtype == dtype
    assert stats.kstest(first, law.cdf).pvalue > UNLIKELY
    assert stats.pearsonr(first, second).pvalue > UNLIKELY
    assert stats.pearsonr(first[1:], first[:-1]).pvalue > UNLIKELY


def assert_frequencies(sample, chances):
    counts, chances = np.bincount(sample.ravel(), minlength=len(chances)), np.asarray(chances)
    possible = chances > 0
    assert not counts[~possible].any()
    assert stats.chisquare(counts[possible], chances[possible] * sample.size).pvalue > UNLIKELY


DISCRETE = {
    "coin": (lambda s: s.binomial(N, 1, 0.3), [0.7, 0.3]),
    "binomial": (lambda s: s.binomial((N, 1), 4, 0.4), stats.binom.pmf(range(5), 4, 0.4)),
    "integers": (lambda s: s.integers(N, 2, 5), [0, 0, 1 / 3, 1 / 3, 1 / 3]),
    "choice": (lambda s: s.choice(4, N), [0.25] * 4),
    "weighted": (lambda s: s.choice(kt.arange(4), (2, N), p=CHANCES), CHANCES),
    "permutation": (lambda s: s.permutation(4, 2000)[:, 1], [0.25] * 4),
    "multinomial": (
        lambda s: s.multinomial(3, CHANCES, 2000)[:, 2],
        stats.binom.pmf(range(4), 3, 0.6),
    ),
}


@streams
@pytest.mark.parametrize(("draw", "chances"), DISCRETE.values(), ids=DISCRETE)
def test_discrete_distributions(stream, draw, chances, backend):
    assert_frequencies(draw(stream(2)).eval(), chances)


def test_rows_of_weights(backend):
    stream, weights = RandomStream(3), kt.broadcast_to(CHANCES * 7, (N, 4))
    assert_frequencies(stream.categorical(weights).eval(), CHANCES)
    picks = stream.choice(4, 3, replace=False, p=weights).eval()
    assert_frequencies(picks[:, 0], CHANCES)
    assert (np.sort(picks) == [0, 2, 3]).all()


@streams
def test_parameters_give_the_shape(stream, backend):
    s, trials = stream(4), np.array([[0], [2], [5]])
    assert_same(s.binomial(n=trials, p=np.array([0.0, 1])).eval(), trials * [0, 1])
    assert_same(s.multinomial(trials[:, 0], CHANCES).eval().sum(1), trials[:, 0])
    assert_same(s.normal(loc=CHANCES, scale=0).eval(), CHANCES)
    assert sorted(s.choice(CHANCES, 4, replace=False).eval()) == sorted(CHANCES)


@streams
def test_symbolic_and_empty_shapes(stream, backend):
    x = kt.matrix()
    f = kt.function([x], [stream(5).normal(x.shape), stream(5).uniform(())])
    for shape in [(2, 3), (0, 3), (1, 17)]:
        assert [(a.shape, a.dtype) for a in f(np.ones(shape, "float32"))] == [
            (shape, "float32"),
            ((), "float32"),
        ]


@streams
def test_seeding_and_state(stream, backend):
    def sampler(seed):
        s = stream(seed)
        return s, kt.function([], [s.uniform(5), s.uniform(5)])

    s, f = sampler(7)
    first, restored, second = f(), pickle.loads(pickle.dumps(f)), f()
    assert len(np.unique([first, second, sampler(8)[1]()])) == 30
    assert_same(restored(), second, 0)
    assert_same(sampler(7)[1](), first, 0)
    s.seed()
    assert_same(f(), first, 0)
    s.seed(8)
    assert_same(f(), sampler(8)[1](), 0)


@streams
def test_a_draw_repeats_without_its_update(stream, backend):
    f = kt.function([], stream(0).normal(4), no_default_updates=True)
    assert_same(f(), f(), 0)


def test_back_ends_and_thread_counts_agree():
    def draws(**settings):
        s = RandomStream(6)
        with kt.config.change(**settings):
            return kt.function([], [s.uniform((300, 301)), s.integers(17, 0, 1000)])()

    for name in BACKENDS:
        assert_same(draws(backend=name, num_threads=3), draws(backend="reference"), 0)


def test_the_numpy_stream_gives_the_numbers_of_random_state(backend):
    s, seeds = NumPyStream(11), np.random.RandomState(11)
    got = kt.function(
        [], [s.uniform(3, -1, 0.1, "float64"), s.normal(3, 0.1, 2, "float64"), s.poisson(3, 4.1)]
    )()
    a, b, c = (np.random.RandomState(seeds.randint(2**30)) for _ in range(3))
    assert_same(got, [a.uniform(-1, 0.1, 3), b.normal(0.1, 2, 3), c.poisson(4.1, 3)], 1e-15)


@streams
def test_location_and_scale_have_gradients(stream, backend):
    def build(x, loc, scale):
        s = stream(0)
        return s.normal(x.shape, loc, scale) * s.uniform(x.shape, loc, 5) + s.binomial(x.shape) * x

    kt.check_grad(build, [np.ones((2, 3)), np.arange(3.0), np.array(2.0)], order=2)


def test_dropout(backend):
    def build(x):
        y = RandomStream(0).dropout(x, 0.2)
        return y, kt.grad(y.sum(), x)

    y, slope = evaluate(build, [np.ones(N)])
    assert_same(slope, y)
    assert set(y) == {0, 1.25}
    assert_frequencies((y > 0).astype(int), [0.2, 0.8])


MISTAKES = {
    "seed": (lambda s: RandomStream(-1), ArgumentError),
    "rate": (lambda s: s.dropout(kt.ones(2), 1), ArgumentError),
    "dtype": (lambda s: s.normal(2, dtype="int32"), GraphTypeError),
    "float_bound": (lambda s: s.integers(2, 0, 2.5), GraphTypeError),
    "wide_parameter": (lambda s: s.normal(2, kt.ones((3, 2))), ShapeError),
    "empty_range": (lambda s: s.integers(2, 3, 3), CheckError),
    "negative_weight": (lambda s: s.categorical([2.0, -1]), CheckError),
    "too_many_picks": (lambda s: s.choice(3, 4, replace=False), ShapeError),
    "too_few_possible": (lambda s: s.choice(4, 4, replace=False, p=CHANCES), CheckError),
}


@pytest.mark.parametrize(("draw", "error"), MISTAKES.values(), ids=MISTAKES)
def test_mistakes(draw, error, backend):
    with pytest.raises(error):
        draw(RandomStream(0)).eval()


def test_an_infinite_weight_never_gives_a_class_out_of_range(backend):
    draws = RandomStream(0).categorical, lambda p: RandomStream(0).multinomial(2, p)
    for draw in draws:
        with pytest.raises(CheckError, match="infinite"):
            evaluate(draw, [np.float32([[1, np.inf, 1]])])
    pooled = kt.random.stochastic_pool(np.float32([1, np.inf, 1]), (3,), rng=RandomStream(0))
    assert pooled.eval().tolist() == [np.inf]


@pytest.mark.parametrize("scale", [1e308, 1e-322])
@pytest.mark.parametrize("replace", [True, False])
def test_weights_at_the_ends_of_the_floats(replace, scale, backend):
    weights = np.tile(np.array([0, 1.5, 0.5, 0]) * scale, (4000, 1))
    picks = evaluate(lambda p: RandomStream(0).choice(4, (1,), replace, p), [weights])
    assert set(picks.flat) == {1, 2}
    assert abs((picks == 1).mean() - 0.75) < 0.03


@pytest.mark.parametrize(("low", "third"), [(0, 2**61), (-(2**63), 2**62), (5, 2**31)])
def test_integers_of_a_very_wide_range_are_even(low, third, backend):
    drawn = RandomStream(0).integers((50_000,), low, low + 3 * third).eval()
    assert low <= drawn.min() <= drawn.max() < low + 3 * third
    assert abs((drawn < low + third).mean() - 1 / 3) < 0.01
    assert abs((drawn % 3 == 0).mean() - 1 / 3) < 0.01


def test_symbolic_bounds_give_the_same_integers(backend):
    for high in 10, 2**40:
        drawn = evaluate(lambda n: RandomStream(0).integers((9,), 0, n), [np.array(high)])
        assert_same(drawn, RandomStream(0).integers((9,), 0, high).eval())


@streams
def test_a_draw_never_wraps_round_its_dtype(stream):
    assert stream(0).integers((N,), 0, 256, "uint8").eval().max() == 255
    wrong = [
        stream(0).integers((3,), 0, 257, "uint8"),
        stream(0).integers((3,), -1, 9, "uint64"),
        stream(0).integers((3,), 0, 2**30, "float32"),
        stream(0).binomial((3,), 300, 0.9, "int8"),
    ]
    for draw in wrong:
        with pytest.raises(CheckError, match="cannot hold"):
            draw.eval()


@streams
def test_uniform_stays_below_high(stream, backend):
    low = 2**23  # From here on, every float32 is whole.
    counts = np.bincount((stream(0).uniform((N,), low, low + 4).eval() - low).astype(int))
    assert len(counts) == 4
    assert stats.chisquare(counts).pvalue > UNLIKELY
    widest = stream(0).uniform((N,), -3e38, 3e38).eval() / 3e38
    assert stats.kstest(widest, stats.uniform(-1, 2).cdf).pvalue > UNLIKELY


@pytest.mark.parametrize("shape", [(), (4,)])
def test_a_tiny_chance_is_not_rounded_up(shape, backend):
    class Fixed(RandomStream):
        def _bits(self, sizes, words=1):
            return [kt.constant(np.array([0, 2**20, 2**39, 2**64 - 1], "uint64"))]

    def successes(chance):
        drawn = evaluate(lambda p: Fixed(0).bernoulli((4,), p), [np.full(shape, chance, "f")])
        return drawn.sum()

    assert [successes(chance) for chance in (0, 1e-14, 1e-10, 1e-7, 1)] == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("p", [-0.5, 1.5, np.nan])
def test_a_chance_must_be_a_probability(p, backend):
    draws = [
        lambda p: RandomStream(0).bernoulli(p=p),
        lambda p: RandomStream(0).binomial(n=3, p=p),
        lambda p: RandomStream(0).dropout(kt.ones(2), p[1]),
    ]
    for draw in draws:
        with pytest.raises(CheckError, match="must lie in"):
            evaluate(draw, [np.float32([0.5, p])])
