"""A GPU as CuPy offers it: memory, one stream, modules and graphs."""

from __future__ import annotations

import contextlib
import functools
import importlib
import math
import os
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kroton.backends.cuda import nvrtc
from kroton.errors import ArgumentError, DeviceError

INSTALL = 'run `pip install ".[cuda]"` in your clone of kroton'
_TO_DEVICE, _TO_HOST, _ON_DEVICE = 1, 2, 3  # Of cudaMemcpyKind.
_LOCAL_RANKS = (
    "OMPI_COMM_WORLD_LOCAL_RANK",
    "MPI_LOCALRANKID",
    "MV2_COMM_WORLD_LOCAL_RANK",
    "SLURM_LOCALID",
)
_RECENT_MODULES = 256


@dataclass(eq=False, slots=True)
class DeviceArray:
    """A dense array in C order. `owner`, if any, keeps its memory."""

    device: Device
    address: int
    shape: tuple[int, ...]
    dtype: np.dtype
    owner: Any = None

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def get(self) -> np.ndarray:
        copy = np.empty(self.shape, self.dtype)
        with self.device as device:
            device.read(copy, self)
            device.stream.synchronize()
        return copy

    def __int__(self) -> int:
        return int(self.get())


class Device:
    """All work goes through one stream, inside `with device`, which one thread holds at a time."""

    def __init__(self, cupy: Any, number: int) -> None:
        self.cupy, self.number, self._runtime = cupy, number, cupy.cuda.runtime
        self._lock, self._current = threading.RLock(), cupy.cuda.Device(number)
        self.architecture = f"sm_{self._current.compute_capability}"
        with self._current:
            self.stream = cupy.cuda.Stream(non_blocking=True)
        self._module = functools.lru_cache(_RECENT_MODULES)(self._load)

    def __str__(self) -> str:
        return f"cuda:{self.number}"

    def __enter__(self) -> Device:
        self._lock.acquire()
        self._current.__enter__()
        self.stream.__enter__()
        return self

    def __exit__(self, *error: Any) -> None:
        try:
            self.stream.__exit__(*error)
            self._current.__exit__(*error)
        finally:
            self._lock.release()

    def _allocate(self, size: int) -> Any:
        """Whole vectors of 16 bytes, which kernels rely on."""
        with contextlib.suppress(MemoryError):
            if size < 2**60:
                return self.cupy.cuda.alloc(max(size + -size % 16, 16))
        raise MemoryError(
            f"{self} has no room for {size:,} more bytes, and no shared variable has changed; "
            "use smaller batches, or delete the functions and variables that you are done with"
        )

    def empty(self, shape: tuple[int, ...], dtype: Any = "uint8") -> DeviceArray:
        """CuPy's pool reuses memory in the order of the stream, so it may be dropped in use."""
        array = DeviceArray(self, 0, shape, np.dtype(dtype))
        with self:
            array.owner = self._allocate(array.nbytes)
        array.address = array.owner.ptr
        return array

    def empty_for_caller(self, shape: tuple[int, ...], dtype: np.dtype) -> DeviceArray:
        """Its owner is a CuPy array that belongs to the caller's stream."""
        with self._current:
            memory = self._allocate(math.prod(shape) * dtype.itemsize)
            self.cupy.cuda.get_current_stream().synchronize()
            return self.wrapped(self.cupy.ndarray(shape, dtype, memory))

    def wrapped(self, array: Any) -> DeviceArray:
        return DeviceArray(self, array.data.ptr, array.shape, array.dtype, array)

    def as_cupy(self, x: DeviceArray | np.ndarray) -> Any:
        if isinstance(x, np.ndarray):
            return self.cupy.asarray(x)
        memory = self.cupy.cuda.UnownedMemory(x.address, x.nbytes, x, self.number)
        return self.cupy.ndarray(x.shape, x.dtype, self.cupy.cuda.MemoryPointer(memory, 0))

    def imported(self, value: Any, check: Callable[[np.ndarray], np.ndarray]) -> DeviceArray:
        """Another library's array, with the dtype that `check` gives to a stand-in for it."""
        if (number := value.__dlpack_device__()[1]) != self.number:
            raise ArgumentError(f"got an array on cuda:{number} for a function on {self}")
        with self._current:
            array = self.cupy.from_dlpack(value)
            dtype = check(np.broadcast_to(np.zeros((), array.dtype), array.shape)).dtype
            array = self.cupy.asarray(array, dtype, "C")
            self.cupy.cuda.get_current_stream().synchronize()
        return self.wrapped(array)

    def _copy(self, target: int, source: int, size: int, kind: int) -> None:
        if size:
            self._runtime.memcpyAsync(target, source, size, kind, self.stream.ptr)

    def write(self, address: int, source: DeviceArray | np.ndarray) -> None:
        if isinstance(source, DeviceArray):
            self._copy(address, source.address, source.nbytes, _ON_DEVICE)
        else:
            source = np.asarray(source, order="C")
            self._copy(address, source.ctypes.data, source.nbytes, _TO_DEVICE)

    def read(self, target: DeviceArray | np.ndarray, source: DeviceArray) -> None:
        if isinstance(target, DeviceArray):
            self.write(target.address, source)
        else:
            self._copy(target.ctypes.data, source.address, target.nbytes, _TO_HOST)

    def clear(self, address: int, size: int) -> None:
        if size:
            self._runtime.memsetAsync(address, 0, size, self.stream.ptr)

    def uploaded(self, value: np.ndarray, into: DeviceArray | None = None) -> DeviceArray:
        if not (into and into.device is self and into.shape == value.shape):
            into = self.empty(value.shape, value.dtype)
        with self:
            self.write(into.address, value)
            self.stream.synchronize()  # The caller may be about to free `value`.
        return into

    def _load(self, cubin: bytes) -> Any:
        module = self.cupy.cuda.Module()
        module.load(cubin)
        return module

    def kernels(self, texts: Sequence[str]) -> dict[str, Any]:
        units = nvrtc.in_units(texts)
        cubins = nvrtc.cubins(list(map(nvrtc.source_of, units)), self.architecture)
        with self:
            return {
                text: self._module(cubin).get_function(f"k{number}")
                for unit, cubin in zip(units, cubins, strict=True)
                for number, text in enumerate(unit)
            }

    def capture(self, calls: Iterable[Callable[[], None]]) -> Any:
        """A graph of the work that the calls put on the stream. None of it runs yet."""
        with self:
            self.stream.begin_capture()
            try:
                for call in calls:
                    call()
            except BaseException:
                with contextlib.suppress(RuntimeError):
                    self.stream.end_capture()
                raise
            return self.stream.end_capture()


