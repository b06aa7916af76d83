"""Complex numbers and narrow floats in kernels, against NumPy."""

import cmath
import itertools

import mpmath
import numpy as np
import pytest

import kroton as kt
from kroton.core.kernel.complexes import FUNCTIONS
from kroton.ops.elemwise import SCALARS, Elemwise
from kroton.targets.cpu import narrow_floats
from support import (
    assert_back_ends_agree,
    assert_same,
    compile_for,
    evaluate,
    host_steps,
    randn,
    reloaded,
)

COMPLEXES = ["complex64", "complex128"]
EXACT_AT_THE_ENDS = ["absolute", "angle", "sign", "sqrt", "exp", "log", "isnan", "isinf"]
WITH_BRANCH_CUTS = ["sqrt", "log", "log10", "log1p", *(name for name in FUNCTIONS if "arc" in name)]


def joined(real, imag, dtype):
    z = np.empty(np.broadcast(real, imag).shape, dtype)
    z.real, z.imag = real, imag
    return z


def drawn(*shape, dtype="complex64", seed=0):
    return joined(randn(*shape, seed=seed), randn(*shape, seed=seed + 100), dtype)


def grid(parts, dtype):
    return joined(*np.array(list(itertools.product(parts, parts))).T, dtype)


def assert_close(got, want, ulps, by_parts=False):
    """Finite values are near. The others are equal, and zeros have the right signs."""
    limits = np.finfo(got.dtype)
    for found, right in (got.real, want.real), (got.imag, want.imag):
        with np.errstate(all="ignore"):
            size = np.abs(np.where(by_parts | ~np.isfinite(want), right, want))
            margin = ulps * (limits.eps * size + limits.smallest_subnormal)
            near = np.isfinite(right) & (np.abs(found - right) <= margin)
        same = (found == right) | (np.isnan(found) & np.isnan(right))
        assert (near | same).all(), (found[~near & ~same], right[~near & ~same])


def results(names, *arrays):
    """What kernels give, and what NumPy does."""
    ops = [Elemwise(SCALARS[name]) for name in names]
    got = evaluate(lambda *zs: [op(*zs[: op.scalar.arity]) for op in ops], arrays, "cpu")
    with np.errstate(all="ignore"):
        return zip(got, [getattr(np, n)(*arrays[: SCALARS[n].arity]) for n in names], strict=True)


@pytest.mark.parametrize("dtype", COMPLEXES)
def test_every_function_has_numpys_accuracy(dtype):
    z, w = drawn(301, dtype=dtype), drawn(301, dtype=dtype, seed=1)
    for name, (got, want) in zip(FUNCTIONS, results(FUNCTIONS, z, w), strict=True):
        if got.dtype == bool:
            assert_same(got, want)
        else:
            assert_close(got, want, 16 if name in ("power", "log1p", "expm1") else 6)


@pytest.mark.parametrize("dtype", COMPLEXES)
def test_the_ends_of_the_range(dtype):
    limits = np.finfo(dtype)
    sizes = [
        0,
        1,
        0.5,
        3,
        np.inf,
        limits.max,
        3 * limits.smallest_subnormal,
        np.log(limits.max) + 0.2,
    ]
    z = grid([np.nan, *(sign * float(size) for size in sizes for sign in (1, -1))], dtype)
    for name, (got, want) in zip(EXACT_AT_THE_ENDS, results(EXACT_AT_THE_ENDS, z), strict=True):
        if got.dtype == bool:
            assert_same(got, want)
        elif name == "sqrt":  # The sign of the root of `-inf + nan * 1j` is not defined.
            defined = ~np.isnan(z.imag)
            # On Windows, NumPy's roots of denormals lose most of their digits.
            roots = np.array([cmath.sqrt(each) for each in z[defined]], dtype)
            assert_close(got[defined], roots, 4, by_parts=True)
        elif name == "exp":  # On Windows, NumPy's overflows wherever the real part's would.
            near = (z.real > 3) & (z.real < limits.max) & np.isfinite(z.imag)
            with np.errstate(over="ignore"):
                want[near] = np.array([complex(mpmath.exp(complex(each))) for each in z[near]])
            want.imag[z.imag == 0] = 0  # There it is NaN for `nan + 0j`, against C's rule.
            assert_close(got, want, 4)
        elif name == "sign":  # NumPy lets the length overflow, or lose its digits.
            finite = np.isfinite(z) & (z != 0)
            assert_close(got[~finite], want[~finite], 4)
            assert_close(got[finite], np.exp(1j * np.angle(z[finite])), 4)
        else:
            assert_close(got, want, 4, by_parts=name == "log")


