"""What the planner does to save passes over memory happens, and keeps the values."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kroton as kt
from kroton.compiler.plan.steps import NestStep
from random_graphs import eager_threads
from support import assert_same, randn


def planned(inputs, outputs, *calls):
    """The regions of a function, once its values have been checked on each call's arguments."""
    native, reference = (kt.function(inputs, outputs, backend=b) for b in ("cpu", "reference"))
    for arguments in calls:
        assert_same(native(*arguments), reference(*arguments), 1e-9)
    return native._levels().plan.regions


def nests_in(regions):
    return [step for region in regions for step in region.steps if isinstance(step, NestStep)]


def classifier(classes):
    x = kt.matrix(dtype="float64")
    w, b = kt.shared(randn(5, classes)), kt.shared(randn(classes))
    loss = kt.logsumexp(x @ w + b, axis=1).sum()
    return [x], [loss, *kt.grad(loss, [x, b])]


def test_nests_between_products_take_strips():
    with kt.config.change(num_threads=2):
        regions = planned(*classifier(900), [randn(400, 5)])
    (run,) = (
        run for r in regions for run in r.groups if run.strip != r.tile and len(run.steps) > 1
    )
    assert run.local


@settings(max_examples=12, deadline=None, derandomize=True, database=None)
@given(
    classes=st.integers(2, 70),
    rows=st.lists(st.integers(0, 90), min_size=2, max_size=2),
    choices=st.fixed_dictionaries(
        {
            "num_threads": st.sampled_from([1, 3, 16]),
            "vectors": st.sampled_from(["avx512", "avx2", "neon"]),
            "check_memory": st.sampled_from(["end", "start"]),
        }
    ),
)
def test_strips_of_any_shape(classes, rows, choices):
    with kt.config.change(**choices), eager_threads():
        assert planned(*classifier(classes), *([randn(n, 5)] for n in (200, *rows)))


@pytest.mark.parametrize("side", ["end", "start"])
def test_a_busy_nest_fetches_for_light_ones_and_may_overshoot(side):
    x = kt.matrix(dtype="float64")
    busy = kt.tanh(kt.sin(kt.exp(kt.cos(kt.tanh(x - x.mean(axis=1, keepdims=True))))))
    with kt.config.change(check_memory=side):
        calls = [randn(3, 7)], [randn(64, 65)], [randn(300, 200)]
        regions = planned([x], busy / (busy**2).sum(axis=1, keepdims=True), *calls)
    (host,) = (step for step in nests_in(regions) if step.nest.fetched)
    assert {access.buffer.role for access in host.nest.fetched} == {"given", "temporary"}


def test_what_a_product_needs_in_memory_is_computed_once():
    x, w = kt.matrix(dtype="float64"), kt.shared(randn(40, 30))
    h = kt.maximum(x, 0.5)
    regions = planned([x], [h @ w, h.T @ h, h.sum(axis=0)], [randn(50, 40)])
    computed = [expr.op for step in nests_in(regions) for expr in step.nest.expressions]
    assert computed.count("maximum") == 1


def test_a_reduction_stays_with_its_operand_before_a_loop():
    x = kt.matrix(dtype="float64")
    rows = kt.exp(kt.sin(x))
    last, _ = kt.scan(lambda h, row: (kt.tanh(h + row), None), x[0], rows @ kt.shared(np.eye(6)))
    regions = planned([x], last * rows.sum(axis=0), [randn(9, 6)])
    stages = {e.op: step.place.stage for step in nests_in(regions) for e in step.nest.expressions}
    sums = [step for step in nests_in(regions) if any(s.combiner for s in step.nest.stores)]
    assert {step.place.stage for step in sums} == {stages["exp"]}


@pytest.mark.parametrize("threads", [2, 16])
def test_threads_list_their_own_rows_of_a_long_scatter(threads):
    rows, values = kt.vector(dtype="int64"), kt.placeholder(shape=(None, 70), dtype="float64")
    total = kt.inc_subtensor(kt.zeros((50, 70), "float64")[rows], values)
    calls = ([np.arange(n) ** 2 % 50, randn(n, 70)] for n in (5000, 4096, 0))
    with kt.config.change(num_threads=threads, check_memory="end"):
        planned([rows, values], total, *calls)
