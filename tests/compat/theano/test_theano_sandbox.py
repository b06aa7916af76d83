"""`theano.sandbox`: its Fourier transforms and its samplers."""

import numpy as np
import pytest
import scipy.fft
import theano.tensor as T
from numpy.testing import assert_allclose
from theano.sandbox import fourier, multinomial

from kroton.errors import CheckError

UNIT = np.random.RandomState(0).rand(3, 4)
x = T.dmatrix("x")


def test_sandbox_fourier():
    assert_allclose(fourier.fft(x, 6, 1).eval({x: UNIT}), np.fft.fft(UNIT, 6, 1), atol=1e-12)
    assert_allclose(
        fourier.half_ifft(x, 4, 0).eval({x: UNIT}), np.fft.ifft(UNIT, 4, 0)[:2], atol=1e-12
    )
    assert_allclose(
        fourier.dct_matrix(3, 5), scipy.fft.dct(np.eye(5), axis=0, norm="ortho")[:3], atol=1e-12
    )
    with pytest.raises(CheckError, match="even"):
        fourier.half_fft(x, 3, 0).eval({x: UNIT})


def test_sandbox_multinomial():
    p, unis = {x: [[0.5, 0.25, 0.25], [0.1, 0.1, 0.8]]}, np.array([0.4, 0.9, 0.4, 0.15])
    counts = multinomial.MultinomialFromUniform("auto")(x, unis, 2)
    assert counts.eval(p).tolist() == [[2, 0, 0], [0, 1, 1]]
    assert not T.grad(counts.sum(), x).eval(p).any()
    assert multinomial.ChoiceFromUniform("auto")(x, unis, 2).eval(p).tolist() == [[0, 1], [2, 0]]
    again = multinomial.ChoiceFromUniform("auto", replace=True)(x, unis, 2)
    assert again.eval(p).tolist() == [[0, 0], [2, 1]]
