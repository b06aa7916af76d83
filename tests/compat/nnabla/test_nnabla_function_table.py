"""The rest of nnabla.functions and of the layers, against NumPy."""

import nnabla.function_bases as bases
import nnabla.functions as F
import nnabla.parametric_functions as PF
import numpy as np
import pytest
from scipy import signal, special

import nnabla as nn
from door_support import rand
from kroton.errors import CheckError
from nnabla_support import check, close, const, softmax, value, var

pytestmark = pytest.mark.usefixtures("clean_state")

X, IMAGES = rand(3, 4), rand(2, 4, 5, 5)
MASK = np.array([1, 0, 1])


def with_rows(a, rows, index, add=False):
    a = a.copy()
    a[index] = rows + a[index] * add
    return a


def standard(a, axes):
    return (a - a.mean(axes, keepdims=True)) / np.sqrt(a.var(axes, keepdims=True) + 1e-5)


def spectrum(a):
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(a, [(0, 0), (2, 2)], "reflect"), 4, 1)
    return np.fft.rfft(frames[:, ::2] * signal.get_window("hann", 4)).swapaxes(1, 2)


SMOOTH = {
    "swish": (F.swish, lambda a: a * special.expit(a)),
    "gelu": (F.gelu, lambda a: a / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (a + 0.044715 * a**3)))),
    "mish": (F.mish, lambda a: a * np.tanh(np.logaddexp(0, a))),
    "relu6": (lambda a: F.relu6(a * 5), lambda a: np.clip(a * 5, 0, 6)),
    "sinc": (F.sinc, lambda a: np.sinc(a / np.pi)),
    "crelu": (F.crelu, lambda a: np.maximum(np.hstack([a, -a]), 0)),
    "prelu": (lambda a: F.prelu(a, a[0]), lambda a: np.where(a > 0, a, a * a[0])),
    "prod": (lambda a: F.prod(a, 1), lambda a: a.prod(1)),
    "cumsum": (lambda a: F.cumsum(a, 1, True, True), lambda a: a.sum(1)[:, None] - a.cumsum(1)),
    "cumprod": (F.cumprod, lambda a: a.cumprod(0)),
    "sort": (F.sort, np.sort),
    "top_k": (lambda a: F.top_k_data(a, 2), lambda a: -np.sort(-a)[:, :2]),
    "shift": (lambda a: F.shift(a, (2,), "reflect"), lambda a: a[:, [1, 0, 0, 1]]),
    "slice": (lambda a: F.slice(a, (None,), (None,), (-2,)), lambda a: a[:, ::-2]),
    "broadcast_to": (lambda a: F.broadcast_to(a, a[:, 0], 0), lambda a: a[:, [0] * 4]),
    "matrix_diag": (F.matrix_diag, lambda a: a[..., None] * np.eye(4)),
    "dot": (lambda a: F.dot(a, a[0]), lambda a: a @ a[0]),
    "batch_inv": (lambda a: F.batch_inv(a[None, :, 1:]), lambda a: np.linalg.inv(a[None, :, 1:])),
    "gather": (
        lambda a: F.gather(a, const([[1], [0], [3]]), 1, 1),
        lambda a: a[[0, 1, 2], [1, 0, 3], None],
    ),
    "scatter_nd": (
        lambda a: F.scatter_nd(a, [[3, 0, 1]], (5, 4)),
        lambda a: with_rows(np.zeros((5, 4)), a, [3, 0, 1]),
    ),
    "scatter_add": (
        lambda a: F.scatter_add(a, const([[2, 0]]), a),
        lambda a: with_rows(a, a[0, :2], ([2, 0], [0, 1]), add=True),
    ),
    "bool_gather": (lambda a: F.bool_gather(a, const(MASK)), lambda a: a[::2]),
    "bool_scatter": (
        lambda a: F.bool_scatter(a[:2], const(MASK)),
        lambda a: with_rows(np.zeros((3, 4)), a[:2], MASK > 0),
    ),
    "packing": (
        lambda a: F.pad_packed_sequence(*packed(a))[0],
        lambda a: a * (np.arange(3)[:, None] < [3, 2, 2, 1]),
    ),
    "kl": (
        lambda a: F.kl_multinomial(F.softmax(a), F.softmax(-a)),
        lambda a: special.rel_entr(softmax(a), softmax(-a)).sum(1, keepdims=True),
    ),
    "group_norm": (
        lambda a: F.group_normalization(a.reshape((2, 6)), None, None, 2),
        lambda a: standard(a.reshape(2, 2, 3), 2).reshape(2, 6),
    ),
    "weight_norm": (
        lambda a: F.weight_normalization(a, a[0], 1),
        lambda a: a * a[0] / np.linalg.norm(a, axis=0),
    ),
    "stft": (lambda a: F.stft(a, 4, 2, 4)[1], lambda a: spectrum(a).imag),
    "istft": (lambda a: F.istft(*F.stft(a, 4, 2, 4), 4, 2, 4), lambda a: a),
    "fft": (
        lambda a: F.fft(a.reshape((6, 2)), 1),
        lambda a: np.fft.fft(a.reshape(6, 2) @ [1, 1j])[:, None].view(float),
    ),
    "ragged_pool": (
        lambda a: F.average_pooling(a, (2, 3), ignore_border=False),
        lambda a: np.array([[p.mean() for p in np.split(r, [3], 1)] for r in np.split(a, [2])]),
    ),
    "oversized_pool": (lambda a: F.average_pooling(a, (5, 5)), lambda a: a.mean(keepdims=True)),
    "onnx_resize": (
        lambda a: F.onnx_resize(a, sizes=(3, 2), mode="linear"),
        lambda a: a.reshape(3, 2, 2).mean(2),
    ),
}


