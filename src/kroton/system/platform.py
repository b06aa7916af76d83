"""What Windows does otherwise than Linux and macOS: files, locks, memory and processes.

Each name is defined once for each kind of system, and documented in the first branch.
"""

from __future__ import annotations

import ctypes
import os
import shutil
import signal
import stat
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, NoReturn, TypeAlias

FilePath: TypeAlias = "str | os.PathLike[str]"

if sys.platform != "win32":
    import errno
    import fcntl

    O_NOFOLLOW, O_NONBLOCK = os.O_NOFOLLOW, os.O_NONBLOCK
    HOST_NAME = os.uname().nodename
    register_at_fork, yield_processor = os.register_at_fork, os.sched_yield

    def open_descriptor(path: FilePath, flags: int, mode: int = 0o666) -> int:
        """`os.open`, of a binary file that may be renamed or deleted while it is open."""
        return os.open(path, flags, mode)

    def open_for_appending(path: FilePath) -> int:
        """A pipe or a device. A pipe that has no reader gives `ENXIO` at once."""
        descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_NONBLOCK)
        os.set_blocking(descriptor, True)
        return descriptor

    def lock_file(descriptor: int) -> None:
        """Wait for the file's lock, which lasts until it is closed or the process dies."""
        fcntl.flock(descriptor, fcntl.LOCK_EX)

    def require_unlocked(descriptor: int) -> None:
        """Raise `OSError` if `lock_file` holds the file, and else keep that from taking it."""
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)

    def claim_file(descriptor: int) -> bool:
        """Lock a file, unless another process has claimed it. No forked child inherits this."""
        try:
            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:  # A file system may have no locks.
            return error.errno not in (errno.EACCES, errno.EAGAIN)
        return True

    def replace_file(draft: FilePath, final: FilePath) -> None:
        os.replace(draft, final)

    def copy_permissions(source: Path, draft: Path) -> None:
        """As far as this user and the file system allow, and never to more people than before."""
        wanted = source.stat()
        for owner in wanted.st_uid, -1:
            with suppress(OSError):
                os.chown(draft, owner, wanted.st_gid)
                break
        with suppress(OSError):
            if hasattr(os, "removexattr"):  # The folder may have passed on a list.
                os.removexattr(draft, "system.posix_acl_access")
        with suppress(OSError):
            shutil.copystat(source, draft)  # The mode, and any access control list.
        with suppress(OSError):
            os.utime(draft)
            if draft.stat().st_gid != wanted.st_gid:
                as_for_others = (wanted.st_mode & stat.S_IRWXO) << 3
                draft.chmod(stat.S_IMODE(wanted.st_mode) & (~stat.S_IRWXG | as_for_others))

    def others_may_write(status: os.stat_result) -> bool:
        """Whether a file is another user's, or open to one. Windows leaves that to the folder."""
        return status.st_uid != os.geteuid() or bool(status.st_mode & (stat.S_IWGRP | stat.S_IWOTH))

    def changed_at(status: os.stat_result) -> int:
        """When a file was last written or put in its place, in nanoseconds."""
        return status.st_ctime_ns

    def read_at(file: IO[bytes], buffer: memoryview, offset: int) -> int:
        """Read some bytes, and count them. The file's position is then unspecified."""
        return os.preadv(file.fileno(), [buffer], offset)

    def write_some(descriptor: int, buffers: Sequence[memoryview]) -> int:
        """Write the start of these buffers in one system call, and count the bytes."""
        return os.writev(descriptor, buffers)

    def physical_memory() -> int:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")

    _protect = ctypes.CDLL(None).mprotect
    _protect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]

    def forbid_access(address: int, size: int) -> bool:
        """Make any use of these pages a fault. Gives whether the system agreed."""
        return not _protect(address, size, 0)

    def contested_symbols() -> dict[str, int]:
        """The right addresses of the C functions for which a search of the process may go wrong."""
        return {}

    def survive_broken_pipes() -> None:
        """Let this thread's writes raise, even if the program has chosen to die of them."""
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGPIPE])

    def become(command: Sequence[str], environment: Mapping[str, str]) -> NoReturn:
        """Run a program in this one's place: it gets Ctrl-C, and gives the exit status."""
        sys.stdout.flush()
        os.execve(command[0], list(command), environment)

