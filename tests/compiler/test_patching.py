"""Writes to some rows of a carry or a shared variable, which leave the other rows in place."""

import os
import signal

import numpy as np
import pytest

import kroton as kt
from kroton.compiler.plan.steps import LoopStep, NestStep
from kroton.core import sizes as sz
from kroton.errors import BoundsError, CheckError
from support import assert_same, randn

ROWS, WIDTH = 37, 3


def whole_copies(f, arguments, *, in_loops):
    """The nests that write a value as large as the table, with those of loops' kernels."""
    steps = [step for region in f._levels(arguments).plan.regions for step in region.steps]
    steps += [inner for step in steps if isinstance(step, LoopStep) for inner in step.body.steps]
    nests = (s for s in steps if isinstance(s, NestStep) and (s.place.loop or not in_loops))
    return [s for s in nests if not s.nest.reduced and sz.product(s.nest.sizes) == ROWS * WIDTH]


def then_read(table, i, x):
    new = kt.set_subtensor(table[i], x)
    return new, kt.tanh(new @ x).sum()


def old_row_and_new_table(table, i, x):
    new = kt.set_subtensor(table[i], x)
    return new, (new.sum(0) - table[i]) @ x


def both_tables(table, i, x):
    new = kt.inc_subtensor(table[i], x)
    return new, new.sum(0) * (table.T @ table[:, 0])


def swapped_rows(table, i, x):
    new = kt.set_subtensor(kt.set_subtensor(table[i], table[i - 1])[i - 1], table[i])
    return new, new[i - 1] + x


