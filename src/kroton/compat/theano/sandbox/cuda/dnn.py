"""cuDNN's operations. The choices of algorithm and precision are accepted, and not needed."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import kroton as kt
from kroton import Apply, Op, Variable
from kroton.errors import GraphTypeError, UnsupportedError
from kroton.extend.dialects import NATIVE, in_dialect
from kroton.extend.shapes import as_shape, extents
from kroton.extend.types import as_tensor

from ..._door import door
from ...gof.type import Type
from ...tensor.nnet import abstract_conv, bn
from ...tensor.nnet._composed import Composed
from ...tensor.signal.pool import Pool, pool_gradient
from .. import _device

_CUDNN_VERSION = 7005


def dnn_available(context_name: Any = None) -> bool:
    return _device.reported()


dnn_available.msg = "no GPU was asked for; set device=gpu in THEANO_FLAGS"  # type: ignore[attr-defined]


def version() -> tuple[int, int]:
    """The header's and the library's version, of a cuDNN that had all these operations."""
    if not dnn_available():
        raise UnsupportedError(f"cuDNN has no version: {dnn_available.msg}")  # type: ignore[attr-defined]
    return _CUDNN_VERSION, _CUDNN_VERSION


@dataclass(frozen=True)
class _DescriptorType(Type):
    """The options are in the type, so that they are known wherever the variable is passed."""

    options: Any


class _Descriptor(Op):
    def make_node(self, *shapes: Any) -> Apply:
        return Apply(self, [], [_DescriptorType(self)()])

    def perform(self, node: Apply, inputs: list[Any], output_storage: list[list[Any]]) -> None:
        output_storage[0][0] = self


def _described(value: Any) -> Any:
    """The operation that made a descriptor, and None for any other value."""
    kind = getattr(value, "type", None)
    return kind.options if isinstance(kind, _DescriptorType) else None


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list | tuple) else value


class GpuDnnConvDesc(_Descriptor):
    __props__ = ("border_mode", "subsample", "conv_mode", "dilation", "num_groups")

    def __init__(
        self,
        border_mode: Any,
        subsample: Any = (1, 1),
        conv_mode: str = "conv",
        precision: Any = "float32",
        dilation: Any = (1, 1),
        num_groups: int = 1,
    ) -> None:
        if conv_mode not in ("conv", "cross"):
            raise ValueError(f'conv_mode is "conv" or "cross", not {conv_mode!r}')
        self.border_mode = _frozen(abstract_conv.checked_border(border_mode))
        self.subsample, self.dilation = tuple(subsample), tuple(dilation)
        self.conv_mode, self.precision, self.num_groups = conv_mode, precision, num_groups

    def configure(self, kind: Any, rank: int) -> Any:
        steps = (None if set(s) == {1} else s for s in (self.subsample, self.dilation))
        subsample, dilation = steps
        options = (self.border_mode, subsample, self.conv_mode == "conv", dilation)
        return kind(rank, None, None, *options, self.num_groups)


class _DnnConv(Composed):
    """Takes `(a, b, output, desc, alpha, beta)`, and gives `alpha * result + beta * output`.

    Until Theano 0.7 it took `(a, b, desc)`, and a gradient then took the sizes of its result.
    """

    role: Any

    def __init__(self, *hints: Any, **named_hints: Any) -> None:
        pass

    def build(
        self,
        a: Any,
        b: Any,
        output: Any,
        desc: Any = None,
        alpha: Any = None,
        beta: Any = None,
    ) -> Variable:
        if _described(output):
            return self._convolve(a, b, output, [n for n in (desc, alpha, beta) if n is not None])
        output = as_tensor(output)
        result = self._convolve(a, b, desc, extents(output)[2:])
        result = kt.specify_shape(result, extents(output))
        if alpha is not None:
            result = kt.astype(alpha, result.dtype) * result
        if beta is not None:  # With a beta of zero the output may hold anything, even NaN.
            beta = kt.astype(beta, result.dtype)
            result = result + kt.where(kt.equal(beta, 0), 0, beta * output)
        return result

    def _convolve(self, a: Any, b: Any, desc: Any, sizes: list[Any]) -> Variable:
        if not isinstance(options := _described(desc), GpuDnnConvDesc):
            raise GraphTypeError(f"{self} needs the result of a GpuDnnConvDesc, not {desc!r}")
        op = options.configure(self.role, as_tensor(a).ndim - 2)
        return op(a, b) if self.role is abstract_conv.AbstractConv else op(a, b, sizes)


class GpuDnnConv(_DnnConv):
    role = abstract_conv.AbstractConv

    @staticmethod
    def get_out_shape(
        ishape: Any, kshape: Any, border_mode: Any, subsample: Any, dilation: Any = None
    ) -> tuple[Any, ...]:
        return abstract_conv.get_conv_output_shape(ishape, kshape, border_mode, subsample, dilation)


class GpuDnnConvGradW(_DnnConv):
    role = abstract_conv.AbstractConv_gradWeights


class GpuDnnConvGradI(_DnnConv):
    role = abstract_conv.AbstractConv_gradInputs


GpuDnn3dConvDesc = GpuDnnConv3dDesc = GpuDnnConvDesc
GpuDnn3dConv = GpuDnnConv3d = GpuDnnConv
GpuDnn3dConvGradW = GpuDnnConv3dGradW = GpuDnnConvGradW
GpuDnn3dConvGradI = GpuDnnConv3dGradI = GpuDnnConvGradI


def dnn_conv(
    img: Any,
    kerns: Any,
    border_mode: Any = "valid",
    subsample: Any = (1, 1),
    conv_mode: str = "conv",
    direction_hint: Any = None,
    workmem: Any = None,
    algo: Any = None,
    precision: Any = None,
    dilation: Any = (1, 1),
    num_groups: int = 1,
) -> Variable:
    desc = GpuDnnConvDesc(border_mode, subsample, conv_mode, precision, dilation, num_groups)
    return GpuDnnConv()(img, kerns, desc())


def _gradient(op: _DnnConv, a: Any, b: Any, shape: Any, *options: Any, **named: Any) -> Variable:
    named.pop("algo", None)
    if not options:
        named.setdefault("border_mode", "valid")
    sizes = as_shape(shape, as_tensor(a).ndim)[2:]
    return op(a, b, GpuDnnConvDesc(*options, **named)(), *sizes)


@door
def dnn_gradweight(img: Any, topgrad: Any, kerns_shp: Any, *options: Any, **named: Any) -> Variable:
    """The options are those of `GpuDnnConvDesc`."""
    return _gradient(GpuDnnConvGradW(), img, topgrad, kerns_shp, *options, **named)


@door
def dnn_gradinput(kerns: Any, topgrad: Any, img_shp: Any, *options: Any, **named: Any) -> Variable:
    """The options are those of `GpuDnnConvDesc`."""
    return _gradient(GpuDnnConvGradI(), kerns, topgrad, img_shp, *options, **named)


dnn_conv3d, dnn_gradweight3d, dnn_gradinput3d = dnn_conv, dnn_gradweight, dnn_gradinput


class GpuDnnPoolDesc(_Descriptor):
    __props__ = ("ws", "stride", "mode", "pad")

    def __init__(
        self, ws: Any = (1, 1), stride: Any = None, mode: str = "max", pad: Any = None
    ) -> None:
        self.ws, self.stride, self.mode, self.pad = map(_frozen, (ws, stride, mode, pad))


class _DnnPool(Composed):
    """The window, stride and padding follow the tensors, or a descriptor does in their place."""

    def __init__(self, mode: str = "max") -> None:
        self.mode = mode

    def _pooling(self, img: Any, ws: Any, stride: Any = None, pad: Any = None) -> tuple[Any, ...]:
        mode = self.mode
        if desc := _described(ws):
            ws, stride, mode, pad = desc.ws, desc.stride, desc.mode, desc.pad
        mode = {"average": "average_inc_pad", "max_deterministic": "max"}.get(mode, mode)
        rank = as_tensor(img).ndim - 2 if isinstance(ws, Variable) else len(ws)
        # cuDNN gives the gradient to one of several tied maxima, as the engine's own rules do.
        pool = in_dialect(NATIVE)(Pool(True, mode, rank).pool)
        return pool, ws, (1,) * rank if stride is None else stride, pad


class GpuDnnPool(_DnnPool):
    def build(self, img: Any, *sizes: Any) -> Variable:
        pool, *window = self._pooling(img, *sizes)
        return pool(as_tensor(img), *window)


class GpuDnnPoolGrad(_DnnPool):
    def build(self, inp: Any, out: Any, out_grad: Any, *sizes: Any) -> Variable:
        pool, *window = self._pooling(inp, *sizes)
        return pool_gradient(pool, inp, out, out_grad, *window)


def dnn_pool(img: Any, ws: Any, stride: Any = None, mode: str = "max", pad: Any = None) -> Variable:
    """Unlike `pool_2d`, the default stride is 1."""
    return GpuDnnPool(mode)(img, ws, stride, pad)


class GpuDnnSoftmax(Composed):
    """Over axis 1 in the mode "channel", and over all axes but the first in "instance"."""

    def __init__(
        self, tensor_format: str = "bc01", algo: str = "accurate", mode: str = "channel"
    ) -> None:
        if (
            tensor_format not in ("bc01", "b01c")
            or algo not in ("fast", "accurate", "log")
            or mode not in ("channel", "instance")
        ):
            raise ValueError(f"cuDNN has no softmax for {tensor_format!r}, {algo!r} and {mode!r}")
        self.tensor_format, self.algo, self.mode = tensor_format, algo, mode

    def build(self, x: Any) -> Variable:
        channels = 1 if self.tensor_format == "bc01" else -1
        axes = channels if self.mode == "channel" else range(1, as_tensor(x).ndim)
        return (kt.log_softmax if self.algo == "log" else kt.softmax)(x, axes)


def dnn_batch_normalization_train(
    inputs: Any, gamma: Any, beta: Any, mode: str = "per-activation", *options: Any, **named: Any
) -> tuple[Variable, ...]:
    return bn.batch_normalization_train(inputs, gamma, beta, mode, *options, **named)


def dnn_batch_normalization_test(
    inputs: Any,
    gamma: Any,
    beta: Any,
    mean: Any,
    var: Any,
    mode: str = "per-activation",
    epsilon: Any = 1e-4,
) -> Variable:
    return bn.batch_normalization_test(inputs, gamma, beta, mean, var, mode, epsilon)
