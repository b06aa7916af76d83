"""Convolutions through cuDNN, in all three roles. Every tensor is dense, in `order_for`."""

from __future__ import annotations

import ctypes
import functools
import math
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from kroton.errors import UnsupportedError
from kroton.targets.cuda import cublas
from kroton.targets.cuda.device import Device, DeviceArray
from kroton.targets.cuda.libraries import Library, one_and_zero, open_library, remembered

PLACE = ("cudnn", "libcudnn.so.9")
ROLES = {"result": "Forward", "images": "BackwardData", "filters": "BackwardFilter"}
_DESCRIPTORS = ("Tensor", "Tensor", "Filter", "Convolution")
PROTOTYPES = {
    "cudnnCreate": "p",
    "cudnnSetStream": "pp",
    **{f"cudnnCreate{kind}Descriptor": "p" for kind in _DESCRIPTORS},
    **{f"cudnnDestroy{kind}Descriptor": "p" for kind in _DESCRIPTORS},
    "cudnnSetTensorNdDescriptor": "piipp",
    "cudnnSetFilterNdDescriptor": "piiip",
    "cudnnSetConvolutionNdDescriptor": "pipppii",
    "cudnnSetConvolutionGroupCount": "pi",
    "cudnnSetConvolutionMathType": "pi",
    **{f"cudnnFindConvolution{role}Algorithm": "pppppipp" for role in ROLES.values()},
    **{f"cudnnGetConvolution{role}WorkspaceSize": "pppppip" for role in ROLES.values()},
    **{f"cudnnConvolution{role}": "pppppppipzppp" for role in ROLES.values()},
}
CUDNN_DATA_FLOAT, CUDNN_DATA_DOUBLE = 0, 1
CUDNN_DEFAULT_MATH, CUDNN_TENSOR_OP_MATH_ALLOW_CONVERSION, CUDNN_FMA_MATH = 0, 2, 3
CUDNN_TENSOR_NCHW, CUDNN_TENSOR_NHWC = 0, 1
CUDNN_CROSS_CORRELATION = 1
CUDNN_DETERMINISTIC = 1
CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED = 4004
# The algorithms that use neither Winograd's method nor an FFT, both of which let a value reach
# results whose windows do not hold it.
_DIRECT = {"result": (0, 1, 2, 3), "images": (0, 1), "filters": (0, 1, 3)}
_MOST_CANDIDATES = 16
_LARGEST_WORKSPACE = 1 << 30


class Trial(ctypes.Structure):
    """`cudnnConvolutionFwdAlgoPerf_t`, and its two twins."""

    _fields_ = (
        ("algo", ctypes.c_int),
        ("status", ctypes.c_int),
        ("time", ctypes.c_float),
        ("memory", ctypes.c_size_t),
        ("determinism", ctypes.c_int),
        ("mathType", ctypes.c_int),
        ("reserved", ctypes.c_int * 3),
    )


class Convolution(NamedTuple):
    """It has two or three spatial axes, is padded alike at both ends, and has no size of 0."""

    role: str
    dtype: str
    images: tuple[int, ...]
    filters: tuple[int, ...]
    result: tuple[int, ...]
    padding: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    groups: int


@dataclass(eq=False)
class Choice:
    """Its descriptors are destroyed with it. A captured graph no longer needs them."""

    descriptors: list[Any]  # In the order that the role's functions take them.
    workspace: DeviceArray
    algorithm: int = 0


def order_for(dtype: str, ndim: int) -> tuple[int, ...]:
    """The axes of images, filters and results alike, from outermost to innermost.

    Tensor cores want the channels last. cuDNN's legacy API is known to take that for two spatial
    axes, and not in float64.
    """
    return (0, *range(2, ndim), 1) if dtype == "float32" and ndim <= 4 else tuple(range(ndim))


def _ints(numbers: Sequence[int]) -> Any:
    return (ctypes.c_int * len(numbers))(*numbers)


