"""Record series, times and images while a model trains."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from kroton.errors import DataError, ShapeError
from kroton.extend.system import import_extra, keep_copy
from kroton.extend.types import host_array

from .logger import logger
from .utils.image_utils import imsave

__all__ = [
    "Monitor",
    "MonitorImage",
    "MonitorImageTile",
    "MonitorSeries",
    "MonitorTimeElapsed",
    "plot_series",
    "plot_time_elapsed",
    "tile_images",
]

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


class Monitor:
    """The directory into which other monitors write."""

    def __init__(self, save_path: Any) -> None:
        os.makedirs(save_path, exist_ok=True)
        self._save_path = save_path

    @property
    def save_path(self) -> Any:
        return self._save_path


def _place(monitor: Monitor, name: str) -> str:
    return os.path.join(monitor.save_path, name.replace(" ", "-"))


def _values(x: Any) -> np.ndarray:
    """A copy of what a variable, an `NdArray`, an array or a number holds."""
    return np.array(x.d if hasattr(x, "d") else x.data if hasattr(x, "get_data") else host_array(x))


class _Log:
    def __init__(
        self, name: str, monitor: Monitor | None, interval: int, verbose: bool, suffix: str
    ) -> None:
        self.name, self.interval, self.verbose, self.flush_at = name, interval, verbose, -1
        self.sp = None if monitor is None else _place(monitor, name) + suffix
        if self.sp:
            keep_copy(self.sp)
            Path(self.sp).write_bytes(b"")

    def _flush(self, index: int, shown: str, columns: str) -> None:
        if self.verbose:
            logger.info("iter=%s {%s}=%s", index, self.name, shown)
        if self.sp:
            with open(self.sp, "a", encoding="utf-8") as file:
                print(index, columns, file=file)
        self.flush_at = index


class MonitorSeries(_Log):
    """Logs the mean of the values of each interval."""

    def __init__(
        self, name: str, monitor: Monitor | None = None, interval: int = 1, verbose: bool = True
    ) -> None:
        super().__init__(name, monitor, interval, verbose, ".series.txt")
        self.buf: list[Any] = []

    def add(self, index: int, value: Any) -> None:
        self.buf.append(_values(value))
        if index - self.flush_at >= self.interval:
            mean = float(np.mean(self.buf))
            self._flush(index, str(mean), f"{mean:g}")
            self.buf = []


class MonitorTimeElapsed(_Log):
    """Logs the seconds of each interval, its iterations, and the seconds since the start."""

    def __init__(
        self, name: str, monitor: Monitor | None = None, interval: int = 100, verbose: bool = True
    ) -> None:
        super().__init__(name, monitor, interval, verbose, ".timer.txt")
        self.start = self.lap = time.time()

    def add(self, index: int) -> None:
        count = index - self.flush_at
        if count >= self.interval:
            now = time.time()
            lap, total, self.lap = now - self.lap, now - self.start, now
            self._flush(index, f"{lap}[sec/{count}iter] {total}[sec]", f"{lap} {count} {total}")


class MonitorImage:
    """Writes the first images of a batch (..., channels, rows, columns), one file for each."""

    def __init__(
        self,
        name: str,
        monitor: Monitor,
        interval: int = 1000,
        verbose: bool = True,
        num_images: int = 16,
        normalize_method: Callable[[np.ndarray], np.ndarray] | None = None,
    ) -> None:
        self.name, self.interval, self.verbose = name, interval, verbose
        self.num_images, self.save_dir = num_images, _place(monitor, name)
        self.normalize_method = normalize_method or self.default_normalize_method
        os.makedirs(self.save_dir, exist_ok=True)

    def default_normalize_method(self, x: np.ndarray) -> np.ndarray:
        return (x - x.min()) / (np.ptp(x) or 1)

    def add(self, index: int, var: Any) -> None:
        if index and (index + 1) % self.interval:
            return
        data = _values(var)
        if data.ndim < 3:
            raise ShapeError(f"images are (..., channels, rows, columns), not {data.shape}")
        images = self.normalize_method(data.reshape(-1, *data.shape[-3:])[: self.num_images])[:, :3]
        if images.shape[1] == 2:
            images = np.concatenate([images, np.ones(images[:, :1].shape)], 1)
        written = self._write(os.path.join(self.save_dir, f"{index:06d}"), images)
        if self.verbose:
            logger.info("iter=%s {%s} written to %s.", index, self.name, written)

    def _write(self, stem: str, images: np.ndarray) -> str:
        for i, image in enumerate(images):
            imsave(f"{stem}-{i:03d}.png", image, channel_first=True)
        return f"{stem}-*.png"


class MonitorImageTile(MonitorImage):
    """Writes the images side by side, in one file."""

    def _write(self, stem: str, images: np.ndarray) -> str:
        imsave(f"{stem}.png", tile_images(images))
        return f"{stem}.png"


def tile_images(data: np.ndarray, padsize: int = 1, padval: float = 0) -> np.ndarray:
    """Lay a batch out on a square grid: (rows, columns, channels), or without one channel."""
    if data.ndim != 4:
        raise ShapeError(f"images are (batch, channels, rows, columns), not {data.shape}")
    side = math.ceil(math.sqrt(len(data)))
    margins = [(0, side**2 - len(data)), (0, 0), (0, padsize), (0, padsize)]
    cells = np.pad(data, margins, constant_values=padval)
    channels, rows, columns = cells.shape[1:]
    grid = cells.reshape(side, side, channels, rows, columns).transpose(0, 3, 1, 4, 2)
    grid = grid.reshape(side * rows, side * columns, channels)
    return grid[..., 0] if channels == 1 else grid


def _plot(filename: Any, column: int, unit: float, options: dict[str, Any] | None) -> None:
    steps, values = np.loadtxt(filename, usecols=(0, column), ndmin=2, encoding="utf-8-sig").T
    import_extra("matplotlib.pyplot").plot(steps, values / unit, **options or {})


def plot_series(filename: Any, plot_kwargs: dict[str, Any] | None = None) -> None:
    _plot(filename, 1, 1, plot_kwargs)


def plot_time_elapsed(
    filename: Any, elapsed: bool = False, unit: str = "s", plot_kwargs: dict[str, Any] | None = None
) -> None:
    if unit not in _SECONDS:
        raise DataError(f"the unit must be one of {', '.join(_SECONDS)}, not {unit!r}")
    _plot(filename, 3 if elapsed else 1, _SECONDS[unit], plot_kwargs)
