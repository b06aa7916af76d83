"""Casts, and the rules that choose a common dtype in each dialect."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kroton.core.constraints import ShapeConstraints
from kroton.core.dialect import current_dialect
from kroton.core.dtypes import COMPLEXES, DISCRETE, INTEGERS, TABLE, complex_dtype, dtype_name
from kroton.core.kernel.expr import Expr, convert
from kroton.core.op import Inferred, as_tensor, fully_connected, size_of
from kroton.core.sizes import UNKNOWN, Size
from kroton.core.types import TensorType
from kroton.core.variable import Constant, Variable, constant
from kroton.errors import GraphTypeError
from kroton.ops.batching import (
    always,
    over_leading_axes,
)
from kroton.ops.lowering import At, Map, Reader

_NUMBERS = (bool, int, float, complex)


@dataclass(frozen=True)
class Cast(Map):
    dtype: str
    weak: bool = field(default=False, compare=False, kw_only=True)
    batch = over_leading_axes
    batches_steps = always
    connection_pattern = fully_connected
    is_elementwise = True
    converts = True

    @property
    def cost(self) -> int:
        return 1

    def infer(self, need: ShapeConstraints, x: Variable) -> Inferred:
        return self.dtype, x.sizes

    def reference(self, x: np.ndarray) -> np.ndarray:
        with warnings.catch_warnings(action="ignore", category=np.exceptions.ComplexWarning):
            return x.astype(self.dtype)

    def vjp(self, g: Variable, out: Variable, x: Variable) -> list[Variable]:
        return [g if x.dtype in DISCRETE else cast(g, x.dtype)]

    def jvp(self, tangents: list[Any], out: Variable, x: Variable) -> Variable:
        return tangents[0]  # Forward mode gives every tangent the dtype of its value.

    def size_value(self, x: Variable) -> Size:
        return size_of(x) if self.dtype == "int64" and x.dtype in INTEGERS else UNKNOWN

    def is_weak(self, inputs: Sequence[Variable]) -> bool:
        return self.weak

    def element(self, k: Reader, at: At, out: Variable, x: Variable) -> Expr:
        return convert(k.read(x, at), self.dtype)


def cast(x: Any, dtype: Any) -> Variable:
    dtype = dtype_name(dtype)
    if type(x) in _NUMBERS:
        return constant(x, dtype)
    x = as_tensor(x)
    if x.dtype == dtype and not x.weak:
        return x
    return Cast(dtype)(exact(x))


def exact(x: Variable) -> Variable:
    """A weak float is computed in float64 and shown as float32; this is the float64.

    Arithmetic may read it in place of `x`, so a derivative for `x` is taken for it.
    """
    return x.operands[0] if x.weak and isinstance(x.producer, Cast) else x


def _is_weak(x: Any) -> bool:
    return type(x) in _NUMBERS or x.weak


def all_weak(operands: Sequence[Any]) -> bool:
    """Whether the operands are only Python numbers and sizes, under the native rules."""
    return current_dialect().weak_numbers and all(
        type(x) in _NUMBERS or getattr(x, "weak", False) for x in operands
    )


def _native_dtype(operands: Sequence[Any]) -> str:
    strong = {x.dtype for x in operands if not _is_weak(x)}
    weak = {np.dtype(type(x) if type(x) in _NUMBERS else x.dtype) for x in operands if _is_weak(x)}
    if not strong:
        return np.result_type(*weak).name
    dtype = strong.pop() if len(strong) == 1 else np.result_type(*strong).name
    kinds = {kind.kind for kind in weak}
    if "c" in kinds:
        return complex_dtype("float32" if dtype in DISCRETE else dtype)
    if dtype not in DISCRETE:
        return dtype
    if "f" in kinds:
        return "float32"
    symbolic = [x.dtype for x in operands if isinstance(x, Variable) and x.weak]
    return np.result_type(dtype, *symbolic, *([0] if "i" in kinds else [])).name


def _fits(x: Any, dtype: str) -> bool:
    if type(x) is not int or dtype not in INTEGERS:
        return True
    return np.iinfo(dtype).min <= x <= np.iinfo(dtype).max


def _converted(x: Any, dtype: str) -> Variable:
    if type(x) in _NUMBERS:
        if not _fits(x, dtype):
            raise GraphTypeError(
                f"{x} does not fit {dtype}; cast the other operand to a wider type"
            )
        return constant(float(x) if type(x) is int and dtype not in DISCRETE else x, dtype)
    if x.dtype == dtype:
        return x
    if isinstance(x, Constant) and x.is_literal and x.data.size == 1:
        return constant(x.data, dtype)
    x = exact(x)
    return x if x.dtype == dtype else Cast(dtype)(x)


def _with_weak_numpy_scalars(operands: Sequence[Any]) -> Sequence[Any]:
    """Beside a float tensor, `np.sqrt(512)` is a number like any other."""
    tensors = [x for x in operands if isinstance(x, Variable) and isinstance(x.type, TensorType)]
    if not any(x.dtype not in DISCRETE and not x.weak for x in tensors):
        return operands
    return [x.item() if isinstance(x, np.number) and x.dtype.name in TABLE else x for x in operands]


def promote(operands: Sequence[Any], domain: str = "any") -> list[Variable]:
    """The operands as tensors of one dtype.

    For the domains `float` and `quotient` that is never an integer, for `number` never bool, and
    for `comparison` it holds every Python integer among them.
    """
    dialect = current_dialect()
    if dialect.weak_numbers and any(isinstance(x, np.number) for x in operands):
        operands = _with_weak_numpy_scalars(operands)
    operands = [
        x if dialect.weak_numbers and type(x) in _NUMBERS else as_tensor(x) for x in operands
    ]
    if dialect.weak_numbers:
        dtype = _native_dtype(operands)
    else:
        dtypes = {x.dtype for x in operands}
        dtype = dtypes.pop() if len(dtypes) == 1 else dialect.common_dtype(dtypes)
    if dtype in DISCRETE:
        if domain in ("float", "quotient") and all_weak(operands):
            dtype = "float64"
        elif domain in ("float", "quotient"):
            dtype = dialect.float_for(dtype) if domain == "float" else dialect.default_float
        elif domain == "number" and dtype == "bool":
            dtype = "int8"
        elif domain == "comparison" and not all(_fits(x, dtype) for x in operands):
            dtype = "float64" if TABLE[dtype].bits == 64 else "int64"
    return [_converted(x, dtype) for x in operands]


def weakened(x: Variable) -> Variable:
    """Mark the fresh result of arithmetic on sizes and Python numbers."""
    if x.dtype in DISCRETE or x.dtype in COMPLEXES:
        x.weak = x.dtype != "bool"
        return x
    return Cast("float32", weak=True)(x)
