"""Read any safetensors file into NumPy arrays."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import safetensors

from kroton.errors import DataError

FilePath: TypeAlias = "str | os.PathLike[str]"

_DTYPES = {"BOOL": "?", "C64": "<c8"} | {
    f"{kind}{bits}": f"<{kind.lower()}{bits // 8}"
    for kind in "FIU"
    for bits in (8, 16, 32, 64)
    if (kind, bits) != ("F", 8)
}
_HEADER_START = 8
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


def _fault(data: bytes, error: Exception) -> str:
    if not data:
        return "the file is empty"
    if data[_HEADER_START : _HEADER_START + 2] != b'{"':
        for start, kind in _IMPOSTORS.items():
            if data[: len(start)].lower() == start.lower():
                return f"not a safetensors file: it is {kind}"
    return f"truncated, damaged or not a safetensors file ({error})"


def _array(path: FilePath, name: str, stored: dict[str, Any]) -> np.ndarray:
    kind, data = stored["dtype"], stored["data"]
    if kind == "BF16":  # NumPy lacks it, but it is the upper half of a float32.
        flat = (np.frombuffer(data, "<u2").astype("uint32") << 16).view("float32")
    elif kind in _DTYPES:
        flat = np.frombuffer(data, _DTYPES[kind])
    else:
        raise DataError(f"{path}: the tensor `{name}` is {kind}, which kroton cannot read")
    return flat.reshape(stored["shape"])


def read_tensors(path: FilePath) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """The tensors and the metadata, from one reading, since a writer may replace the file."""
    try:
        data = Path(path).read_bytes()
        stored = safetensors.deserialize(data)
    except OSError as error:
        raise DataError(f"{path}: cannot be read ({error.strerror})") from None
    except safetensors.SafetensorError as error:
        raise DataError(f"{path}: {_fault(data, error)}") from None
    length = int.from_bytes(data[:_HEADER_START], "little")
    metadata = json.loads(data[_HEADER_START : _HEADER_START + length]).get("__metadata__")
    return {name: _array(path, name, item) for name, item in stored}, metadata or {}


def listed(names: list[str], most: int = 5) -> str:
    """The first few names, for a message."""
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(f"`{name}`" for name in names[:most]) + rest
