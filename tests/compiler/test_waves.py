"""Regions that run at the same time give the right values, the same bits and the same errors."""

from unittest import mock

import numpy as np
import pytest

import kroton as kt
from kroton.compiler.plan import planner
from random_graphs import eager_threads, eager_winograd
from support import assert_same, randn


def branches(backend="cpu"):
    """A training step of three towers, which share nothing but their input and their loss."""
    x, rows = kt.matrix(dtype="float64"), kt.vector(dtype="int64")
    weights = [kt.shared(randn(20, n) / 5) for n in (3, 17, 70)]
    loss = sum((kt.tanh(x @ w)[rows] ** 2).sum(axis=0).max() for w in weights)
    updates = [(w, w - 0.1 * g) for w, g in zip(weights, kt.grad(loss, weights), strict=True)]
    return kt.function([x, rows], loss, updates=updates, backend=backend), weights


def trained(f, weights):
    losses = [
        f(np.cos(np.arange(n * 20.0)).reshape(n, 20), np.arange(n)[::-2]) for n in (90, 5, 90)
    ]
    return [*losses, *(w.get_value() for w in weights)]


def starting_alike(first, second):
    for ours, theirs in zip(first[1], second[1], strict=True):
        theirs.set_value(ours.get_value())
    return trained(*first), trained(*second)


def waves_of(f):
    return {region.wave for region in f._levels().plan.regions} - {None}


@pytest.mark.parametrize("check_memory", ["off", "end"])
@pytest.mark.parametrize("threads", [2, 5, 16])
def test_the_values_are_the_references(threads, check_memory):
    with kt.config.change(num_threads=threads, check_memory=check_memory), eager_threads():
        made = branches()
        assert_same(*starting_alike(made, branches("reference")), 1e-9)
        assert waves_of(made[0])


def test_waves_change_no_bit():
    with kt.config.change(num_threads=16), eager_threads():
        overlapped, plain = branches(), branches()
        for ours, theirs in zip(overlapped[1], plain[1], strict=True):
            theirs.set_value(ours.get_value())
        found = trained(*overlapped)
        with mock.patch.object(planner, "form_waves"):
            expected = trained(*plain)
            assert not waves_of(plain[0])
    assert [x.tobytes() for x in found] == [x.tobytes() for x in expected]


def test_a_trap_in_a_wave_leaves_every_variable_as_it_was():
    x, first, second = kt.vector(), kt.vector(dtype="int64"), kt.vector(dtype="int64")
    total = kt.shared(np.zeros(500, "float32"))
    with kt.config.change(num_threads=16), eager_threads():
        f = kt.function([x, first, second], [x[first], x[second]], updates={total: total + 1})
        messages = set()
        for _ in range(20):
            with pytest.raises(IndexError) as caught:
                f(np.ones(9, "float32"), np.arange(400), np.arange(300) - 200)
            messages.add(str(caught.value))
        assert waves_of(f)
    assert len(messages) == 1 and not total.get_value().any()


def test_a_function_with_work_for_one_thread_has_no_waves():
    with kt.config.change(num_threads=16):
        x, w = kt.matrix(), kt.shared(np.ones((8, 8), "float32"))
        f = kt.function([x], [(x @ w)[::-1] @ w, kt.exp(x.T)])
        f(np.ones((3, 8), "float32"))
        assert not waves_of(f)


def convolutions(backend="cpu"):
    """Filters of three kinds, whose gradients are all deferred, with a trap in between."""
    x, rows = kt.placeholder(shape=(None, 8, None, None)), kt.vector(dtype="int64")
    shapes = [(16, 8, 3, 3), (24, 16, 1, 1), (8, 24, 3, 3)]
    weights = [kt.shared(randn(*shape, dtype="float32") / 12) for shape in shapes]
    h = x
    for w in weights:
        h = kt.tanh(kt.conv(h, w, padding=w.get_value().shape[-1] // 2))
    loss = (h[rows] ** 2).mean()
    updates = [(w, w - g) for w, g in zip(weights, kt.grad(loss, weights), strict=True)]
    return kt.function([x, rows], loss, updates=updates, backend=backend), weights


@pytest.mark.parametrize("winograd", [False, True])
def test_filters_gradients_run_as_one_batch_of_few_partitions(winograd):
    settings = kt.config.change(num_threads=16, winograd=winograd, check_memory="end")
    with settings, eager_threads(), eager_winograd(overlaps=True):
        (f, ours), (reference, theirs) = convolutions(), convolutions("reference")
        for w, other in zip(ours, theirs, strict=True):
            other.set_value(w.get_value())
        for batch in (16, 9):
            given = randn(batch, 8, 6, 7, dtype="float32"), np.arange(batch)[::-1]
            assert_same(f(*given), reference(*given), 1e-4)
        levels = f._levels()
    assert_same([w.get_value() for w in ours], [w.get_value() for w in theirs], 1e-4)
    batch = [region for region in levels.plan.regions if region.is_deferred]
    assert len(batch) > 1 and len({region.wave for region in batch}) == 1
    assert min(levels.estimate.unguarded(region.partitions) for region in batch) < 16
