"""The messages in NNabla's files, described here and built by protobuf when first needed.

An entry is `names (fields)`, and a field is `name=number:type`. A number that is left out is one
more than the last. A type is a letter of `_SCALARS` or a message, followed by `*` for a list or
`{}` for a map from strings, and may be left out for the names in `_USUAL`.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from kroton.extend.system import import_extra

_SCALARS = {"b": "BOOL", "d": "DOUBLE", "f": "FLOAT", "i": "INT64", "s": "STRING", "u": "UINT32"}
_USUAL = {
    name: kind
    for kind, names in {
        "b": "batch_stat channel_last ignore_border inplace keep_dims no_bias no_scale "
        "ste_fine_grained with_index",
        "d": "val",
        "f": "beta1 beta2 decay_rate eps lr momentum quantize_zero_to",
        "i": "axis base_axis group k n seed",
        "i*": "axes",
        "s": "data_name mode name network_name type variable_name",
        "Shape": "dilation kernel pad shape stride",
        "DataVariable*": "data_variable",
        "GeneratorVariable*": "generator_variable",
        "LossVariable*": "loss_variable",
        "OutputVariable*": "output_variable",
        "ParameterVariable*": "parameter_variable",
    }.items()
    for name in names.split()
}

_MESSAGES = """
NNablaProtoBuf (version:s global_config:GlobalConfig training_config=10:TrainingConfig
    network=100:Network* parameter=200:Parameter* dataset=300:Dataset* optimizer=400:Optimizer*
    monitor=500:Monitor* executor=600:Executor*)
Shape (dim:i*)
Communicator ()
Context (backends:s* array_class:s device_id:s backend:s compute_backend:s)
GlobalConfig (default_context:Context)
TrainingConfig (max_epoch:i iter_per_epoch:i save_best=100:b monitor_interval=200:i)
Network (name batch_size=10:i repeat_info:RepeatInfo* variable=100:Variable* function=200:Function*)
RepeatInfo (id:s times:i)
Variable (name type repeat_id:s* shape=20 initializer=100:Initializer)
Initializer (type=2 multiplier=10:f)
Function (name type repeat_id:s* context=10:Context input=20:s* output=30:s*)
Parameter (variable_name shape=20 data=100:f* need_grad:b)
Dataset (name type uri=10:s batch_size=20:i cache_dir=30:s overwrite_cache:b
    create_cache_explicitly:b shuffle=100:b no_image_normalization:b variable=200:s*)
Optimizer (name order=3:i network_name=10 dataset_name=20:s* solver=30:Solver update_interval=40:i
    data_variable=50 generator_variable=60 loss_variable=70 parameter_variable=80 start_iter=100:i
    end_iter:i)
Solver (type=2 context=10:Context weight_decay=20:f lr_decay=30:f lr_decay_interval:i
    states=40:SolverState{} lr_scheduler_type=200:s lr_warmup_scheduler_type=300:s)
SolverState (t:u state_parameter:SolverStateParameter{})
SolverStateParameter (shape=20 data=100:f*)
Monitor (name network_name=10 dataset_name=20:s* data_variable=50 generator_variable=60
    monitor_variable=70:MonitorVariable*)
Executor (name network_name=10 num_evaluations=20:i repeat_evaluation_type:s
    need_back_propagation=30:b data_variable=50 generator_variable=60 loss_variable=70
    output_variable=80 parameter_variable=90 no_image_normalization=101:b)
