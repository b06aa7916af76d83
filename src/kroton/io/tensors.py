"""Read and write safetensors files, one tensor at a time.

The safetensors library copies whole files, and aborts the process when memory runs out.
"""

from __future__ import annotations

import errno
import json
import math
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from kroton.core.dtypes import TABLE, is_bfloat16
from kroton.errors import DataError
from kroton.system.files import FilePath, unreadable
from kroton.system.platform import read_at, write_some

METADATA = "__metadata__"
_DTYPES = {"BOOL": TABLE["bool"], "C64": TABLE["complex64"], "BF16": TABLE["bfloat16"]} | {
    f"{kind[0].upper()}{bits}": TABLE[f"{kind}{bits}"]
    for kind in ("float", "int", "uint")
    for bits in (8, 16, 32, 64)
    if (kind, bits) != ("float", 8)
}
_CODES = {row.name: code for code, row in _DTYPES.items()}
_HEADER_START = 8
_CHUNK_BYTES = 1 << 20
_BATCH_BYTES = 1 << 22
_BATCH_BUFFERS = 1024  # The most that `writev` takes on Linux and macOS.
_IMPOSTORS = {
    b"PK\x03\x04": "a zip archive, as torch.save and numpy.savez write",
    b"\x93NUMPY": "a NumPy file",
    b"\x89HDF": "an HDF5 file",
    b"\x1f\x8b\x08": "compressed with gzip",
    b"version https://git-lfs": "a Git LFS pointer; run `git lfs pull`",
    b"<!doctype": "a web page",
    b"<html": "a web page",
    **{bytes([0x80, protocol]): "a pickle, which could run code" for protocol in range(2, 6)},
}


class Entry(NamedTuple):
    """A tensor's dtype, by the file's code for it, and its place after the header."""

    start: int
    stop: int
    code: str
    shape: tuple[int, ...]


def _plain(array: np.ndarray) -> np.ndarray:
    """Python's buffer protocol has no format for bfloat16."""
    return array.view("uint16") if is_bfloat16(array.dtype) else array


def _entry(name: str, described: Any) -> Entry:
    (start, stop), code, shape = described["data_offsets"], described["dtype"], described["shape"]
    if not all(type(n) is int and n >= 0 for n in (start, stop, *shape)) or stop < start:
        raise ValueError(f"`{name}` has an impossible size")
    if code in _DTYPES and stop - start != math.prod(shape) * _DTYPES[code].itemsize:
        raise ValueError(f"the shape of `{name}` does not fit its bytes")
    return Entry(start, stop, code, tuple(shape))


def _parsed(header: bytes, body_size: int) -> tuple[dict[str, Entry], dict[str, str]]:
    described = json.loads(header.decode())
    metadata = described.pop(METADATA, None) or {}
    if not all(isinstance(text, str) for text in metadata.values()):
        raise ValueError("its metadata is not text")
    entries, end = {name: _entry(name, item) for name, item in described.items()}, 0
    for start, stop in sorted(entry[:2] for entry in entries.values()):
        if start != end:
            raise ValueError("its tensors overlap or leave a gap")
        end = stop
    if end != body_size:
        raise ValueError(f"its tensors need {end} bytes, and it has {body_size}")
    return entries, metadata


def _fault(start: bytes, error: Exception) -> str:
    if not start:
        return "the file is empty"
    if start[_HEADER_START : _HEADER_START + 2] != b'{"':
        for magic, kind in _IMPOSTORS.items():
            if start[: len(magic)].lower() == magic.lower():
                return f"not a safetensors file: it is {kind}"
    return f"truncated, damaged or not a safetensors file ({error})"


