"""As much of CuPy as the back end calls, over host memory.

Work on a stream waits until something synchronises, every allocation ends at a guard page and
starts poisoned, and what CUDA forbids during a capture fails.
"""

import bisect
import ctypes
import functools
import threading
from collections import Counter
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import scipy.linalg

from kroton.compiler.program.checking import fenced


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        super().__init__({2: "cudaErrorMemoryAllocation", 100: "cudaErrorNoDevice"}[status])
        self.status = status


class Gpu:
    """The state of the one emulated machine. `events` counts what it has been asked to do."""

    def __init__(self, load):
        self.load, self.count, self.room = load, 2, float("inf")
        self.events, self.streams, self.local = Counter(), {}, threading.local()
        self._starts, self._blocks, self._freed = [], {}, []
        self.has_pool, self.pinned = True, []

    def set_device(self, number):
        """Since CUDA 12, this starts a context on the device."""
        self.local.device = number
        self.events[f"uses of GPU {number}"] += 1

    def get_device(self):
        return getattr(self.local, "device", 0)

    def allocate_pinned(self, size):
        self.pinned.append(memory := Pinned(size))
        memory.ptr = ctypes.addressof(ctypes.c_char.from_buffer(memory))
        return memory

    def allocate(self, size):
        if size > self.room or size > 1 << 32:
            raise MemoryError("Out of memory") if self.has_pool else CUDARuntimeError(2)
        block = fenced(np.broadcast_to(np.uint8(0), (size + -size % 16 or 16,)), "end")
        bisect.insort(self._starts, block.ctypes.data)
        self._blocks[block.ctypes.data] = block
        return Allocation(block.ctypes.data, self._freed)

    def release(self):
        """Memory that was freed goes only when the streams are idle, as a pool's does."""
        while self._freed and not any(stream.queue for stream in self.streams.values()):
            self._starts.remove(address := self._freed.pop())
            del self._blocks[address]

    def bytes_from(self, address):
        """The rest of the allocation that holds the address, or None if it is the host's."""
        start = self._starts[bisect.bisect_right(self._starts, address) - 1] if self._starts else 0
        block = self._blocks.get(start, ())
        return block[address - start :] if 0 <= address - start < len(block) else None

    def array(self, address, shape, dtype, strides=None):
        """Strides count elements. NumPy checks that the array lies inside the allocation."""
        if 0 in shape:
            return np.empty(shape, dtype)
        memory, size = self.bytes_from(address), np.dtype(dtype).itemsize
        assert memory is not None, "the address is not on the device"
        assert address % size == 0
        return np.ndarray(shape, dtype, memory, 0, strides and [n * size for n in strides])

    def stack(self, name):
        return vars(self.local).setdefault(name, [])

    def current_stream(self):
        return (self.stack("streams") or [self.streams[0]])[-1]


class Pinned(bytearray):
    pass


class Allocation:
    def __init__(self, ptr, freed=None):
        self.ptr, self._freed = ptr, freed

    def __del__(self):
        if self._freed is not None:
            self._freed.append(self.ptr)


class Stream:
    def __init__(self, gpu, non_blocking=False):
        self.gpu, self.queue, self.captured = gpu, [], None
        self.ptr, self.device_id = len(gpu.streams) << 40, gpu.get_device()
        gpu.streams[self.ptr] = self

    def __enter__(self):
        assert self.gpu.get_device() == self.device_id
        self.gpu.stack("streams").append(self)

    def __exit__(self, *error):
        self.gpu.stack("streams").pop()

    def put(self, work):
        assert self.gpu.get_device() == self.device_id
        (self.queue if self.captured is None else self.captured).append(work)

    def drain(self):
        assert self.captured is None, "a capture cannot wait"
        while self.queue:
            self.queue.pop(0)()

    def synchronize(self):
        self.gpu.events["waits"] += 1
        self.drain()
        self.gpu.release()

    def begin_capture(self):
        assert self.captured is None and self.ptr
        self.captured = []

    def end_capture(self):
        captured, self.captured = self.captured, None
        self.gpu.events["captures"] += 1

        def launch(stream):
            self.gpu.events["graphs"] += 1
            stream.queue += captured

        return SimpleNamespace(launch=launch)


class Device:
    def __init__(self, gpu, number):
        self.gpu, self.id = gpu, number

    @property
    def compute_capability(self):
        with self:
            return "90"

    def use(self):
        self.gpu.set_device(self.id)

    def __enter__(self):
        self.gpu.stack("devices").append(self.gpu.get_device())
        self.use()

    def __exit__(self, *error):
        self.gpu.set_device(self.gpu.stack("devices").pop())


class Module:
    def __init__(self, gpu):
        self.gpu = gpu

    def load(self, cubin):
        assert type(cubin) is bytes and self.gpu.stack("devices")
        self.launch = self.gpu.load(cubin)

    def get_function(self, name):
        def function(grid, block, args, shared_mem=0, stream=None):
            assert all(type(x) is np.int64 for x in args) and type(grid) is type(block) is tuple
            assert 0 < grid[0] < 2**31 and not shared_mem

            def work():
                self.gpu.events["kernels"] += 1
                self.launch(name, list(args), *grid, *block)

            stream.put(work)

        return function


