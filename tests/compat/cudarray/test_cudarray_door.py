"""What the drop-in promises beyond CUDArray's own behaviour."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import cudarray as ca
import kroton as kt
from cudarray_support import close, rand, slope, windows
from kroton.extend.eager import InPlace


def test_new_sizes_and_numbers_compile_nothing(monkeypatch):
    conv, pool = ca.nnet.ConvBC01((1, 1), (1, 1)), ca.nnet.PoolB01((2, 2), (0, 0), (2, 2))

    def step(n, rate):
        x, w = ca.array(rand(n, 2, n + 2, 4)), ca.array(rand(n + 1, 2, 3, 3))
        y = pool.fprop(conv.fprop(x, w))
        w -= rate * conv.bprop(x, w, pool.bprop(x.shape[2:], y))[0]
        flat = ca.reshape(x, (n, -1))
        close(ca.dot(flat, flat.T), np.array(flat) @ np.array(flat).T)
        ca.nnet.rescale(x, 1 + rate, "nearest")

    step(2, 0.1)
    monkeypatch.setattr(InPlace, "__init__", lambda *_: pytest.fail("it compiled again"))
    step(4, 0.3)


def test_strided_and_overlapping_arrays_give_what_numpy_gives():
    a = rand(4, 4)
    x = ca.array(a)
    for m in (a, x):
        m[1:] += m[:-1]
        m[:, ::2] *= 3
        m += m.T
        m *= m
    close(x, a)
    ca.dot(x, x, out=x)
    close(x, a @ a)
    ca.add(ca.array(a[0]), 1, out=x)
    close(x, np.tile(a[0] + 1, (4, 1)))


def test_dtypes_are_numpys_and_numbers_never_widen():
    single, whole = ca.ones(2, np.float32), ca.array([1, 2])
    results = [single * np.float64(0.1), whole / 2, whole + 1, ca.exp(whole), 1 - (whole > 1)]
    assert [r.dtype for r in results] == ["float32", "float64", "int64", "float64", "int64"]
    assert ca.mean(whole) == 1.5 and ca.argmin(-whole) == 1
    assert ca.inner(whole, whole) == ca.dot(whole, whole) == 5
    close(ca.clip(whole, None, 1), [1, 1])


@pytest.mark.parametrize(
    "call",
    [
        lambda out: ca.add(ca.ones(2), ca.ones(3), out),
        lambda out: ca.add(ca.ones((2, 3)), 0, out),
        lambda out: ca.divide(out, 2, out),
        lambda out: ca.sum(ca.ones(3, int), keepdims=True, out=out),
        lambda out: ca.dot(ca.ones((2, 2), int), ca.ones(2, int), out),
        lambda out: ca.extra.split(ca.ones(5, int), 3, out_a=out, out_b=ca.ones(1)),
    ],
)
def test_a_call_that_fails_writes_nothing(call):
    out = ca.array([7, 8, 9])
    with pytest.raises(ValueError):
        call(out)
    close(out, [7, 8, 9])


def test_gradients_of_pooling_survive_an_overwritten_input_and_count_padding():
    x, dy = rand(1, 2, 4, 4), rand(1, 2, 2, 2)
    for method, fill, reduce in (("max", -np.inf, np.max), ("avg", 0, np.mean)):
        op, held = ca.nnet.PoolB01((3, 3), (1, 1), (2, 2), method), ca.array(x)
        op.fprop(held)
        held.fill(0)

        def pooled(a, fill=fill, reduce=reduce):
            return reduce(windows(a, (3, 3), (1, 1), (2, 2), fill), (4, 5))

        close(op.bprop((4, 4), ca.array(dy)), slope(pooled, x, dy))
    with pytest.raises(ValueError, match="must follow an fprop"):
        ca.nnet.PoolB01((2, 2), (0, 0), (2, 2)).bprop((4, 4), ca.array(dy))


def test_response_normalisation_is_in_place():
    a = rand(2, 5, 2, 3)
    x = ca.array(a)
    totals = np.stack([(a[:, max(c - 1, 0) : c + 2] ** 2).sum(1) for c in range(5)], 1)
    assert ca.lrnorm_bc01(x, N=3, alpha=0.5, beta=0.75, k=2) is x
    close(x, a / (2 + 0.5 * totals) ** 0.75)


def test_a_batched_product_follows_its_operands():
    a, b = ca.array(rand(2, 3, 4)), ca.array(rand(2, 4, 5))
    product = ca.batch.Dot(a, b)
    a *= 2
    assert product.perform() is product.out
    close(product.out, 2 * rand(2, 3, 4) @ rand(2, 4, 5))


def test_arrays_and_layers_pickle_and_the_rest_is_numpy():
    conv, x = ca.nnet.ConvBC01((0, 0), (1, 1)), ca.array(rand(1, 1, 3, 3))
    conv.fprop(x, x)
    conv, same = pickle.loads(pickle.dumps((conv, x)))
    assert type(same) is ca.ndarray
    close(conv.fprop(same, same), [[[[np.sum(rand(1, 1, 3, 3) ** 2)]]]])
    assert ca.concatenate is np.concatenate and ca.linalg.norm is np.linalg.norm
    assert isinstance(np.mean(x), float)
    with pytest.raises(AttributeError, match=r"does not provide cudarray\.wrap"):
        ca.wrap  # noqa: B018


def test_the_suite_also_passes_with_the_dtypes_of_the_cuda_back_end():
    check = "import cudarray as ca; assert ca.sum(ca.array([1.0]) > 0).dtype == 'int32'"
    suite = [str(Path(__file__).with_name(f"test_cudarray_{n}.py")) for n in ("core", "nnet")]
    code = f"import kroton.compat as c, pytest; c.install(); {check}; exit(pytest.main({suite}))"
    environment = {**os.environ, "CUDARRAY_BACKEND": "cuda"}
    done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    "call",
    [lambda x: x * 2, ca.sum, lambda x: ca.dot(x, x), lambda x: ca.random.normal(x[0], 1, 2)],
)
def test_a_changed_setting_reaches_operations_that_have_run(call):
    x = ca.array([np.nan, 1.0])
    call(x)
    with kt.config.change(nan_guard=True), pytest.raises(FloatingPointError):
        call(x)
    assert np.isnan(call(x)).any()


def test_the_nan_guard_ignores_what_out_held_before():
    x, out = ca.ones(2), ca.array([np.nan, np.inf])
    with kt.config.change(nan_guard=True):
        close(ca.add(x, x, out), [2, 2])


def test_numpys_seed_governs_draws_on_the_numpy_back_end_only():
    def draws():
        np.random.seed(3)
        return [ca.random.uniform(size=4).tolist(), ca.random.normal(size=4).tolist()]

    assert (draws() == draws()) == (ca._backend == "numpy")
    assert not np.intersect1d(ca.random.normal(size=50), ca.random.normal(size=50)).size


@pytest.mark.parametrize(
    "call",
    [
        ca.array, ca.asarray, ca.sum, ca.exp, ca.transpose, ca.nnet.softmax,
        lambda m: ca.array(list(m)),
        lambda m: ca.reshape(m, (4,)),
        lambda m: ca.dot(m, m),
        lambda m: ca.add(ca.ones((2, 2)), m),
        lambda m: ca.add(ca.ones((2, 2)), 1, out=m),
        lambda m: ca.copyto(ca.ones((2, 2)), m),
        lambda m: ca.ones((2, 2)).__iadd__(m),
        lambda m: ca.extra.split(m, 1),
        lambda m: ca.nnet.PoolB01((2, 2), (0, 0), (1, 1)).fprop(m[None, None]),
    ],
)  # fmt: skip
def test_a_mask_is_never_dropped(call):
    masked = np.ma.masked_equal([[1.0, -9999], [3, 4]], -9999)
    with pytest.raises(TypeError, match="mask"):
        call(masked)
    assert (ca.ones((2, 2)) + masked).min() == 2


def repeated_calls(m, x, y):
    """What `m`, which is NumPy or the door, gives for calls that differ only a little."""
    z = x.copy()
    yield from (
        x * y,
        x * x,
        2 - x,
        x - 2,
        x / np.float64(4),
        x**2,
        abs(x) ** 0.5,
        x < y,
        x + y[:1],
    )
    yield from (m.dot(x.T, y), m.dot(x, y.T), m.sum(x, 0), m.sum(x, 1), m.dot(x[0], y[0]) + x)
    for out in (z, z[::-1], z.T.copy().T):
        assert m.subtract(x, out, out) is out and m.tanh(out, out) is out
        yield out.copy()
    z[1:] += z[:-1]
    z *= z
    z -= 1
    yield from (z, m.exp(x, z).copy(), x * 2**40)


@pytest.mark.parametrize("shape", [(3, 3), (40, 2)])
def test_a_repeated_call_gives_what_the_first_did(shape):
    a, b = rand(*shape), rand(*shape, seed=1)
    for scale in (1, 2, 3):
        got = repeated_calls(ca, ca.array(a * scale), ca.array(b))
        for found, want in zip(got, repeated_calls(np, a * scale, b), strict=True):
            assert type(found) is ca.ndarray
            close(found, want)


def test_a_repeated_call_is_not_resolved_again_and_keeps_no_reference(monkeypatch):
    x, frozen = ca.ones((2, 3)), ca.ones((2, 3))
    frozen.flags.writeable = False
    x *= 2.0
    monkeypatch.setattr(ca.elementwise, "_resolved", None)
    references = sys.getrefcount(x)
    for _ in range(3):
        x *= 2.0
    assert sys.getrefcount(x) == references and x[0, 0] == 16
    monkeypatch.undo()
    with pytest.raises(TypeError, match="writable"):
        frozen *= 2.0
