"""Where Theano defined most of `theano.tensor`."""

from __future__ import annotations

from typing import Any

import numpy as np

from kroton.errors import GraphTypeError, ShapeError

from .. import scalar as scal
from ..gradient import DisconnectedType, grad_not_implemented, grad_undefined
from .creation import (
    AllocEmpty,
    EmptyConstantError,
    NotScalarConstantError,
    alloc,
    arange,
    as_tensor_variable,
    constant,
    extract_constant,
    eye,
    get_scalar_constant_value,
    get_vector_length,
    identity_like,
    mgrid,
    ogrid,
    ones,
    ones_like,
    tensor_copy,
    transfer,
    tri,
    zeros,
    zeros_like,
)
from .elemwise import (
    PRIMITIVES,
    DimShuffle,
    Elemwise,
    allclose,
    cast,
    ceil_intdiv,
    chi2sf,
    clip,
    complex_from_polar,
    deg2rad,
    div_proxy,
    divmod,
    fill,
    gammal,
    gammau,
    i0,
    i1,
    iround,
    isclose,
    j0,
    j1,
    largest,
    rad2deg,
    round,
    second,
    smallest,
    tri_gamma,
)
from .operations import (
    Alloc,
    ARange,
    Argmax,
    CAReduce,
    Choose,
    Dot,
    Eye,
    Flatten,
    Join,
    MaxAndArgmax,
    Mean,
    Nonzero,
    PermuteRowElements,
    Reshape,
    ScalarFromTensor,
    Shape,
    SpecifyShape,
    Split,
    Sum,
    TensorFromScalar,
    Tile,
    Tri,
)
from .reductions import (
    all,
    any,
    argmax,
    argmin,
    batched_dot,
    batched_tensordot,
    cov,
    dot,
    max,
    max_and_argmax,
    mean,
    min,
    outer,
    prod,
    ptp,
    std,
    sum,
    tensordot,
    var,
)
from .shapes import (
    AllocDiag,
    ExtractDiag,
    Rebroadcast,
    addbroadcast,
    choose,
    concatenate,
    diag,
    diagonal,
    flatnonzero,
    flatten,
    horizontal_stack,
    inverse_permutation,
    is_flat,
    join,
    makeKeepDims,
    nonzero,
    nonzero_values,
    patternbroadcast,
    permute_row_elements,
    reshape,
    roll,
    shape,
    shape_padaxis,
    shape_padleft,
    shape_padright,
    specify_shape,
    split,
    stack,
    stacklists,
    swapaxes,
    tile,
    transpose,
    tril,
    triu,
    unbroadcast,
    vertical_stack,
)
from .type import (
    CONSTRUCTORS,
    TensorType,
    all_dtypes,
    complex_dtypes,
    continuous_dtypes,
    discrete_dtypes,
    float_dtypes,
    int_dtypes,
    integer_dtypes,
    tensor,
    uint_dtypes,
)
from .type_other import NoneConst
from .var import TensorConstant, TensorVariable

globals().update(CONSTRUCTORS | PRIMITIVES)
globals().update({f"_convert_to_{kind.dtype}": scal.Cast(kind) for kind in scal.all_types})

as_tensor = as_tensor_variable
isnan_, isinf_, _dot = PRIMITIVES["isnan"], PRIMITIVES["isinf"], Dot()
Tensor = TensorType
AsTensorError = GraphTypeError
tensor_from_scalar = scalar_from_tensor = as_tensor_variable  # A scalar is a tensor with no axes.
float32_atol = float32_rtol = float64_rtol = 1e-5
float64_atol = 1e-8

for _family, _prefixes in {"int": "bwil", "float": "fd", "complex": "cz"}.items():
    for _kind in ("scalar", "vector", "matrix"):
        globals()[f"{_family}_{_kind}_types"] = tuple(CONSTRUCTORS[p + _kind] for p in _prefixes)
    globals()[f"{_family}_types"] = globals()[f"{_family}_scalar_types"]


def _allclose(a: Any, b: Any, rtol: float | None = None, atol: float | None = None) -> bool:
    a, b = np.asarray(a), np.asarray(b)
    narrow = {a.dtype.name, b.dtype.name} & {"float32", "complex64"}
    atol = (float32_atol if narrow else float64_atol) if atol is None else atol
    return np.allclose(
        a, b, (float32_rtol if narrow else float64_rtol) if rtol is None else rtol, atol
    )
