"""A function keeps a few programs, and which one a call gets depends on its sizes alone."""

import threading
from dataclasses import dataclass

import numpy as np
import pytest

import kroton as kt
from kroton.ops.views import Identity
from support import assert_same, floats, python, python_entered

BATCHES = np.random.default_rng(0).permutation([*range(196), 300, 1000, 5000, 20_000]).tolist()


def programs(f):
    return len(f._programs.loaded)


def weights(*shape):
    return kt.shared(floats(*shape, seed=1))


def with_gradient(y, w):
    return [y, kt.grad((y**2).sum(), w)]


def dense(x):
    w = weights(70, 200)
    return with_gradient(kt.tanh(x @ w), w)


def convolution(x):
    layer = kt.nn.Conv2d(8, 16, 3, padding=1, rng=0)
    return with_gradient(layer(x), layer.weight)


def norm(x):
    return [(x - x.mean(axis=0)) / kt.sqrt((x**2).sum(axis=1, keepdims=True) + 1)]


def flattened_twice(x):
    return [x.reshape((-1, 70)) @ weights(70, 30), x.sum(axis=1)]


MODELS = {dense: (70,), convolution: (8, 4, 4), norm: (9,), flattened_twice: (140,)}


def compiled(model, rank):
    x = kt.placeholder("x", shape=(None,) * rank)
    return kt.function([x], model(x))


@pytest.mark.parametrize("model", [dense, convolution, norm])
def test_200_batch_sizes_make_at_most_four_programs(model):
    with kt.config.change(num_threads=2):
        f = compiled(model, 1 + len(MODELS[model]))
    for batch in BATCHES:
        f(np.zeros((batch, *MODELS[model]), "float32"))
    assert 2 <= programs(f) <= 4


def test_axes_that_vary_together_unannounced_do_not_add_programs():
    x, labels = kt.placeholder("x", shape=(None, 5, 70)), kt.vector("labels")
    f = kt.function([x, labels], (x.reshape((-1, 70)) @ weights(70, 30)).T * kt.exp(labels))
    for batch in BATCHES[:100]:
        f(np.zeros((min(batch, 999), 5, 70), "float32"), np.zeros(5 * min(batch, 999), "float32"))
    assert programs(f) <= 4


def test_several_varying_axes_make_few_programs():
    f, rng = compiled(lambda x: [kt.exp(x).sum(axis=-1)], 3), np.random.default_rng(0)
    for shape in np.exp(rng.uniform(0, 4.5, (200, 3))).astype(int):
        f(np.zeros(shape, "float32"))
    assert programs(f) <= 12


def test_an_axis_that_steers_nothing_has_no_guard():
    x, y = kt.vector("x"), kt.vector("y")
    f = kt.function([x, y], x[0] * y.shape[0])
    for n in (1, 10, 100, 100_000):
        assert f(np.ones(n, "float32"), np.ones(n, "float32")) == n
    assert programs(f) == 1


@pytest.mark.parametrize("model", MODELS)
def test_the_bits_do_not_depend_on_earlier_calls(model):
    row, batches = MODELS[model], [0, 500, 3, 17, 190, 4, 200, 64]
    with kt.config.change(num_threads=2):
        forwards, backwards = (compiled(model, 1 + len(row)) for _ in range(2))
    first = {n: forwards(floats(n, *row)) for n in batches}
    for n in reversed(batches):
        for got, want in zip(backwards(floats(n, *row)), first[n], strict=True):
            assert got.tobytes() == want.tobytes()


def test_a_tiny_first_call_does_not_decide_the_method():
    x = kt.placeholder("x", shape=(None,) * 4)
    f = kt.function([x], kt.nn.Conv2d(16, 16, 3, rng=0)(x), profile=True)
    f(floats(1, 16, 3, 3))
    assert not any("Winograd" in kernel.name for kernel in f.profile.kernels)
    f(floats(16, 16, 32, 32))
    assert any("Winograd" in kernel.name for kernel in f.profile.kernels)


def test_alternating_sizes_run_no_python():
    f, arguments = compiled(dense, 2), [floats(n, 70) for n in (1, 300, 20, 2, 400, 30)]
    for x in arguments[:3]:
        f(x)
    entered = [name for x in arguments for name in python_entered(f, x)[1]]
    assert not entered and programs(f) == 3


def test_a_refused_call_changes_nothing():
    x, total, calls = kt.matrix("x"), kt.shared(np.zeros(200, "float32")), kt.shared(0)
    updates = {
        total: total + (x @ kt.shared(np.ones((70, 200), "float32"))).sum(0),
        calls: calls + 1,
    }
    f, batches = kt.function([x], updates=updates), [1, 300, 20, 1, 300]
    for n in batches:
        f(np.ones((n, 70), "float32"))
    assert calls.get_value() == len(batches) and (total.get_value() == 70 * sum(batches)).all()


