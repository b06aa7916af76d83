"""`jit` gives what the graph would, and traces again exactly when it must."""

import copy
import pickle
from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import pytest
import scipy.sparse

import kroton as kt
from kroton import data, nn, optim, train
from kroton.errors import ArgumentError, DuplicateUpdateError, GraphTypeError
from support import assert_same, randn

X, Y = randn(8, 3, dtype="float32"), randn(8, 2, dtype="float32")


def counted(function, **options):
    def traced(*args, **kwargs):
        jitted.traces += 1
        return function(*args, **kwargs)

    jitted = kt.jit(traced, **options)
    jitted.traces = 0
    return jitted


def network(*middle):
    return nn.Sequential(nn.Linear(3, 4, rng=0), *middle, kt.tanh, nn.Linear(4, 2, rng=1))


def test_only_dtypes_ranks_and_axes_of_size_one_trace_again(backend):
    add = counted(lambda a, b: a + b)
    for n in range(2, 202):
        assert_same(add(np.ones((n, 3)), np.arange(3.0)), np.ones((n, 3)) + np.arange(3.0))
    assert add.traces == 1
    pairs = [((4, 1), (1, 5)), ((2, 1), (1, 9)), ((1, 3), (3,)), ((0, 3), (3,)), ((), (2,))]
    for shapes in pairs:
        a, b = (randn(*shape) for shape in shapes)
        assert_same(add(a, b), a + b)
    assert add(X, X).dtype == "float32" and add.traces == 5


def test_containers_keywords_and_plain_results():
    Pair = namedtuple("Pair", "first second")

    @kt.jit
    def f(state, pair, *rest, scale=1.0, label="sum"):
        total = (state["a"] + state["b"][0] + pair.second + sum(rest)) * scale
        return {"total": total, "label": label, "pair": Pair(None, pair.first), "eye": np.eye(1)}

    one = np.ones(2, "float32")
    found = f({"a": one, "b": [one, None]}, Pair(one, 2), one, np.float32(3), scale=0.5)
    assert_same(found["total"], 4 * one)
    assert (found["label"], found["pair"].first, found["eye"]) == ("sum", None, [[1]])
    assert f({"b": [one, None], "a": 0 * one}, Pair(one, 2), label="x")["total"].tolist() == [3, 3]


def test_numbers_are_weak_and_may_be_sizes():
    f = counted(lambda x, rate, n: (x * rate)[:n] + kt.zeros(n, x.dtype))
    for rate, n in [(0.1, 2), (0.3, 1), (1e-3, 3)]:
        for x in (X[0], X[0].astype("float64")):
            assert_same(f(x, rate, n), (x * rate)[:n], 0)
    assert f.traces == 2


def test_static_arguments():
    @dataclass(frozen=True)
    class Settings:
        power: int

    @kt.jit(static=("axes", 1))
    def f(x, times, settings, axes=(0,), negate=False):
        traces.append(times)
        for _ in range(times):
            x = x**settings.power
        return (-x if negate else x).sum(axes)

    traces = []
    assert_same(f(X, 1, Settings(2)), (X**2).sum(0))
    assert_same(f(X, 1, Settings(2), (1,), True), -(X**2).sum(1))
    assert_same(f(X, times=2, settings=Settings(2), axes=[0, 1]), (X**4).sum())
    f(X[:5], 1, Settings(2))
    assert traces == [1, 1, 2]
    with pytest.raises(ArgumentError, match="has no argument 'axis' to make static"):
        kt.jit(lambda x, axes: x, static="axis")
    with pytest.raises(ArgumentError, match="cannot tell one set from another"):
        f(X, 1, {2})


def test_other_libraries_arrays():
    class Foreign:
        def __array__(self, dtype=None, copy=None):
            return X

    product = kt.jit(lambda a, x: a @ x)
    assert_same(product(scipy.sparse.eye(8, dtype="float32", format="coo"), Foreign()), X)
    with pytest.raises(ArgumentError, match="masked"):
        product(np.ma.masked_less(X, 0), X.T)