@pytest.mark.parametrize("dtype", COMPLEXES)
def test_the_sign_of_zero_picks_the_side_of_a_cut(dtype):
    z = grid([0.0, -0.0, 0.5, -0.5, 2, -2], dtype)
    for got, want in results(WITH_BRANCH_CUTS, z):
        assert_close(got, want, 8)


@pytest.mark.parametrize("dtype", COMPLEXES)
def test_quotients_and_comparisons_at_the_ends(dtype):
    z = grid([0, 1, -3, np.inf, np.nan, np.finfo(dtype).max / 8, np.finfo(dtype).tiny * 8], dtype)
    pairs = np.repeat(z, len(z)), np.tile(z, len(z))
    names = ["divide", "less", "greater_equal", "equal", "maximum", "minimum"]
    for got, want in results(names, *pairs):
        assert_same(got, want) if got.dtype == bool else assert_close(got, want, 2)
    for backend in "cpu", "reference":
        with np.errstate(all="ignore"):
            assert_close(evaluate(kt.reciprocal, [z], backend), 1 / z, 2)


@pytest.mark.parametrize("dtype", COMPLEXES)
def test_whole_powers_are_products(dtype):
    z, exponents = grid([0, 1, -2], dtype), np.array([0, 1, 2, -3, 7, 0.5, -1 + 1j], dtype)
    build = lambda z, n: [z[:, None] ** n, *(z**k for k in exponents)]  # noqa: E731
    with np.errstate(all="ignore"):
        pairs = zip(evaluate(build, [z, exponents], "cpu"), build(z, exponents), strict=True)
    for got, want in pairs:
        assert_close(got, want, 8)
    assert evaluate(lambda z, n: z**n, [z[1], exponents[2]], "cpu") == -1


def in_a_loop(z):
    step = lambda h, row: (kt.ifelse(row[0].real > 0, h * row, h / 2) + row, h)  # noqa: E731
    return kt.scan(step, z[0], z / 4)


FAMILIES = {
    "totals": lambda z: [
        z.sum(0),
        z.sum(),
        z[:3].prod(0),
        z.mean(1),
        z.cumsum(1),
        z[:3].cumprod(0),
    ],
    "moves": lambda z: [z.T, z[::-1, ::-2], kt.concatenate([z, z], 1), kt.pad(z, 1), kt.tril(z)],
    "indices": lambda z: [z[:, [0, -1]], kt.inc_subtensor(z[[0, 0, -1]], z[0])],
    "casts": lambda z: [z.astype(t) for t in ("bool", "int8", "float16", "float64", *COMPLEXES)],
    "products": lambda z: [z @ z.T, z @ z.T.real, z @ z[0], kt.einsum("ij,ik->ikj", z, z)],
    "convolutions": lambda z: [kt.conv(z[None, None], z[None, None, :2, :2], padding=1)],
    "parts": lambda z: [
        part(kt.conj(kt.complex(z.real, z.real[:1].sum(0))).T[::2])
        for part in (kt.real, kt.imag, kt.conj)
    ],
    "transposed sums": lambda z: [kt.inc_subtensor((z.T @ z)[:, : z.shape[0]], z.T)],
    "loops": in_a_loop,
    "batched loops": lambda z: kt.vmap(in_a_loop)(kt.stack([z[:, :3]] * 2).transpose(2, 1, 0)),
}


@pytest.mark.parametrize("dtype", [*COMPLEXES, "float16", "bfloat16"])
@pytest.mark.parametrize("name", FAMILIES)
def test_every_family_of_kernels(name, dtype):
    calls = [drawn(*shape) * 2 for shape in [(5, 19), (1, 3), (24, 70)]]
    calls = [[np.rint(z if dtype in COMPLEXES else z.real).astype(dtype)] for z in calls]
    assert_back_ends_agree(FAMILIES[name], calls)
    assert not host_steps(FAMILIES[name], calls[0])


