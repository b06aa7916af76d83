"""cuBLAS and cuDNN in NumPy, behind C function pointers.

Parameters, enum values and the checks follow NVIDIA's headers and manuals, and nothing is taken
from the bindings under test.
"""

import ctypes
import functools
import itertools
import struct
import traceback
from ctypes import c_int, c_int64, c_size_t
from ctypes import c_void_p as pointer
from types import SimpleNamespace

import numpy as np

_MESSAGE = ctypes.create_string_buffer(4096)
_DTYPES = {0: "float32", 1: "float64"}
_FMA_MATH = _TF32_TENSOR_OP_MATH = 3
_NCHW, _NHWC = 0, 1


def _at(address, kind, count=None):
    return list((kind * count).from_address(address)) if count else kind.from_address(address)


def _scales(dtype, alpha, beta):
    return [_at(address, np.ctypeslib.as_ctypes_type(dtype)).value for address in (alpha, beta)]


def _as_tf32(x):
    """Tensor cores keep 10 bits of a float32's fraction."""
    return (x.view("uint32") + 0x1000 & 0xFFFFE000).view("float32")


def _packed(shape, layout):
    """The strides of a dense tensor. Its sizes are listed as NCHW in either layout."""
    sizes = shape if layout == _NCHW else [shape[0], *shape[2:], shape[1]]
    steps = [int(np.prod(sizes[axis + 1 :])) for axis in range(len(sizes))]
    return steps if layout == _NCHW else [steps[0], steps[-1], *steps[1:-1]]


def _write(out, value, alpha, beta):
    out[...] = alpha * value + (beta * out if beta else 0)


class _Library:
    def __init__(self, gpu):
        self.gpu, self.objects, self._callbacks = gpu, {}, []
        self._numbers = itertools.count(1)

    def export(self, name, function, *parameters, result=c_int):
        def guarded(*arguments):
            try:
                return function(*arguments) or 0
            except Exception:
                _MESSAGE.value = traceback.format_exc()[-4000:].encode()
                return 7

        self._callbacks.append(ctypes.CFUNCTYPE(result, *parameters)(guarded))
        address = ctypes.cast(self._callbacks[-1], pointer).value
        setattr(self, name, ctypes.CDLL(None)._FuncPtr(address))

    def creator(self, name, **fields):
        def create(place):
            handle = _at(place, pointer).value = next(self._numbers) << 36
            self.objects[handle] = SimpleNamespace(**fields)

        self.export(name, create, pointer)

    def setter(self, name, field, kind):
        self.export(name, lambda key, x: setattr(self.objects[key], field, x), pointer, kind)

    def describer(self, name):
        self.export(name, lambda status: ctypes.addressof(_MESSAGE), c_int, result=pointer)


class Cublas(_Library):
    def __init__(self, gpu):
        super().__init__(gpu)
        self.creator("cublasCreate_v2", stream=0, workspace=None, math=0)
        self.describer("cublasGetStatusString")
        self.setter("cublasSetMathMode", "math", c_int)
        self.export("cublasSetStream_v2", self.set_stream, pointer, pointer)
        self.export("cublasSetWorkspace_v2", self.set_workspace, pointer, pointer, c_size_t)
        head = [pointer, c_int, c_int, c_int64, c_int64, c_int64, pointer]
        matrix, stack = [pointer, c_int64], [pointer, c_int64, c_int64]
        for letter, dtype in (("S", "float32"), ("D", "float64")):
            one, many = (functools.partial(f, dtype) for f in (self.gemm, self.batched))
            self.export(f"cublas{letter}gemm_v2_64", one, *head, *matrix * 2, pointer, *matrix)
            name = f"cublas{letter}gemmStridedBatched_64"
            self.export(name, many, *head, *stack * 2, pointer, *stack, c_int64)

    def set_stream(self, handle, stream):
        vars(self.objects[handle]).update(stream=stream, workspace=None)

    def set_workspace(self, handle, address, size):
        self.objects[handle].workspace = self.gpu.array(address, (size,), "uint8")

    def gemm(self, dtype, handle, ta, tb, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc):
        self.batched(
            dtype, handle, ta, tb, m, n, k, alpha, a, lda, 0, b, ldb, 0, beta, c, ldc, 0, 1
        )

    def batched(self, dtype, handle, ta, tb, m, n, k, alpha, *rest):
        a, b, beta, c, count = rest[0:3], rest[3:6], rest[6], rest[7:10], rest[10]
        context, scales = self.objects[handle], _scales(dtype, alpha, beta)
        assert context.workspace is not None, "it would allocate inside a graph"

        def column_major(operation, rows, columns, address, leading, apart):
            assert operation in (0, 1)
            rows, columns = (columns, rows) if operation else (rows, columns)
            assert leading >= max(1, rows) and apart >= 0
            found = self.gpu.array(address, (count, rows, columns), dtype, (apart, 1, leading))
            return found.swapaxes(1, 2) if operation else found

        left, right = column_major(ta, m, k, *a), column_major(tb, k, n, *b)
        out = column_major(0, m, n, *c)
        assert not np.may_share_memory(out, left) and not np.may_share_memory(out, right)
        rounds = dtype == "float32" and context.math == _TF32_TENSOR_OP_MATH

        def work():
            self.gpu.events["tf32 gemm" if rounds else "gemm"] += 1
            with np.errstate(all="ignore"):
                _write(out, _as_tf32(left) @ _as_tf32(right) if rounds else left @ right, *scales)

        self.gpu.streams[context.stream].put(work)


