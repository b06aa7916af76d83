"""Read images and labels in the IDX format of MNIST and Fashion-MNIST."""

import gzip
import math
import os
import struct
import zlib
from io import BufferedIOBase
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from kroton.data.dataset import ImageDataset, scale_images
from kroton.errors import DataError
from kroton.system.files import unreadable

_RANKS = {"images": 3, "labels": 1}
_MAGIC = {kind: bytes([0, 0, 0x08, rank]) for kind, rank in _RANKS.items()}
_GZIP_MAGIC = b"\x1f\x8b"
_CHUNK_BYTES = 1 << 20


def load_mnist_format(directory: str | os.PathLike[str]) -> ImageDataset:
    """Read `train-images-idx3-ubyte`, `train-labels-idx1-ubyte` and their `t10k-` counterparts.

    Each name may end in `.gz`, and may have a dot before `idx`. A file's content, not its name,
    decides whether it is decompressed. A missing or faulty file raises `DataError`, whose message
    is one line that names the file and the cause.
    """
    folder = Path(directory)
    if not os.path.isdir(folder):
        cause = "not a directory" if os.path.exists(folder) else "no such directory"
        raise DataError(f"{folder}: {cause}")
    train_path, train_images, train_labels = _read_split(folder, "train")
    test_path, test_images, test_labels = _read_split(folder, "t10k")
    if test_images.shape[1:] != train_images.shape[1:]:
        raise DataError(
            f"{test_path}: its images are {_format_shape(test_images.shape[1:])}, "
            f"but those of {train_path.name} are {_format_shape(train_images.shape[1:])}"
        )
    return ImageDataset(
        scale_images(train_images, 255),
        train_labels.astype(np.int64),
        scale_images(test_images, 255),
        test_labels.astype(np.int64),
    )


def _format_shape(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape))


def _read_split(folder: Path, split: str) -> tuple[Path, NDArray[np.uint8], NDArray[np.uint8]]:
    images_path, labels_path = _find(folder, split, "images"), _find(folder, split, "labels")
    images, labels = _read(images_path, "images"), _read(labels_path, "labels")
    if len(labels) != len(images):
        raise DataError(
            f"{labels_path}: has {len(labels)} labels, "
            f"but {images_path.name} has {len(images)} images"
        )
    return images_path, images, labels


def _find(folder: Path, split: str, kind: str) -> Path:
    candidates = [
        folder / f"{split}-{kind}{separator}idx{_RANKS[kind]}-ubyte{ending}"
        for separator in "-."
        for ending in ("", ".gz")
    ]
    for path in candidates:
        if os.path.isfile(path):
            return path
    raise DataError(f"{candidates[0]}: no such file, with or without .gz")


def _read(path: Path, kind: str) -> NDArray[np.uint8]:
    try:
        with path.open("rb") as file:
            if not file.peek().startswith(_GZIP_MAGIC):
                return _parse(file, path, kind)
            with gzip.GzipFile(fileobj=file) as unzipped:
                return _parse(unzipped, path, kind)
    except EOFError as error:
        raise DataError(f"{path}: truncated: the gzip stream ends early") from error
    except (gzip.BadGzipFile, zlib.error) as error:
        raise DataError(f"{path}: corrupt gzip data ({error})") from error
    except OSError as error:
        raise unreadable(path, error) from error


def _parse(stream: BufferedIOBase, path: Path, kind: str) -> NDArray[np.uint8]:
    magic = stream.read(4)
    if not magic or not _MAGIC[kind].startswith(magic):
        raise DataError(f"{path}: expected IDX {kind}, found {_identify(magic + stream.read(60))}")
    sizes = struct.Struct(f">{_RANKS[kind]}I")
    header = stream.read(sizes.size)
    if len(header) < sizes.size:
        raise DataError(f"{path}: truncated: the header is incomplete")
    shape = sizes.unpack(header)
    if shape[0] == 0:
        raise DataError(f"{path}: holds no examples")
    if 0 in shape:
        raise DataError(f"{path}: its images have no pixels ({_format_shape(shape[1:])})")
    expected = math.prod(shape)
    data = _read_at_most(stream, expected + 1)
    promise = f"the header promises {expected:,} bytes of {kind} ({_format_shape(shape)})"
    if len(data) < expected:
        raise DataError(f"{path}: truncated: {promise}, but only {len(data):,} follow")
    if len(data) > expected:
        raise DataError(f"{path}: too long: {promise}, but more follow")
    return np.frombuffer(data, np.uint8).reshape(shape)


def _read_at_most(stream: BufferedIOBase, limit: int) -> bytearray:
    """Read in chunks, since a single `read` would allocate whatever a damaged header asks for."""
    data = bytearray()
    while chunk := stream.read(min(_CHUNK_BYTES, limit - len(data))):
        data += chunk
    return data


def _identify(start: bytes) -> str:
    if not start:
        return "an empty file"
    for kind, magic in _MAGIC.items():
        if start.startswith(magic):
            return f"IDX {kind}"
    if start.lstrip().startswith(b"<"):
        return "an HTML or XML page"
    return f"the wrong magic number 0x{start[:4].hex()}"
