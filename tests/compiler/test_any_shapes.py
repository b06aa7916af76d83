"""A function takes any shapes. But for a few that need a new program, no Python runs."""

from unittest import mock

import numpy as np
import pytest

import kroton as kt
from kroton.demo import build_classifier
from kroton.targets.cpu import jit
from support import assert_same, python_entered, randn


@pytest.fixture
def compilations():
    """Gives how often kernels have been compiled or loaded."""
    with (
        mock.patch.object(jit, "compile_text", wraps=jit.compile_text) as compile_text,
        mock.patch.object(jit, "load", wraps=jit.load) as load,
    ):
        yield lambda: compile_text.call_count + load.call_count


def error_of_the_change(before, found, expected):
    got, want = (x.get_value().astype("float64") - before for x in (found, expected))
    return np.linalg.norm(got - want) / (np.linalg.norm(want) or 1)


def test_the_training_step_takes_200_unseen_batch_sizes(compilations):
    rng, shape = np.random.default_rng(0), (1, 4, 4)

    def batch(size):
        return rng.random((size, *shape), "float32"), rng.integers(0, 10, size)

    def training_step(backend):
        with kt.config.change(backend=backend, num_threads=2):
            step = build_classifier(shape, 10, steps=400).train_step
        return step, step.computation.shared_variables()

    (native, state), (reference, reference_state) = map(training_step, ("cpu", "reference"))
    _, entered = python_entered(native, *batch(32))
    assert entered and compilations()

    errors, slow_calls = [], 1
    for size in rng.permutation([n for n in range(1, 202) if n != 32]):
        before, arguments = [x.get_value() for x in state], batch(size)
        for x, value in zip(reference_state, before, strict=True):
            x.set_value(value)
        loss, entered = python_entered(native, *arguments)
        slow_calls += bool(entered)
        assert_same(loss, reference(*arguments), 1e-4)
        errors.append(max(map(error_of_the_change, before, state, reference_state)))
    # A near tie at a ReLU or in a pool may fall either way, and move one example's gradient.
    assert np.quantile(errors, 0.97) < 1e-3 and max(errors) < 0.1
    assert slow_calls <= 4


def test_new_sizes_indices_and_bounds_need_no_python(compilations):
    x, rows, stop = kt.matrix(), kt.vector(dtype="int64"), kt.scalar(dtype="int64")
    f = kt.function([x, rows, stop], (x[rows, :stop].sum(0), x.reshape(-1)[stop:]))
    for height, width, count in [(1, 1, 0), (70, 33, 5), (2, 0, 1), (300, 500, -3), (5, 2, 99)]:
        f(randn(height + 1, width + 1, dtype="float32"), np.array([0]), count + (count > 0))
        in_this_range = compilations()
        values, picked = randn(height, width, dtype="float32"), np.array([-1, 0, height // 2])
        got, entered = python_entered(f, values, picked, count)
        assert entered == []
        assert_same(got, [values[picked, :count].sum(0), values.reshape(-1)[count:]])
        assert compilations() == in_this_range


def test_a_shared_size_that_changes_is_compiled_for_once_in_each_range(compilations):
    data, weights = kt.shared(randn(5, 3)), kt.shared(randn(3, 2))
    f = kt.function([], kt.tanh(data @ weights).sum(0), updates={data: 2 * data})
    counts = []
    for rows in (5, 5, 9, 1, 400, 0, 500, 5, 7):
        values = randn(rows, 3)
        data.set_value(values)
        assert_same(f(), np.tanh(values @ weights.get_value()).sum(0))
        assert_same(data.get_value(), 2 * values)
        counts.append(compilations())
    assert counts[0] == counts[1] < counts[2] <= counts[4] == counts[-1]


def test_an_update_can_change_a_shape():
    log, item = kt.shared(np.zeros(0)), kt.vector(dtype="float64")
    append = kt.function([item], log.sum(), updates={log: kt.concatenate([log, item])})
    expected = np.zeros(0)
    for length in (1, 3, 0, 20_000, 2):
        assert_same(append(randn(length)), expected.sum())
        expected = np.concatenate([expected, randn(length)])
        assert_same(log.get_value(), expected)


def test_shared_variables_of_different_shapes_swap():
    a, b = kt.shared(randn(2, 3)), kt.shared(randn(4, 1))
    swap = kt.function([], updates={a: b, b: a})
    for first, second in [((4, 1), (2, 3)), ((2, 3), (4, 1))] * 2:
        swap()
        assert_same([a.get_value(), b.get_value()], [randn(*first), randn(*second)])


def test_a_shared_size_of_one_does_not_broadcast():
    bias, x = kt.shared(np.ones(1)), kt.vector(dtype="float64")
    f = kt.function([x], x + bias)
    assert_same(f([1.0]), np.array([2.0]))
    with pytest.raises(kt.errors.ShapeError):
        f([1.0, 2.0])
    bias.set_value(np.ones(2))
    assert_same(f([1.0, 2.0]), np.array([2.0, 3.0]))


def attention_training_step(backend):
    rng = np.random.default_rng(0)
    table, encoder, decoder, query = parameters = [
        kt.shared(rng.normal(size=shape) / 3) for shape in [(7, 6), (6, 6), (6, 6), (6, 6)]
    ]
    source, target = kt.matrix(dtype="int64"), kt.matrix(dtype="int64")
    zeros = kt.zeros((source.shape[1], 6), "float64")
    last, memory = kt.scan(lambda h, x: (kt.tanh(x + h @ encoder),) * 2, zeros, table[source])

    def decode(h, word):
        attention = kt.softmax(kt.sum(memory * (h @ query), axis=2), axis=0)
        context = kt.sum(attention[:, :, None] * memory, axis=0)
        return kt.tanh(table[word] + context @ decoder), kt.cross_entropy(h @ table.T, word)

    loss = kt.scan(decode, last, target)[1].mean()
    updates = kt.optim.Momentum(0.05).updates(loss, parameters)
    return kt.function([source, target], loss, updates=updates, backend=backend), parameters


def test_an_attention_model_takes_200_unseen_pairs_of_lengths():
    rng = np.random.default_rng(0)
    (native, state), (reference, expected) = map(attention_training_step, ("cpu", "reference"))

    def batch(lengths):
        return [rng.integers(0, 7, (length, 3)) for length in lengths]

    first = batch((21, 11))
    assert_same(native(*first), reference(*first))
    slow_calls = 1
    for lengths in rng.permutation([(a, b) for a in range(1, 21) for b in range(1, 11)]):
        arguments = batch(lengths)
        loss, entered = python_entered(native, *arguments)
        slow_calls += bool(entered)
        assert_same(loss, reference(*arguments), 1e-8)
    assert_same([x.get_value() for x in state], [x.get_value() for x in expected], 1e-8)
    assert slow_calls <= 4