DataVariable (variable_name data_name=3)
GeneratorVariable (variable_name type multiplier:f)
LossVariable (variable_name)
OutputVariable (variable_name type data_name)
MonitorVariable (variable_name type data_name multiplier=100:f)
ParameterVariable (variable_name learning_rate_multiplier:f)
"""

# Here `name=number` is the field `name_param` of a solver or a function, which holds its arguments.
_SOLVERS = """
sgd=100 (lr)
sgdw=101 (lr momentum wd:f)
momentum=102 nesterov=104 (lr momentum)
lars=103 (lr momentum coefficient:f eps)
adadelta=105 rmsprop=108 (lr decay:f eps)
adagrad=106 (lr eps)
adabelief=107 (alpha:f beta1 beta2 eps wd:f amsgrad:b weight_decouple:b fixed_decay:b rectify:b)
rmsprop_graves=109 (lr decay:f momentum eps)
adam=110 adamax=113 (alpha:f beta1 beta2 eps)
adamw=111 (alpha:f beta1 beta2 eps wd:f)
adabound=112 (alpha:f beta1 beta2 eps final_lr:f gamma:f)
amsgrad=114 (alpha:f beta1 beta2 eps bias_correction:b)
amsbound=115 (alpha:f beta1 beta2 eps final_lr:f gamma:f bias_correction:b)
lamb=116 (eta:f beta1 beta2 gamma_l:f gamma_u:f eps bias_correction:b)
lion=117 (lr beta1 beta2)
polynomial_scheduler=210 (max_iter:f power:f)
cosine_scheduler=211 (max_iter:f)
exponential_scheduler=212 (gamma:f iter_interval:i)
step_scheduler=213 (gamma:f iter_steps:i*)
custom_scheduler=299 (max_iter:f network_name=10 data_variable=50 output_variable=80)
linear_warmup_scheduler=310 (warmup_iter:i)
"""
_FUNCTIONS = """
affine=1001 prelu=1030 kl_multinomial=1196 (base_axis)
rnn=1002 (num_layers:i nonlinearity:s dropout:f bidirectional:b training:b)
lstm=1003 gru=1004 (num_layers:i dropout:f bidirectional:b training:b)
convolution=1005 (base_axis pad stride dilation group channel_last)
fused_convolution=1006 (base_axis pad stride dilation group channel_last decay_rate eps batch_stat
    nonlinearity:s nonlinearity_args:f* pad_mode:s constant_value:f)
depthwise_convolution=1007 (base_axis pad stride dilation multiplier:i)
deconvolution=1008 (base_axis pad stride dilation group channel_last output_padding:Shape)
depthwise_deconvolution=1009 (base_axis pad stride dilation divisor:i)
deformable_convolution=1010 (base_axis pad stride dilation group deformable_group:i channel_last)
max_pooling=1012 sum_pooling=1015 max_pooling_backward=1222 (kernel stride ignore_border pad
    channel_last)
average_pooling=1013 (kernel stride ignore_border pad channel_last including_pad:b)
unpooling=1016 (kernel channel_last)
roi_align=1018 (output_size:Shape spatial_scale:f* sampling_ratio:i channel_last)
relu=1022 add2=1065 bc_add2=1067 sub2=1068 mul2=1069 div2=1071 pow2=1072 (inplace)
leaky_relu=1023 (alpha:f inplace)
softmax=1024 log_softmax=1025 crelu=1028 concatenate=1133 split=1134 stack=1135 broadcast_to=1140
    scatter_add=1161 softmax_cross_entropy=1190 categorical_cross_entropy=1191 confusion_matrix=1216
    (axis)
elu=1026 (alpha:d)
selu=1027 (scale:d alpha:d)
celu=1029 (alpha:d axis)
softplus=1037 (beta:d)
fused_batch_normalization=1041 (axes decay_rate eps batch_stat nonlinearity:s)
batch_normalization=1042 (axes decay_rate eps batch_stat no_scale no_bias)
group_normalization=1043 (num_groups:i channel_axis:i batch_axis:i* eps no_scale no_bias)
instance_normalization=1044 (channel_axis:i batch_axis:i* eps no_scale no_bias)
layer_normalization=1045 (batch_axis:i* eps no_scale no_bias)
norm_normalization=1046 (p:f axes eps)
sync_batch_normalization=1047 (comm:Communicator group:s axes decay_rate eps batch_stat)
tensor_normalization=1048 (axes eps no_scale no_bias)
weight_normalization=1049 (dim:i eps)
weight_standardization=1050 (channel_axis:i eps)
spectral_norm=1051 (dim:i itr:i eps test:b output_u:b)
mean_subtraction=1052 (base_axis update_running_mean:b)
clip_grad_by_norm=1054 (clip_norm:f axes)
sum=1055 mean=1057 prod=1061 (axes keep_dims)
cumsum=1056 cumprod=1062 (axis exclusive:b reverse:b)
max=1058 min=1059 (axes keep_dims with_index only_index:b)
norm=1060 (p:f axes keep_dims)
add_scalar=1073 mul_scalar=1074 pow_scalar=1075 (val inplace)
r_sub_scalar=1076 r_div_scalar=1077 r_pow_scalar=1078 minimum_scalar=1082 maximum_scalar=1083
    equal_scalar=1097 not_equal_scalar=1098 greater_equal_scalar=1099 greater_scalar=1100
    less_equal_scalar=1101 less_scalar=1102 reset_nan=1106 reset_inf=1107 (val)
