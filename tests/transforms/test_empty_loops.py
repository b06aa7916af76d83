"""A loop that takes no step raises nothing from its body."""

from types import SimpleNamespace

import numpy as np
import pytest

import kroton as kt
from kroton.core.traversal import ancestors
from kroton.errors import KrotonError, ShapeError
from kroton.ops.branch import IfElse
from kroton.transforms.autodiff.rows import as_rows
from support import assert_same, compile_for, evaluate, randn


@kt.as_op([kt.TensorType("float64", (None,))], [kt.TensorType("float64", (None,))])
def of_three(x):
    if len(x) != 3:
        raise ShapeError("not three")
    return x


def inner_loop(c, v):
    return kt.scan(lambda d, _: (d * c[v.i], None), c, length=2)[0]


def through_a_call(c, v):
    table, i = v.table.type(), v.i.type()
    return kt.OpFromGraph([c, table, i], [c * table[i]])(c, v.table, v.i)


WEIGHTS = np.arange(1.0, 7).reshape(3, 2)
STEPS = {
    "position": lambda c, v: c * v.table[v.i],
    "fixed_position": lambda c, v: c * v.table[2],
    "positions": lambda c, v: c * v.table[v.ids],
    "position_in_the_carry": lambda c, v: c * c[v.i],
    "positions_in_the_carry": lambda c, v: c * c[v.ids],
    "write": lambda c, v: kt.set_subtensor(c[v.i], v.table.sum()),
    "scatter": lambda c, v: kt.inc_subtensor(c[v.ids], c),
    "embedding": lambda c, v: c * kt.embedding(v.weights, v.ids).sum(0),
    "shared_table": lambda c, v: c * v.weights[v.ids, v.ids],
    "one_hot": lambda c, v: c * kt.one_hot(v.i, 2),
    "label": lambda c, v: c * kt.cross_entropy(c[None], v.i[None]),
    "requirement": lambda c, v: kt.require(c, v.i < 2),
    "sizes": lambda c, v: c * (v.table + kt.ones(3)).sum(),
    "reshape": lambda c, v: c * v.table.reshape(3, 1)[1:, 0],
    "empty_maximum": lambda c, v: c * v.table.max(),
    "factorisation": lambda c, v: c @ kt.linalg.cholesky(kt.eye(2) * v.table.sum()),
    "own_operation": lambda c, v: c * of_three(kt.disconnected_grad(v.table))[:2],
    "branch": lambda c, v: kt.ifelse(v.i > 0, c * v.table[v.i], c),
    "inner_loop": inner_loop,
    "invariant_loop": lambda c, v: c * kt.scan(lambda _, i: (None, v.table[i]), None, v.ids)[1],
    "call": through_a_call,
}
VALID = [np.array([1.0, 2, 3]), np.array(1), np.array([1, 0])]
INVALID = [np.zeros(0), np.array(7), np.array([7, 0])]
INIT = np.array([0.5, 2])


def outer_variables(table, i, ids):
    return SimpleNamespace(table=table, i=i, ids=ids, weights=kt.shared(WEIGHTS))


def slopes(results, *wrt):
    return kt.grad(sum(y.sum() for y in results), wrt, disconnected_inputs="ignore")


@pytest.mark.parametrize("step", STEPS.values(), ids=STEPS)
def test_scans_and_their_gradients(step, backend):
    def build(xs, init, *outer):
        v = outer_variables(*outer)
        results = kt.scan(lambda c, x: (step(c, v) + x, c), init, xs)
        return [*results, *slopes(results, init, v.table, v.weights)]

    def unrolled(xs, init, *outer):
        v = outer_variables(*outer)
        middle = step(init, v) + xs[0]
        results = step(middle, v) + xs[1], kt.stack([init, middle])
        return [*results, *slopes(results, init, v.table, v.weights)]

    arrays = [randn(2, 2), INIT, *VALID]
    f = compile_for(build, arrays)
    untouched = [INIT, np.zeros((0, 2)), np.ones(2), np.zeros(0), 0 * WEIGHTS]
    assert_same(f(randn(0, 2), INIT, *INVALID), untouched)
    assert_same(f(*arrays), evaluate(unrolled, arrays, "reference"))
    with pytest.raises(KrotonError):
        f(randn(2, 2), INIT, *INVALID)


