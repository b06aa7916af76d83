"""Regions that run at the same time give the right values, the same bits and the same errors."""

from unittest import mock

import numpy as np
import pytest

import kroton as kt
from kroton.compiler.plan import planner
from random_graphs import eager_threads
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
