"""State that moves by itself: running statistics, singular vectors and schedules."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import kroton as kt
from kroton import io, nn, optim
from kroton.errors import UnsupportedError
from support import assert_same, randn

A, B, C = (randn(5, 2, dtype="float32", seed=seed) + 3 * seed for seed in (1, 2, 3))


def after(*batches):
    """PyTorch's running mean and variance after these batches."""
    mean, variance = np.zeros(2), np.ones(2)
    for batch in batches:
        mean = 0.9 * mean + 0.1 * batch.mean(0)
        variance = 0.9 * variance + 0.1 * batch.var(0, ddof=1)
    return mean, variance


def assert_saw(layer, *batches):
    found = layer.mean.get_value(), layer.variance.get_value()
    assert_allclose(found, after(*batches), rtol=1e-5, atol=1e-7)


def trained(layer, inputs, loss):
    return kt.function(inputs, updates=optim.SGD(0.0).updates(loss, layer.parameters()))


def test_training_a_batch_norm_moves_its_statistics():
    layer, x = nn.BatchNorm(1), kt.matrix("x")
    loss = ((layer(x) - 1) ** 2).mean()
    step = kt.function([x], loss, updates=optim.SGD(0.1).updates(loss, layer.parameters()))
    step([[99], [101]])
    assert layer.mean.get_value()[0] == pytest.approx(10)


ONCE = {
    "output": lambda layer, x, y: (y, {}),
    "gradient": lambda layer, x, y: (kt.grad(y.sum(), layer.shift), {}),
    "second order": lambda layer, x, y: (kt.hessian((y**3).sum(), layer.gain), {}),
    "jacobian": lambda layer, x, y: (kt.jacobian(y, layer.gain), {}),
    "lazy jacobian": lambda layer, x, y: (kt.jacobian(kt.ifelse(x.size > 0, y**3, x), x), {}),
    "Lop": lambda layer, x, y: (kt.Lop(y, layer.gain, x), {}),
    "Rop": lambda layer, x, y: (kt.Rop(y, x, x), {}),
    "mapped Lop": lambda layer, x, y: (kt.vmap(lambda v: kt.Lop(y, x, v))(kt.stack([x, x])), {}),
    "updates": lambda layer, x, y: (None, optim.Adam().updates(y.sum(), layer.parameters())),
    "explicit": lambda layer, x, y: (y, layer.updates(y)),
    "only explicit": lambda layer, x, y: (None, layer.updates(y, y + 1)),
    "clone": lambda layer, x, y: (kt.clone(y), {}),
    "read by a loop": lambda layer, x, y: (kt.scan(lambda h, _: (h + y, None), x, length=3)[0], {}),
}


@pytest.mark.parametrize("build", ONCE.values(), ids=ONCE)
def test_one_call_moves_the_statistics_once(build, backend):
    layer, x = nn.BatchNorm(2), kt.matrix("x")
    outputs, updates = build(layer, x, layer(x))
    f = kt.function([x], outputs, updates=updates)
    f(A), f(B)
    assert_saw(layer, A, B)


def test_what_computes_no_training_layer_moves_nothing():
    layer, x = nn.BatchNorm(2, dtype="float64"), kt.matrix("x")
    y = layer(x)
    kt.function([x], y, no_default_updates=True)(A)
    kt.function([x], y, no_default_updates=[layer.mean, layer.variance])(A)
    kt.function([x], y).copy(delete_updates=True)(A)
    y.shape.eval({x: A})
    kt.check_grad(layer, [np.float64(A)])
    optim.Objective((y**3).sum(), layer.parameters(), {x: A})([1, 1, 0, 0])
    layer.eval()(x).eval({x: A})
    assert_saw(layer)


def test_calls_move_the_statistics_in_their_own_order(backend):
    layer, a, b = nn.BatchNorm(2), kt.matrix("a"), kt.matrix("b")
    first, second = layer(a), layer(b)
    trained(layer, [a, b], (second**3).sum() + (first**3).sum())(A, B)
    assert_saw(layer, A, B)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copied_graph_moves_the_copied_layer(duplicate):
    layer, x = nn.BatchNorm(2), kt.matrix("x")
    twin, twin_x, y, f = duplicate((layer, x, layer(x), kt.function([x], layer(x))))
    y.eval({twin_x: A}), f(B)
    assert_saw(twin, A, B)
    assert_saw(layer)


