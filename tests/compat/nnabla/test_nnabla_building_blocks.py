"""The parts from which the door builds NNabla's rarer functions, against SciPy and NumPy."""

import numpy as np
import pytest
from nnabla.functions import _augmentation as augmentation
from nnabla.functions import _gamma as gamma
from nnabla.functions import _recurrent as recurrent
from nnabla.functions import _resizing as resizing
from nnabla.functions import _rounding as rounding
from nnabla.functions import _vision as vision
from nnabla.functions._normalization import spectrally_normalized
from scipy import special, stats

import kroton as kt
from kroton.errors import ShapeError
from sampling_support import agrees, read
from support import assert_same, randn


@pytest.mark.parametrize(
    ("align", "place"),
    [
        ("centres", lambda old, new: (np.arange(new) + 0.5) * old / new - 0.5),
        ("corners", lambda old, new: np.linspace(0, old - 1, new)),
        ("origins", lambda old, new: np.arange(new) * old / new),
    ],
)
def test_resize(align, place):
    x, places = randn(3, 7), np.meshgrid(place(3, 5), place(7, 4), indexing="ij")
    agrees(lambda x: resizing.resize(x, (5, 4), align=align), [x], read(x, places))
    assert_same(
        resizing.resize(kt.constant(x), (5, 4), "floor", align).eval(), read(x, np.floor(places))
    )


def test_cubic_interpolation_is_exact_for_parabolas():
    x, places = np.arange(6.0) ** 2 * [[1], [2]], np.array([1.3, 2.5, 3.9])
    agrees(
        lambda x, p: resizing.interpolate_cubic(x, p, slope=-0.5),
        [x, places],
        places**2 * [[1], [2]],
    )


def test_displace():
    x, flow = randn(1, 1, 3, 4), randn(1, 2, 3, 4)
    want = read(x[0, 0], np.indices((3, 4)) + flow[0, ::-1])[None, None]
    agrees(resizing.displace, [x, flow], want)


def test_quantizers():
    x = 3 * randn(40)
    exponents = np.clip(np.round(np.log2(abs(x))), -1, 2)
    for build, want in [
        (lambda x: rounding.quantize(x, 0.25, -1, 2), np.round(np.clip(x, -1, 2) * 4) / 4),
        (lambda x: rounding.power_of_two(x, -1, 2), np.sign(x) * 2**exponents),
        (lambda x: rounding.prune(x, 0.5), x * (abs(x) >= np.sort(abs(x))[19])),
    ]:
        agrees(build, [x], want, False)


def elman(x, h, c, w, b):
    return np.tanh(np.hstack([x, h]) @ w[0].T + b[0]), c


def long_short(x, h, c, w, b):
    i, f, g, o = np.hstack([x, h]) @ w.swapaxes(1, 2) + b[:, None]
    c = special.expit(f) * c + special.expit(i) * np.tanh(g)
    return special.expit(o) * np.tanh(c), c


def gated(x, h, c, w, b):
    r, z = special.expit(np.hstack([x, h]) @ w[:2].swapaxes(1, 2) + b[:2, None])
    return (1 - z) * np.tanh(x @ w[2, :, :3].T + b[2] + r * (h @ w[2, :, 3:].T + 1)) + z * h, c


@pytest.mark.parametrize(
    ("gates", "cell", "layer"),
    [
        (1, elman, lambda given, own, _: (kt.tanh(given[0] + own[0]),)),
        (4, long_short, recurrent.lstm_cell),
        (3, gated, recurrent.gru_cell),
    ],
)
def test_recurrent_layers(gates, cell, layer):
    xs, h, w, b = arrays = [randn(3, 2, 3), randn(2, 2), randn(gates, 2, 5), randn(gates, 2)]
    want, c = [], h
    for x in xs[::-1]:
        h, c = cell(x, h, c, w, b)
        want.insert(0, h)

    def build(xs, h, w, b):
        w, b = kt.specify_shape(w, (gates, 2, 5)), kt.specify_shape(b, (gates, 2))
        bias = kt.concatenate([b, np.ones((1, 2))]) if cell is gated else b
        first = (h, h) if cell is long_short else (h,)
        return recurrent.unrolled(layer, xs, first, w, bias, reverse=True)[1]

    agrees(build, arrays, np.array(want))


def test_spectral_norm_converges():
    w = randn(2, 3, 2)
    found = spectrally_normalized(w, randn(3), 1, 30, 1e-12)[0].eval()
    assert_same(found, w / np.linalg.norm(w.swapaxes(0, 1).reshape(3, 4), 2), 1e-4)


