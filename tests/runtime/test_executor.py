"""What surrounds the kernels: failures, ownership of arrays, threads and fork."""

import inspect
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import kroton as kt
from kroton.errors import BoundsError, CheckError, ShapeError
from support import assert_same, python, randn


class Host(kt.Op):
    """A user's operation that calls a Python function."""

    def __init__(self, function):
        self.function = function

    def make_node(self, x):
        return kt.Apply(self, [x], [x.type()])

    def perform(self, node, inputs, output_storage):
        output_storage[0][0] = self.function(*inputs)


def refuse_negatives(x):
    if (x < 0).any():
        raise ZeroDivisionError("refused")
    return x


FAILURES = {
    "shape": (lambda x: x + np.ones(3), [1.0, 2.0], ShapeError),
    "computed shape": (lambda x: x[x > 0] + x, [1.0, -2.0, 1.0], ShapeError),
    "index": (lambda x: x[x.astype("int64")], [0.0, 1.0, 3.0], BoundsError),
    "scatter": (lambda x: kt.inc_subtensor(x[x.astype("int64")], 1), [0.0, -4, 0], BoundsError),
    "require": (lambda x: kt.require(x, x.min() > 0, "positive"), [1.0, 0.0, 1.0], CheckError),
    "user's op": (lambda x: Host(refuse_negatives)(2 * x), [1.0, -1.0, 1.0], ZeroDivisionError),
    "memory": (lambda x: kt.ones(x[0].astype("int64")).cumsum(), [2.0**55], MemoryError),
}


@pytest.mark.parametrize("fails_first", [False, True], ids=["warm", "cold"])
@pytest.mark.parametrize("name", FAILURES)
def test_a_failed_call_changes_nothing(name, fails_first):
    risky, bad, error = FAILURES[name]
    x, start = kt.vector(dtype="float64"), [randn(), randn(300, 300), randn(9, 4), randn(2)]
    state = count, large, table, log = [kt.shared(value) for value in start]
    updates = {
        count: count + 1,
        large: large + 1,
        table: kt.inc_subtensor(table[np.arange(9)], 1),
        log: kt.concatenate([log, x]),
    }
    with kt.config.change(num_threads=3):
        f = kt.function([x], risky(x).sum(), updates=updates)
    calls = 0
    for fails in [fails_first, True, False, True]:
        if fails:
            with pytest.raises(error):
                f(np.array(bad))
        else:
            f(np.ones(3))
            calls += 1
        expected = [*(value + calls for value in start[:3]), np.r_[start[3], np.ones(3 * calls)]]
        assert_same([variable.get_value() for variable in state], expected)


def test_a_bad_index_in_the_update_itself_writes_no_row():
    table, rows = kt.shared(np.zeros((50, 64))), kt.vector(dtype="int64")
    with kt.config.change(num_threads=3):
        f = kt.function([rows], updates={table: kt.inc_subtensor(table[rows], 1)})
    with pytest.raises(BoundsError, match=f"index {2**32} is out of range for an axis of size 50"):
        f(np.r_[np.arange(100_000) % 50, 2**32, 77])
    assert not table.get_value().any()


def test_errors_give_the_sizes_and_the_line_that_built_the_operation():
    scores, bias, rows = kt.matrix("scores"), kt.matrix("bias"), kt.vector("rows", dtype="int64")
    line = inspect.currentframe().f_lineno + 1
    logits = scores + bias
    picked = kt.tanh(logits)[rows]
    f, ones = kt.function([scores, bias, rows], picked.sum()), np.ones((32, 10), "float32")
    for _ in ("before compiling", "after"):
        with pytest.raises(ShapeError, match=r"`scores` \(32, 10\).*`bias` \(1, 10\)") as caught:
            f(ones, ones[:1], [0])
        assert f"test_executor.py:{line}: logits = scores + bias" in str(caught.value)
        with pytest.raises(BoundsError, match=r"index -33 .* size 32") as caught:
            f(ones, ones, [0, -33])
        assert f"test_executor.py:{line + 1}: picked" in str(caught.value)