def test_givens_may_replace_the_input_or_the_state():
    layer, other, x = nn.BatchNorm(2), nn.BatchNorm(2), kt.matrix("x")
    swaps = {layer.mean: other.mean, layer.variance: other.variance}
    kt.function([], layer(x), givens={x: A, **swaps})()
    kt.function([x], layer(x), givens=dict.fromkeys(swaps, np.ones(2, "float32")))(A)
    assert_saw(layer)
    assert_saw(other, A)


def test_accumulated_steps_move_the_statistics_at_every_call():
    layer, x, rate = nn.BatchNorm(2), kt.matrix("x"), optim.linear_decay(1.0, 4)
    optimizer = optim.Accumulated(optim.SGD(rate), every=2)
    step = kt.function([x], updates=optimizer.updates(layer(x).sum(), layer.parameters()))
    step(A), step(B), step(C)
    assert_saw(layer, A, B, C)
    assert rate.eval() == 0.75


def test_an_average_sees_the_moved_statistics():
    layer, x = nn.BatchNorm(2), kt.matrix("x")
    average, updates = (
        optim.Average([layer.mean]),
        optim.SGD(0.1).updates(layer(x).sum(), [layer.gain]),
    )
    kt.function([x], updates=updates | average.updates(updates))(A)
    assert_saw(layer, A)
    assert_same(average.values[layer.mean].get_value(), layer.mean.get_value())


def test_minimize_leaves_the_statistics_of_its_data():
    layer, x = nn.BatchNorm(2), kt.matrix("x")
    optim.minimize(((layer(x) - x) ** 2).mean(), layer.parameters(), {x: A})
    assert_same([layer.mean.get_value(), layer.variance.get_value()], [A.mean(0), A.var(0, ddof=1)])


# Branches.


@pytest.mark.parametrize("explicit", [False, True])
@pytest.mark.parametrize("choose", [kt.ifelse, kt.where])
def test_a_batch_norm_on_the_side_not_taken_stands_still(choose, explicit, backend):
    layer, x, training = nn.BatchNorm(1), kt.matrix("x"), kt.scalar("training", dtype="bool")
    y = choose(training, layer.train()(x), layer.eval()(x))
    f = kt.function([x, training], y, updates=layer.updates(y) if explicit else None)
    f([[99], [101]], False)
    assert layer.mean.get_value()[0] == 0
    f([[99], [101]], True)
    assert layer.mean.get_value()[0] == pytest.approx(10)


BRANCHES = {
    "nested": (lambda y, x, p, q: kt.ifelse(p, kt.ifelse(q, x, y), x), lambda p, q: p and not q),
    "in a row": (lambda y, x, p, q: kt.ifelse(p, y, x) * kt.ifelse(q, y, x), lambda p, q: p or q),
    "both sides": (lambda y, x, p, q: kt.ifelse(p & q, y, 2 * y), lambda p, q: True),
    "only its shape": (
        lambda y, x, p, q: kt.ifelse(p ^ q, y, kt.zeros_like(y)),
        lambda p, q: p != q,
    ),
}


@pytest.mark.parametrize(("build", "runs"), BRANCHES.values(), ids=BRANCHES)
def test_a_training_step_moves_only_the_sides_that_it_takes(build, runs, backend):
    layer, x, p, q = nn.BatchNorm(2), kt.matrix("x"), *(kt.scalar(dtype="bool") for _ in "pq")
    step, seen = trained(layer, [x, p, q], (build(layer(x), x, p, q) ** 3).sum()), []
    for batch, flags in zip((A, B, C, A), np.ndindex(2, 2), strict=True):
        step(batch, *map(bool, flags))
        seen += [batch] * bool(runs(*flags))
        assert_saw(layer, *seen)


def test_moving_the_state_leaves_a_branch_lazy(backend):
    layer, xs, i = nn.BatchNorm(2), kt.tensor3("xs"), kt.scalar("i", dtype="int64")
    inner = kt.cond(xs[i].sum() > 0, lambda: (layer(xs[i]) ** 3).sum(), lambda: 0.0)
    step = trained(layer, [xs, i], kt.ifelse(i < xs.shape[0], inner, 0.0))
    step([A, -B], 7), step([A, -B], 1), step([A, -B], 0)
    assert_saw(layer, A)


