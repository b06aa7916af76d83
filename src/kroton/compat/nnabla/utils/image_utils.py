"""Read, write and resize images, with Pillow. Sizes are (width, height)."""

from __future__ import annotations

import io
import sys
from typing import Any

import numpy as np

from kroton.errors import DataError, ShapeError
from kroton.extend.system import import_extra
from kroton.extend.types import host_array

from .._io import extension_of, label, parsing, write

__all__ = [
    "backend_manager",
    "get_available_backends",
    "get_backend",
    "imload",
    "imread",
    "imresize",
    "imsave",
    "imwrite",
    "minmax_auto_scale",
    "rescale_pixel_intensity",
    "set_backend",
]

_FILTERS = ("nearest", "bilinear", "bicubic", "box", "hamming", "lanczos")
_INTEGERS = (np.uint8, np.uint16)

backend_manager = sys.modules[__name__]


def get_available_backends() -> list[str]:
    return [get_backend()]


def get_backend() -> str:
    return "PilBackend"


def set_backend(backend: str) -> None:
    """As in the original, a back end that is not there leaves the choice to the library."""


def rescale_pixel_intensity(
    img: np.ndarray,
    input_low: float = 0,
    input_high: float = 255,
    output_low: float = 0,
    output_high: float = 255,
    output_type: Any = None,
) -> np.ndarray:
    low, span = float(input_low), float(input_high) - float(input_low)
    unit = (img - low) / span if span else img / (low or 1.0)
    return (unit * (output_high - output_low) + output_low).astype(output_type or img.dtype)


def minmax_auto_scale(img: np.ndarray, as_uint16: bool) -> np.ndarray:
    """Stretch an image over the whole range of uint8 or uint16."""
    dtype = _INTEGERS[bool(as_uint16)]
    return rescale_pixel_intensity(img, img.min(), img.max(), 0, np.iinfo(dtype).max, dtype)


def _channels_last(img: Any, channel_first: bool) -> np.ndarray:
    if not isinstance(img, np.ndarray) or img.ndim not in (2, 3):
        raise ShapeError(f"an image is an array of 2 or 3 axes, not of shape {np.shape(img)}")
    img = host_array(img)
    img = img if img.dtype in _INTEGERS else img.astype(np.float32)
    return np.moveaxis(img, 0, 2) if channel_first and img.ndim == 3 else img


def _in_layout(img: np.ndarray, channel_first: bool) -> np.ndarray:
    return np.moveaxis(img, 2, 0) if channel_first and img.ndim == 3 else img


def _stored(image: Any, dtype: Any, name: str) -> np.ndarray:
    """Pillow also reads 32-bit integers and floats, which a cast would wrap or truncate."""
    pixels = np.array(image)
    with np.errstate(invalid="ignore"):
        stored = pixels.astype(dtype)
    if not np.can_cast(pixels.dtype, dtype) and not np.array_equal(stored, pixels):
        raise DataError(f"{name} has values that {stored.dtype} cannot hold; read it with Pillow")
    return stored


def _pixels(image: Any, mode: str | None, as_uint16: bool, name: str) -> np.ndarray:
    deep = image.mode.startswith("I") or any(";16" in str(tile.args) for tile in image.tile)
    deep = deep and image.format != "BMP"  # Whose 16 bits are those of a whole pixel.
    if deep and not as_uint16:
        raise DataError(f"{name} has 16 bits for each channel; read it with as_uint16=True")
    if deep and not image.mode.startswith("I"):
        raise DataError(f"{name} has 16-bit colour, which Pillow cannot read")
    if deep:
        gray = _stored(image, np.uint16, name)
        alpha = [np.full_like(gray, 65535)] if mode == "RGBA" else []
        return gray if mode in (None, "L") else np.dstack([gray] * 3 + alpha)
    pixels = _stored(image, np.uint8, name)
    pixels = np.array(image.convert(mode)) if mode else pixels
    return pixels.astype(np.uint16) * 256 if as_uint16 else pixels


