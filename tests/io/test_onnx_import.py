"""Importing ONNX files: ONNX's own cases, round trips, the module, and files that are refused."""

import os
import pickle

import numpy as np
import pytest

import kroton as kt
from exporting import Exported, exported, onnx, run_imported
from kroton import nn, optim
from kroton.core.traversal import ancestors
from kroton.errors import ArgumentError, CheckError, DataError, ShapeError, UnsupportedError
from kroton.io import export_onnx, import_onnx
from kroton.transforms.attention.primitives import Attention
from onnx_cases import numeric_cases
from support import assert_same, floats, variables_like

pytest.importorskip("onnx.parser")

OPERATORS = """
    argmax batch_normalization bitshift center_crop_pad col2im conv convtranspose cumsum
    depthtospace dft div dropout einsum expand gather gatherelements gathernd gemm gridsample gru
    hardmax if_ convinteger layernormalization loop lstm maxunpool mod nonmaxsuppression onehot pad
    pow qlinearconv qlinearmatmul rangeop reducemax reducesum reshape resize reversesequence rnn
    rotaryembedding scan slice softmax split squeeze tensorscatter topk trilu unique
"""


@pytest.fixture
def written(tmp_path):
    """Writes a model from ONNX's text form, with arrays or tensors as its initializers."""

    def write(graph, opset=18, folder=tmp_path, **weights):
        header = f'<ir_version: 10, opset_import: ["" : {opset}, "own" : 1]> '
        model = onnx.parser.parse_model(header + graph)
        for name, x in weights.items():
            tensor = x if isinstance(x, onnx.TensorProto) else onnx.numpy_helper.from_array(x)
            tensor.name = name
            model.graph.initializer.append(tensor)
        (folder / "model.onnx").write_bytes(model.SerializeToString())
        return folder / "model.onnx"

    return write


def assert_like_the_runtime(path, *calls, tolerance=1e-5):
    model, runtime = kt.jit(import_onnx(path)), Exported(path)
    for arrays in calls:
        found = model(*arrays)
        assert_same(found if isinstance(found, tuple) else [found], runtime(*arrays), tolerance)


def test_a_slice_of_onnxs_own_cases():
    cases = [case for case in numeric_cases(OPERATORS.split()) if case.name != "test_scan_sum"]
    cases = [case for case in cases if "expanded" not in case.name and case.passes_in_runtime]
    assert len(cases) > 200
    for case in cases:
        try:
            case.run("reference")
        except Exception as error:
            error.add_note(case.name)
            raise


def with_gradient(y, x):
    return [y, kt.grad(kt.sin(y).sum(), x)]


ROUND_TRIPS = {
    "convolution": lambda x: kt.conv(x[:, None], floats(2, 1, 3, 3), stride=2, padding="same"),
    "pooling": lambda x: kt.max_pool(x, (2, 2), ragged=True) + kt.avg_pool(x, (2, 2), ragged=True),
    "indexing": lambda x: kt.inc_subtensor(x[:, [0, 2, 0]], x[:, ::-1][:, :3]),
    "sorting": lambda x: kt.sort(x, 1) * kt.cumsum(x, 2),
    "softmax": lambda x: kt.log_softmax(kt.layer_norm(x) @ x.mT),
    "loop": lambda x: kt.scan(lambda h, row: (kt.tanh(h + row), h), x[0], x)[1],
    "while": lambda x: kt.while_loop(lambda y: abs(y).sum() < 500, lambda y: y * 2, x),
    "branch": lambda x: kt.cond(x.shape[0] > 1, kt.exp, lambda x: x * 3, x),
}


@pytest.mark.parametrize("name", ROUND_TRIPS)
def test_what_is_exported_imports_again(name, tmp_path):
    (x,), path = variables_like([floats(2, 5, 4)]), tmp_path / "model.onnx"
    outputs = with_gradient(ROUND_TRIPS[name](x), x)
    export_onnx(path, [x], outputs)
    original, model = kt.function([x], outputs, backend="reference"), import_onnx(path)
    for array in floats(2, 5, 4), floats(1, 3, 6):
        found = run_imported(model, onnx.load(path), [array], backend=None)
        assert_same(found, original(array), 1e-4)