class Cudnn(_Library):
    def __init__(self, gpu):
        super().__init__(gpu)
        self.creator("cudnnCreate", stream=0)
        self.describer("cudnnGetErrorString")
        for kind in ("Tensor", "Filter"):
            self.creator(f"cudnnCreate{kind}Descriptor", kind=kind)
        self.creator("cudnnCreateConvolutionDescriptor", kind="Convolution", groups=1, math=0)
        for kind in ("Tensor", "Filter", "Convolution"):
            destroy = functools.partial(self.destroy, kind)
            self.export(f"cudnnDestroy{kind}Descriptor", destroy, pointer)
        self.setter("cudnnSetStream", "stream", pointer)
        self.setter("cudnnSetConvolutionGroupCount", "groups", c_int)
        self.setter("cudnnSetConvolutionMathType", "math", c_int)
        p = pointer
        self.export("cudnnSetTensorNdDescriptor", self.set_tensor, p, c_int, c_int, p, p)
        self.export("cudnnSetFilterNdDescriptor", self.set_filter, p, c_int, c_int, c_int, p)
        self.export(
            "cudnnSetConvolutionNdDescriptor", self.set_window, p, c_int, p, p, p, c_int, c_int
        )
        # The letters give the order of the two operands and the result.
        for role, order in {
            "Forward": "xwy",
            "BackwardData": "wyx",
            "BackwardFilter": "xyw",
        }.items():
            find, room, run = (
                functools.partial(f, order) for f in (self.find, self.room, self.run)
            )
            self.export(f"cudnnFindConvolution{role}Algorithm", find, *[p] * 5, c_int, p, p)
            self.export(f"cudnnGetConvolution{role}WorkspaceSize", room, *[p] * 5, c_int, p)
            self.export(f"cudnnConvolution{role}", run, *[p] * 7, c_int, p, c_size_t, p, p, p)

    def destroy(self, kind, key):
        assert self.objects.pop(key).kind == kind

    def set_tensor(self, key, dtype, rank, sizes, strides):
        shape, steps = _at(sizes, c_int, rank), _at(strides, c_int, rank)
        assert rank in (4, 5) and min(*shape, *steps) > 0
        vars(self.objects[key]).update(dtype=_DTYPES[dtype], shape=shape, strides=steps)

    def set_filter(self, key, dtype, layout, rank, sizes):
        shape = _at(sizes, c_int, rank)
        assert rank in (4, 5) and min(shape) > 0 and layout in (_NCHW, _NHWC)
        described = {"dtype": _DTYPES[dtype], "shape": shape, "layout": layout}
        vars(self.objects[key]).update(described, strides=_packed(shape, layout))

    def set_window(self, key, rank, padding, strides, dilations, mode, dtype):
        axes = list(zip(*(_at(x, c_int, rank) for x in (padding, strides, dilations)), strict=True))
        assert all(pad >= 0 and stride > 0 and dilation > 0 for pad, stride, dilation in axes)
        vars(self.objects[key]).update(dtype=_DTYPES[dtype], axes=axes, flips=mode == 0)

    def described(self, order, first, second, window, made):
        found = dict(zip(order, map(self.objects.get, (first, second, made)), strict=True))
        x, w, y, c = *map(found.get, "xwy"), self.objects[window]
        assert [d.kind for d in (x, w, y, c)] == ["Tensor", "Filter", "Tensor", "Convolution"]
        assert x.dtype == w.dtype == y.dtype == c.dtype and x.shape[1] == w.shape[1] * c.groups
        axes = zip(x.shape[2:], w.shape[2:], c.axes, strict=True)
        fitting = [1 + (n + 2 * p - ((k - 1) * d + 1)) // s for n, k, (p, s, d) in axes]
        assert y.shape == [x.shape[0], w.shape[0], *fitting]
        if w.layout == _NHWC:
            assert len(c.axes) == 2 and c.dtype != "float64", "NHWC filters are not supported"
            assert all(d.strides == _packed(d.shape, _NHWC) for d in (x, y))
        return found, c

    def find(self, order, handle, first, second, window, made, most, count, results):
        """The fastest is not deterministic, the next is an FFT, and one does not run at all."""
        _, c = self.described(order, first, second, window, made)
        assert self.gpu.streams[self.objects[handle].stream].captured is None
        self.gpu.events["searches"] += 1
        trials = [(0, 0, 0), (4 if order == "xwy" else 2, 0, 1), (3, 3000, 1), (1, 0, 1)][:most]
        for number, (algorithm, status, determinism) in enumerate(trials):
            packed = struct.pack(
                "iifNii3i4x", algorithm, status, number, 0, determinism, c.math, 0, 0, 0
            )
            ctypes.memmove(results + number * len(packed), packed, len(packed))
        _at(count, c_int).value = len(trials)

    def room(self, order, handle, first, second, window, made, algorithm, size):
        found, _ = self.described(order, first, second, window, made)
        _at(size, c_size_t).value = _workspace_for(found)

    def run(self, order, handle, alpha, first, a, second, b, window, algorithm, *rest):
        workspace, size, beta, made, out = rest
        found, c = self.described(order, first, second, window, made)
        assert algorithm not in (0, 3) and size >= _workspace_for(found)
        assert a % 16 == b % 16 == out % 16 == 0, "a misaligned address"
        arrays = {
            name: self.gpu.array(address, d.shape, d.dtype, d.strides)
            for (name, d), address in zip(found.items(), (a, b, out), strict=True)
        }
        stream = self.gpu.streams[self.objects[handle].stream]
        assert stream.captured is None or hasattr(c, "has_run"), "a first run sets things up"
        c.has_run = True
        scales, made = _scales(c.dtype, alpha, beta), arrays[order[-1]]
        assert not any(np.may_share_memory(made, arrays[name]) for name in order[:2])
        exact = c.dtype == "float64" or c.math == _FMA_MATH

        def work():
            self.gpu.events.update(["conv" if exact else "tf32 conv", f"algorithm {algorithm}"])
            self.gpu.events["channels last"] += found["w"].layout == _NHWC
            self.gpu.array(workspace, (size,), "u1").fill(0xFF)  # A graph needs it at each launch.
            read = arrays if exact else {name: _as_tf32(x) for name, x in arrays.items()}
            with np.errstate(all="ignore"):
                _write(made, _convolved(order[-1], c, **read), *scales)

        stream.put(work)


def _workspace_for(descriptors):
    return 5000 + 8 * int(np.prod(descriptors["x"].shape))


def _convolved(wanted, c, x, w, y):
    assert not c.flips
    shape = {"x": x, "w": w, "y": y}[wanted].shape
    x, w, y = (
        np.zeros(a.shape) if name == wanted else a.astype("float64")
        for name, a in zip("xwy", (x, w, y), strict=True)
    )
    x = np.pad(x, [(0, 0), (0, 0), *((p, p) for p, _, _ in c.axes)])
    x, y = (a.reshape(len(a), c.groups, -1, *a.shape[2:]) for a in (x, y))
    w = w.reshape(c.groups, -1, *w.shape[1:])
    for tap in np.ndindex(w.shape[3:]):
        axes = zip(tap, y.shape[3:], c.axes, strict=True)
        seen = x[(..., *(slice(t * d, t * d + n * s, s) for t, n, (_, s, d) in axes))]
        weights = w[(..., *tap)]
        if wanted == "y":
            y += np.einsum("ngc...,gfc->ngf...", seen, weights)
        elif wanted == "x":
            seen += np.einsum("ngf...,gfc->ngc...", y, weights)
        else:
            weights += np.einsum(
                "ngcp,ngfp->gfc", *(a.reshape(*a.shape[:3], -1) for a in (seen, y))
            )
    inside = (slice(p, p + n) for n, (p, _, _) in zip(shape[2:], c.axes, strict=True))
    return {"x": x[(..., *inside)], "w": w, "y": y}[wanted].reshape(shape)
