"""Users' scalar operations. A scalar is a tensor with no axes, and its operations take any rank."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import kroton.tensor as kt
from kroton.errors import GraphTypeError
from kroton.graph.op import Op
from kroton.graph.types import DTYPES, TensorType
from kroton.graph.variable import Apply, type_for
from kroton.ops import functions

from .._door import door, elementwise
from ..compile.ops import ViewOp, view_op


def get_scalar_type(dtype: Any) -> TensorType:
    return TensorType(dtype, ())


def upcast(dtype: Any, *dtypes: Any) -> str:
    return np.result_type(dtype, *dtypes).name


def upcast_out(*types: TensorType) -> list[TensorType]:
    return [get_scalar_type(upcast(*(kind.dtype for kind in types)))]


def same_out(type: TensorType) -> list[TensorType]:
    return [type]


def upgrade_to_float(*types: TensorType) -> list[TensorType]:
    return upcast_out(*types, get_scalar_type("float32"))


def _real(*types: TensorType) -> tuple[TensorType, ...]:
    if any("complex" in kind.dtype for kind in types):
        raise GraphTypeError("this scalar operation does not take complex numbers")
    return types


def upgrade_to_float_no_complex(*types: TensorType) -> list[TensorType]:
    return upgrade_to_float(*_real(*types))


def same_out_nocomplex(type: TensorType) -> list[TensorType]:
    return same_out(*_real(type))


class ScalarOp(Op):
    """Define `impl` for one element and, to differentiate through it, `grad`."""

    nin = -1
    impl: Callable[..., Any]

    def __init__(self, output_types_preference: Any = None, name: str | None = None) -> None:
        self.name = name
        if output_types_preference is not None:
            self.output_types_preference = output_types_preference

    def output_types(self, types: list[TensorType]) -> list[TensorType]:
        return list(self.output_types_preference(*types))

    @door
    def make_node(self, *inputs: Any) -> Apply:
        if self.nin not in (-1, len(inputs)):
            raise GraphTypeError(f"{self} takes {self.nin} operands, not {len(inputs)}")
        operands = kt.broadcast_arrays(*inputs)
        kinds = self.output_types([get_scalar_type(x.dtype) for x in operands])
        return Apply(self, operands, [type_for(kind.dtype, operands[0].sizes)() for kind in kinds])

    def infer_shape(self, node: Apply, shapes: list[Any]) -> list[Any]:
        return [shapes[0]] * len(node.outputs)

    def perform(self, node: Apply, inputs: list[Any], output_storage: list[list[Any]]) -> None:
        results = np.vectorize(self.impl, [x.dtype for x in node.outputs])(*inputs)
        several = results if len(node.outputs) > 1 else [results]
        for cell, result in zip(output_storage, several, strict=True):
            cell[0] = result

    def __str__(self) -> str:
        return getattr(self, "name", None) or super().__str__()


class UnaryScalarOp(ScalarOp):
    nin = 1


class BinaryScalarOp(ScalarOp):
    nin = 2


Identity, identity = ViewOp, view_op
sgn = elementwise(functions.sign)
all_types = [get_scalar_type(dtype) for dtype in DTYPES]
globals().update(zip(DTYPES, all_types, strict=True))
