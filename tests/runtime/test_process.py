"""kroton in its process: cores, idle threads, signals, limits, and the same bits every run."""

import os
import signal
import time
from types import SimpleNamespace

import numpy as np
import pytest

import kroton as kt
from kroton.errors import LimitError
from kroton.system.host import Caches, cache_sizes, own_cores, usable_cores, usable_memory
from support import python


@pytest.mark.parametrize(
    ("groups", "files", "cores", "memory"),
    [
        ("0::/a/b", {"a/cpu.max": "50000 100000", "a/b/cpu.max": "max 100000"}, 1, None),
        ("0::/", {"cpu.max": "250000 100000", "memory.max": "4096"}, 3, 4096),
        ("0::/", {"cpu.max": "max 100000", "memory.max": "max"}, 8, None),
        (
            "3:cpu,cpuacct:/docker/x\n2:memory:/docker/x",
            {
                "cpu,cpuacct/cpu.cfs_quota_us": "200000",
                "cpu,cpuacct/cpu.cfs_period_us": "100000",
                "memory/memory.limit_in_bytes": "8192",
            },
            2,
            8192,
        ),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8, None),
    ],
)
def test_container_limits(tmp_path, monkeypatch, groups, files, cores, memory):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    unlimited = usable_memory(tmp_path)
    texts = {"proc/self/cgroup": groups, **{f"sys/fs/cgroup/{k}": v for k, v in files.items()}}
    for name, text in texts.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert (usable_cores(tmp_path), usable_memory(tmp_path)) == (cores, memory or unlimited)


SMT = {f"system/cpu/cpu{n}/topology/thread_siblings_list": f"{n % 4},{n % 4 + 4}" for n in range(8)}
HYBRID = {f"system/cpu/cpu{n}/topology/thread_siblings_list": f"{n & 6}-{n | 1}" for n in range(4)}
HYBRID["cpu_core/cpus"] = "0-3"
ARM = {f"system/cpu/cpu{n}/cpu_capacity": c for n, c in enumerate([380] * 4 + [870] * 3 + [1024])}


@pytest.mark.parametrize(
    ("files", "mask", "cores"),
    [
        (SMT, range(8), {0, 1, 2, 3}),
        (SMT, [1, 5, 6], {1, 2}),
        (SMT, [1, 5], {1, 5}),
        (HYBRID, range(8), {0, 2}),
        (HYBRID, range(4, 8), {4, 5, 6, 7}),
        (ARM, range(8), {4, 5, 6, 7}),
        (ARM, range(3), {0, 1, 2}),
        ({"system/cpu/cpu0/topology/thread_siblings_list": "?"}, range(2), {0, 1}),
    ],
)
def test_physical_performance_cores_are_counted(tmp_path, monkeypatch, files, mask, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: mask, raising=False)
    for name, text in files.items():
        (tmp_path / "sys/devices" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "sys/devices" / name).write_text(f"{text}\n")
    assert (own_cores(tmp_path), usable_cores(tmp_path)) == (cores, len(cores))


@pytest.mark.parametrize(
    ("known", "cores"),
    [({"hw.perflevel0.physicalcpu": 6, "hw.physicalcpu": 10}, 6), ({"hw.physicalcpu": 4}, 4)],
)
def test_macos_is_asked_for_its_performance_cores(tmp_path, monkeypatch, known, cores):
    monkeypatch.delattr(os, "sched_getaffinity", raising=False)
    monkeypatch.setattr("kroton.system.host.sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setattr("kroton.system.host._sysctl", lambda name: known.get(name, 0))
    assert usable_cores(tmp_path) == cores


def test_cache_sizes(tmp_path):
    assert cache_sizes(tmp_path / "silent") == Caches()
    listed = ["1 Data 48K", "1 Instruction 64K", "2 Unified 1280K", "3 Unified 32768K", "2 Data ?"]
    for number, words in enumerate(listed):
        folder = tmp_path / f"sys/devices/system/cpu/cpu0/cache/index{number}"
        folder.mkdir(parents=True)
        for name, word in zip(("level", "type", "size"), words.split(), strict=True):
            (folder / name).write_text(word + "\n")
    assert cache_sizes(tmp_path) == (48 << 10, 1280 << 10, 32 << 20)


@pytest.mark.posix
@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="needs Linux's /proc")
def test_the_pool_follows_affinity_and_sleeps_when_idle():
    script = """
        import os, pathlib, time
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        import kroton as kt
        print(kt.config.num_threads)
        kt.config.num_threads, before = 4, set(os.listdir("/proc/self/task"))
        kt.exp(kt.shared([0.0] * 1_000_000)).eval()
        workers = set(os.listdir("/proc/self/task")) - before
        stats = [pathlib.Path(f"/proc/self/task/{worker}/stat") for worker in workers]
        while any(stat.read_text().rpartition(")")[2].split()[0] != "S" for stat in stats):
            time.sleep(0.01)
        print(len(workers))
    """
    assert python(script, KROTON_NUM_THREADS="").stdout.split() == ["1", "3"]


