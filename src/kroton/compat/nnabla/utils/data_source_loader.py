"""Open the files that a data set names, and read them by their extensions."""

from __future__ import annotations

import csv
import importlib
import io
import os
import urllib.parse
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from kroton.errors import DataError, ShapeError, UnsupportedError

from .._io import extension_of, label, parsing, read
from .download import download, get_data_home
from .image_utils import imread, imresize

__all__ = [
    "FileReader",
    "download",
    "get_data_home",
    "load",
    "load_audio",
    "load_csv",
    "load_image",
    "load_image_imread",
    "load_npy",
    "load_wav",
]


class FileReader:
    """Opens `base_uri`, which is a path or an HTTP address, or a file beside it."""

    def __init__(self, base_uri: Any) -> None:
        self._base_uri = os.fspath(base_uri)
        self.base_ext = extension_of(base_uri, "")
        if self._base_uri.lower().startswith("s3://"):
            raise UnsupportedError(f"kroton does not read from S3; copy {base_uri} to a directory")

    @contextmanager
    def open(
        self, filename: str | None = None, textmode: bool = False, encoding: str = "utf-8-sig"
    ) -> Iterator[Any]:
        path, relative = self._base_uri, (filename or "").replace("\\", "/")
        file: Any
        if path.lower().startswith(("http://", "https://")):
            with urllib.request.urlopen(urllib.parse.urljoin(path, relative)) as response:
                file = io.BytesIO(response.read())
        else:
            path = os.path.join(os.path.dirname(path), relative) if relative else path
            file = open(path, "rb")  # noqa: SIM115
        with file:
            file = io.TextIOWrapper(file, encoding, newline="") if textmode else file
            file.ext = extension_of(relative or path, "")
            yield file

    def listdir(self) -> list[str]:
        return sorted(n for n in os.listdir(self._base_uri) if extension_of(n, "") == ".h5")


def csv_rows(source: Any) -> list[list[str]]:
    """The rows of a CSV file in UTF-8, without blank lines or final rows of empty cells."""
    with parsing(label(source), "a CSV file in UTF-8"):
        text = io.StringIO(read(source).decode("utf-8-sig"), newline="")
        rows = [row for row in csv.reader(text, strict=True) if ",".join(row).strip()]
    while rows and not "".join(rows[-1]).strip():
        rows.pop()
    return rows


def _shaped(values: np.ndarray, shape: Any) -> np.ndarray:
    return values if shape is None else values.reshape(shape)


def load_image_imread(file: Any, shape: Any = None, max_range: float = 1.0) -> np.ndarray:
    """An image as (channels, rows, columns), scaled to `max_range` unless that is negative."""
    image = np.moveaxis(np.atleast_3d(imread(file)), 2, 0)
    if shape is not None and tuple(shape) != image.shape:
        if shape[0] != len(image):
            raise ShapeError(f"{label(file)} has {len(image)} channels, not {shape[0]}")
        image = imresize(image, (shape[2], shape[1]), channel_first=True)
    return image if max_range < 0 or max_range == 255 else image * (max_range / 255)


def load_image(file: Any, shape: Any = None, normalize: bool = False) -> np.ndarray:
    return load_image_imread(file, shape, 1.0 if normalize else -1)


def load_csv(file: Any, shape: Any = None, normalize: bool = False) -> np.ndarray:
    with parsing(label(file), "a table of numbers"):
        return _shaped(np.array(csv_rows(file), float), shape)


def load_npy(path: Any, shape: Any = None, normalize: bool = False) -> np.ndarray:
    with parsing(label(path), "a NumPy array of numbers"):
        return _shaped(np.load(path, allow_pickle=False), shape)


def load_wav(path: Any, shape: Any = None, normalize: bool = False) -> np.ndarray:
    """Samples by channels."""
    with parsing(label(path), "a WAV file"):
        samples = importlib.import_module("scipy.io.wavfile").read(path)[1]
    return _shaped(samples.reshape(len(samples), -1), shape)


load_audio = load_wav
_load_functions: dict[str, Callable[..., np.ndarray]] = {
    **dict.fromkeys([".bmp", ".gif", ".jpeg", ".jpg", ".png", ".tif", ".tiff"], load_image),
    ".csv": load_csv,
    ".npy": load_npy,
    ".wav": load_audio,
}


def load(ext: str) -> Callable[..., np.ndarray]:
    if ext not in _load_functions:
        raise DataError(f"cannot read {ext!r} files, only {', '.join(_load_functions)}")
    return _load_functions[ext]