NETWORK = """
    net (float[n, 3] x, float[n, 2] shift) => (float[n, 2] y, float[n, 4] hidden) {
        product = Gemm <transB = 1> (x, w, b)
        normal = BatchNormalization(product, gain, b, mean, variance)
        hidden = Tanh(normal)
        scores = MatMul(hidden, v)
        halved = Mul(scores, half)
        y = Add(halved, shift)
    }
"""
X, SHIFT = floats(5, 3), floats(5, 2)


@pytest.fixture
def network(written):
    vectors = {name: floats(4, seed=i) ** 2 for i, name in enumerate(["b", "gain", "mean"])}
    others = {"variance": np.ones(4, "float32"), "half": np.array(0.5, "float32")}
    return written(NETWORK, w=floats(4, 3), v=floats(4, 2), **vectors, **others)


def test_inputs_go_in_order_or_by_name(network):
    model, (wanted, _) = import_onnx(network), Exported(network)(X, SHIFT)
    assert (model.input_names, model.output_names) == (("x", "shift"), ("y", "hidden"))
    assert_same(model(X, shift=SHIFT)[0].eval(), wanted, 1e-5)
    assert_same(kt.jit(model)(shift=SHIFT, x=X.astype("float64"))[0], wanted, 1e-5)
    for inputs, named, problem in [
        ([X], {}, "'shift' is missing"),
        ([X, SHIFT, X], {}, "3 were given"),
        ([X, SHIFT], {"x": X}, "'x' was given twice"),
        ([X, SHIFT], {"z": X}, "'z' is not one of them"),
    ]:
        with pytest.raises(ArgumentError, match=problem):
            model(*inputs, **named)
    with pytest.raises(ShapeError, match=r"'x' takes the shape \[None, 3\]"):
        model(SHIFT, SHIFT)


def test_floats_are_not_taken_for_integers(written):
    model = import_onnx(written("g (int32[n] x) => (int32[n] y) { y = Neg(x) }"))
    assert_same(model([1, 2]).eval(), np.int32([-1, -2]))
    for bad in [0.5], [2**40]:
        with pytest.raises(ArgumentError, match="takes int32"):
            model(bad)


def test_weights_are_parameters_and_statistics_are_frozen(network):
    model = import_onnx(network)
    assert set(model.named_parameters()) == {f"weights.{name}" for name in ("w", "v", "b", "gain")}
    assert set(model.named_state()) == {"weights.mean", "weights.variance"}
    kt.check_grad(lambda x: model(x, SHIFT)[0], [X])


def test_a_model_is_tuned_and_then_saved_pickled_and_exported(network, tmp_path):
    model, optimizer = import_onnx(network), optim.Adam(0.05)

    @kt.jit
    def step(x):
        loss = (model(x, SHIFT)[0] ** 2).mean()
        optimizer.updates(loss, model.parameters())
        return loss

    losses = [step(X) for _ in range(60)]
    assert losses[-1] < losses[0] / 10
    tuned, fresh, x = model(X, SHIFT)[0].eval(), import_onnx(network), kt.matrix("x")
    kt.io.save(tmp_path / "tuned", model=model)
    kt.io.load(tmp_path / "tuned", model=fresh)
    network.unlink()
    pickled = pickle.dumps(model)
    assert b"importing" not in pickled
    for copy in fresh, pickle.loads(pickled):
        assert_same(copy(X, SHIFT)[0].eval(), tuned)
    assert_same(exported([x], model(x, SHIFT)[0])(X), [tuned], 1e-5)


@pytest.mark.parametrize("narrow", [nn.quantize, lambda model: nn.convert(model, "bfloat16")])
def test_a_model_in_fewer_bits(written, narrow):
    graph = """
        g (int64[n] ids) => (float[n, 32] y) {
            rows = Gather(table, ids)
            hidden = MatMul(rows, w)
            y = Gemm <transB = 1> (hidden, v)
        }
    """
    path = written(graph, table=floats(9, 64), w=floats(64, 96) / 8, v=floats(32, 96) / 10)
    model, ids = narrow(import_onnx(path)), np.int64([3, 8, 0])
    assert all(x.dtype != "float32" for x in model.named_variables().values())
    assert_same(kt.jit(model)(ids), Exported(path)(ids)[0], 0.05)


