"""Each family of operations matches the reference, and leaves only known ops to the host."""

from functools import partial

import numpy as np
import pytest

import kroton as kt
from gpu_support import check, check_together, on_the_host
from op_tables import (
    array_api_table,
    complex_linalg_table,
    factorizations_table,
    fft_table,
    losses_table,
    sparse_table,
)
from support import floats, randn, with_slope


def check_cases(cases, shape):
    check_together([case.op for case in cases], [case.draw(shape) for case in cases])


def test_the_array_api_and_losses(compile_all):
    with on_the_host() as found:
        check_cases(array_api_table.CASES, (2, 3, 4))
        check_cases(losses_table.CASES, (4, 5))
    assert found == {"nextafter"}
    compile_all()


def test_sorting_and_selection(gpu):
    def build(x):
        best = kt.topk(x, 2)
        ranks = [kt.argsort(x, descending=True), *kt.unique(x.round(), return_counts=True)]
        return [*best, kt.grad(best[0].sum(), x), *ranks, kt.sort(x.astype("bfloat16"))]

    with on_the_host() as found:
        check(build, [floats(3, 9)])
    assert found == {"ArgSort"}  # Of the bfloat16.


def test_extrema_of_segments(compile_all):
    def build(x, ids):
        kinds = [x, x.astype("float64"), abs(x * 9).astype("int8")]
        return [pick(y, ids, 3) for y in kinds for pick in (kt.segment_max, kt.segment_min)]

    with on_the_host() as found:
        check(build, [floats(40, 3), np.arange(40) % 3])
    assert not found
    compile_all()


def test_factorizations(gpu):
    up_to_signs = {"svd", "svd_of_one_side", "eigh"}
    names = [name for name in factorizations_table.CASES if name not in up_to_signs]
    builds = [partial(factorizations_table.CASES[name], kt.linalg) for name in names]
    operands = [[randn(*factorizations_table.shapes_for(name)[0])] for name in names]
    with on_the_host() as found:
        check_together(builds, operands, tolerance=1e-9)
    assert found == {"Eig", "Exponential", "PseudoInverse", "complex"}


def test_the_gradients_of_linear_algebra(gpu):
    def build(a, b):
        square, la = a @ a.T + kt.eye(a.shape[0], dtype="float64"), kt.linalg
        parts = [la.solve(a, b), la.cholesky(square), la.slogdet(a)[1], la.eigvalsh(square)]
        return kt.grad(sum((part**2).sum() for part in [*parts, la.svdvals(a)]), [a, b])

    with on_the_host() as found:
        check(build, [randn(4, 4), randn(4, 2)], tolerance=1e-9)
    assert found == set()


def test_complex_linear_algebra(gpu):
    def build(case, real, imaginary):
        return case(kt.linalg, real + 1j * imaginary)

    cases, shapes = zip(*(row.values for row in complex_linalg_table.CASES), strict=True)
    operands = list(map(complex_linalg_table.parts, shapes))
    with on_the_host() as found:
        check_together([partial(build, case) for case in cases], operands, tolerance=1e-9)
    assert found == {"Eig", "Exponential", "PseudoInverse", "complex"}


def test_fourier_transforms(gpu):
    builds = [fft_table.on_parts(kt.fft, *call) for call in fft_table.CALLS]
    with on_the_host() as found:
        check_together(builds, [[randn(3, 4, 6), randn(3, 4, 6, seed=1)]] * len(builds))
    assert found == {"complex"}


def test_sparse_matrices(gpu):
    builds = [sparse_table.from_values(name, "csr") for name in ("matmul", "sums", "sampled")]
    with on_the_host() as found:
        check_together(builds, [[randn(len(sparse_table.ROWS)), sparse_table.D]] * len(builds))
    assert found == {"sparse"}


@pytest.mark.parametrize("bits", [8, 4])
def test_quantised_weights(bits, compile_all):
    table = kt.nn.quantize(kt.nn.Embedding(70, 40, rng=0), bits)
    layer = kt.nn.quantize(kt.nn.Linear(40, 9, rng=1), bits)

    def build(ids, x):
        return [table(ids), *with_slope(layer)(x)]

    with on_the_host() as found:
        check(build, [np.array([3, 69, 0]), floats(5, 40)], tolerance=1e-4)
    assert found == set()
    compile_all()


def test_checkpoints_loops_and_solvers(compile_all):
    def recomputed(x):
        step = kt.checkpoint(lambda h, row: (kt.tanh(h * row + 1), None))
        return kt.checkpoint(kt.softmax)(kt.scan(step, x[0], x)[0]) ** 2

    builds = [
        recomputed,
        lambda x: kt.while_loop(lambda p: p.sum() < 50, lambda p: p * x * x + p, x * x),
        lambda x: kt.vmap(lambda row: kt.cond(row[0] > 0, kt.exp, kt.sin, row))(x),
        lambda x: kt.fixed_point(lambda y: kt.cos(y) / 4 + x, x),
        lambda x: kt.find_root(lambda y: y**3 + y - x, x),
        lambda x: kt.odeint(lambda y, t: -y * x, x, np.array([0, 0.1])),
    ]
    with on_the_host() as found:
        check_together(list(map(with_slope, builds)), [[randn(2, 3)]] * len(builds), tolerance=1e-8)
    assert found == set()
    compile_all()


def test_the_rarer_distributions(gpu):
    def draws(device):
        stream = kt.RandomStream(1)
        with kt.config.change(device=device):
            drawn = [stream.binomial((9,), 30, 0.4), stream.permutation(9)]
            return kt.function([], drawn)()

    with on_the_host() as found:
        np.testing.assert_array_equal(draws("cuda"), draws("cpu"))
    assert found == {"binomial_count"}
