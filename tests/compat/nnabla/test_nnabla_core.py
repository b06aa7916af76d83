"""What is compiled and when, and that fusion and layouts never show."""

import gc
import weakref

import nnabla.functions as F
import nnabla.solvers as S
import numpy as np
import pytest
from nnabla.ext_utils import get_extension_context
from nnabla.testing import assert_allclose
from nnabla_ext import cuda

import kroton as kt
import nnabla as nn
from kroton.targets.cpu.provider import Provider
from nnabla import _passes


def var(*shape, need_grad=True):
    values = np.random.RandomState(shape).randn(*shape).astype("float32")
    return nn.Variable.from_numpy_array(values, need_grad=need_grad)


@pytest.fixture
def calls(monkeypatch):
    """`calls(owner, name)` gives a list that grows with each call of that method."""

    def watch(owner, name):
        seen, method = [], getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args: seen.append(name) or method(*args))
        return seen

    return watch


@pytest.mark.parametrize("auto", [False, True])
def test_a_graph_that_is_rebuilt_with_new_numbers_compiles_once(calls, auto):
    w, solver, compiled = var(3, 2), S.Momentum(), calls(Provider, "programs")
    solver.set_parameters({"w": w})
    for step in range(4):
        compiled.clear()
        with nn.auto_forward(auto):
            loss = F.sum(F.tanh(F.affine(var(4, 3, need_grad=False), w)) * (step + 1.0) + 2.0)
        if not auto:
            loss.forward(clear_no_need_grad=True)
        solver.zero_grad()
        loss.backward(clear_buffer=True)
        solver.set_learning_rate(0.1 / (step + 1))
        solver.weight_decay(0.1 * (step + 1))
        solver.update()
        assert not (step and compiled)


def test_auto_forward_mode_stops_compiling_as_shapes_keep_changing(calls):
    def train(rows, side, auto):
        x, w = var(rows, 2, side, side), var(3, 2, 3, 3)
        x.grad.zero(), w.grad.zero()
        with nn.auto_forward(auto):
            pooled = F.max_pooling(F.convolution(x, w, pad=(1, 1)), (2, 2))
            loss = F.mean(F.mean(F.reshape(pooled, (rows * 3, -1))[1:], 1) ** 2)
        if not auto:
            loss.forward()
        loss.backward()
        return loss.d, x.g, w.g

    for rows, side in [(2, 4), (3, 7), (5, 10), (9, 15)]:  # Each range of sizes compiles.
        train(rows, side, True)
    compiled = calls(Provider, "programs")
    found = [train(rows, side, True) for rows, side in [(8, 14), (7, 11), (6, 13)]]
    assert not compiled
    for got, want in zip(found[-1], train(6, 13, False), strict=True):
        assert_allclose(got, want, rtol=1e-4, atol=1e-5)


def test_a_stream_event_handler_has_nothing_to_wait_for():
    handler, x = cuda.StreamEventHandler(0), var(3).data
    doubled = x * 2
    handler.add_default_stream_event()
    handler.default_stream_synchronize()
    handler.event_synchronize()
    assert_allclose(doubled.data, 2 * x.data)


def test_eager_functions_compile_nothing_for_new_sizes(calls):
    compiled = calls(Provider, "programs")
    for rows in (20, 23, 27):
        compiled.clear()
        a, b = var(rows, rows + 1).data, var(rows + 1, 2).data
        got = F.sum(F.relu(a * rows) @ b, 1).data
        assert_allclose(got, (np.maximum(a.data * rows, 0) @ b.data).sum(1), atol=1e-4)
        assert rows == 20 or not compiled


def test_a_static_graph_is_walked_again_only_after_a_change(calls):
    x = var(2)
    h = x * 2
    y, walks = F.sum(h * h), calls(_passes, "postorder")
    for _ in range(3):
        y.forward(clear_buffer=True)
    assert len(walks) == 1 and h.data.clear_called
    h.persistent = True
    x.get_unlinked_variable().data = nn.NdArray.from_numpy_array(np.array([1, 2]))
    y.forward(clear_buffer=True)
    assert_allclose([*h.d, y.d], [2, 4, 20])


def convolved():
    x, w, scale = var(2, 3, 6, 6), var(4, 3, 3, 3), var(1, 4, 1, 1)
    first = F.convolution(x, w)
    statistics = [nn.Variable(scale.shape) for _ in range(2)]
    second = F.batch_normalization(first, scale, scale, *statistics)
    third = F.max_pooling(F.tanh(second), (2, 2))
    loss = F.sum(third.reshape((2, 16)) * var(2, 16))
    return loss, [x, w, scale, first, second, third, *statistics]


