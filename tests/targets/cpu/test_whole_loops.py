"""Loops that run as one kernel: alone, with threads across examples, and with lanes across them."""

import numpy as np
import pytest

import kroton as kt
from kroton.compiler.plan.steps import LoopStep
from kroton.errors import BoundsError, CheckError
from support import assert_same, press_ctrl_c_after, randn


def compiled(build, arrays, *, declared=True, **options):
    shapes = [a.shape if declared else (None,) * a.ndim for a in arrays]
    inputs = [kt.placeholder(shape=s, dtype=a.dtype) for s, a in zip(shapes, arrays, strict=True)]
    return kt.function(inputs, build(*inputs), **options)


def loop_kernels(f, arrays):
    """The one step of each outermost loop, which fails if the executor has more to do in one."""
    plan = f._levels(arrays).plan
    found = []
    for loop, stages in plan.loops.items():
        if loop.parent is None:
            assert stages.is_fused
            found.append(plan.stages[stages.last].regions[-1].steps[0])
    assert found
    assert all(isinstance(step, LoopStep) for step in found)
    return found


def agrees(build, arrays, *, declared=True, threads=2):
    with kt.config.change(num_threads=threads, check_memory="end"):
        f = compiled(build, arrays, declared=declared)
    assert_same(f(*arrays), compiled(build, arrays, backend="reference")(*arrays))
    return loop_kernels(f, arrays)


def with_gradient(build):
    def both(x, *others):
        y = build(x, *others)
        return [y, kt.grad(kt.sin(y).sum(), x)]

    return both


def recurrence(w, xs):
    return kt.scan(lambda h, x: (kt.tanh(w @ h + x),) * 2, xs[0], xs)[1]


def covariance(a, xs):
    def step(p, x):
        p = 0.1 * a @ p @ a.T + x[:, None] * x
        return p, p[0]

    return kt.scan(step, a, xs)[1]


def newton(x):
    return kt.while_loop(lambda r: abs(r * r - x).max() > 1e-9, lambda r: (r + x / r) / 2, x + 1)


def branching(xs):
    def step(h, x):
        h = kt.cond(x.sum() > 0, lambda: kt.sin(h) + x, lambda: h * x[::-1])
        return h, h

    return kt.scan(step, xs[0], xs)[1]


