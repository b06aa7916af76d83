"""Calls on the device: graphs, control, host steps, faults, and arrays that stay there."""

import copy
import gc
import importlib
import pickle
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from unittest import mock

import numpy as np
import pytest

import kroton as kt
from gpu_support import check, check_together
from kroton.compiler.program.host import RunNode
from kroton.errors import (
    ArgumentError,
    BoundsError,
    LinAlgError,
    NumericalError,
    ShapeError,
    UnsupportedError,
)
from kroton.extend.eager import in_place
from kroton.random.host import NumPyStream
from kroton.targets.cuda import cublas, cudnn, device, libraries, replay, routines, target, walk
from support import assert_same, compile_for, randn, whole


def trainer():
    """A regression with momentum, and its shared variables."""
    x, rows = kt.matrix(dtype="float64"), kt.vector(dtype="int64")
    params = [kt.shared(randn(*shape)) for shape in [(3, 50), (50,), (50, 40), (40,)]]
    hidden = kt.tanh(x[rows] @ params[0] + params[1])
    loss, updates = kt.mean((hidden @ params[2] + params[3]) ** 2), {}
    for param, slope in zip(params, kt.grad(loss, params), strict=True):
        speed = kt.shared(np.zeros_like(param.get_value()))
        updates |= {speed: 0.9 * speed + slope, param: param - 0.01 * (0.9 * speed + slope)}
    return kt.function([x, rows], loss, updates=updates), list(updates)


def values(variables):
    return [x.get_value() for x in variables]


def test_a_step_replays_one_graph_and_moves_only_its_arguments(machine):
    (f, state), x, rows = trainer(), randn(6, 3), np.array([5, 0, -1])
    with kt.config.change(device="cpu"):
        expected, expected_state = trainer()
    assert_same(f(x, rows), expected(x, rows))
    assert_same(values(state), values(expected_state))
    machine.events.clear()
    assert_same(f(x + 1, rows[::-1]), expected(x + 1, rows[::-1]))
    moved = {"bytes in": x.nbytes + rows.nbytes, "bytes out": 8 + 16, "bytes moved": 0}
    wanted = {"graphs": 1, "waits": 1, "captures": 0, **moved}
    assert {name: machine.events[name] for name in wanted} == wanted
    assert_same(values(state), values(expected_state))
    assert sum(step.commits for step in f._programs.loaded[0]._compiled.kernels) == 1


def test_a_bad_index_changes_nothing(gpu):
    (f, state), x = trainer(), randn(6, 3)
    f(x, [0, 1])
    before = values(state)
    with pytest.raises(
        BoundsError, match=r"index 1099511627776 is out of range .* size 6\n.*built"
    ):
        f(x, [0, 1 << 40])
    with pytest.raises(ShapeError, match="4 columns"):
        f(randn(6, 4), [0, 1])
    assert_same(values(state), before, 0)
    f(x, [0, 1])
    assert not np.array_equal(state[0].get_value(), before[0])


def test_running_out_of_memory_changes_nothing(gpu):
    n, count = kt.scalar(dtype="int64"), kt.shared(0)
    f = kt.function([n], kt.arange(n).cumsum()[-1], updates={count: count + 1})
    assert f(4) == 6
    for size in (1 << 40, 1 << 62):
        with pytest.raises(MemoryError, match=r"cuda:\d has no room for"):
            f(size)
    assert count.get_value() == 1 and f(5) == 10


def test_running_out_of_memory_reads_the_same_without_a_pool(machine):
    n = kt.scalar(dtype="int64")
    with mock.patch.object(machine, "has_pool", False), pytest.raises(MemoryError, match="no room"):
        kt.function([n], kt.arange(n))(1 << 40)


def test_the_nan_guard_changes_nothing(gpu):
    x, total = kt.vector(), kt.shared(0.0)
    f = kt.function([x], [], updates={total: total + kt.log(x).sum()}, nan_guard=True)
    with pytest.raises(NumericalError, match="NaN"):
        f([1, -1])
    assert total.get_value() == 0


def test_ctrl_c_waits_for_every_update(machine, signals):
    grown, count = kt.shared(np.zeros(1)), kt.shared(0)
    f = kt.function([], [], updates={grown: kt.concatenate([grown, grown]), count: count + 1})
    f()
    stream, wait = (
        f._programs.loaded[0]._device.stream,
        f._programs.loaded[0]._device.stream.synchronize,
    )

    def interrupted():
        if stream.queue and machine.events["graphs"] == 2:
            signal.raise_signal(signal.SIGINT)
        wait()

    with mock.patch.object(stream, "synchronize", interrupted), pytest.raises(KeyboardInterrupt):
        f()
    assert (len(grown.get_value()), count.get_value()) == (4, 2)