def test_non_max_suppression():
    scores, low = randn(2, 2, 9), randn(2, 9, 2)
    common = np.prod(np.maximum(2 - abs(low[:, None] - low[:, :, None]), 0), -1)
    want = np.zeros(scores.shape, bool)
    for image, kind in np.ndindex(2, 2):
        for box in np.argsort(-scores[image, kind]):
            overlaps = common[image, box] / (8 - common[image, box])
            want[image, kind, box] = not (overlaps > 0.2)[want[image, kind]].any()
    agrees(
        lambda s, low: vision.non_max_suppression(s, vision.box_overlaps(low, low + 2) > 0.2),
        [scores, low],
        want,
        False,
    )


@pytest.mark.parametrize("samples", [0, 2])
def test_roi_align(samples):
    x, box = randn(2, 1, 5, 6), np.array([[0.3, 1.0, 4.3, 4.2]])
    steps = (np.arange(4) + 0.5) / 4
    points = read(x[1, 0], np.meshgrid(0.5 + 3.2 * steps, -0.2 + 4 * steps, indexing="ij"))
    want = points.reshape(1, 1, 2, 2, 2, 2).mean((3, 5))
    agrees(lambda x: vision.roi_align(x, [1], box, (2, 2), samples), [x], want)


def test_deformable_convolution():
    x, w, moves = randn(1, 2, 3, 4), randn(3, 2, 2, 2), randn(1, 1, 2, 2, 2, 2, 3)
    want = sum(
        w[:, c, i, j, None, None]
        * read(x[0, c], np.indices((2, 3)) + moves[0, 0, i, j] + [[[i]], [[j]]], "constant")
        for c, i, j in np.ndindex(2, 2, 2)
    )
    agrees(vision.deformable_conv, [x, w, moves], want[None])


def test_correlation_and_adaptive_filters():
    a, b = randn(1, 2, 2, 3), randn(1, 2, 2, 3, seed=1)
    padded = np.pad(b, [(0, 0), (0, 0), (0, 0), (1, 1)])
    want = np.stack([(a * padded[..., i : i + 3]).sum(1) for i in range(3)], 1)[:, None]
    agrees(lambda a, b: vision.patch_correlation(a, b, (1, 1), (0, 1)), [a, b], want)
    down, across = randn(1, 2, 1, 1), randn(1, 3, 1, 1)
    want = np.einsum("ncij,niyx,njyx->ncyx", a, down, across)
    agrees(vision.adaptive_separable_conv, [a, down, across], want)


@pytest.mark.parametrize("k", [0.3, 4.0])
def test_gamma_and_beta_distributions(k):
    rng = kt.RandomStream(0)
    assert stats.kstest(gamma.gamma(rng, (3000,), k, 2).eval(), "gamma", (k, 0, 2)).pvalue > 1e-3
    assert stats.kstest(gamma.beta(rng, (3000,), k, 2).eval(), "beta", (k, 2)).pvalue > 1e-3


@pytest.mark.parametrize(
    ("change", "outcomes"),
    [
        (augmentation.random_flip, {(0, 1, 2), (2, 1, 0)}),
        (lambda rng, x: augmentation.random_crop(rng, x, (2,)), {(0, 1), (1, 2)}),
        (
            lambda rng, x: augmentation.random_shift(rng, x, (1,), "constant", 9),
            {(9, 0, 1), (0, 1, 2), (1, 2, 9)},
        ),
        (
            lambda rng, x: augmentation.random_warp(rng, x[:, None, None], (1, 3), flips=(0, 1)),
            {(0, 1, 2), (2, 1, 0)},
        ),
    ],
)
def test_each_example_is_changed_on_its_own(change, outcomes):
    found = change(kt.RandomStream(0), np.tile(np.arange(3.0), (50, 1))).eval()
    assert {tuple(row.ravel()) for row in found} == outcomes


def test_a_crop_may_shorten_the_axis_of_examples():
    x = np.arange(36.0).reshape(6, 6)
    found = augmentation.random_crop(kt.RandomStream(0), x, (3, 2)).eval()
    assert (np.diff(found // 6, axis=0) == 1).all() and (np.diff(found) == 1).all()


def test_random_lighting_and_boxes_stay_in_range():
    rng = kt.RandomStream(0)
    lit = augmentation.random_lighting(rng, np.full((500, 2), 3.0), contrast=2, centre=1).eval()
    assert (lit[:, 0] == lit[:, 1]).all()
    np.testing.assert_allclose([lit.min(), lit.max()], [2, 5], atol=0.1)
    boxes = augmentation.random_boxes(rng, (99,), (8, 8), (0.25, 0.25), (1, 1)).eval()
    assert set(boxes.sum((1, 2))) == {16, 20, 25}


def test_bad_arguments_are_named():
    x = kt.zeros((2, 3))
    with pytest.raises(ShapeError, match="cannot resize"):
        resizing.resize(x, (0,))
    with pytest.raises(ShapeError, match="cannot crop"):
        augmentation.random_crop(kt.RandomStream(0), x, (4,))
