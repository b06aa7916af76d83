"""Generated Fourier transforms, against NumPy's in higher precision."""

import numpy as np
import pytest

import kroton as kt
from kroton.ops.fourier import FourierPass
from support import BACKENDS, assert_back_ends_agree, assert_same, compile_for, host_steps, randn

# Every radix, primes on both sides of Bluestein's method, and both sides of each change of method.
LENGTHS = [*range(1, 36), 49, 54, 61, 64, 67, 77, 122, 127, 134, 255, 256, 360, 512, 1000, 1009]
LENGTHS += [2048, 2187, 3721, 4096, 4098, 5000]
AROUND = [(1, 1), (1, 3), (35, 1), (2, 21)]  # The lines before the axis, and after it.


def transforms(xp, x, y):
    z, n = x + 1j * y, x.shape[1]
    half = z[:, : n // 2 + 1]  # Its first frequency has an imaginary part, which is ignored.
    fft = xp.fft
    return [fft.fft(z, axis=1), fft.ifft(z, axis=1), fft.rfft(x, axis=1), fft.irfft(half, n, 1)]


def assert_accurate(f, shape, dtype):
    x, y = randn(*shape, dtype=dtype), randn(*shape, dtype=dtype, seed=1)
    wanted = transforms(np, x.astype("longdouble"), y.astype("longdouble"))
    for got, want in zip(f(x, y), wanted, strict=True):
        assert got.shape == want.shape
        assert np.linalg.norm(got - want) <= 4 * np.finfo(dtype).eps * np.linalg.norm(want), shape


@pytest.mark.parametrize(("dtype", "vectors"), [("float32", "avx512"), ("float64", "neon")])
def test_every_length_and_layout(dtype, vectors):
    with kt.config.change(vectors=vectors, num_threads=2):
        f = compile_for(lambda x, y: transforms(kt, x, y), [randn(1, 1, 1, dtype=dtype)] * 2, "cpu")
        for length in LENGTHS:
            for before, after in AROUND[: 4 if length < 2100 else 2]:
                assert_accurate(f, (before, length, after), dtype)
        for length in 1 << 16, 61 * 61 * 19:
            assert_accurate(f, (1, length, 1), dtype)


def test_lines_never_meet():
    x = randn(20, 24, dtype="float32")
    x[3], x[4] = np.nan, 1e30 * x[4]
    got = compile_for(kt.fft.rfft, [x], "cpu")(x)
    np.testing.assert_allclose(got[5:], np.fft.rfft(x[5:]), atol=1e-5)
    assert np.isfinite(got[:3]).all()


def diffusion(u):
    def step(spectrum, _):
        u = kt.fft.irfft2(spectrum, shape)
        return 0.9 * spectrum + 0.1j * kt.fft.rfft2(kt.sin(u)), u.mean()

    shape = u.shape[-2], u.shape[-1]
    last, means = kt.scan(step, kt.fft.rfft2(u), length=3)
    return [last, means, kt.grad(abs(last).sum() + means.sum(), u)]


@pytest.mark.parametrize(
    "build",
    [
        diffusion,
        lambda u: [
            kt.fft.fftn(u.transpose(2, 0, 1)[::-1], axes=(0, 2)),
            kt.fft.irfftn(u, [3, 4, 5]),
        ],
        lambda u: kt.ifelse(u.sum() > 0, kt.fft.fft(u), kt.fft.ifft(u, axis=0)),
        lambda u: kt.scan(lambda n, _: (n + 1, abs(kt.fft.rfft(u, n)).sum()), 1, length=5)[1],
    ],
)
def test_transforms_are_native_wherever_they_lie(build):
    calls = [[randn(*shape)] for shape in [(2, 6, 10), (9, 5, 7), (0, 4, 4), (1, 3, 0)]]
    assert_back_ends_agree(build, calls)
    assert not host_steps(build, calls[0])


def low_pass(x):
    spectrum = kt.fft.rfft2(x)
    low, high = spectrum[:, :2, :3], spectrum[:, -2:, :3]
    y = kt.fft.irfft2(kt.concatenate([low, 1j * high], 1), x.shape[1:])
    return [y, kt.grad(kt.sin(y).sum(), x)]


def test_lines_that_are_dropped_or_zero_are_not_transformed():
    x = kt.placeholder(shape=(2, 12, 16), dtype="float64")
    graph = kt.function([x], low_pass(x), backend="cpu")._levels(None).graph
    passes = [y for y in graph.live.variables if isinstance(y.producer, FourierPass)]
    assert [y.sizes for y in passes if not y.producer.is_real] == [(2, 12, 3)] * 4
    given = randn(2, 12, 16)
    assert_same(*(kt.function([x], low_pass(x), backend=name)(given) for name in BACKENDS))
    assert_back_ends_agree(low_pass, [[randn(*shape)] for shape in [(2, 12, 16), (1, 3, 3)]])


def test_the_plan_of_a_fixed_length_is_kept():
    x = kt.placeholder(shape=(None, 67), dtype="float64")
    f = kt.function([x], kt.fft.rfft(x), backend="cpu")
    for rows in 3, 3, 500:
        np.testing.assert_allclose(f(randn(rows, 67)), np.fft.rfft(randn(rows, 67)), atol=1e-12)
    assert len(f._levels(None).plan.prepacked.buffers) == 1
