"""The digest of kroton's own files follows their contents, and vouches only for those that run."""

import os
import shutil
import time

import pytest

from kroton.system import sources


@pytest.fixture
def start(monkeypatch):
    """Take a folder for the package, as a process that imports it now would."""

    def forget():
        sources._contents.cache_clear()
        sources._checked.cache_clear()

    def started(package):
        monkeypatch.setattr(sources, "_PACKAGE", package)
        monkeypatch.setattr(sources, "__file__", str(package / "sources.py"))
        monkeypatch.setattr(sources, "IMPORTED_AT", time.time_ns())
        forget()
        return sources.source_digest()

    yield started
    forget()


@pytest.fixture
def package(tmp_path):
    (tmp_path / "package" / "plan").mkdir(parents=True)
    for name in ("sources.py", "plan/tiles.py", "executor.so"):
        (tmp_path / "package" / name).write_text("ROWS = 1")
    return tmp_path / "package"


@pytest.mark.parametrize("name", ["plan/tiles.py", "executor.so"])
def test_an_edit_counts_even_if_it_keeps_the_size_and_the_date(start, package, name):
    before, status = start(package), (package / name).stat()
    (package / name).write_text("ROWS = 2")
    os.utime(package / name, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert None is not before != start(package) is not None


def test_another_install_of_the_same_files_has_the_same_digest(start, package, tmp_path):
    copy = shutil.copytree(package, tmp_path / "copy", copy_function=shutil.copyfile)
    (copy / "__pycache__").mkdir()
    (copy / "__pycache__" / "sources.pyc").write_text("compiled")
    assert start(package) == start(copy) is not None


def test_there_is_none_once_a_file_is_newer_than_the_process(start, package, monkeypatch):
    assert start(package)
    time.sleep(0.02)  # Files are dated by a coarse clock.
    (package / "plan/tiles.py").write_text("ROWS = 2")
    monkeypatch.setitem(sources.sys.modules, "newly_imported", os)
    assert sources.source_digest() is None


def test_there_is_none_without_files(start, tmp_path):
    assert start(tmp_path / "archive.zip" / "package") is None