def imread(
    path: Any,
    grayscale: bool = False,
    size: Any = None,
    interpolate: str = "bilinear",
    channel_first: bool = False,
    as_uint16: bool = False,
    num_channels: int = -1,
    return_palette_indices: bool = False,
) -> np.ndarray:
    """Read a path or a binary file. `num_channels` is -1 for as many as there are."""
    if num_channels not in ((-1, 0, 1, 3, 4) if grayscale else (-1, 3, 4)):
        raise ShapeError(f"num_channels is -1, 3, 4 or, with grayscale, 0 or 1: {num_channels}")
    with parsing(label(path), "an image"), import_extra("PIL.Image").open(path) as image:
        mode = "L" if grayscale else {3: "RGB", 4: "RGBA"}.get(num_channels)
        if mode is None and image.mode == "P" and not return_palette_indices:
            mode = "RGBA" if "transparency" in image.info else "RGB"
        img = _pixels(image, mode, as_uint16, label(path))
    if grayscale and num_channels > 0:
        img = np.dstack([img] * num_channels)
    return _in_layout(img if size is None else imresize(img, size, interpolate), channel_first)


def imsave(
    path: Any,
    img: np.ndarray,
    channel_first: bool = False,
    as_uint16: bool = False,
    auto_scale: bool = True,
) -> None:
    """Write an image of uint8 or uint16 or, with `auto_scale`, of floats from 0 to 1."""
    img, dtype = _channels_last(img, channel_first), _INTEGERS[bool(as_uint16)]
    img = img[..., 0] if img.shape[2:] == (1,) else img
    if img.ndim == 3 and img.shape[2] > 4:
        raise ShapeError(f"an image has up to 4 channels, not {img.shape[2]}; see channel_first")
    if img.dtype not in _INTEGERS:
        if not auto_scale or (img < 0).any() or (img > 1).any():
            raise DataError("an image of floats needs auto_scale, and values from 0 to 1")
        img = np.nan_to_num(img) * np.iinfo(dtype).max
    elif img.dtype == np.uint16 and not as_uint16:
        raise DataError("an image of uint16 needs as_uint16=True")
    elif img.dtype != dtype and auto_scale:
        img = img.astype(dtype) * 256
    if as_uint16 and img.ndim == 3:
        raise DataError("Pillow cannot write 16-bit colour; only gray images can be uint16")
    pillow, encoded = import_extra("PIL.Image"), io.BytesIO()
    extension = extension_of(label(path), None)
    if extension not in pillow.registered_extensions():
        raise DataError(f"the extension of {label(path)} is not that of an image format")
    pillow.fromarray(img.astype(dtype)).save(encoded, pillow.registered_extensions()[extension])
    write(path, encoded.getvalue())


def imresize(
    img: np.ndarray, size: Any, interpolate: str = "bilinear", channel_first: bool = False
) -> np.ndarray:
    """Resize. uint8 and uint16 keep their dtype, and all else becomes float32."""
    img, pillow = _channels_last(img, channel_first), import_extra("PIL.Image")
    if interpolate not in _FILTERS:
        raise DataError(f"interpolate must be one of {', '.join(_FILTERS)}, not {interpolate!r}")
    if np.shape(size) != (2,):
        raise ShapeError(f"the size must be (width, height), not {size}")

    def resized(pixels: np.ndarray) -> np.ndarray:
        pixels = pixels if pixels.dtype == np.uint8 else pixels.astype(np.float32)
        resampling = pillow.Resampling[interpolate.upper()]
        result = np.array(pillow.fromarray(pixels).resize(tuple(size), resampling))
        return result.clip(0, 65535).astype(np.uint16) if img.dtype == np.uint16 else result

    if img.ndim == 2 or (img.dtype == np.uint8 and 2 <= img.shape[2] <= 4):
        return _in_layout(resized(img), channel_first)
    return _in_layout(np.dstack([resized(p) for p in np.moveaxis(img, 2, 0)]), channel_first)


imload, imwrite = imread, imsave
