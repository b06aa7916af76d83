"""Each kind of op gives what PyTensor's own Python code gives, with its gradient."""

import copy
import pickle
from itertools import cycle

import numpy as np
import pytensor
import pytensor.scalar as ps
import pytensor.tensor as pt
import pytest
import scipy.sparse
from pytensor import sparse
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.mode import Mode
from pytensor.conditional.op import ifelse
from pytensor.graph.replace import vectorize_graph
from pytensor.raise_op import CheckAndRaise
from pytensor.scalar.loop import ScalarLoop
from pytensor.scan.utils import until
from pytensor.tensor.elemwise import Elemwise

import kroton.pytensor
from pytensor_support import ORACLE, host_steps

RNG = np.random.default_rng(0)
MATRIX, VECTOR = RNG.uniform(0.1, 0.9, (4, 4)), RNG.uniform(0.1, 0.9, 4)
SPARSE = scipy.sparse.csr_matrix(np.triu(MATRIX))
UNARY = """abs sign ceil floor trunc round neg reciprocal log log2 log10 log1p exp exp2 expm1 sqr
sqrt cos arccos sin arcsin tan arctan cosh sinh arcsinh tanh arctanh erf erfc erfcx erfinv erfcinv
gamma gammaln psi sigmoid softplus"""
BINARY = "lt gt le ge eq neq maximum minimum sub true_div floor_div mod pow arctan2 logaddexp"


def scan(step, **arguments):
    results = pytensor.scan(step, return_updates=False, **arguments)
    return results if isinstance(results, list) else [results]


def definite(a):
    return a @ a.T + pt.eye(4)


def halved_until_small(a, v):
    x, limit = ps.float64("x"), ps.float64("limit")
    loop = ScalarLoop([x], [x / 2], [limit], until=x / 2 < limit)
    return [pytensor.gradient.zero_grad(y * 1.0) for y in Elemwise(loop)(3, a * 2, v)]


def with_taps(a, v):
    def step(row, later, oldest, newest):
        return pt.tanh(row * oldest + later * newest) * v, row.sum()

    taps = [{"initial": a[:3], "taps": [-3, -1]}, None]
    return scan(step, sequences={"input": a, "taps": [0, 1]}, outputs_info=taps)


def solves(a, v):
    upper = pt.linalg.cholesky(definite(a), lower=False)
    return [
        *(pt.linalg.solve(definite(a), v, assume_a=kind) for kind in ("gen", "pos", "sym")),
        pt.linalg.cho_solve((upper, False), a),
        pt.linalg.solve_triangular(a, a.T, lower=True, unit_diagonal=True),
        pt.linalg.solve_triangular(upper, a, b_ndim=1),
    ]


CASES = {
    "unary": lambda a, v: [getattr(pt, name)(x) for name, x in zip(UNARY.split(), cycle([a, v]))],
    "binary": lambda a, v: [getattr(pt, name)(a, v) for name in BINARY.split()],
    "special": lambda a, v: [pt.log1mexp(-a), pt.j0(v), pt.i0(v), pt.gammainc(2.5, v)],
    "choices": lambda a, v: [pt.switch(a > v, a, 1), pt.clip(a, 0.3, v), (a > v) & ~(a > 0.5)],
    "reductions": lambda a, v: [a.sum(0), a.prod(1), a.max(), a.min(0), a.argmax(1), (a > v).sum()],
    "softmax": lambda a, v: [
        pt.special.softmax(a, 1),
        pt.logsumexp(a, 0),
        a.cumsum(1),
        v.cumprod(),
    ],
    "shapes": lambda a, v: [a.reshape((2, -1)).T, pt.tile(v, (2, 2)), pt.stack([v, a[0]]), a.shape],
    "pieces": lambda a, v: [*pt.split(a, [1, 3], n_splits=2, axis=1), pt.diag(v), pt.tril(a)],
    "sorting": lambda a, v: [pt.sort(a, 0), pt.argsort(v), pt.searchsorted(pt.sort(v), a)],
    "reads": lambda a, v: [a[1:, ::-2], a[[0, 2, 0], 1:], a[[1, 2], [3, -1]], a[a > 0.5], a[-1]],
    "writes": lambda a, v: [a[1:, 0].set(v[1:]), a[[0, 2, 0]].inc(v), a[a > 0.5].set(2.0)],
    "products": lambda a, v: [a @ v, v @ v, a[:, None] @ a, pt.einsum("ij,j,ik->k", a, v, a)],
    "solves": solves,
    "factors": lambda a, v: [
        pt.linalg.inv(a),
        pt.linalg.det(a),
        pt.linalg.eigh(definite(a))[0],
        pt.linalg.block_diag(a, a[:2, 1:]),
    ],
    "batches": lambda a, v: [
        pt.linalg.cholesky(definite(a) * v[:, None, None]),
        vectorize_graph(v[v.argmax()].inc(v[0]), {v: a}),
    ],
    "taps": with_taps,
    "while": lambda a, v: scan(
        lambda x: (x * v, until(x.sum() < 0.5)), outputs_info=a[0], n_steps=50
    ),
    "nested loops": lambda a, v: scan(
        lambda row: scan(lambda x, s: s * x + 1, sequences=row, outputs_info=v)[0][-1], sequences=a
    ),
    "truncated gradient": lambda a, v: scan(
        lambda row, x: pt.sin(x * row), sequences=a, outputs_info=v, truncate_gradient=2
    ),
    "scalar loop": halved_until_small,
    "call": lambda a, v: [OpFromGraph([v], [pt.exp(v) * 2])(a[0])],
    "branch": lambda a, v: [ifelse(v.sum() > 0, a[:2] * v, a[[3, 0]])],
}


