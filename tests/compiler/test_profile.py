import inspect
import pickle
from unittest import mock

import numpy as np
import pytest

import kroton as kt
from kroton.compiler.profile import KernelTime
from kroton.targets.cpu import profiling
from support import assert_same, python, randn


def this_line():
    return inspect.currentframe().f_back.f_lineno


def test_a_loop_that_is_one_kernel_counts_the_steps_that_it_took():
    x, w = kt.matrix(), kt.shared(randn(20, 20, dtype="float32"))
    step, line = lambda state, _: ((state[0] @ w, state[1] + 1), None), this_line()
    (y, _), _ = kt.scan(step, (x, 0), length=99, until=lambda state: state[1] == 7)
    f = kt.function([x], y, profile=True)
    f(randn(5, 20, dtype="float32"))
    (kernel,) = [k for k in f.profile.kernels if k.in_loop]
    assert (kernel.runs, kernel.flops) == (1, 7 * 2 * 5 * 400)
    assert "matmul" in kernel.name and (__file__, line) in kernel.lines


def test_kernels_have_their_work_and_lines_also_in_loops():
    xs, w = kt.placeholder(shape=(None,) * 3), kt.shared(randn(200, 300, dtype="float32"))
    step, step_line = lambda h, x: (kt.tanh(h @ w @ w.T + x)[::-1], None), this_line()
    last, _ = kt.scan(step, xs[0], xs)
    y, host_line = kt.unique(last, axis=0), this_line()
    f, value = kt.function([xs], y, profile=True), randn(7, 50, 200, dtype="float32")
    assert_same(f(value), kt.function([xs], y)(value))
    f(value[:3])
    kernels = f.profile.kernels
    products = [k for k in kernels if k.name == "matmul"]
    assert [(k.runs, k.flops, k.in_loop) for k in products] == [(10, 10 * 2 * 50 * 60000, True)] * 2
    for kernel in products + [k for k in kernels if "tanh" in k.name]:
        assert (__file__, step_line) in kernel.lines and kernel.bytes and kernel.seconds > 0
    assert [k.lines for k in kernels if "host" in k.name] == [((__file__, host_line),)]
    assert f.profile.calls == 2 and 0 < f.profile.serial_share <= 1 + 1e-9
    assert [*f.profile.compile_seconds] == [
        "rewriting",
        "planning",
        "emitting",
        "LLVM",
        "assembling",
    ]
    assert "h @ w @ w.T" in str(f.profile) and "others" in f.profile.table(1)
    f.profile.reset()
    assert (f.profile.calls, f.profile.kernels) == (0, [])


def test_bytes_leave_out_what_stays_in_a_tile():
    x = kt.matrix()
    with kt.config.change(num_threads=2):
        f = kt.function([x], kt.exp(x) * 2 + 1, profile=True)
    f(np.ones((1000, 500), "float32"))
    (kernel,) = (k for k in f.profile.kernels if k.flops)
    assert (kernel.flops, kernel.bytes, kernel.serial_seconds) == (1_500_000, 4_000_000, 0)


def test_a_fused_loop_a_branch_not_taken_and_a_second_plan():
    n, c, total = kt.scalar(dtype="int64"), kt.scalar(dtype="bool"), kt.shared([1.0, 2.0])
    last, _ = kt.scan(lambda h, _: (kt.sin(h), None), total, kt.zeros((n,)))
    f = kt.function([n, c], kt.ifelse(c, kt.cosh(last), last), profile=True)
    f(1000, False)
    assert [k.flops for k in f.profile.kernels if "sin" in k.name] == [2000]
    assert not any("cosh" in k.name for k in f.profile.kernels)
    total.set_value([1.0, 2.0, 3.0])
    f(10, True)
    assert f.profile.calls == 2 and any("cosh" in k.name for k in f.profile.kernels)
    assert pickle.loads(pickle.dumps(f)).profile.calls == f.copy().profile.calls == 0


def test_the_bound_counts_serial_work_uneven_partitions_waves_and_barriers():
    def bound(*regions, barriers=0):
        """Of one run on four threads, given the nanoseconds of each region's partitions."""
        counters = np.zeros((len(regions), profiling._PARTITIONS + 4), "int64")
        counters[:, profiling._PARTITIONS :] = regions
        columns = [profiling._RUNS, profiling._THREADS, profiling._BARRIERS]
        counters[0, columns] = 1, 4, barriers
        kernels = [KernelTime(str(n), (), 0, 0, 0) for n in range(len(regions))]
        profile, group = kt.Profile(""), profiling._Group(0, kernels, range(len(regions)))
        profile._watch(lambda: profiling._read(counters, [group]), lambda: None)
        return pytest.approx(profile.speedup_bound)

    assert bound([5, 5, 5, 5]) == 4 and bound([5, 5, 5, 5], barriers=5) == 2
    assert bound([8, 0, 0, 0]) == 1 and bound([6, 3, 3, 3]) == 2.5
    assert bound([6, 0, 0, 0], [3, 3, 3, 3], [2, 2, 0, 0]) == 22 / 6


@pytest.mark.parametrize("cores", [1, 16])
def test_each_partition_is_timed_whether_or_not_it_has_a_core(cores):
    x, w = kt.matrix(), kt.shared(randn(200, 200, dtype="float32") / 15)
    outputs, value = [kt.tanh(x @ w).sum(axis=0), kt.exp(x.T)], randn(900, 200, dtype="float32")
    with (
        kt.config.change(num_threads=16),
        mock.patch.object(profiling, "usable_cores", lambda: cores),
    ):
        f, expected = kt.function([x], outputs, profile=True), kt.function([x], outputs)(value)
        for _ in range(3):
            assert_same(f(value), expected, 0)
    product = next(k for k in f.profile.kernels if k.name == "matmul")
    assert (
        product.serial_seconds == 0 and 0 < product.thread_seconds < 16 * product.critical_seconds
    )
    assert f"speed-up at most {f.profile.speedup_bound:.1f}" in str(f.profile)


def test_it_is_off_unless_asked_for():
    assert kt.function([], kt.ones(2)).profile is None
    with pytest.raises(NotImplementedError, match="backend='cpu'"):
        kt.function([], kt.ones(2), profile=True, backend="reference")


def test_the_setting_prints_each_profile_at_exit_with_names_escaped():
    script = r"""
        import kroton as kt
        x = kt.vector()
        kt.function([x], kt.exp(x), name="a\x1b[2J\nb")([1.0])
        kt.function([x], kt.log(x), name="never called")
    """
    report = python(script, KROTON_PROFILE="on").stderr
    assert r"a\x1b[2J\nb: 1 calls" in report and "exp" in report and "never" not in report
