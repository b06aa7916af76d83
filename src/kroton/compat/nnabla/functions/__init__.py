"""NNabla's functions. Each is a builder over the engine's variables, under its type's name."""

from .._declare import sink
from ._activations import celu, crelu, elu, gelu, hard_sigmoid, hard_tanh, leaky_relu, log_sigmoid, log_softmax, mish, prelu, relu, relu6, selu, sigmoid, sinc, softmax, softplus, softsign, swish, tanh, tanh_shrink
from ._arithmetic import abs, acos, acosh, add2, add_n, add_scalar, asin, asinh, atan, atan2, atanh, bc_add2, bit_shift, ceil, cos, cosh, div2, equal, equal_scalar, erf, exp, floor, greater, greater_equal, greater_equal_scalar, greater_scalar, identity, isinf, isnan, less, less_equal, less_equal_scalar, less_scalar, log, logical_and, logical_and_scalar, logical_not, logical_or, logical_or_scalar, logical_xor, logical_xor_scalar, maximum2, maximum_scalar, minimum2, minimum_scalar, mod2, mul2, mul_n, mul_scalar, not_equal, not_equal_scalar, pow2, pow_scalar, r_div_scalar, r_pow_scalar, r_sub_scalar, reset_inf, reset_nan, round, sign, sin, sinh, sub2, tan, where
from ._arrays import arange, assign, broadcast, broadcast_to, concatenate, constant, flip, linspace, meshgrid, one_hot, pad, reshape, shape, shift, slice, split, stack, tile, transpose, unlink
from ._batch_norm import batch_normalization, fused_batch_normalization, fused_convolution, sync_batch_normalization, tensor_normalization
from ._composed import clip_by_norm, clip_by_value, multi_head_attention
from ._convolutions import adaptive_separable_convolution, convolution, deconvolution, deformable_convolution, depthwise_convolution, depthwise_deconvolution
from ._geometry import affine_grid, interpolate, nms_detection2d, patch_correlation, roi_align, warp_by_flow, warp_by_grid
from ._losses import absolute_error, binary_cross_entropy, binary_error, categorical_cross_entropy, confusion_matrix, epsilon_insensitive_loss, huber_loss, kl_multinomial, sigmoid_cross_entropy, softmax_cross_entropy, squared_error, top_n_error
from ._matrices import affine, batch_cholesky, batch_det, batch_inv, batch_logdet, batch_matmul, dot, einsum, eye_like, matrix_diag, matrix_diag_part, trilu
from ._normalization import clip_grad_by_norm, clip_grad_by_value, group_normalization, instance_normalization, layer_normalization, mean_subtraction, norm_normalization, spectral_norm, weight_normalization, weight_standardization
from ._pooling import average_pooling, global_average_pooling, max_pooling, max_pooling_backward, sum_pooling, unpooling
from ._quantization import binary_connect_affine, binary_connect_convolution, binary_sigmoid, binary_tanh, binary_weight_affine, binary_weight_convolution, dequantize_linear, fixed_point_quantize, inq_affine, inq_convolution, min_max_quantize, pow2_quantize, prune, quantize_linear
from ._recurrent import gru, lstm, rnn
from ._reductions import cumprod, cumsum, max, mean, min, norm, prod, reduce, reduce_mean, reduce_sum, searchsorted, sort, sum, top_k_data, top_k_grad
from ._selection import bool_fill, bool_gather, bool_scatter, embed, gather, gather_nd, nonzero, scatter_add, scatter_nd
from ._stochastic import dropout, image_augmentation, rand, rand_beta, rand_binomial, rand_gamma, randint, randn, random_choice, random_crop, random_erase, random_flip, random_shift
