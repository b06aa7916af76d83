"""Scalar types, and the rules by which a scalar operation chooses those of its results."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from kroton import Apply, Op, TensorType, Variable
from kroton import constant as _constant
from kroton.errors import GraphTypeError
from kroton.extend import types as _types
from kroton.extend.protocol import CNumber
from kroton.extend.types import as_tensor

from .._dialect import THEANO, NumpyAutocaster, autocast_float, autocast_float_as, autocast_int
from .._door import door, dtype_or
from ..gof import graph
from ..gof.type import Type

ScalarVariable, ScalarConstant = graph.Variable, graph.Constant


@door
def constant(x: Any, name: str | None = None, dtype: Any = None) -> Variable:
    return _constant(x, dtype, name)


class ComplexError(NotImplementedError):
    """Users' scalar operations raise it for complex operands."""


class Scalar(Type, TensorType, CNumber):
    """A tensor type with no axes. As a parameter of an operation it is a plain number in C."""

    def __init__(self, dtype: Any) -> None:
        super().__init__(dtype_or(dtype), ())

    def __str__(self) -> str:
        return self.dtype


get_scalar_type = Scalar


class _Family(list[Scalar]):
    """Holds every tensor type of its dtypes, since a scalar operation's `grad` gets tensors."""

    def __contains__(self, kind: object) -> Any:
        return getattr(kind, "dtype", None) in [member.dtype for member in self]

    def __add__(self, other: Any) -> Any:
        return _Family([*self, *other])


int_types, uint_types, float_types, complex_types, discrete_types, all_types = (
    _Family(map(Scalar, dtypes))
    for dtypes in (
        _types.SIGNED,
        _types.UNSIGNED,
        _types.FLOATS,
        _types.COMPLEXES,
        _types.DISCRETE,
        _types.DTYPES,
    )
)
integer_types, continuous_types = int_types + uint_types, float_types + complex_types


class _AsScalar(Op):
    """The identity, after which C code gets a number in place of an array."""

    __props__ = ()

    def make_node(self, x: Variable) -> Apply:
        return Apply(self, [x], [Scalar(x.dtype)()])

    def perform(self, node: Apply, inputs: list[Any], output_storage: list[list[Any]]) -> None:
        output_storage[0][0] = inputs[0]

    def grad(self, inputs: list[Variable], output_grads: list[Variable]) -> list[Variable]:
        return output_grads

    def do_constant_folding(self, node: Apply) -> Any:
        return False

    def c_form(self, kind: TensorType) -> CNumber:
        return CNumber(kind.dtype)


@door
def as_scalar(x: Any, name: str | None = None) -> Variable:
    x = as_tensor(x)
    if x.ndim:
        raise GraphTypeError(f"{x!r} is not a scalar")
    result = _AsScalar()(x)
    result.name = name
    return result


def _several(dtype: str) -> Callable[..., Any]:
    def several(*names: str) -> Any:
        made = [Scalar(dtype)(name) for name in (names[0] if len(names) == 1 else names)]
        return made[0] if len(made) == 1 else made

    return several


ints, floats, complexs = _several("int64"), _several("float64"), _several("complex128")


def upcast(dtype: Any, *dtypes: Any) -> str:
    return THEANO.common_dtype([np.dtype(x).name for x in (dtype, *dtypes)])


def upcast_out(*types: TensorType) -> list[TensorType]:
    return [Scalar(upcast(*(kind.dtype for kind in types)))]


def same_out(type: TensorType) -> list[TensorType]:
    return [type]


def upgrade_to_float(*types: TensorType) -> list[TensorType]:
    return upcast_out(*types, Scalar("float32"))


def upgrade_to_float64(*types: TensorType) -> list[TensorType]:
    return upcast_out(*types, Scalar("float64"))


def int_out(*types: TensorType) -> list[TensorType]:
    return [Scalar("int64")]


def float_out(*types: TensorType) -> list[TensorType]:
    return [Scalar("float64")]


def real_out(type: TensorType) -> list[TensorType]:
    return [Scalar(np.zeros((), type.dtype).real.dtype)]


def _only(allowed: list[Scalar], types: tuple[TensorType, ...]) -> tuple[TensorType, ...]:
    for kind in types:
        if kind not in allowed:
            raise GraphTypeError(f"this scalar operation does not take {kind.dtype}")
    return types


_REAL = discrete_types + float_types


def upgrade_to_float_no_complex(*types: TensorType) -> list[TensorType]:
    return upgrade_to_float(*_only(_REAL, types))


def upcast_out_no_complex(*types: TensorType) -> list[TensorType]:
    return upcast_out(*_only(_REAL, types))


def same_out_nocomplex(type: TensorType) -> list[TensorType]:
    return same_out(*_only(_REAL, (type,)))


def same_out_float_only(type: TensorType) -> list[TensorType]:
    return same_out(*_only(float_types, (type,)))


class specific_out:
    def __init__(self, *spec: TensorType) -> None:
        self.spec = spec

    def __call__(self, *types: TensorType) -> list[TensorType]:
        return list(self.spec)


class transfer_type(specific_out):
    """Each result has the type of the operand at its position, a given dtype, or the common one."""

    def __call__(self, *types: TensorType) -> list[TensorType]:
        choices: dict[Any, TensorType] = {None: upcast_out(*types)[0], **dict(enumerate(types))}
        return [Scalar(item) if isinstance(item, str) else choices[item] for item in self.spec]


globals().update({kind.dtype: kind for kind in all_types})
