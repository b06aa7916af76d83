"""The generated factorisations and the calls of LAPACK, at the sizes where their paths change."""

import contextlib

import numpy as np
import pytest
import scipy.linalg

import kroton as kt
from kroton import linalg
from kroton.core.trees import flatten
from kroton.errors import LinAlgError
from support import assert_same, compile_for, evaluate, python, randn, variables_like

ORDERS = [130, 97, 50, 33, 32, 17, 16, 9]
MACHINES = [("float64", "avx512", 2), ("float32", "avx2", 3), ("float64", "neon", 1)]


def definite(*shape, dtype="float64"):
    x = randn(*shape) / np.sqrt(shape[-1])
    return (x @ x.mT + np.eye(shape[-1])).astype(dtype)


def shuffled(*shape, dtype="float64"):
    """Well conditioned, but not without row exchanges."""
    return definite(*shape, dtype=dtype)[..., np.random.default_rng(0).permutation(shape[-1]), :]


def with_junk_above(a):
    return np.where(np.tri(a.shape[-1], dtype=bool), a, np.nan)


def close(got, want):
    for found, expected in zip(got, want, strict=True):
        scale = np.abs(expected).max(initial=1e-30)
        assert_same(found / scale, expected / scale, 1e-4 if found.dtype == "float32" else 1e-11)


@pytest.fixture
def plan_of(capsys):
    def explained(f, *arguments):
        f.explain(*arguments)
        return capsys.readouterr().out.partition("\nBuffers\n")[0]

    return explained


def solvers(spd, a, b):
    factor, x = linalg.cholesky(spd), linalg.solve(a, b)
    both = linalg.cho_solve(factor, b)
    sign, logarithm = linalg.slogdet(a)
    cost = (x * b).sum() + (both * both).sum() + logarithm.sum()
    return [factor, x, both, sign, logarithm, linalg.inv(a), *kt.grad(cost, [spd, a, b])]


def assert_solvers_agree(build, calls):
    native, reference = (compile_for(build, calls[0], name) for name in ("cpu", "reference"))
    for arrays in calls:
        close(native(*arrays), reference(*arrays))


def system(batch, order, columns, dtype):
    square = (*batch, order, order)
    spd, a = with_junk_above(definite(*square, dtype=dtype)), shuffled(*square, dtype=dtype)
    return spd, a, randn(*batch, order, columns, dtype=dtype)


@pytest.mark.parametrize("dtype, vectors, threads", MACHINES)
def test_routines_match_lapack(dtype, vectors, threads):
    sizes = zip(ORDERS, [150, 9, 70, 33, 10, 16, 100, 11], strict=True)
    with kt.config.change(vectors=vectors, num_threads=threads):
        assert_solvers_agree(solvers, [system((), *pair, dtype) for pair in sizes])


@pytest.mark.parametrize("batch, order, columns", [((), 70, 1), ((), 40, 2), ((3, 5), 35, 9)])
def test_routines_for_vectors_and_batches(batch, order, columns):
    assert_solvers_agree(solvers, [system(batch, order, columns, "float64")])


@pytest.mark.parametrize("batch, order, columns", [((), 5, 7), ((19,), 3, 2), ((2, 9), 2, 5)])
def test_unrolled_solvers_match_lapack(batch, order, columns):
    def build(spd, a, b):
        shapes = [(None,) * len(batch) + (order, n) for n in (order, order, columns)]
        return solvers(*map(kt.specify_shape, (spd, a, b), shapes))

    assert_solvers_agree(build, [system(batch, order, columns, "float32")])


@pytest.mark.parametrize("order, dtype", [(3, "float32"), (4, "float64"), (20, "float64")])
def test_gradient_of_a_determinant_at_every_rank(order, dtype):
    def build(a):
        determinant = linalg.det(a)
        return determinant, kt.grad(determinant.sum(), a)

    stack = np.stack([shuffled(order, order, dtype=dtype)] * 4)
    stack[1, :, 1] = stack[2, -1] = stack[3, :, :2] = 0
    assert_solvers_agree(build, [[stack]])


@pytest.mark.parametrize("order, bad", [(3, 1), (12, 0), (70, 45)])
def test_a_failed_factorisation_changes_nothing(order, bad):
    a, total = kt.matrix("a", dtype="float64"), kt.shared(np.zeros((order, order)))
    calls = kt.shared(0)
    matrix = np.eye(order)
    matrix[bad, bad] = 0
    for function, problem in (
        (linalg.cholesky, f"first {bad + 1} rows"),
        (linalg.inv, f"t {bad} is"),
    ):
        looped = kt.scan(lambda x, _, f=function: (f(x), None), a, kt.arange(3))[0]
        f = kt.function([a], [], updates={calls: calls + 1, total: total + looped})
        with pytest.raises(LinAlgError, match=problem):
            f(matrix)
        assert calls.get_value() == 0
        assert not total.get_value().any()


