"""Optimisers, clipping and schedules in a model's compiled step, against NumPy."""

import numpy as np
import pytest

import kroton as kt
from kroton import nn, optim
from kroton.errors import ArgumentError
from kroton.ops.gather import Scatter
from support import assert_same, evaluate, randn


def sgd(w, slope):
    while True:
        yield (w := w - 0.1 * slope(w))


def momentum(w, slope, nesterov=False):
    v = 0
    while True:
        v = 0.8 * v + slope(w)
        yield (w := w - 0.1 * (slope(w) + 0.8 * v if nesterov else v))


def adam(w, slope, decay=0.0):
    m = v = t = 0
    while True:
        m, v, t = 0.9 * m + 0.1 * slope(w), 0.999 * v + 0.001 * slope(w) ** 2, t + 1
        step = m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8)
        yield (w := w - 0.1 * (step + decay * w))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("optimizer", "oracle", "options"),
    [
        (optim.SGD(0.1), sgd, {}),
        (optim.Momentum(0.1, 0.8), momentum, {}),
        (optim.Momentum(0.1, 0.8, nesterov=True), momentum, {"nesterov": True}),
        (optim.Adam(0.1), adam, {}),
        (optim.Adam(0.1, weight_decay=0.3), adam, {"decay": 0.3}),
    ],
)
def test_optimizer(optimizer, oracle, options, dtype, backend):
    start = randn(1, 17, dtype=dtype)
    params = [nn.Parameter(start), kt.shared(start)]
    loss = sum(kt.sin(param).sum() for param in params)
    step, expected = (
        kt.function([], updates=optimizer.updates(loss, params)),
        oracle(start, np.cos, **options),
    )
    for _ in range(5):
        step()
        assert_same([param.get_value() for param in params], [next(expected)] * 2)


@pytest.mark.parametrize("penalty", [0, 0.5])
def test_sgd_on_an_embedding(penalty, backend):
    table, ids = nn.Embedding(6, 3, rng=0), kt.matrix(dtype="int32")
    loss = (table(ids) ** 2).sum() + table(ids[0]).sum()
    if penalty:
        loss += penalty * table.weight.sum()
    updates = optim.SGD(0.1).updates(loss, table.parameters())
    assert isinstance(updates[table.weight].producer, Scatter) == (not penalty)
    old, rows = table.weight.get_value(), np.array([[1, 4], [1, -1]], "int32")
    kt.function([ids], updates=updates)(rows)
    slope = np.full_like(old, penalty)
    np.add.at(slope, rows, 2 * old[rows])
    np.add.at(slope, rows[0], 1)
    assert_same(table.weight.get_value(), old - 0.1 * slope)


@pytest.mark.parametrize("scale, factor", [(0, 1), (0.1, 1), (10, 0.02), (1e30, 2e-31)])
def test_clipping_by_the_global_norm(scale, factor, backend):
    grads = [np.float32([[3 * scale, 0]]), np.float32(-4 * scale)]
    clipped = evaluate(lambda *xs: optim.clip_by_global_norm(xs, 1), grads)
    assert_same(clipped, [g * np.float32(factor) for g in grads])
    with pytest.raises(ArgumentError, match="positive"):
        optim.clip_by_global_norm([kt.vector()], 0)


def test_a_schedule_advances_once_for_each_step(backend):
    a, b = kt.shared(0.0), kt.shared(0.0)
    rate = optim.one_cycle(2.0, 10, start=0.1, end=0.01)
    step = kt.function([], rate, updates=optim.SGD(rate).updates(a + b, [a, b]))
    rates = np.array([step() for _ in range(12)])
    assert rates[[0, 3, 10, 11]] == pytest.approx([0.2, 2, 0.02, 0.02])
    assert (np.sign(np.diff(rates)) == [1] * 3 + [-1] * 7 + [0]).all()
    assert a.get_value() == b.get_value() == pytest.approx(-rates.sum())
