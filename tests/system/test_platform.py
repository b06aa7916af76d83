"""What each operating system does in its own way. These few run quickly under emulation too."""

import os
import subprocess
import sys
import threading

import numpy as np
import pytest

import kroton as kt
from kroton.system import files, platform
from support import assert_same, python


@pytest.fixture
def folder(tmp_path):
    (made := tmp_path / "résumé 模型").mkdir()
    return made


def test_a_checkpoint_replaces_another_in_a_folder_with_any_name(folder):
    arrays = [np.frombuffer(b"\r\n\x1a\n" * 5, "uint8"), np.zeros((0, 2)), np.arange(300_000.0)]
    for epoch in 1, 2:
        kt.io.save(folder / "run one.safetensors", arrays=arrays, epoch=epoch)
    loaded = kt.io.load(folder / "run one.safetensors")
    assert_same(loaded["arrays"], arrays)
    assert (loaded["epoch"], os.listdir(folder)) == (2, ["run one.safetensors"])


def test_a_save_outlasts_a_brief_reader(folder):
    (path := folder / "log").write_text("old")
    reader = path.open()
    threading.Timer(0.1, reader.close).start()
    with files.replacing(path) as draft:
        draft.write_text("new")
    assert path.read_text() == "new"


def test_the_null_device_takes_a_checkpoint():
    kt.io.save(os.devnull, epoch=1)
    assert files.is_stream(os.devnull)


def test_a_lock_lasts_until_its_file_is_closed_and_leaves_it_writable(folder):
    holder, other = (platform.open_descriptor(folder / "a", os.O_RDWR | os.O_CREAT) for _ in "12")
    platform.lock_file(holder)
    with pytest.raises(OSError):
        platform.require_unlocked(other)
    assert os.write(other, b"text") == 4
    os.close(holder)
    platform.require_unlocked(other)
    os.close(other)


def test_a_guard_page_stops_a_read():
    ended = python("""
        import ctypes, numpy as np
        from kroton.compiler.program.checking import fenced
        array = fenced(np.zeros(3, "uint8"), "end")
        print(ctypes.string_at(array.ctypes.data, 3), flush=True)
        print(ctypes.string_at(array.ctypes.data, 4), flush=True)
    """)
    assert ended.returncode and ended.stdout == "b'\\xff\\xff\\xff'\n"


def test_kernels_get_exact_results_from_the_c_library():
    x = kt.vector(dtype="float64")
    f = kt.function([x], [kt.sin(x), kt.cos(x), kt.tan(x), x % 7.3])
    huge = np.array([1e22, -3e200, 2.0**70])
    assert_same(f(huge), [np.sin(huge), np.cos(huge), np.tan(huge), huge % 7.3])


SPAWNING = """
import multiprocessing, sys, theano, theano.tensor as T

def doubled(value):
    x = T.dscalar()
    return float(theano.function([x], 2 * x)(value))

if __name__ == "__main__":
    theano.gof.compilelock.get_lock("lock")
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        sys.exit(int(pool.apply(doubled, [3.5])))
"""


def test_kroton_run_serves_a_spawned_process_and_gives_the_exit_status(folder):
    (folder / "my script.py").write_text(SPAWNING)
    command = [sys.executable, "-m", "kroton", "run", "my script.py"]
    ended = subprocess.run(command, cwd=folder, capture_output=True, timeout=300)
    assert ended.returncode == 7, ended.stderr


def test_the_memory_is_counted_in_bytes():
    assert 1 << 28 < platform.physical_memory() < 1 << 50