@pytest.mark.parametrize("dtype, vectors, threads", MACHINES[:2])
def test_orthogonal_factorisations(dtype, vectors, threads):
    def build(a):
        (q, r), (u, s, vh), whole = linalg.qr(a), linalg.svd(a, False), linalg.qr(a, "complete")
        values, basis = linalg.eigh(kt.tril(a @ a.mT))
        only_values = linalg.svdvals(a), linalg.eigvalsh(a @ a.mT, "U")
        rebuilt = u * s[..., None, :] @ vh, basis * values[..., None, :] @ basis.mT
        return [q, r, *whole, *only_values, *rebuilt]

    with kt.config.change(vectors=vectors, num_threads=threads):
        shapes = [(1, 170, 70), (2, 37, 90), (3, 33, 33), (2, 9, 12)]
        assert_solvers_agree(build, [[randn(*shape, dtype=dtype)] for shape in shapes])


def test_qr_of_columns_that_need_no_reflection():
    a = np.triu(randn(60, 50))
    a[:, 7] = 0
    close(evaluate(lambda x: list(linalg.qr(x)), [a]), scipy.linalg.qr(a, mode="economic"))


def test_a_backward_loop_reads_the_factors(plan_of):
    a, ys = kt.shared(definite(12, 12)), kt.matrix("ys", dtype="float64")

    def step(spread, y):
        spread = spread + kt.outer(y, y)
        return spread, linalg.cholesky(spread).sum() + linalg.solve(spread, y) @ y

    cost = kt.scan(step, a, ys)[1].sum()
    plan = plan_of(kt.function([ys], kt.grad(cost, a)), randn(5, 12))
    forwards, backwards = plan.split("steps, backwards")
    assert "host" not in plan
    assert all(name in forwards and name not in backwards for name in ("CholeskyFactor", "LUF"))


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_entries_near_the_ends_of_the_range(scale):
    def build(a):
        (values, basis), (q, r) = linalg.eigh(a), linalg.qr(a)
        rebuilt = basis * values @ basis.T, q @ r
        return [*rebuilt, linalg.svdvals(a), linalg.cholesky(a), linalg.inv(a), *linalg.slogdet(a)]

    for order in (5, 40):
        assert_solvers_agree(build, [[definite(order, order, dtype="float32") * scale]])


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("name", ["eigh", "qr", "svd", "cholesky", "inv", "det"])
def test_what_is_not_finite_shows_or_raises(name, bad):
    compiled = compile_for(lambda a: flatten(getattr(linalg, name)(a))[0], [np.eye(40)])
    for order in (4, 40):
        with contextlib.suppress(LinAlgError):
            results = compiled(np.full((order, order), bad))
            assert not all(np.isfinite(x).all() for x in results)


def test_a_filter_for_each_example_is_one_kernel(plan_of):
    def build(noises, ys):
        def deviance(noise, y):
            def step(spread, row):
                factor = linalg.cholesky(spread + noise)
                gain = linalg.solve(spread + noise, spread)
                surprise = linalg.solve_triangular(factor, row, lower=True)
                return spread - spread @ gain + noise, surprise @ surprise

            return kt.scan(step, noise, y)[1].sum()

        total = kt.vmap(deviance)(noises, ys)
        return [total, kt.grad(total.sum(), noises)]

    arrays = [definite(37, 3, 3), randn(37, 6, 3)]
    assert_solvers_agree(build, [arrays])
    inputs = variables_like(arrays)
    assert plan_of(kt.function(inputs, build(*inputs)), *arrays).count("for each step of") == 2


def test_scipy_is_imported_for_lapack_alone_and_keeps_its_threads(tmp_path):
    script = """
        import ctypes, sys
        import numpy as np, kroton as kt
        a, given = kt.matrix(dtype="float64"), np.eye(50) + 1
        kt.function([a], [kt.linalg.cholesky(a), kt.linalg.inv(a)])(given)
        assert "scipy" not in sys.modules
        from kroton.targets.cpu.linalg import lapack, spectral
        getter, spectral._LARGEST_ALONE = lapack._GET_THREADS, 40
        threads = ctypes.CFUNCTYPE(ctypes.c_int)(getter.address()) if getter.address() else int
        before, f = threads(), kt.function([a], kt.linalg.eigh(a))
        for order in (20, 50):
            values, basis = f(given[:order, :order])
            assert np.allclose(basis * values @ basis.T, given[:order, :order])
            assert threads() == before
    """
    found = python(script, OPENBLAS_NUM_THREADS=2, KROTON_NUM_THREADS=2, KROTON_CACHE_DIR=tmp_path)
    assert found.returncode == 0, found.stderr
