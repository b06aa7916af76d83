"""Each rewrite of loops changes the compiled graph as it says, and keeps the values."""

from unittest import mock

import numpy as np
import pytest

import kroton as kt
from kroton.core.scopes import Exit, Stack
from kroton.ops.broadcast import Sum
from kroton.ops.contraction import MatMul
from kroton.targets.cpu import loop_kernel, matmul, reuse, small_products
from support import assert_same, randn


def compiled(inputs, outputs, *arguments):
    """The frozen graph of a function, once its values have been checked."""
    native, reference = (kt.function(inputs, outputs, backend=b) for b in ("cpu", "reference"))
    assert_same(native(*arguments), reference(*arguments))
    return native.graph


def count(graph, kind, inside=None):
    """The nodes of a class, or with an op; all, or those inside or outside loops."""
    found = [
        x
        for x in graph.live.variables
        if x.producer == kind or (isinstance(kind, type) and isinstance(x.producer, kind))
    ]
    return sum(inside in (None, graph.scope(x).loop is not None) for x in found)


def recurrent_network():
    xs, h = kt.tensor3(dtype="float64"), kt.matrix(dtype="float64")
    w, u = kt.shared(randn(3, 4)), kt.shared(randn(4, 4) / 2)
    _, states = kt.scan(lambda h, x: (kt.tanh(x @ w + h @ u),) * 2, h, xs)
    return [xs, h], states, w, u, (randn(5, 2, 3), randn(2, 4))


def test_invariants_are_hoisted():
    xs, scale = kt.vector(dtype="float64"), kt.scalar(dtype="float64")
    total, _ = kt.scan(lambda h, x: (kt.sin(h) + x * kt.exp(scale), None), 0, xs)
    graph = compiled([xs, scale], total, randn(4), 0.3)
    assert (count(graph, kt.exp, inside=False), count(graph, kt.sin, inside=True)) == (1, 1)


def test_dead_carries_and_outputs_are_dropped():
    xs = kt.vector(dtype="float64")
    (kept, _), _ = kt.scan(
        lambda c, x: ((kt.sin(c[0]) + x, kt.exp(c[1])), kt.cos(c[0])), (xs[0],) * 2, xs
    )
    graph = compiled([xs], kept, randn(4))
    assert count(graph, kt.exp) == count(graph, kt.cos) == count(graph, Stack) == 0


def test_a_loop_read_at_its_last_row_keeps_no_others():
    h, steps = kt.vector(dtype="float64"), kt.scalar(dtype="int64")
    _, (states, others) = kt.scan(lambda h, _: (kt.sin(h), (kt.sin(h), 2 * h)), h, length=steps)
    assert count(compiled([h, steps], [states[-1], others[-1, 1:]], randn(3), 6), Stack) == 0


def test_the_last_row_of_a_loop_that_may_be_skipped_is_no_stack_either():
    h, steps = kt.vector(dtype="float64"), kt.scalar(dtype="int64")
    _, states = kt.scan(lambda g, _: (kt.sin(g) + h[2],) * 2, h, length=steps)
    assert count(compiled([h, steps], states[-1], randn(3), 6), Stack) == 0
    with pytest.raises(IndexError, match="index -1"):
        kt.function([h, steps], states[-1])([], 0)


def test_products_of_sequences_are_batched():
    inputs, states, *_, arguments = recurrent_network()
    graph = compiled(inputs, states, *arguments)
    assert (count(graph, MatMul, inside=False), count(graph, MatMul, inside=True)) == (1, 1)


def test_a_gradient_is_one_more_loop_with_one_product():
    """The twin merges, forward products are saved, and those for the weights come afterwards."""
    inputs, states, w, u, arguments = recurrent_network()
    cost = kt.sum(states**2)
    graph = compiled(inputs, [cost, *kt.grad(cost, [w, u])], *arguments)
    assert count(graph, Exit) == 2
    assert (count(graph, MatMul, inside=False), count(graph, MatMul, inside=True)) == (3, 2)


def test_outer_products_are_summed_after_the_loop():
    xs, u = kt.matrix(dtype="float64"), kt.shared(randn(4, 4) / 2)
    last, _ = kt.scan(lambda h, x: (kt.tanh(x + h @ u), None), xs[0], xs)
    assert count(compiled([xs], kt.grad(last.sum(), u), randn(5, 4)), MatMul, inside=False) == 1


def test_stacks_of_outer_products_are_summed_after_the_loop():
    xs, u = kt.tensor3(dtype="float64"), kt.shared(randn(4, 4) / 2)

    def slope(rows):
        last, _ = kt.scan(lambda h, x: (kt.tanh(x + h @ u), None), rows[0], rows)
        return kt.grad(last.sum(), u)

    graph = compiled([xs], kt.vmap(slope)(xs), randn(3, 5, 4))
    assert count(graph, MatMul, inside=False) == 1


def test_weights_are_packed_once():
    inputs, states, *_, arguments = recurrent_network()
    with (
        mock.patch.object(matmul, "PackStep", wraps=matmul.PackStep) as packing,
        mock.patch.object(small_products, "_DEEPEST", 0),
    ):
        compiled(inputs, states, *arguments)
    assert packing.call_count == 2  # Those of the loop, and those that project its inputs.


def test_a_small_body_is_one_kernel_that_resumes():
    xs = kt.vector(dtype="float64")
    _, totals = kt.scan(lambda h, x: (0.5 * h + x,) * 2, 0, xs, reverse=True)
    with (
        mock.patch.object(reuse, "loop_kernel", wraps=reuse.loop_kernel) as fusing,
        mock.patch.object(loop_kernel, "_WORK_BETWEEN_POLLS", 64),
    ):
        compiled([xs], totals, np.arange(100.0))
    assert fusing.call_count == 1


def test_a_total_over_examples_is_kept_for_each_and_summed_afterwards():
    xs, bias = kt.tensor3(dtype="float64"), kt.vector(dtype="float64")

    def step(state, x):
        h = kt.tanh(state[0] + x + bias)
        return (h, state[1] + (h * h).sum()), None

    (_, total), _ = kt.scan(step, (xs[0], 0.0), xs)
    graph = compiled([xs, bias], [total, kt.grad(total, bias)], randn(5, 6, 4), randn(4))
    sums = [x for x in graph.live.variables if isinstance(x.producer, Sum) and graph.scope(x).loop]
    assert [x.producer.axes for x in sums] == [(1,)]
