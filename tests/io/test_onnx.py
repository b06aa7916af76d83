"""Exporting to ONNX: whole models, names, loops, branches, and what is refused."""

import importlib
import importlib.util
import subprocess
import sys

import numpy as np
import pytest

import kroton as kt
from exporting import Exported, check, exported, onnx
from folders import ROOT
from kroton import nn
from kroton.errors import (
    ArgumentError,
    GraphTypeError,
    LimitError,
    MissingInputError,
    ShapeError,
    UnsupportedError,
)
from kroton.io import export_onnx
from kroton.ops.composite import SafeSoftmax
from support import assert_same, floats, randn

OLD_MODELS = """
import numpy as np, theano, theano.tensor as T, lasagne
from lasagne import layers, nonlinearities
from kroton.io import export_onnx

def export(name, inputs, net, *calls):
    for parameter in layers.get_all_params(net):
        value = parameter.get_value()
        parameter.set_value(value + np.random.uniform(0, 0.2, value.shape).astype(value.dtype))
    y = layers.get_output(net, deterministic=True)
    export_onnx(name + ".onnx", inputs, y, float32=True)
    predict = theano.function(inputs, y)
    for number, arrays in enumerate(calls):
        arrays = [array.astype(x.dtype) for x, array in zip(inputs, arrays)]
        np.savez("%s%d" % (name, number), *arrays, predict(*arrays))

np.random.seed(0)
images = T.tensor4("images")
net = layers.Conv2DLayer(layers.InputLayer((None, 3, 15, 14), images), 6, 3, name="first")
net = layers.MaxPool2DLayer(layers.LocalResponseNormalization2DLayer(net), 2)
net = layers.Pool2DLayer(layers.Conv2DLayer(net, 4, 3, pad="same"), 2, mode="average_inc_pad")
net = layers.DenseLayer(layers.dropout(net), 5, nonlinearity=nonlinearities.softmax)
export("convnet", [images], net, *([np.random.randn(n, 3, 15, 14) / 4] for n in (1, 4)))

words, mask = T.imatrix("words"), T.matrix("mask")
net = layers.EmbeddingLayer(layers.InputLayer((None, None), words), 9, 4)
masking = layers.InputLayer((None, None), mask)
net = layers.LSTMLayer(net, 5, mask_input=masking, grad_clipping=1)
net = layers.GRULayer(net, 3, mask_input=masking, backwards=True)
shapes = [(2, 3), (3, 11)]
calls = [[np.random.randint(9, size=shape), np.random.rand(*shape) < 0.8] for shape in shapes]
export("lstm", [words, mask], net, *calls)
"""


def shapes_of(ports):
    return [[d.dim_param or d.dim_value for d in x.type.tensor_type.shape.dim] for x in ports]


def weights_of(model):
    return {x.name: onnx.numpy_helper.to_array(x) for x in model.model.graph.initializer}


