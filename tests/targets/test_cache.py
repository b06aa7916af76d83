"""The disk cache: whatever is wrong with it costs a recompile and no more."""

import errno
import os
import stat
from unittest import mock

import pytest

import kroton as kt
from kroton import doctor
from kroton.targets import cache
from kroton.targets.cpu import jit
from kroton.targets.cpu.machine import host_machine
from support import IS_ROOT, python


@pytest.fixture
def home(tmp_path):
    with kt.config.change(cache_dir=tmp_path / "cache"):
        yield cache.directory()


def kernels_compiled(cache):
    """How many kernels a new process compiles to get a right answer."""
    script = """
        from unittest import mock
        import kroton as kt
        from kroton.targets.cpu import jit
        x = kt.vector()
        with mock.patch.object(jit, "compile_text", wraps=jit.compile_text) as compile_text:
            for result, expected in [(x.sum(), 5), (x.prod(), 6), (x.max(), 3)]:
                assert result.eval({x: [2, 3]}) == expected
        print(compile_text.call_count)
    """
    result = python(script, KROTON_CACHE_DIR=cache)
    assert (result.returncode, result.stderr) == (0, "")
    return int(result.stdout)


def test_the_cache_is_reused_and_repaired(tmp_path):
    cache = tmp_path / "not" / "yet made"
    count = kernels_compiled(cache)
    truncated, corrupt, misplaced, *_ = files = sorted((cache / "kernels").glob("k*"))
    assert len(files) == count
    content = corrupt.read_bytes()
    truncated.write_bytes(truncated.read_bytes()[:100])
    corrupt.write_bytes(content[:-50] + bytes([content[-50] ^ 1]) + content[-49:])
    misplaced.write_bytes(content)
    assert kernels_compiled(cache) == 3
    assert kernels_compiled(cache) == 0


def test_a_cache_that_cannot_be_written_costs_only_time(tmp_path):
    (tmp_path / "file").write_text("kept")
    assert kernels_compiled(tmp_path / "file") > 0
    assert (tmp_path / "file").read_text() == "kept"


@pytest.mark.posix
@pytest.mark.skipif(IS_ROOT, reason="permissions do not bind the superuser")
def test_a_read_only_cache(tmp_path):
    (tmp_path / "kernels").mkdir(mode=0o500)
    assert kernels_compiled(tmp_path) > 0
    assert not list((tmp_path / "kernels").iterdir())


def test_a_full_disk_leaves_no_file(home):
    with mock.patch("os.replace", side_effect=OSError(errno.ENOSPC, "full")):
        cache.save(cache.key_for("k", "a"), b"code")
    assert not list(home.iterdir())


def test_another_processor_has_other_keys(home):
    text, host = "define void @kernel() { ret void }", host_machine("host")
    for machine in (host, host._replace(cpu="generic")):
        jit.load([text.replace("@kernel", jit.Emitter.PLACEHOLDER)], machine)
    assert len(cache.entries()) == 2


@pytest.mark.posix
def test_it_is_private_and_trusts_no_file_that_others_could_write(home):
    key = cache.key_for("k", "a")
    cache.save(key, b"code")
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (home.parent, home, home / key)]
    assert (modes, cache.load(key)) == ([0o700, 0o700, 0o600], b"code")
    with mock.patch("os.geteuid", return_value=os.geteuid() + 1):
        assert cache.load(key) is None
    (home / key).chmod(0o666)
    assert cache.load(key) is None


@pytest.mark.parametrize("make", [pytest.param("mkfifo", marks=pytest.mark.posix), "mkdir"])
def test_an_entry_that_is_no_file_is_a_miss(home, make):
    key = cache.key_for("k", "a")
    home.mkdir(parents=True)
    getattr(os, make)(home / key)
    assert cache.load(key) is None


def test_it_stays_within_its_size_and_keeps_what_is_in_use(home):
    keys = [cache.key_for("k", str(number)) for number in range(60)]
    with kt.config.change(cache_size=1):
        for number, key in enumerate(keys):
            cache.save(key, bytes(50_000))
            os.utime(home / key, (number, number))
            assert cache.load(keys[0])
            assert sum(path.stat().st_size for path in home.iterdir()) <= 1 << 20
    assert cache.load(keys[-1]) and not cache.load(keys[1])


def test_clearing_deletes_only_entries(home):
    cache.save(cache.key_for("k", "a"), b"code")
    (home / "notes.txt").write_text("mine")
    assert ": 1 entries" in doctor.cache_report()
    doctor.clear_cache()
    assert [path.name for path in home.iterdir()] == ["notes.txt"]
