"""Eager calls give the right values at any shape, and compile only a few programs."""

import numpy as np
import pytest

import kroton as kt
from kroton.errors import GraphTypeError, ShapeError
from kroton.extend import eager
from support import assert_same, randn


@pytest.fixture
def programs(monkeypatch):
    """A list that grows with each eager program that is made."""
    made, make = [], eager.InPlace.__init__
    monkeypatch.setattr(eager.InPlace, "__init__", lambda *a: made.append(a[0]) or make(*a))
    return made


@eager.remembered
def function_of(graph):
    return eager.in_place(graph.inputs, graph.outputs)


def at_fixed_shapes(build, *arrays, family=None):
    inputs = [kt.placeholder(shape=a.shape, dtype=a.dtype) for a in arrays]
    graph, numbers = eager.generalized(inputs, [build(*inputs)], family or build)
    return function_of(graph)(*arrays, *numbers)[0]


def merged_rows(x):
    return x.reshape(x.static_shape[0] * x.static_shape[1], 2)[1:]


def with_gradient(x):
    w = np.arange(18.0).reshape(1, 2, 3, 3)
    y = kt.max_pool(kt.conv(x[:, None] * np.ones((2, 1, 1)), w, padding=1), 2)
    return kt.grad(kt.mean(y**2), x)


BUILDS = {
    "reshape": merged_rows,
    "mean": lambda x: kt.mean(x, (0, 1), keepdims=True) + x,
    "positions": lambda x: x + kt.arange(x.static_shape[1] + 3, dtype=x.dtype)[3:, None],
    "declared": lambda x: kt.specify_shape(x[x[:, 0, 0] < 9], x.static_shape),
    "convolution": with_gradient,
}


@pytest.mark.parametrize("build", BUILDS.values(), ids=BUILDS)
def test_graphs_for_many_shapes_share_a_few_programs(build, programs):
    # Sizes that are equal at first part later, and the first shape comes back.
    for shape in [(3, 3), (4, 4), (5, 4), (7, 9), (2, 6), (12, 5), (6, 11), (3, 3)]:
        x = randn(*shape, 2)
        with kt.config.change(backend="reference"):
            want = build(kt.constant(x)).eval()
        assert_same(at_fixed_shapes(build, x), want, 1e-9)
    assert len(programs) <= 4


def test_sizes_of_one_and_zero_keep_their_meaning():
    for shapes in [[(3, 4), (3, 4)], [(1, 4), (5, 4)], [(5, 1), (1, 6)], [(0, 4), (1, 4)]]:
        a, b = (randn(*shape) for shape in shapes)
        assert_same(at_fixed_shapes(kt.add, a, b), a + b)


def test_a_declared_size_is_still_checked_once_it_varies():
    def positives(x):
        return kt.specify_shape(x[x > 0], (x.static_shape[0] - 1,))

    for count in (3, 4, 5):
        assert_same(at_fixed_shapes(positives, np.arange(count * 1.0)), np.arange(1.0, count))
    with pytest.raises(ShapeError):
        at_fixed_shapes(positives, np.ones(6))


def test_a_family_keeps_its_constants_apart(programs):
    x, family = randn(3), object()
    for power in (2, 3, 4, 5):
        assert_same(at_fixed_shapes(lambda x, n=power: x**n, x, family=family), x**power)
    assert len(programs) == 2
    assert_same(at_fixed_shapes(lambda x: x**6, x, family=(family, 6)), x**6)
    assert len(programs) == 3


def test_an_input_that_is_not_listed_is_named():
    x, stray = kt.placeholder(shape=(2,)), kt.placeholder("stray", shape=(2,))
    with pytest.raises(GraphTypeError, match="stray"):
        eager.generalized([x], [x + stray])


def test_a_call_compiles_for_options_and_settings_but_not_for_sizes(programs):
    def scaled_sum(x, factor, axis):
        return kt.sum(x * factor, axis)

    for rows in (2, 1, 5):
        x = randn(rows, 3)
        assert_same(eager.call(scaled_sum, [x, rows / 2], 1), x.sum(1) * rows / 2)
    assert len(programs) == 1
    out = np.empty(3)
    assert eager.call(scaled_sum, [x.T, 2.0], 1, out=out) is out
    assert_same(out, 2 * x.sum(0))
    with kt.config.change(nan_guard=True), pytest.raises(kt.errors.NumericalError):
        eager.call(scaled_sum, [x, np.nan], 1)
