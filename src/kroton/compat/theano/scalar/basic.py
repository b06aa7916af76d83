"""Users' scalar operations. A scalar is a tensor with no axes, and its operations take any rank."""

from __future__ import annotations

from abc import ABCMeta
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import kroton as kt
from kroton import Apply, Op, Variable
from kroton.errors import GraphTypeError, UnsupportedError
from kroton.extend import primitives
from kroton.extend.graph import toposort
from kroton.extend.primitives import Elemwise
from kroton.extend.primitives import Identity as _Identity
from kroton.extend.protocol import c_name, provide_attributes
from kroton.extend.types import as_tensor, type_for

from .._door import door, elementwise
from ..compile.ops import ViewOp, view_op
from .types import *
from .types import Scalar, all_types, get_scalar_type


def _elementwise_loop(
    node: Apply, element: str, inputs: Sequence[str], outputs: Sequence[str], fail: str
) -> str:
    """Runs `element` over arrays of one shape. In it, `<name>_i` is one element of `<name>`."""
    lines = []
    for name in inputs:
        lines.append(f"Py_SETREF({name}, PyArray_GETCONTIGUOUS({name})); if (!{name}) {fail}")
    shape = f"PyArray_NDIM({inputs[0]}), PyArray_DIMS({inputs[0]})"
    for name, y in zip(outputs, node.outputs, strict=True):
        empty = f"PyArray_EMPTY({shape}, NPY_{y.dtype.upper()}, 0)"
        lines.append(f"{name} = (PyArrayObject*){empty}; if (!{name}) {fail}")
    lines.append(f"for (npy_intp at_ = 0, end_ = PyArray_SIZE({inputs[0]}); at_ < end_; ++at_) {{")
    for name, x in zip([*inputs, *outputs], node.inputs + node.outputs, strict=True):
        kind, reference = f"dtype_{name}_i", "&" if name in outputs else ""
        lines.append(f"typedef {c_name(x.dtype)} {kind};")
        lines.append(f"{kind}{reference} {name}_i = (({kind}*)PyArray_DATA({name}))[at_];")
    return "\n".join([*lines, f"{{ {element}\n}} }}"])


class ScalarOp(Op):
    """Define `impl` or `c_code` for one element and, to differentiate through it, `grad`."""

    nin = -1
    nout = 1

    def __init__(self, output_types_preference: Any = None, name: str | None = None) -> None:
        self.name = name
        if output_types_preference is not None:
            self.output_types_preference = output_types_preference

    @property
    def scalar_op(self) -> ScalarOp:
        return self

    def output_types(self, types: list[Scalar]) -> list[Scalar]:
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

    def impl(self, *inputs: Any) -> Any:
        raise UnsupportedError(f"{self} cannot run: it has no impl method")

    def perform(self, node: Apply, inputs: list[Any], output_storage: list[list[Any]]) -> None:
        # Elements must reach `impl` as NumPy scalars, for which 1 / 0 is not an error.
        with np.errstate(all="ignore"):
            rows = [self.impl(*row) for row in zip(*(x.flat for x in inputs), strict=True)]
        count = len(node.outputs)
        for index, (cell, y) in enumerate(zip(output_storage, node.outputs, strict=True)):
            column = rows if count == 1 else [row[index] for row in rows]
            cell[0] = np.array(column).astype(y.dtype).reshape(inputs[0].shape)

    def _runs_in_python(self) -> bool:
        return self.impl != ScalarOp.impl.__get__(self)

    def _c_body(self, node: Apply, name: str, inputs: Any, outputs: Any, sub: Any) -> str:
        operands, results = ([Scalar(x.dtype)() for x in xs] for xs in (node.inputs, node.outputs))
        one = Apply(self, operands, results)
        elements = ([f"{array}_i" for array in arrays] for arrays in (inputs, outputs))
        element = super()._c_body(one, name, *elements, sub)
        return _elementwise_loop(node, element, inputs, outputs, sub["fail"])

    def __eq__(self, other: Any) -> bool:
        if self.__props__ is not None:
            return super().__eq__(other)
        try:
            return self is other or (type(other) is type(self) and vars(other) == vars(self))
        except ValueError:  # An attribute is an array.
            return False

    def __hash__(self) -> int:
        return hash(type(self))

    def __str__(self) -> str:
        return getattr(self, "name", None) or super().__str__()


class UnaryScalarOp(ScalarOp):
    nin = 1


class BinaryScalarOp(ScalarOp):
    nin = 2