def test_a_loop_that_never_runs_does_not_raise(backend):
    table, i = kt.vector("table"), kt.scalar("i", dtype="int64")
    total = kt.while_loop(
        lambda c: (i < table.shape[0]) & (c < 5), lambda c: c + table[i], kt.constant(0.0)
    )
    assert total.eval({table: [1.0], i: 3}) == 0
    assert total.eval({table: [1.0, 2.0], i: 1}) == 6


@pytest.mark.parametrize("options", [{}, {"reverse": True}, {"until": lambda c: c > 99}])
def test_the_first_row_of_no_rows_to_any_order(options, backend):
    def build(xs):
        last, ys = kt.scan(lambda c, x: (c * x * xs[0], c * xs), 1, xs, **options)
        slope = kt.grad(last + ys.sum(), xs)
        return [last, ys, slope, kt.grad(slope.sum(), xs), kt.Rop(ys, xs, xs)]

    f = compile_for(build, [randn(0)])
    assert_same(f(randn(0)), [1.0, randn(0, 0), randn(0), randn(0), randn(0, 0)])
    assert_same(f(np.array([3.0])), [9.0, [[3.0]], [7.0], [2.0], [[3.0]]])


@pytest.mark.parametrize("counts", [(0, 0), (0, 2), (2, 0)])
def test_nested_loops(counts, backend):
    def build(table, outer, inner):
        def step(c, _):
            return kt.scan(lambda d, _: (d * table[5], d * table), c, length=inner)

        last, ys = kt.scan(step, table.sum(), length=outer)
        return [last, ys, kt.grad(last + ys.sum(), table)]

    found = evaluate(build, [INIT, *map(np.array, counts)])
    assert_same(found, [2.5, np.zeros((*counts, 2)), np.ones(2)])


def test_a_fixed_length_of_zero(backend):
    def build(table):
        return kt.scan(lambda c, _: (c + table[9], table[table > 1][9] * table), 0, length=0)

    assert_same(evaluate(build, [INIT]), [0.0, np.zeros((0, 2))])


def test_examples_that_take_no_step(backend):
    def build(table, ids):
        def total(i):
            return kt.while_loop(lambda c: (i < 2) & (c < 3), lambda c: c + table[i], 0)

        totals = kt.vmap(total)(ids)
        return [totals, kt.grad(totals.sum(), table)]

    f = compile_for(build, [INIT, np.array([0])])
    assert_same(f(INIT, [9, 1, 0]), [np.array([0.0, 4, 3]), np.array([6.0, 2])])
    assert_same(f(INIT, [9, 8]), [np.zeros(2), np.zeros(2)])


def test_a_batch_of_empty_sequences(backend):
    def build(batch):
        return kt.vmap(lambda xs: kt.scan(lambda c, x: (c + x, x - xs[0]), 0, xs))(batch)

    f = compile_for(build, [randn(2, 0)])
    assert_same(f(randn(2, 0)), [np.zeros(2), randn(2, 0)])
    assert_same(f([[1, 3], [2, 7]]), [np.array([4.0, 9]), np.array([[0.0, 2], [0, 5]])])


def test_the_lengths_are_still_checked(backend):
    def build(xs, ys, n):
        return kt.scan(lambda c, _: (c + xs[0], None), 0, (xs, ys), length=n)[0]

    f = compile_for(build, [INIT, INIT, np.array(0)])
    for ys, n in [(INIT, 0), (randn(0), -1)]:
        with pytest.raises(ShapeError):
            f(randn(0), ys, n)


def test_an_ordinary_step_gets_no_branch_and_keeps_sparse_gradients():
    xs, ids, mask = kt.tensor3("xs"), kt.vector("ids", dtype="int64"), kt.matrix("mask")
    table, cell = kt.nn.Embedding(5, 4, rng=0), kt.nn.Linear(4, 4, rng=0)
    rng = kt.RandomStream(0)

    def step(h, x):
        kept = rng.uniform(h.shape) * (mask * (1 - mask)) + kt.zeros((2 * x.shape[0], 4))[::2]
        h = kt.tanh(cell(h) + x * x[0] + table(ids)) * kept
        return h, kt.take_along_axis(h, h.argmax(1, keepdims=True), 1).reshape(x.shape[0], -1)

    last, ys = kt.scan(step, xs[0], xs)
    assert not any(isinstance(x.producer, IfElse) for x in ancestors([last, ys]))
    assert as_rows(kt.grad(last.sum(), table.weight)) is not None
