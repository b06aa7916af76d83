"""Products that take another way than the general routine: narrow, symmetric and triangular."""

import itertools

import numpy as np
import pytest

import kroton as kt
from support import assert_same, compile_for, evaluate, randn, variables_like, whole

MACHINES = [("float32", "avx512", 2), ("float64", "avx2", 3)]


def explanation(build, arrays, capsys):
    inputs = variables_like(arrays)
    kt.function(inputs, build(*inputs)).explain(*arrays)
    return capsys.readouterr().out


@pytest.mark.parametrize("dtype, vectors, threads", [*MACHINES[:1], ("float32", "avx2", 3)])
def test_narrow_products(dtype, vectors, threads):
    sides = [(203, 67, 3), (37, 4500, 4), (64, 96, 11), (9, 300, 2), (16, 5000, 16), (5, 700, 7)]
    with kt.config.change(vectors=vectors, num_threads=threads):
        for rows, depth, columns in sides:
            a, b = whole(rows, depth, dtype=dtype), whole(depth, columns, dtype=dtype)
            got = evaluate(lambda x, y, z: [x @ y, y.T @ y, x @ z.T], [a, b, b.T.copy()])
            assert_same(got, [a @ b, b.T @ b, a @ b], 0)


@pytest.mark.parametrize("depth, columns", [(3, 3), (12, 2), (2, 16)])
def test_many_rows_times_a_tiny_matrix(depth, columns):
    a, b = whole(1237, depth), whole(depth, columns)
    got = evaluate(lambda x, flipped: [x @ b, flipped.T @ b], [a, a.T.copy()])
    assert_same(got, [a @ b] * 2, 0)


@pytest.mark.parametrize("rows, depth", [(16, 16), (16, 11)])
def test_a_stack_of_matrices_times_vectors(rows, depth):
    a, x = whole(37, rows, depth), whole(37, depth)
    got = evaluate(lambda a, x: kt.einsum("bij,bj->bi", a, x), [a, x])
    assert_same(got, np.einsum("bij,bj->bi", a, x), 0)


def structured(m, a, b):
    lower, upper = m.tril(a), m.triu(a, 1)
    triangular = [lower @ b, upper @ b, b.mT @ lower, b.mT @ upper, lower.mT @ b, lower @ upper]
    return [*triangular, b @ b.mT, a.mT @ a, lower @ lower.mT, upper @ upper.mT, m.tril(a, 1) @ b]


@pytest.mark.parametrize("dtype, vectors, threads", MACHINES)
def test_symmetric_and_triangular_products(dtype, vectors, threads):
    calls = [
        [whole(n, n, dtype=dtype), whole(n, m, dtype=dtype)] for n, m in [(533, 201), (192, 259)]
    ]
    with kt.config.change(vectors=vectors, num_threads=threads):
        compiled = compile_for(lambda a, b: structured(kt, a, b), calls[0])
        for arrays in calls:
            assert_same(compiled(*arrays), structured(np, *arrays), 0)


def test_structure_is_found_only_where_it_holds(capsys):
    a = whole(200, 200)
    plan = explanation(lambda a, b: structured(kt, a, b), [a, a], capsys)
    counts = [
        plan.count(f": {kind}  ") for kind in ("triangular product", "symmetric product", "matmul")
    ]
    assert counts == [6, 4, 1]


def test_stacks_and_oblong_triangles():
    def build(m, a, b):
        return [m.tril(a) @ b, m.triu(a) @ b, a @ m.tril(b), a @ m.triu(b), a @ a.mT]

    arrays = [whole(2, 200, 470), whole(2, 470, 210)]
    assert_same(evaluate(lambda a, b: build(kt, a, b), arrays), build(np, *arrays), 0)


def test_a_gram_matrix_is_exactly_symmetric_and_a_factor_is_a_triangle(capsys):
    def build(x):
        factor = kt.linalg.cholesky(x.T @ x)
        return x.T @ x, factor @ factor.T

    x = randn(400, 270)
    gram, rebuilt = evaluate(build, [x])
    assert_same([gram, rebuilt], [gram.T, rebuilt.T], 0)
    assert_same([gram, rebuilt], [x.T @ x] * 2)
    assert "matmul" not in explanation(build, [x], capsys)


@pytest.mark.parametrize("sizes", [(300, 300, 300, 2), (2, 300, 300, 300), (300, 300, 2, 300)])
def test_einsum_and_its_gradient_take_the_cheapest_order(sizes):
    arrays = [randn(*shape) for shape in itertools.pairwise(sizes)]
    xs = variables_like(arrays)
    y = kt.einsum("ij,jk,kl->il", *xs)
    f = kt.function(xs, [y, *kt.grad((y * y).sum(), xs)], profile=True)
    f(*arrays)
    flops = [kernel.flops for kernel in f.profile.kernels if kernel.name == "matmul"]
    assert flops == [2 * 300 * 300 * 2] * 6