def test_each_program_sees_that_weights_have_changed():
    x, w = kt.matrix("x"), weights(70, 200)
    f = kt.function([x], x @ w)
    for seed in range(3):
        w.set_value(floats(70, 200, seed=seed))
        for n in (8, 100, 8, 8, 100, 100, 8):
            assert_same(f(floats(n, 70)), floats(n, 70) @ w.get_value(), 1e-4)


def test_threads_may_call_with_different_sizes():
    f, want = compiled(dense, 2), {}
    for n in (1, 8, 50, 400):
        want[n] = f(floats(n, 70))[1].tobytes()
    right = []

    def work(n):
        right.extend(f(floats(n, 70))[1].tobytes() == want[n] for _ in range(40))

    workers = [threading.Thread(target=work, args=(n,)) for n in want]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert right == [True] * 160


@pytest.mark.posix
def test_programs_share_their_working_memory():
    script = """
import resource, numpy as np, kroton as kt
x = kt.matrix("x")
h = kt.exp(x @ kt.shared(np.zeros((2, 100_000), "float32")))
f = kt.function([x], (h.T @ (h @ h.sum(axis=0))).sum())
peak = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
f(np.ones((1, 2), "float32"))
before = peak()
f(np.ones((200, 2), "float32"))
one = peak()
f(np.ones((190, 2), "float32"))
assert len(f._programs.loaded) == 3 and peak() - one < (one - before) / 2, (before, one, peak())
"""
    python(script, KROTON_NUM_THREADS="2")


def minibatch(data, i, n):
    return data[i * n : (i + 1) * n]


def products(f, *arguments):
    steps = (s for r in f._levels(f._convert(arguments, None)).plan.regions for s in r.steps)
    return sum(step.label == "matmul" for step in steps)


@pytest.mark.parametrize("dtype", ["int64", "int32"])
def test_equal_size_expressions_share_their_work(dtype):
    data, w, i = weights(1000, 70), weights(70, 30), kt.scalar("i", dtype=dtype)
    f = kt.function([i], [kt.tanh(minibatch(data, i, 50) @ w), kt.exp(minibatch(data, i, 50) @ w)])
    assert products(f, 3) == 1
    for index in (3, 19, 20, -2):
        want = minibatch(data.get_value(), index, 50) @ w.get_value()
        assert_same(f(index), [np.tanh(want), np.exp(want)], 1e-4)


def test_equal_selections_share_their_work():
    x, w = kt.matrix("x"), weights(70, 30)
    f = kt.function([x], [kt.tanh(x[x[:, 0] > 0] @ w), kt.exp(x[x[:, 0] > 0] @ w)])
    value = floats(20, 70)
    want = value[value[:, 0] > 0] @ w.get_value()
    assert products(f, value) == 1
    assert_same(f(value), [np.tanh(want), np.exp(want)], 1e-4)


def planned_rows(f, *arguments):
    levels = f._levels(f._convert(arguments, None))
    return levels.estimate.unguarded(levels.graph.outputs[0].sizes[0])


def test_a_minibatch_is_planned_for_its_length_and_not_its_index():
    data, i, n = weights(1000, 70), kt.scalar("i", dtype="int32"), kt.scalar("n", dtype="int64")
    f = kt.function([i, n], minibatch(data, i, n) @ weights(70, 200))
    for index in range(40):
        f(index, 25)
    assert programs(f) == 1
    assert planned_rows(f, 900, 1) == 1 and planned_rows(f, 0, 1000) >= 1000


def test_a_guard_that_overflows_does_not_stop_the_call():
    data, i, n = weights(100, 70), kt.scalar("i", dtype="int64"), kt.scalar("n", dtype="int64")
    y = data[i * n :] @ weights(70, 200)
    f, reference = (kt.function([i, n], y, backend=name) for name in ("cpu", "reference"))
    for arguments in ((2**62, -8), (1, 50), (2**62, -8)):
        assert_same(f(*arguments), reference(*arguments), 1e-4)


def test_a_size_that_only_running_tells_is_guessed_from_its_source():
    x = kt.vector("x")
    f = kt.function([x], kt.exp(x[x > 0]))
    assert planned_rows(f, floats(2)) < 16 and planned_rows(f, floats(100_000)) > 10_000


@dataclass(frozen=True)
class Unrolled(Identity):
    def infer(self, need, x):
        need.specialise(x.sizes[-1], at_most=4)
        return super().infer(need, x)


def test_a_short_axis_becomes_an_integer_under_a_guard():
    x = kt.matrix("x")
    f = kt.function([x], (Unrolled()(x) * 2).sum(axis=1))
    for width in (3, 4, 9, 1, 3, 0, 10):
        assert_same(f(floats(20, width)), 2 * floats(20, width).sum(axis=1))
        known = f._levels([floats(20, width)]).graph.inputs[0].sizes[1]
        assert known == width if width <= 4 else not isinstance(known, int)
    assert programs(f) == 5