@pytest.mark.parametrize("threads", [1, 3, 16])
def test_the_same_seed_and_thread_count_give_the_same_bits(threads):
    script = """
        import hashlib, numpy as np, kroton as kt
        rng, stream = np.random.default_rng(0), kt.RandomStream(0)
        shapes = [(32, 8, 3, 3), (32, 32), (50, 32)]
        weights = [kt.shared(rng.normal(size=s).astype("f") / 9) for s in shapes]
        filters, w, table = weights
        x, ids = kt.placeholder(shape=(None,) * 4), kt.vector(dtype="int64")
        maps = kt.conv(x + stream.normal(x.shape), filters)
        rows = kt.relu(maps - maps.mean((0, 2, 3), keepdims=True)).mean((2, 3)) + table[ids]
        cost = kt.scan(lambda h, row: (kt.tanh(h @ w + row), None), rows, rows)[0].var()
        updates = [(p, p - g) for p, g in zip(weights, kt.grad(cost, weights))]
        step = kt.function([x, ids], cost, updates=updates)
        for size in (64, 37, 64):
            step(rng.normal(size=(size, 8, 20, 20)).astype("f"), rng.integers(50, size=size))
        print(hashlib.sha256(b"".join(p.get_value().tobytes() for p in weights)).hexdigest())
    """
    runs = [python(script, KROTON_NUM_THREADS=threads, PYTHONHASHSEED=n) for n in range(2)]
    assert runs[0].stdout == runs[1].stdout != "", runs[0].stderr


class Alarm(Exception):
    pass


@pytest.mark.posix
def test_an_interrupted_call_applies_all_its_updates_or_none(backend, signals):
    counters = [kt.shared(np.zeros(size)) for size in [1] * 20 + [100_000]]
    total, _ = kt.scan(lambda total, _: (total + 1, None), counters[0][0], kt.zeros((3,)))
    step = kt.function([], total, updates=[(x, x + 1) for x in counters])
    step()

    def interrupt(number, frame):
        raise Alarm

    previous = signal.signal(signal.SIGALRM, interrupt)
    try:
        for delay in np.random.default_rng(0).uniform(1e-5, 5e-3, 100):
            with pytest.raises(Alarm):
                signal.setitimer(signal.ITIMER_REAL, delay)
                for _ in range(10_000):
                    step()
                time.sleep(1)
            assert len({x.get_value()[end] for x in counters for end in (0, -1)}) == 1
    finally:
        signal.signal(signal.SIGALRM, previous)


def nested_loops(x, depth):
    if not depth:
        return x + 1
    return kt.scan(lambda c, _: (nested_loops(c, depth - 1), None), x, kt.ones((1,)))[0]


def nested_calls(x, depth):
    y = x + 1
    for _ in range(depth):
        y = kt.OpFromGraph([x], [y])(x)
    return y


@pytest.mark.parametrize("nested", [nested_loops, nested_calls])
def test_the_limit_of_nesting(nested):
    x = kt.scalar("x")
    assert nested(x, 100).eval({x: 1}) == 2
    for depth in (101, 2000):
        with pytest.raises(LimitError, match="100 deep"):
            nested(x, depth).eval({x: 1})


@pytest.mark.parametrize("size", [2**20, 2**31, 2**62])
def test_more_than_the_memory_is_refused(size):
    n, calls = kt.scalar(dtype="int64"), kt.shared(0)
    f = kt.function([n], kt.ones((n, n)).cumsum(0)[-1, -1], updates={calls: calls + 1})
    with pytest.raises(MemoryError, match="use smaller sizes"):
        f(size)
    assert (f(3), calls.get_value()) == (3, 1)
