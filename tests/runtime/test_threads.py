"""Threads take turns at shared variables, and waiting survives signals and forks."""

import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

import kroton as kt
from kroton import nn, optim
from support import press_ctrl_c_after, python

PATIENCE = 60  # Seconds after which a wait counts as one that would never end.


def host_step(action, x):
    """`x`, once `action` has run in the middle of the call."""
    return kt.as_op([x.type], [x.type])(lambda value: (action(), value.copy())[1])(x)


@contextmanager
def looping(*functions):
    """Call each function without a pause, in a thread of its own, for as long as the block runs."""
    done, deadline = threading.Event(), time.monotonic() + PATIENCE

    def loop(function):
        while not done.is_set() and time.monotonic() < deadline:
            function()

    with ThreadPoolExecutor(len(functions)) as pool:
        loops = [pool.submit(loop, function) for function in functions]
        try:
            yield
            assert not any(loop.done() for loop in loops)
        finally:
            done.set()


def test_a_thread_can_predict_while_another_trains():
    model, x = nn.Linear(256, 256, rng=0), kt.matrix("x")
    batch = np.random.default_rng(0).standard_normal((256, 256), dtype="float32")
    loss = (model(x) ** 2).mean()
    step = kt.function([x], loss, updates=optim.Adam().updates(loss, model.parameters()))
    predict = kt.function([x], model(x))
    step(batch), predict(batch)
    with looping(lambda: step(batch)):
        for _ in range(20):
            time.sleep(0.01)
            predict(batch)
            model.weight.set_value(model.weight.get_value())


def test_readers_that_overlap_do_not_keep_a_writer_out():
    w = kt.shared(0.0)
    read = kt.function([], host_step(lambda: time.sleep(0.005), w))
    step = kt.function([], updates={w: w + 1})
    read(), step()
    with looping(read, read, read):
        for _ in range(10):
            time.sleep(0.01)
            step()
    assert w.get_value() == 11


def test_a_call_that_needs_two_variables_gets_them_from_two_busy_threads():
    a, b = kt.shared(0.0), kt.shared(0.0)
    steps = [kt.function([], updates={x: host_step(lambda: time.sleep(0.002), x)}) for x in (a, b)]
    both = kt.function([], updates={a: a + 1, b: b + 1})
    with looping(*steps):
        for _ in range(10):
            time.sleep(0.01)
            both()
    assert a.get_value() == b.get_value() == 10


@pytest.mark.parametrize("in_a_thread", [False, True])
def test_a_host_step_can_read_what_a_waiting_call_will_write(in_a_thread):
    w, seen, writes = kt.shared(1.0), [], []
    with ThreadPoolExecutor(2) as pool:

        def look():
            writes.append(pool.submit(w.set_value, 2.0))
            while not writes[0].running():
                time.sleep(0.001)
            time.sleep(0.05)
            seen.append(pool.submit(w.get_value).result(PATIENCE) if in_a_thread else w.get_value())

        kt.function([], host_step(look, w))()
    assert (seen, w.get_value()) == ([1], 2)


@contextmanager
def held(w):
    """A call in another thread that adds 1 to `w`, and lasts until the event is set."""
    entered, release = threading.Event(), threading.Event()
    slow = host_step(lambda: (entered.set(), release.wait(PATIENCE)), w)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(kt.function([], updates={w: slow + 1}))
        assert entered.wait(PATIENCE)
        try:
            yield release
        finally:
            release.set()


def test_ctrl_c_ends_a_wait_and_gives_up_its_turn(signals):
    w = kt.shared(0.0)
    with held(w), pytest.raises(KeyboardInterrupt):
        press_ctrl_c_after(0.05)
        w.set_value(7.0)
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(w.get_value).result(PATIENCE) == 1


def test_nobody_waits_for_a_call_whose_thread_is_in_a_signal_handler(signals):
    w, seen = kt.shared(0.0), []
    with held(w) as release, ThreadPoolExecutor(1) as pool:

        def look(number, frame):
            release.set()
            seen.extend([pool.submit(w.get_value).result(PATIENCE), w.get_value()])

        signal.signal(signal.SIGINT, look)
        press_ctrl_c_after(0.05)
        w.set_value(7.0)
    assert (seen, w.get_value()) == ([1, 1], 7)


@pytest.mark.posix
def test_a_forked_child_does_not_wait_for_its_parents_waiters():
    script = """
        import os, signal, threading, time, kroton as kt
        w, entered, release = kt.shared(1.0), threading.Event(), threading.Event()
        pause = kt.as_op([w.type], [w.type])(lambda x: (entered.set(), release.wait(), +x)[2])
        threading.Thread(target=kt.function([], pause(w))).start()
        entered.wait()
        threading.Thread(target=w.set_value, args=[2.0]).start()
        time.sleep(0.05)
        if (child := os.fork()) == 0:
            signal.alarm(60)
            os._exit(int(w.get_value()))
        release.set()
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    result = python(script)
    assert result.stdout == "1\n", result.stderr


@pytest.mark.posix
def test_a_forked_child_sees_no_update_half_done():
    script = """
        import os, threading, time, numpy as np, kroton as kt
        up, down, calls = (kt.shared(np.zeros(size)) for size in (10**6, 10**6 + 1, 1))
        step = kt.function([], updates={up: up + 1, down: down + 1, calls: calls + 1})
        step()
        done = threading.Event()
        threading.Thread(target=lambda: [step() for _ in iter(done.is_set, True)]).start()
        for _ in range(10):
            time.sleep(0.003)
            if (child := os.fork()) == 0:
                ends = {x.get_value()[end] for x in (up, down, calls) for end in (0, -1)}
                os._exit(len(ends))
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        done.set()
    """
    result = python(script)
    assert result.stdout.split() == ["1"] * 10, result.stderr