def test_fused_passes_store_what_functions_run_one_by_one_do():
    (fused, got), (stepped, want) = convolved(), convolved()
    for _ in range(2):
        fused.forward()
        fused.backward()
        stepped.forward(function_pre_hook=repr)
        stepped.backward(function_pre_hook=repr)
        for a, b in zip(got, want, strict=True):
            assert a.d.flags.c_contiguous and a.g.flags.c_contiguous
            assert_allclose(a.d, b.d, atol=1e-4)
            assert_allclose(a.g, b.g, atol=1e-4)


def test_an_inner_array_stays_live_in_both_directions():
    x, w = var(1, 2, 3, 3), var(2, 2, 2, 2)
    h = F.convolution(x, w)
    y = F.sum(h * h)
    y.forward()
    held, before = h.d, h.d.copy()
    x.d *= 2
    y.forward()
    assert_allclose(held, 2 * before)
    for value in (1, 5):
        held[...] = value
        y.backward()
        assert_allclose(h.g, 2 * value)


def test_a_value_that_another_graph_takes_is_not_cleared():
    h = var(3) + 1
    y, other = h + 1, h * 2
    y.forward(clear_buffer=True)
    assert_allclose(h.d, y.d - 1)
    del other


def test_recomputed_values_keep_their_random_draw():
    x = var(200)
    with nn.recompute():
        h = F.dropout(x, 0.5)
    y = h**2
    y.forward()
    assert h.data.clear_called
    y.backward()
    assert_allclose(x.g, np.where(y.d == 0, 0, 8 * x.d))


def test_a_seed_restarts_the_draws_of_existing_graphs(monkeypatch):
    monkeypatch.setattr(nn.random, "_global_keys", nn.random._global_keys)
    noise, draws = F.rand(shape=(5,)) - F.rand(shape=(5,)), []
    for seed in (1, 2, 1):
        nn.random.set_function_seed(seed)
        noise.forward()
        draws.append(noise.d.tolist())
    assert draws[0] == draws[2] != draws[1] and all(draws[0])


def test_a_new_shape_reaches_the_whole_graph():
    x = var(2, 3)
    y = F.sum(x.reshape((-1, 1)) * 2, 1)
    y.forward()
    x.reset_shape((4, 3), force=True)
    x.d = 1
    y.forward()
    y.backward()
    assert y.d.tolist() == [2] * 12 and x.g.tolist() == [[2] * 3] * 4


def test_rewiring_and_item_assignment():
    x, stub = var(3), nn.Variable((3,))
    y = F.sum(stub * 2)
    y.forward()
    h = x * 3
    h[1:] = [1, 2]
    stub.rewire_on(h)
    y.forward()
    y.backward()
    assert_allclose(y.d, 6 * x.d[0] + 6)
    assert_allclose(x.g, [6, 0, 0])


def test_a_graph_is_freed_without_the_garbage_collector():
    x = var(3)
    gc.disable()
    try:
        y = F.sum(F.exp(x))
        y.forward()
        y.backward()
        function = weakref.ref(y.parent)
        del y
        assert function() is None and not x.function_references
    finally:
        gc.enable()


def test_no_grad_keeps_no_graph_in_auto_forward_mode():
    with nn.auto_forward(), nn.no_grad():
        y = var(2) * 2
    assert y.parent is None and not y.need_grad
    assert_allclose(y.d, 2 * var(2).d)


def test_a_pass_that_fails_changes_nothing():
    count, index = nn.Variable((1,)), nn.Variable((1,)).apply(d=9)
    y = F.sink(F.assign(count, count + 1), F.embed(index, var(3, 2)))
    with pytest.raises(IndexError):
        y.forward()
    assert count.d == 0


def test_a_gpu_context_warns_once_and_runs():
    cuda._warn_once.cache_clear()
    with pytest.warns(UserWarning, match="on the CPU") as caught:
        contexts = [get_extension_context(name, device_id=1) for name in ("cudnn", "cuda")]
    with nn.context_scope(contexts[0]):
        assert_allclose((var(2).data * 2).data, 2 * var(2).d)
    assert len(caught) == 1 and contexts[0].device_id == "1"