def test_many_branches_in_a_row_make_a_small_graph():
    layers, x, keep = [nn.BatchNorm(2) for _ in range(20)], kt.matrix("x"), kt.vector(dtype="bool")
    model, h = nn.Sequential(*layers), x
    for number, layer in enumerate(layers):
        h = kt.ifelse(keep[number], h + layer(h), h)
    with kt.config.change(backend="reference"):
        trained(model, [x, keep], (h**2).sum())(A, np.arange(20) == 7)
    for number, layer in enumerate(layers):
        assert_saw(layer, *[A] * (number == 7))


# Loops, batches and calls.


def scanned(layer, xs, **options):
    return kt.scan(lambda total, x: (total + (layer(x) ** 3).sum(), None), 0.0, xs, **options)[0]


def counted(layer, xs):
    def body(carry):
        return carry[0] + 1, carry[1] + (layer(xs[carry[0]]) ** 3).sum()

    return kt.while_loop(lambda carry: carry[0] < xs.shape[0], body, (0, 0.0))[1]


def sometimes(layer, xs):
    def step(_, x):
        return None, kt.cond(abs(x.mean() - 6) > 1.5, layer, lambda x: x, x)

    return (kt.scan(step, None, xs)[1] ** 3).sum()


def called(layer, xs):
    x = kt.matrix("x")
    op = kt.OpFromGraph([x], [x + 1, layer(x) ** 3])
    return op(xs[2])[1].sum() + sum(op(xs[0])).sum()


BODIES = {
    "scan": (scanned, [A, B, C]),
    "reverse": (lambda layer, xs: scanned(layer, xs, reverse=True), [C, B, A]),
    "until": (lambda layer, xs: scanned(layer, xs, until=lambda total: total < 1e9), [A]),
    "no step": (lambda layer, xs: scanned(layer, xs[:0]), []),
    "while": (counted, [A, B, C]),
    "branch in a loop": (sometimes, [A, C]),
    "loop in a branch": (lambda layer, xs: kt.ifelse(xs.sum() < 0, scanned(layer, xs), 0.0), []),
    "nested": (
        lambda layer, xs: kt.scan(
            lambda t, n: (t + scanned(layer, xs[:n]), None), 0.0, kt.arange(3)
        )[0],
        [A, A, B],
    ),
    "around a loop": (
        lambda layer, xs: layer(xs[1]).sum() + scanned(layer, xs) + layer(xs[0]).sum(),
        [B, A, B, C, A],
    ),
    "OpFromGraph": (called, [C, A]),
}


@pytest.mark.parametrize(("build", "seen"), BODIES.values(), ids=BODIES)
def test_each_step_of_a_body_moves_the_statistics(build, seen, backend):
    layer, xs = nn.BatchNorm(2), kt.tensor3("xs")
    trained(layer, [xs], build(layer, xs))(np.stack([A, B, C]))
    assert_saw(layer, *seen)


def test_a_loop_that_moves_state_has_test_values():
    layer, xs = nn.BatchNorm(2), kt.tensor3("xs")
    xs.tag.test_value = np.stack([A, B, C])
    with kt.config.change(test_values="raise"):
        y = scanned(layer, xs)
    assert_saw(layer)
    assert_same(y.tag.test_value, y.eval({xs: xs.tag.test_value}), 1e-3)


def test_a_loop_that_moves_state_keeps_its_derivatives():
    layer = nn.BatchNorm(2, dtype="float64")
    with kt.config.change(backend="reference"):
        kt.check_grad(lambda xs: scanned(layer, xs), [randn(2, 4, 2)], order=2)
    assert_saw(layer)


MAPPED = {
    "layer": (lambda layer, x: layer(x), [[A], [B], [C]]),
    "gradient": (lambda layer, x: kt.grad((layer(x) ** 3).sum(), x), [[A], [B], [C]]),
    "branch": (lambda layer, x: kt.cond(x.mean() > 4.5, layer, abs, x), [[], [B], [C]]),
    "loop": (lambda layer, x: scanned(layer, kt.stack([x, -x])), [[x, -x] for x in (A, B, C)]),
}


@pytest.mark.parametrize(("build", "seen"), MAPPED.values(), ids=MAPPED)
def test_vmap_makes_the_mean_move_of_its_examples(build, seen, backend):
    layer, xs = nn.BatchNorm(2), kt.tensor3("xs")
    step = trained(layer, [xs], kt.vmap(lambda x: build(layer, x))(xs).sum() + layer.shift.sum())
    step(np.zeros((0, 5, 2), "float32")), step(np.stack([A, B, C]))
    wanted = np.mean([after(*batches) for batches in seen], 0)
    assert_allclose([layer.mean.get_value(), layer.variance.get_value()], wanted, 1e-5)