def compared(build, gradient=True):
    a, v = pt.matrix("a"), pt.vector("v")
    outputs = build(a, v)
    if gradient:
        cost = pt.add(*(pt.sin(y).sum() for y in outputs if y.dtype == "float64"))
        outputs += pt.grad(cost, [a, v], disconnected_inputs="ignore")
    ours, theirs = (
        pytensor.function([a, v], outputs, mode=mode, on_unused_input="ignore")
        for mode in ("KROTON", ORACLE)
    )
    for got, want in zip(ours(MATRIX, VECTOR), theirs(MATRIX, VECTOR), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-9, atol=1e-12, strict=True)
    return ours


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients_with_no_host_step(name):
    assert not host_steps(compared(CASES[name], gradient=name != "scalar loop"))


@pytest.mark.parametrize("name", ["constant", "variable", "sequence", "taps", "while"])
def test_a_loop_keeps_no_steps_if_only_the_last_is_read(name, capsys):
    def build(a, v):
        steps, two = v.argmax() + 5, {"initial": a[:2], "taps": [-2, -1]}
        step, arguments = {
            "constant": (pt.sin, {"outputs_info": v, "n_steps": 9}),
            "variable": (pt.sin, {"outputs_info": v, "n_steps": steps}),
            "sequence": (pt.arctan2, {"outputs_info": v, "sequences": a}),
            "taps": (pt.arctan2, {"outputs_info": two, "n_steps": steps}),
            "while": (lambda x: (x / 2, until(x[0] < 0.1)), {"outputs_info": v, "n_steps": 9}),
        }[name]
        return [scan(step, **arguments)[0][-1]]

    compared(build, gradient=False).vm.function.explain(MATRIX, VECTOR)
    graph = capsys.readouterr().out.partition("\nPlan")[0]
    assert "last(" in graph
    assert "stack(" not in graph and "SliceUpdate" not in graph


def test_a_branch_that_is_not_taken_cannot_fail():
    v = pt.vector("v")
    f = pytensor.function([v], ifelse(v.size > 7, v[7], v[0]), mode="KROTON")
    assert f(VECTOR) == VECTOR[0]


def test_a_scalar_can_be_summed_along_its_last_axis():
    x = pt.scalar("x")
    assert x.sum(axis=-1).eval({x: 2.0}, mode="KROTON") == 2


def test_a_sparse_product():
    fixed = sparse.as_sparse_variable(SPARSE)
    assert not host_steps(compared(lambda a, v: [sparse.dot(fixed, a), sparse.dot(fixed, v)]))


def test_any_other_op_runs_its_perform_and_the_profiler_names_it():
    assert host_steps(compared(lambda a, v: [pt.owens_t(a, v)])) == ["Owens_t"]
    v = pt.vector("v")
    f = pytensor.function([v], pt.owens_t(v, 2.0), mode="KROTON", profile=True)
    f(VECTOR)
    assert "Owens_t" in str(f.vm.function.profile)


def test_draws_are_those_of_pytensor_also_in_a_loop():
    def draws(mode):
        rng = pytensor.shared(np.random.default_rng(3))

        def step(x, rng):
            advanced, y = pt.random.normal(x, rng=rng).owner.outputs
            return y, advanced

        walk, last = scan(step, outputs_info=[pt.zeros(2), rng], n_steps=3)
        f = pytensor.function([], walk, updates={rng: last}, mode=mode)
        return [f(), f()]

    np.testing.assert_array_equal(draws("KROTON"), draws(ORACLE))


def test_a_failed_check_raises_its_own_class_and_updates_nothing():
    x, total = pt.scalar("x"), pytensor.shared(0.0)
    checked = CheckAndRaise(ZeroDivisionError, "x is {zero}")(x, x > 0)
    f = pytensor.function([x], [], updates={total: total + checked}, mode="KROTON")
    f(2.0)
    with pytest.raises(ZeroDivisionError, match=r"x is \{zero\}$"):
        f(0.0)
    assert total.get_value() == 2


def test_a_matrix_that_cannot_be_factored_gives_nan():
    a = pt.matrix("a")
    outputs = [pt.linalg.cholesky(a), pt.linalg.solve(a, a)]
    assert np.isnan(pytensor.function([a], outputs, mode="KROTON")(-np.ones((2, 2)))).all()


@pytest.mark.parametrize("mode", [kroton.pytensor.KROTON, Mode("kroton", "fast_run")])
def test_functions_copy_and_pickle(mode):
    v = pt.vector("v")
    [powers] = scan(lambda x: x * v, outputs_info=v, n_steps=5)
    f = pytensor.function([v], powers[-1], mode=mode)
    for g in (f, copy.copy(f), pickle.loads(pickle.dumps(f))):
        np.testing.assert_allclose(g(VECTOR), VECTOR**6)


def test_a_stacked_size_that_is_not_picked_is_not_checked():
    n = pt.lscalar("n")
    sizes = pt.stack([n + 1, CheckAndRaise(ValueError, "unused")(n, n < 0)])
    assert pytensor.function([n], sizes[0], mode="KROTON")(3) == 4
