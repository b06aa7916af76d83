"""ONNX's tensors as arrays, and their external data."""

from __future__ import annotations

import math
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from kroton.core.dtypes import TABLE
from kroton.errors import DataError, UnsupportedError
from kroton.system.extras import import_extra


def dtype_of(element_type: int) -> str:
    onnx = import_extra("onnx")
    if element_type not in onnx.helper.get_all_tensor_dtypes():
        raise DataError(f"{element_type} is not one of ONNX's element types")
    name = onnx.helper.tensor_dtype_to_np_dtype(element_type).name
    if name not in TABLE:
        theirs = onnx.TensorProto.DataType.Name(element_type)
        raise UnsupportedError(f"kroton has no dtype for ONNX's {theirs}")
    return name


def is_external(tensor: Any) -> bool:
    return tensor.data_location == tensor.EXTERNAL


def _shape(tensor: Any) -> tuple[int, ...]:
    if min(tensor.dims, default=0) < 0:
        raise DataError(f"the tensor {tensor.name!r} has the shape {list(tensor.dims)}")
    return tuple(tensor.dims)


def embedded_array(tensor: Any) -> np.ndarray:
    """The value of a tensor that holds its own data."""
    dtype, shape = dtype_of(tensor.data_type), _shape(tensor)
    if is_external(tensor):  # `to_array` would open whatever file it names.
        raise DataError(f"the tensor {tensor.name!r} cannot have external data where it is")
    try:
        return import_extra("onnx").numpy_helper.to_array(tensor)
    except (ValueError, TypeError) as error:
        raise DataError(
            f"the data of the tensor {tensor.name!r} is no {dtype}{list(shape)}: {error}"
        ) from None


def _data_file(model: Path, location: str) -> Path:
    """A hub's cache links a model and its data into one other folder, so that one counts too."""
    relative = PurePosixPath(location)
    if not (relative.is_absolute() or ".." in relative.parts or "\0" in location):
        try:
            file = (model.parent / relative).resolve()
            is_inside = any(
                map(file.is_relative_to, (model.parent.resolve(), model.resolve().parent))
            )
            if is_inside and file.is_file():
                return file
        except (OSError, RuntimeError) as error:  # The second is a loop of links.
            raise DataError(f"cannot find its external data {location!r}: {error}") from None
        if is_inside:
            raise DataError(f"its external data {location!r} is missing, or is not a file")
    raise DataError(f"its external data {location!r} lies outside the model's folder")


def stored_array(tensor: Any, model: Path) -> np.ndarray:
    """The value of any tensor in the file `model`."""
    if not is_external(tensor):
        return embedded_array(tensor)
    storage, shape = TABLE[dtype_of(tensor.data_type)].storage, _shape(tensor)
    fields = {entry.key: entry.value for entry in tensor.external_data}
    file, count = _data_file(model, str(fields.get("location", ""))), math.prod(shape)
    needed = count * storage.itemsize
    try:
        offset, length = int(fields.get("offset", 0)), int(fields.get("length", needed))
    except ValueError:
        raise DataError(f"the tensor {tensor.name!r} has the external data {fields}") from None
    if length != needed or not 0 <= offset <= file.stat().st_size - needed:
        raise DataError(
            f"the tensor {tensor.name!r} takes {needed} bytes, and is said to be {length} bytes "
            f"at {offset} in {file.name}, which has {file.stat().st_size}"
        )
    return np.fromfile(file, storage, count, offset=offset).reshape(shape)