def test_a_wrong_infer_shape_counts_only_if_the_op_need_not_run():
    class Liar(Host):
        def infer_shape(self, node, shapes):
            return shapes

    x = kt.vector()
    y = Liar(lambda x: x[1:])(x)
    doubled, size = kt.function([x], [y * 2, y.shape[0]])([1, 2, 3])
    assert (doubled.tolist(), size) == ([4, 6], 2)
    assert kt.function([x], y.shape[0])([1, 2, 3]) == 3


def test_a_failing_infer_shape_is_done_without():
    class Broken(Host):
        def infer_shape(self, node, shapes):
            return [(shapes[0][1],)]

    x = kt.vector()
    with pytest.warns(UserWarning, match="infer_shape failed"):
        assert kt.function([x], Broken(lambda x: x[1:])(x).shape[0])([1, 2, 3]) == 2


def test_a_users_op_cannot_change_the_state_of_its_caller():
    total = kt.shared(np.ones(2))
    for misuse, error in [(total.set_value, RuntimeError), (lambda x: x.fill(0), ValueError)]:
        with pytest.raises(error):
            kt.function([], Host(misuse)(total), updates={total: total + 1})()
        assert_same(total.get_value(), np.ones(2))


def test_users_ops_run_between_native_ones():
    x, kept = kt.matrix(dtype="float64"), []
    inner = kt.function([x], x.T * 2)
    keep = Host(lambda x: kept.append(x) or x[::-1, 1:])
    f = kt.function([x], Host(inner)(keep(kt.exp(x.T)) + 1).sum(0))
    arguments = [randn(3, 4), randn(200, 300), randn(200, 300, seed=1), randn(1, 1)]
    for value in arguments:
        assert_same(f(value), ((np.exp(value.T)[::-1, 1:] + 1).T * 2).sum(0))
    assert_same(kept, [np.exp(value.T) for value in arguments])


@pytest.mark.parametrize("size", [3, 50_000], ids=["small", "pooled"])
class TestOwnership:
    def test_results_are_fresh(self, size):
        x, state, fixed = kt.vector(dtype="float64"), kt.shared(randn(size)), randn(size, seed=1)
        outputs = [x, x, x + 1, x + 1, state, state + 1, kt.constant(fixed), Host(lambda x: x)(x)]
        f, value = kt.function([x], outputs, updates={state: state + 1}), randn(size, seed=2)
        results = f(value) + f(value)
        for calls in (0, 1):
            old = randn(size) + calls
            expected = [value, value, value + 1, value + 1, old, old + 1, fixed, value]
            for result, want in zip(results[8 * calls :], expected, strict=False):
                assert_same(result, want)
                result.fill(np.nan)
        assert_same([value, state.get_value()], [randn(size, seed=2), randn(size) + 2])

    def test_borrowed_arrays_keep_their_contents(self, size):
        given = randn(size)
        state = kt.shared(given, borrow=True)
        step = kt.function([], updates={state: state + 1})
        step()
        view = state.get_value(borrow=True)[1:]
        step()
        expected = randn(size)
        assert_same([given, view, state.get_value()], [expected, expected[1:] + 1, expected + 2])

    def test_writes_to_a_borrowed_array_are_seen(self, size):
        state = kt.shared(np.zeros(size))
        total = kt.function([], state.sum())
        assert total() == 0
        state.get_value(borrow=True)[:] = 2
        assert total() == 2 * size

    def test_an_argument_may_be_the_array_that_is_updated(self, size):
        x, state = kt.vector(dtype="float64"), kt.shared(randn(size))
        f, expected = kt.function([x], updates={state: state + 2 * x[::-1]}), randn(size)
        for _ in range(3):
            f(state.get_value(borrow=True))
            expected = expected + 2 * expected[::-1]
        assert_same(state.get_value(), expected)

    def test_two_variables_may_borrow_one_array(self, size):
        given = randn(size)
        a, b = kt.shared(given, borrow=True), kt.shared(given, borrow=True)
        del given
        kt.function([], updates={a: a + b[::-1], b: -b})()
        assert_same([a.get_value(), b.get_value()], [randn(size) + randn(size)[::-1], -randn(size)])

    def test_updates_read_only_old_values(self, size):
        x, y, z, w = start = [randn(size, seed=seed) for seed in range(4)]
        state = a, b, c, d = [kt.shared(value) for value in start]
        updates = {a: b[::-1], b: a, c: kt.set_subtensor(c[1:], c[:-1]), d: d - d.mean() + c}
        f = kt.function([], updates=updates)
        for _ in range(2):
            f()
            x, y, z, w = y[::-1], x, np.r_[z[0], z[:-1]], w - w.mean() + z
        assert_same([variable.get_value() for variable in state], [x, y, z, w])