def _cupy() -> Any:
    try:
        return importlib.import_module("cupy")
    except ImportError as error:
        raise DeviceError(f"the CUDA back end needs CuPy: {INSTALL}") from error


def count_devices() -> int:
    runtime = _cupy().cuda.runtime
    try:
        return runtime.getDeviceCount()
    except runtime.CUDARuntimeError as error:
        raise DeviceError(f"found no NVIDIA GPU with a driver for CUDA 13: {error}") from None


@functools.cache
def _device(number: int) -> Device:
    return Device(_cupy(), number)


@functools.cache
def open_device(name: str) -> Device:
    """Plain "cuda" is the first GPU or, under MPI, that of this rank's number on its host."""
    count, (_, _, given) = count_devices(), name.partition(":")
    rank = next((os.environ[key] for key in _LOCAL_RANKS if os.environ.get(key, "").isdecimal()), 0)
    number = int(given) if given else int(rank) % max(count, 1)
    if number >= count:
        raise DeviceError(f"there is no cuda:{number}: {count} GPUs are visible, numbered from 0")
    try:
        nvrtc.version()
    except (ImportError, RuntimeError) as error:
        raise DeviceError(f"the CUDA back end needs cuda-bindings and NVRTC: {INSTALL}") from error
    return _device(number)