def test_an_axis_broadcasts_or_the_call_fails(written):
    path = written('g (float[a] x, float[b] y) => (float[c] z) { ["join"] z = Add(x, y) }')
    assert_like_the_runtime(path, [floats(1), floats(3)], [floats(3), floats(1)], [floats(3)] * 2)
    x, y = kt.vector("x"), kt.vector("y")
    with pytest.raises(ShapeError, match=r"(?s)Add 'join' in model.onnx.*declared with size 1"):
        kt.function([x, y], import_onnx(path)(x, y))(floats(1), floats(3))


def test_sizes_that_a_file_computes_stay_symbolic(written):
    graph = """
        g (float[n, m] x) => (float[n, m, m] y) <int64[1] last = {-1}, int64[3] ones = {1, 1, 1}> {
            shape = Shape(x)
            narrow = Cast <to = 6> (shape)
            wide = Cast <to = 7> (narrow)
            longer = Concat <axis = 0> (wide, last)
            column = Reshape(x, longer)
            width = Gather(wide, last)
            asked = Concat <axis = 0> (last, width, width)
            kept = Equal(asked, last)
            sizes = Where(kept, ones, asked)
            y = Expand(column, sizes)
        }
    """
    x = kt.matrix("x")
    f = kt.function([x], import_onnx(written(graph))(x))
    for array in floats(2, 3), floats(4, 1), floats(1, 5):
        assert_same(f(array), np.repeat(array[..., None], array.shape[1], 2))


def test_a_branch_that_changes_the_rank(written):
    graph = """
        g (float[n, m] x) => (float y) <int64[1] one = {1}> {
            width = Shape <start = 1> (x)
            is_one = Equal(width, one)
            y = If <
                then_branch = a () => (float[n] r) { r = Squeeze(x, one) },
                else_branch = b () => (float[n, m] r) { r = Identity(x) }
            > (is_one)
        }
    """
    model, x = import_onnx(written(graph)), kt.matrix("x")
    assert [kt.jit(model)(floats(2, m)).shape for m in (1, 3)] == [(2,), (2, 3)]
    with pytest.raises(CheckError, match="would change a rank"):
        model(x).eval({x: floats(2, 1)})


def test_functions_and_sequences(written):
    graph = """
        g (float[n, 4] x) => (float[n, 2] y) <int64 two = {2}, int64 last = {-1}> {
            parts = SplitToSequence <axis = 1> (x, two)
            part = SequenceAt(parts, last)
            y = own.Leak <slope = 0.25> (part)
        }
        <domain: "own", opset_import: ["" : 18]>
        Leak <slope> (a) => (b) { b = LeakyRelu <alpha: float = @slope> (a) }
    """
    assert_like_the_runtime(written(graph), [floats(3, 4)])


@pytest.mark.parametrize("reduction", ["none", "add", "mul", "max", "min"])
def test_scattering_and_gathering_rows(written, reduction):
    graph = f"""
        g (float[n, 2] x, int64[k, 1] rows, float[k, 2] new) => (float[n, 2] y, float[k, 2] z) {{
            y = ScatterND <reduction = "{reduction}"> (x, rows, new)
            z = GatherND(y, rows)
        }}
    """
    assert_like_the_runtime(written(graph), [floats(4, 2), np.int64([[3], [0], [3]]), floats(3, 2)])


@pytest.mark.parametrize(
    "options",
    [
        "strides = [2, 2], pads = [1, 0, 1, 1], ceil_mode = 1",
        "strides = [2, 3], dilations = [2, 1], ceil_mode = 1",
        'strides = [2, 1], auto_pad = "SAME_LOWER"',
    ],
)
def test_poolings_at_any_size(written, options):
    graph = f"""
        g (float[n, c, h, w] x) => (float[n, c, p, q] a, float[n, c, p, q] b,
            int64[n, c, p, q] i) {{
            a = AveragePool <kernel_shape = [3, 2], {options}> (x)
            b, i = MaxPool <kernel_shape = [3, 2], {options}> (x)
        }}
    """
    assert_like_the_runtime(written(graph, 22), [floats(2, 2, 7, 6)], [floats(2, 2, 8, 9)])


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resizing_at_any_size(written, mode):
    graph = f"""
        g (float[n, c, h, w] x) => (float[n, c, p, q] y) {{
            y = Resize <mode = "{mode}"> (x, , scales)
        }}
    """
    path = written(graph, scales=np.float32([1, 1, 2, 1.5]))
    assert_like_the_runtime(path, [floats(2, 3, 4, 6)], [floats(3, 2, 5, 7)], tolerance=1e-4)
    assert import_onnx(path).parameters() == []


