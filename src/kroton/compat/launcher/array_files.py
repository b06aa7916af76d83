"""`np.load` for arrays of objects, which NumPy now refuses because they ran code from the file."""

from __future__ import annotations

import contextlib
import pickle
from collections.abc import Callable
from functools import partial
from typing import IO, Any

import numpy as np

from kroton.compat.launcher.trusted import UntrustedName, find_trusted


class _GuardedUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return find_trusted(module, name)


def _read_objects(unpickler: Callable[..., Any], file: IO[bytes]) -> Any:
    """Read a plain pickle, or the one that follows the header of an .npy file."""
    start, prefix = file.tell(), np.lib.format.MAGIC_PREFIX
    if file.read(len(prefix)) == prefix:
        major_version = file.read(2)[0]
        file.read(int.from_bytes(file.read(2 if major_version == 1 else 4), "little"))
    else:
        file.seek(start)
    try:
        return unpickler(file).load()
    except UntrustedName as error:
        raise ValueError(f"{error}. If you trust it, pass allow_pickle=True") from None
    except (EOFError, pickle.UnpicklingError) as error:
        raise ValueError(f"the file holds no whole array or pickle: {error}") from None


def _refuses_objects(error: ValueError) -> bool:
    return "allow_pickle=" in str(error) and "max_header_size" not in str(error)


class NpzFile(np.lib.npyio.NpzFile):
    read_objects: Callable[[IO[bytes]], Any] | None
    convert: Callable[[Any], Any]

    def __getitem__(self, key: str) -> Any:
        try:
            return self.convert(super().__getitem__(key))
        except ValueError as error:
            if self.read_objects is None or not _refuses_objects(error):
                raise
        assert self.zip is not None
        with self.zip.open(key if key in self.zip.namelist() else f"{key}.npy") as file:
            return self.read_objects(file)


def load(
    function: Any,
    args: tuple[Any, ...],
    keywords: dict[str, Any],
    unpickler: Callable[..., Any] = _GuardedUnpickler,
    convert: Callable[[Any], Any] = lambda array: array,
) -> Any:
    """Call `function`, which is `np.load`, and read safely the objects that it refuses."""
    if len(args) < 5:
        keywords.setdefault("encoding", "latin1")  # Python 2 pickled arrays' bytes as text.
    chosen = len(args) > 2 or "allow_pickle" in keywords
    file = args[0] if args else keywords["file"]
    start = file.tell() if hasattr(file, "read") else None
    read_objects = partial(_read_objects, partial(unpickler, encoding=keywords.get("encoding")))
    try:
        loaded = function(*args, **keywords)
    except ValueError as error:
        if chosen or not _refuses_objects(error):
            raise
    else:
        if type(loaded) is np.lib.npyio.NpzFile:
            loaded.__class__ = NpzFile
            vars(loaded).update(read_objects=None if chosen else read_objects, convert=convert)
        return convert(loaded)
    with open(file, "rb") if start is None else contextlib.nullcontext(file) as stream:
        stream.seek(start or 0)
        return read_objects(stream)
