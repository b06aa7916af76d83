"""`np.load` for arrays of objects, which NumPy now refuses because they ran code from the file."""

from __future__ import annotations

import contextlib
import pickle
from typing import IO, Any

import numpy as np

from kroton.compat.launcher.trusted import UntrustedName, find_trusted


class _GuardedUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return find_trusted(module, name)


def _read_objects(file: IO[bytes], encoding: str) -> Any:
    """Read a plain pickle, or the one that follows the header of an .npy file."""
    start, prefix = file.tell(), np.lib.format.MAGIC_PREFIX
    if file.read(len(prefix)) == prefix:
        major_version = file.read(2)[0]
        file.read(int.from_bytes(file.read(2 if major_version == 1 else 4), "little"))
    else:
        file.seek(start)
    try:
        return _GuardedUnpickler(file, encoding=encoding).load()
    except UntrustedName as error:
        raise ValueError(f"{error}. If you trust it, pass allow_pickle=True") from None
    except (EOFError, pickle.UnpicklingError) as error:
        raise ValueError(f"the file holds no whole array or pickle: {error}") from None


def _refuses_objects(error: ValueError) -> bool:
    return "allow_pickle=" in str(error) and "max_header_size" not in str(error)


class NpzFile(np.lib.npyio.NpzFile):
    encoding: str

    def __getitem__(self, key: str) -> Any:
        try:
            return super().__getitem__(key)
        except ValueError as error:
            if not _refuses_objects(error):
                raise
        assert self.zip is not None
        with self.zip.open(key if key in self.zip.namelist() else f"{key}.npy") as file:
            return _read_objects(file, self.encoding)


def load(function: Any, /, *args: Any, **keywords: Any) -> Any:
    """Call `function`, which is `np.load`, and read safely the objects that it refuses."""
    if len(args) < 5:
        keywords.setdefault("encoding", "latin1")  # Python 2 pickled arrays' bytes as text.
    if len(args) > 2 or "allow_pickle" in keywords:
        return function(*args, **keywords)
    file, encoding = args[0] if args else keywords["file"], keywords["encoding"]
    start = file.tell() if hasattr(file, "read") else None
    try:
        loaded = function(*args, **keywords)
    except ValueError as error:
        if not _refuses_objects(error):
            raise
    else:
        if type(loaded) is np.lib.npyio.NpzFile:
            loaded.__class__, vars(loaded)["encoding"] = NpzFile, encoding
        return loaded
    with open(file, "rb") if start is None else contextlib.nullcontext(file) as stream:
        stream.seek(start or 0)
        return _read_objects(stream, encoding)
