"""Files of parameters, states and networks; modules; and the tools that look at a graph."""

import io
import os
import shutil
import zipfile
from pathlib import Path

import nnabla.functions as F
import nnabla.parametric_functions as PF
import nnabla.solvers as S
import numpy as np
import pytest
from nnabla.experimental.viewers import SimpleGraph
from nnabla.models.imagenet.base import ImageNetBase
from nnabla.utils.communicator_util import create_communicator, single_or_rankzero
from nnabla.utils.inspection import TimeProfiler, pprint
from nnabla.utils.load import load
from nnabla.utils.nnp_graph import NnpLoader, NnpNetworkPass
from nnabla.utils.profiler import GraphProfiler, GraphProfilerCsvWriter
from nnabla.utils.save import save
from numpy.testing import assert_allclose

import nnabla as nn
from kroton.errors import DataError, ShapeError, UnsupportedError
from nnabla_support import value

HERE = Path(__file__).parent


@pytest.fixture(autouse=True)
def _no_parameters():
    nn.clear_parameters()
    yield
    nn.clear_parameters()


def given(*shape):
    return nn.Variable.from_numpy_array(np.random.RandomState(0).randn(*shape).astype("float32"))


def held():
    return {name: v.d.tolist() for name, v in nn.get_parameters(grad_only=False).items()}


def contents(x, y, **names):
    network = {"name": "n", "batch_size": x.shape[0], "outputs": {"y": y}}
    return {"networks": [{**network, "names": {"x": x, **names}}]}


@pytest.mark.parametrize("suffix", [".h5", ".protobuf", ".nnp"])
@pytest.mark.parametrize("damage", ["cut", "empty", "text"])
def test_a_damaged_file_is_named_and_changes_nothing(tmp_path, suffix, damage):
    data, path = (HERE / f"small_net{suffix}").read_bytes(), tmp_path / f"bad{suffix}"
    path.write_bytes({"cut": data[:-7], "empty": b"", "text": b"<html>404</html>"}[damage])
    nn.parameter.get_parameter_or_create("net/c/conv/b", (2,))
    for reader in (nn.load_parameters, load, NnpLoader):
        with pytest.raises(DataError, match=f"bad{suffix} is (damaged|empty)"):
            reader(str(path))
    assert held() == {"net/c/conv/b": [0, 0]}


@pytest.mark.parametrize("suffix", [".h5", ".nnp"])
def test_a_flipped_bit_is_found(tmp_path, suffix):
    x, path = given(2, 3), tmp_path / f"a{suffix}"
    y = PF.affine(x, 4)
    nn.save_parameters(path) if suffix == ".h5" else save(path, contents(x, y))
    data = bytearray(path.read_bytes())
    data[data.index(nn.get_parameters()["affine/W"].d.tobytes())] ^= 1
    path.write_bytes(data)
    with pytest.raises(DataError, match="damaged"):
        nn.load_parameters(path)


def test_a_shape_that_differs_loads_nothing():
    nn.parameter.get_parameter_or_create("net/out/affine/b", (1,))
    with pytest.raises(ShapeError, match=r"net/out/affine/b has shape \(3,\)"):
        nn.load_parameters(str(HERE / "small_net.h5"))
    assert held() == {"net/out/affine/b": [0]}


def test_an_unknown_function_loads_nothing(tmp_path):
    with zipfile.ZipFile(HERE / "small_net.nnp") as old:
        old.extractall(tmp_path)
    text = tmp_path / "network.nntxt"
    text.write_bytes(b"\xef\xbb\xbf" + text.read_bytes().replace(b'"ReLU"', b'"Mystery"'))
    with pytest.raises(UnsupportedError, match="Mystery"):
        load([str(text), *map(str, tmp_path.glob("parameter.*"))])
    assert held() == {}