@pytest.mark.skipif(not importlib.util.find_spec("lasagne"), reason="needs Lasagne")
def test_lasagne_models(tmp_path):
    """They are float64, Theano's default."""
    (tmp_path / "old.py").write_text(OLD_MODELS)
    command = [sys.executable, "-m", "kroton", "run", "old.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for name, operators in (("convnet", {"Conv", "MaxPool", "AveragePool"}), ("lstm", {"Loop"})):
        model = Exported(tmp_path / f"{name}.onnx")
        assert operators <= set(model.operators)
        for number in range(2):
            *arrays, want = np.load(tmp_path / f"{name}{number}.npz").values()
            (got,) = model(*(x.astype("float32") if x.dtype == float else x for x in arrays))
            assert_same(got, want.astype("float32"), 1e-4)
    assert weights_of(Exported(tmp_path / "convnet.onnx"))["first.W"].shape == (6, 3, 3, 3)


@pytest.mark.parametrize("layer", [nn.LSTM, nn.GRU, nn.RNN])
def test_a_recurrent_layer_at_two_lengths(layer):
    network = layer(3, 5, rng=0, layers=2, bidirectional=True)
    calls = [[randn(n, t, 3, dtype="float32"), randn(n, t) > -1] for n, t in [(2, 4), (3, 19)]]
    model = check(lambda x, mask: network(x, mask)[0], *calls, tolerance=1e-4)
    assert model.operators.count("Loop") == 4


def test_the_transformer_of_the_examples(monkeypatch):
    pytest.importorskip("matplotlib")
    monkeypatch.syspath_prepend(ROOT / "examples")
    network = importlib.import_module("transformer").transformer(20).eval()
    calls = [[np.random.default_rng(0).integers(20, size=shape)] for shape in [(3, 7), (2, 131)]]
    model = check(network, *calls, tolerance=1e-4)
    assert shapes_of(model.model.graph.output) == [["input_axis0", "input_axis1", 20]]
    assert "Erf" in model.operators


def test_a_network_of_the_kit():
    rng = np.random.default_rng(0)
    network = nn.Sequential(
        nn.SpectralNorm(nn.Conv2d(2, 4, 3, padding=1, rng=rng), rng=rng),
        nn.BatchNorm(4),
        kt.relu,
        nn.MaxPool2d(3, 2, 1),
        nn.ConvTranspose2d(4, 6, 3, stride=2, rng=rng),
        nn.GroupNorm(2, 6),
        nn.Upsample(2, "linear"),
        nn.Dropout(0.5, rng=rng),
        nn.GlobalAvgPool(),
        nn.WeightNorm(nn.Linear(6, 3, rng=rng)),
    ).eval()
    calls = [[randn(*shape, dtype="float32")] for shape in [(1, 2, 5, 6), (3, 2, 8, 7)]]
    model = check(network, *calls, tolerance=1e-4)
    assert {"Conv", "MaxPool", "ConvTranspose"} <= set(model.operators)


def test_the_versions_are_pinned_and_the_bytes_repeat():
    x = kt.matrix("x", shape=(None, 3))
    y = kt.tanh(x @ kt.shared(randn(3, 2, dtype="float32"), "w"))
    model = exported([x], y)
    assert (model.model.ir_version, [o.version for o in model.model.opset_import]) == (8, [18])
    assert model.operators == ["MatMul", "Tanh", "Identity"]
    assert shapes_of([*model.model.graph.input, *model.model.graph.output]) == [
        ["x_axis0", 3],
        ["x_axis0", 2],
    ]
    assert model.model.SerializeToString() == exported([x], y).model.SerializeToString()


def test_names():
    names = ["x", "x", "x_1", None, "", "größe / 長さ:0", "a\nb\0\ud800"]
    inputs = [kt.vector(name) for name in names]
    weights = [kt.shared([float(i)] * 2, name) for i, name in enumerate(["w", "w", "x", None])]
    hidden = sum(inputs) * weights[0] + weights[1] * weights[2] + weights[3]
    total = hidden.sum()
    hidden.name, total.name = "hidden", "t1"
    model = exported(inputs, [total, {"again": total}, total + 1, inputs[0], weights[1]])
    assert model.inputs == ["x", "x_2", "x_1", "input", "input_1", names[5], r"a\nb\x00\ud800"]
    assert model.outputs == ["t1", "again", "output", "x_3", "w"]
    stored = {name: value[0] for name, value in weights_of(model).items() if value.size == 2}
    assert stored == {"w_1": 0, "w_2": 1, "x_4": 2, "weight": 3}
    assert "hidden" in [node.output[0] for node in model.model.graph.node]
    results = model(*[np.ones(2, "float32")] * len(inputs))
    assert [y.tolist() for y in results] == [10, 10, 11, [1, 1], [1, 1]]
    assert [x.name for x in inputs] == names


def test_inputs_may_be_keyed_unused_or_computed():
    x, unused, scale = kt.vector("x"), kt.scalar("unused"), kt.shared(2.0)
    hidden = kt.erfinv(x)
    model = exported({"features": hidden, "spare": unused}, hidden * scale, givens={scale: 3.0})
    assert model.inputs == ["features", "spare"]
    assert model(np.float32([1, 2]), np.float32(0))[0].tolist() == [3, 6]


def test_weights_are_stored_once_as_they_are_and_nothing_is_updated():
    x, w, calls = kt.matrix(), kt.shared(randn(30, 30, dtype="float32"), "w"), kt.shared(1.0)
    calls.default_update = calls + 1
    y, _ = kt.scan(lambda h, _: (h @ w + h @ w.T * calls, None), x, length=2)
    large = [value for value in weights_of(exported([x], y)).values() if value.size > 9]
    assert_same(large, [w.get_value()], 0)
    assert calls.get_value() == 1


def test_float32_leaves_no_float64():
    x, w = kt.tensor3(dtype="float64"), kt.shared(randn(2, 3, 2))
    y, _ = kt.scan(lambda h, _: (kt.gammaln(3 + kt.tanh(h)), None), kt.conv(x, w), length=2)
    array = randn(2, 3, 5)
    want, model = y.eval({x: array}), exported([x], y, float32=True)
    assert_same(model(array.astype("float32")), [want.astype("float32")], 1e-4)
    assert "double" not in onnx.printer.to_text(onnx.shape_inference.infer_shapes(model.model))
    assert_same(exported([x], y)(array), [want], 1e-11)


def test_sizes_that_are_inputs():
    def build(x, n):
        tiled = kt.tile(x, (n, 1)).reshape((-1, n))
        return [tiled, kt.arange(n, 20, n), kt.eye(n), kt.pad(x, [(0, n), (n - 1, 0)]), x[n - 1]]

    check(build, [randn(3, 4), np.int32(2)], [randn(5, 1), np.int32(5)])


@pytest.mark.parametrize("reverse", [False, True])
def test_a_loop_of_any_length_with_its_gradient(reverse):
    def build(xs, w):
        def step(h, x):
            inner, _ = kt.scan(lambda a, b: (a + b, None), kt.zeros((), dtype=x.dtype), x)
            return kt.tanh(h @ w + inner), (h, x[::2] > 0, w)

        last, ys = kt.scan(step, w[0], xs, reverse=reverse)
        return [last, *ys, *kt.grad(last.sum() + ys[0].sum(), [xs, w])]

    check(build, *([randn(n, 5), randn(3, 3)] for n in (4, 1, 0)))


def test_a_loop_that_stops():
    def build(x, n):
        last, ys = kt.scan(lambda a, _: (2 * a, a), x, length=n, until=lambda a: a.sum() > 100)
        return [last, ys, ys.shape[0]]

    check(
        build,
        *([np.float32([first, 1]), np.int64(n)] for first, n in [(1, 50), (1, 2), (99, 5), (1, 0)]),
    )


def test_only_the_side_that_is_taken_runs():
    def build(x, i):
        risky = x[i] * x
        pair = kt.ifelse(i < x.shape[0], (risky, risky.sum()), (x[:1], x.sum()))
        return [*pair, kt.ifelse(i < 2, risky, kt.ifelse(i < 99, x, -x))]

    model = check(build, *([randn(3), np.int64(i)] for i in (1, 2, 7, 100)))
    assert model.operators.count("If") == 2 and "Mul" not in model.operators


def test_long_graphs_and_chains_of_branches():
    def build(x):
        for i in range(100):
            x = kt.ifelse(x.sum() > i % 3, x - 0.3, x + 0.4)
        for _ in range(1100):
            x = kt.sin(x)[1:]
        return x.reshape((1, -1))

    check(build, [randn(1105)])


def test_nesting_beyond_what_a_file_can_hold():
    def nested(depth):
        def build(x):
            y = x
            for i in range(depth):
                y = kt.ifelse(x > i, y + 1, x)
            return y

        return build

    check(nested(28), [np.float32(50)], [np.float32(5)])
    with pytest.raises(LimitError, match="more than 28 loops and branches"):
        check(nested(29), [np.float32(50)])


def test_calls_markers_and_prints_leave_only_their_values():
    a = kt.vector(dtype="float64")
    call = kt.OpFromGraph([a], [kt.log(1 + kt.exp(a)), a[::-1]])
    printed = kt.debug.Print(global_fn=lambda op, value: None)
    check(lambda x: [*call(kt.grad_clip(x, -1, 1)), call(printed(2 * x))[0]], [randn(4)])


def test_a_failed_assertion_or_index_fails_the_run():
    x, i = kt.matrix(), kt.vector(dtype="int64")
    model = exported([x, i], kt.require(x, x.sum() > 0)[i, i])
    ones = np.ones((3, 2), "float32")
    assert model(ones, np.array([-1]))[0].tolist() == [1]
    for arguments in [(-ones, np.array([0])), (ones, np.array([2]))]:
        with pytest.raises(Exception, match="out of data bounds"):
            model(*arguments)


class Cube(kt.Op):
    __props__ = ()

    def make_node(self, x):
        return kt.Apply(self, [x], [x.type()])

    def perform(self, node, inputs, output_storage):
        output_storage[0][0] = inputs[0] ** 3


@pytest.mark.parametrize(
    ("build", "named"),
    [
        (lambda x: kt.erfinv(x) + 1, "erfinv"),
        (lambda x: Cube()(x).shape, "Cube"),
        (lambda x: kt.scan(lambda a, b: (a + Cube()(b), None), x[0], x)[0], "Cube"),
        (lambda x: kt.ifelse(x.sum() > 0, x, kt.linalg.eigh(x)[1]), "Eigh"),
        (lambda x: kt.real(kt.erf(1j * x)), "erf.*complex"),
        (lambda x: x + kt.RandomStream(0).normal((2,)), "random numbers"),
        (lambda x: x + kt.random.NumPyStream(0).normal((2,)), "random numbers"),
    ],
)
def test_what_cannot_be_exported_is_named_and_the_old_file_stays(build, named, tmp_path):
    path, x = tmp_path / "model.onnx", kt.matrix()
    path.write_bytes(b"old")
    line = build.__code__.co_firstlineno
    with pytest.raises(UnsupportedError, match=f"(?s)cannot export .*{named}.*onnx.py:{line}:"):
        export_onnx(path, [x], build(x))
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


def test_any_operation_on_weights_alone_is_computed_now():
    w = kt.shared(np.eye(3) + 0.1)
    check(
        lambda x: x @ Cube()(w) @ kt.linalg.eigh(w)[0][:, None] + kt.erfinv(w[0, 1]), [randn(2, 3)]
    )


@pytest.mark.parametrize("stream", [kt.RandomStream, kt.random.NumPyStream])
def test_noise_that_a_shared_switch_turns_off_is_left_out(stream):
    noisy, draws = kt.shared(0.0), stream(0)

    def dropout(x):
        return kt.where(noisy, x * draws.uniform(x.shape), x * 0.5)

    def build(xs):
        return kt.scan(lambda h, x: (dropout(h + x), None), dropout(xs[0]), xs)[0]

    check(build, [randn(3, 2)])


@pytest.mark.parametrize("asked", [False, True])
def test_weights_go_beside_the_file_if_asked_or_if_it_cannot_hold_them(
    tmp_path, monkeypatch, asked
):
    if not asked:
        monkeypatch.setattr("kroton.io.onnx.model._LARGEST_FILE", 100)
    x, a, b, path = kt.matrix("x"), floats(30, 20), floats(40, 20).T, tmp_path / "model.onnx"
    export_onnx(path, [x], x @ kt.shared(a) @ kt.shared(b), external_data=asked)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["model.onnx", "model.onnx.data"]
    assert path.stat().st_size < a.nbytes
    batch = floats(2, 30)
    assert_same(Exported(path)(batch), [batch @ a @ b], 1e-4)
    assert_same(kt.io.import_onnx(path)(batch).eval(), batch @ a @ b, 1e-4)


def test_bad_arguments(tmp_path):
    path, x, z = tmp_path / "model.onnx", kt.matrix("x"), kt.vector("z", dtype="complex64")
    unfit = kt.shared(np.ones((2, 3), "float32"))
    for error, message, arguments in [
        (ArgumentError, "path of a file first", ([x], x, path)),
        (ArgumentError, "nothing to export", (path, [x], [])),
        (GraphTypeError, "an array is not one", (path, [np.ones(2)], x)),
        (GraphTypeError, "shared variable .* cannot be an input", (path, [unfit], unfit)),
        (MissingInputError, "x.* is needed", (path, [], x + 1)),
        (UnsupportedError, "real and imaginary parts", (path, [z], abs(z))),
        (UnsupportedError, "no dense tensor", (path, [x], kt.sparse.from_dense(x))),
        (ShapeError, "3 columns and the second has 2 rows", (path, [x], x + unfit @ unfit)),
        (FileNotFoundError, "no directory", (tmp_path / "absent" / "model.onnx", [x], x)),
    ]:
        with pytest.raises(error, match=message):
            export_onnx(*arguments)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize(
    "options",
    [{}, {"stride": 3, "padding": 1}, {"stride": 2, "dilation": 2, "padding": 3, "groups": 2}],
    ids=str,
)
def test_a_float64_convolution_keeps_its_digits_in_every_role(rank, options):
    def build(x, w):
        y = kt.conv(x, w, **options)
        return [y, *kt.grad(kt.sum(kt.sin(y)), [x, w])]

    w = randn(6, 4 // options.get("groups", 1), *(3, 2, 1)[:rank])
    calls = [randn(2, 4, *(8, 5, 3)[:rank]), w], [randn(1, 4, *(4, 7, 2)[:rank]), w]
    check(build, *calls, tolerance=1e-11)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_max_pooling_passes_on_a_nan_wherever_it_lies(dtype):
    images = np.where(np.eye(16), np.nan, randn(16, 16)).astype(dtype).reshape(16, 1, 4, 4)
    both_infinities = np.where(np.isnan(images), np.inf, -np.inf).astype(dtype)
    check(lambda x: kt.max_pool(x, (3, 3), 2, 1), [images], [both_infinities])


def test_a_long_float32_sum_does_not_drift():
    check(lambda x: [x.sum(0), x.mean(0)], [np.full((10**6, 2), 0.1, "float32")], tolerance=1e-6)


def test_a_small_probability_keeps_its_digits_and_a_gate_its_speed():
    x, logits = kt.vector(), np.float32([-80, -30, -17, 0, 30])
    (found,) = exported([x], kt.sigmoid(x))(logits)
    np.testing.assert_allclose(found, 1 / (1 + np.exp(-logits.astype(float))), 1e-6)
    assert exported([x], kt.silu(x)).operators == ["Sigmoid", "Mul", "Identity"]


MISFITS = {
    "broadcast": (lambda x, y: x + y, (1, 3)),
    "declared": (lambda x, y: x.sum() + kt.specify_shape(y, (3, 3)), (2, 3)),
    "empty maximum": (lambda x, y: x + y.max(0), (0, 3)),
    "too few for topk": (lambda x, y: x.sum() + kt.topk(y, 3)[0], (3, 2)),
    "small image": (lambda x, y: x.sum() + kt.max_pool(y[None, None], (3, 3)), (2, 2)),
    "longer sequence": (lambda x, y: kt.scan(lambda c, r: (c + r[1], c), x[0], (x, y))[0], (4, 3)),
    "in a loop": (lambda x, y: kt.scan(lambda c, r: (c + r, c), x[0], y)[0], (3, 1)),
    "growing state": (lambda x, y: kt.scan(lambda c, r: (r, r), x[0], y)[0], (3, 4)),
    "in a branch": (lambda x, y: kt.ifelse(x.sum() > 0, x + y, x), (1, 3)),
}


@pytest.mark.parametrize("name", MISFITS)
def test_sizes_that_kroton_refuses_fail_in_the_runtime_too(name):
    build, shape = MISFITS[name]
    model = check(build, [np.ones((3, 3)), randn(3, 3)])
    with pytest.raises(Exception, match="the_sizes_do_not_fit"):
        model(np.ones((3, 3)), np.ones(shape))


def test_sizes_are_not_checked_on_a_side_that_is_not_taken():
    check(MISFITS["in a branch"][0], [-np.ones((3, 3)), np.ones((1, 3))])


def test_a_huge_unsigned_index_does_not_count_from_the_end():
    model = check(lambda x, i: x[i], [randn(3), np.uint64([2])])
    with pytest.raises(Exception, match="out of data bounds"):
        model(randn(3), np.uint64([2**64 - 1]))


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (kt.linalg.inv, "singular"),
        (lambda a: kt.linalg.solve(a, a), "singular"),
        (lambda a: kt.linalg.solve_triangular(a, a, lower=True), "singular"),
        (kt.linalg.cholesky, "not_positive_definite"),
    ],
)
def test_a_matrix_that_cannot_be_factored_is_an_error(build, cause):
    model = check(build, [np.eye(2)[None] + 1])
    with pytest.raises(Exception, match=cause):
        model(np.array([np.eye(2), [[1, 0], [0, 0]]]))


