"""Find the tensors of a PyTorch model: in one safetensors file, in shards, or in a folder."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from kroton.errors import DataError
from kroton.io.format import KEY
from kroton.io.tensors import TensorFile, listed, open_tensors
from kroton.system.files import FilePath, unreadable

_USUAL_NAMES = ("model.safetensors", "model.safetensors.index.json")
_SHARD = re.compile(r"(?P<stem>.+)-\d+-of-(?P<count>\d+)\.safetensors")


class Stored(NamedTuple):
    """Where a tensor lies. The names of a tied tensor all have the same."""

    file: TensorFile
    name: str

    def __str__(self) -> str:
        return f"{self.file.path}: `{self.name}`"


def _read_index(path: Path) -> tuple[dict[str, Path], Mapping[str, Any]]:
    """Each tensor's shard, and the metadata."""
    try:
        index = json.loads(path.read_bytes())
        shards = {name: PurePosixPath(shard) for name, shard in index["weight_map"].items()}
        metadata = dict(index.get("metadata") or {})
    except OSError as error:
        raise unreadable(path, error) from None
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise DataError(f"{path}: not an index of shards, with a `weight_map` in JSON") from None
    for shard in set(shards.values()):
        # Only the name is judged: in Hugging Face's cache, every file is a link to another folder.
        if shard.is_absolute() or ".." in shard.parts or "\0" in str(shard):
            raise DataError(f"{path}: the shard {shard} is not in the index's own folder")
    return {name: path.parent / shard for name, shard in shards.items()}, metadata


def _model_in(folder: Path) -> list[Path]:
    """The index or the files of the one model in a folder."""
    found = [folder / name for name in _USUAL_NAMES if (folder / name).exists()]
    if not found:
        indexes = sorted(folder.glob("[!.]*.safetensors.index*.json"))
        indexed = {shard for index in indexes for shard in _read_index(index)[0].values()}
        found = indexes + sorted(set(folder.glob("[!.]*.safetensors")) - indexed)
    if not found:
        raise DataError(
            f"{folder}: a directory with no safetensors file. Those of torch.save are pickles, "
            "which could run code; convert them with safetensors.torch.save_file"
        )
    series = {
        match and (match["stem"], int(match["count"]))
        for match in (_SHARD.fullmatch(x.name) for x in found)
    }
    if len(series) == 1 and (only := series.pop()):
        if only[1] != len(found):
            raise DataError(f"{folder}: it has {len(found)} shards of {only[1]}")
    elif len(found) > 1:
        raise DataError(f"{folder}: it has {listed([x.name for x in found])}; give one's path")
    return found


def _ties(metadata: Mapping[str, Any], tensors: Mapping[str, Stored]) -> dict[str, Stored]:
    """safetensors keeps one name of a tied tensor, and lists the others in the metadata."""
    ties = {name: kept for name, kept in metadata.items() if isinstance(kept, str)}
    ties.pop("format", None)
    return {name: tensors[kept] for name, kept in ties.items() if kept in tensors}


@contextmanager
def open_weights(path: FilePath) -> Iterator[dict[str, Stored]]:
    """Every tensor, under each of its names. Only headers are read."""
    paths = _model_in(Path(path)) if Path(path).is_dir() else [Path(path)]
    shards: dict[str, Path] | None = None
    metadata: Mapping[str, Any] = {}
    if paths[0].suffix == ".json":
        shards, metadata = _read_index(paths[0])
        paths = sorted(set(shards.values()))
    with ExitStack() as stack:
        files = {x: stack.enter_context(open_tensors(x)) for x in paths}
        tensors: dict[str, Stored] = {}
        for place, file in files.items():
            if KEY in file.metadata:
                raise DataError(f"{place}: a checkpoint of kroton's; use kroton.io.load")
            metadata = {**metadata, **file.metadata}
            for name in file.entries:
                if shards is None and name in tensors:
                    raise DataError(f"{path}: two shards have `{name}`, and there is no index")
                if shards is None or shards.get(name) == place:
                    tensors[name] = Stored(file, name)
        tensors = _ties(metadata, tensors) | tensors
        for name, shard in (shards or {}).items():
            if name not in tensors:
                raise DataError(f"{shard}: it lacks `{name}`, which its index lists")
        yield tensors
