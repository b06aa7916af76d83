"""The file formats, as plain arrays and messages. Readers check everything and change nothing."""

from __future__ import annotations

import io
import math
import os
import struct
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kroton.errors import DataError
from kroton.extend.system import import_extra

from . import _io, _schema

Parameters = dict[str, tuple[np.ndarray, bool]]  # With `need_grad`.
States = dict[str, tuple[int, dict[str, np.ndarray]]]  # With the count of steps.

TEXT = (".nntxt", ".prototxt")
_ARRAYS = (".h5", ".protobuf")
_NNP_VERSION = "0.1"

# Protobuf has no end marker and no checksum, so a file opens with the length and the CRC of the
# rest. To NNabla they are 12 bytes in field 2**29 - 1, which it skips as unknown.
_SEAL_TAG, _SEAL = b"\xfa\xff\xff\xff\x0f\x0c", struct.Struct("<QI")


@dataclass
class Contents:
    """What some files hold. `states` has those of each optimiser."""

    proto: Any = None
    parameters: Parameters = field(default_factory=dict)
    states: dict[str, States] = field(default_factory=dict)

    def message(self) -> Any:
        if self.proto is None:
            self.proto = _schema.message("NNablaProtoBuf")()
        return self.proto


def format_of(file: Any, default: str | None, known: tuple[str, ...] = _ARRAYS) -> str:
    """The extension by which to read or write a file."""
    extension = _io.extension_of(file, default)
    if extension is None or extension not in known:
        raise DataError(
            f"the extension of {_io.label(file)} must be one of {', '.join(known)}: {extension}"
        )
    return extension


def as_binary(proto: Any) -> bytes:
    body = proto.SerializeToString()
    return _SEAL_TAG + _SEAL.pack(len(body), zlib.crc32(body)) + body


def _check_seal(data: bytes) -> None:
    """More may follow what is sealed, since protobuf merges files that are concatenated."""
    if data.startswith(_SEAL_TAG):
        length, checksum = _SEAL.unpack_from(data, len(_SEAL_TAG))
        body = memoryview(data)[len(_SEAL_TAG) + _SEAL.size :][:length]
        if len(body) < length or zlib.crc32(body) != checksum:
            raise ValueError("it is cut short" if len(body) < length else "its checksum is wrong")


def _parsed(kind: str, data: bytes, name: str, text: bool = False) -> Any:
    proto = _schema.message(kind)()
    with _io.parsing(name, "NNabla's text format" if text else "one of NNabla's protobuf files"):
        if text:
            import_extra("google.protobuf.text_format").Merge(data.decode("utf-8-sig"), proto)
        else:
            _check_seal(data)
            proto.ParseFromString(data)
    proto.DiscardUnknownFields()
    return proto


def as_text(proto: Any) -> bytes:
    return import_extra("google.protobuf.text_format").MessageToString(proto).encode()


def _array(entry: Any, what: str) -> np.ndarray:
    shape = tuple(entry.shape.dim)
    if min(shape, default=0) < 0 or math.prod(shape) != len(entry.data):
        raise DataError(f"{what} is damaged: {len(entry.data)} values do not fill shape {shape}")
    return np.array(entry.data[:], np.float32).reshape(shape)


def _fill(entry: Any, values: np.ndarray) -> None:
    entry.shape.dim.extend(values.shape)
    entry.data.extend(values.astype(np.float32).ravel().tolist())


def add_parameters(proto: Any, parameters: Parameters) -> None:
    for name, (values, need_grad) in parameters.items():
        _fill(proto.parameter.add(variable_name=name, need_grad=bool(need_grad)), values)


def parameters_of(proto: Any, source: str) -> Parameters:
    return {
        entry.variable_name: (_array(entry, f"{entry.variable_name} in {source}"), entry.need_grad)
        for entry in proto.parameter
    }


def add_states(optimizer: Any, states: States) -> None:
    for name, (steps, arrays) in states.items():
        state = optimizer.solver.states[name]
        state.t = steps
        for key, values in arrays.items():
            _fill(state.state_parameter[key], values)


def states_of(optimizer: Any, source: str) -> States:
    states: States = {}
    for name, state in sorted(optimizer.solver.states.items()):
        entries = sorted(state.state_parameter.items())
        states[name] = state.t, {k: _array(v, f"{name}/{k} in {source}") for k, v in entries}
    return states


def _datasets(data: bytes, source: str) -> list[tuple[str, np.ndarray, bool | None]]:
    """The path, values and `need_grad` of each array of an HDF5 file, in the order of saving."""
    h5py, found = import_extra("h5py"), {}

    def visit(path: str | bytes, item: Any) -> None:
        if isinstance(item, h5py.Dataset):
            if isinstance(path, bytes):
                raise DataError(f"{source} is damaged: the name {path!r} is not text")
            if item.dtype.kind not in "biuf" or item.external or item.is_virtual:
                raise DataError(f"{path} in {source} is not an array of numbers within the file")
            place = [int(held.attrs.get("index", 0)) for held in (item.parent, item)]
            need_grad = bool(item.attrs["need_grad"]) if "need_grad" in item.attrs else None
            found[*place, path] = path, item[...], need_grad

    with _io.parsing(source, "an HDF5 file"), h5py.File(io.BytesIO(data)) as file:
        file.visititems(visit)
    return [found[place] for place in sorted(found)]


