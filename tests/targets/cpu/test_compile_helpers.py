"""Helper processes compile the same code, and whatever goes wrong with them costs only time."""

import sys
import time
from unittest import mock

import llvmlite.binding as llvm
import pytest

import kroton as kt
from kroton.targets import cache
from kroton.targets.cpu import helpers, jit
from kroton.targets.cpu.machine import host_machine
from support import python

MACHINE = host_machine("host")
TEXTS = {f"k{n}": f"define i64 @NAME() {{ ret i64 {n} }}" for n in range(4)}


def compiled_here():
    target = jit.target_machine(MACHINE)
    return {name: jit.compile_text(text, name, target) for name, text in TEXTS.items()}


@pytest.fixture
def started():
    """The helpers that a test starts. Two cores are assumed, and any text is long enough."""
    processes, start = [], helpers._start
    with (
        kt.config.change(num_threads=2),
        mock.patch.multiple(jit, _TEXT_PER_HELPER=1, usable_cores=lambda: 2),
        mock.patch.object(helpers, "_start", lambda: processes.append(start()) or processes[-1]),
    ):
        yield processes
    assert all(process.returncode is not None for process in processes)


def left_to_a_helper(process, texts):
    codes, jobs = {}, ((name, text.replace("NAME", name)) for name, text in texts.items())
    with helpers.helping(1, MACHINE, jobs, codes):
        while len(codes) < len(texts) and process[0].poll() is None:
            time.sleep(0.01)
    return codes


def test_a_helper_makes_the_same_code(started):
    assert left_to_a_helper(started, TEXTS) == compiled_here()


def test_another_llvm_gets_no_work(started):
    with mock.patch.object(llvm, "llvm_version_info", (1, 0, 0)):
        assert left_to_a_helper(started, TEXTS) == {}


def test_a_helper_that_fails_is_silent(started, capfd):
    assert left_to_a_helper(started, {"k": "nonsense"}) == {}
    assert capfd.readouterr() == ("", "")


def test_a_job_that_a_helper_took_and_never_finished(started):
    with mock.patch.object(helpers, "_feed", lambda helper, machine, jobs, codes: list(jobs)):
        assert jit._compile_all(TEXTS, MACHINE, jit.target_machine(MACHINE)) == compiled_here()


@pytest.mark.parametrize("script", ["import time; time.sleep(600)", "print('?' * 99)", ""])
def test_a_helper_that_hangs_babbles_or_leaves(started, script):
    with mock.patch.object(helpers, "_START", script):
        assert jit._compile_all(TEXTS, MACHINE, jit.target_machine(MACHINE)) == compiled_here()
    assert len(started) == 1


@pytest.mark.posix
@pytest.mark.parametrize("name", [None, "", "missing/python", "server"])
def test_without_an_interpreter(started, tmp_path, name):
    (tmp_path / "server").symlink_to(sys.executable)
    with mock.patch.object(sys, "executable", name and str(tmp_path / name)):
        assert jit._compile_all(TEXTS, MACHINE, jit.target_machine(MACHINE)) == compiled_here()
    assert not started


def test_an_interrupt_ends_the_helpers(started):
    interrupted = mock.patch.object(jit, "compile_text", side_effect=KeyboardInterrupt)
    with interrupted, mock.patch.object(helpers, "_START", ""), pytest.raises(KeyboardInterrupt):
        jit._compile_all(TEXTS, MACHINE, None)
    assert len(started) == 1


def test_one_thread_or_a_full_cache_needs_no_helper(started, tmp_path):
    text = f"; {tmp_path.name}\n{TEXTS['k0']}"
    with kt.config.change(cache_dir=tmp_path, num_threads=1), mock.patch.object(jit, "_loaded", {}):
        jit.load([text], MACHINE)
    with kt.config.change(cache_dir=tmp_path):
        assert jit.load([text], MACHINE)[text].address
        assert (len(cache.entries()), started) == (1, [])


@pytest.mark.posix
def test_a_broken_pipe_does_not_end_a_program_that_dies_of_them():
    script = """
        import signal
        from kroton.targets.cpu import helpers, machine
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        dead = helpers._start()
        dead.kill()
        dead.wait()
        helpers._start = lambda: dead
        with helpers.helping(1, machine.host_machine("host"), iter([]), {}):
            pass
    """
    result = python(script)
    assert (result.returncode, result.stderr) == (0, "")
