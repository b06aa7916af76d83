"""A packing can stand in for a weight's value, and whoever asks still gets the original bits."""

import copy
import gc
import mmap
import pickle
import sys
import threading
from unittest import mock

import numpy as np
import pytest

import kroton as kt
from kroton.core.panels import Panels
from support import assert_same, randn


def in_a_loop(x, w):
    return kt.scan(lambda h, _: (kt.tanh(h @ w), None), x, kt.arange(3))[0]


MODELS = {
    "product": (lambda x, w: x @ w, (13, 170), (170, 150)),
    "transposed": (lambda x, w: x @ w.T, (13, 170), (150, 170)),
    "both ways": (lambda x, w: kt.tanh(x @ w) @ w.T, (13, 170), (170, 150)),
    "reshaped": (lambda x, w: x @ w.reshape((170, 150)), (13, 170), (10, 17, 150)),
    "loop": (in_a_loop, (5, 131), (131, 131)),
    "direct": (kt.conv, (2, 67, 9), (91, 67, 3)),
    "grouped": (lambda x, w: kt.conv(x, w, groups=2), (2, 134, 9), (90, 67, 3)),
    "winograd": (kt.conv, (2, 40, 26, 26), (50, 40, 3, 3)),
}


def weights(*shape, dtype="float32"):
    return (randn(*shape) / 9).astype(dtype)


def packed(name="product", value=None):
    """A function that has taken its weight's value, its argument, the weight and that value."""
    model, x_shape, w_shape = MODELS[name]
    value = weights(*w_shape) if value is None else value
    x, w = kt.placeholder(dtype=value.dtype.name, shape=x_shape), kt.shared(value)
    f, data = kt.function([x], model(x, w)), randn(*x_shape, dtype=value.dtype.name)
    f(data), f(data)
    assert w.storage.packing
    return f, data, w, value


@pytest.mark.parametrize("vectors", ["avx512", "avx2"])
@pytest.mark.parametrize("name", MODELS)
def test_every_bit_comes_back(name, vectors):
    bits = np.random.default_rng(0).integers(0, 1 << 32, MODELS[name][2], "uint32")
    bits.flat[:4] = 0x7F800001, 0xFFC12345, 0x80000000, 1  # NaNs, a signed zero and a denormal.
    with kt.config.change(vectors=vectors, num_threads=3):
        _, _, w, _ = packed(name, bits.view("float32"))
    copies = [w, pickle.loads(pickle.dumps(w)), copy.deepcopy(w)]
    assert all(np.array_equal(x.get_value().view("uint32"), bits) for x in copies)
    assert w.storage.packing
    assert np.array_equal(w.get_value(borrow=True).view("uint32"), bits)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", MODELS)
def test_results_follow_every_change(name, dtype):
    model, _, shape = MODELS[name]

    def write_through_a_view(w):
        view = w.get_value(borrow=True)[...]
        f(data), f(data)
        view *= -1

    changes = [
        lambda w: w.set_value(-w.get_value()),
        lambda w: kt.function([], updates={w: -w})(),
        lambda w: kt.function([], updates={w: -w}, backend="reference")(),
        write_through_a_view,
    ]
    for change in changes:
        f, data, w, value = packed(name, weights(*shape, dtype=dtype))
        change(w)
        expected = kt.function([], model(kt.constant(data), -value), backend="reference")()
        results = [f(data) for _ in range(3)]
        assert_same(results[0], expected, 2e-4)
        assert all(np.array_equal(result, results[0]) for result in results)
        assert np.array_equal(w.get_value(), -value)


def test_a_checkpoint_has_the_value(tmp_path):
    layer, x = kt.nn.Linear(170, 150, rng=0), kt.matrix()
    value, f = layer.weight.get_value(), kt.function([x], layer(x))
    first, *_ = [f(np.ones((13, 170), "float32")) for _ in range(2)]
    assert layer.weight.storage.packing
    kt.io.save(tmp_path / "layer.safetensors", layer=layer)
    layer.weight.set_value(0 * value)
    f(np.ones((13, 170), "float32"))
    kt.io.load(tmp_path / "layer.safetensors", layer=layer)
    assert np.array_equal(layer.weight.get_value(), value)
    assert all(np.array_equal(f(np.ones((13, 170), "float32")), first) for _ in range(2))
    assert layer.weight.storage.packing