def packed(a):
    with nn.auto_forward():
        return F.pack_padded_sequence(a, const([3, 2, 2, 1]))


@pytest.mark.parametrize("name", SMOOTH)
def test_values_and_gradients(name):
    check(*SMOOTH[name], X, tol=3e-3)


def limits(a):
    return const(np.full(a.shape, -1)), const(np.full(a.shape, 0.5))


# The function, and its value and slope at -3, -0.4, 0, 0.7 and 2.5.
STEPS = {
    "round": (F.round, [-3, 0, 0, 1, 3], 1),
    "floor": (F.floor, [-3, -1, 0, 0, 2], 1),
    "binary_tanh": (F.binary_tanh, [-1, -1, -1, 1, 1], [0, 1, 1, 1, 0]),
    "binary_sigmoid": (F.binary_sigmoid, [0, 0, 0, 1, 1], [0, 0.5, 0.5, 0.5, 0]),
    "fixed_point": (
        lambda a: F.fixed_point_quantize(a, n=3, delta=0.5),
        [-1.5, -0.5, 0, 0.5, 1.5],
        [0, 1, 1, 1, 0],
    ),
    "pow2": (lambda a: F.pow2_quantize(a, n=4), [-2, -0.5, 0, 0.5, 2], [0, 1, 1, 1, 1]),
    "min_max": (
        lambda a: F.min_max_quantize(a, *(const([n]) for n in (-1, 2, 0, 3))),
        [-1, 0, 0, 1, 2],
        [0, 1, 1, 1, 0],
    ),
    "linear": (lambda a: F.quantize_linear(a, const([0.5]), const([1])), [-5, 0, 1, 2, 6], 2),
    "prune": (lambda a: F.prune(a, 0.8), [-3, 0, 0, 0, 2.5], 1),
    "top_k": (lambda a: F.top_k_data(a, 1, True, False, 0), [-3, 0, 0, 0, 0], 1),
    "clip_grad": (lambda a: F.clip_grad_by_value(a, *limits(a)), [-3, -0.4, 0, 0.7, 2.5], 0.5),
    "searchsorted": (lambda a: F.searchsorted(a, a * 0.5, True), [1, 2, 3, 3, 4], 0),
}


@pytest.mark.parametrize("name", STEPS)
def test_gradients_that_nnabla_defines(name):
    build, want, slope = STEPS[name]
    x = var([-3, -0.4, 0, 0.7, 2.5])
    y = build(x)
    close(value(y), want)
    y.backward()
    close(x.g, np.broadcast_to(slope, 5))


