"""Exporting NNabla's graphs to ONNX."""

import nnabla.functions as F
import nnabla.parametric_functions as PF
import numpy as np
import pytest
from nnabla.utils.converter import export_onnx

import nnabla as nn
from exporting import Exported
from kroton.errors import UnsupportedError
from support import assert_same, randn

pytestmark = pytest.mark.usefixtures("clean_state")


def test_a_network(tmp_path):
    images, labels = nn.Variable((2, 3, 8, 8)), nn.Variable((2,)).apply(name="labels")
    h = PF.convolution(images, 4, (3, 3), pad=(1, 1), name="first")
    h = F.max_pooling(F.relu(PF.batch_normalization(h, batch_stat=False)), (2, 2))
    a, b = F.split(F.reshape(h, (2, 2, -1)), axis=1)
    y = F.softmax(PF.affine(a * 0.5 + b, 5) + PF.embed(labels, 7, 5)).apply(name="y")
    images.d, labels.d = randn(2, 3, 8, 8), [6, 1]
    y.forward()
    export_onnx(tmp_path / "model.onnx", [{"images": images}, labels], [y, {"flat": a}])

    model = Exported(tmp_path / "model.onnx")
    assert (model.inputs, model.outputs) == (["images", "labels"], ["y", "flat"])
    assert "first/conv/W" in [x.name for x in model.model.graph.initializer]
    assert_same(model(images.d.astype("float32"), np.array([6, 1])), [y.d, a.d])

    export_onnx(tmp_path / "head.onnx", [h, labels], y)
    assert_same(Exported(tmp_path / "head.onnx")(h.d, np.array([6, 1])), [y.d])


def test_what_is_refused(tmp_path):
    x = nn.Variable((2, 3))
    with pytest.raises(UnsupportedError, match="random numbers"):
        export_onnx(tmp_path / "model.onnx", x, F.dropout(x))
    with pytest.raises(UnsupportedError, match="Sink"):
        export_onnx(tmp_path / "model.onnx", x, F.sink(x))
    with pytest.raises(TypeError, match="must be Variables"):
        export_onnx(tmp_path / "model.onnx", np.ones(2), x)


@pytest.mark.parametrize(
    ("layer", "switch"),
    [
        (PF.batch_normalization, "batch_stat"),
        (PF.fused_batch_normalization, "batch_stat"),
        (PF.mean_subtraction, "update_running_mean"),
    ],
)
def test_statistics_are_exported_for_inference_only(tmp_path, layer, switch):
    x = nn.Variable.from_numpy_array(randn(4, 3).astype("float32"))
    training, inference = layer(x), layer(x, **{switch: False})
    nn.forward_all([training, inference])
    with pytest.raises(UnsupportedError, match=f"{switch}=False"):
        export_onnx(tmp_path / "model.onnx", x, training)
    export_onnx(tmp_path / "model.onnx", x, inference)
    assert_same(Exported(tmp_path / "model.onnx")(x.d), [inference.d])


def test_a_normalisation_without_running_statistics_is_exported(tmp_path):
    x = nn.Variable.from_numpy_array(randn(4, 3).astype("float32"))
    y = F.batch_normalization(x, None, None, None, None)
    y.forward()
    export_onnx(tmp_path / "model.onnx", x, y)
    assert_same(Exported(tmp_path / "model.onnx")(x.d), [y.d])