def test_shared_variables_move_between_devices(gpu):
    w = kt.shared(np.arange(3.0))
    double = kt.function([], w.sum(), updates={w: w * 2})
    with kt.config.change(device="cpu"):
        add_one = kt.function([], w.sum(), updates={w: w + 1})
    assert [double(), add_one(), double(), double()] == [3, 6, 9, 18]
    assert_same(pickle.loads(pickle.dumps(w)).get_value(), np.array([4.0, 12, 20]))
    lent = w.get_value(borrow=True)
    assert double() == lent.sum() == 36
    w.set_value(np.ones(3))
    assert double() == 3 and (not gpu or gpu.events["captures"] == 1)
    w.set_value(np.ones(5))
    assert [double(), double()] == [5, 10]


def test_a_variable_that_gets_a_new_array_keeps_its_graphs(machine):
    x, state = kt.vector(), kt.shared(np.zeros(3, "float32"))
    f = kt.function([x], state.sum(), updates={state: x + state.sum()})
    assert [f([1, 1, 1]) for _ in range(4)] == [0, 3, 12, 39]
    assert machine.events["captures"] == 1


def test_results_that_overflow_the_pinned_memory(gpu):
    def build(x):
        return [x[:1] > 0, x[:100_001].astype("int8"), x, x[:0], x + 1, x[0]]

    check(build, [randn(120_000)])


def test_nothing_is_collected_during_a_capture(machine):
    device, collecting = kt.function([], [])._programs.provider._device, []
    device.capture([lambda: collecting.append(gc.isenabled())])
    assert collecting == [False] and gc.isenabled()


def test_threads_that_start_together_share_one_handle(machine):
    made, a = [], randn(3, 3)
    functions = [compile_for(kt.matmul, [a, a]) for _ in range(2)]

    @cache
    def slowly(*arguments):
        time.sleep(0.3)
        made.append(cublas.Blas(*arguments))
        return made[-1]

    with mock.patch.object(target, "blas_for", slowly), ThreadPoolExecutor(2) as pool:
        assert_same(list(pool.map(lambda f: f(a, a), functions)), [a @ a] * 2)
    assert len(made) == 1


def test_two_variables_with_one_storage_are_read_before_it_is_written(gpu):
    w = kt.shared(np.arange(3000.0))
    f = kt.function([], [], updates={w: copy.copy(w)[::-1]})
    f()
    assert_same(w.get_value(), np.arange(3000.0)[::-1])


def test_threads_lose_no_update(gpu):
    x, total = kt.vector(), kt.shared(0.0)
    f = kt.function([x], x * 2, updates={total: total + x.sum()})
    f([0])
    threads = [threading.Thread(target=lambda: [f([1, 1]) for _ in range(20)]) for _ in range(3)]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, threads))
    assert total.get_value() == 120


def test_in_place_functions_write_to_the_callers_arrays(gpu):
    x, total, held = kt.vector(), kt.vector(), np.arange(4, dtype="float32")
    in_place([x, total], writes={total: total + x})(held[:2], held[::-2])
    assert_same(held, np.array([0, 2, 2, 3], "float32"))


def test_each_minibatch_index_has_its_graph_up_to_a_limit(machine):
    data, i = kt.shared(np.arange(40.0)), kt.scalar(dtype="int64")
    f = kt.function([i], data[i * 4 : (i + 1) * 4].sum())
    expected = list(np.arange(40.0).reshape(10, 4).sum(1))
    assert [f(i) for i in [*range(10)] * 2] == expected * 2
    assert machine.events["captures"] == 2 * 10  # The first of each finds the slice's bounds.
    with mock.patch.object(replay, "_MOST_RECORDED", 9):
        assert [f(i) for i in range(10)] == expected
        assert f._programs.loaded[0]._spare[0].recorded < 20


def recurrence(xs, w):
    last, states = kt.scan(lambda h, x: (kt.tanh(h @ w + x), h), xs[0], xs)
    return [states, *kt.grad((last * last).sum(), [xs, w])]


def test_a_loop_of_known_length_is_one_graph(gpu, compile_all):
    check(recurrence, *([randn(steps, 2, 3), randn(3, 3)] for steps in (5, 1, 9, 9)))
    assert not gpu or gpu.events["graphs"] == 4
    with mock.patch.object(walk, "_LONGEST_GRAPH", 4):
        check(recurrence, *[[randn(5, 2, 3), randn(3, 3)]] * 3)
    compile_all()


def test_a_loop_of_scalars_is_one_kernel(gpu):
    def build(xs):
        return list(kt.scan(lambda h, x: (kt.tanh(h) + x, h * 2), xs.sum(), xs))

    check(build, [randn(200)], [randn(0)])
    assert not gpu or gpu.events["kernels"] < 10