class Composite(ScalarOp):
    """The graph of scalars from `inputs` to `outputs`. Calling it builds the graph afresh."""

    def __init__(self, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> None:
        self.inputs, self.outputs = list(inputs), list(outputs)
        self.nin, self.nout = len(self.inputs), len(self.outputs)

    @door
    def __call__(self, *inputs: Any, return_list: bool = False) -> Any:  # type: ignore[override]
        if len(inputs) != self.nin:
            raise GraphTypeError(f"{self} takes {self.nin} operands, not {len(inputs)}")
        copies = dict(zip(self.inputs, kt.broadcast_arrays(*inputs), strict=True))
        for node in toposort(self.outputs, set(copies)):
            if any(x in copies for x in node.inputs):
                if not isinstance(node.op, Elemwise | ScalarOp | primitives.Cast | _Identity):
                    raise GraphTypeError(f"a Composite cannot hold {node.op}, which is not scalar")
                results = node.op(*(copies.get(x, x) for x in node.inputs))
                listed = results if isinstance(results, list) else [results]
                copies.update(zip(node.outputs, listed, strict=True))
        results = [copies.get(y, y) for y in self.outputs]
        return results if return_list or self.nout > 1 else results[0]


@dataclass(frozen=True, eq=False, repr=False)
class _Retyped(Elemwise):
    """One of the engine's functions, with the user's own rule for the dtype of its result."""

    output_types_preference: Callable[..., Sequence[Scalar]]

    def make_node(self, *operands: Any) -> Apply:
        return self(*operands).owner

    @door
    def __call__(self, *operands: Any) -> Any:  # type: ignore[override]
        tensors = [as_tensor(x) for x in operands]
        (wanted,) = self.output_types_preference(*(get_scalar_type(x.dtype) for x in tensors))
        function = elementwise(Elemwise(self.scalar))
        result = function(*tensors)
        if result.dtype == wanted.dtype:
            return result
        if (result.dtype, wanted.dtype) == ("float32", "float64"):  # It must have all the digits.
            result = function(*(kt.astype(x, wanted.dtype) for x in tensors))
        return kt.astype(result, wanted.dtype)


class _Builtin(ABCMeta):
    """The class of one of the engine's functions. Its subclasses are users' own operations."""

    function: Elemwise

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        if "function" not in vars(cls):
            return super().__call__(*args, **kwargs)
        preference = args[0] if args else kwargs.get("output_types_preference")
        if preference is None:
            return elementwise(cls.function)
        return _Retyped(cls.function.scalar, preference)

    def __instancecheck__(cls, instance: Any) -> bool:
        own = "function" in vars(cls) and cls.function == instance
        return own or super().__instancecheck__(instance)


def renamed(table: str, module: str) -> dict[str, Any]:
    """For each `Class:instance:function`, Theano's two names for a function of the engine."""
    made: dict[str, Any] = {}
    for entry in table.split():
        kind, instance, native = [*entry.split(":"), "", ""][:3]
        name = native or instance or kind.lower()
        function = getattr(kt, name, None) or getattr(primitives, name)
        members = {"function": function, "nin": function.scalar.arity, "__module__": module}
        members["impl"] = staticmethod(function.scalar.reference)
        made[kind] = _Builtin(kind, (ScalarOp,), members)
        made[instance or kind.lower()] = elementwise(function)
    return made


_FUNCTIONS = """Abs:abs_:absolute Add AND:and_:bitwise_and Angle ArcCos ArcCosh ArcSin ArcSinh
    ArcTan ArcTan2 ArcTanh Ceil Conj Cos Cosh EQ::equal Exp Exp2 Expm1 Floor GE::greater_equal
    GT::greater Imag IntDiv:int_div:floor_divide Inv::reciprocal Invert IsInf IsNan LE::less_equal
    Log Log10 Log1p Log2 LT::less Maximum Minimum Mod::remainder Mul::multiply Neg::negative
    NEQ::not_equal OR:or_:bitwise_or Pow::power Real Sgn::sign Sin Sinh Sqr::square Sqrt
    RoundHalfAwayFromZero:round_half_away_from_zero:round_away Sub::subtract Switch::where Tan Tanh
    RoundHalfToEven:round_half_to_even:rint TrueDiv:true_div:divide Trunc XOR::bitwise_xor"""
globals().update(renamed(_FUNCTIONS, __name__))
floor_div = elementwise(kt.floor_divide)
clip, deg2rad, rad2deg = door(kt.clip), door(kt.deg2rad), door(kt.rad2deg)
Identity, identity = ViewOp, view_op


@door
def cast(x: Any, dtype: Any) -> Variable:
    return kt.astype(as_tensor(x), dtype)


@door
def second(model: Any, value: Any) -> Variable:
    return kt.broadcast_arrays(model, value)[1]


@dataclass(frozen=True)
class Cast(ScalarOp):
    """Like the two below, it builds the engine's own operation."""

    o_type: Scalar
    name: str | None = None

    def __call__(self, x: Any) -> Variable:  # type: ignore[override]
        return cast(x, self.o_type.dtype)


class Second(BinaryScalarOp):
    __call__ = staticmethod(second)  # type: ignore[assignment]


class Clip(ScalarOp):
    __call__ = staticmethod(clip)  # type: ignore[assignment]


globals().update({f"convert_to_{kind.dtype}": Cast(kind) for kind in all_types})


def _scalar_op(op: Any) -> Any:
    if type(op) not in (_Identity, ViewOp):
        raise AttributeError(f"{op} has no scalar_op")
    return view_op


provide_attributes(Elemwise, scalar_op=lambda op: op)
provide_attributes(primitives.Cast, scalar_op=lambda op: op)
provide_attributes(_Identity, scalar_op=_scalar_op)