@pytest.mark.parametrize(
    ("misuse", "error", "message"),
    [
        (lambda x: x.forward(), RuntimeError, "no parent"),
        (lambda x: x * "two", TypeError, "plain numbers"),
        (lambda x: F.relu([1.0]), TypeError, "takes Variables"),
        (lambda x: F.relu(x, axis=1), TypeError, "axis"),
        (lambda x: F.add2(x), TypeError, "x1"),
        (lambda x: x.apply(data=np.ones(2)), TypeError, "takes an NdArray"),
        (lambda x: x.apply(d="text"), RuntimeError, "real numbers"),
        (lambda x: x.apply(d=np.ones(3, int)), ValueError, "broadcast"),
        (lambda x: x[2], IndexError, "out of bounds"),
        (lambda x: x.reset_shape((3,)), RuntimeError, "force"),
        (lambda x: (x * 2).backward(np.ones(3)), ValueError, "broadcast"),
    ],
)
def test_misuse_is_named_and_loses_nothing(misuse, error, message):
    x = var(2)
    with pytest.raises(error, match=message):
        misuse(x)
    assert_allclose(x.d, var(2).d)


def test_no_grad_copies_a_graph_and_freezes_its_parameters():
    with nn.parameter_scope("", {}):
        x, w = var(3), nn.parameter.get_parameter_or_create("w", (3,), np.arange(3.0))
        y = F.sum(x * w)
        frozen = y.no_grad()
    frozen.forward()
    frozen.backward()
    assert_allclose([*x.g, *w.g], [0, 1, 2, 0, 0, 0])
    y.forward()
    y.backward()
    assert_allclose(w.g, x.d)


def test_saved_statistics_never_outlive_their_batch():
    x, one = var(16, 2), nn.Variable((1, 2)).apply(d=1)
    statistics = [nn.Variable((1, 2)) for _ in range(2)]
    y, seed = F.batch_normalization(x, one, one, *statistics), var(2, 16).d.T
    for clear in (True, False):
        y.forward(clear_buffer=clear)
    y.backward(seed)
    before = x.g.copy()
    x.d *= 2
    x.grad.zero()
    y.forward(clear_buffer=True)
    y.backward(seed)
    assert_allclose(x.g, before / 2, atol=1e-4)


@pytest.mark.parametrize("work", ["fused", "alone", "update", "decay"])
def test_a_changed_setting_reaches_plans_that_have_run(work):
    x, solver = var(2).apply(d=np.nan, g=1), S.Sgd()
    solver.set_parameters({"x": x})
    run = {
        "fused": F.sum(F.exp(x)).forward,
        "alone": lambda: F.exp(x.data),
        "update": solver.update,
        "decay": lambda: solver.weight_decay(0.1),
    }[work]
    run()
    with kt.config.change(nan_guard=True), pytest.raises(FloatingPointError):
        run()
    run()


def test_what_a_pass_discarded_is_never_read_as_zeros():
    x = var(3)
    hidden = F.exp(x)
    loss, elsewhere = F.sum(F.sin(hidden)), hidden.get_unlinked_variable() * 2
    loss.forward(clear_buffer=True)
    for read in (lambda: hidden.d, elsewhere.forward, lambda: hidden.data + 1):
        with pytest.raises(RuntimeError, match="persistent = True"):
            read()
    x.grad.zero()
    loss.backward(clear_buffer=True)
    assert_allclose(x.g, np.cos(np.exp(x.d)) * np.exp(x.d), rtol=1e-5)
    with pytest.raises(RuntimeError, match="persistent = True"):
        hidden.grad.get_data("r")
    hidden.data.get_data("w")[...] = 2
    assert hidden.d.tolist() == [2, 2, 2]
    hidden.data.clear()
    assert not hidden.d.any()


def test_a_python_function_may_fill_arrays_that_were_discarded():
    class Double(nn.function.PythonFunction):
        name = "Double"

        def min_outputs(self):
            return 1

        def setup_impl(self, inputs, outputs):
            outputs[0].reset_shape(inputs[0].shape, True)

        def forward_impl(self, inputs, outputs):
            outputs[0].d[...] = 2 * inputs[0].d

        def backward_impl(self, inputs, outputs, propagate_down, accum):
            inputs[0].g += 2 * outputs[0].g

    x = var(3)
    loss = F.sum(Double()(x * 3))
    for _ in range(2):
        x.grad.zero()
        loss.forward(clear_no_need_grad=True)
        loss.backward(clear_buffer=True)
        assert x.g.tolist() == [6, 6, 6]


@pytest.mark.parametrize(
    "take",
    [
        nn.Variable.from_numpy_array,
        nn.NdArray.from_numpy_array,
        lambda m: nn.Variable((3,)).apply(d=m),
        lambda m: nn.Variable((2, 3)).apply(g=[m, m]),
        lambda m: F.add2(var(3), m),
        lambda m: var(3)[m],
        lambda m: F.gather_nd(var(3), m[None]),
        lambda m: nn.parameter.get_parameter_or_create("masked", (3,), m),
    ],
)
def test_a_mask_is_never_dropped(take):
    with pytest.raises(TypeError, match="mask"):
        take(np.ma.masked_equal([0, 2, 1], 2))