GRID = np.tanh(rand(2, 3, 3, 2))
LAYOUTS = {
    "convolution": lambda x, half, **last: F.convolution(x, half, pad=(1, 2), group=2, **last),
    "deconvolution": lambda x, half, **last: F.deconvolution(half, x, stride=(2, 1), **last),
    "max_pooling": lambda x, half, **last: F.max_pooling(x, (2, 3), pad=(1, 1), **last),
    "average_pooling": lambda x, half, **last: F.average_pooling(x, (2, 3), None, False, **last),
    "unpooling": lambda x, half, **last: F.unpooling(x, (2, 3), **last),
    "interpolate": lambda x, half, **last: F.interpolate(x, (1.5, 2), **last),
    "warp_by_grid": lambda x, half, **last: F.warp_by_grid(x, const(GRID), **last),
    "roi_align": lambda x, half, **last: F.roi_align(x, const([[1, 0, 1, 3, 4]]), (2, 3), **last),
    "random_erase": lambda x, half, **last: F.random_erase(x, 1, seed=1, **last),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_channel_last_gives_the_transposed_result(name):
    found = []
    for last in (False, True):
        x = var(IMAGES)
        given = F.transpose(x, (0, 2, 3, 1)) if last else x
        y = LAYOUTS[name](given, given[..., :2] if last else given[:, :2], channel_last=last)
        y = F.transpose(y, (0, 3, 1, 2)) if last else y
        result = value(y)
        y.backward(rand(*y.shape))
        found.append((result, x.g))
    for first, second in zip(*found, strict=True):
        close(second, first)


def test_functions_report_their_type_and_completed_arguments():
    x = const(IMAGES)
    for y, type_name, arguments in [
        (F.sum(x), "Sum", {"axes": [0, 1, 2, 3], "keep_dims": False}),
        (bases.mean(x, [1], True), "Mean", {"axes": [1], "keep_dims": True}),
        (F.concatenate(x, x), "Concatenate", {"axis": 3}),
        (F.softmax(x, None), "Softmax", {"axis": 3}),
    ]:
        assert (y.parent.info.type_name, y.parent.info.args) == (type_name, arguments)


@pytest.mark.parametrize(
    "build",
    [
        lambda x: F.add2(x, x[0]),
        lambda x: F.affine(x, x),
        lambda x: F.affine(x, x.reshape((4, 3)), x[0]),
        lambda x: F.softmax_cross_entropy(x, x),
        lambda x: F.max_pooling(x, (2, 2), (0, 1)),
        lambda x: F.pad(x, (1, 1), "wrap"),
        lambda x: F.top_k_data(x, 5),
        lambda x: F.random_crop(x, (5,)),
        lambda x: F.dropout(x, 1),
    ],
)
def test_bad_shapes_and_arguments_raise_while_building(build):
    with pytest.raises(RuntimeError):
        build(const(X))


def test_results_whose_sizes_depend_on_values():
    x = const([[2, 0], [1, 5], [2, 0]])
    with nn.auto_forward():
        found = [F.nonzero(x), *F.unique(x, False, 0, False, True, True, True)]
    want = [np.nonzero(x.d), [[2, 0], [1, 5]], [0, 1], [0, 1, 0], [2, 1]]
    for y, values in zip(found, want, strict=True):
        close(y.d, values)


def test_detections_are_suppressed_by_class():
    rows = [[0, 0, 2, 2, 1, 0.9, 0.6], [0.1, 0, 2, 2, 1, 0.8, 0.7], [5, 5, 1, 1, 0.4, 1, 1]]
    scores = value(F.nms_detection2d(const([rows])))[0, :, 4:]
    close(scores, [[1, 0.9, 0], [1, 0, 0.7], [0, 0, 0]])


def test_vat_noise_stores_its_gradient():
    w = const(X * 0)
    y = F.vat_noise(var(X), w, eps=2)
    close(value(y), 2 * X / np.linalg.norm(X, axis=1, keepdims=True))
    y.backward(X)
    close(w.d, 2 * X)


def parameters():
    return {name: p.d for name, p in nn.get_parameters(grad_only=False).items()}


def test_quantized_layers_keep_their_rounded_weights():
    x = const(X)
    ys = [PF.binary_weight_affine(x, 2), PF.fixed_point_quantized_affine(x, 2, delta_w=0.25)]
    binary, fixed = map(value, ys)
    p = parameters()
    w = p["bwn_affine/W"]
    close(binary, X @ np.sign(w) * abs(w).mean(0))
    close(p["bwn_affine/Wb"] * p["bwn_affine/alpha"], np.sign(w) * abs(w).mean(0))
    close(p["fp_quantized_affine/W_q"], np.round(p["fp_quantized_affine/W"] * 4) / 4)
    close(fixed, X @ p["fp_quantized_affine/W_q"])


def test_incremental_quantization_fixes_the_largest_weights_first():
    start = np.array([[0.9], [-0.3], [0.1], [0.55]], "float32")
    y = PF.inq_affine(const(X), 1, 1, 4, (0, 2), "largest_abs", w_init=start)
    for want in ([1, -0.3, 0.1, 0.5], [1, -0.29, 0.11, 0.5], [1, -0.25, 0.125, 0.5]):
        close(value(y)[:, 0], X @ want)
        parameters()["inq_affine/W"][...] += 0.01


@pytest.mark.parametrize(
    ("layer", "rank", "option"),
    [(PF.svd_convolution, 3, "uv_init"), (PF.cpd3_convolution, 1, "oik_init")],
)
def test_factorized_layers_start_as_the_full_one(layer, rank, option):
    x, w = const(IMAGES), np.einsum("o,i,hw->oihw", rand(3), rand(4), rand(2, 2))
    y = layer(x, 3, (2, 2), rank, **{option: w})
    close(value(y), value(F.convolution(x, const(w))), 1e-3)


def test_stacked_bidirectional_layers_match_single_ones():
    x, h = const(rand(3, 2, 4)), rand(2, 2, 2, 3)
    y, last = PF.rnn(x, const(h), bidirectional=True, b_init=rand(2, 2, 3))
    p, layer = parameters(), x.d
    for depth, w in enumerate([p["rnn/weight_l0"], p["rnn/weight"][0]]):
        runs = []
        for way, order in enumerate([1, -1]):
            states = [h[depth, way]]
            for step in layer[::order]:
                total = np.hstack([step, states[-1]]) @ w[way].T + p["rnn/bias"][depth, way]
                states.append(np.tanh(total))
            runs.append(states[1:][::order])
            close(value(last)[depth, way], states[-1])
        layer = np.concatenate(runs, -1)
    close(value(y), layer)


def test_attention_ignores_padded_keys():
    q, k = rand(2, 1, 4), rand(3, 1, 4)
    y, _ = PF.multi_head_attention(const(q), const(k), const(k), 2, key_padding_mask=const([MASK]))
    p = {name.split("/")[1]: w for name, w in parameters().items()}
    close(value(y)[:, 0], np.tile(k[1] @ p["v_weight"] @ p["out_weight"], (2, 1)))


@pytest.mark.parametrize(
    ("build", "first", "same_size", "other_size"),
    [
        (lambda m: F.bool_gather(const(X), m), [1, 0, 1], [0, 1, 1], [1, 1, 1]),
        (lambda m: F.bool_gather(const(X), m), [0, 0, 0], [0, 0, 0], [1, 0, 0]),
        (F.nonzero, [1, 0, 1], [0, 1, 1], [0, 0, 1]),
        (lambda n: F.pack_padded_sequence(const(X.T), n)[0], [3, 1, 1], [2, 2, 1], [3, 2, 1]),
        (lambda n: F.pad_packed_sequence(const(X.T), n)[0], [2, 1, 1], [2, 2, 0], [3, 1, 0]),
    ],
)
def test_a_shape_that_was_fixed_by_values_is_checked(build, first, same_size, other_size):
    given = const(first)
    y = build(given)
    given.d = same_size
    close(value(y), value(build(const(same_size))))
    given.d = other_size
    with pytest.raises(CheckError, match="auto_forward"):
        y.forward()


def test_sequences_are_packed_longest_first():
    with pytest.raises(CheckError, match="descending"):
        F.pack_padded_sequence(const(X.T), const([1, 3, 2]))[0].forward()


def test_integer_functions_follow_the_dtype_that_they_are_run_on():
    a, b = nn.Variable((2,)), nn.Variable((2,))
    floored, truncated = F.mod2(a, b), F.mod2(a, b, True)
    shifted = F.bit_shift(F.bit_shift(a, b), b, "RIGHT")
    a.d, b.d = np.int32([-7, 2**24 + 1]), np.int32([3, 2])
    assert (value(floored).tolist(), value(truncated).tolist()) == ([2, 1], [-1, 1])
    a.d = np.float32([-7, 2.5])
    assert value(floored).tolist() == [-1, 0.5]
    a.d, b.d = np.uint8([200, 3]), np.uint8([1, 2])
    assert value(shifted).tolist() == [72, 3]


@pytest.mark.parametrize("index", [-1, 3, np.nan])
@pytest.mark.parametrize(
    "build",
    [
        lambda i: F.embed(i, const(X)),
        lambda i: F.gather(const(X), i),
        lambda i: F.gather(const(X.T[:1]), F.reshape(i, (1, 1)), 1, 1),
        lambda i: F.scatter_add(const(X[:, 0]), i, const([1])),
    ],
)
def test_an_index_outside_the_rows_reads_no_other_row(build, index):
    with pytest.raises(RuntimeError if np.isnan(index) else IndexError):
        build(const([index])).forward()


@pytest.mark.parametrize("loss", [F.softmax_cross_entropy, F.categorical_cross_entropy])
def test_a_negative_label_is_left_out_and_a_large_one_refused(loss):
    x, labels = var(softmax(X)), const([[-1], [2], [-100]])
    y = loss(x, labels)
    assert (value(y) != 0).ravel().tolist() == [False, True, False]
    y.backward()
    assert x.g.any(1).tolist() == [False, True, False]
    labels.d = [[0], [4], [0]]
    with pytest.raises(IndexError):
        y.forward()


@pytest.mark.parametrize(
    ("build", "slope"),
    [
        (F.norm, 0),
        (lambda x: F.atan2(x, x), 0),
        (lambda x: F.clip_by_norm(x, 1.0), 1),
        (lambda x: F.clip_grad_by_norm(x) * 0, 0),
    ],
)
def test_gradients_are_finite_at_zero(build, slope):
    x = var([0, 0])
    y = build(x)
    assert not value(y).any()
    y.backward()
    close(x.g, [slope, slope])
