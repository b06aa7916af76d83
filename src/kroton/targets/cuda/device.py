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

from kroton.errors import ArgumentError, DeviceError
from kroton.system.host import collector_paused
from kroton.targets.cuda import nvrtc

INSTALL = 'run `pip install ".[cuda]"` in your clone of kroton'
_TO_DEVICE, _TO_HOST, _ON_DEVICE = 1, 2, 3  # Of cudaMemcpyKind.
_LOCAL_RANKS = (
    "OMPI_COMM_WORLD_LOCAL_RANK",
    "MPI_LOCALRANKID",
    "MV2_COMM_WORLD_LOCAL_RANK",
    "SLURM_LOCALID",
)
_RECENT_MODULES = 256
_PINNED_BYTES = 1 << 20
_NO_MEMORY = 2  # cudaErrorMemoryAllocation.
_opening = threading.Lock()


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
            device.fetch([(copy, self)])
        return copy

    def __int__(self) -> int:
        return int(self.get())


class Device:
    """All work goes through one stream, inside `with device`, which one thread holds at a time."""

    def __init__(self, cupy: Any, number: int) -> None:
        self.cupy, self.number, self._runtime = cupy, number, cupy.cuda.runtime
        self._lock, self._current = threading.RLock(), cupy.cuda.Device(number)
        with self._selection():
            self.architecture = f"sm_{self._current.compute_capability}"
            self.stream = cupy.cuda.Stream(non_blocking=True)
            self._pinned = cupy.cuda.alloc_pinned_memory(_PINNED_BYTES)
        self._module = functools.lru_cache(_RECENT_MODULES)(self._load)

    def __str__(self) -> str:
        return f"cuda:{self.number}"

    def _selection(self) -> Any:
        """A thread that has no GPU keeps this one: going "back" to GPU 0 would start that up."""
        if not self.cupy.cuda.driver.ctxGetCurrent():
            self._current.use()
        return self._current

    def __enter__(self) -> Device:
        self._selection().__enter__()
        self.stream.__enter__()
        try:
            self._lock.acquire()
        except BaseException:
            self._leave()
            raise
        return self

    def _leave(self) -> None:
        self.stream.__exit__()
        self._current.__exit__()

    def __exit__(self, *error: Any) -> None:
        self._lock.release()
        self._leave()

    def _allocate(self, size: int) -> Any:
        """Whole vectors of 16 bytes, which kernels rely on."""
        try:
            if size < 2**60:
                return self.cupy.cuda.alloc(max(size + -size % 16, 16))
        except MemoryError:
            pass
        except self._runtime.CUDARuntimeError as error:  # From an allocator that has no pool.
            if error.status != _NO_MEMORY:
                raise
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
        with self._selection():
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
        with self._selection():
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

    def fetch(self, copies: Iterable[tuple[DeviceArray | np.ndarray, DeviceArray]]) -> None:
        """Fill each target from its source, and wait for the stream.

        A copy to pageable memory is a wait of its own, so small ones go through pinned memory.
        """
        used, parked = 0, []
        for target, source in copies:
            if isinstance(target, DeviceArray):
                self.write(target.address, source)
            elif used + target.nbytes > _PINNED_BYTES:
                self._copy(target.ctypes.data, source.address, target.nbytes, _TO_HOST)
            else:
                self._copy(self._pinned.ptr + used, source.address, target.nbytes, _TO_HOST)
                parked.append((target, used))
                used += target.nbytes + -target.nbytes % 16
        self.stream.synchronize()
        for target, offset in parked:
            target[...] = np.ndarray(target.shape, target.dtype, self._pinned, offset)

    def clear(self, address: int, size: int) -> None:
        if size:
            self._runtime.memsetAsync(address, 0, size, self.stream.ptr)

    def uploaded(
        self, value: DeviceArray | np.ndarray, into: DeviceArray | None = None
    ) -> DeviceArray:
        """`into` is used if it fits, so that the graphs that point to it stay of use."""
        if not (into and into.device is self and into.shape == value.shape):
            if isinstance(value, DeviceArray):
                return value
            into = self.empty(value.shape, value.dtype)
        with self:
            self.write(into.address, value)
            if isinstance(value, np.ndarray):  # The caller may be about to free it.
                self.stream.synchronize()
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
        with self, collector_paused():  # Freeing a module or memory may wait for the device.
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
    with _opening:
        return _device(number)
