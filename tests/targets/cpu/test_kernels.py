"""Generated kernels, at sizes that need several tiles, for each vector shape and thread count."""

from functools import partial
from unittest import mock

import numpy as np
import pytest

import kroton as kt
from kroton.demo import build_classifier
from kroton.targets.cpu import jit, matmul
from kroton.targets.cpu.machine import VECTORS, Machine
from support import assert_same, compile_for, evaluate, randn, whole


@pytest.fixture(params=list(VECTORS))
def vectors(request):
    with kt.config.change(vectors=request.param):
        yield request.param


@pytest.fixture(params=[1, 3], ids=["serial", "threaded"])
def machine(request, vectors):
    with kt.config.change(num_threads=request.param, winograd=False):
        yield


def transposed_if(flag, x):
    return x.swapaxes(-1, -2) if flag else x


PRODUCT_SIZES = [(1, 1, 1), (7, 5, 3), (13, 33, 65), (0, 4, 5), (4, 0, 5), (4, 5, 0), (1, 700, 1)]
PRODUCT_SIZES += [(500, 130, 70), (5, 300, 1100), (11, 9000, 17)]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("turned", ["", "a", "b", "ab"])
def test_matrix_product(turned, dtype, machine):
    turn_a, turn_b = (partial(transposed_if, name in turned) for name in "ab")
    f = compile_for(lambda a, b: turn_a(a) @ turn_b(b), [whole(300, 300, dtype=dtype)] * 2)
    for m, k, n in [(300, 200, 100), *PRODUCT_SIZES]:
        a, b = whole(m, k, dtype=dtype), whole(k, n, dtype=dtype)
        assert_same(f(turn_a(a), turn_b(b)), a @ b, 0)


@pytest.mark.parametrize(
    ("by", "first"),
    [("rows", (600, 64, 64)), ("columns", (8, 200, 900)), ("depth", (20, 5000, 30))],
)
def test_a_product_split_one_way_takes_any_sizes(by, first, machine):
    f = compile_for(lambda a, b: kt.relu(a @ b + 1), [whole(1, 1)] * 2)

    def check(m, k, n):
        a, b = whole(m, k), whole(k, n)
        assert_same(f(a, b), np.maximum(a @ b + 1, 0), 0)

    with mock.patch.object(matmul, "MatMulStep", wraps=matmul.MatMulStep) as step:
        check(*first)
        with mock.patch.object(matmul, "_sharing", lambda *_: by):  # Other sizes are planned anew.
            for sizes in PRODUCT_SIZES:
                check(*sizes)
    assert {call.kwargs["by"] for call in step.call_args_list} == {by}


def test_batched_and_strided_products(machine):
    def products(a, b):
        return [a @ b, a @ b[0, 0], a[::-1, :, ::2] @ b[..., ::-1], a[0, 0] @ b, a @ b[0, 0, :, 0]]

    f = compile_for(products, [whole(1, 1, 1, 1)] * 2)
    for *stack, m, k, n in [
        (3, 5, 50, 40, 30),
        (1, 1, 1, 1, 1),
        (2, 300, 2, 3, 5),
        (2, 1, 0, 3, 2),
    ]:
        a, b = whole(*stack, m, k), whole(*stack, k, n)
        assert_same(f(a, b), products(a, b), 0)


def test_padding_of_a_product_spreads_no_nan(machine):
    a, b = whole(13, 37), whole(37, 21)
    a[12, 36], b[0, 20] = np.inf, np.nan
    with np.errstate(invalid="ignore"):
        assert_same(evaluate(kt.matmul, [a, b]), (a[:, :, None] * b).sum(1), 0)


CONVOLUTIONS = {
    "1d": ((5, 7, 700), (9, 7, 5), {"padding": [(3, 0)]}),
    "1d-strided": ((3, 4, 401), (6, 2, 3), {"stride": 3, "dilation": 2, "groups": 2}),
    "same": ((4, 9, 30, 29), (19, 9, 3, 3), {"padding": "same"}),
    "deep": ((3, 70, 9, 8), (67, 70, 3, 3), {"padding": 1}),
    "valid": ((6, 3, 28, 28), (20, 3, 5, 5), {"flip": True}),
    "pointwise": ((4, 24, 15, 15), (10, 24, 1, 1), {"stride": 2}),
    "strided": ((5, 5, 37, 26), (8, 5, 4, 3), {"stride": (3, 2), "padding": [(0, 3), (2, 1)]}),
    "dilated": ((3, 8, 25, 25), (8, 8, 3, 2), {"dilation": (3, 2), "padding": "full"}),
    "overpadded": ((9, 8, 6, 7), (8, 8, 2, 2), {"padding": [(4, 5), (3, 0)]}),
    "depthwise": ((4, 6, 24, 24), (12, 1, 3, 3), {"groups": 6, "padding": 1}),
    "3d": ((2, 8, 9, 10, 11), (9, 8, 3, 2, 3), {"padding": [(1, 1), (0, 1), (2, 0)]}),
    "3d-grouped": (
        (3, 4, 12, 9, 10),
        (6, 2, 2, 3, 2),
        {"stride": (2, 1, 3), "dilation": (1, 2, 1), "groups": 2, "padding": 1},
    ),
}


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolution_in_its_three_roles(name, machine):
    (batch, channels, *image), filter_shape, options = CONVOLUTIONS[name]
    dtype = "float64" if "grouped" in name else "float32"
    filters = kt.shared(whole(*filter_shape, dtype=dtype))

    def roles(x):
        y = kt.conv(x, filters, **options)
        return [y, *kt.grad(None, [x, filters], known_grads={y: kt.sign(y)})]

    shapes = [(batch, channels, *image), (1, channels, *(n + 1 for n in image))]
    arguments = [whole(*shape, dtype=dtype) for shape in (*shapes, (0, channels, *image))]
    native, reference = (compile_for(roles, arguments[:1], name) for name in ("cpu", "reference"))
    for x in arguments:
        assert_same(native(x), reference(x), 0)