def _h5_parameters(data: bytes, source: str) -> Parameters:
    parameters = {}
    for path, values, need_grad in _datasets(data, source):
        if need_grad is None:
            raise DataError(f"{source} is not a file of parameters: {path} lacks need_grad")
        parameters[path] = values, need_grad
    return parameters


def _h5_states(data: bytes, source: str) -> States:
    groups: dict[str, dict[str, np.ndarray]] = {}
    for path, values, _ in _datasets(data, source):
        name, _slash, key = path.rpartition("/")
        groups.setdefault(name, {})[key] = values
    for name, arrays in groups.items():
        if "t" not in arrays or arrays["t"].ndim:
            raise DataError(f"{source} is not a file of solver states: {name} has no step count")
    return {name: (int(arrays.pop("t")), arrays) for name, arrays in groups.items()}


def _add_dataset(group: Any, name: str, values: np.ndarray, **attributes: Any) -> None:
    checked = bool(values.ndim and values.size)  # Only chunks can have checksums.
    group.create_dataset(name, data=values, fletcher32=checked).attrs.update(attributes)


def encode_parameters(parameters: Parameters, extension: str) -> bytes:
    if extension == ".protobuf":
        proto = Contents().message()
        proto.version = "" if parameters else _NNP_VERSION  # An empty file counts as damaged.
        add_parameters(proto, parameters)
        return as_binary(proto)
    encoded = io.BytesIO()
    with import_extra("h5py").File(encoded, "w") as file:
        for i, (name, (values, need_grad)) in enumerate(parameters.items()):
            _add_dataset(file, name, values, need_grad=bool(need_grad), index=i)
    return encoded.getvalue()


def encode_states(states: States, extension: str) -> bytes:
    if extension == ".protobuf":
        optimizer = _schema.message("Optimizer")()
        optimizer.solver.SetInParent()
        add_states(optimizer, states)
        return as_binary(optimizer)
    encoded = io.BytesIO()
    with import_extra("h5py").File(encoded, "w") as file:
        for i, (name, (steps, arrays)) in enumerate(states.items()):
            group = file.require_group(name)
            group.attrs["index"], group["t"] = i, steps
            for j, (key, values) in enumerate(arrays.items()):
                _add_dataset(group, key, values, index=j)
    return encoded.getvalue()


def encode_archive(members: Mapping[str, bytes]) -> bytes:
    encoded = io.BytesIO()
    with zipfile.ZipFile(encoded, "w") as archive:
        for name, data in {"nnp_version.txt": f"{_NNP_VERSION}\n".encode(), **members}.items():
            archive.writestr(name, data)
    return encoded.getvalue()


def _take(contents: Contents, data: bytes, extension: str, source: str) -> None:
    if extension == ".h5":
        contents.parameters.update(_h5_parameters(data, source))
        return
    proto = _parsed("NNablaProtoBuf", data, source, extension in TEXT)
    if data.strip() and not proto.ByteSize():
        raise DataError(f"{source} is damaged, or holds neither networks nor parameters")
    contents.parameters.update(parameters_of(proto, source))
    for optimizer in proto.optimizer:
        if optimizer.solver.states:
            contents.states[optimizer.name] = states_of(optimizer, source)
    contents.message().MergeFrom(proto)


def _take_archive(contents: Contents, data: bytes, source: str) -> None:
    with _io.parsing(source, "an .nnp archive"), zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    extensions = {name: os.path.splitext(name)[1] for name in members}
    if not {*_ARRAYS, *TEXT} & {*extensions.values()}:
        raise DataError(f"{source} holds neither networks nor parameters")
    for name, member in members.items():
        where = f"{name} in {source}"
        if name.endswith("_optimizer.h5.optimizer"):
            contents.states[name.rsplit("_", 2)[0]] = _h5_states(member, where)
        elif name.endswith(".protobuf.optimizer"):
            for optimizer in _parsed("NNablaProtoBuf", member, where).optimizer:
                contents.states[optimizer.name] = states_of(optimizer, where)
        elif extensions[name] in (*_ARRAYS, *TEXT):
            _take(contents, member, extensions[name], where)


def _whole(source: Any, default: str | None, known: tuple[str, ...]) -> tuple[bytes, str]:
    extension, data = format_of(source, default, known), _io.read(source)
    if not data:
        raise DataError(f"{_io.label(source)} is empty")
    return data, extension


def read(sources: Any, extension: str | None = None) -> Contents:
    """Merge one file or a list of them. `extension` is that of file objects."""
    contents = Contents()
    for source in sources if isinstance(sources, list | tuple) else [sources]:
        data, kind = _whole(source, extension, (*_ARRAYS, ".nnp", *TEXT))
        if kind == ".nnp":
            _take_archive(contents, data, _io.label(source))
        else:
            _take(contents, data, kind, _io.label(source))
    return contents


def read_states(source: Any, extension: str | None = None) -> States:
    data, extension = _whole(source, extension, _ARRAYS)
    name = _io.label(source)
    if extension == ".h5":
        return _h5_states(data, name)
    optimizer = _parsed("Optimizer", data, name)
    if not optimizer.HasField("solver"):
        raise DataError(f"{name} is damaged, or is not a file of solver states")
    return states_of(optimizer, name)


def write_parameters(target: Any, parameters: Parameters, extension: str | None = None) -> None:
    _io.write(target, encode_parameters(parameters, format_of(target, extension)))


def write_states(target: Any, states: States, extension: str | None = None) -> None:
    _io.write(target, encode_states(states, format_of(target, extension)))
