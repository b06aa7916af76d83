"""Saving and loading: every kind of state, and every way in which a file can be wrong."""

import itertools
import json
import os
import pickle
import random
import sys
import threading
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import scipy.sparse

import kroton as kt
import stored_run
from folders import FIXTURES
from kroton import io, nn, optim
from kroton.errors import ArgumentError, DataError
from resumable import bits, build
from support import python

FIXTURE = FIXTURES / "checkpoint_v1.safetensors"
DTYPES = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.safetensors"


def losses(run, count):
    batches = (batch for _ in range(count) for batch in run["data"])
    return [float(run["step"](*batch)) for batch in itertools.islice(batches, count)]


def test_a_run_goes_on_with_the_same_bits(path, backend):
    alone, first, second = build(), build(), build(seed=1)
    losses(first, 8)
    io.save(path, **first)
    assert io.load(path, **second) == {}
    assert losses(alone, 15)[8:] == losses(second, 7)
    assert bits(alone["step"]) == bits(second["step"])


def test_version_1_still_loads():
    with kt.config.change(backend="reference"):
        run, rng = build(seed=1), np.random.default_rng()
        values = io.load(FIXTURE, rng=rng, **run)
        assert rng.random() == np.random.default_rng(7).random()
        assert values["notes"] == {"epoch": 2, 3: (None, True, "é", [float("inf")])}
        assert values["waves"].tolist() == [1 + 2j, -3j]
        np.testing.assert_allclose(losses(run, 10), values["next_losses"], rtol=1e-4)


def test_version_1_goes_on_in_the_middle_of_an_epoch_with_its_data():
    with kt.config.change(backend="reference"):
        run = stored_run.build(seed=1, examples=0 * stored_run.EXAMPLES)
        objects = {name: run[name] for name in ("model", "step", "data")}
        values = io.load(FIXTURE.with_name("saved_run_v1.safetensors"), **objects)
        rows = itertools.islice(itertools.chain(run["data"], run["data"]), 8)
        found = [run["step"](batch) for batch in rows]
    np.testing.assert_allclose(found, values["next_losses"], rtol=1e-4)


def test_other_programs_can_read_it_and_the_names_say_what_they_are(path):
    run = build()
    io.save(path, **run)
    tensors = safetensors.numpy.load_file(path)
    assert (tensors["model.layers.4.weight"] == run["model"].layers[4].weight.get_value()).all()
    assert {"step.mean(model.layers.4.bias)", "step.random state", "step.step"} <= set(tensors)


def test_the_model_alone_can_be_taken_and_the_order_of_keywords_is_free(path):
    run, other = build(), build(seed=1)
    io.save(path, **run)
    before = path.read_bytes()
    io.save(path, **dict(reversed(run.items())))
    assert path.read_bytes() == before
    io.load(path, model=other["model"])
    weights = [x["model"].layers[0].weight.get_value() for x in (run, other)]
    assert (weights[0] == weights[1]).all()


def test_optimiser_state_follows_its_parameter_in_any_order(path):
    def made(order):
        pair = [kt.shared(1.0), kt.shared(5.0)]
        updates = optim.Momentum(0.1).updates(pair[0] ** 2 + pair[1] ** 2, pair[::order])
        return {"pair": pair, "step": kt.function([], updates=updates, backend="reference")}

    first, second = made(1), made(-1)
    first["step"]()
    io.save(path, **first)
    io.load(path, **second)
    first["step"](), second["step"]()
    assert [x.get_value() for x in first["pair"]] == [x.get_value() for x in second["pair"]]


@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3)])
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_keeps_its_bits(path, dtype, shape):
    noise = np.random.default_rng(0).integers(2 if dtype == "?" else 256, size=96, dtype="uint8")
    array = noise.view(dtype)[: int(np.prod(shape))].reshape(shape)
    target = kt.shared(np.zeros_like(array))
    io.save(path, x=kt.shared(array), plain=array)
    for loaded in io.load(path, x=target)["plain"], target.get_value():
        assert (loaded.dtype, loaded.shape, loaded.tobytes()) == (dtype, shape, array.tobytes())


@pytest.mark.parametrize("dtype", ["f4", "c16", ">f8"])
def test_arrays_that_are_not_in_c_order(path, dtype):
    weight = np.arange(120).reshape(2, 3, 4, 5).astype(dtype)
    channels_last = np.ascontiguousarray(weight.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2)
    arrays = [
        channels_last,
        weight.T,
        weight[::-1, :, ::2],
        np.broadcast_to(weight[0], (3, 3, 4, 5)),
    ]
    io.save(path, arrays=arrays)
    for loaded, array in zip(io.load(path)["arrays"], arrays, strict=True):
        np.testing.assert_array_equal(loaded, array)