sign=1079 (alpha:f)
searchsorted=1093 (right:b)
logical_and_scalar=1094 logical_or_scalar=1095 logical_xor_scalar=1096 (val:b)
constant=1109 (val:f shape)
arange=1110 (start:f stop:f step:f)
linspace=1111 (start:f stop:f num:i)
batch_matmul=1116 (transpose_a:b transpose_b:b)
round=1117 ceil=1118 floor=1119 ()
slice=1136 (start:i* stop:i* step:i*)
pad=1137 (pad_width:i* mode constant_value:f)
transpose=1138 flip=1143 (axes)
broadcast=1139 one_hot=1142 (shape)
tile=1141 (reps:i*)
shift=1144 (shifts:i* border_mode:s)
sort=1145 (axis reverse:b with_index only_index:b)
reshape=1146 (shape inplace)
shape=1147 (start:i end:i)
trilu=1150 (k upper:b)
meshgrid=1151 (ij_indexing:b)
batch_cholesky=1155 (upper:b)
gather=1157 (axis batch_dims:i)
scatter_nd=1160 (shape:i* add:b)
bool_fill=1163 (value:f)
pack_padded_sequence=1164 (batch_first:b)
pad_packed_sequence=1165 (batch_first:b padding_value:f total_length:i)
interpolate=1167 (output_size:i* mode align_corners:b half_pixel:b half_pixel_for_nn:b channel_last)
onnx_resize=1168 (roi:f* scales:f* sizes:i* mode coordinate_transformation_mode:s cubic_coeff_a:f
    exclude_outside:i extrapolation_value:f nearest_mode:s)
fft=1169 ifft=1170 (signal_ndim:i normalized:b)
stft=1171 (window_size:i stride:i fft_size:i window_type:s center:b pad_mode:s as_istft_backward:b)
istft=1172 (window_size:i stride:i fft_size:i window_type:s center:b pad_mode:s as_stft_backward:b)
dropout=1173 (p:d seed)
top_k_data=1174 (k abs:b reduce:b base_axis largest:b with_index)
top_k_grad=1175 (k abs:b base_axis)
rand=1176 (low:f high:f shape seed)
randint=1177 (low:i high:i shape seed)
randn=1178 (mu:f sigma:f shape seed)
rand_binomial=1179 (n p:f shape seed)
rand_beta=1180 (alpha:f beta:f shape seed)
rand_gamma=1181 (k:f theta:f shape seed)
random_choice=1182 (shape replace:b seed)
random_crop=1183 (shape base_axis seed)
random_flip=1184 (axes base_axis seed)
random_shift=1185 (shifts:i* border_mode:s constant_value:f base_axis seed)
random_erase=1186 (prob:f area_ratios:f* aspect_ratios:f* replacements:f* n share:b inplace
    base_axis seed channel_last ste_fine_grained)
image_augmentation=1187 (shape pad min_scale:f max_scale:f angle:f aspect_ratio:f distortion:f
    flip_lr:b flip_ud:b brightness:f brightness_each:b contrast:f contrast_center:f contrast_each:b
    noise:f seed)
huber_loss=1194 (delta:f)
epsilon_insensitive_loss=1195 (epsilon:f)
affine_grid=1197 (size:i* align_corners:b)
warp_by_grid=1198 (mode padding_mode:s align_corners:b channel_last)
binary_connect_affine=1202 binary_weight_affine=1204 (base_axis quantize_zero_to)
binary_connect_convolution=1203 binary_weight_convolution=1205 (base_axis pad stride dilation group
    quantize_zero_to)
inq_affine=1206 (base_axis num_bits:i inq_iterations:i* selection_algorithm:s seed)
inq_convolution=1207 (base_axis pad stride dilation group num_bits:i inq_iterations:i*
    selection_algorithm:s seed)