def test_control_that_depends_on_data(gpu, compile_all):
    def build(x, at):
        last, seen = kt.scan(lambda h, _: (h * 1.5, h), x, None, 50, until=lambda h: h.sum() > 99)
        picked = kt.ifelse(x[0] > 1, x[at].sum(), x.prod())
        return [last, seen, picked, x[x > 1], kt.zeros(x.sum().astype("int64"))]

    calls = [([2.0, 1], [0]), ([0.5, 40, 3], [9]), ([0.25, 0.5], [0]), ([2.0, 1], [1])]
    check(build, *(list(map(np.array, call)) for call in calls * 2))
    compile_all()


def test_sizes_may_be_the_elements_of_an_argument(gpu):
    def build(x, sizes):
        return [x.reshape(sizes[0], sizes[1]), kt.arange(sizes[-1])]

    check(build, *([randn(6), np.array(sizes)] for sizes in ([2, 3], [3, 2], [6, 1, 4], [2, 3])))


def test_host_steps_get_their_transfers(gpu):
    def draws(device):
        stream, w = NumPyStream(3), kt.shared(np.ones(4))
        with kt.config.change(device=device):
            _, noise = kt.scan(lambda h, _: (h, stream.normal((4,)) * h), w, None, length=3)
            f = kt.function([], [noise, kt.digamma(w + 1) * 2], updates={w: w + noise[-1] ** 2})
        return [*f(), *f(), w.get_value()]

    assert_same(draws("cuda"), draws("cpu"))


@pytest.mark.parametrize("dtype", ["complex64", "float16"])
def test_loops_and_branches_take_other_dtypes(gpu, dtype):
    def results(device):
        with kt.config.change(device=device):
            x = kt.matrix(dtype=dtype)
            last, _ = kt.scan(lambda h, row: (h * row + 1, None), x[0], x @ x)
            f = kt.function([x], [last, kt.ifelse(x.shape[0] > 5, x[5], x[0])])
        return f(np.eye(3, dtype=dtype) + 1)

    assert_same(results("cuda"), results("cpu"))


def test_a_host_step_may_look_at_a_variable_that_is_being_updated(gpu):
    w = kt.shared(np.ones(2))

    class Peek(kt.Op):
        def make_node(self, x):
            return kt.Apply(self, [x], [x.type()])

        def perform(self, node, inputs, outputs):
            outputs[0][0] = inputs[0] + w.get_value(borrow=True)

    f = kt.function([], [], updates={w: w + Peek()(w * 2).sum()})
    f()
    assert_same(w.get_value(), np.full(2, 7.0))


def test_cupy_sorts_transforms_and_solves(gpu):
    def build(a, b):
        square, la = a @ a.T + kt.eye(a.shape[0], dtype="float64"), kt.linalg
        factor, (q, r), (u, s, vh) = la.cholesky(square), la.qr(a), la.svd(a)
        return [
            *(kt.sort(a, axis=0), kt.searchsorted(kt.sort(b[0]), a), *kt.nonzero(a > 0)),
            *(
                kt.fft.irfft2(kt.fft.rfft(a) * 1j),
                kt.fft.irfft(kt.fft.fft(a), 3, 0),
                kt.fft.ifft(kt.fft.fft(a)),
            ),
            *(la.solve(a, b), la.inv(a), la.det(a), *la.slogdet(a), la.eigvalsh(square)),
            *(factor, la.solve_triangular(factor, b, lower=True), q @ r, u * s @ vh),
        ]

    arrays = [randn(4, 4), randn(4, 2)]
    expected = compile_for(build, arrays, "reference")(*arrays)
    f, on_host = compile_for(build, arrays), []
    run = RunNode.__call__
    with mock.patch.object(
        RunNode, "__call__", lambda s, *x: on_host.append(s.node.op) or run(s, *x)
    ):
        assert_same(f(*arrays), expected, 1e-9)
    assert not {type(op) for op in on_host} & set(routines.ROUTINES)
    with pytest.raises(LinAlgError, match="singular"):
        f(np.zeros((4, 4)), arrays[1])


def test_products_of_any_strides(gpu):
    def build(a, b, c):
        heads = c.transpose(1, 0, 2, 3)
        return [
            *(a.T @ a, a @ a.T, a[1:, 1:] @ b[1:], a[::2] @ b, a[::-1] @ b[:, ::-1], b.T @ a.T),
            *(heads @ b, heads @ heads.mT, c[:, 0][:, None] @ c[0][None].mT, c[::-1, 0] @ b),
        ]

    check(build, [randn(5, 4), randn(4, 3), randn(2, 3, 6, 4)])


