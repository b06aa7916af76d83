"""The image functions that `scipy.misc` had, which need Pillow as they did then."""

from __future__ import annotations

import numbers
import os
from typing import Any

import numpy as np

from kroton.errors import ShapeError
from kroton.extend.system import import_extra, replacing

_FILTERS = {"nearest": 0, "lanczos": 1, "bilinear": 2, "bicubic": 3, "cubic": 3}


def bytescale(
    data: Any, cmin: Any = None, cmax: Any = None, high: int = 255, low: int = 0
) -> np.ndarray:
    """Stretch `cmin`..`cmax`, by default the whole range, over `low`..`high`. Bytes are kept."""
    data = np.asarray(data)
    if data.dtype == np.uint8:
        return data
    least = float(data.min() if cmin is None else cmin)
    span = float(data.max() if cmax is None else cmax) - least
    scaled = (data - least) * ((high - low) / (span or 1)) + low
    return (scaled.clip(low, high) + 0.5).astype(np.uint8)


def toimage(
    arr: Any,
    high: int = 255,
    low: int = 0,
    cmin: Any = None,
    cmax: Any = None,
    *,
    mode: str | None = None,
    channel_axis: int | None = None,
) -> Any:
    data, pillow = np.asarray(arr), import_extra("PIL.Image")
    if data.ndim == 2 and mode == "F":
        return pillow.fromarray(data.astype(np.float32))
    if data.ndim == 3 and (3 in data.shape or 4 in data.shape):
        if channel_axis is None:
            channel_axis = data.shape.index(3 if 3 in data.shape else 4)
        data = np.moveaxis(data, channel_axis, -1)
    elif data.ndim != 2:
        raise ShapeError(f"an image has two axes, or a third of size 3 or 4, not {data.shape}")
    image = pillow.fromarray(bytescale(data, cmin, cmax, high, low))
    if mode in ("CMYK", "YCbCr"):
        return pillow.frombytes(mode, image.size, image.tobytes())
    return image.convert(mode) if mode else image


def fromimage(im: Any, flatten: bool = False, mode: str | None = None) -> np.ndarray:
    if mode is None and im.mode == "P":
        mode = "RGBA" if "transparency" in im.info else "RGB"
    image = im.convert(mode) if mode else im
    if flatten or image.mode == "1":
        image = image.convert("F" if flatten else "L")
    return np.array(image)


def imread(name: Any, flatten: bool = False, mode: str | None = None) -> np.ndarray:
    with import_extra("PIL.Image").open(name) as image:
        return fromimage(image, flatten, mode)


def imsave(name: Any, arr: Any, format: str | None = None) -> None:
    image = toimage(arr, channel_axis=2)
    if isinstance(name, str | os.PathLike):
        with replacing(name) as draft:
            image.save(draft, format)
    else:
        image.save(name, format)


def imresize(arr: Any, size: Any, interp: str = "bilinear", mode: str | None = None) -> np.ndarray:
    """`size` is a percentage if an integer, a fraction if a float, and else rows and columns."""
    image = toimage(arr, mode=mode)
    if isinstance(size, numbers.Real):
        factor = float(size) / (100 if isinstance(size, numbers.Integral) else 1)
        size = image.height * factor, image.width * factor
    return fromimage(image.resize((int(size[1]), int(size[0])), _FILTERS[interp]))


def imrotate(arr: Any, angle: float, interp: str = "bilinear") -> np.ndarray:
    return fromimage(toimage(arr).rotate(angle, _FILTERS[interp]))
