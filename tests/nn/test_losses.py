import itertools
import pickle
from functools import partial

import numpy as np
import pytest
from scipy import special

import kroton as kt
from folders import FIXTURES
from kroton.errors import ArgumentError, BoundsError, CheckError, GraphTypeError, ShapeError
from op_tables.losses_table import CASES
from support import assert_same, evaluate, randn, with_slope


@pytest.mark.parametrize("case", CASES, ids=str)
def test_values(case):
    case.check_values([(4, 1), (4, 17)], "float64", "reference")
    case.check_values([(4, 1), (4, 17)], "float32", "cpu")


@pytest.mark.parametrize("case", CASES, ids=str)
def test_derivatives(case):
    with kt.config.change(backend="reference"):
        case.check_derivatives((4, 5))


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
    with pytest.raises(ArgumentError, match="ignore_index is for integer labels"):
        kt.cross_entropy(kt.matrix(), kt.matrix(), ignore_index=-100)


f32, INF, LN2 = np.float32, np.inf, np.log(2)
of_probabilities = partial(kt.cross_entropy, from_logits=False)
binary_of_probabilities = partial(kt.binary_cross_entropy, from_logits=False)
ZERO_TIMES_INFINITY = {  # The loss, its arguments, its value and its gradient.
    "soft": (kt.cross_entropy, [[[-INF, 1, 1]], [[0, 0.5, 0.5]]], [LN2], [[0, 0, 0]]),
    "padding": (kt.cross_entropy, [[[-INF, -INF]], [[0, 0]]], [0], [[0, 0]]),
    "entropy": (lambda x: kt.cross_entropy(x, kt.softmax(x)), [[[3, 3, -INF]]], [LN2], [[0] * 3]),
    "probabilities": (of_probabilities, [[[0, 0.5]], [[0, 1]]], [LN2], [[0, -2]]),
    "label": (lambda p: of_probabilities(p, [1]), [[[0, 0.5]]], [LN2], [[0, -2]]),
    "no_smoothing": (
        lambda p, share: of_probabilities(p, [1], smoothing=share),
        [[[0, 0.5]], 0],
        [LN2],
        [[0, -2]],
    ),
    "binary": (binary_of_probabilities, [[0, 1], [0, 1]], [0, 0], [1, -1]),
    "binary_logits": (kt.binary_cross_entropy, [[-INF, INF], [0, 1]], [0, 0], [0, 0]),
    "far_pair": (kt.contrastive_loss, [[[1e30]], [[0]], [0]], [0], [[0]]),
    "logsumexp": (
        lambda x: kt.logsumexp(kt.logsumexp(x, 1)),
        [[[-INF, -INF], [1, 1]]],
        1 + LN2,
        [[0, 0], [0.5, 0.5]],
    ),
    "log_softmax": (
        lambda x: kt.log_softmax(x)[1, 0],
        [[[-INF, -INF], [1, 1]]],
        -LN2,
        [[0, 0], [0.5, -0.5]],
    ),
    "logaddexp": (lambda x: kt.logaddexp(x[0], x[1]), [[INF, 1]], INF, [1, 0]),
}


@pytest.mark.parametrize("name", ZERO_TIMES_INFINITY)
def test_zero_times_an_infinite_logarithm(name, backend):
    loss, arguments, value, slope = ZERO_TIMES_INFINITY[name]

    def derivatives(x, *rest):
        y, first = with_slope(loss)(x, *rest)
        ones = kt.ones_like(x)
        return [y, first, kt.Rop(y, x, ones), kt.Rop(first, x, ones), kt.grad(first.sum(), x)]

    found = evaluate(derivatives, list(map(f32, arguments)))
    assert_same(found[:2], [f32(value), f32(slope)])
    assert all(np.isfinite(higher).all() for higher in found[2:])


@pytest.mark.parametrize(
    "loss", [kt.cross_entropy, of_probabilities, kt.binary_cross_entropy, binary_of_probabilities]
)
@pytest.mark.parametrize("wrap", [lambda f: f, kt.vmap], ids=["plain", "vmap"])
def test_a_target_of_zero_has_a_gradient(loss, wrap):
    x, slope = f32([[0.25, 0.75]]), with_slope(lambda t, x: wrap(loss)(x, t))
    at_zero, inside = (evaluate(slope, [f32([t]), x])[1] for t in ([0, 1], [0.5, 0.5]))
    assert_same(at_zero, inside)