class Array:
    """`cupy.ndarray`, which NumPy cannot convert by itself."""

    def __init__(self, gpu, shape, dtype, memptr):
        self.gpu, self.shape, self.dtype, self.data = gpu, tuple(shape), np.dtype(dtype), memptr

    def get(self):
        self.gpu.current_stream().drain()
        return self.gpu.array(self.data.ptr, self.shape, self.dtype).copy()

    def all(self):
        return self.get().all()

    def __int__(self):
        return int(self.get())

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`")

    def __dlpack__(self, *, dl_device=None, **options):
        return self.get().__dlpack__(**options) if dl_device == (1, 0) else self

    def __dlpack_device__(self):
        return 2, 0


def _runtime(gpu):
    def device_count():
        if not gpu.count:
            raise CUDARuntimeError(100)
        return gpu.count

    def copy(dst, src, size, kind, stream):
        on_device = [gpu.bytes_from(address) is not None for address in (src, dst)]
        assert on_device == {1: [False, True], 2: [True, False], 3: [True, True]}[kind]
        assert kind == 3 or gpu.streams[stream].captured is None, "a graph would keep the address"
        gpu.events[("bytes in", "bytes out", "bytes moved")[kind - 1]] += size
        if kind == 2 and not any(0 <= dst - x.ptr <= len(x) - size for x in gpu.pinned):
            gpu.events["waits"] += 1  # A copy to pageable memory may block, but need not.
        staged = ctypes.string_at(src, size) if kind == 1 else None  # As for pageable memory.

        def work():
            data = staged or gpu.array(src, (size,), "uint8").tobytes()
            ctypes.memmove(
                dst if kind == 2 else gpu.array(dst, (size,), "uint8").ctypes, data, size
            )

        gpu.streams[stream].put(work)

    def fill(ptr, value, size, stream):
        gpu.streams[stream].put(lambda: gpu.array(ptr, (size,), "uint8").fill(value))

    return SimpleNamespace(
        getDeviceCount=device_count,
        memcpyAsync=copy,
        memsetAsync=fill,
        CUDARuntimeError=CUDARuntimeError,
    )


def modules(gpu):
    """What stands in `sys.modules` for cupy and cupyx."""
    Stream(gpu)

    def array(value, dtype=None, order="C"):
        value = np.asarray(value.get() if isinstance(value, Array) else value, dtype)
        made = Array(gpu, value.shape, value.dtype, gpu.allocate(value.nbytes))
        gpu.array(made.data.ptr, made.shape, made.dtype)[...] = value
        return made

    def asarray(value, dtype=None, order=None):
        fits = isinstance(value, Array) and value.dtype == (dtype or value.dtype)
        return value if fits else array(value, dtype)

    def lifted(function):
        def plain(x):
            assert not isinstance(x, np.ndarray), "CuPy takes only its own arrays"
            return list(map(plain, x)) if type(x) is list else x.get() if type(x) is Array else x

        def call(*args, **kwargs):
            gpu.events[function.__name__] += 1
            with np.errstate(all="ignore"):
                found = function(*map(plain, args), **kwargs)
            return tuple(map(array, found)) if isinstance(found, tuple) else array(found)

        return call

    def like(module, names):
        return {name: lifted(getattr(module, name)) for name in names.split()}

    def argsort(a, axis=-1):
        return np.argsort(a, axis, kind="stable")

    def solve(a, b, method=np.linalg.solve, **options):
        if a.shape[:-2] != b.shape[:-2]:
            raise ValueError("incompatible batch count")
        return method(a, b, **options)

    def solve_triangular(a, b, lower=False, unit_diagonal=False):
        return solve(a, b, scipy.linalg.solve_triangular, lower=lower, unit_diagonal=unit_diagonal)

    # cuSOLVER's vectors need not have the signs of LAPACK's.
    def eigh(a, triangle):
        values, vectors = np.linalg.eigh(a, triangle)
        return values, -vectors

    def svd(a, full_matrices, compute_uv):
        u, s, vh = np.linalg.svd(a, full_matrices)
        return (-u, s, -vh) if compute_uv else s

    cuda = SimpleNamespace(
        runtime=_runtime(gpu),
        driver=SimpleNamespace(ctxGetCurrent=lambda: int(hasattr(gpu.local, "device"))),
        alloc=gpu.allocate,
        alloc_pinned_memory=gpu.allocate_pinned,
        get_current_stream=gpu.current_stream,
        UnownedMemory=lambda ptr, size, owner, device_id: ptr,
        MemoryPointer=lambda mem, offset: Allocation(mem + offset),
        **{kind.__name__: functools.partial(kind, gpu) for kind in (Device, Stream, Module)},
    )
    cupy = SimpleNamespace(
        cuda=cuda,
        ndarray=functools.partial(Array, gpu),
        array=array,
        asarray=asarray,
        from_dlpack=lambda x: x.__dlpack__(),
        get_default_memory_pool=lambda: SimpleNamespace(free_all_blocks=gpu.release),
        argsort=lifted(argsort),
        **like(np, "isfinite real multiply stack nonzero searchsorted"),
        fft=SimpleNamespace(**like(np.fft, "fftn ifftn rfftn")),
        linalg=SimpleNamespace(
            **like(np.linalg, "cholesky inv det slogdet eigvalsh qr"),
            **{function.__name__: lifted(function) for function in (solve, eigh, svd)},
        ),
    )
    return {
        "cupy": cupy,
        "cupyx": SimpleNamespace(errstate=lambda *, linalg: nullcontext()),
        "cupyx.scipy.linalg": SimpleNamespace(solve_triangular=lifted(solve_triangular)),
    }