def read_between_writes(table, i, x):
    middle = kt.set_subtensor(table[i, :2], x[:2])
    new = kt.inc_subtensor(middle[i // 2], middle[i] * x)
    return new, middle[i // 2] + new[i // 2]


def repeated_places(table, i, x):
    new = kt.inc_subtensor(table[kt.stack([i, 0, i])], x)
    return new, new.max(0) + table[i]


def only_sometimes(table, i, x):
    new = kt.ifelse(x[0] > 0, kt.set_subtensor(table[i], table[i - 1] + x), table)
    return new, new.sum(0) + table[i]


def old_value_as_an_index(table, i, x):
    j = abs(table[i, 0] * 5).astype("int64") % ROWS
    new = kt.set_subtensor(table[i], x)
    return new, new[j]


def read_by_a_loop(table, i, x):
    new = kt.set_subtensor(table[i], x)
    return new, kt.scan(lambda h, row: (kt.sin(h + row), None), table[i], new)[0]


def written_by_a_loop(table, i, x):
    def step(table, j):
        return kt.inc_subtensor(table[i, j], x[j] * table[i - 1, j]), None

    return kt.scan(step, table, kt.arange(WIDTH))[0], table[i]


def whole_difference(table, i, x):
    new = kt.set_subtensor(table[i], x)
    return new, (new - table).sum(0)


def old_table_in_a_later_loop(table, i, x):
    new = kt.set_subtensor(table[i], x)
    return new, kt.scan(lambda h, row: (kt.sin(h + row), None), new[i], table)[0]


def either_write(table, i, x):
    new = kt.ifelse(x[0] > 0, kt.set_subtensor(table[i], x), kt.inc_subtensor(table[0], x))
    return new, new.sum(0)


def write_that_is_read_anyway(table, i, x):
    written = kt.set_subtensor(table[i], x)
    return kt.ifelse(x[0] > 0, written, table), written.sum(0)


IN_PLACE = [
    then_read,
    old_row_and_new_table,
    both_tables,
    swapped_rows,
    read_between_writes,
    repeated_places,
    only_sometimes,
    old_value_as_an_index,
    read_by_a_loop,
]
COPIED = [whole_difference, old_table_in_a_later_loop, either_write, write_that_is_read_anyway]
PLACES = np.array([3, -1, 3, 0, 36, 4])


@pytest.mark.parametrize("step", [*IN_PLACE, written_by_a_loop, *COPIED])
def test_a_carry(step):
    arrays = [randn(ROWS, WIDTH), PLACES, randn(len(PLACES), WIDTH)]
    first, places, xs = inputs = [kt.placeholder(shape=a.shape, dtype=a.dtype) for a in arrays]
    results = kt.scan(lambda table, row: step(table, *row), first, (places, xs))
    f = kt.function(inputs, list(results))
    assert_same(f(*arrays), kt.function(inputs, list(results), backend="reference")(*arrays))
    assert step in COPIED or not whole_copies(f, arrays, in_loops=True)


def stepping(step, **options):
    table = kt.shared(np.random.default_rng(0).normal(size=(ROWS, WIDTH)))
    i, x = kt.scalar("i", dtype="int64"), kt.placeholder("x", shape=(WIDTH,), dtype="float64")
    new, y = step(table, i, x)
    return kt.function([i, x], y, updates={table: new}, **options), table


@pytest.mark.parametrize("step", [*IN_PLACE, written_by_a_loop, *COPIED])
def test_a_shared_variable(step):
    (f, table), (oracle, expected) = stepping(step), stepping(step, backend="reference")
    for i, x in zip(PLACES, randn(len(PLACES), WIDTH).astype("float64"), strict=True):
        assert_same([f(i, x), table.get_value()], [oracle(i, x), expected.get_value()])
    assert step not in IN_PLACE or not whole_copies(f, [i, x], in_loops=False)


@pytest.mark.parametrize("step", IN_PLACE)
@pytest.mark.parametrize("check_memory", [None, "end"])
def test_a_call_that_fails_after_its_write_changes_nothing(step, check_memory):
    def failing(table, i, x):
        new, y = step(table, i, x)
        return new, y.sum() + x[kt.where(new[i].sum() < 1e9, WIDTH, 0)]

    with kt.config.change(**({"check_memory": check_memory} if check_memory else {})):
        f, table = stepping(failing)
    before = table.get_value()
    with pytest.raises(BoundsError):
        f(5, np.ones(WIDTH))
    np.testing.assert_array_equal(table.get_value(), before)


def test_a_trap_in_a_later_loop_undoes_the_write():
    def step(table, i, x):
        new = kt.set_subtensor(table[i], x)
        return new, kt.scan(lambda h, row: (kt.require(h + row, row[0] < 9), None), x, new)[0]

    f, table = stepping(step)
    f(4, np.full(WIDTH, 8.0))
    before = table.get_value()
    with pytest.raises(CheckError):
        f(5, np.full(WIDTH, 10.0))
    np.testing.assert_array_equal(table.get_value(), before)
    assert before[4, 0] == 8


def test_an_array_that_was_lent_out_keeps_its_contents():
    f, table = stepping(then_read)
    lent, before = table.get_value(borrow=True), table.get_value()
    f(5, np.ones(WIDTH))
    np.testing.assert_array_equal(lent, before)
    assert table.get_value()[5].tolist() == [1] * WIDTH


def test_a_host_step_sees_the_value_from_before_the_call():
    seen = []

    class Look(kt.Op):
        def make_node(self, x):
            return kt.Apply(self, [x], [x.type()])

        def perform(self, node, inputs, outputs):
            seen.extend([table.get_value(), read()])
            outputs[0][0] = inputs[0].copy()

    def step(table, i, x):
        new = kt.set_subtensor(table[i], x)
        return new, Look()(new.sum(0))

    f, table = stepping(step)
    read, before = kt.function([], table * 1), table.get_value()
    f(5, np.ones(WIDTH))
    np.testing.assert_array_equal(seen, [before, before])
    assert table.get_value()[5].tolist() == [1] * WIDTH


@pytest.mark.skipif(os.name != "posix", reason="it needs a timer's signal")
def test_an_interrupted_call_changes_nothing():
    seen = []

    def step(table, i, x):
        new = kt.set_subtensor(table[i], x)
        return new, kt.while_loop(lambda h: h[0] > 0, lambda h: abs(kt.sin(h)) + new[i], x)

    def interrupt(*_):
        seen.append(table.get_value())
        raise KeyboardInterrupt

    f, table = stepping(step)
    f(0, -np.ones(WIDTH))
    before, previous = table.get_value(), signal.signal(signal.SIGVTALRM, interrupt)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)
        with pytest.raises(KeyboardInterrupt):
            f(5, np.ones(WIDTH))
    finally:
        signal.signal(signal.SIGVTALRM, previous)
    np.testing.assert_array_equal([*seen, table.get_value()], [before, before])


@pytest.mark.parametrize(
    ("order", "copies"), [((1, 2, 3), 3), ((1, 0, 3), 4), ((1, 2, 0), 4), ((3, 0, 0), 3)]
)
def test_carries_that_take_one_anothers_places_are_saved_only_in_a_cycle(order, copies):
    def step(state, _):
        values = [*state, kt.sin(sum(state)[::-1])]
        return tuple(values[n] for n in order), None

    arrays = list(randn(3, ROWS, WIDTH))
    inputs = [kt.placeholder(shape=a.shape, dtype=a.dtype) for a in arrays]
    finals = list(kt.scan(step, tuple(inputs), length=5)[0])
    f = kt.function(inputs, finals)
    assert_same(f(*arrays), kt.function(inputs, finals, backend="reference")(*arrays))
    buffers = f._levels(arrays).plan.allocations.values()
    assert sum(each.reason.name in ("CARRY", "SNAPSHOT") for each in buffers) == copies


def test_a_carry_that_nothing_else_reads_is_written_where_it_lies():
    def step(table, x):
        return kt.sin(kt.inc_subtensor(table[2], x)[::-1]), None

    arrays = [randn(ROWS, WIDTH), randn(4, WIDTH)]
    inputs = [kt.placeholder(shape=a.shape, dtype=a.dtype) for a in arrays]
    last, _ = kt.scan(step, *inputs)
    f = kt.function(inputs, last)
    assert_same(f(*arrays), kt.function(inputs, last, backend="reference")(*arrays))
    assert all(each.reason.name != "PIECES" for each in f._levels(arrays).plan.allocations.values())