@pytest.mark.parametrize("dtype", ["bool", "int8", "float32", "float64"])
def test_transposing_copies(dtype, machine):
    def copies(x):
        return [x.transpose(0, 2, 1), x.transpose(2, 0, 1)[::-1], x.transpose(2, 1, 0) * x.T]

    f = compile_for(copies, [whole(1, 1, 1, dtype=dtype)])
    for shape in [(3, 150, 203), (1, 1, 1), (2, 16, 32), (17, 3, 19), (2, 0, 5)]:
        x = whole(*shape, dtype=dtype)
        assert_same(f(x), copies(x), 0)


@pytest.mark.parametrize("dtype", ["int32", "float32"])
def test_reductions_across_tiles(dtype, machine):
    def reductions(x):
        sums = [x.sum(axes) for axes in (None, 0, (0, 1), (0, 2), 2)]
        return [*sums, x.max((0, 1)), x.min(), x.argmax(), x.argmin(0), (x > 8).any(0)]

    f = compile_for(reductions, [whole(1, 1, 1, dtype=dtype)])
    for shape in [(900, 11, 37), (1, 1, 1), (2, 3, 40_001), (70_001, 1, 3)]:
        x = whole(*shape, dtype=dtype)
        x.flat[[x.size // 2, -1]] = 9
        assert_same(f(x), reductions(x), 0)


def test_long_sums_keep_their_digits(machine):
    x = np.full((2_000_000, 2), 0.1, "float32")
    got = evaluate(lambda x: [x.sum(), x.sum(0), x[:, 0] @ x[:, 1]], [x])
    assert_same(got, [np.float32(4e5), np.float32([2e5, 2e5]), np.float32(2e4)], 1e-5)


@pytest.mark.parametrize("width", [1, 70])
def test_scatter_applies_repeats_in_order(width, machine):
    def scatters(x, rows, new):
        return [kt.inc_subtensor(x[rows], new), kt.set_subtensor(x[rows], new)]

    x, new = randn(50, width, dtype="float32"), randn(3000, width, dtype="float32")
    rows = np.random.default_rng(0).integers(-50, 50, len(new))
    added, written = x.copy(), x.copy()
    for row, values in zip(rows, new, strict=True):
        added[row] += values
        written[row] = values
    assert_same(evaluate(scatters, [x, rows, new]), [added, written], 0)


def train(steps):
    """The losses, and then the state, of the demo's network."""
    rng, step = np.random.default_rng(0), build_classifier((1, 8, 8), 10, 50).train_step
    images, labels = rng.random((200, 1, 8, 8), "float32"), rng.integers(0, 10, 200)
    losses = [step(images, labels) for _ in range(steps)]
    return losses + [x.get_value() for x in step.computation.shared_variables()]


def test_training_is_bit_identical_from_run_to_run():
    with kt.config.change(num_threads=3):
        first, *others = ([value.tobytes() for value in train(10)] for _ in range(3))
    assert others == [first, first]


@pytest.mark.parametrize(
    ("other", "elf_machine"),
    [
        (Machine("aarch64-unknown-linux-gnu", "neoverse-n1", "", VECTORS["neon"]), 183),
        (Machine("x86_64-unknown-linux-gnu", "skylake-avx512", "", VECTORS["avx512"]), 62),
    ],
    ids=["aarch64", "avx512"],
)
def test_a_model_compiles_for_other_processors(other, elf_machine):
    (shape,) = (name for name, vectors in VECTORS.items() if vectors == other.vectors)
    with kt.config.change(vectors=shape), mock.patch.object(jit, "load", wraps=jit.load) as load:
        train(1)
    texts, target = set(load.call_args.args[0]), jit.target_machine(other)
    assert len(texts) > 10
    for text in texts:
        code = jit.compile_text(text, "kernel", target)
        assert (code[:4], int.from_bytes(code[18:20], "little")) == (b"\x7fELF", elf_machine)


@pytest.mark.parametrize("vectors", ["avx512", "avx2", "neon"])
@pytest.mark.parametrize("length", [24, 40, 72])
def test_padding_whose_masks_are_constant(length, vectors):
    values = randn(length, dtype="float32")
    with kt.config.change(vectors=vectors):
        f = kt.function([], kt.pad(kt.shared(values), (1, 2)))
    assert_same(f(), np.pad(values, (1, 2)))