else:
    import msvcrt
    import subprocess
    import time
    from ctypes import wintypes

    O_NOFOLLOW = O_NONBLOCK = 0
    HOST_NAME = os.environ.get("COMPUTERNAME", "")

    _GENERIC_READ, _GENERIC_WRITE, _SHARE_ALL = 1 << 31, 1 << 30, 7
    _DISPOSITIONS = {os.O_CREAT | os.O_EXCL: 1, 0: 3, os.O_CREAT: 4}
    _FAIL_IMMEDIATELY, _EXCLUSIVE_LOCK, _ERROR_LOCK_VIOLATION = 1, 2, 33
    _DACL_SECURITY_INFORMATION, _PAGE_NOACCESS = 4, 1
    _IN_USE_SECONDS = 2
    _LIBM = ("ceil", "cos", "floor", "fma", "fmod", "lgamma", "rint", "round", "sin", "tan")
    _LIBM += ("tgamma", "trunc")

    _kernel = ctypes.WinDLL("kernel32", use_last_error=True)
    _kernel.CreateFileW.restype = ctypes.c_ssize_t

    def register_at_fork(**hooks: Callable[[], object]) -> None:
        """Windows has no fork."""

    def yield_processor() -> None:
        _kernel.SwitchToThread()

    def open_descriptor(path: FilePath, flags: int, mode: int = 0o666) -> int:
        access = wintypes.DWORD(_GENERIC_READ | (_GENERIC_WRITE if flags & os.O_RDWR else 0))
        disposition = _DISPOSITIONS[flags & (os.O_CREAT | os.O_EXCL)]
        name = os.fspath(path)
        handle = _kernel.CreateFileW(name, access, _SHARE_ALL, None, disposition, 0, None)
        if handle == -1:
            code = ctypes.get_last_error()
            raise OSError(None, ctypes.FormatError(code), name, code)
        return msvcrt.open_osfhandle(handle, os.O_NOINHERIT)

    def open_for_appending(path: FilePath) -> int:
        return os.open(path, os.O_WRONLY | os.O_BINARY)

    def _lock(descriptor: int, flags: int) -> None:
        """Windows bars others from the locked bytes, so the lock is on one far beyond the end."""
        overlapped = (ctypes.c_uint64 * 4)(0, 0, 1 << 62, 0)
        handle = wintypes.HANDLE(msvcrt.get_osfhandle(descriptor))
        if not _kernel.LockFileEx(handle, flags, 0, 1, 0, overlapped):
            raise ctypes.WinError(ctypes.get_last_error())

    def lock_file(descriptor: int) -> None:
        _lock(descriptor, _EXCLUSIVE_LOCK)

    def require_unlocked(descriptor: int) -> None:
        _lock(descriptor, _FAIL_IMMEDIATELY)

    def claim_file(descriptor: int) -> bool:
        try:
            _lock(descriptor, _EXCLUSIVE_LOCK | _FAIL_IMMEDIATELY)
        except OSError as error:
            return error.winerror != _ERROR_LOCK_VIOLATION
        return True

    def replace_file(draft: FilePath, final: FilePath) -> None:
        """An open file cannot be replaced, and virus scanners open each new one for a moment."""
        deadline = time.monotonic() + _IN_USE_SECONDS
        while True:
            try:
                return os.replace(draft, final)
            except PermissionError as error:
                if time.monotonic() > deadline:
                    raise PermissionError(
                        f"cannot replace {final}: a program has it open or mapped; "
                        "close it, or give another path"
                    ) from error
                time.sleep(0.02)

    def copy_permissions(source: Path, draft: Path) -> None:
        security = ctypes.WinDLL("advapi32")
        described, size = ctypes.create_string_buffer(1 << 17), wintypes.DWORD()
        if security.GetFileSecurityW(
            str(source), _DACL_SECURITY_INFORMATION, described, len(described), ctypes.byref(size)
        ):
            security.SetFileSecurityW(str(draft), _DACL_SECURITY_INFORMATION, described)

    def others_may_write(status: os.stat_result) -> bool:
        return False

    def changed_at(status: os.stat_result) -> int:
        return max(status.st_ctime_ns, status.st_mtime_ns)  # The first is when it was made.

    def read_at(file: IO[bytes], buffer: memoryview, offset: int) -> int:
        file.seek(offset)
        return file.readinto(buffer)  # type: ignore[attr-defined]

    def write_some(descriptor: int, buffers: Sequence[memoryview]) -> int:
        return os.write(descriptor, buffers[0])

    def physical_memory() -> int:
        status = (ctypes.c_uint64 * 8)(64)  # It begins with its own size.
        if not _kernel.GlobalMemoryStatusEx(status):
            raise ctypes.WinError(ctypes.get_last_error())
        return status[1]

    def forbid_access(address: int, size: int) -> bool:
        pages, before = (ctypes.c_void_p(address), ctypes.c_size_t(size)), wintypes.DWORD()
        return bool(_kernel.VirtualProtect(*pages, _PAGE_NOACCESS, ctypes.byref(before)))

    def contested_symbols() -> dict[str, int]:
        """ntdll and the old msvcrt export some of these names too, with less exact code."""
        library = ctypes.CDLL("ucrtbase")
        names = (name + suffix for name in _LIBM for suffix in ("", "f"))
        return {name: ctypes.cast(library[name], ctypes.c_void_p).value or 0 for name in names}

    def survive_broken_pipes() -> None:
        """No signal reports them."""

    def become(command: Sequence[str], environment: Mapping[str, str]) -> NoReturn:
        sys.stdout.flush()
        for interruption in signal.SIGINT, signal.SIGBREAK:  # The console tells the child too.
            signal.signal(interruption, lambda number, frame: None)
        status = subprocess.call(command, env=environment)
        sys.exit(ctypes.c_int32(status).value)  # Python takes it as a C long.