def chasing(table, links):
    def step(at, _):
        return links[at], table[at] * table[links[at] // 2]

    return kt.scan(step, kt.constant(0, "int64"), length=20)[1]


def nested(xs):
    def step(h, x):
        h, _ = kt.scan(lambda g, _: (kt.cos(g) * x, None), h, length=3)
        return h, h

    return kt.scan(step, xs[0], xs)[1]


def nested_stops(xs):
    return kt.scan(lambda total, x: (total + newton(x * x + 1),) * 2, xs[0], xs)[1]


def prefixes(xs):
    return kt.scan(lambda t, _: (t + 1, xs[: t + 1].sum()), kt.constant(0, "int64"), xs)[1]


def doubling(x):
    return kt.scan(lambda p, _: (1.001 * p,) * 2, x, length=10**6, until=lambda p: p.sum() > 9)[1]


LINKS = np.array([3, 0, -1, 4, 2, 1])
SERIAL = {
    "products": (with_gradient(recurrence), [randn(5, 5), randn(7, 5)]),
    "deep products": (with_gradient(recurrence), [randn(40, 40) / 6, randn(7, 40)]),
    "matrices": (with_gradient(covariance), [randn(6, 6), randn(9, 6)]),
    "larger matrices": (with_gradient(covariance), [randn(19, 19) / 3, randn(4, 19)]),
    "stop": (with_gradient(newton), [np.array([2.0, 9.0, 30.0])]),
    "branch": (with_gradient(branching), [randn(12, 3)]),
    "index": (with_gradient(chasing), [randn(6, 2), LINKS]),
    "nested": (with_gradient(nested), [randn(5, 3)]),
    "nested stops": (nested_stops, [randn(5, 3)]),
    "growing sums": (prefixes, [randn(21)]),
    "growing stack": (with_gradient(doubling), [np.array([1.0, 2.0])]),
}


@pytest.mark.parametrize("declared", [True, False])
@pytest.mark.parametrize("name", SERIAL)
def test_a_small_loop_is_one_kernel(name, declared):
    agrees(*SERIAL[name], declared=declared)


def test_a_loop_draws_within_its_kernel():
    def walk(backend):
        stream = kt.random.RandomStream(3)
        _, path = kt.scan(lambda x, _: (x + stream.normal((64,)),) * 2, kt.zeros(64), length=5)
        return kt.function([], path, backend=backend)

    f, reference = walk("cpu"), walk("reference")
    for _ in range(2):
        assert_same(f(), reference())
    loop_kernels(f, [])


def lorenz(start, rates):
    def step(state, _):
        (x, y, z), t = state[0], state[1]
        moved = kt.stack([rates[0] * (y - x), x * (rates[1] - z) - y + kt.sin(t), x * y - z])
        return (state[0] + 0.01 * moved, t + 0.1), moved

    (last, t), path = kt.scan(step, (start, kt.constant(0.0, start.dtype)), length=6)
    return path + last * t


def looking_up(table, keys):
    def step(row, key):
        row = kt.inc_subtensor(row[key], kt.cumsum(row)[key - 1])
        return row, row.max()

    last, peaks = kt.scan(step, table, keys)
    return last + peaks.sum()


def examples(name, count, dtype):
    def draw(*shape):
        return randn(count, *shape, dtype=dtype)

    keys = np.random.default_rng(0).integers(-3, 5, (count, 4))
    return {
        "scalars": (lambda x: kt.scan(lambda h, _: (kt.cos(h) * x,) * 2, x, length=9)[1], [draw()]),
        "vectors": (lorenz, [draw(3), draw(2)]),
        "matrices": (covariance, [draw(3, 3), draw(4, 3)]),
        "indices": (looking_up, [draw(5), keys]),
        "nested": (nested, [draw(4, 3)]),
    }[name]


@pytest.mark.parametrize(("count", "declared"), [(32, True), (23, True), (45, False)])
@pytest.mark.parametrize("name", ["scalars", "vectors", "matrices", "indices", "nested"])
def test_examples_take_a_loop_in_lanes(name, count, declared):
    build, arrays = examples(name, count, "float64" if declared else "float32")
    shapes = [(count if declared else None, *a.shape[1:]) for a in arrays]

    def mapped(*inputs):
        return with_gradient(kt.vmap(build))(*map(kt.specify_shape, inputs, shapes))

    assert agrees(mapped, arrays, declared=False)[0].block


def network(w, bias, start):
    def step(state, _):
        h, t = state
        return (kt.tanh(h @ w + bias * t), t + 1), h

    return kt.scan(step, (start, kt.constant(1.0, "float64")), length=12)[1]


@pytest.mark.parametrize("threads", [1, 3])
def test_threads_take_whole_examples_through_a_loop(threads):
    arrays = [randn(48, 48) / 7, randn(48), randn(301, 48)]
    kernels = agrees(with_gradient(network), arrays, threads=threads)
    assert all(kernel.examples and not kernel.block for kernel in kernels)


def test_examples_that_meet_stay_together():
    def build(x):
        return kt.scan(lambda h, _: (kt.sin(h - h.mean(0)) + h[::-1], None), x, length=4)[0]

    assert not agrees(build, [randn(32, 3)])[0].examples


def test_a_kernel_reports_a_bad_index_as_the_executor_would():
    table, links = randn(6, 2), np.array([3, 0, -1, 4, 7, 1])
    f = compiled(chasing, [table, links], declared=False)
    with pytest.raises(BoundsError, match="index 7 is out of range for axis 0, whose size is 6"):
        f(table, links)
    assert_same(
        f(table, LINKS), compiled(chasing, [table, LINKS], backend="reference")(table, LINKS)
    )


@pytest.mark.parametrize("start", [2**63 - 1, 2**62, -(2**63)])
def test_a_kernel_takes_bounds_of_any_size_as_python_does(start):
    def build(x, at):
        def step(i, _):
            return i ^ 1, x[i:].sum() + x[:i].sum() + x[::i].sum() + x[i::-3].sum()

        return [kt.scan(step, at, length=2)[1]]

    agrees(build, [randn(8), np.array(start)], declared=False)


def test_a_trap_in_one_lane_ends_the_call_and_changes_nothing():
    build, (table, keys) = examples("indices", 21, "float64")
    calls = kt.shared(0)
    f = compiled(kt.vmap(build), [table, keys], updates={calls: calls + 1})
    keys[20, 2] = 5
    with pytest.raises(BoundsError, match="index 5 is out of range for an axis of size 5"):
        f(table, keys)
    assert calls.get_value() == 0


def test_each_trap_of_a_kernel_has_its_own_message():
    def build(xs):
        def step(h, x):
            return kt.require(kt.require(h + x, x < 5, "too large"), h > -1, "too small"), None

        return kt.scan(step, xs[0], xs)[0]

    f = compiled(build, [np.zeros(3)])
    for xs, message in (([0, 7, 0], "too large"), ([0, -3, 0], "too small")):
        with pytest.raises(CheckError, match=message):
            f(np.array(xs, float))


def endless(x):
    return kt.while_loop(lambda h: h.sum() < np.inf, kt.sin, x)


def very_long(x):
    return kt.scan(lambda h, _: (kt.sin(h), None), x, length=10**12)[0]


@pytest.mark.parametrize(
    ("build", "shape"),
    [
        (endless, ()),
        (lambda x: kt.scan(lambda h, _: (endless(h), None), x, length=3)[0], (2,)),
        (very_long, (5000,)),
        (lambda x: kt.scan(lambda h, _: (very_long(h), None), x, length=3)[0], (5000,)),
    ],
)
def test_ctrl_c_ends_a_kernel_and_changes_nothing(build, shape, signals):
    state = kt.shared(np.ones(shape))
    runs = kt.placeholder(shape=(), dtype="bool")
    with kt.config.change(num_threads=2):
        f = kt.function([runs], updates={state: kt.ifelse(runs, build(state), state)})
    f(False)
    with pytest.raises(KeyboardInterrupt):
        press_ctrl_c_after(0.1)
        f(True)
    assert_same(state.get_value(), np.ones(shape))


def with_an_inner_stack(x):
    def step(h, _):
        _, rows = kt.scan(lambda g, _: (kt.sin(g[::-1]) + h,) * 2, h, length=5, reverse=True)
        pairs = rows[1:, ::-1] * rows[:-1]
        return kt.tanh(pairs[0] + pairs[3]), None

    return kt.scan(step, x, length=30)[0]


def with_its_own_matrix(x):
    def step(m, _):
        return kt.tanh(m @ m.T / 20 + x), None

    return kt.scan(step, x, length=30)[0]


@pytest.mark.parametrize("declared", [True, False])
@pytest.mark.parametrize(
    ("build", "shape"), [(with_an_inner_stack, (37, 3)), (with_its_own_matrix, (9, 20, 20))]
)
def test_examples_keep_apart_in_stacks_and_products(build, shape, declared):
    x = kt.placeholder(shape=shape if declared else (None, *shape[1:]), dtype="float64")
    results, arrays = with_gradient(kt.vmap(build))(x), [randn(*shape)]
    with kt.config.change(num_threads=2, check_memory="end"):
        f = kt.function([x], results)
    assert_same(f(*arrays), kt.function([x], results, backend="reference")(*arrays), 1e-7)
    assert loop_kernels(f, arrays)[0].examples


def test_a_loop_of_small_transforms_in_two_dimensions_stays_on_one_core():
    def build(x):
        return kt.scan(lambda u, _: (kt.fft.irfft2(kt.fft.rfft2(u) * 0.5), None), x, length=3)[0]

    (kernel,) = agrees(build, [randn(96, 96)])
    assert kernel.examples is None