@pytest.mark.parametrize(
    "optimizer", [optim.Adam(0.1), optim.Accumulated(optim.Clipped(optim.Adam(0.1), norm=1), 2)]
)
def test_training_matches_a_function_across_traces(optimizer):
    def loss_of(model, x, y):
        return ((model(x) - y) ** 2).mean()

    ours, theirs, optimizer = (
        network(nn.LayerNorm(4)),
        network(nn.LayerNorm(4)),
        copy.copy(optimizer),
    )
    x, y = kt.matrix(), kt.matrix()
    loss = loss_of(theirs, x, y)
    expected = kt.function([x, y], loss, updates=optimizer.updates(loss, theirs.parameters()))

    @counted
    def step(x, y):
        loss = loss_of(ours, x, y)
        optimizer.updates(loss, ours.parameters())
        return loss

    for n in (8, 5, 1, 8, 1, 3):
        assert_same(step(X[:n], Y[:n]), expected(X[:n], Y[:n]), 1e-4)
    assert step.traces == 2


def test_layers_move_their_state_and_follow_their_mode():
    model = network(norm := nn.BatchNorm(4), nn.Dropout(0.5, rng=0))
    f = counted(lambda x: model(x))
    for _ in range(3):
        model.train()
        before = [x.get_value() for x in norm.named_state().values()]
        assert (f(X) != f(X)).any()
        after = [x.get_value() for x in norm.named_state().values()]
        assert (before[0] != after[0]).any()
        model.eval()
        assert_same(f(X), model(X).eval())
        assert_same([x.get_value() for x in norm.named_state().values()], after, 0)
    assert f.traces == 2


def test_a_changed_module_is_traced_again_and_a_new_value_is_not():
    model, optimizer = network(), optim.SGD(0.1)

    @counted
    def step(x):
        y = model(x)
        optimizer.updates((y**2).sum(), model.parameters())
        return y

    def check(traces):
        expected = model(X).eval()
        assert_same(step(X), expected)
        assert step.traces == traces

    check(1)
    model.layers[0].weight.set_value(np.ones((3, 4), "float32"))
    check(1)
    model.layers[2] = nn.Linear(4, 5, rng=3)
    check(2)
    model.layers[0].bias = None
    check(3)
    first = model.layers[0].freeze().weight.get_value()
    check(4)
    assert_same(model.layers[0].weight.get_value(), first, 0)
    model.layers.append(dropout := nn.Dropout(0.0, rng=0))
    check(5)
    dropout.rate = 0.999999
    assert not step(X).any()


def predict(x):
    return GLOBAL_MODEL(x)  # noqa: F821


def test_a_name_that_is_bound_to_another_module_is_followed(monkeypatch):
    by_global, by_closure = kt.jit(predict), kt.jit(lambda x: model(x))
    for seed in range(2):
        model = nn.Linear(3, 2, rng=seed)
        monkeypatch.setitem(globals(), "GLOBAL_MODEL", model)
        assert_same([by_global(X), by_closure(X)], [model(X).eval()] * 2)


class Counting(nn.Module):
    def __init__(self):
        self.calls = kt.shared(0.0)

    def forward(self, x):
        return x + self.calls

    def own_updates(self, graph):
        return {self.calls: self.calls + 1}

    @kt.jit
    def twice(self, x):
        return 2 * self(x)


def test_modules_as_functions_arguments_and_owners_of_methods():
    a, b = Counting(), Counting()
    f = kt.jit(lambda module, x: module(x))
    assert [kt.jit(a)(1.0), f(a, 1.0), f(b, 1.0), a.twice(1.0), b.twice(1.0)] == [1, 2, 1, 6, 4]
    assert pickle.loads(pickle.dumps(a)).twice(0.0) == 6
    assert pickle.loads(pickle.dumps(Counting.twice)) is Counting.twice
    assert pickle.loads(pickle.dumps(kt.jit(b)))(0.0) == 2


