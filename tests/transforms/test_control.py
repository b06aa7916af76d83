"""What loops, branches and reusable graphs compute, and how they report mistakes."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kroton as kt
from kroton.errors import ArgumentError, GraphTypeError, MissingInputError, ShapeError
from kroton.random.host import NumPyStream
from support import assert_same, compile_for, evaluate, randn

STREAMS = [kt.RandomStream, NumPyStream]
VECTOR = kt.TensorType("float64", (None,))


@kt.as_op([VECTOR], [VECTOR])
def doubled(a):
    return 2 * a


def running(total, x):
    return total + x, total


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("n", [0, 1, 4])
def test_scan_over_trees(n, reverse, backend):
    def build(a, b, h):
        def step(carry, x):
            new = kt.tanh(carry["h"] * x[0] + x[2]["b"])
            return {"h": new, "none": None, "i": carry["i"] + 1}, [new[:2], None, carry["i"]]

        init = {"h": h, "none": None, "i": 0}
        last, ys = kt.scan(step, init, (a, None, {"b": b}), reverse=reverse)
        assert (last["none"], ys[1]) == (None, None)
        return [last["h"], last["i"], ys[0], ys[2]]

    a, b, first = randn(n, 3), randn(n), randn(3)
    h, rows, order = first, np.zeros((n, 2)), np.arange(n)[:: -1 if reverse else 1]
    for i in order:
        h = np.tanh(h * a[i] + b[i])
        rows[i] = h[:2]
    assert_same(evaluate(build, [a, b, first]), [h, n, rows, order])


@pytest.mark.parametrize(
    ("init", "dtype", "want"),
    [(0, "float32", "float32"), (0.1, "float64", "float64"), (1, "int8", "int64")],
)
def test_a_python_number_takes_the_dtype_of_the_step(init, dtype, want, backend):
    xs = np.arange(3, dtype=dtype)
    total = evaluate(lambda xs: kt.scan(running, init, xs)[0], [xs])
    assert_same(total, np.asarray(init + 3, want))


def test_a_counter_does_not_widen_floats():
    _, ys = kt.scan(lambda i, x: (i + 1, x * i), 0, kt.vector())
    assert ys.dtype == "float32"


def test_broadcast_patterns_of_carries_settle(backend):
    def build(xs):
        kept, _ = kt.scan(running, kt.zeros((1, 2), "float64"), xs)
        summed, _ = kt.scan(lambda h, x: (h.sum(0, keepdims=True) + 1, None), xs[0], xs)
        return [kept, summed]

    xs, f = randn(3, 1, 2), compile_for(build, [randn(3, 1, 2)])
    assert_same(f(xs), [xs.sum(0), xs[0] + 3])
    with pytest.raises(ShapeError, match="`carry`"):
        f(randn(3, 4, 2))


@pytest.mark.parametrize(("reverse", "want"), [(False, [0, 1, 3]), (True, [5, 0])])
def test_until_keeps_the_step_that_stops(reverse, want, backend):
    def build(xs):
        return kt.scan(running, 0, xs, reverse=reverse, until=lambda total: total > 5)[1]

    assert_array_equal(evaluate(build, [np.arange(1.0, 6)]), want)


def test_while_loop_tests_first(backend):
    def collatz(n):
        def step(state):
            n, count = state
            return kt.ifelse(n % 2, 3 * n + 1, n // 2), count + 1

        return kt.while_loop(lambda state: state[0] > 1, step, (n, 0))[1]

    f = compile_for(collatz, [np.int64(1)])
    assert [int(f(n)) for n in (1, 2, 6)] == [0, 1, 8]


def test_inner_shapes_may_change(backend):
    def build(x):
        return kt.scan(lambda _, i: (None, x[: i + 1].sum()), None, kt.arange(x.shape[0]))[1]

    assert_same(evaluate(build, [randn(4)]), randn(4).cumsum())


def test_rows_of_no_steps_have_a_shape_even_if_a_step_would_fail():
    def build(table, ids):
        def step(_, i):
            endless = kt.while_loop(lambda x: x < 1, lambda x: x * 2, i)
            return None, table[i + 7] * endless

        return kt.scan(step, None, ids)[1]

    assert evaluate(build, [randn(2, 3), np.zeros(0, int)], "reference").shape == (0, 3)


def test_outer_intermediates_can_be_replaced(backend):
    xs, w = kt.vector("xs"), kt.scalar("w")
    scale = kt.exp(w)
    total, _ = kt.scan(lambda total, x: (total + x * scale / xs.shape[0], None), 0, xs)
    assert total.dtype == "float32"
    assert kt.function([xs], total, givens={scale: 2.0})([1, 2]) == 3
    assert kt.clone(total, {scale: w}).eval({xs: [1, 2], w: 4}) == 6
    assert kt.grad(total, scale).eval({xs: [1, 2], w: 4}) == 1.5


def test_a_branch_in_a_loop_is_lazy(backend):
    def build(xs, table, k):
        return kt.scan(lambda _, x: (None, kt.ifelse(x > 0, x * table[k], x)), None, xs)[1]

    f = compile_for(build, [randn(2), randn(2), np.int64(0)])
    assert_array_equal(f([-1, -2], [3, 4], 9), [-1, -2])
    assert_array_equal(f([-1, 2], [3, 4], 1), [-1, 8])
    with pytest.raises(IndexError):
        f([-1, 2], [3, 4], 9)


@pytest.mark.parametrize("stream", STREAMS)
def test_draws_are_new_only_if_made_inside(stream, backend):
    rng = stream(0)
    outside = rng.uniform((2,))

    def outer(_, x):
        shared = rng.uniform((2,))
        _, inner = kt.scan(lambda _, x: (None, [rng.uniform((2,)), shared]), None, length=3)
        return None, [*inner, outside]

    f = kt.function([], kt.scan(outer, None, length=4)[1])
    counts = [len(np.unique(both)) for both in zip(f(), f(), strict=True)]
    assert counts == [2 * 4 * 3 * 2, 2 * 4 * 2, 2 * 2]


def test_a_loop_with_draws_can_be_cloned(backend):
    xs, others, rng = kt.vector(), kt.vector(), kt.RandomStream(0)
    _, noisy = kt.scan(lambda _, x: (None, x + rng.uniform(())), None, xs)
    assert_array_equal(np.floor(kt.clone(noisy, {xs: others}).eval({others: [1, 5]})), [1, 5])


def test_test_values_reach_into_a_step():
    seen = []
    with kt.config.change(test_values="raise"):
        xs = kt.vector()
        xs.tag.test_value = np.float32([1, 2, 3])
        total, _ = kt.scan(lambda t, x: (t * x, seen.append(x.tag.test_value)), xs[0], xs)
        slope = kt.grad(total, xs)
        tangent = kt.Rop(total, xs, xs)
    assert (seen, total.tag.test_value, tangent.tag.test_value) == ([1], 6, 24)
    assert_array_equal(slope.tag.test_value, [12, 3, 2])


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda x: kt.scan(running, 0), ArgumentError, "sequences or a length"),
        (lambda x: kt.scan(running, 0, length=-1), ShapeError, "-1 steps"),
        (lambda x: kt.scan(running, 0, [x, x[0]]), GraphTypeError, r"`xs\[1\]` is a scalar"),
        (lambda x: kt.scan(lambda c, x: c, 0, x), ArgumentError, "a pair"),
        (lambda x: kt.scan(lambda c, x: ((c, c), x), 0, x), ArgumentError, "carry starts as 0"),
        (lambda x: kt.scan(lambda c, x: (x, x), {"a": 0}, x), ArgumentError, "keys"),
        (lambda x: kt.scan(running, np.int8(0), x), GraphTypeError, r"int8\[\].*float32\[\]"),
        (lambda x: kt.scan(lambda c, _: ([x], None), [0.0], x), GraphTypeError, r"`carry\[0\]`"),
        (lambda x: kt.scan(running, kt.zeros(2), kt.zeros((3, 4))), ShapeError, "2 in one"),
        (lambda x: kt.scan(lambda c, _: (c[1:], c), kt.zeros(3), x), ShapeError, r"\[3\].*\[2\]"),
        (lambda x: kt.while_loop(lambda c: c > 0, kt.sin, x), GraphTypeError, "must be a scalar"),
        (lambda x: kt.ifelse(x[0], {"a": x}, {"a": x[0]}), GraphTypeError, r"at \['a'\]"),
        (lambda x: kt.ifelse(x[0], x, x.astype("int8")), GraphTypeError, "float32.*int8"),
        (lambda x: kt.ifelse(x[0], [x, x], [x]), ArgumentError, "second branch"),
    ],
)
def test_mistakes_in_building(build, error, message):
    with pytest.raises(error, match=message) as caught:
        build(kt.vector("x"))
    assert "test_control.py" in str(caught.value)


def test_mistakes_in_running(backend):
    a, b = kt.vector("a"), kt.vector("b")
    _, sums = kt.scan(lambda _, x: (None, x[0] + x[1]), None, (a, b))
    with pytest.raises(ShapeError, match="`b` has 3 rows, but `a` has 2"):
        sums.eval({a: [1, 2], b: [1, 2, 3]})
    shorter, _ = kt.scan(lambda s, _: ({"h": s["h"][1:]}, None), {"h": a + 1}, length=2)
    with pytest.raises(ShapeError, match=r"(?s)`carry\['h'\]`.*test_control\.py"):
        shorter["h"].eval({a: [1, 2, 3]})
    _, ragged = kt.scan(lambda i, _: (i + 1, a[:i]), 0, length=3)
    with pytest.raises(ShapeError):
        ragged.eval({a: [1, 2, 3]})


def test_only_the_branch_taken_runs(backend):
    calls = []
    noted = kt.as_op([VECTOR], [VECTOR])(lambda a: calls.append(1) or a[:1])

    def build(x, flag):
        chosen = kt.cond(flag, lambda x: {"v": noted(x), "k": 1}, lambda x: {"k": x[5], "v": x}, x)
        return [chosen["v"], chosen["k"]]

    f = compile_for(build, [randn(6), np.int64(0)])
    assert_same(f(randn(6), 0), [randn(6), randn(6)[5]])
    assert not calls
    assert_same(f(randn(2), -3), [randn(2)[:1], 1.0])
    assert calls == [1]


def test_op_from_graph_reads_shared_variables_and_nests(backend):
    x, y, w = kt.vector(), kt.vector(), kt.shared(2.0)
    inner = kt.OpFromGraph([x, y], [x * w + y, x - y])
    outer = kt.OpFromGraph([x], [kt.multiply(*inner(x, x * x))])
    _, ys = kt.scan(lambda h, _: (outer(h), h), y, length=2)
    f = kt.function([y], ys)
    w.set_value(3.0)
    assert_array_equal(f([2]), [[2], [-20]])


def test_op_from_graph_checks_its_arguments():
    x, y = kt.vector("x"), kt.vector("y")
    with pytest.raises(MissingInputError, match="y"):
        kt.OpFromGraph([x], [x + y])
    with pytest.raises(ValueError, match="not both"):
        kt.OpFromGraph([x], [x], grad_overrides=max, lop_overrides=max)
    with pytest.raises(ValueError, match="needs 2 entries"):
        kt.OpFromGraph([x, y], [x + y], grad_overrides=["default"])
    with pytest.raises(GraphTypeError, match="takes 1 inputs"):
        kt.OpFromGraph([x], [x])(x, y, y)
    with pytest.raises(GraphTypeError, match="2 axes"):
        kt.OpFromGraph([x], [x])(kt.matrix())


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_graphs_with_loops_can_be_copied(duplicate, backend):
    xs, v = kt.matrix("xs", dtype="float64"), kt.vector(dtype="float64")
    w, rng = kt.shared(randn(2)), kt.RandomStream(0)
    squash = kt.OpFromGraph([v], [kt.tanh(v * w)])

    def step(h, x):
        h, _ = kt.scan(lambda h, _: (squash(h + x), None), h, length=2)
        return kt.ifelse(x[0] > 0, h, -h) * rng.uniform((2,)), doubled(x)

    last, ys = kt.scan(step, xs[0], xs)
    outputs = [last, ys, kt.grad(last.sum(), w)]
    f = kt.function([xs], outputs)
    (xs2, outputs2), f2 = duplicate((xs, outputs)), duplicate(f)
    want = f(randn(3, 2))
    assert_same(kt.function([xs2], outputs2)(randn(3, 2)), want)
    assert_same(f2(randn(3, 2)), want)
    assert_allclose(want[1], 2 * randn(3, 2))


def test_with_no_steps_an_inner_loop_that_stops_has_no_rows(backend):
    def inner(rows):
        return kt.scan(lambda h, row: (h + 1, row), 0, rows, until=lambda h: h >= 3)[1]

    xs = kt.tensor3(dtype="float64")
    _, stacks = kt.scan(lambda h, rows: (h, inner(rows)), 0, xs)
    f = kt.function([xs], stacks, backend=backend)
    assert (f(np.ones((0, 7, 5))).shape, f(np.ones((2, 7, 5))).shape) == ((0, 0, 5), (2, 3, 5))


@pytest.mark.parametrize("order", [1, 2])
def test_a_branch_after_another_stays_lazy_in_derivatives(order, backend):
    x, i = kt.vector(dtype="float64"), kt.scalar(dtype="int64")
    y = kt.ifelse(x.sum() > 0, 2 * x, kt.ones_like(x))
    results = [kt.ifelse(i < x.shape[0], y[i] ** 3, (y**2).sum())]
    for _ in range(order):
        results.append(kt.grad(results[-1].sum(), x))
    f = kt.function([x, i], results, backend=backend)
    assert_same(f([1, 2], 9), [20.0, [8.0, 16.0], [8.0, 8.0]][: order + 1])
    assert_same(f([1, 2], 1), [64.0, [0.0, 96.0], [0.0, 96.0]][: order + 1])
    assert_same(f([-3, -2], 9), [2.0, [0.0, 0.0], [0.0, 0.0]][: order + 1])


def test_a_mapped_branch_after_another_sees_only_its_own_examples(backend):
    def value_and_slope(x, i):
        y = kt.ifelse(x.sum() > 0, 2 * x, kt.ones_like(x))
        value = kt.ifelse(i < x.shape[0], y[i] ** 3, (y**2).sum())
        return value, kt.grad(value, x)

    xs, indices = kt.matrix(dtype="float64"), kt.vector(dtype="int64")
    f = kt.function([xs, indices], kt.vmap(value_and_slope)(xs, indices), backend=backend)
    values, slopes = f([[1, 2], [-3, -2], [1, 2], [-3, -2]], [9, 9, 1, 0])
    assert_allclose(values, [20, 2, 64, 1])
    assert_allclose(slopes, [[8, 16], [0, 0], [0, 96], [0, 0]])


def test_conditions_that_are_written_alike_keep_shared_work_lazy(backend):
    def build(x, i):
        item = x[i]
        total = kt.ifelse(i < x.shape[0], item, 0) + kt.ifelse(i < x.shape[0], item**2, 0)
        return [total + kt.ifelse(i <= x.shape[0], 10, 20), kt.grad(total, x)]

    f = compile_for(build, [randn(1), np.array(0)])
    assert_same(f([3], 0), [22.0, np.array([7.0])])
    assert_same(f([3], 1), [10.0, np.array([0.0])])


@pytest.mark.parametrize("dtype", ["complex64", "float16"])
def test_a_branch_of_a_dtype_with_no_kernels_is_lazy(dtype, backend):
    values = np.array([complex(np.inf, -2) if dtype == "complex64" else 0.1], dtype)
    f = compile_for(lambda x: kt.ifelse(x.shape[0] > 0, x[0], 7), [values])
    assert f(values) == values[0] and f(values[:0]) == 7
