import itertools
from functools import partial

import numpy as np
import pytest
from scipy import special

import kroton as kt
from kroton.errors import ArgumentError, BoundsError, CheckError, GraphTypeError
from support import Case, assert_same, evaluate, normal, randn, uniform


def distributions(rng, shape, dtype):
    return special.softmax(normal(rng, shape, dtype), -1)


def labels(rng, shape, dtype):
    return rng.integers(shape[-1], size=shape[:-1])


def flags(rng, shape, dtype):
    return rng.random(shape[:-1]) < 0.5


def smoothed(x, p):
    return -((0.75 * p + 0.25 / x.shape[-1]) * special.log_softmax(x, -1)).sum(-1)


def contrastive(a, b, same):
    distance = np.linalg.norm(a - b, axis=-1)
    return np.where(same, distance, np.maximum(6 - distance, 0)) ** 2


WIDE = [uniform(-5, 5)]
CASES = [
    Case("mish", kt.mish, lambda x: x * np.tanh(np.logaddexp(0, x)), WIDE),
    Case("hard_swish", kt.hard_swish, lambda x: x * np.clip(x + 3, 0, 6) / 6, WIDE),
    Case(
        "gelu_tanh",
        partial(kt.gelu, approximate=True),
        lambda x: x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))),
        WIDE,
    ),
    Case("glu", partial(kt.glu, axis=0), lambda x: x[:2] * special.expit(x[2:])),
    Case("rms_norm", kt.rms_norm, lambda x: x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6)),
    Case("soft", partial(kt.cross_entropy, smoothing=0.25), smoothed, [normal, distributions]),
    Case(
        "labels",
        partial(kt.cross_entropy, smoothing=0.25),
        lambda x, y: smoothed(x, np.eye(x.shape[-1], dtype=x.dtype)[y]),
        [normal, labels],
    ),
    Case(
        "kl_divergence",
        kt.kl_divergence,
        lambda x, p: special.rel_entr(p, special.softmax(x, -1)).sum(-1),
        [normal, distributions],
    ),
    Case(
        "normal_kl_divergence",
        kt.normal_kl_divergence,
        lambda m, v: (m * m + np.exp(v) - 1 - v) / 2,
        [normal, normal],
    ),
    Case(
        "contrastive", partial(kt.contrastive_loss, margin=6), contrastive, [normal, normal, flags]
    ),
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_values(case):
    case.check_values([(4, 1), (4, 17)], "float64", "reference")
    case.check_values([(4, 1), (4, 17)], "float32", "cpu")


@pytest.mark.parametrize("case", CASES, ids=str)
def test_derivatives(case):
    with kt.config.change(backend="reference"):
        case.check_derivatives((4, 5))


def with_slope(loss):
    return lambda x, *rest: (y := loss(x, *rest), kt.grad(y.sum(), x))


def test_an_impossible_class_adds_nothing_to_the_divergence(backend):
    arrays = [np.array([0, 0, -np.inf]), np.array([1.0, 0, 0])]
    want = [np.log(2), np.array([-0.5, 0.5, 0])]
    assert_same(evaluate(with_slope(kt.kl_divergence), arrays), want)


def test_a_pair_that_coincides_has_no_gradient(backend):
    arrays = [np.ones((2, 3)), np.ones((2, 3)), np.array([0, 1])]
    want = [np.array([1.0, 0]), np.zeros((2, 3))]
    assert_same(evaluate(with_slope(kt.contrastive_loss), arrays), want)


def every_alignment(scores, symbols, blank):
    """The loss and its gradient, from all the paths that collapse to `symbols`."""
    p, total, visits = special.softmax(scores, -1), 0, np.zeros(scores.shape)
    for path in itertools.product(range(p.shape[1]), repeat=len(p)):
        if [s for s, _ in itertools.groupby(path) if s != blank] == list(symbols):
            where = np.arange(len(p)), np.array(path, int)
            total += p[where].prod()
            visits[where] += p[where].prod()
    return (-np.log(total), p - visits / total) if total else (np.inf, 0 * p)


def test_ctc_against_every_alignment(backend):
    rows = [([0, 2, 0], 5), ([2, 2], 3), ([2, 2], 2), ([], 4), ([], 0), ([0], 0), ([0, 0, 0], 5)]
    scores, padded = randn(len(rows), 5, 3), np.full((len(rows), 3), -1, "int32")
    losses, slopes = np.zeros(len(rows)), np.zeros(scores.shape)
    for i, (symbols, length) in enumerate(rows):
        padded[i, : len(symbols)], scores[i, length:] = symbols, np.nan
        losses[i], slopes[i, :length] = every_alignment(scores[i, :length], symbols, blank=1)
    arrays = [scores, padded, np.array([n for _, n in rows]), (padded >= 0).sum(1)]
    assert_same(evaluate(with_slope(partial(kt.ctc_loss, blank=1)), arrays), [losses, slopes])


@pytest.mark.parametrize(("time", "symbols"), [(2000, 1), (3, 0)])
def test_ctc_of_uniform_scores(time, symbols):
    paths = special.comb(time + 1, 2) if symbols else 1
    got = evaluate(kt.ctc_loss, [np.zeros((1, time, 9), "float32"), np.ones((1, symbols), int)])
    assert_same(got, np.float32([time * np.log(9) - np.log(paths)]), 1e-4)


@pytest.mark.parametrize(
    ("symbols", "length", "count"), [(0, 2, 1), (3, 2, 1), (-1, 2, 1), (1, 3, 1), (1, 2, 2)]
)
def test_ctc_checks_labels_and_lengths(symbols, length, count, backend):
    arrays = [randn(1, 2, 3), np.array([[symbols]]), np.array([length]), np.array([count])]
    with pytest.raises((CheckError, BoundsError), match=r"must be classes|must lie|index 3 is out"):
        evaluate(kt.ctc_loss, arrays)


def test_mistakes():
    with pytest.raises(ArgumentError, match="smoothing"):
        kt.cross_entropy([[0.0]], [0], smoothing=1.5)
    with pytest.raises(ArgumentError, match="blank"):
        kt.ctc_loss(kt.zeros((1, 2, 3)), [[1]], blank=3)
    with pytest.raises(GraphTypeError, match="integers"):
        kt.ctc_loss(kt.zeros((1, 2, 3)), [[1.0]])
    with pytest.raises(GraphTypeError, match="numbers of axes"):
        kt.contrastive_loss(kt.matrix(), kt.matrix(), kt.matrix())
    with pytest.raises(GraphTypeError, match="squeeze axis 1"):
        kt.cross_entropy(kt.matrix(), [[1], [0]])
