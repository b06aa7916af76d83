"""Threads, forks, concurrent compilation and Ctrl-C. Each case runs in a child."""

import contextlib
import multiprocessing
import os
import sys
import time
import traceback
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import theano.tensor as T
from numpy.testing import assert_allclose

import theano
from robust_child import Child, environment_with_cache, isolated


def layer():
    x, w = T.dmatrix("x"), T.dmatrix("w")
    return theano.function([x, w], T.tanh(T.dot(x, w)).sum(axis=1))


def check_layer(f, key, rows=4000):
    """The default size is large enough to wake a thread pool."""
    rng = np.random.RandomState(key)
    x, w = rng.randn(rows, 16), rng.randn(16, 64)
    assert_allclose(f(x, w), np.tanh(x @ w).sum(axis=1), atol=1e-10)
    return key


@isolated
def test_one_function_called_from_four_threads():
    f = layer()
    sys.setswitchinterval(1e-5)

    def work(key):
        for turn in range(300):
            check_layer(f, 1000 * key + turn, 3 + key if turn % 30 else 4000)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, range(4)))


@isolated
def test_calling_and_compiling_after_fork():
    f = layer()
    check_layer(f, 0)
    pid = os.fork()
    if pid == 0:
        status = 1
        try:
            check_layer(f, 1)
            v = T.dvector("v")
            values = np.linspace(0, 9, 500_000)
            assert_allclose(theano.function([v], T.cos(v) + 2)(values), np.cos(values) + 2)
            status = 0
        finally:
            if status:
                traceback.print_exc()
            os._exit(status)
    check_layer(f, 2)
    assert os.waitpid(pid, 0)[1] == 0
    check_layer(f, 3)


@pytest.mark.parametrize("method", ["fork", "spawn"])
@isolated
def test_function_sent_to_a_multiprocessing_pool(method):
    f = layer()
    check_layer(f, 0)
    with multiprocessing.get_context(method).Pool(2) as workers:
        keys = workers.starmap(check_layer, [(f, key) for key in range(4)])
    assert keys == [0, 1, 2, 3]


def compile_on_signal(go):
    print("ready", flush=True)
    while not os.path.exists(go):
        time.sleep(0.002)
    v = T.dvector("v")
    f = theano.function([v], T.sin(v) * v + 2)
    values = np.linspace(-1, 1, 500_000)
    assert_allclose(f(values), np.sin(values) * values + 2)


def test_four_processes_compile_into_one_empty_cache(tmp_path):
    cache, go = tmp_path / "cache", tmp_path / "go"
    env = environment_with_cache(cache)
    with contextlib.ExitStack() as stack:
        children = [
            stack.enter_context(Child(compile_on_signal, env, go=str(go))) for _ in range(4)
        ]
        for child in children:
            child.wait_for("ready")
        go.touch()
        for child in children:
            child.finish()
    assert any(path.is_file() for path in cache.rglob("*")), "nothing under base_compiledir"
    with Child(compile_on_signal, env, go=str(go)) as latecomer:
        latecomer.finish()


def run_very_long_scan():
    start, count = T.dvector("start"), T.lscalar("count")
    rows, _ = theano.scan(lambda h: T.sin(3 * h), outputs_info=[start], n_steps=count)
    f = theano.function([start, count], rows[-1])
    values = np.linspace(0.1, 0.9, 1024)
    f(values, 1000)
    with pytest.raises(KeyboardInterrupt):
        print("looping", flush=True)
        f(values, 2 * 10**9)  # Only the last row is wanted; all of them would take 16 TB.
    print("interrupt seen", flush=True)
    assert_allclose(f(values, 2), np.sin(3 * np.sin(3 * values)), atol=1e-12)


def test_ctrl_c_stops_a_very_long_scan():
    with Child(run_very_long_scan) as child:
        child.interrupt()
        child.finish()
