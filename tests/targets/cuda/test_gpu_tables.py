"""The op tables and the random programs, through CUDA source that NVRTC must also accept."""

from functools import partial

import numpy as np
import pytest

import fuzzer
import kroton as kt
from gpu_support import check, check_together
from kroton.targets.cuda import parts
from op_tables import (
    attention_table,
    competition_table,
    elementwise_table,
    indexing_table,
    network_ops_table,
    products_table,
    reductions_table,
    shapes_table,
)
from support import randn

TABLES = {
    "elementwise-float32": (elementwise_table.CASES, elementwise_table.SHAPES, "float32"),
    "elementwise-float64": (elementwise_table.CASES, elementwise_table.SHAPES, "float64"),
    "reductions-float32": (reductions_table.CASES, reductions_table.SHAPES, "float32"),
    "reductions-float64": (reductions_table.CASES, reductions_table.SHAPES, "float64"),
    "shapes": (shapes_table.CASES, shapes_table.SHAPES, "float64"),
    "competition": (competition_table.CASES, [(1, 2), (3, 10)], "float64"),
}


def with_gradients(op):
    def build(*inputs):
        y = op(*inputs)
        return [y, *kt.grad((y * y).sum(), list(inputs))]

    return build


@pytest.mark.parametrize(("cases", "shapes", "dtype"), TABLES.values(), ids=TABLES)
def test_table(cases, shapes, dtype, compile_all):
    calls = ([case.draw(shape, dtype) for case in cases] for shape in shapes)
    check_together([case.op for case in cases], *calls)
    compile_all()


def test_matrix_products(compile_all):
    rows = products_table.PRODUCTS
    calls = ([products_table.operands(axes, n) for *_, axes in rows] for n in products_table.SIZES)
    check_together([op for op, *_ in rows], *calls)
    compile_all()


def test_a_users_reduction(compile_all):
    def total(axis, x):
        return kt.reduce(kt.logaddexp, x, axis, identity=-np.inf)

    ops = [with_gradients(partial(total, 1)), partial(total, 0), partial(total, None)]
    check_together(ops, *([[randn(*shape)]] * 3 for shape in [(3, 4), (40, 300)]))
    compile_all()


def test_attention(compile_all):
    cases, shapes = attention_table.CASES, attention_table.SHAPES
    calls = ([case.draw(shape) for case in cases] for shape in (shapes[0], shapes[-1]))
    ops = [with_gradients(cases[0].op), *(case.op for case in cases[1:])]
    check_together(ops, *calls)
    compile_all()


def test_reading_and_writing_at_indices(compile_all):
    def build(index, x, y):
        return [x[index], kt.set_subtensor(x[index], y), kt.inc_subtensor(x[index], y)]

    a, indices = randn(3, 4, 5), indexing_table.INDICES
    check_together([partial(build, i) for i in indices], [[a, randn(*a[i].shape)] for i in indices])
    compile_all()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_convolutions_in_all_three_roles(dtype, compile_all):
    def build(options, x, w):
        y = kt.conv(x, w, **options)
        images = kt.conv_transpose(y, w, x.shape[2:], **options)
        return y, images, kt.conv_filter_grad(x, y, w.shape[2:], **options)

    rows = network_ops_table.CONVOLUTIONS
    operands = [[randn(*shape, dtype=dtype) / 4 for shape in row[:2]] for row in rows]
    check_together([partial(build, row[2]) for row in rows], operands, tolerance=1e-3)
    compile_all()


def test_pooling_and_its_gradient(compile_all):
    builds = [
        with_gradients(partial(getattr(kt, f"{mode}_pool"), **options, **extra))
        for mode, extra in network_ops_table.MODES
        for options in network_ops_table.POOLS
    ]
    check_together(builds, *([[randn(*s) - 3]] * len(builds) for s in [(2, 3, 5, 7), (0, 2, 4, 4)]))
    compile_all()