class Dnn:
    """It is made and used only inside `with device`."""

    def __init__(self, device: Device, tf32: bool) -> None:
        open_library(*cublas.PLACE)  # cuDNN looks for it among what is loaded.
        full = [CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED]
        self._library = Library(PLACE, PROTOTYPES, "cudnnGetErrorString", full)
        self._device, self._tf32 = device, tf32
        # Each is at least twice the one before. Graphs go on using the earlier ones.
        self._workspaces = [device.empty((0,))]
        self._chosen: dict[Convolution, Choice] = {}
        self._handle = self._library.create("cudnnCreate")
        self._library.call("cudnnSetStream", self._handle, device.stream.ptr)

    def _describe(self, c: Convolution) -> Choice:
        if max(*map(math.prod, (c.images, c.filters, c.result)), *c.padding, *c.strides) >= 2**31:
            raise UnsupportedError(f"cuDNN takes under 2**31 elements; split the batch of {c}")
        call, create = self._library.call, self._library.create
        kind = CUDNN_DATA_FLOAT if c.dtype == "float32" else CUDNN_DATA_DOUBLE
        x, y, w, window = made = [create(f"cudnnCreate{name}Descriptor") for name in _DESCRIPTORS]
        a, b, out = {"result": (x, w, y), "images": (w, y, x), "filters": (x, y, w)}[c.role]
        choice = Choice([a, b, window, out], self._workspaces[-1])
        for name, each in zip(_DESCRIPTORS, made, strict=True):
            weakref.finalize(choice, call, f"cudnnDestroy{name}Descriptor", each).atexit = False
        rank = len(c.images)
        order = order_for(c.dtype, rank)
        inner = [order[order.index(axis) + 1 :] for axis in range(rank)]
        for tensor, shape in ((x, c.images), (y, c.result)):
            strides = [math.prod(shape[axis] for axis in axes) for axes in inner]
            call("cudnnSetTensorNdDescriptor", tensor, kind, rank, _ints(shape), _ints(strides))
        layout = CUDNN_TENSOR_NHWC if order[-1] == 1 else CUDNN_TENSOR_NCHW
        call("cudnnSetFilterNdDescriptor", w, kind, layout, rank, _ints(c.filters))
        steps = (*map(_ints, (c.padding, c.strides, c.dilations)), CUDNN_CROSS_CORRELATION)
        call("cudnnSetConvolutionNdDescriptor", window, rank - 2, *steps, kind)
        call("cudnnSetConvolutionGroupCount", window, c.groups)
        exact = c.dtype == "float32" and not self._tf32  # The default would allow TF32.
        call("cudnnSetConvolutionMathType", window, CUDNN_FMA_MATH if exact else CUDNN_DEFAULT_MATH)
        return choice

    def _choose(self, c: Convolution) -> Choice:
        """Time the algorithms, and take the fastest that is deterministic, if any is."""
        library, role, choice = self._library, ROLES[c.role], self._describe(c)
        descriptors = choice.descriptors
        trials, count, size = (Trial * _MOST_CANDIDATES)(), ctypes.c_int(), ctypes.c_size_t()
        head, found = (self._handle, *descriptors), (_MOST_CANDIDATES, ctypes.byref(count), trials)
        self._device.cupy.get_default_memory_pool().free_all_blocks()  # cuDNN allocates by itself.
        library.call(f"cudnnFindConvolution{role}Algorithm", *head, *found)
        for trial in sorted(
            trials[: count.value], key=lambda t: t.determinism != CUDNN_DETERMINISTIC
        ):
            rounds = trial.mathType == CUDNN_TENSOR_OP_MATH_ALLOW_CONVERSION  # To float16.
            if trial.status or rounds or trial.algo not in _DIRECT[c.role]:
                continue
            if self._tf32:
                library.call("cudnnSetConvolutionMathType", descriptors[2], trial.mathType)
            asked = (*head, trial.algo, ctypes.byref(size))
            refused = library.status(f"cudnnGetConvolution{role}WorkspaceSize", *asked)
            if not refused and size.value <= _LARGEST_WORKSPACE:
                if size.value > choice.workspace.nbytes:
                    choice.workspace = self._device.empty((1 << (size.value - 1).bit_length(),))
                    self._workspaces.append(choice.workspace)
                choice.algorithm = trial.algo
                return choice
        raise UnsupportedError(f"cuDNN has no algorithm that fits in memory for {c}")

    def prepare(self, c: Convolution, a: int, b: int, out: int) -> Callable[[], None]:
        """A call that can be captured. Each shape runs once first, so that it is all set up."""

        def rehearsed() -> Choice:
            choice = self._choose(c)
            spare = self._device.empty(getattr(c, c.role), c.dtype)
            self._convolve(c, choice, a, b, spare.address)
            return choice

        choice = remembered(self._chosen, c, rehearsed)
        return functools.partial(self._convolve, c, choice, a, b, out)

    def _convolve(self, c: Convolution, choice: Choice, a: int, b: int, out: int) -> None:
        """The operands come in the order that `Conv` takes them."""
        (first, second, window, made), workspace = choice.descriptors, choice.workspace
        one, zero = one_and_zero(c.dtype)
        operands = (first, b, second, a) if c.role == "images" else (first, a, second, b)
        self._library.call(
            f"cudnnConvolution{ROLES[c.role]}",
            *(self._handle, one, *operands, window, choice.algorithm),
            *(workspace.address, workspace.nbytes, zero, made, out),
        )


dnn_for = functools.cache(Dnn)
