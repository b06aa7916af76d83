"""Where Theano defined most of `theano.tensor`."""

from __future__ import annotations

from typing import Any

import numpy as np

from .creation import (
    AllocEmpty,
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
    clip,
    deg2rad,
    fill,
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
from .reductions import (
    all,
    any,
    argmax,
    argmin,
    batched_dot,
    batched_tensordot,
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
    concatenate,
    diag,
    diagonal,
    flatnonzero,
    flatten,
    horizontal_stack,
    join,
    nonzero,
    nonzero_values,
    patternbroadcast,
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
from .var import TensorConstant, TensorVariable

globals().update(CONSTRUCTORS | PRIMITIVES)
as_tensor = as_tensor_variable
Tensor = TensorType


def _allclose(a: Any, b: Any, rtol: float | None = None, atol: float | None = None) -> bool:
    a, b = np.asarray(a), np.asarray(b)
    narrow = {a.dtype.name, b.dtype.name} & {"float32", "complex64"}
    atol = (1e-5 if narrow else 1e-8) if atol is None else atol
    return np.allclose(a, b, 1e-5 if rtol is None else rtol, atol)