def test_a_channels_last_weight_that_has_been_trained(path):
    first, second = (nn.Conv2d(3, 4, 2, bias=False, rng=seed) for seed in (0, 1))
    last = np.random.default_rng(0).normal(size=(4, 2, 2, 3)).astype("float32")
    first.weight.set_value(last.transpose(0, 3, 1, 2), borrow=True)
    loss = first(kt.ones((1, 3, 2, 2))).sum()
    kt.function([], updates=optim.SGD(1.0).updates(loss, first.parameters()))()
    io.save(path, conv=first)
    io.load(path, conv=second)
    np.testing.assert_array_equal(second.weight.get_value(), last.transpose(0, 3, 1, 2) - 1)


@pytest.mark.parametrize(
    "make",
    [
        np.random.default_rng,
        np.random.RandomState,
        random.Random,
        lambda seed: np.random.Generator(np.random.Philox(seed)),
    ],
)
def test_generators(path, make):
    first, second = make(0), make(1)
    first.random()
    io.save(path, rng=first)
    io.load(path, rng=second)
    assert first.random() == second.random()


def test_shared_variables_that_hold_generators_and_sparse_matrices(path):
    draws = [kt.function([], kt.random.NumPyStream(seed).normal((3,))) for seed in (0, 1)]
    eye = scipy.sparse.csr_matrix(np.eye(3))
    matrices = [kt.sparse.shared(x) for x in (eye, eye[::-1] * 2)]
    draws[0]()
    io.save(path, draw=draws[0], matrix=matrices[0])
    io.load(path, draw=draws[1], matrix=matrices[1])
    assert (draws[0]() == draws[1]()).all()
    assert (matrices[1].get_value().toarray() == np.eye(3)).all()


def test_a_flipped_bit_anywhere_is_noticed(path):
    io.save(path, w=kt.shared([1.0, 2.0]), n=kt.shared(np.int32(3)), epoch=14)
    good, w, n = path.read_bytes(), kt.shared([0.0, 0.0]), kt.shared(np.int32(0))
    for place, mask in itertools.product(range(len(good)), (1, 4, 255)):
        path.write_bytes(good[:place] + bytes([good[place] ^ mask]) + good[place + 1 :])
        with pytest.raises(DataError, match="tensor `[wn]`" if place >= len(good) - 12 else None):
            io.load(path, w=w, n=n)
    for length in range(len(good)):
        path.write_bytes(good[:length])
        with pytest.raises(DataError, match=r"truncated|empty"):
            io.load(path, w=w, n=n)
    assert not w.get_value().any() and n.get_value() == 0


@pytest.mark.parametrize(
    "change, message",
    [
        (lambda run: build(width=7), r"`model.layers.0.weight`.*\(4, 6\) in the file.*\(4, 7\)"),
        (lambda run: run | {"extra": kt.shared(0.0)}, "lacks `extra`"),
        (lambda run: {"model": nn.Sequential(run["model"].layers[0])}, "takes `model.layers.1"),
        (lambda run: run | {"z": kt.shared(np.float64(0))}, r"`z`.*float32 \(\) in the file"),
        (lambda run: run | {"z": np.random.default_rng()}, "`z` does not fit"),
        (lambda run: run | {"data": kt.data.Batches(range(44), 4)}, "`data`.*size=8"),
    ],
)
def test_a_mismatch_is_named_and_changes_nothing(path, change, message):
    saved = build()
    next(iter(saved["data"]))
    io.save(path, z=kt.shared(1.0), **saved)
    run = build(seed=1)
    objects = change(run)
    run |= objects
    before = bits(run["step"])
    with pytest.raises(DataError, match=message):
        io.load(path, **objects)
    assert bits(run["step"]) == before and run["data"].position == 0


def newer(path):
    safetensors.numpy.save_file({"w": np.ones(1)}, path, {"kroton": json.dumps({"version": 3})})


def archive(path):
    with zipfile.ZipFile(path, "w") as file:
        file.writestr("data.pkl", "")