def test_device_arrays_pass_in_and_out(gpu):
    cupy, x, n = importlib.import_module("cupy"), kt.matrix(), kt.scalar(dtype="int64")
    with kt.config.change(device_results=True):
        f = kt.function([x, n], {"twice": x[:n] * 2})
    a = randn(3, 4, dtype="float32")
    once = f(cupy.asarray(a), 3)["twice"]
    if gpu:
        gpu.events.clear()
    twice = f(once, 3)["twice"]
    assert not gpu or gpu.events["bytes in"] == gpu.events["bytes out"] == 0
    assert twice.__dlpack_device__()[0] == 2
    w = kt.shared(once)
    assert_same(w.get_value(), a * 2)
    w.set_value(twice)
    assert_same(w.get_value(), a * 4)
    assert_same([once.get(), twice.get()], [a * 2, a * 4])
    assert_same(
        f(cupy.asarray(a.astype("int8")), cupy.asarray(1))["twice"].get(), 2 * np.trunc(a[:1])
    )
    with pytest.raises(ArgumentError, match="float64, which could lose digits"):
        f(cupy.asarray(randn(3, 4)), 3)


@pytest.mark.parametrize("tf32", [False, True])
def test_precision_is_explicit_and_algorithms_are_chosen_once(tf32, machine):
    builds = [partial(kt.conv, padding=(0, 1 + tf32)), kt.matmul]
    operands = [[whole(*shape)] * 2 for shape in [(1, 1, 3, 11), (3, 3)]]
    with kt.config.change(tf32=tf32):
        for _ in range(2):
            check_together(builds, operands)
    ran = {name for name in machine.events if name.endswith(("conv", "gemm"))}
    assert ran == ({"tf32 conv", "tf32 gemm"} if tf32 else {"conv", "gemm"})
    assert machine.events["searches"] == 1
    assert machine.events["algorithm 1"] == 1 + 2  # One rehearses. The FFT is faster, and unsafe.


def test_few_choices_are_kept_and_graphs_outlive_them(machine, monkeypatch):
    monkeypatch.setattr(libraries, "_MOST_REMEMBERED", 2)
    for name, kind in {"blas_for": cublas.Blas, "dnn_for": cudnn.Dnn}.items():
        monkeypatch.setattr(target, name, cache(kind))

    def build(x, w):
        return [kt.conv(x, w), x[0, 0] @ x[0, 1].T]

    alive = libraries.open_library(*cudnn.PLACE).objects
    before = len(alive)
    small, *larger = ([whole(1, 2, rows, 40), whole(3, 2, 2, 2)] for rows in (2, 20, 40, 30))
    f = compile_for(build, small)
    first = f(*small)
    check(build, *larger)
    machine.events.clear()
    assert_same(f(*small), first, 0)
    assert machine.events["captures"] == 0
    gpu = device.open_device("cuda")
    assert len(target.dnn_for(gpu, False)._chosen) == len(target.blas_for(gpu, False)._tried) == 2
    assert len(alive) == before + 1 + 2 * 4  # The handle, and the descriptors of two choices.


@pytest.mark.parametrize(
    ("dtype", "axes", "are_last"),
    [("float32", 1, True), ("float32", 2, True), ("float32", 3, False), ("float64", 2, False)],
)
def test_channels_are_last_where_cudnn_takes_them(dtype, axes, are_last, gpu):
    def build(x, w):
        y = kt.conv(kt.relu(kt.conv(x[1:], w, padding=1)), w, padding=[(0, 1)] * axes)
        return [y, *kt.grad(y.sum(), [x, w])]

    check(build, [whole(3, 3, *[3] * axes, dtype=dtype), whole(3, 3, *[2] * axes, dtype=dtype)])
    assert not gpu or gpu.events["channels last"] == are_last * gpu.events["conv"]


def test_an_operand_of_cudnn_that_starts_inside_a_buffer_is_aligned(gpu):
    check(lambda x, w: kt.conv(x[1:], w[1:]), [randn(2, 1, 3, 3), randn(3, 1, 1, 3)])


def test_what_a_gpu_cannot_do_is_refused(gpu):
    with pytest.raises(UnsupportedError, match="profiler needs device='cpu'"):
        kt.function([], kt.constant(1), profile=True)
    with pytest.raises(UnsupportedError, match="at most 3 axes"):
        check(kt.conv, [np.ones((1, 1, 2, 2, 2, 2))] * 2)


def test_weights_that_cublas_cannot_read_as_they_lie_are_laid_out():
    x, w = kt.matrix(dtype="float64"), kt.shared(randn(8, 12))
    f = kt.function([x], x @ w[::2, ::3])
    for _ in range(2):
        w.set_value(w.get_value() + 1)
        assert_same(f(randn(5, 4)), randn(5, 4) @ w.get_value()[::2, ::3])
