import numpy as np
import pytest

import kroton as kt
from kroton import fft
from kroton.errors import ArgumentError, GraphTypeError, ShapeError
from op_tables.fft_table import CALLS, on_parts
from support import assert_same, compile_for, evaluate, randn


@pytest.mark.parametrize("name, options", CALLS, ids=str)
def test_values(name, options):
    for dtype in "float32", "float64":
        compiled = compile_for(on_parts(fft, name, options), [randn(1, 1, 2, dtype=dtype)] * 2)
        for shape in (2, 3, 4), (1, 6, 5):
            parts = [randn(*shape, dtype=dtype, seed=seed) for seed in (0, 1)]
            assert_same(compiled(*parts), on_parts(np.fft, name, options)(*parts))


@pytest.mark.parametrize("name, options", CALLS, ids=str)
def test_derivatives(name, options):
    shape = (2, 3, 4 + len(name) % 2)
    with kt.config.change(backend="reference"):
        kt.check_grad(on_parts(fft, name, options), [randn(*shape), randn(*shape, seed=1)], order=2)


def test_a_circular_convolution_has_compiled_derivatives():
    def convolve(x, y):
        return fft.irfft(fft.rfft(x) * fft.rfft(y, x.shape[0]), x.shape[0])

    assert_same(evaluate(convolve, [np.arange(3.0), np.array([0.0, 1])]), np.array([2.0, 0, 1]))
    kt.check_grad(convolve, [randn(5), randn(2)], order=2, trials=1)


@pytest.mark.parametrize("name", ["fftfreq", "rfftfreq"])
def test_frequencies(name, backend):
    n = kt.scalar(dtype="int64")
    compiled = kt.function([n], getattr(fft, name)(n, 0.1, dtype="float64"))
    for count in 1, 4, 5:
        assert_same(compiled(count), getattr(np.fft, name)(count, 0.1))


def test_what_cannot_be_transformed(backend):
    with pytest.raises(ShapeError, match="needs a point"):
        evaluate(fft.fft, [np.ones(0)])
    with pytest.raises(ShapeError, match="0 points"):
        evaluate(fft.irfft, [np.ones(1)])
    with pytest.raises(GraphTypeError, match="not real"):
        fft.rfft([1j])
    with pytest.raises(ArgumentError, match="norm"):
        fft.fft([1], norm="unit")


OF_COMPLEX = {
    "arithmetic": lambda m, z: z * z / (z - 3) - z**3,
    "holomorphic": lambda m, z: m.exp(z) * m.tanh(z) + m.log(z) * m.sqrt(z),
    "parts": lambda m, z: m.abs(z) * m.conj(z) + m.angle(z) * z.imag + m.sign(z),
    "product": lambda m, z: z @ z.T,
    "reductions": lambda m, z: z.prod(0) * z.mean() + z.var() + m.cumsum(z, 0)[1, ::-1],
    "where": lambda m, z: m.where(z.real > 0, z, 2j * z)[[1, 1, 0]],
}


@pytest.mark.parametrize("name", OF_COMPLEX)
def test_complex_values(name):
    def build(x, y):
        z = OF_COMPLEX[name](kt, kt.complex(x, y))
        return [z.real, z.imag]

    x, y = randn(2, 3), randn(2, 3, seed=1)
    want = OF_COMPLEX[name](np, x + 1j * y)
    assert_same(evaluate(build, [x, y]), [want.real, want.imag])
    with kt.config.change(backend="reference"):
        kt.check_grad(build, [x, y], order=2)


def test_a_complex_gradient_points_uphill(backend):
    z = np.array([1 + 2j, -3j])
    assert_same(evaluate(lambda x: kt.grad((abs(x) ** 2).sum(), x), [z]), 2 * z)
