"""Replacing a user's file: permissions, links, pipes, drafts and locks."""

import os
import socket
import stat
import subprocess
import sys
import threading

import pytest

import kroton as kt
from kroton import io
from kroton.errors import DataError
from kroton.system import files
from support import IS_ROOT, python

KILL = 9  # SIGKILL. On Windows, where it has no name, it becomes the exit status.
needs_root = pytest.mark.skipif(not IS_ROOT, reason="needs root")


@pytest.fixture(autouse=True)
def _usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "w.safetensors"


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def write(path, text):
    with files.replacing(path) as draft:
        draft.write_text(text)


@pytest.mark.posix
@pytest.mark.parametrize("permissions", [0o600, 0o664, 0o750])
def test_saving_keeps_the_permissions(path, permissions):
    io.save(path, w=kt.shared(0.0))
    assert mode(path) == 0o644
    path.chmod(permissions)
    os.utime(path, (0, 0))
    io.save(path, w=kt.shared(0.0))
    assert mode(path) == permissions and path.stat().st_mtime > 0


@pytest.mark.posix
def test_the_draft_of_a_private_file_is_private(path):
    path.touch(0o600)
    with files.replacing(path) as draft:
        assert mode(draft) == 0o600


@needs_root
def test_the_owner_and_group_are_kept(path):
    path.touch()
    os.chown(path, 1234, 5678)
    write(path, "new")
    assert (path.stat().st_uid, path.stat().st_gid) == (1234, 5678)


@needs_root
def test_a_group_that_cannot_be_kept_gains_nothing(path, monkeypatch):
    path.touch()
    path.chmod(0o664)
    os.chown(path, -1, 5678)
    monkeypatch.setattr(os, "chown", lambda *_: None)
    write(path, "new")
    assert mode(path) == 0o644


def test_a_write_protected_file_is_refused(path, monkeypatch):
    write(path, "old")
    path.chmod(0o444)
    if IS_ROOT:  # Root may write anything.
        monkeypatch.setattr(os, "access", lambda *_: False)
    with pytest.raises(PermissionError, match="write-protected"):
        write(path, "new")
    assert path.read_text() == "old"


@pytest.mark.posix
def test_a_link_stays_a_link(path, tmp_path):
    (link := tmp_path / "latest").symlink_to(path.name)
    write(link, "first")
    path.chmod(0o600)
    write(link, "second")
    assert link.is_symlink() and (path.read_text(), mode(path)) == ("second", 0o600)


@pytest.mark.posix
def test_a_checkpoint_passes_through_a_pipe(path):
    os.mkfifo(path)
    saver = threading.Thread(target=io.save, args=[path], kwargs={"epoch": 3}, daemon=True)
    saver.start()
    assert io.load(path) == {"epoch": 3}
    saver.join()
    assert path.is_fifo() and os.listdir(path.parent) == [path.name]


@pytest.mark.posix
def test_what_nothing_reads_is_refused_and_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_READER_SECONDS", 0)
    monkeypatch.chdir(tmp_path)
    os.mkfifo("pipe")
    with socket.socket(socket.AF_UNIX) as own:
        own.bind("socket")
        for name in "pipe", "socket":
            with pytest.raises(DataError, match="nothing reads"):
                write(name, "text")
    assert (tmp_path / "pipe").is_fifo() and (tmp_path / "socket").is_socket()


@pytest.mark.posix
def test_a_device_is_written_through(path):
    try:
        os.mknod(path, stat.S_IFCHR | 0o600, os.stat(os.devnull).st_rdev)
        path.write_text("")
    except PermissionError:
        pytest.skip("cannot make a null device")
    io.save(path, epoch=1)
    assert path.is_char_device()


@pytest.mark.posix
def test_a_redirected_descriptor_keeps_its_file(path):
    with path.open("a") as file:
        print("before", file=file, flush=True)
        write(f"/dev/fd/{file.fileno()}", "after")
    assert path.read_text() == "before\nafter"


def test_a_killed_save_leaves_nothing_after_the_next_one(path, tmp_path):
    killed = python(f"""
        import os, kroton as kt
        os.fsync = lambda _: os.kill(os.getpid(), {KILL})
        kt.io.save({str(tmp_path / "other.safetensors")!r}, w=kt.shared(0.0))
    """)
    assert abs(killed.returncode) == KILL and len(os.listdir(tmp_path)) == 1
    (tmp_path / ".kroton-notes").touch()
    io.save(path, w=kt.shared(0.0))
    assert sorted(os.listdir(tmp_path)) == [".kroton-notes", "w.safetensors"]


def test_a_draft_in_use_is_left_alone(path):
    with files.replacing(path) as draft:
        draft.write_text("slow")
        write(path, "quick")
    assert path.read_text() == "slow"


def test_another_machines_draft_is_cleared_only_when_old(path, tmp_path):
    (draft := tmp_path / ".kroton-00000000-0123456789abcdef.safetensors").touch()
    write(path, "first")
    assert draft.exists()
    os.utime(draft, (0, 0))
    write(path, "second")
    assert not draft.exists()


@pytest.mark.posix
def test_a_copy_is_kept_once_and_as_private(tmp_path):
    (log := tmp_path / "log.csv").touch(0o600)
    for text in "", "a", "b", "a":
        log.write_text(text)
        files.keep_copy(log)
    copies = {x.name: (x.read_text(), mode(x)) for x in tmp_path.glob("log.*.csv")}
    assert copies == {"log.1.csv": ("a", 0o600), "log.2.csv": ("b", 0o600)}


def test_a_path_has_one_writer_until_that_dies(path):
    source = f"""if True:
        from kroton.system.files import sole_writer
        with sole_writer({str(path)!r}):
            input("held\\n")
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", source], **pipes) as child:
        assert child.stdout.readline().strip() == b"held"
        step = kt.function([], kt.constant(1.0), backend="reference")
        for options in {"checkpoint": path}, {"logs": [kt.train.CSVLog(path)]}:
            with pytest.raises(DataError, match="another process is writing"):
                kt.train.fit(step, [()], epochs=1, **options)
        child.kill()
    kt.train.fit(step, [()], epochs=1, checkpoint=path)
    assert os.listdir(path.parent) == [path.name]