def test_threads_lose_no_update_and_see_none_half_done():
    x, up, down = kt.scalar(), kt.shared(np.zeros(150_000)), kt.shared(np.zeros(150_000))
    with kt.config.change(num_threads=2):
        step = kt.function([x], [up[0], x * 2], updates={up: up + 1, down: down - 1})
        imbalance = kt.function([], abs(up + down).max())

    def work(number):
        before, doubled = step(float(number))
        assert (doubled, imbalance(), np.ptp(up.get_value())) == (2 * number, 0, 0)
        return int(before)

    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(work, range(200))) == list(range(200))
    assert (up.get_value() == 200).all()


def test_threads_share_a_function_at_different_sizes():
    x = kt.matrix(dtype="float64")
    with kt.config.change(num_threads=2):
        f = kt.function([x], kt.tanh(x @ x.T).sum(0))
    arguments = [randn(rows, 30) for rows in range(1, 300, 7)]
    with ThreadPoolExecutor(4) as pool:
        assert_same(list(pool.map(f, arguments)), [np.tanh(a @ a.T).sum(0) for a in arguments])


@pytest.mark.posix
def test_a_forked_child_runs_and_compiles():
    script = """
        import os, signal, threading, numpy as np, kroton as kt
        busy, own = kt.shared(np.zeros(10**6)), kt.shared(np.zeros(10**6))
        spin, step = (kt.function([], x.sum(), updates={x: x + 1}) for x in (busy, own))
        step(), spin()
        done = threading.Event()
        thread = threading.Thread(target=lambda: [spin() for _ in iter(done.is_set, True)])
        thread.start()
        for _ in range(3):
            if (child := os.fork()) == 0:
                signal.alarm(120)
                spin()
                os._exit(0 if (step(), (own * 3).max().eval()) == (10**6, 6) else 1)
            print(os.waitpid(child, 0)[1])
        done.set()
        thread.join()
        print(int(step()))
    """
    result = python(script, KROTON_NUM_THREADS=3)
    assert result.stdout.split() == ["0", "0", "0", "1000000"], result.stderr


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("NUM_THREADS", value) for value in ("0", "-1", "two", "1.5", "100000")),
        pytest.param("CACHE_DIR", "~nobody-has-this-name/cache", marks=pytest.mark.posix),
        ("VECTORS", "mmx"),
    ],
)
def test_a_bad_setting_is_named(name, value, monkeypatch):
    monkeypatch.setenv(f"KROTON_{name}", value)
    with pytest.raises(kt.errors.ConfigError, match=f"KROTON_{name} cannot be '{value}'"):
        getattr(type(kt.config)(), name.lower())


def test_the_demo_reports_a_bad_setting_in_its_last_line():
    script = "from kroton.cli import main; raise SystemExit(main(['demo']))"
    result = python(script, KROTON_NUM_THREADS="many")
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1].startswith("kroton: KROTON_NUM_THREADS cannot be 'many'")