def test_an_inner_jitted_function_joins_the_graph():
    w = nn.Parameter([2.0])
    inner = kt.jit(lambda x: (w * x).sum())
    assert kt.jit(lambda: kt.grad(inner(np.array([3.0], "float32")), w))() == [3]
    x = kt.vector()
    assert inner(x).eval({x: [4]}) == 8


def test_updates_can_be_changed_and_averaged():
    w, optimizer = kt.shared(0.0), optim.SGD(1.0)
    average = optim.Average([w])

    @kt.jit
    def step(slope):
        updates = optimizer.updates(w * slope, [w])
        updates[w] = kt.clip(updates[w], -3, 3)
        average.updates(updates)

    assert (step(1.0), step(9.0)) == (None, None)
    assert (w.get_value(), average.values[w].get_value()) == (-3, -2)


def test_mistakes_with_state_are_refused():
    model, optimizer, n = network(), optim.Adam(), kt.shared(0)

    def reads_again(x):
        optimizer.updates(model(x).sum(), model.parameters())
        return model(x)

    with pytest.raises(ArgumentError, match=r"read after its update(.|\n)*return model\(x\)"):
        kt.jit(reads_again)(X)
    with pytest.raises(ArgumentError, match="make it once, outside"):
        kt.jit(lambda x: optim.Adam().updates(model(x).sum(), model.parameters()) and None)(X)
    with pytest.raises(DuplicateUpdateError, match="two updates"):
        kt.jit(lambda: [kt.update({n: n + 1}) for _ in range(2)])()
    with pytest.raises(ArgumentError, match="only within jit"):
        kt.update({n: n + 1})


@pytest.mark.parametrize(
    "condition",
    [lambda a, b: a if a == b else b, lambda a, b: a if a > 0 else b, lambda a, b: a != 1 or b],
)
def test_a_python_condition_names_its_line_and_the_remedy(condition):
    with pytest.raises(GraphTypeError, match=r"test_jit.py:\d+: .*lambda a, b(.|\n)*kt.cond"):
        kt.jit(condition)(1.0, 1.0)


def test_parameters_can_still_be_looked_up():
    model = network()
    frozen = model.layers[0].parameters()
    f = kt.jit(lambda: sum(p.size for p in model.parameters() if p not in frozen))
    assert f() == 10


def test_a_setting_is_followed():
    f = kt.jit(lambda x: x + 1)
    assert f.function(X).backend == "cpu"
    with kt.config.change(backend="reference"):
        assert f.function(X).backend == "reference"


def test_endless_tracing_is_pointed_out():
    f = kt.jit(lambda text: len(text))
    with pytest.warns(UserWarning, match="traced 32 times"):
        assert [f("a" * n) for n in range(70)] == list(range(70))


@pytest.mark.parametrize("kind", [kt.RandomStream, kt.random.NumPyStream])
def test_traces_go_on_from_one_anothers_draws(kind):
    def draws(*arguments):
        stream = kind(0)

        def f(x):
            _, steps = kt.scan(lambda c, _: (c, stream.normal(())), 0.0, kt.arange(2))
            return kt.concatenate([stream.normal((2,)), steps]) + x.sum()

        jitted = kt.jit(f)
        return [jitted(np.zeros(shape, "float32")) for shape in arguments], stream

    mixed, stream = draws(2, 1, (2, 2), 2)
    assert_same(mixed, draws(2, 2, 2, 2)[0], 0)
    assert len(np.unique(mixed)) == 16 and len(stream.state_updates) == 2


def test_a_seed_repeats_the_draws_of_all_traces():
    stream = kt.RandomStream(0)
    f = kt.jit(lambda twice: sum(stream.normal(()) for _ in range(1 + twice)))
    first = [f(True), f(False)]
    stream.seed(0)
    assert [f(True), f(False)] == first


