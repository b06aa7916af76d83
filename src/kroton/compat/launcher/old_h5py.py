"""What h5py 2 did. Its results differ from today's, so only old code gets them."""

from __future__ import annotations

import functools
import os
from typing import Any

import numpy as np

from kroton.compat.launcher.eras import caller_is_old, caller_is_python2
from kroton.compat.launcher.shims import resolve


def _for_python2(read: Any) -> Any:
    """What Python 2 read as `str` is text."""

    @functools.wraps(read)
    def read_as_text(*args: Any, **options: Any) -> Any:
        value = read(*args, **options)
        if caller_is_python2("h5py"):
            return resolve(f"{__package__}.py2.strings:with_text")(value)
        return value

    return read_as_text


def _from_python2(make: Any) -> Any:
    """HDF5 cannot hold an array of text, which Python 2 made as an array of bytes."""

    def convert(value: Any) -> Any:
        is_text = isinstance(value, np.ndarray) and value.dtype.kind == "U"
        return np.char.encode(value, "utf-8", "surrogateescape") if is_text else value

    @functools.wraps(make)
    def make_from_text(*args: Any, **options: Any) -> Any:
        if caller_is_python2("h5py"):
            args, options = tuple(map(convert, args)), {k: convert(v) for k, v in options.items()}
        return make(*args, **options)

    return make_from_text


def repair(h5py: Any) -> None:
    read, open_file = h5py.AttributeManager.__getitem__, h5py.File.__init__

    @functools.wraps(read)
    def read_ascii_as_bytes(attributes: Any, name: str) -> Any:
        value = read(attributes, name)
        if not caller_is_old("h5py"):
            return value
        if getattr(value, "shape", None) == (0,) and value.dtype == float:
            return value.astype("S")  # An empty list of names, whose truth Keras goes on to test.
        text = h5py.check_string_dtype(attributes.get_id(name).dtype)
        if text != ("ascii", None) or isinstance(value, h5py.Empty):
            return value
        if isinstance(value, str):
            return value.encode(errors="surrogateescape")
        value.flat = [item.encode(errors="surrogateescape") for item in value.flat]
        return value.astype("S")

    @functools.wraps(open_file)
    def open_to_write(file: Any, name: Any, mode: Any = None, *args: Any, **options: Any) -> None:
        if mode is None:
            named = isinstance(name, str | bytes | os.PathLike)
            writable = named and (os.access(name, os.W_OK) or not os.path.exists(name))
            mode = "a" if writable and caller_is_old("h5py") else "r"
        open_file(file, name, mode, *args, **options)

    h5py.AttributeManager.__getitem__ = _for_python2(read_ascii_as_bytes)
    h5py.AttributeManager.create = _from_python2(h5py.AttributeManager.create)
    h5py.Dataset.__getitem__ = _for_python2(h5py.Dataset.__getitem__)
    h5py.Group.create_dataset = _from_python2(h5py.Group.create_dataset)
    h5py.File.__init__ = open_to_write
    h5py.Dataset.value = property(lambda dataset: dataset[()])
