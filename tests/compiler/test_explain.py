"""`explain` shows every level, and a few golden plans guard what the planner fuses.

After a deliberate change, run this file with `KROTON_UPDATE_GOLDEN=1` to write them again.
"""

import io
import os
import re
from contextlib import redirect_stdout

import numpy as np
import pytest

import kroton as kt
from folders import GOLDEN
from kroton.compiler.plan.reasons import Reason
from random_graphs import Program
from support import randn


def explained(f, *arguments):
    with redirect_stdout(io.StringIO()) as text:
        f.explain(*arguments)
    return text.getvalue()


def section(text, title):
    return next(part for part in text.split("\n\n") if part.startswith(title + "\n"))


def weights(name, *shape):
    return kt.shared(randn(*shape, dtype="float32"), name)


def ones(*shape):
    return np.ones(shape, "float32")


def dense_layer():
    x, w, b = kt.matrix("x"), weights("w", 256, 128), weights("b", 128)
    return kt.function([x], kt.relu(x @ w + b)), [ones(1000, 256)]


def layer_norm_and_softmax():
    x = kt.placeholder("x", shape=(None, 512))
    return kt.function([x], kt.softmax(kt.layer_norm(x))), [ones(1000, 512)]


def embedding_update():
    table, rows = weights("table", 1000, 64), kt.vector("rows", dtype="int64")
    loss = (table[rows] ** 2).sum()
    updates = {table: table - 0.1 * kt.grad(loss, table)}
    return kt.function([rows], loss, updates=updates), [np.arange(500)]


def scalar_loop():
    xs = kt.vector("xs")
    last, _ = kt.scan(lambda h, x: (kt.tanh(h + x), None), kt.constant(0.0), xs)
    return kt.function([xs], last), [ones(1000)]


def lstm():
    xs, w = kt.placeholder("xs", shape=(None, 32, 256)), weights("w", 64, 256)

    def step(state, x):
        h, c = state
        i, f, o, g = kt.split(x + h @ w, 4, axis=1)
        c = kt.sigmoid(f) * c + kt.sigmoid(i) * kt.tanh(g)
        h = kt.sigmoid(o) * kt.tanh(c)
        return (h, c), h

    _, states = kt.scan(step, (kt.zeros((32, 64)),) * 2, xs)
    return kt.function([xs], states), [ones(20, 32, 256)]


@pytest.mark.parametrize(
    "model", [dense_layer, layer_norm_and_softmax, embedding_update, scalar_loop, lstm]
)
def test_golden_plan(model):
    with kt.config.change(num_threads=2, vectors="avx2"):
        f, arguments = model()
    text = explained(f, *arguments)
    plan = "\n\n".join(section(text, title) for title in ("Plan", "Buffers"))
    plan = re.sub(r"  # .*| for %\d+", "", plan) + "\n"
    path = GOLDEN / f"{model.__name__}.txt"
    if os.environ.get("KROTON_UPDATE_GOLDEN"):
        path.write_text(plan)
    assert plan == path.read_text()


def test_every_level_is_shown_with_the_users_lines():
    f, arguments = lstm()
    text = explained(f, *arguments)
    titles = [line for line in text.splitlines() if line and not line.startswith(" ")]
    assert titles == ["Graph", "Plan", "Buffers", "Program", "Sizes", "Source"]
    (line,) = re.findall(r"(test_explain.py:\d+): h = kt.sigmoid\(o\)", section(text, "Source"))
    assert line in section(text, "Graph") and line in section(text, "Plan")
    assert "n0 = xs.shape[0], planned for " in text


def test_a_loop_in_one_kernel_is_run_once_and_any_other_is_counted():
    f, arguments = scalar_loop()
    assert "once, for all n0 steps:" in explained(f, *arguments)
    xs = kt.placeholder("xs", shape=(None, 2, 2))
    last, _ = kt.scan(lambda h, x: (kt.linalg.expm(h + x), None), kt.zeros((2, 2)), xs)
    assert "for (n1 = 0; n1 < n0; n1 = n1 + 1):" in explained(kt.function([xs], last))


