"""What is prepared from weights lasts between calls, and follows every way of changing them."""

import threading
from unittest import mock

import numpy as np
import pytest

import kroton as kt
from kroton.compiler.plan import lowering
from kroton.system.host import Caches
from support import assert_same, randn


def in_a_loop(x, w):
    return kt.scan(lambda h, _: (kt.tanh(h @ w), None), x, kt.arange(3))[0]


MODELS = {
    "product": (lambda x, w: x @ w, (13, 70), (70, 150)),
    "transposed": (lambda x, w: x @ w.T, (13, 70), (150, 70)),
    "deep": (lambda x, w: x @ w, (9, 4500), (4500, 21)),
    "wide": (lambda x, w: x @ w, (7, 530), (530, 410)),
    "loop": (in_a_loop, (5, 40), (40, 40)),
    "direct": (lambda x, w: kt.conv(x, w[:, :, ::-1]), (2, 3, 9), (4, 3, 2)),
    "winograd": (kt.conv, (4, 16, 18, 18), (24, 16, 3, 3)),
}


@pytest.mark.parametrize("name", MODELS)
def test_results_follow_the_weights(name):
    model, x_shape, w_shape = MODELS[name]
    x, data = kt.placeholder(dtype="float64", shape=(None,) * len(x_shape)), randn(*x_shape)
    w = kt.shared(randn(*w_shape) / 9)
    f, halve = kt.function([x], model(x, w)), kt.function([], updates={w: w / 2})
    reference = kt.function([x], model(x, w), backend="reference")

    def check():
        results = [f(data) for _ in range(4)]
        assert_same(results[0], reference(data), 1e-9)
        assert all(np.array_equal(result, results[0]) for result in results)

    check()
    halve()
    check()
    w.set_value(-w.get_value())
    check()
    w.get_value(borrow=True)[...] *= 3
    check()
    view = w.get_value(borrow=True)[1:]
    f(data), f(data)
    view += 0.1
    del view
    check()
    own = w.get_value()
    w.set_value(own[...], borrow=True)
    f(data), f(data)
    own *= -1
    check()


def test_unchanged_filters_are_not_laid_out_again():
    x, w = kt.tensor3(), kt.shared(randn(40, 30, 3).astype("float32"))
    f = kt.function([x], kt.conv(x, w), profile=True)
    for _ in range(5):
        f(np.ones((2, 30, 50), "float32"))
    assert sorted({kernel.runs for kernel in f.profile.kernels}) == [1, 5]


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("last_cache", [1000, 1 << 30])
def test_a_vector_times_weights_that_fit_the_cache_or_not(last_cache, threads):
    x, w, data = kt.vector(), randn(703, 333, dtype="float32"), randn(703, dtype="float32")
    with (
        mock.patch.object(lowering, "cache_sizes", lambda: Caches(l3=last_cache)),
        kt.config.change(num_threads=threads, check_memory="end"),
    ):
        found = kt.function([x], x @ kt.shared(w))(data)
    np.testing.assert_allclose(found, data.astype("float64") @ w, atol=2e-5)


def test_a_failed_call_leaves_nothing_stale():
    x, i, w = kt.matrix(dtype="float64"), kt.vector(dtype="int64"), kt.shared(randn(70, 150))
    f, data = kt.function([x, i], (x @ w)[i]), randn(13, 70)
    for failures in range(3):
        w.set_value(w.get_value() + 1)
        for _ in range(failures):
            with pytest.raises(IndexError):
                f(data, [99])
        assert_same([f(data, [2]) for _ in range(3)], [(data @ w.get_value())[[2]]] * 3, 1e-9)


def test_threads_see_whole_weights():
    x, w = kt.matrix(), kt.shared(np.zeros((200, 200), "float32"))
    f, step = kt.function([x], x @ w), kt.function([], updates={w: w + 1})
    data, spreads = np.ones((16, 200), "float32"), []
    readers = [
        threading.Thread(target=lambda: spreads.extend(np.ptp(f(data)) for _ in range(200)))
        for _ in range(3)
    ]
    for reader in readers:
        reader.start()
    for count in range(1, 30):
        step()
        assert f(data)[0, 0] == 200 * count
    for reader in readers:
        reader.join()
    assert spreads == [0] * 600
