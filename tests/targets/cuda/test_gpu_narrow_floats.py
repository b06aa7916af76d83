"""bfloat16 and float16 in kernels, and which products may use the tensor cores."""

import importlib

import numpy as np
import pytest

import kroton as kt
from gpu_support import check, check_together, on_the_host
from support import assert_same, compile_for, evaluate, floats, whole

NARROW = ["bfloat16", "float16"]


def library_calls(machine):
    return {name for name in machine.events if name.endswith(("conv", "gemm"))}


@pytest.mark.parametrize("dtype", NARROW)
def test_every_value_is_widened_and_every_tie_is_rounded(dtype, compile_all):
    def build(narrow, near, ties):
        return [narrow.astype("float32"), near.astype(dtype), ties.astype(dtype)]

    every = np.arange(1 << 16, dtype="uint16").view(dtype)
    with np.errstate(all="ignore"):
        wide = every.astype("float32")
        ties = (wide[:-1].astype("float64") + wide[1:]) / 2
        ties = np.append(ties[np.isfinite(ties)], [65520, 3.4e38, np.inf, np.nan]).astype("float32")
        near = np.concatenate([np.nextafter(ties, -np.inf), ties, np.nextafter(ties, np.inf)])
        # Each of these would be rounded twice if it went through the nearest float32.
        beyond = ties[::7].astype("float64") * (1 + 2.0**-40)
        rounded = np.nextafter(ties[::7], 2 * ties[::7]).astype(dtype)
        expected = [wide, near.astype(dtype), rounded]
        for ours, theirs in zip(evaluate(build, [every, near, beyond]), expected, strict=True):
            is_number = theirs == theirs
            assert ours[is_number].tobytes() == theirs[is_number].tobytes()
            assert not (ours == ours)[~is_number].any()
    compile_all()


def test_every_family_of_kernels(compile_all):
    def build(x, at):
        last, rows = kt.scan(lambda h, row: (h + row, h), x[0], x)
        return [
            *(x * x - 0.5, kt.exp(x), kt.where(x > 0, x, -np.inf), kt.floor(x / 2), kt.isnan(x)),
            *(x.sum(0), x.sum(), x.max(1), x.argmax(1), x.mean(1), x.cumsum(1), kt.softmax(x)),
            *(x.T, kt.pad(x, 1), x[at], kt.inc_subtensor(x[at], 1), kt.set_subtensor(x[at], 2)),
            *(kt.inc_subtensor(x[1:], x[0]), last, rows, kt.ifelse(x.sum() > 0, x, -x)),
            *(x.astype(dtype) for dtype in ("bool", "uint8", "int64", "float64", *NARROW)),
            *(at.astype(x.dtype), x @ x[0], kt.max_pool(x[None, None], (2, 2))),
        ]

    with on_the_host() as found:
        operands = [[abs(whole(5, 19, dtype="f4")).astype(d), np.array([0, 4, 0])] for d in NARROW]
        check_together([build] * 2, operands)
    assert found == set()
    compile_all()


@pytest.mark.parametrize("dtype", NARROW)
def test_products_of_narrow_floats_use_tensor_cores_and_lose_nothing(dtype, gpu):
    def build(a, x, w):
        y = kt.conv(x, w, padding=1)
        wide = a.astype("float32")
        return [wide @ wide.T, a.T @ a, y, *kt.grad((y * y).sum(), [x, w])]

    shapes = [(5, 12), (2, 3, 4, 4), (2, 3, 2, 2)]
    check(build, [floats(*shape).astype(dtype) for shape in shapes])
    assert not gpu or library_calls(gpu) == {"tf32 gemm", "tf32 conv"}


def test_narrow_weights_stay_on_the_device_and_float32_inputs_keep_their_digits(machine):
    layer, x = kt.nn.convert(kt.nn.Linear(40, 30, rng=0), "bfloat16"), floats(6, 40)
    f = compile_for(layer, [x])
    f(x)
    machine.events.clear()
    assert_same(f(x), evaluate(layer, [x], "reference"))
    assert machine.events["bytes in"] == x.nbytes and library_calls(machine) == {"gemm"}


@pytest.mark.parametrize(
    ("setting", "calls"),
    [("tf32", {"tf32 gemm", "tf32 conv"}), ("mixed_precision", {"tf32 gemm", "conv"})],
)
def test_a_setting_puts_attention_on_tensor_cores(setting, calls, gpu):
    def build(q, k, v):
        y = kt.dot_product_attention(q, k, v, causal=True)
        return [y, *kt.grad(y.sum(), [q, k, v]), kt.conv(q, k)]

    with kt.config.change(**{setting: True}), on_the_host() as found:
        check(build, [floats(2, 12, 8, seed=seed) for seed in range(3)], tolerance=2e-2)
    assert not found and (not gpu or library_calls(gpu) == calls)


@pytest.mark.parametrize("dtype", NARROW)
def test_narrow_arrays_pass_in_and_out_on_the_device(dtype, gpu):
    x, a = kt.vector(dtype=dtype), whole(5).astype(dtype)
    with kt.config.change(device_results=True):
        f = kt.function([x], x * 2)
    assert_same(f(f(importlib.import_module("cupy").asarray(a))).get(), (a * 4).astype(dtype))