fixed_point_quantize=1208 (sign:b n delta:f ste_fine_grained)
min_max_quantize=1209 (decay:f x_min_max:b ema:b ste_fine_grained eps)
pow2_quantize=1210 (sign:b with_zero:b n m:i ste_fine_grained)
prune=1211 (rate:f)
quantize_linear=1212 (round_mode:s narrow_range:b dtype:i)
top_n_error=1214 (axis n)
vat_noise=1217 (base_axis eps)
sink=1219 (one_input_grad:b)
nms_detection2d=1220 (thresh:f nms:f nms_per_class:b)
onnx_non_max_suppression=1221 (center_point_box:i max_output_boxes_per_class:i iou_threshold:f
    score_threshold:f)
patch_correlation=1223 (patch:Shape shift:Shape patch_step:Shape shift_step:Shape padding:Shape)
unique=1224 (flatten:b axis sorted:b with_index with_inverse:b with_counts:b)
eye_like=1225 (k)
mod2=1226 (fmod:b)
bit_shift=1227 (direction:s)
einsum=1228 (equation:s)
repeat=100 (repeat_id:s times:i)
recurrent=101 (repeat_id:s length:i axis)
"""


def _entries(table: str) -> Iterator[tuple[str, str]]:
    for names, fields in re.findall(r"([^()]+)\(([^()]*)\)", table):
        yield from ((name, fields) for name in names.split())


def _add_fields(message: Any, fields: str) -> None:
    number = 0
    for name, given, kind in re.findall(r"(\w+)(?:=(\d+))?(?::(\S+))?", fields):
        number, kind = int(given or number + 1), kind or _USUAL[name]
        field, base = message.field.add(name=name, number=number), kind.rstrip("*{}")
        field.label = field.LABEL_OPTIONAL if base == kind else field.LABEL_REPEATED
        if kind.endswith("{}"):
            entry = message.nested_type.add(name=name.title().replace("_", "") + "Entry")
            entry.options.map_entry = True
            _add_fields(entry, f"key:s value:{base}")
            base = entry.name
        field.type = getattr(field, "TYPE_" + _SCALARS.get(base, "MESSAGE"))
        if base not in _SCALARS:
            field.type_name = base


@functools.cache
def _pool() -> Any:
    file = import_extra("google.protobuf.descriptor_pb2").FileDescriptorProto(
        name="nnabla", syntax="proto3"
    )
    messages = {name: file.message_type.add(name=name) for name, _ in _entries(_MESSAGES)}
    for name, fields in _entries(_MESSAGES):
        _add_fields(messages[name], fields)
    for owner, table in (("Solver", _SOLVERS), ("Function", _FUNCTIONS)):
        for entry, fields in _entries(table):
            name, number = entry.split("=")
            _add_fields(file.message_type.add(name=f"{name}_arguments"), fields)
            _add_fields(messages[owner], f"{name}_param={number}:{name}_arguments")
    pool = import_extra("google.protobuf.descriptor_pool").DescriptorPool()
    pool.Add(file)
    return pool


def message(name: str) -> Any:
    """The class of one of the messages."""
    descriptor = _pool().FindMessageTypeByName(name)
    return import_extra("google.protobuf.message_factory").GetMessageClass(descriptor)


def squeezed(name: str) -> str:
    """What a type such as `TopKData` and a name such as `top_k_data` have in common."""
    return name.replace("_", "").lower()


@functools.cache
def _argument_fields(owner: str) -> dict[str, str]:
    names = _pool().FindMessageTypeByName(owner).fields_by_name
    return {squeezed(name[:-6]): name for name in names if name.endswith("_param")}


def arguments(proto: Any, kind: str | None = None) -> Any:
    """The part of a function's or a solver's message for its arguments, if its type has any."""
    field = _argument_fields(proto.DESCRIPTOR.name).get(squeezed(kind or proto.type))
    return getattr(proto, field) if field else None


def get_arguments(proto: Any, kind: str | None = None) -> dict[str, Any]:
    part, values = arguments(proto, kind), {}
    for name in () if part is None else part.DESCRIPTOR.fields_by_name:
        value = getattr(part, name)
        value = getattr(value, "dim", value)
        values[name] = list(value) if hasattr(value, "extend") else value
    return values


def set_arguments(proto: Any, values: dict[str, Any]) -> None:
    part = arguments(proto)
    if part is None:
        return
    part.SetInParent()
    for name in part.DESCRIPTOR.fields_by_name:
        held, value = getattr(part, name), values.get(name)
        held = getattr(held, "dim", held)
        if value is None:
            continue
        if hasattr(held, "extend"):
            held[:] = np.ravel(value).tolist()
        else:
            setattr(part, name, type(held)(value))
