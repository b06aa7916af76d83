"""Writing a user's file whole or not at all, and keeping what it was: a link, private, a pipe."""

from __future__ import annotations

import errno
import itertools
import os
import re
import secrets
import shutil
import stat
import tempfile
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from kroton.errors import DataError
from kroton.system import platform
from kroton.system.platform import O_NOFOLLOW, O_NONBLOCK, open_descriptor
from kroton.system.platform import FilePath as FilePath

_HOST = f"{zlib.crc32(os.fsencode(platform.HOST_NAME)):08x}"
_DRAFT = re.compile(r"\.kroton-(?P<host>[0-9a-f]{8})-[0-9a-f]{16}(\.[^.]*)?")
_DESCRIPTOR = re.compile(r"/dev/std(out|err)|/(dev|proc/[^/]+)/fd/\d+")
_REMOTE_DRAFT_SECONDS = 3600
_READER_SECONDS = 5
_LARGE_FOLDER = 1000
_large_folders: set[Path] = set()  # Listed only once, or filling one would take quadratic time.


def unreadable(path: FilePath, error: OSError) -> DataError:
    reason = "Is a directory" if os.path.isdir(path) else error.strerror  # Windows does not say so.
    return DataError(f"{path}: cannot be read ({reason})")


def is_stream(path: FilePath) -> bool:
    """Whether it is a pipe, a device or an open descriptor, which can only be written through."""
    special = os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)
    return special or bool(_DESCRIPTOR.fullmatch(os.fsdecode(os.path.abspath(path))))


def open_stream(path: FilePath) -> BinaryIO:
    """Open a pipe or a device. A plain `open` would wait for ever for a pipe's reader."""
    deadline = time.monotonic() + _READER_SECONDS
    while True:
        try:
            return open(platform.open_for_appending(path), "wb")
        except OSError as error:
            if error.errno != errno.ENXIO:
                raise
            if not Path(path).is_fifo() or time.monotonic() > deadline:
                raise DataError(
                    f"cannot write {path}: it is not a file, and nothing reads from it; "
                    "start its reader first, or give another path"
                ) from None
            time.sleep(0.01)


def _is_at(descriptor: int, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), path.lstat())
    except FileNotFoundError:
        return False


def _clear_if_abandoned(draft: Path, is_local: bool) -> None:
    """A writer holds its draft's lock, which the kernel frees when the process dies."""
    status = draft.lstat()
    # Some cluster file systems do not show one machine's locks to another.
    may_be_dead = is_local or time.time() - status.st_mtime > _REMOTE_DRAFT_SECONDS
    if may_be_dead and stat.S_ISREG(status.st_mode):
        with open(open_descriptor(draft, os.O_RDONLY | O_NOFOLLOW | O_NONBLOCK), "rb") as file:
            platform.require_unlocked(file.fileno())
            draft.unlink()


def _clear_abandoned_drafts(folder: Path) -> None:
    names = []
    with suppress(OSError):
        names = [] if folder in _large_folders else os.listdir(folder)
    if len(names) > _LARGE_FOLDER:
        _large_folders.add(folder)
    for match in filter(None, map(_DRAFT.fullmatch, names)):
        with suppress(OSError):
            _clear_if_abandoned(folder / match[0], match["host"] == _HOST)


@contextmanager
def _new_draft(folder: Path, suffix: str, mode: int) -> Iterator[tuple[Path, int]]:
    """An empty, locked file and its descriptor. Some writers choose their format by `suffix`."""
    _clear_abandoned_drafts(folder)
    while True:
        draft = folder / f".kroton-{_HOST}-{secrets.token_hex(8)}{suffix}"
        descriptor = open_descriptor(draft, os.O_RDWR | os.O_CREAT | os.O_EXCL, mode)
        try:
            with suppress(OSError):  # Where there are no locks, no draft is cleared either.
                platform.lock_file(descriptor)
            if _is_at(descriptor, draft):  # Another process may have cleared it before the lock.
                yield draft, descriptor
                return
        finally:
            os.close(descriptor)
            draft.unlink(missing_ok=True)


def _flush_folder(folder: Path) -> None:
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _require_writable(path: FilePath) -> None:
    """Raise what `open` would. A rename alone would replace a file that is write-protected."""
    final = Path(path).resolve()
    if not final.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: there is no directory {final.parent}")
    if final.is_dir():
        raise IsADirectoryError(f"cannot write {path}: it is a directory")
    if final.exists() and not os.access(final, os.W_OK):
        raise PermissionError(f"cannot write {path}: it is write-protected")


@contextmanager
def replacing(path: FilePath, *, like: FilePath | None = None) -> Iterator[Path]:
    """Gives an empty file to write to, which takes the place of `path` if the block succeeds.

    It gets the permissions of the file that it replaces, or of `like`. A symbolic link stays, and
    its target is replaced. A pipe or a device is sent the contents.
    """
    suffix = Path(path).suffix
    if is_stream(path):
        with _new_draft(Path(tempfile.gettempdir()), suffix, 0o600) as (draft, _):
            yield draft
            with draft.open("rb") as written, open_stream(path) as stream:
                shutil.copyfileobj(written, stream)
        return
    _require_writable(path)
    final = Path(path).resolve()
    template = Path(like or final)
    with _new_draft(final.parent, suffix, 0o600 if template.exists() else 0o666) as (draft, file):
        yield draft
        with suppress(FileNotFoundError):
            platform.copy_permissions(template, draft)
        os.fsync(file)
        platform.replace_file(draft, final)
    _flush_folder(final.parent)


def keep_copy(path: FilePath) -> None:
    """Copy a file such as `log.csv` to the first free `log.1.csv`, unless one has its contents."""
    path = Path(path)
    if not path.is_file() or is_stream(path) or not path.stat().st_size:
        return
    for number in itertools.count(1):
        copy = path.with_name(f"{path.stem}.{number}{path.suffix}")
        if not os.path.lexists(copy):
            with replacing(copy, like=path) as draft:
                shutil.copyfile(path, draft)
            return
        if copy.is_file() and copy.read_bytes() == path.read_bytes():
            return


@contextmanager
def sole_writer(path: FilePath) -> Iterator[None]:
    """Refuse to enter while another process is in such a block for the same path."""
    final = Path(path).resolve()
    lock = final.with_name(f".kroton-{zlib.crc32(os.fsencode(final.name)):08x}.lock")
    while True:
        try:
            descriptor = open_descriptor(lock, os.O_RDWR | os.O_CREAT | O_NOFOLLOW)
        except OSError:  # In a folder that is read-only, the first write raises the error.
            break
        with open(descriptor, "wb"):
            if not platform.claim_file(descriptor):
                raise DataError(
                    f"another process is writing {path}; give each run a path of its own"
                )
            if _is_at(descriptor, lock):  # Its last holder may just have removed it.
                try:
                    yield
                finally:
                    lock.unlink(missing_ok=True)
                return
    yield
