"""The files in pickles/ hold one model, as Theano 0.8 on Python 2 and Theano 1.0.5 saved it."""

import io
import pickle
from inspect import isfunction
from pathlib import Path

import numpy as np
import pytest
import theano.tensor as T
from theano.misc import pkl_utils

import theano
from kroton.errors import ArgumentError, DataError, UnsupportedError
from support import assert_same

FOLDER = Path(__file__).parent / "pickles"
by_writer = pytest.mark.parametrize("writer", ["python2", "theano105"])


def load(name):
    return pickle.loads((FOLDER / name).read_bytes(), encoding="latin1")


@by_writer
def test_a_graph_gives_theanos_value_and_has_a_gradient(writer):
    model = pickle.loads(pickle.dumps(load(f"{writer}_model.pkl")))
    cost, b = model["cost"], model["b"]
    f = theano.function([model["x"], model["t"]], [cost, T.grad(cost, b)])
    before, slope = f(model["images"], model["labels"])
    assert_same(before, np.float32(3.4095612))
    b.set_value(b.get_value() + np.float32([0, 0.01, 0]))
    assert (f(model["images"], model["labels"])[0] - before) * 100 == pytest.approx(
        slope[0, 1], abs=0.02
    )


@by_writer
def test_the_other_attributes_of_a_model(writer):
    model = load(f"{writer}_model.pkl")
    assert model["count"].get_value() == 3 and model["notes"].get_value() == {"a": 1}
    assert model["b"].broadcastable == (True, False) and model["x"].name == "x"
    assert_same(model["activation"](model["w"]).eval(), np.tanh(model["w"].get_value()))
    assert_same(model["draw"].eval(), np.array([0.05574946, 0.50196735]), 1e-7)
    model["mrg"].seed(3)
    assert 0 < model["mrg"].uniform((1,)).eval()[0] < 1
    with pytest.raises(UnsupportedError, match=r"mrg_uniform.*build the model again"):
        model["noise"].eval()


@by_writer
def test_a_function_updates_the_variables_saved_with_it(writer):
    saved, v = load(f"{writer}_function.pkl"), np.ones((1, 8), "float32")
    want = np.sum(1 / (1 + np.exp(-v @ saved["w"].get_value())))
    assert_same([saved["f"](v), saved["f"](v), saved["total"].get_value()], [want, want, 2 * want])


@by_writer
def test_theanos_zip_files(writer):
    saved = pkl_utils.load(FOLDER / f"{writer}.zip")
    assert_same(saved["w"].get_value(), load(f"{writer}_model.pkl")["w"].get_value())
    assert saved["a"].tolist() == [0, 1, 2]


def test_dump_names_arrays_after_their_variables(tmp_path):
    names, path = ["W", "W", "layer.b", "pkl", None], tmp_path / "model.zip"
    params = [theano.shared(np.full(2, float(i)), name) for i, name in enumerate(names)]
    pkl_utils.dump(params, path)
    with np.load(path) as arrays:
        assert [arrays[n][0] for n in ("W", "W_2", "layer.b", "pkl_", "array_0")] == [0, 1, 2, 3, 4]

    def strict(archive):
        return pkl_utils.PersistentSharedVariableID(archive, allow_duplicates=False)

    with pytest.raises(ArgumentError, match="named 'W'"):
        pkl_utils.dump(params, path, persistent_id=strict)
    assert [p.get_value()[0] for p in pkl_utils.load(path)] == [0, 1, 2, 3, 4]
    with pytest.raises(DataError, match="damaged"):
        pkl_utils.load(io.BytesIO(path.read_bytes()[:100]))


@pytest.mark.parametrize("module", [T, T.nnet])
def test_a_model_can_hold_any_function(module):
    functions = [f for name, f in vars(module).items() if isfunction(f) and name[0] != "_"]
    assert functions and pickle.loads(pickle.dumps(functions)) == functions


def test_strip_pickler_drops_test_values():
    x, file = T.vector("x"), io.BytesIO()
    x.tag.test_value, x.tag.note = np.zeros(3), "kept"
    pkl_utils.StripPickler(file).dump(x)
    assert vars(pickle.loads(file.getvalue()).tag) == {"note": "kept"}


@pytest.mark.parametrize(
    "module, prefix",
    [("sandbox.cuda", "CudaNdarray"), ("gpuarray", "GpuArray")],
)
def test_a_shared_variable_that_lived_on_a_gpu(module, prefix):
    def pushed(value):
        return pickle.dumps(value, 2)[2:-1].decode("latin1")

    def instance(path, name, /, **state):
        items = "".join(f"V{key}\n{value}" for key, value in state.items())
        return f"ctheano.{path}\n{name}\n)\x81({items}db"

    value, old = np.float32([[1, 2]]), module == "sandbox.cuda"
    arguments = pushed((value,) if old else (value, None))
    array = f"ctheano.{module}.type\n{prefix}_unpickler\n{arguments}R"
    fields = {"broadcastable": pushed((True, False)), "name": "N", "dtype": "Vfloat32\n"}
    kind = instance(f"{module}.type", f"{prefix}Type", **fields)
    box = instance("gof.link", "Container", storage=f"({array}l", strict="\x89", allow_downcast="N")
    path = f"{module}.{'var' if old else 'type'}"
    text = instance(path, f"{prefix}SharedVariable", name="VW\n", type=kind, container=box)
    w = pickle.loads(f"\x80\x02{text}.".encode("latin1"))
    assert (w.name, w.broadcastable) == ("W", (True, False))
    assert_same((2 * w).eval(), 2 * value)
