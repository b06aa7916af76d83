"""`vmap` of the rows of the op tables. All run on the reference, and a seeded few natively."""

import zlib
from functools import partial

import numpy as np
import pytest

import kroton as kt
from kroton.errors import UnsupportedError
from op_tables import (
    array_api_table,
    attention_table,
    competition_table,
    complex_linalg_table,
    elementwise_table,
    factorizations_table,
    fft_table,
    indexing_table,
    losses_table,
    network_ops_table,
    products_table,
    reductions_table,
    shapes_table,
    sparse_table,
)
from support import randn
from vmap_support import check_against_loop, mixes, operations

TABLES = {
    elementwise_table: (2, 3),
    reductions_table: (3, 2, 4),
    shapes_table: (3, 2, 4),
    competition_table: (2, 4),
    array_api_table: (2, 2, 3),
    losses_table: (4, 5),
    attention_table: (2, 3, 4),
}
EXAMPLES = 3


def batches_of(*shapes):
    return [randn(EXAMPLES, *shape, seed=seed) for seed, shape in enumerate(shapes)]


def check(name, build, batches, gradients=True):
    is_native = zlib.crc32(name.encode()) % 20 == 0
    for axes in mixes(len(batches)):
        check_against_loop(build, batches, axes, "reference", gradients)
    if is_native:
        check_against_loop(build, batches, None, "cpu", gradients)
    used = operations(kt.vmap(build), batches)
    assert "Scan" not in used


@pytest.mark.parametrize(
    ("case", "shape"),
    [pytest.param(case, s, id=case.name) for table, s in TABLES.items() for case in table.CASES],
)
def test_cases(case, shape):
    rng = np.random.default_rng(zlib.crc32(case.name.encode()))
    batches = [
        np.stack([make(rng, shape, "float64") for _ in range(EXAMPLES)]) for make in case.arguments
    ]
    if case.name.startswith("unique"):
        with pytest.raises(UnsupportedError, match="shape depends on the values"):
            kt.vmap(case.op)(*batches)
    else:
        check(case.name, case.op, batches, case.differentiable)


@pytest.mark.parametrize(("op", "_", "axes"), products_table.PRODUCTS, ids=products_table.IDS)
def test_products_of_any_rank(op, _, axes):
    shapes = [x.shape for x in products_table.operands(axes, (2, 3, 4, 2, 5))]
    check(axes, op, batches_of(*shapes))


@pytest.mark.parametrize("number", range(len(indexing_table.INDICES)))
def test_subscripts(number):
    index = indexing_table.INDICES[number]

    def build(x, y):
        return x[index], kt.inc_subtensor(x[index], y), kt.set_subtensor(x[index], y)

    check(f"index {number}", build, batches_of((3, 4, 5), randn(3, 4, 5)[index].shape))


@pytest.mark.parametrize(("images", "filters", "options"), network_ops_table.CONVOLUTIONS, ids=str)
def test_convolutions(images, filters, options):
    check(str(options), partial(kt.conv, **options), batches_of(images, filters))


@pytest.mark.parametrize("options", network_ops_table.POOLS, ids=str)
@pytest.mark.parametrize(("mode", "extra"), network_ops_table.MODES, ids=str)
def test_pools(mode, extra, options):
    build = partial(getattr(kt, f"{mode}_pool"), **options, **extra)
    check(f"{mode} {options}", build, batches_of((2, 2, 5, 7)))


@pytest.mark.parametrize(("name", "options"), fft_table.CALLS, ids=str)
def test_transforms(name, options):
    check(name, fft_table.on_parts(kt.fft, name, options), batches_of((2, 3, 4), (2, 3, 4)))


@pytest.mark.parametrize("name", factorizations_table.CASES)
def test_real_factorizations(name):
    shape = factorizations_table.shapes_for(name)[0]
    check(name, partial(factorizations_table.CASES[name], kt.linalg), batches_of(shape))


@pytest.mark.parametrize(("expression", "shape"), complex_linalg_table.CASES)
def test_complex_matrices(expression, shape):
    real, imaginary = complex_linalg_table.parts((EXAMPLES, *shape))
    check_against_loop(partial(expression, kt.linalg), [real + 1j * imaginary], None, "reference")


@pytest.mark.parametrize("name", sparse_table.CASES)
def test_sparse_matrices(name):
    batches = batches_of(sparse_table.ROWS.shape, sparse_table.D.shape)
    check_against_loop(sparse_table.from_values(name, "csr"), batches, None, "reference")


def definite(a):
    return a @ a.T + kt.eye(3, dtype="float64")


LINALG = {
    "cholesky": lambda a, b: kt.linalg.cholesky(definite(a)) @ b,
    "solve": kt.linalg.solve,
    "solve_vector": lambda a, b: kt.linalg.solve(a, b[:, 0]),
    "solve_stack": lambda a, b: kt.linalg.solve(kt.stack([a, a.T]), b),
    "solve_triangular": kt.linalg.solve_triangular,
    "inv": lambda a, b: kt.linalg.inv(a) @ b,
    "det": lambda a, b: kt.linalg.det(a) * b,
    "slogdet": lambda a, b: kt.linalg.slogdet(a)[1] * b,
    "eigh": lambda a, b: [*(x**2 for x in kt.linalg.eigh(definite(a))), b],
    "eig": lambda a, b: abs(kt.linalg.eig(a)[0]).sum() * b,
    "svd": lambda a, b: [x**2 for x in kt.linalg.svd(a @ b, full_matrices=False)],
    "qr": lambda a, b: list(kt.linalg.qr(a @ b)),
    "pinv": lambda a, b: kt.linalg.pinv(b) @ a,
    "expm": lambda a, b: kt.linalg.expm(a) @ b,
}


@pytest.mark.parametrize("name", LINALG)
def test_linear_algebra(name):
    check(name, LINALG[name], batches_of((3, 3), (3, 2)))


NETWORK = {
    "layer_norm": lambda x, v: kt.layer_norm(x, v, v * v),
    "mapped_epsilon": lambda x, v: kt.layer_norm(x, v, v, epsilon=kt.exp(v[0])),
    "batch_norm": lambda x, v: kt.batch_norm(x, v, -v)[0],
    "cross_entropy": lambda x, v: kt.cross_entropy(x * v, kt.argmax(x, 1)),
    "take_along_axis": lambda x, v: kt.take_along_axis(x, kt.argsort(x * v), 1),
    "markers": lambda x, v: kt.grad_scale(x, 3) * v + kt.zero_grad(x) * kt.disconnected_grad(v),
}


@pytest.mark.parametrize("name", NETWORK)
def test_other_primitives(name):
    check(name, NETWORK[name], batches_of((2, 3), (3,)))
