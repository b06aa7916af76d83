"""Threads take examples through a decoder's loop, though its memory has them on an inner axis."""

import numpy as np
import pytest

import kroton as kt
from kroton.compiler.plan.steps import LoopStep
from kroton.errors import ShapeError
from support import assert_same, randn


def both_backends(build, shapes):
    inputs = [kt.placeholder(shape=shape, dtype="float64") for shape in shapes]
    outputs = build(*inputs)
    return (kt.function(inputs, outputs, backend=backend) for backend in ("cpu", "reference"))


def first_of(memory):
    """Work that is hoisted and can fail, so that a loop with no steps is skipped."""
    return memory[(0 * memory.sum()).astype("int64")]


def decoder(memory, xs):
    query, score = kt.shared(randn(40, 40) / 6), kt.shared(randn(40) / 6)

    def step(h, x):
        weights = kt.softmax((kt.tanh(memory + h @ query) * score).sum(axis=2), axis=0)
        return (kt.tanh(x + first_of(memory) + (weights[:, :, None] * memory).sum(axis=0)),) * 2

    states = kt.scan(step, memory[0], xs)[1]
    return [states, *kt.grad(kt.sin(states).sum(), [memory, xs, query, score])]


@pytest.mark.parametrize(("threads", "declared"), [(2, False), (16, False), (16, True)])
def test_both_passes_are_one_kernel(threads, declared):
    arrays = [randn(45, 37, 40), randn(5, 37, 40)]
    with kt.config.change(num_threads=threads, check_memory="end"):
        f, reference = both_backends(decoder, [a.shape if declared else [None] * 3 for a in arrays])
    assert_same(f(*arrays), reference(*arrays))
    steps = [step for region in f._levels().plan.regions for step in region.steps]
    assert [bool(step.examples) for step in steps if isinstance(step, LoopStep)] == [True, True]


def test_axes_that_only_a_step_needs_to_be_equal_may_differ_if_none_runs():
    def build(memory, xs):
        return kt.scan(lambda h, x: (h + x + first_of(memory), None), memory.sum(axis=0), xs)[0]

    (f, reference), memory = both_backends(build, [[None] * 3] * 2), randn(3, 4, 2)
    for xs in randn(5, 4, 2), np.ones((0, 6, 2)), np.ones((0, 3, 2)), randn(2, 4, 2):
        assert_same(f(memory, xs), reference(memory, xs))
    with pytest.raises(ShapeError, match="4 in one and 6 in the other"):
        f(memory, randn(5, 6, 2))
