"""The array functions, under NumPy's names, and the building blocks of networks."""

from kroton.core.variable import constant
from kroton.ops import functions as _functions
from kroton.ops import special as _special
from kroton.ops.functions import *  # noqa: F403
from kroton.ops.functions import (
    absolute,
    arccos,
    arccosh,
    arcsin,
    arcsinh,
    arctan,
    arctan2,
    arctanh,
    invert,
    left_shift,
    power,
    remainder,
    right_shift,
)
from kroton.ops.special import *  # noqa: F403
from kroton.tensor import methods as methods
from kroton.tensor.activations import (
    elu,
    gelu,
    glu,
    hard_sigmoid,
    hard_swish,
    leaky_relu,
    log_sigmoid,
    log_softmax,
    mish,
    relu,
    selu,
    silu,
    softmax,
    softsign,
)
from kroton.tensor.competition import local_response_norm, probabilistic_max_pool, weighted_pool
from kroton.tensor.constants import (
    complex64,
    complex128,
    e,
    float32,
    float64,
    inf,
    int8,
    int16,
    int32,
    int64,
    nan,
    newaxis,
    pi,
    uint8,
    uint16,
    uint32,
    uint64,
)
from kroton.tensor.convolution import conv, conv_filter_grad, conv_transpose, local_conv
from kroton.tensor.creation import (
    arange,
    asarray,
    bartlett,
    empty,
    empty_like,
    eye,
    from_dlpack,
    full,
    full_like,
    linspace,
    matrix,
    meshgrid,
    one_hot,
    ones,
    ones_like,
    placeholder,
    scalar,
    tensor3,
    tensor4,
    tri,
    tril,
    triu,
    vector,
    zeros,
    zeros_like,
)
from kroton.tensor.dtypes import can_cast, finfo, iinfo, isdtype, result_type
from kroton.tensor.elementwise import (
    astype,
    clip,
    deg2rad,
    isclose,
    isfinite,
    logaddexp,
    logical_and,
    logical_not,
    logical_or,
    logical_xor,
    positive,
    rad2deg,
    require,
    round,
    signbit,
)
from kroton.tensor.indexing import (
    choose,
    embedding,
    inc_subtensor,
    set_subtensor,
    take,
    take_along_axis,
)
from kroton.tensor.losses import (
    binary_cross_entropy,
    contrastive_loss,
    cross_entropy,
    huber,
    kl_divergence,
    normal_kl_divergence,
    squared_error,
)
from kroton.tensor.normalization import (
    batch_norm,
    batch_norm_inference,
    group_norm,
    l2_normalize,
    layer_norm,
    rms_norm,
)
from kroton.tensor.pooling import (
    avg_pool,
    fold_patches,
    interpolate,
    max_pool,
    patches,
    sum_pool,
    upsample,
)
from kroton.tensor.products import batched_dot, cov, dot, einsum, matmul, outer, tensordot, vecdot
from kroton.tensor.reductions import (
    all,
    any,
    argmax,
    argmin,
    count_nonzero,
    cumprod,
    cumsum,
    cumulative_prod,
    cumulative_sum,
    diff,
    logsumexp,
    max,
    mean,
    min,
    norm,
    prod,
    ptp,
    std,
    sum,
    var,
)
from kroton.tensor.resampling import affine_grid, grid_sample, sample_at, warp
from kroton.tensor.searching import (
    argsort,
    bincount,
    compress,
    flatnonzero,
    isin,
    nonzero,
    ravel_multi_index,
    searchsorted,
    sort,
    topk,
    unique,
    unique_all,
    unique_counts,
    unique_inverse,
    unique_values,
    unravel_index,
)
from kroton.tensor.shapes import (
    broadcast_arrays,
    broadcast_shapes,
    broadcast_to,
    concat,
    concatenate,
    dimshuffle,
    expand_dims,
    flatten,
    flip,
    matrix_transpose,
    moveaxis,
    permute_dims,
    ravel,
    reshape,
    roll,
    shape,
    size,
    specify_shape,
    split,
    split_sizes,
    squeeze,
    stack,
    swapaxes,
    tile,
    transpose,
    unstack,
)
from kroton.tensor.structure import diag, diagonal, pad, repeat, trace

abs = absolute
pow = power
mod = remainder
acos, asin, atan, atan2 = arccos, arcsin, arctan, arctan2
acosh, asinh, atanh = arccosh, arcsinh, arctanh
bitwise_invert, bitwise_left_shift, bitwise_right_shift = invert, left_shift, right_shift

__all__ = [
    "abs", "acos", "acosh", "affine_grid", "all", "any", "arange", "argmax", "argmin", "argsort",
    "asarray", "asin", "asinh", "astype", "atan", "atan2", "atanh", "avg_pool", "bartlett",
    "batch_norm", "batch_norm_inference", "batched_dot", "binary_cross_entropy", "bincount",
    "bitwise_invert", "bitwise_left_shift", "bitwise_right_shift", "broadcast_arrays",
    "broadcast_shapes", "broadcast_to", "can_cast", "choose", "clip", "complex64", "complex128",
    "compress", "concat", "concatenate", "constant", "contrastive_loss", "conv", "conv_filter_grad",
    "conv_transpose", "count_nonzero", "cov", "cross_entropy", "cumprod", "cumsum",
    "cumulative_prod", "cumulative_sum", "deg2rad", "diag", "diagonal", "diff", "dimshuffle", "dot",
    "e", "einsum", "elu", "embedding", "empty", "empty_like", "expand_dims", "eye", "finfo",
    "flatnonzero", "flatten", "flip", "float32", "float64", "fold_patches", "from_dlpack", "full",
    "full_like", "gelu", "glu", "grid_sample", "group_norm", "hard_sigmoid", "hard_swish", "huber",
    "iinfo", "inc_subtensor", "inf", "int8", "int16", "int32", "int64", "interpolate", "isclose",
    "isdtype", "isfinite", "isin", "kl_divergence", "l2_normalize", "layer_norm", "leaky_relu",
    "linspace", "local_conv", "local_response_norm", "log_sigmoid", "log_softmax", "logaddexp",
    "logical_and", "logical_not", "logical_or", "logical_xor", "logsumexp", "matmul", "matrix",
    "matrix_transpose", "max", "max_pool", "mean", "meshgrid", "min", "mish", "mod", "moveaxis",
    "nan", "newaxis", "nonzero", "norm", "normal_kl_divergence", "one_hot", "ones", "ones_like",
    "outer", "pad", "patches", "permute_dims", "pi", "placeholder", "positive", "pow",
    "probabilistic_max_pool", "prod", "ptp", "rad2deg", "ravel", "ravel_multi_index", "relu",
    "repeat", "require", "reshape", "result_type", "rms_norm", "roll", "round", "sample_at",
    "scalar", "searchsorted", "selu", "set_subtensor", "shape", "signbit", "silu", "size",
    "softmax", "softsign", "sort", "specify_shape", "split", "split_sizes", "squared_error",
    "squeeze", "stack", "std", "sum", "sum_pool", "swapaxes", "take", "take_along_axis", "tensor3",
    "tensor4", "tensordot", "tile", "topk", "trace", "transpose", "tri", "tril", "triu", "uint8",
    "uint16", "uint32", "uint64", "unique", "unique_all", "unique_counts", "unique_inverse",
    "unique_values", "unravel_index", "unstack", "upsample", "var", "vecdot", "vector", "warp",
    "weighted_pool", "zeros", "zeros_like",
]  # fmt: skip
__all__ += _functions.__all__
__all__ += _special.__all__
