"""Deep graphs, wide graphs, many shapes and many calls. Each case runs in a child."""

import itertools
import math
import pickle
import sys

import numpy as np
import theano.tensor as T
from numpy.testing import assert_allclose, assert_array_equal

import theano
from robust_child import isolated, memory_grows_less_than, needs_procfs

LINKS = 6667  # Three operations a link: just over 20,000 in all.
START = np.array([0.1, 1.0, 2.5])


def deep_chain():
    sys.setrecursionlimit(1000)
    x = end = T.dvector("x")
    for _ in range(LINKS):
        end = end + 1e-4 * T.sin(end)
    return x, end


def deep_chain_reference():
    value, slope = START, np.ones(3)
    for _ in range(LINKS):
        slope = slope * (1 + 1e-4 * np.cos(value))
        value = value + 1e-4 * np.sin(value)
    return value, slope


@isolated
def test_deep_chain_compiles_and_its_function_pickles():
    x, end = deep_chain()
    f = theano.function([x], end)
    value, _ = deep_chain_reference()
    assert_allclose(f(START), value, rtol=1e-9)
    assert_allclose(pickle.loads(pickle.dumps(f))(START), value, rtol=1e-9)
    assert sys.getrecursionlimit() == 1000


@isolated
def test_deep_chain_gradient():
    x, end = deep_chain()
    f = theano.function([x], theano.grad(end.sum(), x))
    assert_allclose(f(START), deep_chain_reference()[1], rtol=1e-9)
    assert sys.getrecursionlimit() == 1000


@isolated
def test_deep_chain_graph_pickles():
    x, end = pickle.loads(pickle.dumps(deep_chain()))
    assert_allclose(end.eval({x: START}), deep_chain_reference()[0], rtol=1e-9)
    assert sys.getrecursionlimit() == 1000


@isolated
def test_two_thousand_inputs():
    inputs = [T.dvector(f"x{number}") for number in range(2000)]
    total = sum(x if number % 3 else -x for number, x in enumerate(inputs))
    f = theano.function(inputs, total)
    values = np.random.RandomState(0).randn(2000, 3)
    signs = np.where(np.arange(2000) % 3, 1.0, -1.0)
    assert_allclose(f(*values), signs @ values, rtol=1e-9)


@isolated
def test_two_thousand_shared_variables_update_at_once():
    values = np.random.RandomState(1).randn(2000, 3)
    cells = [theano.shared(row.copy()) for row in values]
    updates = [(cell, cell + cells[number - 1]) for number, cell in enumerate(cells)]
    f = theano.function([], [], updates=updates)
    for _ in range(3):
        f()
        values = values + np.roll(values, 1, axis=0)
    assert_allclose([cell.get_value() for cell in cells], values, atol=1e-12)


@isolated
def test_training_step_of_three_hundred_layers():
    scales = 1 / (2.0 + np.arange(300))
    x = hidden = T.dmatrix("x")
    weights = [theano.shared(scale * np.eye(4)) for scale in scales]
    for w in weights:
        hidden = hidden + T.tanh(T.dot(hidden, w))
    cost = (hidden**2).mean()
    slopes = theano.grad(cost, weights)
    updates = [(w, w - 0.01 * slopes[number]) for number, w in enumerate(weights)]
    got = theano.function([x], cost, updates=updates)(np.ones((2, 4)))

    # All eight activations of a layer are equal, so one number follows them there and back.
    levels = [1.0]
    for scale in scales:
        levels.append(levels[-1] + math.tanh(scale * levels[-1]))
    assert_allclose(got, levels[-1] ** 2, rtol=1e-9)
    back = levels[-1] / 4
    for number, scale in reversed(list(enumerate(scales))):
        inner = back / math.cosh(scale * levels[number]) ** 2
        expected = scale * np.eye(4) - 0.01 * 2 * levels[number] * inner
        assert_allclose(weights[number].get_value(), expected, rtol=1e-8, err_msg=str(number))
        back += scale * inner


@needs_procfs
@isolated
def test_five_hundred_shapes_with_bounded_memory():
    x, w = T.dmatrix("x"), T.dmatrix("w")
    f = theano.function([x, w], T.tanh(T.dot(x, w)).sum(axis=0))
    rng = np.random.RandomState(2)

    def check(rows, inner):
        xv, wv = rng.randn(rows, inner), rng.randn(inner, 1 + (rows + inner) % 11)
        assert_allclose(f(xv, wv), np.tanh(xv @ wv).sum(axis=0), atol=1e-10)

    for size in (1, 2, 30, 200):
        check(size, size)
    with memory_grows_less_than(64):
        for rows, inner in itertools.product(range(1, 176, 7), range(1, 181, 9)):
            check(rows, inner)


@needs_procfs
@isolated
def test_many_calls_keep_memory_flat():
    total, x = theano.shared(np.zeros(8)), T.dvector("x")
    outputs = [T.tanh(x), T.dot(x, total)]
    f = theano.function([x], outputs, updates=[(total, total + x)])
    for _ in range(10_000):
        f(np.ones(8))
    with memory_grows_less_than(8):  # About forty bytes a call: less than any array.
        for _ in range(200_000):
            f(np.ones(8))
    assert_array_equal(total.get_value(), np.full(8, 210_000.0))


@needs_procfs
@isolated
def test_replaced_values_of_a_shared_variable_are_freed():
    """Aesara issues 849, 851 and 852: a view kept each old value alive."""
    table = theano.shared(np.zeros((250, 500)))
    f = theano.function([], [table.T.sum(axis=1), table.reshape((500, 250))[-1]])

    def replace(times):
        for fill in range(times):
            table.set_value(np.full((250, 500), float(fill)))
            sums, row = f()
            assert_array_equal(sums, np.full(500, 250.0 * fill))
            assert_array_equal(row, np.full(250, fill))

    replace(20)
    with memory_grows_less_than(64):  # Each value is a megabyte.
        replace(400)


@isolated
def test_float32_sum_of_a_hundred_million_elements():
    v = T.fvector("v")
    f = theano.function([v], [v.sum(), v.mean()])
    tenth = np.float32(0.1)
    total, mean = f(np.full(10**8, tenth))
    assert total.dtype == mean.dtype == "float32"
    assert_allclose(float(total), 10**8 * float(tenth), rtol=1e-6)
    assert_allclose(float(mean), float(tenth), rtol=1e-6)