def test_long_sums_keep_their_digits():
    z, x = np.full(1 << 20, 0.1 + 0.3j, "complex64"), np.ones(5000, "float16")
    assert evaluate(lambda z, x: [z.mean(), x.sum(), x @ x], [z, x], "cpu") == [z[0], 5000, 5000]


def test_functions_of_complex_numbers_take_real_ones():
    build = lambda x: [kt.real(x), kt.imag(x), kt.conj(x), kt.angle(x), kt.complex(x, -x)]  # noqa: E731
    x = np.array([-0.0, 0, 2, -1, np.inf], "float32")
    assert_back_ends_agree(build, [[x]])
    assert not host_steps(build, [x])


@pytest.mark.parametrize(
    ("dtype", "by_instructions"), [("float16", True), ("float16", False), ("bfloat16", False)]
)
def test_narrow_floats_round_to_the_nearest(dtype, by_instructions, monkeypatch):
    def build(h, single):
        arithmetic = h * h + h / h[100], h[7] + h[9], h > h[::-1]
        return [h.astype("float32"), single.astype(dtype), *arithmetic]

    if not by_instructions:
        monkeypatch.setattr(narrow_floats, "has_instructions", lambda dtype: False)
    every = np.arange(1 << 16, dtype="uint16").view(dtype)
    with np.errstate(all="ignore"):
        exact = every.astype("float64")
        ties = (exact[:-1] + exact[1:]) / 2
        singles = [np.nextafter(ties.astype("float32"), side) for side in (-np.inf, np.inf)]
        singles = np.concatenate([*singles, ties, [65520, 3.4e38, -1e-45]]).astype("float32")
        pairs = zip(evaluate(build, [every, singles], "cpu"), build(every, singles), strict=True)
        for got, want in pairs:
            assert_same(got, want, 0)
            assert (np.signbit(got) == np.signbit(want))[~np.isnan(want)].all()
    # A float64 beside a tie would land on it in float32, and then round the wrong way.
    below, rounded = np.isfinite(ties), compile_for(lambda x: x.astype(dtype), [ties], "cpu")
    assert_same(rounded(ties[below] * (1 - 1e-12)), every[:-1][below], 0)
    assert_same(rounded(ties[below] * (1 + 1e-12)), every[1:][below], 0)


def test_every_function_takes_float16():
    names = [name for name, f in SCALARS.items() if f.domain != "integer" and not f.has_order]
    ops = [Elemwise(SCALARS[name]) for name in names if SCALARS[name].arity <= 2]
    x, y = (np.abs(randn(40, dtype="float16", seed=seed)) for seed in (0, 1))
    got, want = (
        evaluate(
            lambda *xs: [*(op(*xs[: op.scalar.arity]) for op in ops), xs[0] ** 2], [x, y], name
        )
        for name in ("cpu", "reference")
    )
    assert_same(got, want)
    assert_same(got[ops.index(kt.nextafter)], np.nextafter(x, y), 0)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_softmaxes_and_norms_round_once(dtype, backend):
    def build(x):
        return [kt.softmax(x), kt.log_softmax(x), kt.logsumexp(x, 1), kt.layer_norm(x), kt.norm(x)]

    x = randn(3, 500, dtype=dtype)
    wanted = [y.astype(dtype) for y in evaluate(build, [x.astype("float32")])]
    assert_same(evaluate(build, [x]), wanted)


def test_bfloat16_is_stored_narrow(backend, tmp_path):
    w, x = kt.shared(np.eye(3, dtype="bfloat16")), kt.matrix("x", dtype="bfloat16")
    y = kt.softmax(x @ w * 2 + np.arange(3).astype("bfloat16"), -1)
    step = kt.function([x], y, updates={w: w - kt.grad(y[0, 0], w)})
    assert_same(step([[1, 0.5, 0]]), np.full((1, 3), 1 / 3, "bfloat16"))
    trained = w.get_value()
    assert_same(trained[0], np.array([5 / 9, 2 / 9, 2 / 9], "bfloat16"))
    kt.io.save(tmp_path / "w.safetensors", w=w, turned=trained.T, one=np.array(1, "bfloat16"))
    w.set_value(np.zeros_like(trained))
    values = kt.io.load(tmp_path / "w.safetensors", w=w)
    assert_same([w.get_value(), values["turned"].T, reloaded(w).get_value()], [trained] * 3, 0)
    assert kt.finfo(w).eps == 2**-7 and kt.isdtype(w.dtype, "real floating")
