"""The checkpoint file: trees of plain values, whose arrays are the tensors of a safetensors file.

docs/reference/files.md specifies it. A change needs a new `VERSION`, and readers for the old ones.
"""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from zlib_ng.zlib_ng import crc32

from kroton.core.dtypes import kind_code
from kroton.errors import ArgumentError, DataError
from kroton.io.tensors import METADATA, chunks, open_tensors, write_tensors
from kroton.system.files import FilePath, replacing

VERSION = 2
KEY = "kroton"  # The metadata's only one.


class Contents(NamedTuple):
    """The `state` of objects, by dotted name, and the plain `values` saved beside them."""

    state: dict[str, Any]
    values: dict[str, Any]
    version: int = VERSION


@dataclass(frozen=True)
class Checksum:
    """What a file holds in place of a data set."""

    crc: int


def _json_checksum(value: Any) -> int:
    return crc32(json.dumps(value).encode())


@functools.lru_cache(256)
def _type_checksum(dtype: np.dtype, shape: tuple[int, ...]) -> int:
    return _json_checksum([dtype.name, shape])


def _tensor_checksum(dtype: np.dtype, shape: tuple[int, ...], buffers: Iterable[Any]) -> int:
    crc = _type_checksum(dtype, shape)
    for buffer in buffers:
        crc = crc32(buffer, crc)
    return crc


def _array_checksum(array: np.ndarray) -> int:
    return _tensor_checksum(array.dtype, array.shape, chunks(array))


def _encoded_array(name: str, value: np.ndarray, tensors: dict[str, np.ndarray]) -> Any:
    array, is_complex = np.asarray(value), value.dtype.kind == "c"
    if is_complex:
        array = array[..., None].view(array.real.dtype)
    if kind_code(array.dtype) not in "biuf" or array.itemsize > 8:
        raise ArgumentError(f"cannot save `{name}`: safetensors has no dtype for {value.dtype}")
    if name in tensors or name == METADATA:
        raise ArgumentError(f"cannot save `{name}`: that name is taken; choose another")
    tensors[name] = array
    return {"complex" if is_complex else "tensor": name}


def _encoded(name: str, value: Any, tensors: dict[str, np.ndarray]) -> Any:
    """A tree for JSON. Its arrays go to `tensors`, and are not copied."""
    if isinstance(value, np.generic):
        value = np.asarray(value) if value.dtype.kind in "cmM" else value.item()
    if isinstance(value, np.ndarray) and not isinstance(value, np.ma.MaskedArray):
        return _encoded_array(name, value, tensors)
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list | tuple):
        items = [_encoded(f"{name}.{i}", item, tensors) for i, item in enumerate(value)]
        return items if isinstance(value, list) else {"tuple": items}
    if isinstance(value, Mapping):
        pairs = [(_encoded(name, key, tensors), value[key]) for key in value]
        return {"dict": [[key, _encoded(f"{name}.{key}", item, tensors)] for key, item in pairs]}
    if isinstance(value, Checksum):
        return {"checksum": value.crc}
    raise ArgumentError(
        f"cannot save `{name}`, a {type(value).__name__}: a checkpoint holds no code. "
        "Give arrays, numbers and text, or an object with get_state and set_state"
    )


def _decoded(value: Any, take: Callable[[str, bool], Any]) -> Any:
    """`take` gives the array of a name, and is told whether it is complex."""
    if isinstance(value, list):
        return [_decoded(item, take) for item in value]
    if not isinstance(value, dict):
        return value
    ((kind, inner),) = value.items()
    if kind in ("tensor", "complex"):
        return take(inner, kind == "complex")
    if kind == "checksum":
        return Checksum(inner)
    return {"tuple": tuple, "dict": dict}[kind](_decoded(inner, take))


def require_storable(name: str, value: Any) -> None:
    _encoded(name, value, {})


def checksum(value: Any) -> Checksum:
    """It is the same for two values if a file would hold the same for them."""
    tensors: dict[str, np.ndarray] = {}
    tree = _encoded("", value, tensors)
    checksums = [_array_checksum(array) for array in tensors.values()]
    return Checksum(_json_checksum([tree, checksums]))


def write(path: FilePath, contents: Contents) -> None:
    tensors: dict[str, np.ndarray] = {}
    index: dict[str, Any] = {"version": VERSION}
    for section, entries in ("state", contents.state), ("values", contents.values):
        index[section] = {name: _encoded(name, value, tensors) for name, value in entries.items()}
    index["tensors"] = {name: _array_checksum(array) for name, array in tensors.items()}
    index["checksum"] = _json_checksum(index)
    with replacing(path) as draft, draft.open("r+b") as file:
        write_tensors(file, tensors, {KEY: json.dumps(index)})


def _checked_index(path: FilePath, metadata: dict[str, str]) -> dict[str, Any]:
    if KEY not in metadata:
        raise DataError(
            f"{path}: a safetensors file, but not a checkpoint of kroton's. "
            "If PyTorch wrote it, use kroton.io.load_pytorch"
        )
    try:
        index = json.loads(metadata[KEY])
        version, crc = index["version"], index.pop("checksum", None)
    except (ValueError, KeyError, TypeError):
        raise DataError(f"{path}: damaged: its index cannot be read") from None
    if version not in range(1, VERSION + 1):
        raise DataError(
            f"{path}: its format is version {version}, and this kroton reads versions up to "
            f"{VERSION}; upgrade kroton"
        )
    if crc != _json_checksum(index):
        raise DataError(f"{path}: damaged: its index does not match its checksum")
    return index


def read(path: FilePath, keywords: Collection[str] | None = None) -> Contents:
    """The whole file is checked, but only the state of `keywords` is kept: the rest is None."""
    with open_tensors(path) as file:
        index, arrays = _checked_index(path, file.metadata), {}
        if missing := [name for name in index["tensors"] if name not in file.entries]:
            raise DataError(f"{path}: damaged: the tensor `{missing[0]}` is missing")

        def allocate(name: str, is_complex: bool) -> np.ndarray:
            dtype, shape = file.dtype(name), file.entries[name].shape
            if not is_complex:
                array = arrays[name] = np.empty(shape, dtype)
                return array
            if dtype.char not in "fd" or shape[-1:] != (2,):
                raise DataError(f"{path}: damaged: the tensor `{name}` is not complex")
            array = arrays[name] = np.empty(shape[:-1], f"<c{2 * dtype.itemsize}")
            return array

        state = dict.fromkeys(index["state"])
        for name, tree in index["state"].items():
            if keywords is None or name.partition(".")[0] in keywords:
                state[name] = _decoded(tree, allocate)
        values = {name: _decoded(tree, allocate) for name, tree in index["values"].items()}
        for name, crc in index["tensors"].items():
            buffers = file.stream(name, arrays.get(name))
            if _tensor_checksum(file.dtype(name), file.entries[name].shape, buffers) != crc:
                raise DataError(f"{path}: damaged: the tensor `{name}` does not match its checksum")
    return Contents(state, values, index["version"])