@pytest.mark.parametrize("label", [-100, -1, 1000])
@pytest.mark.parametrize("loss", [kt.cross_entropy, of_probabilities, kt.vmap(kt.cross_entropy)])
def test_a_label_outside_the_classes_raises(loss, label, backend):
    arrays = [np.ones((2, 1000), f32), np.array([0, label])]
    for build in loss, lambda x, y: kt.grad(loss(x, y).sum(), x):
        with pytest.raises(BoundsError, match=f"label {label} .* 1000 classes.*ignore_index"):
            evaluate(build, arrays)


def test_constant_labels_and_scores_are_checked(backend):
    with pytest.raises(BoundsError, match="label -1"):
        kt.cross_entropy(np.zeros((1, 3)), [-1]).eval()
    with pytest.raises(BoundsError, match="label -1"):
        evaluate(lambda y: kt.cross_entropy(kt.zeros((2, 3)), y), [np.array([0, -1])])


@pytest.mark.parametrize("label", [-1, 2])
@pytest.mark.parametrize(
    "loss", [kt.binary_cross_entropy, lambda x, y: kt.contrastive_loss(x[:, None], 0, y)]
)
def test_a_binary_label_outside_the_classes_raises(loss, label, backend):
    with pytest.raises(CheckError, match=r"\[0, 1\]|like pair"):
        evaluate(lambda x, y: kt.grad(loss(x, y).sum(), x), [randn(2), np.array([1, label])])


def test_labels_can_be_ignored():
    loss = with_slope(partial(kt.cross_entropy, ignore_index=-100))
    value, slope = evaluate(loss, [np.zeros((2, 4), f32), np.array([1, -100])])
    assert_same([value, slope[1]], [f32([np.log(4), 0]), np.zeros(4, f32)])
    with pytest.raises(BoundsError, match="label -1 "):
        evaluate(loss, [np.zeros((2, 4), f32), np.array([-1, -100])])


@pytest.mark.parametrize("label", [np.int8(-100), np.uint8(255), np.int64(0)])
@pytest.mark.parametrize("smoothing", [0, 0.25])
@pytest.mark.parametrize("from_logits", [True, False])
def test_an_ignored_row_may_hold_anything(from_logits, smoothing, label, backend):
    loss = partial(kt.cross_entropy, from_logits=from_logits, smoothing=smoothing)
    scores, targets = (
        f32([[0.2, 0.8], [np.nan, 1], [0, 0]]),
        np.array([1, label, label], label.dtype),
    )
    found = evaluate(with_slope(partial(loss, ignore_index=label)), [scores, targets])
    wanted = evaluate(with_slope(loss), [scores[:1], targets[:1]])
    assert_same([part[:1] for part in found], wanted)
    assert not any(part[1:].any() for part in found)


def test_binary_targets_can_be_ignored(backend):
    loss = with_slope(partial(kt.binary_cross_entropy, ignore_index=-1))
    found = evaluate(loss, [f32([0, np.nan]), np.array([1, -1])])
    assert_same(found, [f32([LN2, 0]), f32([-0.5, 0])])


@pytest.mark.parametrize("dtype", ["float32", "int64"])
@pytest.mark.parametrize("loss", [kt.cross_entropy, kt.kl_divergence])
def test_a_column_of_labels_is_not_a_distribution(loss, dtype, backend):
    scores, column = np.zeros((3, 3), f32), np.array([[0], [1], [2]], dtype)
    with pytest.raises(GraphTypeError, match="are a column"):
        loss(scores, column)
    with pytest.raises(ShapeError):
        evaluate(loss, [scores, column])
    with pytest.raises(ShapeError, match="3 classes, and the scores have 1"):
        loss(scores[:, :1], scores)


@pytest.mark.parametrize("loss", [kt.binary_cross_entropy, binary_of_probabilities])
def test_a_missing_target_that_is_masked_out_leaves_no_nan(loss, backend):
    masked = with_slope(lambda x, t: kt.where(kt.isnan(t), 0, loss(x, t)))
    value, slope = evaluate(masked, [f32([0.5]), f32([np.nan])])
    assert_same([value, slope], [f32([0]), f32([0])])


def test_a_stored_index_check_keeps_counting_from_the_end():
    """The file holds `one_hot(x, 3)`, from before a check could be one of labels."""
    one_hot = pickle.loads((FIXTURES / "one_hot_v1.pkl").read_bytes())
    assert one_hot([0, -1]).tolist() == [[1, 0, 0], [0, 0, 1]]