# Spectral norms.

USES = {
    "plain": (lambda layer, x: layer(x), 1),
    "twice": (lambda layer, x: layer(layer(x)), 1),
    "scan": (lambda layer, x: kt.scan(lambda h, _: (layer(h), None), x, length=3)[0], 1),
    "vmap": (lambda layer, x: kt.vmap(layer)(x), 1),
    "OpFromGraph": (lambda layer, x: kt.OpFromGraph([x], [layer(x)])(x), 1),
    "not taken": (lambda layer, x: kt.ifelse(x.sum() < 0, layer(x), x), 0),
}


@pytest.mark.parametrize(("build", "steps"), USES.values(), ids=USES)
def test_a_spectral_norm_takes_one_step_in_each_call(build, steps, backend):
    layer, x, w = nn.SpectralNorm(nn.Linear(2, 2, rng=0), rng=0), kt.matrix("x"), B[:2] - 6
    layer.layer.weight = nn.Parameter(w)
    right = layer.right.get_value()
    trained(layer, [x], build(layer, x).sum())(A)
    right = w @ w.T @ right if steps else right
    assert_same(layer.right.get_value(), right / np.linalg.norm(right))


# Schedules.


def test_looking_at_the_rate_does_not_advance_the_schedule():
    w, rate = kt.shared(0.0), optim.linear_decay(1.0, 10)
    step = kt.function([], updates=optim.SGD(rate).updates(-w, [w]))
    for _ in range(10):
        step()
        rate.eval()
    assert w.get_value() == pytest.approx(5.5)


def test_only_a_step_that_uses_a_schedule_advances_it(backend):
    count, x, layer = optim.step_counter(), kt.matrix("x"), nn.BatchNorm(2)
    rate, go = optim.linear_decay(1.0, 10, step=count), kt.scalar("go", dtype="bool")
    a, b, looks = kt.shared(0.0), kt.shared(0.0), kt.shared(0)
    noise = kt.RandomStream(0).normal(())
    kt.function([x], layer(rate * x + noise), updates={looks: looks + 1})(A)
    assert count.get_value() == 0
    both = optim.SGD(rate).updates(a, [a]) | optim.Adam(2 * rate).updates(rate * b, [b])
    assert kt.function([], rate, updates=both)() == 1
    assert count.get_value() == 1
    by_hand = kt.function([go], updates={a: kt.ifelse(go, a - rate, a)})
    by_hand(False), by_hand(True), by_hand(False)
    assert count.get_value() == 2


# Export.

EXPORTS = {
    "plain": lambda layer, x: layer(x),
    "scan": lambda layer, x: scanned(layer, x[None]),
    "vmap": lambda layer, x: kt.vmap(layer)(x[None]),
    "OpFromGraph": lambda layer, x: kt.OpFromGraph([x], [layer(x)])(x),
    "branch": lambda layer, x: kt.ifelse(x.sum() > 0, layer(x), x),
}


@pytest.mark.parametrize("build", EXPORTS.values(), ids=EXPORTS)
def test_exporting_a_batch_norm_in_training_is_refused(build, tmp_path):
    pytest.importorskip("onnx")
    x = kt.matrix("x")
    with pytest.raises(UnsupportedError, match=r"(?s)BatchNorm.*test_state.py.*eval\(\)"):
        io.export_onnx(tmp_path / "m.onnx", [x], build(nn.BatchNorm(2), x))
    assert not list(tmp_path.iterdir())


def test_an_exported_batch_norm_uses_its_running_statistics(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    layer, x, row = nn.BatchNorm(3), kt.matrix("x"), np.float32([[1, 2, 3]])
    spectral, training = nn.SpectralNorm(nn.Linear(3, 2, rng=0), rng=0), kt.scalar(dtype="bool")
    outputs = [kt.ifelse(training, layer(x), layer.eval()(x)), spectral(x)]
    io.export_onnx(tmp_path / "m.onnx", [x], outputs, givens={training: False})
    found = onnxruntime.InferenceSession(str(tmp_path / "m.onnx")).run(None, {"x": row})
    assert_same(found, [row, spectral.eval()(row).eval()], 1e-4)