@pytest.mark.parametrize(
    "write, message",
    [
        (lambda path: None, "No such file"),
        (Path.mkdir, "directory"),
        (lambda path: path.write_bytes(pickle.dumps({})), "a pickle"),
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1"), "Git LFS"),
        (lambda path: path.write_text("<!DOCTYPE html>"), "web page"),
        (lambda path: safetensors.numpy.save_file({"w": np.ones(1)}, path), "load_pytorch"),
        (archive, "torch.save"),
        (newer, "version 3.*upgrade"),
    ],
)
def test_other_files(path, write, message):
    write(path)
    with pytest.raises(DataError, match=f"run.safetensors: .*{message}"):
        io.load(path)


@pytest.mark.parametrize(
    "objects, message",
    [
        ({"f": print}, "`f`, a builtin"),
        ({"x": {"a": np.array(["text"])}}, "`x.a`.*no dtype"),
        ({"x": [kt.shared(0.0), 3]}, "`x.1` is a int"),
        ({"x": {"a.b": np.ones(1), "a": {"b": np.ones(1)}}}, "`x.a.b`.*taken"),
        ({"x": {1: kt.shared(0.0), "1": kt.shared(0.0)}}, "both called `x.1`"),
        ({"a.b": kt.shared(0.0)}, "without a dot"),
    ],
)
def test_a_failed_save_leaves_the_old_file(path, objects, message):
    io.save(path, epoch=1)
    with pytest.raises(ArgumentError, match=message):
        io.save(path, **objects)
    assert io.load(path) == {"epoch": 1} and list(path.parent.iterdir()) == [path]


def test_what_is_not_taken_is_still_checked(path):
    io.save(path, a=kt.shared(1.0), b=kt.shared([2.0, 3.0]))
    path.write_bytes(path.read_bytes()[:-1] + b"?")
    with pytest.raises(DataError, match="`b` does not match"):
        io.load(path, a=kt.shared(0.0))


def test_a_save_beside_a_training_thread_is_of_one_step(path):
    counts, done = [kt.shared(np.zeros(5000, "int64")) for _ in range(20)], threading.Event()
    step = kt.function([], updates={x: x + 1 for x in counts})
    step()

    def train():
        while not done.is_set():
            step()

    (trainer := threading.Thread(target=train)).start()
    try:
        for _ in range(10):
            io.save(path, counts=counts)
            assert np.ptp(list(safetensors.numpy.load_file(path).values())) == 0
    finally:
        done.set()
        trainer.join()


@pytest.mark.posix
def test_many_small_tensors_and_writes_that_stop_short(path, monkeypatch):
    write = os.write
    monkeypatch.setattr(os, "write", lambda file, data: write(file, data[:1000]))
    monkeypatch.setattr(os, "writev", lambda file, parts: write(file, b"".join(parts)[:-2501]))
    arrays = [np.full((n % 3, 2), n) for n in range(2500)] + [np.array(True), np.array(7.0)]
    io.save(path, arrays=arrays)
    assert all(map(np.array_equal, io.load(path)["arrays"], arrays))


def peak_megabytes(action):
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def test_saving_copies_nothing_and_loading_holds_only_what_it_takes(path):
    square = np.arange(4e6, dtype="float32").reshape(2000, 2000)
    a, b = kt.shared(square), kt.shared(square * 1j)
    assert peak_megabytes(lambda: io.save(path, x=square.T, y=(square.view("c8").T,))) < 8
    assert (io.load(path)["y"][0] == square.view("c8").T).all()
    assert peak_megabytes(lambda: io.save(path, a=a, b=b)) < 3
    assert peak_megabytes(lambda: io.load(path, a=a)) < 16 + 3
    assert peak_megabytes(lambda: io.load(path, a=a, b=b)) < 48 + 3
    assert (a.get_value() == square).all() and (b.get_value().imag == square).all()


CAPPED = """
    import resource, numpy as np, kroton as kt
    w = [kt.shared(np.ones(12_500_000, "float32")) for _ in range(2)]
    kt.io.save({path!r}, w=w)
    w[0].set_value(w[0].get_value() * 2)
    used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_AS, (used + {spare}_000_000,) * 2)
    try:
        kt.io.{action}({path!r}, w=w)
    except MemoryError:
        print("refused")
    print(w[0].get_value(borrow=True)[0])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    "action, spare, printed",
    [("save", 10, "2.0"), ("load", 150, "1.0"), ("load", 70, "refused 2.0")],
)
def test_a_checkpoint_of_100_megabytes_under_a_memory_cap(path, action, spare, printed):
    result = python(CAPPED.format(path=str(path), action=action, spare=spare))
    path.unlink()
    assert result.stdout.split() == printed.split(), result.stderr[-300:]
