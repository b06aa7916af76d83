"""Checkpoints as zip files, in which each array is an entry that `np.load` can read."""

from __future__ import annotations

import io
import pickle
import zipfile
from collections import Counter
from types import SimpleNamespace
from typing import Any

import numpy as np

from kroton.errors import DataError
from kroton.graph.shared import SharedVariable

HIGHEST_PROTOCOL, DEFAULT_PROTOCOL = pickle.HIGHEST_PROTOCOL, pickle.DEFAULT_PROTOCOL


class StripPickler(pickle.Pickler):
    """Leaves out test values, and the other attributes of tags that are listed."""

    def __init__(self, file: Any, protocol: int = 0, extra_tag_to_remove: Any = None) -> None:
        super().__init__(file, protocol)
        self.tag_to_remove = ["trace", "test_value", *(extra_tag_to_remove or ())]

    def reducer_override(self, obj: Any) -> Any:
        if type(obj) is not SimpleNamespace:
            return NotImplemented
        kept = {name: x for name, x in vars(obj).items() if name not in self.tag_to_remove}
        return SimpleNamespace, (), kept


class CompatUnpickler(pickle.Unpickler):
    """Reads the arrays that Python 2 pickled."""

    def __init__(self, file: Any, *, encoding: str = "latin1", **options: Any) -> None:
        super().__init__(file, encoding=encoding, **options)


class PersistentNdarrayID:
    """Stores each array that a pickler meets in `zip_file`, and gives the entry's name."""

    def __init__(self, zip_file: zipfile.ZipFile) -> None:
        self.zip_file = zip_file
        self._seen: dict[int, tuple[str, np.ndarray]] = {}

    def _resolve_name(self, obj: np.ndarray) -> str:
        return f"array_{len(self._seen)}"

    def __call__(self, obj: Any) -> str | None:
        if type(obj) is not np.ndarray or obj.dtype.hasobject:
            return None
        if id(obj) not in self._seen:
            name = self._resolve_name(obj)
            with self.zip_file.open(name, "w", force_zip64=True) as entry:
                np.lib.format.write_array(entry, obj)
            self._seen[id(obj)] = f"ndarray.{name}", obj
        return self._seen[id(obj)][0]


class PersistentSharedVariableID(PersistentNdarrayID):
    """Names an array after its shared variable, with a number if that name is taken."""

    def __init__(
        self, zip_file: zipfile.ZipFile, allow_unnamed: bool = True, allow_duplicates: bool = True
    ) -> None:
        super().__init__(zip_file)
        self.allow_unnamed, self.allow_duplicates = allow_unnamed, allow_duplicates
        self._names: dict[int, str] = {}
        self._counts = Counter(["pkl"])

    def _resolve_name(self, obj: np.ndarray) -> str:
        name = self._names.get(id(obj)) or super()._resolve_name(obj)
        self._counts[name] += 1
        if self._counts[name] > 1 and not self.allow_duplicates:
            raise ValueError(f"several shared variables are called {name!r}")
        return name if self._counts[name] == 1 else f"{name}_{self._counts[name]}"

    def __call__(self, obj: Any) -> str | None:
        if isinstance(obj, SharedVariable):
            if not obj.name and not self.allow_unnamed:
                raise ValueError(f"the shared variable {obj!r} has no name")
            self._names[id(obj.get_value(borrow=True))] = obj.name or ""
        return super().__call__(obj)


class PersistentNdarrayLoad:
    def __init__(self, zip_file: zipfile.ZipFile) -> None:
        self.zip_file = zip_file
        self.cache: dict[str, np.ndarray] = {}

    def __call__(self, persid: str) -> np.ndarray:
        name = persid.partition(".")[2]
        if name not in self.cache:
            with self.zip_file.open(name) as entry:
                self.cache[name] = np.lib.format.read_array(entry)
        return self.cache[name]


def dump(
    obj: Any,
    file_handler: Any,
    protocol: int = DEFAULT_PROTOCOL,
    persistent_id: Any = PersistentSharedVariableID,
) -> None:
    with zipfile.ZipFile(file_handler, "w", zipfile.ZIP_DEFLATED) as archive:
        members = {"persistent_id": staticmethod(persistent_id(archive))}
        type("Pickler", (pickle.Pickler,), members)(rest := io.BytesIO(), protocol).dump(obj)
        archive.writestr("pkl", rest.getvalue())


def load(f: Any, persistent_load: Any = PersistentNdarrayLoad) -> Any:
    try:
        with zipfile.ZipFile(f) as archive:
            members = {"persistent_load": staticmethod(persistent_load(archive))}
            return type("Unpickler", (CompatUnpickler,), members)(archive.open("pkl")).load()
    except (zipfile.BadZipFile, KeyError) as error:
        raise DataError(f"this is not a whole file that pkl_utils.dump wrote: {error}") from None