@pytest.mark.parametrize("size", [3, len(X) - 1])  # The second leaves a batch of one example.
def test_fit_resumes_a_jitted_step(tmp_path, size):
    def run(name, epochs):
        model, optimizer = network(nn.Dropout(0.2, rng=0)), optim.Adam(0.1)

        @kt.jit
        def step(x, y):
            loss = ((model(x) - y) ** 2).mean()
            optimizer.updates(loss, model.parameters())
            return loss

        batches = data.Batches((X, Y), size, shuffle=True)
        train.fit(step, batches, epochs=epochs, checkpoint=tmp_path / name, progress=False)
        return [p.get_value() for p in model.parameters()]

    run("stopped", 1)
    assert_same(run("stopped", 3), run("alone", 3), 0)


def scaled_rows_in_a_loop(xp, x):
    if xp is np:
        return sum(row[:1] * row for row in x)
    return kt.scan(lambda total, row: (total + row[:1] * row, ()), kt.zeros_like(x[0]), x)[0]


COMPUTED_ONES = {
    "first column": lambda xp, x: x[:, :1] * x,
    "the rest": lambda xp, x: xp.exp(x[:, 3:]) * x[:, :3],
    "both axes": lambda xp, x: x[-1:] - x[:, 1:2] * x,
    "split": lambda xp, x: xp.where(xp.split(x, 4, axis=1)[2] > 0, x, 0),
    "loop": scaled_rows_in_a_loop,
}


@pytest.mark.parametrize("name", COMPUTED_ONES)
def test_a_computed_axis_of_size_one_broadcasts(name, backend):
    f, rng = COMPUTED_ONES[name], np.random.default_rng(0)
    value, slope = kt.jit(lambda x: f(kt, x)), kt.jit(kt.grad(lambda x: f(kt, x).sum()))
    for rows in 5, 3, 5:
        x, direction = rng.normal(size=(2, rows, 4))
        np.testing.assert_allclose(value(x), f(np, x))
        change = f(np, x + 1e-6 * direction).sum() - f(np, x - 1e-6 * direction).sum()
        assert np.vdot(slope(x), direction) == pytest.approx(change / 2e-6, abs=1e-6)


def test_only_the_axis_that_a_one_comes_from_is_traced_for():
    seen, calls = [], kt.shared(0)

    @kt.jit
    def f(scale, x):
        seen.append(x.static_shape)
        kt.update({calls: calls + 1})
        return scale * x[:, 3:] * x[:, :3]

    shapes = [(2, 6), (2, 4), (7, 4), (7, 6), (9, 4)]
    assert [f(2.0, np.ones(shape)).shape for shape in shapes] == [(n, 3) for n, _ in shapes]
    with pytest.raises(kt.errors.ShapeError, match="2 in one and 3 in the other"):
        f(2.0, np.ones((2, 5)))
    assert seen == [(None, None), (None, 4)] and calls.get_value() == len(shapes)
    first = kt.jit(lambda x: x[:1] + x)
    assert first.function(np.ones(3))(np.ones(3)).tolist() == [2, 2, 2]
    assert first(np.ones(0)).shape == (0,)


def test_a_short_axis_can_be_unpacked_also_within_a_loop():
    seen = []

    def turn(state, _):
        x, y = state
        return kt.stack([-y, x]), ()

    @kt.jit
    def f(states, angles):
        seen.append(states.static_shape)
        return kt.scan(turn, states, angles)[0][0] * states[:1] * states

    for count in 20, 30:
        states = np.arange(2.0 * count).reshape(2, count)
        np.testing.assert_array_equal(f(states, np.ones(21)), -states.prod(0) * states)
    assert seen == [(None, None), (2, None)]
    with pytest.raises(kt.errors.GraphTypeError, match=r"(?s)cannot unpack.*kt.scan"):
        kt.jit(lambda x: sum(x))(np.ones(17))
