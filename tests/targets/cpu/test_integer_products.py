"""Products with quantised matrices, on every instruction that this processor has."""

from unittest import mock

import numpy as np
import pytest

import kroton as kt
from kroton.ops.quantized import QuantizedMatMul
from kroton.targets.cpu import dots, jit
from kroton.targets.cpu.machine import VECTORS, has_dot_product
from kroton.targets.cpu.objects import target_for
from kroton.targets.cpu.paired import paired_text
from kroton.targets.cpu.quantized import product_text
from random_graphs import eager_threads
from support import BACKENDS, assert_same, compile_for, evaluate, floats, host_steps

INSTRUCTIONS = [
    pytest.param(name, bits, dot, id=f"{name}-{bits}-{dot.multiply_add.__name__}")
    for name, vectors in VECTORS.items()
    for bits in (8, 4)
    for dot in dots.integer_dots(vectors, bits)
    if dot is not dots.EMULATED_BYTES or name == "neon"
]


def quantized(weights, bits=8, group=32):
    layer = kt.nn.Linear(*weights.shape, rng=0, bias=False)
    layer.weight.set_value(weights)
    return kt.nn.quantize(layer, bits, group=group)


def rounded(x, group):
    """Each group of each row, to multiples of a 127th of its largest magnitude."""
    parts = np.split(x, range(group, x.shape[-1], group), -1)
    steps = [np.abs(part).max(-1, keepdims=True) / 127 for part in parts]
    return np.concatenate([np.rint(p * (1 / s)) * s for p, s in zip(parts, steps, strict=True)], -1)


@pytest.mark.parametrize(("vectors", "bits", "dot"), INSTRUCTIONS)
def test_each_instruction(vectors, bits, dot):
    weights = floats(150, 200)
    weights[:, :3] = [1, -1, 0]  # With rows of equal elements, the sums are as large as can be.
    layer = quantized(weights, bits, 32)
    matrix = layer.weight.eval().astype("float64")
    only_it = mock.patch("kroton.targets.cpu.quantized.integer_dots", return_value=[dot])
    with only_it, eager_threads(), kt.config.change(vectors=vectors, num_threads=3, verify=True):
        f = compile_for(layer, [floats(1, 150)])
        for rows in (1, 0, 5, 14, 305):
            x = floats(rows, 150)
            x[1:2], x[2:3] = 3, -3
            assert_same(f(x), (rounded(x, 32) @ matrix).astype("float32"), 1e-4)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("shape", "bits", "group"), [((7,), 4, 16), ((2, 3, 64), 8, 64), ((1, 600), 4, 256)]
)
def test_any_rank_and_group(shape, bits, group, backend):
    layer, x = quantized(floats(shape[-1], 321), bits, group), floats(*shape)
    want = rounded(x, group) @ layer.weight.eval().astype("float64")
    assert_same(evaluate(layer, [x], backend), want.astype("float32"), 1e-4)
    assert host_steps(layer, [x]) == []


@pytest.mark.parametrize("bits", [8, 4])
def test_the_expansion_agrees(bits):
    layer, x = quantized(floats(128, 64), bits), floats(9, 128)
    expanded = evaluate(lambda x: QuantizedMatMul(bits).expand(x, layer.levels, layer.steps), [x])
    assert_same(expanded, evaluate(layer, [x]), 1e-4)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_row_that_is_not_finite_gives_nan_and_spoils_no_other(backend):
    layer, x = quantized(floats(70, 5)), floats(5, 70)
    x[0, 69], x[1, 0], x[2], x[3] = np.nan, -np.inf, 0, 1e-42
    y = evaluate(layer, [x], backend)
    assert np.isnan(y[:2]).all()
    assert_same(y[2:4], np.zeros((2, 5), "float32"))
    assert_same(y[4:], evaluate(layer, [x[4:]], backend))


def test_derivatives_batches_and_loops():
    layer, xs = quantized(floats(20, 20) / 4), floats(4, 3, 20)
    matrix = layer.weight.eval()
    slope = evaluate(lambda x: kt.grad(layer(x).sum(), x), [xs])
    assert_same(slope, np.broadcast_to(matrix.sum(1), xs.shape))
    assert_same(evaluate(kt.vmap(layer), [xs]), evaluate(layer, [xs]))

    def recurrence(xs):
        return kt.scan(lambda h, x: (kt.tanh(layer(h) + layer(x)), None), xs[0], xs)[0]

    assert_same(*(evaluate(recurrence, [xs], backend) for backend in BACKENDS), 1e-2)


@pytest.mark.parametrize(
    ("triple", "cpu", "vectors", "dot"),
    [
        ("aarch64-unknown-linux-gnu", "neoverse-n1", "neon", dots.ARM_SDOT),
        ("x86_64-unknown-linux-gnu", "haswell", "avx2", dots.X86_BYTES),
        ("x86_64-unknown-linux-gnu", "alderlake", "avx2", dots.VNNI),
        ("x86_64-unknown-linux-gnu", "skylake-avx512", "avx512", dots.X86_BYTES),
        ("x86_64-unknown-linux-gnu", "cascadelake", "avx512", dots.VNNI),
        ("x86_64-unknown-linux-gnu", "cooperlake", "avx512", dots.AVX512_BF16),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_each_instruction_compiles_for_the_first_processor_that_has_it(triple, cpu, vectors, dot):
    if isinstance(dot, dots.PairDot):
        text = paired_text(VECTORS[vectors], "bfloat16", dot)
    else:
        text = product_text(VECTORS[vectors], 8, 64, dot)
    assert jit.compile_text(text, "product", target_for(triple, cpu, "")).startswith(b"\x7fELF")


@pytest.mark.parametrize(
    ("triple", "cpu", "has_it"),
    [
        ("aarch64-unknown-linux-gnu", "neoverse-n1", True),
        ("arm64-apple-darwin", "apple-m1", True),
        ("aarch64-unknown-linux-gnu", "cortex-a72", False),
        ("aarch64-unknown-linux-gnu", "generic", False),
        ("x86_64-unknown-linux-gnu", "haswell", False),
    ],
)
def test_arms_dot_product_is_known_from_the_processors_name(triple, cpu, has_it):
    assert has_dot_product(triple, cpu, "") == has_it


def test_a_processor_without_the_instructions_is_given_none():
    with mock.patch.object(dots, "has_feature", return_value=False):
        for vectors in VECTORS.values():
            assert dots.integer_dots(vectors, 8) == [dots.EMULATED_BYTES]
            assert dots.pair_dot(vectors) is None