def test_integers_wrap_and_never_trap(compile_all):
    def build(a, b):
        arithmetic = [a + b, a - b, a * b, a // b, a % b, -a, abs(a), a**b, kt.sign(a), a.max()]
        at = (b % 3).astype("int32")
        return [*arithmetic, a & b, a ^ b, ~a, a << b, a >> b, a < b, kt.inc_subtensor(a[at], b)]

    def operands(dtype):
        info = np.iinfo(dtype)
        a, b = np.random.default_rng(0).integers(info.min, info.max, (2, 70), dtype, endpoint=True)
        a[:4], b[:8] = (
            (info.min, info.max, 7, 1),
            np.array([-1, -1, 0, -3, 1, 2, 7, 31]).astype(dtype),
        )
        return [a, b]

    dtypes = ["int8", "uint8", "int16", "uint32", "int32", "int64", "uint64"]
    check_together([build] * len(dtypes), list(map(operands, dtypes)))
    compile_all()


def test_special_values(compile_all):
    def build(a, b):
        unary = [kt.sign, kt.isnan, kt.isinf, kt.sigmoid, kt.softplus, kt.gammaln, kt.tanh]
        binary = [kt.maximum, kt.minimum, kt.floor_divide, kt.remainder, kt.logaddexp]
        flags = [(a > b) + (a < 0), (a > b).all(0), (a > b).any(1), a.astype("bool")]
        return [*(f(a) for f in unary), *(f(a, b) for f in binary), *flags, a.max(0), a.argmin(0)]

    values = [np.nan, np.inf, -np.inf, 0, -0.0, 1, -2.5, 1e-40, 1000, -1000.5]
    pairs = [np.meshgrid(*[np.array(values, dtype)] * 2) for dtype in ("float32", "float64")]
    check_together([build] * 2, pairs)
    compile_all()


def test_random_numbers_are_those_of_the_cpu(compile_all):
    def draws(device):
        stream = kt.RandomStream(5)
        with kt.config.change(device=device):
            f = kt.function([], [stream.uniform((3, 99)), stream.integers((70,), 0, 9)])
        return [*f(), *f()]

    for found, expected in zip(draws("cuda"), draws("cpu"), strict=True):
        np.testing.assert_array_equal(found, expected)
    compile_all()


def reductions(x):
    sums = [x.sum(axes) for axes in (0, 1, 2, (0, 2), (1, 2), (0, 1), None)]
    return [*sums, x.max(0), x.argmax(2), x.cumsum(1), *with_gradients(kt.softmax)(x[0])]


def test_teams_of_every_size(compile_all):
    shapes = [(3, 5, 700), (300, 2, 33), (2, 130, 3), (1, 1, 9000), (40, 9, 64), (2, 600, 1)]
    check(reductions, *([randn(*shape)] for shape in shapes))
    compile_all()


def test_a_few_long_rows_are_shared_between_blocks(gpu):
    def build(x):
        return [x.sum(1), x.argmax(1), kt.softmax(x)]

    check(build, [randn(2, 20_000)], [randn(3, 5)], [randn(0, 5)])
    assert not gpu or "partition" in "".join(gpu.sources)


def test_vector_loads_fall_back_when_they_would_be_misaligned(gpu, compile_all):
    def build(x, row, start):
        return [x * row + 1, x[:, start:] * 2, kt.softmax(x), x.T + 1, (x > 0).astype("int16")]

    sizes = [(260, 256, 4), (9, 256, 1), (7, 30, 0), (5, 8, 2)]
    check(build, *([randn(m, n, dtype="f4"), randn(n, dtype="f4"), at] for m, n, at in sizes))
    assert not gpu or "load_four(&" in "".join(gpu.sources)
    compile_all()


def test_reductions_load_vectors_where_they_are_aligned(gpu, compile_all):
    def build(x, start):
        cut, centred = x[..., start:], x - x.mean((0, 2), keepdims=True)
        return [cut.sum(2), cut.argmax(2), (centred**2).mean((0, 2)), kt.softmax(x), x.max()]

    sizes = [((65, 4, 256), 4), ((3, 2, 1028), 1), ((9, 3, 30), 0), ((700, 2, 8), 4)]
    check(build, *([randn(*shape, dtype="f4"), start] for shape, start in sizes))
    assert not gpu or "r += 4 * team.count" in "".join(gpu.sources)
    compile_all()


@pytest.mark.parametrize("seed", range(48))
def test_random_programs(seed, gpu, monkeypatch):
    if seed % 2:  # Small nests are treated as large ones are.
        monkeypatch.setattr(parts, "_LARGE", 2)
        monkeypatch.setattr(parts, "_TINY", 0)
        monkeypatch.setattr(parts.Divider, "_starves", lambda *_: seed % 4 == 1)
    fuzzer.compare(seed)


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("others[i]", "others[i - 1]"),
        ("r = begin + team.r", "r = begin + team.r + 1"),
        ("gap < span && gap < 32", "gap < span && gap < 16"),
        ("*others = value;\n        __syncthreads();", "*others = value;"),
    ],
    ids=["index-in-shared-memory", "index-of-a-term", "shuffle", "barrier"],
)
def test_the_emulator_catches_a_fault_planted_in_a_reduction(right, wrong, machine):
    def planted(source):
        assert right in source
        return source.replace(right, wrong)

    calls = [[randn(2, 700)]] * 2
    check(lambda x: x.sum(1), *calls)
    machine.edit = planted
    with pytest.raises(AssertionError, match=r"Mismatched elements|a race"):
        check(lambda x: x.sum(1), *calls)


@pytest.mark.parametrize("count", [2, 2000], ids=["in-a-block", "between-blocks"])
def test_the_emulator_catches_a_race_that_changes_no_result(count, machine):
    def build(x, at):
        return kt.inc_subtensor(x[at], 1)

    call = [randn(count), np.arange(count) % (count - 1)]
    check(build, call)
    machine.edit = lambda source: source.replace("atomicAdd(place, value)", "*place += value")
    with pytest.raises(AssertionError, match="a race"):
        check(build, call)


def test_losses_and_norms_at_singular_points(compile_all):
    def build(scores, targets, labels, x):
        results = [
            (kt.cross_entropy(scores, targets), scores),
            (kt.cross_entropy(scores, labels, ignore_index=-100), scores),
            (kt.binary_cross_entropy(scores, targets), scores),
            *((kt.norm(x, order, 1), x) for order in (2, 3)),
        ]
        return [part for y, wrt in results for part in (y, kt.grad(y.sum(), wrt))]

    scores, targets = np.float32([[-np.inf, 1], [0, 2]]), np.float32([[0, 1], [0.5, 0.5]])
    check(build, [scores, targets, np.array([1, -100]), np.array([[0, 0], [3e200, 4e200]])])
    compile_all()