def test_a_symbol_names_the_buffer_that_it_measures():
    x, w = kt.matrix("x"), weights("w", 300)
    sizes = section(explained(kt.function([x], (x * w).sum()), ones(300, 300)), "Sizes")
    assert "= w.shape[0]\n" in sizes + "\n"
    assert "= the number of partial results in b0" in sizes


def test_it_runs_nothing_and_describes_the_call_that_compiled():
    x, total = kt.vector("x"), kt.shared(0.0, "total")
    f = kt.function([x], updates={total: total + x.sum()})
    assert "planned for 512" in explained(f) and "planned for 3" in explained(f, [1, 2, 3])
    assert total.get_value() == 0
    f(ones(7))
    assert "planned for 16" in explained(f)


def in_a_loop(x):
    invariant = kt.exp(kt.sin(x[0]))
    return kt.scan(lambda h, row: (h * invariant + row, None), x[0], x)[0]


def long_chain(x):
    for _ in range(60):
        x = kt.sin(x)
    return x


REASONS = {
    Reason.PRODUCT: lambda x: kt.exp(x @ x),
    Reason.REDUCTION: lambda x: x / x.sum(0),
    Reason.RUNNING_TOTAL: lambda x: kt.exp(x.cumsum(0)),
    Reason.PIECES: lambda x: kt.exp(kt.set_subtensor(x[0], 1)),
    Reason.CHECKED: lambda x: x[x[0].astype("int64")],
    Reason.BRANCH: lambda x: kt.exp(kt.ifelse(x.sum() > 0, x, -x)),
    Reason.BROADCAST: lambda x: x * kt.exp(kt.sin(x[0])),
    Reason.LOOP_INVARIANT: in_a_loop,
    Reason.MANY_READERS: lambda x: (y := kt.exp(x)) + y.T,
    Reason.NEST_IS_FULL: long_chain,
    Reason.OPERAND: lambda x: kt.exp(x) @ x,
    Reason.HOST_OPERAND: lambda x: kt.linalg.eigvals(kt.exp(x)),
    Reason.RESULT: kt.exp,
    Reason.CARRY: in_a_loop,
    Reason.STACK: lambda x: kt.scan(lambda h, row: (h * row, h), x[0], x)[1],
    Reason.PARTIAL: kt.sum,
}


@pytest.mark.parametrize("reason", REASONS, ids=lambda reason: reason.name)
def test_a_stored_value_has_its_reason(reason):
    x = kt.matrix("x")
    plan = kt.function([x], REASONS[reason](x))._levels([ones(300, 300)]).plan
    assert reason in {allocation.reason for allocation in plan.allocations.values()}


def test_names_stay_text():
    x = kt.vector("x\x1b[2J\nPlan")
    text = explained(kt.function([x], kt.exp(x)))
    assert "\x1b" not in text and text.splitlines().count("Plan") == 1


def test_the_text_grows_with_the_graph_and_no_faster():
    def length(depth):
        x, flags = kt.vector("x"), kt.vector("flags")
        y = x
        for level in range(depth):
            y = kt.ifelse(flags[level] > 0, (y * y)[::2], y[1::2])
        return len(explained(kt.function([x, flags], y)))

    assert length(24) < 8 * length(6)


@pytest.mark.parametrize("seed", range(60))
def test_any_graph_can_be_explained(seed):
    try:
        program = Program(seed)
        outputs, updates = program.results()
        inputs = [item.x for item in program.inputs]
        text = explained(kt.function(inputs, outputs, updates=updates, on_unused_input="ignore"))
    except kt.errors.ShapeError:
        pytest.skip("a window of this graph is larger than its image")
    assert "results are" in section(text, "Program")
