"""A GPU, as the planner sees it. Contractions become calls of cuBLAS and cuDNN."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from kroton.compiler.estimate import Estimate
from kroton.compiler.plan.builder import StepBuilder
from kroton.compiler.plan.describing import CONV_LABELS
from kroton.compiler.plan.layouts import Order
from kroton.compiler.plan.reasons import Reason
from kroton.compiler.plan.steps import UNSPLIT, Plan, Split, Step, View
from kroton.core import sizes as sz
from kroton.core.constraints import ShapeConstraints
from kroton.core.dtypes import NARROW_FLOATS, NATIVE_DTYPES
from kroton.core.frozen import FrozenGraph
from kroton.core.kernel.legalization import OF_REALS
from kroton.core.sizes import Size
from kroton.core.variable import Variable
from kroton.errors import UnsupportedError
from kroton.ops.contraction import Conv
from kroton.ops.elemwise import Scalar
from kroton.ops.lowering import CustomCall, Layout
from kroton.ops.promotion import Cast
from kroton.targets.cuda.cublas import Matrices, Product, blas_for
from kroton.targets.cuda.cudnn import Convolution, dnn_for, order_for
from kroton.targets.cuda.device import Device
from kroton.targets.cuda.launches import gather_launches
from kroton.targets.cuda.printer import function_names


class Bound(Protocol):
    """A plan whose sizes and addresses are known."""

    device: Device

    def size(self, size: Size) -> int: ...

    def address(self, view: View) -> int: ...


@dataclass(eq=False, kw_only=True)
class LibraryStep(Step):
    a: View
    b: View
    out: View
    tf32: bool

    def prepare(self, bound: Bound) -> Callable[[], None]:
        """A call that puts the work on the device's stream."""
        views = (self.a, self.b, self.out)
        shapes = [tuple(map(bound.size, view.sizes)) for view in views]
        addresses = list(map(bound.address, views))
        if any(0 in shape for shape in shapes):
            size = bound.size(sz.product(self.out.sizes)) * self.out.buffer.itemsize
            return functools.partial(bound.device.clear, addresses[-1], size)
        with bound.device:  # Of two handles made at once, one would be lost with its workspace.
            return self._prepare(bound, shapes, addresses)

    def _prepare(
        self, bound: Bound, shapes: Sequence[tuple[int, ...]], addresses: Sequence[int]
    ) -> Callable[[], None]:
        raise NotImplementedError


def _as_matrices(view: View, stack: Sequence[Size]) -> tuple[bool, Size, Size] | None:
    """The fields of `Matrices`, if cuBLAS can read the view, broadcast to `stack`, as it lies."""
    apart: Size | None = None
    inner: Size = 1
    for size, own, stride in reversed(list(zip(stack, view.sizes, view.strides, strict=False))):
        if size != 1:
            stride = 0 if own == 1 else stride
            apart = stride if apart is None else apart
            if stride != apart * inner or not (view.is_dense() or sz.is_nonnegative(stride)):
                return None
            inner = inner * size
    axes = list(zip(view.sizes[-2:], view.strides[-2:], strict=True))
    for transposed, ((lines, leading), (length, step)) in ((False, axes), (True, axes[::-1])):
        leading = length if lines == 1 else leading
        if (step == 1 or length == 1) and sz.is_nonnegative(leading - length):
            return transposed, leading, apart or 0
    return None


@dataclass(eq=False, kw_only=True)
class MatMulStep(LibraryStep):
    def _prepare(
        self, bound: Bound, shapes: Sequence[tuple[int, ...]], addresses: Sequence[int]
    ) -> Callable[[], None]:
        stack, sides = self.out.sizes[:-2], []
        for view in (self.a, self.b):
            transposed, leading, apart = _as_matrices(view, stack)  # type: ignore[misc]
            sides.append(Matrices(transposed, bound.size(leading), bound.size(apart)))
        sizes = (bound.size(sz.product(stack)), *shapes[2][-2:], shapes[0][-1])
        product = Product(self.out.buffer.dtype, *sizes, *sides)  # type: ignore[arg-type]
        return blas_for(bound.device, self.tf32).prepare(product, *addresses)


@dataclass(eq=False, kw_only=True)
class ConvStep(LibraryStep):
    op: Conv
    padding: tuple[Size, ...]

    def _prepare(
        self, bound: Bound, shapes: Sequence[tuple[int, ...]], addresses: Sequence[int]
    ) -> Callable[[], None]:
        op, (a, b, out) = self.op, shapes
        tensors = {"result": (a, b, out), "images": (out, b, a), "filters": (a, out, b)}[op.role]
        extra = (1,) * (len(op.strides) == 1)  # cuDNN has no 1-d convolution.
        images, filters, result = ((*shape[:2], *extra, *shape[2:]) for shape in tensors)
        padding = (*(0 for _ in extra), *map(bound.size, self.padding))
        convolution = Convolution(
            *(op.role, self.out.buffer.dtype, images, filters, result, padding),
            *(extra + op.strides, extra + op.dilations, op.groups),
        )
        return dnn_for(bound.device, self.tf32).prepare(convolution, *addresses)


