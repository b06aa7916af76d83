"""Derivatives through loops, branches and reusable graphs."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kroton as kt
from kroton.core.traversal import toposort
from kroton.errors import DisconnectedInputError, NullGradientError
from kroton.random.host import NumPyStream
from kroton.transforms.autodiff import DisconnectedType, NullType
from kroton.transforms.control.scan_op import Scan
from kroton.transforms.control.tracing import Trace
from support import assert_same, compile_for, evaluate, randn


def recurrent(xs, h, w, **options):
    def step(h, x):
        h = kt.tanh(x + h @ w)
        return h, (h * x).sum()

    return kt.scan(step, h, xs, **options)


@pytest.mark.parametrize("reverse", [False, True])
def test_recurrent_network(reverse, backend):
    arrays = [randn(3, 2, 3), randn(2, 3), randn(3, 3)]
    kt.check_grad(lambda *inputs: recurrent(*inputs, reverse=reverse), arrays, order=2)


def test_nested_loops_with_a_stop(backend):
    def build(xs, rate):
        def step(total, x):
            grown = kt.while_loop(lambda p: p < 3, lambda p: p * rate, 0.5 + kt.sigmoid(x + total))
            return kt.sin(grown), grown

        return kt.scan(step, 0, xs)

    kt.check_grad(build, [randn(2), np.float64(1.7)], order=2)


def test_third_order(backend):
    def build(x):
        orders = [kt.scan(lambda h, _: (h * h, None), x, length=3)[0]]
        for _ in range(3):
            orders.append(kt.grad(orders[-1], x))
        return orders[1:]

    assert_same(evaluate(build, [np.float64(1.1)]), [8 * 1.1**7, 56 * 1.1**6, 336 * 1.1**5])


def test_no_steps(backend):
    def build(*inputs):
        last, ys = recurrent(*inputs)
        return kt.grad((last**2).sum() + ys.sum(), inputs)

    arrays = [randn(0, 2, 3), randn(2, 3), randn(3, 3)]
    assert_same(evaluate(build, arrays), [arrays[0], 2 * arrays[1], np.zeros((3, 3))])


def test_grad_inside_a_step(backend):
    def build(start, rate):
        last, _ = kt.scan(lambda w, _: (w - rate * kt.grad((w**2).sum(), w), None), start, length=4)
        return [last, kt.grad(last.sum(), rate)]

    a = randn(3)
    assert_same(evaluate(build, [a, np.float64(0.1)]), [0.8**4 * a, -8 * 0.8**3 * a.sum()])


def test_stable_forms_apply_in_a_step(backend):
    def build(xs):
        total, _ = kt.scan(lambda t, x: (t + kt.log(kt.sigmoid(x)), None), 0, xs)
        return kt.grad(total, xs)

    assert_same(evaluate(build, [np.array([-1000.0, 0.0])]), np.array([1.0, 0.5]))


def test_connections_are_exact():
    a, b, c, xs = kt.scalar("a"), kt.scalar("b"), kt.scalar("c"), kt.vector("xs")
    (p, q, r), ys = kt.scan(lambda s, x: ((s[1], s[2], s[2] * 2), x), (a, b, c), xs)
    assert kt.grad(p, c).eval({a: 1, b: 1, c: 1, xs: [0, 0, 0]}) == 2
    for cost, x in [(r, a), (q, a), (p, xs), (ys.sum(), c)]:
        with pytest.raises(DisconnectedInputError):
            kt.grad(cost, x)
        with pytest.raises(DisconnectedInputError):
            kt.Rop(cost, x, x)


def test_a_null_gradient_matters_only_where_it_arrives():
    a, w, v = kt.scalar("a"), kt.scalar("w"), kt.scalar("v")
    (p, q), _ = kt.scan(
        lambda s, _: ((s[0] * w + s[1], kt.undefined_grad(s[1] * v)), None), (a, a * 1), length=2
    )
    point = {a: 1, w: 3, v: 5}
    assert kt.grad(p + q, w).eval(point) == kt.Rop(p, w, 1.0).eval(point) == 7
    for derivative in (lambda: kt.grad(p, v), lambda: kt.grad(p, a), lambda: kt.Rop(p, v, 1.0)):
        with pytest.raises(NullGradientError):
            derivative()


def test_integer_carries(backend):
    def build(first, xs):
        def step(state, x):
            return (state[0] + (x > 0), state[1] + x * state[0]), None

        (count, total), _ = kt.scan(step, (first, 0), xs)
        return [*kt.grad(total, [first, xs]), kt.grad(count * 1.0, xs), kt.Rop(total, first, 1.0)]

    got = evaluate(build, [np.int64(2), np.array([3.0, -1, 4])])
    for value, want in zip(got, [3, [2, 3, 3], [0, 0, 0], 3], strict=True):
        assert_array_equal(value, want)


def test_the_backward_loop_replays_a_twin_and_computes_only_what_is_wanted():
    xs, h, w = kt.tensor3(), kt.matrix(), kt.matrix()
    last, _ = recurrent(xs, h, w)
    forward = last.owner
    backward = next(n for n in toposort([kt.grad(last.sum(), w)]) if getattr(n.op, "reverse", 0))
    n, inits, (states, rows), _ = backward.op.split_inputs(backward.inputs)
    assert (n, rows, len(inits), backward.op.ys) == (forward.inputs[0], xs, 2, [])
    assert isinstance(states.producer, Scan)
    assert (states.producer.body, states.operands) == (forward.op.body, forward.inputs)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(("keep", "want"), [(2, [0, 0, 0, 2, 1]), (9, [16, 8, 4, 2, 1])])
def test_truncation(keep, want, reverse, backend):
    def build(first, xs):
        trace = Trace()
        new = 2 * trace.carry(first) + trace.row(xs)
        (last,) = trace.close(4, [new], reverse=reverse, truncate=keep).finals
        return kt.grad(last, [first, xs])

    first, rows = evaluate(build, [randn(), randn(5)])
    assert [first, *rows[:4][:: -1 if reverse else 1], rows[4]] == [*want, 0]


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("stream", [kt.RandomStream, NumPyStream])
def test_gradients_see_the_noise_of_the_forward_pass(stream, nested, backend):
    def build(xs):
        rng = stream(0)

        def noisy(_, x):
            return None, x**3 * rng.normal(())

        def step(_, row):
            return kt.scan(noisy, None, row) if nested else noisy(None, row)

        _, ys = kt.scan(step, None, xs)
        slope = kt.grad(ys.sum(), xs)
        return [ys, slope * xs / 3, kt.grad(slope.sum(), xs) * xs**2 / 6, kt.Rop(ys, xs, xs) / 3]

    f = compile_for(build, [randn(3, 2)])
    for _ in range(2):
        ys, *others = f(randn(3, 2))
        assert_same(others, [ys] * 3)


def test_the_side_not_taken_stays_out_of_every_derivative(backend):
    def build(x, k):
        root = kt.sqrt(x)
        inner = kt.ifelse(k < 2, root[k] ** 3, root.sum())
        y = kt.ifelse(x.min() > 0, inner, (x * x).sum())
        slope = kt.grad(y, x)
        return [slope, kt.grad(slope.sum(), x), kt.Rop(y, x, x)]

    f = compile_for(build, [randn(2), np.int64(0)])
    assert_same(f([-1, 3], -9), [[-2.0, 6.0], [2.0, 2.0], 20.0])
    assert_same(f([4, 1], 0), [[3.0, 0.0], [0.375, 0.0], 12.0])
    assert_same(f([4, 1], 9), [[0.25, 0.5], [-1 / 32, -0.25], 1.5])


def test_work_shared_by_two_branches_is_skipped_if_neither_is_taken(backend):
    def build(x, k, a, b):
        (first, second), _ = kt.scan(lambda s, _: (s[::-1], None), (kt.log(x[k]), x[k]), length=2)
        y = kt.ifelse(a, first, 0) + kt.ifelse(b, 0, first + second)
        return kt.grad(y, x)

    f = compile_for(build, [randn(2), np.int64(0), np.bool_(0), np.bool_(0)])
    assert_array_equal(f([0, 0], 7, False, True), [0, 0])
    for a, b, want in [(True, True, 0.5), (False, False, 1.5), (True, False, 2)]:
        assert_array_equal(f([1, 2], 1, a, b), [0, want])


def test_branches_of_different_sizes(backend):
    for sign in (1, -1):
        kt.check_grad(
            lambda x, y: kt.ifelse(x[0] > 0, x[:1] ** 3, kt.concatenate([x, y]) ** 2),
            [sign * np.array([1.0, 2.0]), randn(3)],
            order=2,
        )


def test_a_long_chain_of_branches_needs_no_recursion():
    x = kt.scalar("x", dtype="float64")
    y = x
    for i in range(1100):
        y = kt.ifelse(x > -i, y + x, 0)
    assert kt.function([x], kt.grad(y, x), backend="reference")(1) == 1101


@pytest.mark.parametrize("rows", [0, 2])
def test_jacobian_of_any_rank(rows, backend):
    def build(m, v):
        found = kt.jacobian(kt.sin(m * v), {"m": m, "v": v})
        return [found["m"], found["v"], kt.jacobian(v.sum(), v)]

    m, v = randn(rows, 3), randn(3)
    slope = np.cos(m * v)
    by_m = np.diag((slope * v).ravel()).reshape(rows, 3, rows, 3)
    assert_same(evaluate(build, [m, v]), [by_m, (slope * m)[..., None] * np.eye(3), np.ones(3)])


def test_jacobian_keeps_infinities_and_untaken_sides_apart(backend):
    f = compile_for(
        lambda x: kt.jacobian(kt.ifelse(x.shape[0] > 2, x * x[2], kt.sqrt(x)), x), [randn(2)]
    )
    assert_array_equal(f([0, 4]), [[np.inf, 0], [0, 0.25]])


def test_hessian(backend):
    def build(x, b):
        product, _ = kt.scan(lambda p, x: (p * x, None), 1, x)
        return kt.hessian(product + b.sum(), [x, b])

    x = randn(3)
    want = x.prod() / np.outer(x, x) * (1 - np.eye(3))
    assert_same(evaluate(build, [x, randn(2, 1)]), [want, np.zeros((2, 1, 2, 1))])


def test_op_from_graph_with_aliased_operands_and_an_unused_output(backend):
    x, y = (kt.vector(dtype="float64") for _ in range(2))
    op = kt.OpFromGraph([x, y], [kt.sin(x) * y, x - y])
    kt.check_grad(lambda a: op(a, a)[0] + op(a * a, a)[1], [randn(3)], order=2)


def test_op_from_graph_overrides(backend):
    x, y, z, p = (kt.vector(name) for name in "xyzp")
    w = kt.shared(2.0)
    op = kt.OpFromGraph(
        [x, y, z],
        [x * y * z * w],
        lop_overrides=[lambda _, outs, gs: gs[0] * outs[0], DisconnectedType()(), NullType()()],
        rop_overrides=lambda inputs, tangents: [tangents[0] + 10 * tangents[1]],
    )
    out = op(p, y, z)
    derivatives = [*kt.grad(3 * out.sum(), [p, w]), kt.Rop(out, y, p)]
    got = kt.function([p, y, z], derivatives)([2], [3], [4])
    assert_allclose(np.hstack(got), [144, 72, 20])
    with pytest.raises(DisconnectedInputError):
        kt.grad(out.sum(), y)
    with pytest.raises(NullGradientError):
        kt.grad(out.sum(), z)
    blocked = kt.OpFromGraph([x, y], [x * y], connection_pattern=[[True], [False]])
    with pytest.raises(DisconnectedInputError):
        kt.grad(blocked(p, y).sum(), y)


def test_a_loop_read_only_in_another_loops_branch_runs_before_it(backend):
    xs, start = kt.vector(dtype="float64"), kt.scalar(dtype="float64")
    last, _ = kt.scan(lambda h, x: (kt.ifelse(h > 0, kt.log(h), x), None), start, xs)
    curvature = kt.Rop(kt.grad(kt.sin(last), start), start, 1.0)
    want = -(np.sin(np.log(1.5)) + np.cos(np.log(1.5))) / 1.5**2
    np.testing.assert_allclose(kt.function([xs, start], curvature)([1.0], 1.5), want)
