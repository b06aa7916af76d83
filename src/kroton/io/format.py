"""The checkpoint file: trees of plain values, whose arrays are the tensors of a safetensors file.

docs/checkpoints.md specifies it. A change needs a new `VERSION`, and a reader for the old ones.
"""

from __future__ import annotations

import hashlib
import json
import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy

from kroton.errors import ArgumentError, DataError
from kroton.files import replacing
from kroton.io.tensors import FilePath, read_tensors

VERSION = 1
_KEY = "kroton"  # The only one: safetensors writes several in a random order.


class Contents(NamedTuple):
    """The `state` of objects, by dotted name, and the plain `values` saved beside them."""

    state: dict[str, Any]
    values: dict[str, Any]


def _tensor_checksum(array: np.ndarray) -> int:
    described = json.dumps([array.dtype.name, array.shape]).encode()
    return zlib.crc32(array.reshape(-1).view("uint8").data, zlib.crc32(described))


def _index_checksum(index: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(index).encode())


def _encoded(name: str, value: Any, tensors: dict[str, np.ndarray]) -> Any:
    if isinstance(value, np.generic):
        value = np.asarray(value) if value.dtype.kind in "cmM" else value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list | tuple):
        items = [_encoded(f"{name}.{i}", item, tensors) for i, item in enumerate(value)]
        return items if isinstance(value, list) else {"tuple": items}
    if isinstance(value, Mapping):
        pairs = [(_encoded(name, key, tensors), value[key]) for key in value]
        return {"dict": [[key, _encoded(f"{name}.{key}", item, tensors)] for key, item in pairs]}
    if not isinstance(value, np.ndarray) or isinstance(value, np.ma.MaskedArray):
        raise ArgumentError(
            f"cannot save `{name}`, a {type(value).__name__}: a checkpoint holds no code. "
            "Give arrays, numbers and text, or an object with get_state and set_state"
        )
    is_complex = value.dtype.kind == "c"
    array = np.stack([value.real, value.imag], -1) if is_complex else value
    if array.dtype.kind not in "biuf" or array.dtype.itemsize > 8:
        raise ArgumentError(f"cannot save `{name}`: safetensors has no dtype for {value.dtype}")
    if name in tensors or name == "__metadata__":
        raise ArgumentError(f"cannot save `{name}`: that name is taken; choose another")
    # safetensors copies an array's memory as it lies, whatever its strides.
    tensors[name] = np.asarray(array, array.dtype.newbyteorder("<"), order="C")
    return {"complex" if is_complex else "tensor": name}


def _decoded(value: Any, tensors: dict[str, np.ndarray]) -> Any:
    match value:
        case list():
            return [_decoded(item, tensors) for item in value]
        case {"tuple": items}:
            return tuple(_decoded(items, tensors))
        case {"dict": pairs}:
            return dict(_decoded(pairs, tensors))
        case {"tensor": name}:
            return tensors[name]
        case {"complex": name}:
            return tensors[name].view(f"<c{2 * tensors[name].itemsize}")[..., 0]
    return value


def fingerprint(name: str, value: Any) -> bytes:
    """A digest that two values share just if a file would hold the same for them."""
    tensors: dict[str, np.ndarray] = {}
    encoded = json.dumps(_encoded(name, value, tensors)).encode()
    return hashlib.sha256(encoded + safetensors.numpy.save(tensors)).digest()


def write(path: FilePath, contents: Contents) -> None:
    tensors: dict[str, np.ndarray] = {}
    index: dict[str, Any] = {"version": VERSION}
    for section, entries in contents._asdict().items():
        index[section] = {name: _encoded(name, value, tensors) for name, value in entries.items()}
    index["tensors"] = {name: _tensor_checksum(array) for name, array in tensors.items()}
    index["checksum"] = _index_checksum(index)
    with replacing(path) as draft:
        draft.write_bytes(safetensors.numpy.save(tensors, {_KEY: json.dumps(index)}))


def _checked_index(path: FilePath, metadata: dict[str, str]) -> dict[str, Any]:
    if _KEY not in metadata:
        raise DataError(
            f"{path}: a safetensors file, but not a checkpoint of kroton's. "
            "If PyTorch wrote it, use kroton.io.load_pytorch"
        )
    try:
        index = json.loads(metadata[_KEY])
        version, checksum = index["version"], index.pop("checksum", None)
    except (ValueError, KeyError, TypeError):
        raise DataError(f"{path}: damaged: its index cannot be read") from None
    if version != VERSION:
        raise DataError(
            f"{path}: its format is version {version}, and this kroton reads version {VERSION}; "
            "upgrade kroton"
        )
    if checksum != _index_checksum(index):
        raise DataError(f"{path}: damaged: its index does not match its checksum")
    return index


def read(path: FilePath) -> Contents:
    tensors, metadata = read_tensors(path)
    index = _checked_index(path, metadata)
    for name, checksum in index["tensors"].items():
        if name not in tensors:
            raise DataError(f"{path}: damaged: the tensor `{name}` is missing")
        if _tensor_checksum(tensors[name]) != checksum:
            raise DataError(f"{path}: damaged: the tensor `{name}` does not match its checksum")
    sections = (index[section].items() for section in Contents._fields)
    return Contents(*({name: _decoded(x, tensors) for name, x in items} for items in sections))