def _fits_tf32(x: Variable) -> bool:
    """Whether it is a 16-bit float, widened. TF32 has bfloat16's range and float16's digits."""
    while x.owner and x.producer.is_view:
        x = x.operands[0]
    return x.producer == Cast("float32") and x.operands[0].dtype in NARROW_FLOATS


def _aligned(builder: StepBuilder, view: View, order: Order) -> View:
    """Only a buffer's start is sure to lie on the 16 bytes that cuDNN's fast kernels want."""
    if view.offset == 0:
        return view
    copy = builder.allocate(view.buffer.dtype, view.sizes, Reason.LAYOUT, order=order)
    builder.copy(view, copy)
    return copy


@dataclass
class CudaTarget:
    tf32: bool
    mixed_precision: bool
    threads: int = 1  # Work is shared out after planning, in `parts.py`.
    dtypes = NATIVE_DTYPES.union(NARROW_FLOATS)
    can_undo = False
    has_vectors: bool = False
    sums_in_runs: bool = False

    def layouts(self, x: Variable) -> tuple[Order, dict[int, Layout]]:
        if not isinstance(x.producer, Conv):
            return tuple(range(x.ndim)), dict.fromkeys((0, 1), Layout())
        order = order_for(x.dtype, x.ndim)
        return order, dict.fromkeys((0, 1), Layout(order))

    def contract(self, builder: StepBuilder, x: Variable, a: View, b: View, out: View) -> None:
        if isinstance(x.producer, Conv):
            self._convolve(builder, x, x.producer, a, b, out)
            return
        stack, views = out.sizes[:-2], []
        for operand, view in zip(x.operands, (a, b), strict=True):
            if not _as_matrices(view, stack):
                view = builder.arranged(operand, view, tuple(range(x.ndim)))
            if not _as_matrices(view, stack):  # It broadcasts along only some of the stack's axes.
                source, sizes = view, (*stack, *view.sizes[-2:])
                view = builder.allocate(x.dtype, sizes, Reason.LAYOUT, operand)
                builder.copy(source, view)
            views.append(view)
        builder.add(
            MatMulStep(**self._fields(x, views[0], views[1], out, a.sizes[-1]), label="matmul")
        )

    def has_code(self, function: Scalar, operands: Sequence[Variable]) -> bool:
        return function.name in function_names() or function.name in OF_REALS

    def routine(self, op: CustomCall) -> None:
        """It has none. `routines.py` lists the host steps that CuPy runs on the device."""

    def finish(self, graph: FrozenGraph, plan: Plan, estimate: Estimate) -> None:
        gather_launches(graph, plan, estimate)

    def can_overlap(self, step: Step) -> bool:
        return False

    def _may_use_tf32(self, x: Variable) -> bool:
        """Tensor cores are used where they lose nothing, or no more than a setting allows."""
        may_round = self.tf32 or (self.mixed_precision and not isinstance(x.producer, Conv))
        return may_round or all(map(_fits_tf32, x.operands[:2]))

    def _fields(self, x: Variable, a: View, b: View, out: View, depth: Size) -> dict[str, Any]:
        work, tf32 = 2 * sz.product(out.sizes) * depth, self._may_use_tf32(x)
        return {
            **{"a": a, "b": b, "out": out, "reads": [a.buffer, b.buffer], "writes": [out.buffer]},
            **{"splits": {UNSPLIT: Split({})}, "work": work, "flops": work, "tf32": tf32},
        }

    def _convolve(
        self, builder: StepBuilder, x: Variable, op: Conv, a: View, b: View, out: View
    ) -> None:
        if len(op.strides) > 3:
            raise UnsupportedError(
                f"cuDNN convolves over at most 3 axes, not {len(op.strides)}; "
                "make this function under config.change(device='cpu')"
            )
        g = op.geometry(ShapeConstraints(), a.sizes, b.sizes, op.arguments(x.operands)[2:])
        padding, target, inside, order = g.before, out, None, order_for(x.dtype, x.ndim)
        if g.before != g.after:  # cuDNN pads both ends alike.
            lengths = map(sum, zip(g.before, g.image, g.after, strict=True))
            sizes = (g.batch, g.channels, *lengths)
            padded = builder.allocate(x.dtype, sizes, Reason.LAYOUT, order=order)
            offset = sum(n * step for n, step in zip(g.before, padded.strides[2:], strict=True))
            inside = padded._replace(sizes=(g.batch, g.channels, *g.image), offset=offset)
            padding = (0,) * len(padding)
            if op.role == "images":
                target = padded
            else:
                builder.clear(padded)
                builder.copy(a, inside)
                a = padded
        a, b = (_aligned(builder, view, order) for view in (a, b))
        fields = self._fields(x, a, b, target, g.channels * sz.product(g.kernel))
        label = CONV_LABELS[op.role]
        builder.add(ConvStep(**fields, label=label, op=op, padding=padding))
        if inside and target is not out:
            builder.copy(inside, out)
