"""The machinery behind `Op`, for libraries of operations: derivatives, thunks and C code."""

from kroton.extend.c_build import toolchain
from kroton.extend.c_types import CNumber, c_form, c_name
from kroton.extend.from_function import FromFunctionOp
from kroton.extend.host_op import HostOp
from kroton.extend.overrides import Redefined, gradients, listed, tangents
from kroton.extend.primitive_as_op import DERIVATIVES, PrimitiveAsOp, provide_attributes
from kroton.extend.thunks import as_thunk

__all__ = [
    "DERIVATIVES",
    "CNumber",
    "FromFunctionOp",
    "HostOp",
    "PrimitiveAsOp",
    "Redefined",
    "as_thunk",
    "c_form",
    "c_name",
    "gradients",
    "listed",
    "provide_attributes",
    "tangents",
    "toolchain",
]