def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    path = tmp_path / "a.h5"
    path.write_bytes(b"old")
    PF.affine(given(2, 3), 4)
    with pytest.raises(DataError, match="extension"):
        nn.save_parameters(tmp_path / "a.npz")
    monkeypatch.setattr(os, "fsync", lambda file: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        nn.save_parameters(path)
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == b"old"


@pytest.mark.parametrize("suffix", [".h5", ".protobuf"])
def test_file_objects_and_scalars(suffix):
    nn.parameter.get_parameter_or_create("a/s", (), np.array(3, "float32"), need_grad=False)
    file = io.BytesIO()
    nn.save_parameters(file, extension=suffix)
    nn.clear_parameters()
    with nn.parameter_scope("outer"):
        nn.load_parameters(file, extension=suffix)
    assert held() == {"outer/a/s": 3} and not nn.get_parameters()


def varied(x):
    h = PF.layer_normalization(PF.affine(x, (2, 3)), no_bias=True)[:, :, 1:]
    h = F.concatenate(*F.split(h, axis=1)) + F.constant(0.5, (x.shape[0], 4))
    h = F.pad(h.reshape((-1, 1, 2, 2)), (1, 1))
    return F.max_pooling(PF.batch_normalization(h, batch_stat=False, no_scale=True), (2, 2)) * 0.3


@pytest.mark.parametrize("suffix", [".nnp", ".nntxt", ".protobuf"])
def test_a_network_runs_again_at_another_batch_size(tmp_path, suffix):
    x, wider, path = given(2, 5), given(3, 5), str(tmp_path / f"a{suffix}")
    save(path, contents(x, varied(x)), include_params=True)
    want = value(varied(wider))
    nn.clear_parameters()
    network = NnpLoader(path).get_network("n", 3)
    network.inputs["x"].d = wider.d
    assert_allclose(value(network.outputs["y"]), want, 1e-5)
    assert nn.get_parameters()["affine/W"] == network.variables["affine/W"]


def test_a_network_that_folds_its_batch_keeps_its_size(tmp_path):
    x, path = given(2, 3, 4), str(tmp_path / "a.nnp")
    y = PF.affine(x.reshape((6, 4)), 2)
    save(path, contents(x, y))
    network = NnpLoader(path).get_network("n")
    network.inputs["x"].d = x.d
    assert_allclose(value(network.outputs["y"]), value(y), 1e-5)


def test_edits_to_a_loaded_network(tmp_path, monkeypatch):
    x, path = given(2, 3, 4, 4), tmp_path / "nnabla_data/nnp_models/imagenet/mine.nnp"
    pooled = F.average_pooling(F.relu(PF.batch_normalization(x)), (4, 4))
    path.parent.mkdir(parents=True)
    save(path, contents(x, PF.affine(pooled, 2), pooled=pooled))
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    model, edits, larger = ImageNetBase(), NnpNetworkPass(), given(1, 3, 6, 6)
    model._load_nnp("mine.nnp", "mine.nnp")
    edits.set_variable("x", model.get_input_var(larger))
    edits.set_batch_normalization_batch_stat_all(False)
    edits.remove_and_rewire("@n/ReLU")
    model.configure_global_average_pooling(edits, True, False, "AveragePooling", by_type=True)
    edits.use_up_to("pooled")
    edits.fix_parameters()
    network = model.nnp.get_network("n", callback=edits)
    (y,) = network.outputs.values()
    assert not y.need_grad and network.inputs == {"x": larger}
    assert_allclose(value(y), larger.d.mean((2, 3), keepdims=True), 1e-3)


def test_a_loaded_graph_is_applied_to_new_variables(tmp_path):
    x, path = given(2, 3), tmp_path / "a.nnp"
    graph = nn.graph_def.create_graph_from_variable("n", F.tanh(PF.affine(x, 2)))
    graph.save(path)
    wider = given(5, 3)
    want = value(F.tanh(PF.affine(wider, 2)))
    nn.clear_parameters()
    loaded = nn.graph_def.load(path)
    assert_allclose(value(loaded(wider)), want, 1e-5)
    assert loaded.networks["n"](batch_size=4).shape == (4, 2)
    assert list(loaded.get_parameters()) == ["affine/W", "affine/b"] and held() == {}


def test_a_shape_that_depends_on_data_needs_the_data():
    x = given(6)
    graph = nn.graph_def.create_graph_from_variable("n", F.bool_gather(x, F.greater_scalar(x, 0)))
    with pytest.raises(UnsupportedError, match="auto_forward"):
        graph(x)
    with nn.auto_forward():
        assert_allclose(graph(x).d, x.d[x.d > 0])


LOOP = """network { name: "n" batch_size: 2 repeat_info { id: "r" times: 3 }
  variable { name: "x" type: "Buffer" shape { dim: -1 } }
  variable { name: "w{r}" type: "Parameter" repeat_id: "r" shape { dim: 2 }
             initializer { type: "Constant" multiplier: 2 } }
  variable { name: "in" type: "Buffer" repeat_id: "r" }
  variable { name: "out" type: "Buffer" repeat_id: "r" }
  variable { name: "y" type: "Buffer" }
  function { name: "a" type: "RepeatStart" repeat_id: "r" input: "x" input: "out" output: "in"
             repeat_param { repeat_id: "r" } }
  function { name: "b" type: "Mul2" repeat_id: "r" input: "in" input: "w{r}" output: "out" }
  function { name: "c" type: "RepeatEnd" input: "out" output: "y" repeat_param { repeat_id: "r" } }
}"""


def test_loops_are_unrolled():
    network = NnpLoader(io.StringIO(LOOP)).get_network("n")
    network.inputs["x"].d = np.array([1, 2])
    assert value(network.outputs["y"]).tolist() == [8, 16]
    assert list(held()) == ["w[0]", "w[1]", "w[2]"]


@pytest.mark.parametrize("states", [".h5", ".protobuf"])
def test_training_resumes_from_an_nnp_file(tmp_path, states):
    def step(loss, solver):
        solver.zero_grad()
        loss.forward()
        loss.backward()
        solver.update()
        return value(loss)

    x, solver, path = given(2, 3), S.Adam(0.1), str(tmp_path / "a.nnp")
    loss = F.mean(PF.affine(x, 2) ** 2)
    solver.set_parameters(nn.get_parameters())
    step(loss, solver)
    (tmp_path / "set.csv").write_text("x__0,x__1,x__2\n1,2,3\n")
    user = {"network": "n", "dataset": "d", "data_variables": {"x": "x"}}
    more = {
        "datasets": [{"name": "d", "uri": str(tmp_path / "set.csv"), "batch_size": 1}],
        "optimizers": [{"name": "my_o", "solver": solver, "lr_decay": 0.5, **user}],
        "monitors": [{"name": "m", **user}],
        "executors": [{"name": "e", "network": "n"}],
    }
    save(path, contents(x, loss) | more, include_solver_state=True, solver_state_format=states)
    want = step(loss, solver)
    nn.clear_parameters()
    info = load(path)
    optimizer = info.optimizers["my_o"]
    (fed,) = optimizer.dataset_assign
    fed.variable_instance.d = x.d
    assert_allclose(step(optimizer.target, optimizer.solver), want, 1e-5)
    assert optimizer.scheduler.get_learning_rate(1) == pytest.approx(0.05)
    assert info.monitors["m"].data_iterators["d"]().next()[0].tolist() == [[1, 2, 3]]
    assert [y.name for y in info.executors["e"].output_assign] == ["y"]


class Layer(nn.Module):
    def call(self, x):
        return PF.affine(x, 2) * (1 if self.training else 0)


class TwoLayers(nn.Module):
    def __init__(self):
        self.first, self.rest = Layer(), nn.Sequential(Layer(), ("last", Layer()))

    def call(self, x):
        return self.rest(self.first(x))


def test_modules_own_their_parameters(tmp_path):
    model, other, x = TwoLayers(), TwoLayers(), given(2, 3)
    want = value(model(x))
    assert list(model.get_parameters())[::2] == [
        f"{path}/affine/W" for path in ("@first", "@rest/@layer_0", "@rest/@last")
    ]
    assert held() == {} and model.first.get_path_name() == "@two_layers/@first"
    model.save_parameters(tmp_path / "m.h5")
    other.load_parameters(tmp_path / "m.h5")
    assert_allclose(value(other(x)), want)
    other.training = False
    assert not value(other(x)).any()
    with pytest.raises(DataError, match="no submodule 'first'"):
        Layer().load_parameters(tmp_path / "m.h5")


def test_the_profiler_has_a_row_for_each_function():
    loss, solver, file = F.sum(PF.affine(given(2, 3), 2, name="fc")), S.Sgd(), io.StringIO()
    solver.set_parameters(nn.get_parameters())
    profiler = GraphProfiler(loss, 0, "cpu", solver, n_run=2)
    profiler.run()
    GraphProfilerCsvWriter(profiler, file).write()
    assert [row.function_name for row in profiler.result["backward"]] == ["Affine", "Sum"]
    assert "fc/affine,Affine," in file.getvalue() and "training_n_run" in file.getvalue()


def test_inspection_times_and_prints_each_function(tmp_path, capsys):
    y, profiler = F.relu(PF.affine(given(2, 3), 2)), TimeProfiler("cpu", 0)
    for _ in range(3):
        with profiler.scope("f"):
            y.forward(function_pre_hook=profiler.pre_hook, function_post_hook=profiler.post_hook)
        profiler.calc_elapsed_time()
    profiler.to_csv(tmp_path)
    assert [mean["num"] for mean in profiler.average(1)["f"].values()] == [2, 2]
    assert "ReLU_1,ReLU," in (tmp_path / "profile_detail.csv").read_text()
    assert len(pprint(y, summary=True, hidden=True, printer=True).functions) == 2
    assert capsys.readouterr().out.startswith("affine/Affine(Affine)\n")


def test_the_viewer_keeps_names_as_text():
    pytest.importorskip("graphviz")
    x = given(2, 3).apply(name='<b>"\\N>')
    source = SimpleGraph().create_graphviz_digraph(F.relu(PF.affine(x, 2))).source
    assert source.count("->") == 6 and r'label="<b>\"\\N>"' in source


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
def test_the_viewer_saves_a_picture_beside_its_source(tmp_path):
    pytest.importorskip("graphviz")
    SimpleGraph().save(F.relu(given(2)), tmp_path / "new" / "graph", format="svg")
    assert "digraph" in (tmp_path / "new" / "graph").read_text()
    assert "<svg" in (tmp_path / "new" / "graph.svg").read_text()


def test_what_is_not_provided_says_so():
    with pytest.raises(UnsupportedError, match="pretrained VGG16"):
        nn.models.imagenet.VGG16()


def test_a_single_process_has_no_communicator():
    assert create_communicator() is None and single_or_rankzero()


def test_every_cut_and_changed_value_of_a_protobuf_file_is_found(tmp_path):
    path, solver = tmp_path / "a.protobuf", S.Adam()
    PF.affine(given(2, 2), 2)
    solver.set_parameters(nn.get_parameters())
    before = held()
    for store, restore in (
        (nn.save_parameters, nn.load_parameters),
        (solver.save_states, solver.load_states),
    ):
        store(path)
        restore(path)
        whole = path.read_bytes()
        changed = whole[:-4] + bytes([whole[-4] ^ 1]) + whole[-3:]
        for damaged in (changed, *(whole[:length] for length in range(len(whole)))):
            path.write_bytes(damaged)
            with pytest.raises(DataError, match=r"a\.protobuf"):
                restore(path)
    assert held() == before


def test_a_name_that_is_taken_by_an_empty_scope_loads_nothing(tmp_path):
    nn.save_parameters(tmp_path / "a.h5", {"first": given(2), "second": given(2)})
    with nn.parameter_scope("second"):
        pass
    with pytest.raises(DataError, match="second"):
        nn.load_parameters(tmp_path / "a.h5")
    assert held() == {}


@pytest.mark.parametrize("suffix", [".h5", ".protobuf"])
def test_saving_keeps_the_permissions_of_the_file(tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    path.touch(0o600)
    nn.save_parameters(path, {"w": given(2)})
    assert path.stat().st_mode & 0o777 == 0o600
