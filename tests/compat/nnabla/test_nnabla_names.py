"""Every name that public NNabla code was found to use resolves."""

import pkgutil
import re

import pytest

USED = """
nnabla: Module NdArray Variable __version__ auto_forward clear_parameters context_scope forward_all
    get_current_context get_parameters grad load_parameters logger no_grad parameter_scope recompute
    save_parameters seed set_auto_forward set_default_context
nnabla.NdArray: from_numpy_array
nnabla.Variable: from_numpy_array
nnabla._variable: Variable
nnabla.backward_functions: register
nnabla.communicators: MultiProcessDataParalellCommunicator MultiProcessDataParallelCommunicator
nnabla.config: nnabla_config
nnabla.experimental.viewers: SimpleGraph
nnabla.ext_utils: get_extension_context import_extension_module
nnabla.function: PythonFunction
nnabla.functions: abs absolute_error acos add2 add_n add_scalar affine affine_grid arange assign
    atanh average_pooling batch_det batch_inv batch_matmul batch_normalization binary_cross_entropy
    binary_tanh broadcast categorical_cross_entropy ceil clip_by_norm clip_by_value
    clip_grad_by_value concatenate constant convolution cos cumprod cumsum deconvolution
    depthwise_convolution div2 dot dropout elu embed equal equal_scalar exp fixed_point_quantize
    floor gather gather_nd gelu global_average_pooling greater greater_equal greater_equal_scalar
    greater_scalar hard_sigmoid huber_loss identity image_augmentation instance_normalization
    interpolate kl_multinomial layer_normalization leaky_relu less less_equal less_equal_scalar
    less_scalar log log_sigmoid log_softmax logical_and logical_not logical_or matrix_diag max
    max_pooling maximum2 maximum_scalar mean meshgrid min minimum2 minimum_scalar mul2 mul_scalar
    nms_detection2d norm norm_normalization not_equal one_hot pad pow2 pow2_quantize pow_scalar
    r_sub_scalar rand rand_binomial randint randn random_choice random_crop random_erase random_flip
    random_shift relu relu6 reshape round scatter_add scatter_nd searchsorted shift sigmoid
    sigmoid_cross_entropy sign sin sink slice softmax softmax_cross_entropy softplus sort
    spectral_norm split squared_error stack stft sub2 sum swish tanh tile top_k_data top_n_error
    transpose unpooling warp_by_flow warp_by_grid weight_normalization weight_standardization where
nnabla.initializer: BaseInitializer ConstantInitializer NormalInitializer OrthogonalInitializer
    UniformInitializer calc_normal_std_glorot calc_normal_std_he_backward calc_normal_std_he_forward
    calc_uniform_lim_glorot
nnabla.initializer.random: prng
nnabla.lms: SwapInOutScheduler
nnabla.models.imagenet: ResNet50 VGG16
nnabla.models.imagenet.base: ImageNetBase
nnabla.monitor: Monitor MonitorImage MonitorImageTile MonitorSeries MonitorTimeElapsed tile_images
nnabla.parameter: clear_parameters get_parameter get_parameter_or_create load_parameters
    pop_parameter save_parameters set_parameter
nnabla.parametric_functions: LSTMCell affine batch_normalization binary_connect_affine
    binary_connect_convolution binary_weight_affine binary_weight_convolution convolution
    cpd3_convolution deconvolution deformable_convolution depthwise_convolution embed
    fixed_point_quantized_affine fixed_point_quantized_convolution fused_batch_normalization
    get_parameter_or_create group_normalization gru inq_affine inq_convolution
    instance_normalization layer_normalization lstm lstm_cell min_max_quantize
    min_max_quantized_affine min_max_quantized_convolution parametric_function_api
    pow2_quantized_affine pow2_quantized_convolution prelu spectral_norm svd_affine svd_convolution
    sync_batch_normalization transformer_encode weight_normalization
nnabla.random: prng pseed seed set_parameter_seed
nnabla.solver: Adam Sgd Solver
nnabla.solvers: Adadelta Adam AdamW Momentum RMSprop RMSpropGraves Sgd Solver SolverState __dict__
nnabla.utils.communicator_util: create_communicator single_or_rankzero
nnabla.utils.data_iterator: DataIterator data_iterator data_iterator_cache data_iterator_csv_dataset
    data_iterator_simple
nnabla.utils.data_source: DataSource DataSourceWithFileCache SlicedDataSource
nnabla.utils.data_source_implements: CsvDataSource SimpleDataSource
nnabla.utils.data_source_loader: _load_functions download get_data_home load_image
nnabla.utils.download: download
nnabla.utils.image_utils: backend_manager imread imresize imsave
nnabla.utils.learning_rate_scheduler: BaseLearningRateScheduler CosineScheduler ExponentialScheduler
    PolynomialScheduler StepScheduler
nnabla.utils.load: load
nnabla.utils.nnp_graph: NnpLoader NnpNetworkPass
nnabla.utils.profiler: GraphProfiler GraphProfilerCsvWriter
nnabla.utils.progress: configure_progress
nnabla.utils.save: save
"""
NAMES = [
    f"{owner}.{name}"
    for owner, names in re.findall(r"^(\S+): (.*(?:\n .*)*)", USED, re.MULTILINE)
    for name in names.split()
]
# Swaps arrays between a GPU and its host.
ABSENT = {"nnabla.lms.SwapInOutScheduler"}


@pytest.mark.parametrize("name", [name for name in NAMES if name not in ABSENT])
def test_a_name_resolves(name):
    assert pkgutil.resolve_name(name) is not None


@pytest.mark.parametrize("name", sorted(ABSENT))
def test_an_absent_name_says_so(name):
    with pytest.raises((ImportError, AttributeError), match="kroton does not provide"):
        pkgutil.resolve_name(name)