def test_a_matrix_that_cannot_be_factored_may_give_nan():
    def build(a):
        solvers = kt.linalg.solve, kt.linalg.solve_triangular
        return [kt.linalg.inv(a, on_error="nan"), *(f(a, a, on_error="nan") for f in solvers)]

    check(build, [np.array([np.eye(2) + 1, [[1, 0], [0, 0]]])])


def test_a_negative_label_is_an_error_unless_it_is_ignored():
    scores = randn(2, 3)
    model = check(
        lambda x, y: kt.cross_entropy(x, y, ignore_index=-100), [scores, np.array([2, -100])]
    )
    with pytest.raises(Exception, match="out of data bounds"):
        model(scores, np.array([2, -1]))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_norms_keep_their_range_in_a_float32_file(dtype):
    x = kt.matrix(dtype=dtype)
    rows = np.float32([[3, 4], [3e30, 4e30], [3e-30, 4e-30], [0, 0], [np.inf, 1], [np.nan, 1]])
    (found,) = exported([x], kt.norm(x, 2, 1), float32=True)(rows)
    np.testing.assert_allclose(found, [5, 5e30, 5e-30, 0, np.inf, np.nan], 1e-6)


def test_a_masked_softmax_is_one_kernel_and_zero_where_all_is_hidden():
    scores = np.float32([[1, 2], [3, -np.inf], [-np.inf, -np.inf], [-np.inf, np.nan]])
    assert "Softmax" in check(SafeSoftmax((1,)), [scores]).operators