def test_sequences_of_other_lengths_in_both_directions(written):
    graph = """
        g (float[t, n, 3] x, int32[n] lengths) => (float[t, 2, n, 2] y, float[2, n, 2] h) {
            y, h = LSTM <hidden_size = 2, direction = "bidirectional"> (x, w, r, b, lengths)
        }
    """
    path = written(graph, w=floats(2, 8, 3), r=floats(2, 8, 2), b=floats(2, 16))
    assert_like_the_runtime(path, [floats(4, 3, 3), np.int32([4, 1, 2])])


def test_quantizing_along_an_axis(written):
    graph = """
        g (float[n, 3] x) => (int8[n, 3] q, float[n, 3] y) {
            q = QuantizeLinear(x, scale, zero)
            y = DequantizeLinear(q, scale, zero)
        }
    """
    path = written(graph, scale=np.float32([0.1, 0.001, 1]), zero=np.int8([0, 5, -7]))
    assert_like_the_runtime(path, [floats(6, 3)])
    assert import_onnx(path).parameters() == []


@pytest.mark.parametrize(("axis", "is_attention"), [(-1, True), (1, False)])
def test_attention_that_is_spelt_out_becomes_the_primitive(written, axis, is_attention):
    graph = f"""
        g (float[n, t, 4] q, float[n, 4, s] k, float[n, s, 3] v, float[n, 1, s] bias)
            => (float[n, t, 3] y) <float root = {{2.0}}> {{
            product = MatMul(q, k)
            scaled = Div(product, root)
            scores = Add(scaled, bias)
            weights = Softmax <axis = {axis}> (scores)
            y = MatMul(weights, v)
        }}
    """
    path, bias = written(graph), floats(2, 1, 6)
    bias[0, :, 4:] = bias[1] = np.finfo("float32").min
    arrays = [floats(2, 5, 4), floats(2, 4, 6), floats(2, 6, 3), bias]
    assert_like_the_runtime(path, arrays)
    graph = ancestors([import_onnx(path)(*variables_like(arrays))])
    assert any(isinstance(x.producer, Attention) for x in graph) == is_attention


def test_an_imported_model_is_a_layer(tmp_path):
    x, encoder = kt.matrix("x", shape=(None, 3)), nn.Linear(3, 4, rng=0)
    export_onnx(tmp_path / "encoder.onnx", [x], encoder(x))
    head = nn.Linear(4, 2, rng=1)
    model = nn.Sequential(import_onnx(tmp_path / "encoder.onnx").freeze(), head)
    assert model.parameters() == head.parameters()
    assert_same(kt.jit(model)(X), head(encoder(X)).eval(), 1e-5)


def test_every_missing_operator_is_named_at_once(written):
    graph = """
        g (float[n] x, bool c) => (float[n] y) {
            a = own.First(x)
            b = Relu <strange = 1> (a)
            y = If <
                then_branch = t () => (float[n] r) { r = Second(b) },
                else_branch = e () => (float[n] r) { r = StringNormalizer(b) }
            > (c)
        }
    """
    with pytest.raises(
        UnsupportedError, match=r"Relu with strange, Second, StringNormalizer, own.F"
    ):
        import_onnx(written(graph))


@pytest.mark.parametrize(
    ("graph", "error", "problem"),
    [
        ("g (float[n] x) => (float[n] y) { y = Relu(z) }", DataError, "reads 'z' before"),
        ("g (float[n] x) => (float[n] y) { y = Add(x) }", DataError, "cannot have 1 inputs"),
        ("g (float[n] x) => (float[n] y) { y = Concat(x) }", DataError, "lacks the attribute axis"),
        ("g (string[n] x) => (string[n] y) { y = Identity(x) }", UnsupportedError, "STRING"),
        (
            "g (float[n] x) => (float[n] y) { y = own.F(x) }"
            '<domain: "own", opset_import: ["own" : 1]> F (a) => (b) { b = own.F(a) }',
            DataError,
            "'F' calls itself",
        ),
    ],
)
def test_a_graph_that_is_refused(written, graph, error, problem):
    with pytest.raises(error, match=f"cannot import .*model.onnx: .*{problem}"):
        import_onnx(written(graph))