def test_the_value_outlives_the_function():
    f, _, w, value = packed()
    del f
    gc.collect()
    assert np.array_equal(kt.function([], w + 0)(), value)


def test_programs_share_a_packing():
    _, _, w, value = packed()
    x, (_, before) = kt.matrix(), w.storage.packing
    g = kt.function([x], x @ w)
    for rows in (13, 300):
        assert_same(g(data := weights(rows, 170)), data @ value, 1e-4)
    assert w.storage.packing[1] is before


@pytest.mark.parametrize("other", [lambda w: w[3], lambda w: w, lambda w: kt.linalg.expm(w)])
def test_a_weight_that_is_also_read_as_it_lies_stays(other):
    x, value, data = kt.matrix(), weights(130, 130), weights(13, 130)
    w = kt.shared(value)
    f, expected = kt.function([x], [x @ w, other(w)]), other(kt.constant(value)).eval()
    for _ in range(3):
        assert_same(f(data), [data @ value, expected], 1e-4)
        assert not w.storage.packing


def test_a_new_shape_is_seen():
    f, data, w, _ = packed()
    w.set_value(value := weights(170, 151))
    assert_same([f(data) for _ in range(3)], [data @ value] * 3, 1e-4)


def test_weights_that_keep_changing_are_soon_left_in_place():
    f, data, w, _ = packed("direct")
    step = kt.function([], updates={w: w + 1})
    with mock.patch.object(Panels, "unpack", autospec=True) as unpack:
        unpack.side_effect = lambda layout, array: np.zeros(layout.shape, array.dtype)
        for _ in range(9):
            step(), f(data)
    assert unpack.call_count == 3


@pytest.mark.parametrize("error", [KeyboardInterrupt, MemoryError])
def test_a_failure_to_unpack_loses_nothing(error):
    f, data, w, value = packed()
    step = kt.function([], updates={w: w + 1})
    for ask in (step, w.get_value, lambda: w.get_value(borrow=True)):
        with mock.patch.object(Panels, "unpack", side_effect=error), pytest.raises(error):
            ask()
        assert_same(f(data), data @ value, 1e-4)
    step()
    assert np.array_equal(w.get_value(), value + 1)


def test_a_write_during_another_readers_unpacking_is_kept():
    f, data, w, value = packed("direct")
    unpack = Panels.unpack

    def overtaken(layout, array):
        with mock.patch.object(Panels, "unpack", unpack):
            stale = layout.unpack(array)
            if np.array_equal(stale, value):
                w.get_value(borrow=True)[...] = 7
                f(data)
                assert w.storage.packing
        return stale

    with mock.patch.object(Panels, "unpack", overtaken):
        assert (w.get_value(borrow=True) == 7).all()


def test_a_variable_that_shares_the_storage_updates_it():
    x, w, data = kt.tensor3(), kt.shared(value := weights(91, 67, 3)), weights(2, 67, 9)
    twin = copy.copy(w)
    twin.storage = w.storage
    f = kt.function([x], kt.conv(x, w), updates={twin: 2 * twin})
    first = f(data)
    assert np.array_equal(f(data), 2 * first) and np.array_equal(w.get_value(), 4 * value)


def test_threads_read_and_write_whole_weights():
    f, data, w, _ = packed("direct", np.zeros((91, 67, 3), "float32"))
    step, ones, spreads = kt.function([], updates={w: w + 1}), np.ones_like(data), []
    readers = [
        threading.Thread(target=lambda read=read: spreads.extend(np.ptp(read()) for _ in range(99)))
        for read in (lambda: f(ones), lambda: f(ones), w.get_value)
    ]
    for reader in readers:
        reader.start()
    for count in range(1, 20):
        step()
        assert f(ones)[0, 0, 0] == 201 * count
    for reader in readers:
        reader.join()
    assert spreads == [0] * 297


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's /proc")
def test_packing_takes_no_more_memory():
    def resident():
        with open("/proc/self/statm") as file:
            return int(file.read().split()[1]) * mmap.PAGESIZE

    x, data = kt.matrix(), np.ones((13, 1024), "float32")
    f = kt.function([x], [x @ kt.shared(np.ones((1024, 1024), "float32")) for _ in range(12)])
    f(data)
    before = resident()
    f(data)
    assert resident() - before < 24 << 20
