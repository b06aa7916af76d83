from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage, special

import kroton as kt
from kroton.core.traversal import toposort
from kroton.errors import BoundsError, GraphTypeError, ShapeError
from kroton.ops.slicing import Pad
from op_tables.network_ops_table import CONVOLUTIONS, MODES, POOLS
from support import assert_same, compile_for, evaluate, randn


def each_axis(value, n):
    return [value] * n if isinstance(value, int) else list(value)


def margins(padding, lengths, spans, strides):
    if padding == "same":
        axes = zip(lengths, spans, strides, strict=True)
        totals = [max((-(-n // step) - 1) * step + span - n, 0) for n, span, step in axes]
        return [(total // 2, total - total // 2) for total in totals]
    if isinstance(padding, str):
        padding = [{"valid": 0, "half": span // 2, "full": span - 1}[padding] for span in spans]
    return [each_axis(pair, 2) for pair in each_axis(padding, len(spans))]


def convolve(x, w, stride=1, padding=0, dilation=1, groups=1, flip=False):
    """One output position at a time."""
    n = x.ndim - 2
    strides, dilations = each_axis(stride, n), each_axis(dilation, n)
    spans = [(k - 1) * d + 1 for k, d in zip(w.shape[2:], dilations, strict=True)]
    x = np.pad(x, [(0, 0), (0, 0), *margins(padding, x.shape[2:], spans, strides)])
    w = np.flip(w, tuple(range(2, w.ndim))) if flip else w
    size = [(m - k) // s + 1 for m, k, s in zip(x.shape[2:], spans, strides, strict=True)]
    out, bank = np.zeros((len(x), len(w), *size), x.dtype), w.reshape(groups, -1, w[0].size)
    for at in np.ndindex(*size):
        axes = zip(at, strides, spans, dilations, strict=True)
        patch = x[(..., *(slice(i * s, i * s + k, d) for i, s, k, d in axes))]
        products = np.einsum("bgk,gfk->bgf", patch.reshape(len(x), groups, w[0].size), bank)
        out[(..., *at)] = products.reshape(len(x), len(w))
    return out


def check_convolution(x, w, options):
    """The result by its definition, and both transposes by being its adjoints."""

    def build(x, w, y):
        images = kt.conv_transpose(y, w, x.shape[2:], **options)
        return kt.conv(x, w, **options), images, kt.conv_filter_grad(x, y, w.shape[2:], **options)

    want = convolve(x, w, **options)
    y, tolerance = randn(*want.shape, dtype=x.dtype), 1e-10 if x.dtype == "float64" else 1e-3
    result, images, filters = evaluate(build, [x, w, y])
    assert_same(result, want, tolerance)
    assert (images.shape, filters.shape) == (x.shape, w.shape)
    other_x, other_w = randn(*x.shape, seed=5), randn(*w.shape, seed=6)
    found = [(images * other_x).sum(), (filters * other_w).sum()]
    expected = [(convolve(*pair, **options) * y).sum() for pair in [(other_x, w), (x, other_w)]]
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("images", "filters", "options"), CONVOLUTIONS, ids=str)
def test_convolution(images, filters, options, dtype, backend):
    check_convolution(randn(*images, dtype=dtype), randn(*filters, dtype=dtype), options)


@pytest.mark.parametrize(("images", "filters", "options"), CONVOLUTIONS, ids=str)
def test_convolution_derivatives(images, filters, options, backend):
    kt.check_grad(partial(kt.conv, **options), [randn(*images), randn(*filters)], 2, trials=1)


@st.composite
def convolutions(draw):
    n, groups = draw(st.integers(1, 3)), draw(st.integers(1, 2))

    def sizes(low, high):
        return [draw(st.integers(low, high)) for _ in range(n)]

    kernel, dilation = sizes(1, 3), sizes(1, 2)
    image = [(k - 1) * d + more for k, d, more in zip(kernel, dilation, sizes(1, 4), strict=True)]
    pairs = list(zip(sizes(0, 3), sizes(0, 3), strict=True))
    options = {
        "stride": sizes(1, 3),
        "padding": draw(st.sampled_from([pairs, "valid", "same", "half", "full"])),
        "dilation": dilation,
        "groups": groups,
        "flip": draw(st.booleans()),
    }
    channels, filters = draw(st.integers(1, 3)), draw(st.integers(1, 3))
    return randn(2, channels * groups, *image), randn(filters * groups, channels, *kernel), options


@pytest.mark.parametrize(("name", "examples"), [("reference", 60), ("cpu", 15)])
def test_random_convolutions(name, examples):
    @settings(max_examples=examples, derandomize=True, deadline=None, database=None)
    @given(convolutions())
    def check(drawn):
        with kt.config.change(backend=name):
            check_convolution(*drawn)

    check()


@pytest.mark.parametrize(("padding", "size"), [(0, 9), (1, 7), ("same", 8), ("full", 5)])
def test_the_default_size_of_a_transposed_convolution(padding, size):
    build = partial(kt.conv_transpose, stride=2, padding=padding)
    assert evaluate(build, [randn(1, 2, 4), randn(2, 5, 3)]).shape == (1, 5, size)


def pool(mode, x, window, stride=None, padding=0, ragged=False, count_padding=True):
    n = len(window)
    strides, lengths = each_axis(stride or window, n), x.shape[-n:]
    pairs, cuts = margins(padding, lengths, window, strides), []
    for length, span, step, (before, after) in zip(lengths, window, strides, pairs, strict=True):
        padded, starts = before + length + after, [0]
        while (start := starts[-1] + step) + span <= padded or (
            ragged and starts[-1] + span < padded and start < before + length
        ):
            starts.append(start)
        cuts.append([slice(start, start + span) for start in starts])
    fill = 0 if mode == "avg" and count_padding else np.nan
    x = np.pad(x, [(0, 0)] * (x.ndim - n) + pairs, constant_values=fill)
    reduce = {"max": np.nanmax, "sum": np.nansum, "avg": np.nanmean}[mode]
    out = np.zeros((*x.shape[:-n], *map(len, cuts)), x.dtype)
    for at in np.ndindex(out.shape[-n:]):
        part = x[(..., *(cut[i] for cut, i in zip(cuts, at, strict=True)))]
        out[(..., *at)] = reduce(part, axis=tuple(range(-n, 0)))
    return out


@pytest.mark.parametrize("options", POOLS, ids=str)
@pytest.mark.parametrize(("mode", "extra"), MODES, ids=str)
def test_pooling(mode, extra, options, backend):
    build = partial(getattr(kt, f"{mode}_pool"), **options, **extra)
    f = compile_for(build, [randn(2, 2, 5, 7)])
    for shape in [(2, 3, 5, 7), (0, 2, 4, 4), (1, 17, 6, 3)]:
        a = randn(*shape) - 3  # Negative, so that padding with zeros would win a maximum.
        assert_same(f(a), pool(mode, a, **options, **extra))
    kt.check_grad(lambda x: build(x) ** 2, [randn(1, 2, 5, 7)], order=2, trials=1)


@pytest.mark.parametrize("ragged", [False, True])
@pytest.mark.parametrize(("mode", "extra"), MODES, ids=str)
def test_pooling_with_symbolic_geometry(mode, extra, ragged, backend):
    def build(x, window, stride, padding):
        options = {"ragged": ragged, **extra}
        return getattr(kt, f"{mode}_pool")(x, (window,), stride, padding, **options)

    f = compile_for(build, [randn(2, 1), 1, 1, 0])

    @settings(max_examples=100, derandomize=True, deadline=None, database=None)
    @given(st.integers(1, 9), st.integers(1, 5), st.integers(1, 5), st.integers(0, 4))
    def check(length, window, stride, padding):
        a, padding = randn(2, length), padding % window
        if ragged or window <= length + 2 * padding:
            want = pool(mode, a, (window,), stride, padding, ragged, **extra)
            assert_same(f(a, window, stride, padding), want)
        else:
            with pytest.raises(ShapeError, match="does not fit"):
                f(a, window, stride, padding)

    check()


@pytest.mark.parametrize("dtype", ["int8", "int64", "uint8"])
def test_padding_never_wins_among_integers(dtype, backend):
    a = np.full((1, 1, 2, 2), np.iinfo(dtype).min + 1, dtype)
    assert_same(evaluate(partial(kt.max_pool, window=2, padding=1), [a]), a)


def test_pooling_without_padding_pads_nothing():
    x = kt.placeholder(shape=(None, 3, 8, 8))
    pooled = [kt.max_pool(x, 2, ragged=True), kt.avg_pool(x, 3, 1, count_padding=False)]
    assert not any(isinstance(node.op, Pad) for node in toposort(pooled))


def test_patches_and_their_transpose(backend):
    def build(x):
        overlapping = kt.patches(x, (2, 3), (1, 2))
        return overlapping, kt.fold_patches(kt.patches(x, (2, 5)), x.shape[1:])

    a = randn(2, 4, 5)
    windows = np.lib.stride_tricks.sliding_window_view(a, (2, 3), (1, 2))
    assert_same(evaluate(build, [a]), [windows[:, :, ::2], a])
    kt.check_grad(build, [a], order=2)


@pytest.mark.parametrize(("mode", "order"), [("nearest", 0), ("linear", 1)])
def test_upsampling(mode, order, backend):
    build = partial(kt.upsample, factor=(2, 3), mode=mode)
    a = randn(2, 1, 3, 4)
    want = ndimage.zoom(a, (1, 1, 2, 3), order=order, mode="nearest", grid_mode=True)
    assert_same(evaluate(build, [a]), want)
    kt.check_grad(build, [a], order=2)


def standardised(a, axes, epsilon=1e-5):
    return (a - a.mean(axes, keepdims=True)) / np.sqrt(a.var(axes, keepdims=True) + epsilon)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_batch_norm(dtype, backend):
    a, gain, shift = (randn(*shape, dtype=dtype) for shape in [(4, 3, 17), (3,), (3,)])
    axes = (0, 2)
    mean, variance = a.mean(axes), a.var(axes)
    want = standardised(a, axes) * gain[:, None] + shift[:, None]
    statistics = [mean, variance, (variance + 1e-5) ** -0.5, a.var(axes, ddof=1)]
    assert_same(evaluate(kt.batch_norm, [a, gain, shift]), [want, *statistics])
    assert_same(evaluate(kt.batch_norm_inference, [a, mean, variance, gain, shift]), want)


def test_batch_norm_of_values_far_from_zero(backend):
    a = (1e4 + randn(64, 2)).astype("float32")
    got = evaluate(lambda x: kt.batch_norm(x).output, [a])
    assert_same(got, standardised(a.astype("float64"), 0).astype("float32"), 2e-3)


def test_layer_norm(backend):
    a, gain, shift = randn(2, 3, 17), randn(3, 17), randn(3, 17, seed=1)
    got = evaluate(partial(kt.layer_norm, axes=(1, 2)), [a, gain, shift])
    assert_same(got, standardised(a, (1, 2)) * gain + shift)


@pytest.mark.parametrize("normalise", [kt.batch_norm, kt.layer_norm])
def test_normalisation_derivatives(normalise, backend):
    arrays = [randn(4, 3, 3), randn(3), randn(3, seed=1), np.array(0.1)]
    kt.check_grad(lambda *xs: normalise(*xs[:3], epsilon=xs[3]), arrays, order=2)


@pytest.mark.parametrize("axis", [-1, 1, 0])
def test_cross_entropy(axis, backend):
    def build(x, labels, soft):
        return [
            kt.cross_entropy(scores, targets, axis, from_logits=scores is x)
            for targets in (labels, soft)
            for scores in (x, kt.softmax(x, axis))
        ]

    a = randn(3, 4, 5)
    logs, soft = special.log_softmax(a, axis), special.softmax(randn(3, 4, 5, seed=1), axis)
    labels = soft.argmax(axis).astype("int32")
    hard = -np.take_along_axis(logs, np.expand_dims(labels, axis), axis).squeeze(axis)
    assert_same(evaluate(build, [a, labels, soft]), [hard] * 2 + [-(soft * logs).sum(axis)] * 2)
    kt.check_grad(build, [a, labels, soft], order=2, trials=1)


def test_cross_entropy_checks_its_labels(backend):
    f = compile_for(kt.cross_entropy, [randn(2, 3), np.array([0, 0])])
    with pytest.raises(BoundsError, match="label 3"):
        f(randn(2, 3), [0, 3])
    with pytest.raises(ShapeError, match="labels"):
        f(randn(2, 3), [0])


def test_elementwise_losses(backend):
    def build(x, t):
        chances = kt.binary_cross_entropy(kt.sigmoid(x), t, from_logits=False)
        return kt.binary_cross_entropy(x, t), chances, kt.squared_error(x, t), kt.huber(x, t, 0.7)

    a, t = randn(3, 17), special.expit(randn(3, 17, seed=1))
    binary = -t * special.log_expit(a) - (1 - t) * special.log_expit(-a)
    assert_same(evaluate(build, [a, t]), [binary, binary, (a - t) ** 2, special.huber(0.7, a - t)])
    kt.check_grad(build, [a, t], order=2)


def test_saturated_logits_with_integer_targets(backend):
    logits, targets = np.array([-900, 900, 900], "float32"), np.array([1, 0, 1])
    got = evaluate(kt.binary_cross_entropy, [logits, targets])
    assert_same(got, np.array([900, 900, 0], "float32"))


X, M = kt.placeholder("x", shape=(None, 4, 5, 5)), kt.matrix("m")
W = kt.placeholder("w", shape=(6, 4, 3, 3))
MISTAKES = {
    "channels": (lambda: kt.conv(X[:, 1:], W), ShapeError, "3 channels"),
    "groups": (lambda: kt.conv(X, W[:, :1], groups=4), ShapeError, "4 groups"),
    "ranks": (lambda: kt.conv(X, W[0]), GraphTypeError, "spatial axes"),
    "large_filter": (lambda: kt.conv(X, W, dilation=3), ShapeError, "does not fit"),
    "stride": (lambda: kt.conv(X, W, stride=0), ShapeError, "at least 1"),
    "strides": (lambda: kt.conv(X, W, stride=(1, 1, 1)), ShapeError, "each of 2 axes"),
    "padding_name": (lambda: kt.conv(X, W, padding="causal"), ShapeError, "same"),
    "negative_padding": (lambda: kt.conv(X, W, padding=-1), ShapeError, "negative"),
    "window": (lambda: kt.max_pool(X, 0), ShapeError, "at least 1"),
    "no_spatial_axes": (lambda: kt.max_pool(M, 2), ShapeError, "each last axis"),
    "upsampling": (lambda: kt.upsample(X, 2, "cubic"), GraphTypeError, "linear"),
    "gain": (lambda: kt.batch_norm(X, M), ShapeError, "without the axes"),
    "float_labels": (lambda: kt.cross_entropy(M, M[0]), GraphTypeError, "integer labels"),
    "column_targets": (lambda: kt.squared_error(M, M[0]), GraphTypeError, "axes differ"),
}


@pytest.mark.parametrize(("build", "error", "message"), MISTAKES.values(), ids=MISTAKES)
def test_mistakes(build, error, message):
    with pytest.raises(error, match=message):
        build()