def test_a_node_that_cannot_be_built_is_named(written):
    model = import_onnx(written("g (float[n] x) => (float[n] y) { y = Softmax <axis = 3> (x) }"))
    with pytest.raises(DataError, match=r"the Softmax 'y' of model.onnx is not valid"):
        model(floats(2))
    model = import_onnx(written("g (float[n] x, int64[1] a) => (float y) { y = ReduceSum(x, a) }"))
    with pytest.raises(UnsupportedError, match=r"(?s)axes must be known.*ReduceSum 'y'"):
        model(floats(2), kt.vector(dtype="int64"))


def test_a_damaged_file(network):
    content = network.read_bytes()
    for damaged in b"", b"not a model", content[: len(content) // 2]:
        network.write_bytes(damaged)
        with pytest.raises(DataError, match="cannot import"):
            import_onnx(network)
    model = onnx.ModelProto.FromString(content)
    model.graph.initializer[0].raw_data = b"short"
    network.write_bytes(model.SerializeToString())
    with pytest.raises(DataError, match=r"'w' is no float32\[4, 3\]"):
        import_onnx(network)


SUM = "g (float[4] x) => (float[4] y) { y = Add(x, w) }"


def external(**fields):
    tensor = onnx.TensorProto(data_type=onnx.TensorProto.FLOAT, dims=[4], data_location="EXTERNAL")
    for key, value in fields.items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor


@pytest.fixture
def folder(tmp_path):
    """A model's folder, with data in it and beside it."""
    inside = tmp_path / "model"
    (inside / "parts").mkdir(parents=True)
    for file in inside / "parts" / "data", tmp_path / "private":
        np.arange(6, dtype="float32").tofile(file)
    (inside / "link").symlink_to(tmp_path / "private")
    (inside / "up").symlink_to(tmp_path)
    (inside / "loop").symlink_to(inside / "loop")
    os.mkfifo(inside / "pipe")
    return inside


def test_external_data_is_read_from_the_models_folder(written, folder):
    path = written(SUM, folder=folder, w=external(location="parts/data", offset=8, length=16))
    assert_same(import_onnx(path)([0, 0, 0, 0]).eval(), np.float32([2, 3, 4, 5]))


def test_a_hubs_cache_links_the_model_and_its_data(written, folder, tmp_path):
    (snapshot := tmp_path / "snapshot").mkdir()
    (snapshot / "m.onnx").symlink_to(written(SUM, folder=folder, w=external(location="m.data")))
    (snapshot / "m.data").symlink_to(folder / "parts" / "data")
    assert_same(import_onnx(snapshot / "m.onnx").weights["w"].get_value(), np.float32([0, 1, 2, 3]))


@pytest.mark.parametrize("as_constant", [False, True])
@pytest.mark.parametrize("location", ["../private", "{}/private", "link", "up/private", "a\0b"])
def test_a_file_cannot_read_outside_its_folder(written, folder, tmp_path, location, as_constant):
    tensor = external(location=location.format(tmp_path))
    path = written(SUM, folder=folder, w=tensor)
    if as_constant:
        model = onnx.ModelProto.FromString(path.read_bytes())
        model.graph.ClearField("initializer")
        model.graph.node.insert(0, onnx.helper.make_node("Constant", [], ["w"], value=tensor))
        path.write_bytes(model.SerializeToString())
    with pytest.raises(DataError, match="outside the model's folder"):
        import_onnx(path)


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"location": "absent"}, "is missing"),
        ({"location": "pipe"}, "not a file"),
        ({"location": "loop"}, "external data 'loop'"),
        ({}, "not a file"),
        ({"location": "parts/data", "offset": 12}, "takes 16 bytes"),
        ({"location": "parts/data", "offset": -4}, "takes 16 bytes"),
        ({"location": "parts/data", "length": 2**40}, "takes 16 bytes"),
        ({"location": "parts/data", "offset": "x"}, "has the external data"),
    ],
)
def test_external_data_that_is_damaged(written, folder, fields, problem):
    with pytest.raises(DataError, match=problem):
        import_onnx(written(SUM, folder=folder, w=external(**fields)))
