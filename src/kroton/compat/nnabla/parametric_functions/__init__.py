"""Layers: functions that find or make their parameters in the current scope."""

from .. import functions as F
from ..initializer import (
    ConstantInitializer,
    NormalInitializer,
    UniformInitializer,
    WeightNormalizationScaleInitializer,
    calc_uniform_lim_glorot,
)
from ..parameter import get_parameter, get_parameter_or_create
from ._attention import multi_head_attention, transformer, transformer_decode, transformer_encode
from ._binary import (
    binary_connect_affine,
    binary_connect_convolution,
    binary_weight_affine,
    binary_weight_convolution,
    inq_affine,
    inq_convolution,
)
from ._common import parametric_function_api
from ._factorized import cpd3_convolution, svd_affine, svd_convolution
from ._linear import (
    affine,
    convolution,
    deconvolution,
    deformable_convolution,
    depthwise_convolution,
    depthwise_deconvolution,
    embed,
    prelu,
)
from ._min_max import min_max_quantize, min_max_quantized_affine, min_max_quantized_convolution
from ._normalization import (
    batch_normalization,
    fused_batch_normalization,
    group_normalization,
    instance_normalization,
    layer_normalization,
    mean_subtraction,
    spectral_norm,
    sync_batch_normalization,
    weight_normalization,
)
from ._quantized import (
    fixed_point_quantized_affine,
    fixed_point_quantized_convolution,
    pow2_quantized_affine,
    pow2_quantized_convolution,
    pruned_affine,
    pruned_convolution,
)
from ._recurrent import LSTMCell, gru, lstm, lstm_cell, rnn
