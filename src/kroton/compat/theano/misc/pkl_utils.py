"""Pickles in a zip file that keeps each array apart, so that `numpy.load` can read them too."""

from __future__ import annotations

import io
import pickle
import zipfile
from collections import Counter
from types import SimpleNamespace
from typing import IO, Any

import numpy as np

from kroton import SharedVariable
from kroton.errors import ArgumentError, DataError
from kroton.extend.system import replacing

Pickler = pickle.Pickler
DEFAULT_PROTOCOL = pickle.DEFAULT_PROTOCOL


class StripPickler(pickle.Pickler):
    """Leaves out the traces and test values in variables' tags."""

    def __init__(self, file: IO[bytes], protocol: int = 0, extra_tag_to_remove: Any = None) -> None:
        super().__init__(file, protocol)
        self.tag_to_remove = ["trace", "test_value", *(extra_tag_to_remove or ())]

    def reducer_override(self, obj: Any) -> Any:
        if type(obj) is not SimpleNamespace:
            return NotImplemented
        kept = {name: value for name, value in vars(obj).items() if name not in self.tag_to_remove}
        return SimpleNamespace, (), kept


class CompatUnpickler(pickle.Unpickler):
    """Reads the arrays in Python 2's pickles, which need Latin-1."""

    def __init__(self, file: IO[bytes], *, encoding: str = "latin1", **options: Any) -> None:
        super().__init__(file, encoding=encoding, **options)


def zipadd(func: Any, zip_file: zipfile.ZipFile, name: str) -> None:
    """Add a member with what `func(file)` writes. `func` may add others meanwhile."""
    contents = io.BytesIO()
    func(contents)
    zip_file.writestr(name, contents.getbuffer())


class PersistentNdarrayID:
    """Writes each array as a member `array_<n>`."""

    def __init__(self, zip_file: zipfile.ZipFile) -> None:
        self.zip_file, self.count = zip_file, 0
        self.seen: dict[int, str] = {}
        self._written: list[np.ndarray] = []  # A freed array's id could be given to another.

    def _resolve_name(self, obj: np.ndarray) -> str:
        self.count += 1
        return f"array_{self.count - 1}"

    def __call__(self, obj: Any) -> str | None:
        if type(obj) is not np.ndarray or obj.dtype.hasobject:
            return None
        if id(obj) not in self.seen:
            name = self._resolve_name(obj)
            while name == "pkl" or name in self.zip_file.NameToInfo:
                name += "_"
            zipadd(lambda file: np.save(file, obj), self.zip_file, name)
            self.seen[id(obj)] = f"ndarray.{name}"
            self._written.append(obj)
        return self.seen[id(obj)]


PersistentCudaNdarrayID = PersistentGpuArrayID = PersistentNdarrayID


class PersistentSharedVariableID(PersistentNdarrayID):
    """Names the value of a shared variable after it; `W_2` is that of the second `W`."""

    def __init__(
        self, zip_file: zipfile.ZipFile, allow_unnamed: bool = True, allow_duplicates: bool = True
    ) -> None:
        super().__init__(zip_file)
        self.allow_unnamed, self.allow_duplicates = allow_unnamed, allow_duplicates
        self.name_counter: Counter[str] = Counter()
        self.ndarray_names: dict[int, str] = {}

    def _resolve_name(self, obj: np.ndarray) -> str:
        if (name := self.ndarray_names.get(id(obj))) is None:
            return super()._resolve_name(obj)
        self.name_counter[name] += 1
        if (count := self.name_counter[name]) > 1 and not self.allow_duplicates:
            raise ArgumentError(f"several shared variables are named {name!r}")
        return name if count == 1 else f"{name}_{count}"

    def __call__(self, obj: Any) -> str | None:
        if isinstance(obj, SharedVariable):
            if obj.name:
                self._written.append(obj.get_value(borrow=True))
                self.ndarray_names[id(self._written[-1])] = obj.name
            elif not self.allow_unnamed:
                raise ArgumentError(f"the shared variable {obj!r} has no name")
        return super().__call__(obj)


class PersistentNdarrayLoad:
    """Reads the members that the classes above wrote, and those that held GPU arrays."""

    def __init__(self, zip_file: zipfile.ZipFile) -> None:
        self.zip_file = zip_file
        self.cache: dict[str, np.ndarray] = {}

    def __call__(self, persid: str) -> np.ndarray:
        kind, _, name = persid.partition(".")
        if name not in self.cache:
            with self.zip_file.open(name) as file:
                if kind == "gpuarray":
                    pickle.load(file)  # The name of its device.
                self.cache[name] = np.lib.format.read_array(file)
        return self.cache[name]


def dump(
    obj: Any,
    file_handler: Any,
    protocol: int = DEFAULT_PROTOCOL,
    persistent_id: Any = PersistentSharedVariableID,
) -> None:
    """Write `obj` to a binary file, or to a path."""
    if not hasattr(file_handler, "write"):
        with replacing(file_handler) as draft, draft.open("wb") as file:
            return dump(obj, file, protocol, persistent_id)
    with zipfile.ZipFile(file_handler, "w", zipfile.ZIP_DEFLATED) as archive:

        def write(file: IO[bytes]) -> None:
            pickler: Any = pickle.Pickler(file, protocol)
            pickler.persistent_id = persistent_id(archive)
            pickler.dump(obj)

        zipadd(write, archive, "pkl")


def load(f: Any, persistent_load: Any = PersistentNdarrayLoad) -> Any:
    """Read what `dump` wrote. Like any pickle, the file can run code, so it must be trusted."""
    try:
        with zipfile.ZipFile(f) as archive:
            if "pkl" not in archive.namelist():
                raise zipfile.BadZipFile("it has no member named pkl")
            unpickler: Any = CompatUnpickler(io.BytesIO(archive.read("pkl")))
            unpickler.persistent_load = persistent_load(archive)
            return unpickler.load()
    except zipfile.BadZipFile as error:
        raise DataError(
            f"{getattr(f, 'name', f)} is damaged, or pkl_utils.dump did not write it: {error}"
        ) from None
