"""Sampling, warping and spectrograms, against SciPy and NumPy."""

import numpy as np
import pytest

import kroton as kt
from kroton.errors import ArgumentError, GraphTypeError, ShapeError
from sampling_support import BORDERS, agrees, read
from support import assert_same, randn


@pytest.mark.parametrize("border", BORDERS)
def test_sample_at(border):
    x, places = randn(3, 4), 4 * randn(2, 9)
    agrees(
        lambda x, p: kt.sample_at(x, [p[0], p[1]], border=border),
        [x, places],
        read(x, places, border),
    )
    nearest = kt.sample_at(x, list(places), "nearest", border)
    assert_same(nearest.eval(), read(x, places, border, 0))


def test_affine_warp():
    x, theta = randn(2, 2, 3, 4), randn(2, 2, 3)
    rows, columns = np.meshgrid([-0.5, 0.5], [-2 / 3, 0, 2 / 3], indexing="ij")
    points = np.tensordot(theta, [columns, rows, np.ones((2, 3))], 1)
    want = [
        [read(channel, [(v + 1) * 1.5 - 0.5, (u + 1) * 2 - 0.5], "constant") for channel in image]
        for image, (u, v) in zip(x, points, strict=True)
    ]
    agrees(
        lambda x, t: kt.grid_sample(x, kt.affine_grid(t, (2, 3))),
        [x, theta],
        np.array(want),
    )


def test_warp():
    x, places = randn(2, 1, 3, 4), 2 * randn(2, 2, 5)
    want = np.array([[read(x[i, 0], places[:, i])] for i in range(2)])
    agrees(lambda x, p: kt.warp(x, [p[0], p[1]]), [x, places], want)


@pytest.mark.parametrize(("leading", "size"), [((2,), 6), ((), 7)])
def test_spectrogram_and_its_inverse(leading, size):
    x, window = randn(*leading, size + 8), np.hamming(size)
    frames = np.lib.stride_tricks.sliding_window_view(x, size, -1)[..., ::2, :]
    want = np.fft.rfft(frames * window).swapaxes(-1, -2)
    agrees(lambda x: kt.stft(x, window, 2), [x], want, False)
    agrees(lambda x, w: abs(kt.stft(x, w, 2)), [x, window], abs(want))
    parts = [want.real, want.imag]
    agrees(lambda a, b: kt.istft(kt.complex(a, b), window, 2, 1), parts, x[..., 1:-1])


def test_a_window_does_not_widen_the_signal():
    spectra = kt.stft(kt.matrix(), np.hanning(4), 2)
    assert (spectra.dtype, kt.istft(spectra, np.hanning(4), 2).dtype) == ("complex64", "float32")


def test_bad_arguments_are_named():
    x = kt.zeros((2, 3))
    with pytest.raises(ArgumentError, match="border must be one of"):
        kt.sample_at(x, [0.5], border="wrap")
    with pytest.raises(ShapeError, match="a coordinate for each spatial axis"):
        kt.grid_sample(kt.zeros((1, 1, 2, 2)), kt.zeros((1, 2, 2, 3)))
    with pytest.raises(ArgumentError, match="stride"):
        kt.stft(x, [1, 1], 0)
    with pytest.raises(GraphTypeError, match="window must be a vector"):
        kt.stft(x, 2, 1)
    with pytest.raises(ShapeError):
        kt.istft(kt.stft(x, [1, 1], 1), np.ones(4), 1)
