"""What `fit`'s checkpoint holds as state, and what it only compares as data."""

import os
import pickle
import shutil

import numpy as np
import pytest
import safetensors.numpy
import scipy.sparse

import kroton as kt
import stored_run
from folders import FIXTURES
from kroton import io, nn, optim
from kroton.data import Batches
from kroton.errors import ArgumentError, DataError
from kroton.train import fit
from resumable import bits

PRIVATE = np.float32([123.25, 456.5, 789.75, 1011.125])


@pytest.fixture(autouse=True)
def _reference():
    with kt.config.change(backend="reference"):
        yield


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.safetensors"


def step_on(data):
    w, rows = kt.shared(0.0, "w"), kt.vector("rows", dtype="int64")
    loss = ((data[rows] - w) ** 2).mean()
    return kt.function([rows], loss, updates=optim.SGD(0.25).updates(loss, [w]))


def train(step, path, epochs=1, **options):
    return fit(step, Batches(np.arange(4), 4), epochs=epochs, checkpoint=path, **options)


@pytest.mark.parametrize("through_state", [False, True])
def test_a_checkpoint_does_not_hold_the_training_data(path, through_state):
    def run(path, epochs):
        step = step_on(kt.shared(PRIVATE, "data"))
        if through_state:
            return train(lambda rows: step(rows), path, epochs, state={"update": step})
        return train(step, path, epochs)

    run(path, 1)
    resumed = run(path, 3)
    assert PRIVATE.tobytes() not in path.read_bytes()
    assert resumed == run(path.with_name("alone"), 3)


@pytest.mark.parametrize("other", [PRIVATE + 1, PRIVATE[::-1], np.tile(PRIVATE, 2)])
def test_resuming_on_other_data_is_refused_and_changes_nothing(path, other):
    train(step_on(kt.shared(PRIVATE, "data")), path)
    step, saved = step_on(kt.shared(other, "data")), path.read_bytes()
    before = bits(step)
    for attempt in lambda: train(step, path, 3), lambda: io.load(path, step=step):
        with pytest.raises(DataError, match=r"`step\.data`.*other data"):
            attempt()
    assert bits(step) == before and path.read_bytes() == saved


def test_a_sparse_matrix_is_data_too(path):
    def step(values):
        matrix = kt.sparse.shared(scipy.sparse.csr_matrix(values[:, None]))
        return step_on(matrix.toarray()[:, 0])

    train(step(PRIVATE), path)
    assert len(train(step(PRIVATE), path, 2)) == 2 and PRIVATE.tobytes() not in path.read_bytes()
    with pytest.raises(DataError, match="other data"):
        train(step(-PRIVATE), path, 3)


def test_save_and_load_keep_the_data(path):
    io.save(path, step=step_on(kt.shared(PRIVATE)))
    io.load(path, step=step_on(data := kt.shared(-PRIVATE)))
    assert (data.get_value() == PRIVATE).all()


def in_a_module(values):
    module = nn.Module()
    module.tables = {"fixed": kt.shared(values)}
    return module.tables["fixed"]


def added_to_a_module(values):
    module = nn.Sequential()
    module.layers.append(kt.shared(values))
    module.parameters()
    return module.layers[0]


@pytest.mark.parametrize(
    "make",
    [
        nn.Parameter,
        in_a_module,
        added_to_a_module,
        lambda values: pickle.loads(pickle.dumps(in_a_module(values))),
        lambda values: next(iter(optim.Average([kt.shared(values)]).values.values())),
        lambda values: optim.Plateau(float(values[0])).rate * kt.ones(4),
        lambda values: kt.shared(values[0]) * kt.ones(4),
    ],
)
def test_what_is_owned_or_scalar_is_restored_without_being_listed(path, make):
    train(step_on(first := make(PRIVATE)), path)
    train(step_on(second := make(2 * PRIVATE)), path, 2)
    assert (second.eval() == first.eval()).all()


def test_an_array_in_state_is_restored(path):
    for epochs, values in (1, PRIVATE), (2, -PRIVATE):
        table = kt.shared(values)
        train(step_on(table), path, epochs, state={"table": table})
        assert (table.get_value() == PRIVATE).all()


@pytest.mark.parametrize("how", ["set", "set alike", "in place", "by a function"])
def test_an_array_that_was_set_during_the_run_stays_state(path, how):
    target = kt.shared(PRIVATE if how == "set alike" else 0 * PRIVATE)

    def validate():
        if how == "in place":
            target.get_value(borrow=True)[:] = PRIVATE
        elif how == "by a function":
            kt.function([], updates={target: kt.constant(PRIVATE)})()
        else:
            target.set_value(PRIVATE)

    train(step_on(target), path, validate=validate)
    for epochs in 2, 3:
        train(step_on(target := kt.shared(-PRIVATE)), path, epochs)
        assert (target.get_value() == PRIVATE).all()


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_run_resumes(path, version):
    shutil.copy(FIXTURES / f"fit_v{version}.safetensors", path)
    history = stored_run.train(stored_run.build(seed=1), path, steps=16)
    left_alone_with_version_1 = [4.635822, 4.501258, 2.432368, 1.697672]
    assert [row["loss"] for row in history] == pytest.approx(left_alone_with_version_1, rel=1e-4)
    assert stored_run.EXAMPLES.tobytes() not in path.read_bytes()


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_run_compares_its_data(path, version):
    shutil.copy(FIXTURES / f"fit_v{version}.safetensors", path)
    run = stored_run.build(examples=-stored_run.EXAMPLES)
    before = bits(run["step"])
    with pytest.raises(DataError, match=r"`step\.examples`.*other data"):
        stored_run.train(run, path, steps=16)
    assert bits(run["step"]) == before


def test_load_takes_the_data_of_a_version_1_run(path):
    shutil.copy(FIXTURES / "fit_v1.safetensors", path)
    run = stored_run.build(examples=-stored_run.EXAMPLES)
    io.load(path, step=run["step"], model=run["model"])
    assert (run["table"].get_value() == stored_run.EXAMPLES).all()
    assert len(stored_run.train(run, path, steps=12)) == 3


def test_a_version_1_run_that_never_moved_its_layers_state_resumes(path):
    shutil.copy(FIXTURES / "fit_bare_v1.safetensors", path)
    model, _ = stored_run.train_without_module_updates(path, 1)
    stored = safetensors.numpy.load_file(path)
    assert (model.layers[2].layer.weight.get_value() == stored["step.weight#1"]).all()
    assert not model.layers[1].mean.get_value().any()
    model, history = stored_run.train_without_module_updates(path, 2)
    assert history[1]["loss"] < history[0]["loss"] and model.layers[1].mean.get_value().all()


def test_an_independent_run_does_not_resume_another_ranks(path, monkeypatch):
    def run(rank, epochs):
        for name, value in {"KROTON_DISTRIBUTED": "off", "PMI_SIZE": 2, "PMI_RANK": rank}.items():
            monkeypatch.setenv(name, str(value))
        return train(step_on(kt.shared(PRIVATE)), path, epochs)

    run(0, 1)
    with pytest.raises(DataError, match="checkpoint of rank 0"):
        run(1, 2)
    assert len(run(0, 2)) == 2


@pytest.mark.posix
def test_a_pipe_cannot_be_a_runs_checkpoint(path):
    os.mkfifo(path)
    with pytest.raises(ArgumentError, match="path of a file"):
        train(step_on(kt.shared(PRIVATE)), path)