class TensorFile:
    """An open file, whose header has been checked."""

    def __init__(self, path: FilePath, file: IO[bytes]) -> None:
        self.path, self._file = path, file
        size, start = os.fstat(file.fileno()).st_size, file.read(64)
        self._body = _HEADER_START + int.from_bytes(start[:_HEADER_START], "little")
        try:
            if self._body > size or not start[_HEADER_START:].startswith(b"{"):
                raise ValueError("it has no whole header")
            file.seek(_HEADER_START)
            header = file.read(self._body - _HEADER_START)
            self.entries, self.metadata = _parsed(header, size - self._body)
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise DataError(f"{path}: {_fault(start, error)}") from None

    def dtype(self, name: str) -> np.dtype:
        """That of the tensor's bytes as they are stored."""
        if (code := self.entries[name].code) not in _DTYPES:
            raise DataError(f"{self.path}: the tensor `{name}` is {code}, which kroton cannot read")
        return _DTYPES[code].storage

    def stream(self, name: str, into: np.ndarray | None) -> Iterator[memoryview]:
        """Read a tensor into an array, if there is one, and give each chunk while it is cached."""
        start, stop, *_ = self.entries[name]
        size, done = stop - start, 0
        if not size:
            return
        buffer = memoryview(
            bytearray(min(size, _CHUNK_BYTES)) if into is None else _plain(into).data
        )
        buffer = buffer.cast("B")
        while done < size:
            chunk = buffer[: size - done] if into is None else buffer[done : done + _CHUNK_BYTES]
            if not (count := read_at(self._file, chunk, self._body + start + done)):
                raise DataError(f"{self.path}: truncated while it was read")
            done += count
            yield chunk[:count]

    def mapped(self, name: str) -> np.ndarray:
        """A tensor as a read-only view of the file."""
        (start, stop, _, shape), dtype = self.entries[name], self.dtype(name)
        if start == stop:
            array = np.empty(shape, dtype)
        else:
            try:
                array = np.asarray(np.memmap(self._file, dtype, "r", self._body + start, shape))
            except OSError as error:
                if error.errno != errno.ENOMEM:
                    raise
                raise MemoryError(f"{self.path}: no memory to map `{name}`") from None
        return array


@contextmanager
def open_tensors(path: FilePath) -> Iterator[TensorFile]:
    """Everything is read through one descriptor, since a writer may replace the file."""
    with ExitStack() as stack:
        try:
            file: IO[bytes] = stack.enter_context(open(path, "rb"))
            if Path(path).is_fifo():
                pipe, file = file, stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(pipe, file)
                file.seek(0)
        except OSError as error:
            raise unreadable(path, error) from None
        yield TensorFile(path, file)


def chunks(array: np.ndarray) -> Iterable[np.ndarray]:
    """Buffers with an array's bytes as a file holds them: little-endian, and in C order."""
    array = _plain(array)
    if array.flags.c_contiguous and array.dtype == array.dtype.newbyteorder("<"):
        return [array]
    pieces: Any = np.nditer(
        array,
        ["external_loop", "buffered", "zerosize_ok"],
        op_dtypes=array.dtype.newbyteorder("<"),
        order="C",
        buffersize=_CHUNK_BYTES // array.itemsize,
    )
    return map(np.array, pieces)  # Copies, since the iterator reuses its buffer.


def _write_buffers(file: IO[bytes], buffers: list[memoryview]) -> None:
    """In one system call if it can, which is much faster than one for each small tensor."""
    written = write_some(file.fileno(), buffers)
    for buffer in buffers:
        while written < buffer.nbytes:
            written += os.write(file.fileno(), buffer.cast("B")[written:])
        written -= buffer.nbytes


def write_tensors(
    file: IO[bytes], tensors: Mapping[str, np.ndarray], metadata: Mapping[str, str]
) -> None:
    # The widest come first, so that each is aligned for a reader that maps the file.
    ordered = sorted(tensors.items(), key=lambda pair: -pair[1].itemsize)
    described: dict[str, Any] = {METADATA: metadata}
    end = 0
    for name, array in ordered:
        code = _CODES[array.dtype.name]
        start, end = end, end + array.nbytes
        described[name] = {"dtype": code, "shape": array.shape, "data_offsets": (start, end)}
    header = json.dumps(described, separators=(",", ":")).encode()
    header += b" " * (-len(header) % 8)
    batch, size = [memoryview(len(header).to_bytes(_HEADER_START, "little") + header)], 0
    for _, array in ordered:
        for chunk in chunks(array):
            batch.append(chunk.data)
            size += chunk.nbytes
            if size >= _BATCH_BYTES or len(batch) == _BATCH_BUFFERS:
                _write_buffers(file, batch)
                batch, size = [], 0
    if batch:
        _write_buffers(file, batch)


def listed(names: list[str], most: int = 5) -> str:
    """The first few names, for a message."""
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(f"`{name}`" for name in names[:most]) + rest
