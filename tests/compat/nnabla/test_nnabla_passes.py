"""forward and backward: what they read, write, keep and call."""

import nnabla.functions as F
import numpy as np
import pytest
from nnabla.function import PythonFunction
from nnabla.utils.inspection import NanInfTracer

import nnabla as nn
from door_support import rand
from nnabla_support import check, close, slope, softmax, value, var

pytestmark = pytest.mark.usefixtures("clean_state")


class ScaledProduct(PythonFunction):
    """scale * a * b, with a log of the calls that it receives."""

    def __init__(self, scale):
        super().__init__(nn.get_current_context())
        self.scale, self.log = scale, []

    @property
    def name(self):
        return "ScaledProduct"

    def min_outputs(self):
        return 1

    def grad_depends_input_data(self, i, j):
        return True

    def grad_depends_output_data(self, i, o):
        return False

    def setup_impl(self, inputs, outputs):
        outputs[0].reset_shape(inputs[0].shape, True)

    def forward_impl(self, inputs, outputs):
        self.log.append("forward")
        outputs[0].d = self.scale * inputs[0].d * inputs[1].d

    def backward_impl(self, inputs, outputs, propagate_down, accum):
        self.log.append(list(propagate_down))
        for i in (0, 1):
            if propagate_down[i]:
                part = outputs[0].grad * inputs[1 - i].data * self.scale
                target = inputs[i].grad
                if accum[i]:
                    target += part
                else:
                    target.copy_from(part)


def test_leaf_gradients_accumulate_and_inner_ones_are_overwritten():
    x = var([1, 2])
    h = x * 2
    y = F.sum(h * h)
    y.forward()
    for n in (1, 2):
        y.backward()
        close(h.d, [2, 4])
        close(h.g, [4, 8])
        close(x.g, [8 * n, 16 * n])
    x.g = np.array([100, 200], np.float32)
    y.backward(0.5)
    close(x.g, [104, 208])


def test_backward_reads_stored_values_and_does_not_recompute():
    x = var([1, 2])
    y = F.sum(F.exp(x))
    y.forward()
    x.d = 10
    y.backward()
    close(x.g, np.exp([1, 2]))


def test_forward_touches_only_its_own_ancestors():
    x = var([1, 2])
    left, right = x * 2, x * 3
    nn.forward_all([left, right])
    x.d = 10
    close(left.d, [2, 4])
    left.forward()
    close(left.d, [20, 20])
    close(right.d, [3, 6])


def test_clear_flags_spare_persistent_values_the_root_and_leaves():
    x = var(rand(3))
    kept = (x * 2).apply(persistent=True)
    dropped = F.tanh(kept)
    y = F.sum(dropped**2)
    t = np.tanh(2 * rand(3))
    y.forward(clear_buffer=True)
    assert dropped.data.clear_called and not kept.data.clear_called
    close(y.d, np.sum(t * t))
    y.forward(clear_no_need_grad=True)
    y.backward(clear_buffer=True)
    close(y.d, np.sum(t * t))
    close(kept.d, 2 * rand(3))
    close(kept.g, 2 * t * (1 - t * t))
    close(x.g, 4 * t * (1 - t * t))
    close(x.d, rand(3))


def test_need_grad_can_change_after_the_graph_is_built():
    x = var([1, 2])
    h = x * 2
    y = F.sum(h * x)
    for flag, want in ((True, [4, 8]), (False, [2, 4]), (True, [4, 8])):
        h.need_grad = flag
        x.grad.zero()
        y.forward()
        y.backward()
        close(x.g, want)


def test_auto_forward_allows_branching_on_values():
    assert not nn.get_auto_forward()
    x = var([1, 2])
    with nn.auto_forward():
        assert nn.get_auto_forward()
        h = x
        while F.sum(h).d < 20:
            h = h * 2
        y = F.sum(h * h)
    assert not nn.get_auto_forward()
    close(y.d, 320)
    y.backward()
    close(x.g, [128, 256])
    nn.set_auto_forward(True)
    close((x + 1).d, [2, 3])


def test_sink_seeds_its_inputs_with_ones_or_with_their_own_gradients():
    x = var([1, 2])
    a, b = x * 2, F.sum(x * x)
    both = F.sink(a, b)
    both.forward()
    both.backward()
    close(a.d, [2, 4])
    close(b.d, 5)
    close(x.g, [4, 6])

    x = var([1, 2])
    a, b = x * 2, x * 3
    both = F.sink(a, b, one_input_grad=False)
    both.forward()
    a.g, b.g = 1, np.array([10, 100], np.float32)
    both.backward()
    close(x.g, [32, 302])


def test_random_functions_draw_once_per_forward():
    x = var(np.ones(4000))
    noise = F.rand(low=2, high=3, shape=x.shape)
    y = F.dropout(x, 0.25) * noise
    first = value(y)
    y.backward()
    close(x.g, first)
    close(first[first != 0], noise.d[first != 0] / 0.75)
    assert noise.d.min() >= 2 and noise.d.max() <= 3
    assert abs(np.mean(first == 0) - 0.25) < 0.05
    assert not np.array_equal(value(y), first)
    close(value(F.randn(shape=(9,), seed=1)), value(F.randn(shape=(9,), seed=1)))


def test_hooks_see_each_function_of_the_graph_as_written():
    x = var([1, 2])
    y = F.sum(F.log(F.exp(x * 1.0)), 0)
    seen = []
    y.forward(
        function_pre_hook=lambda f: seen.append((f.name, f.rank)),
        function_post_hook=lambda f: seen.append(float(f.outputs[0].d.sum())),
    )
    names, ranks = zip(*seen[::2], strict=False)
    assert names == ("MulScalar", "Exp", "Log", "Sum") and list(np.diff(ranks)) == [1, 1, 1]
    close(seen[1::2], [3, np.exp([1, 2]).sum(), 3, 3])
    grads = {}
    y.backward(function_post_hook=lambda f: grads.update({f.name: f.inputs[0].g.copy()}))
    assert list(grads) == ["Sum", "Log", "Exp", "MulScalar"]
    close(grads["Log"], np.exp([-1, -2]))


def test_nan_inf_tracer_finds_bad_values_in_both_directions():
    x = var([1, 4])
    y = F.sum(x**0.5)

    def run(values):
        x.d = np.array(values, np.float32)
        x.grad.zero()
        tracer = NanInfTracer(trace_nan=True, trace_inf=True)
        with tracer.trace():
            y.forward(function_post_hook=tracer.forward_post_hook)
            y.backward(function_post_hook=tracer.backward_post_hook)

    run([1, 4])
    close(x.g, [0.5, 0.25])
    for bad in ([-1, 4], [0, 4]):
        with pytest.raises(ValueError, match="PowScalar"):
            run(bad)


def test_parent_exposes_a_function_that_can_be_run_on_other_variables():
    x = var(rand(2, 3))
    y = F.softmax(x, 1)
    f = y.parent
    assert (f.info.type_name, f.info.args["axis"]) == ("Softmax", 1)
    assert f.inputs == [x] and f.outputs == [y]
    a, dy = rand(2, 3, seed=1), rand(2, 3, seed=2)
    source, result = var(a), var(np.zeros((2, 3)))
    f.forward([source], [result])
    close(result.d, softmax(a))
    source.g, result.g = 7, dy.astype(np.float32)
    want = slope(lambda: np.sum(softmax(a) * dy), a)
    f.backward([source], [result], accum=[False])
    close(source.g, want)
    f.backward([source], [result], accum=[True])
    close(source.g, 2 * want)


def test_python_function_inside_a_graph():
    check(
        lambda a, b: ScaledProduct(3)(F.tanh(a), b) + b,
        lambda a, b: 3 * np.tanh(a) * b + b,
        rand(2, 3),
        rand(2, 3, seed=1),
    )


def test_a_chain_deeper_than_the_python_stack():
    x = h = var([1, 2])
    for _ in range(1500):
        h = h * 1.001
    h.forward(clear_no_need_grad=True)
    h.backward(clear_buffer=True)
    close(x.g, np.full(2, 1.001**1500), 1e-3)


def test_functions_are_stable_dictionary_keys_and_report_their_arguments():
    x = var([[1, 2], [3, 4]])
    y = F.sum(x * 2, 1, True)
    assert (list(y.parent.info.args["axes"]), y.parent.info.args["keep_dims"]) == ([1], True)
    visits = {}
    for _ in range(2):
        y.forward()
        y.backward(function_post_hook=lambda f: visits.update({f: visits.get(f, 0) + 1}))
    assert list(visits.values()) == [2, 2] and y.parent in visits


def test_cross_entropy_backward_run_by_hand_on_new_variables():
    a, label = rand(2, 3), np.array([[2], [0]])
    loss = F.softmax_cross_entropy(var(a), var(label, need_grad=False))
    loss.forward()
    logits, result = var(a), nn.Variable((2, 1))
    logits.g = 7
    result.grad.fill(1.0)
    loss.parent.backward([logits, var(label, need_grad=False)], [result], [False, False])
    close(logits.g, softmax(a) - np.eye(3)[label[:, 0]])


def test_assign_writes_into_its_target_at_each_forward():
    average = var([10, 10], need_grad=False)
    step = F.assign(average, 0.5 * average + var([1, 2]))
    close(average.d, [10, 10])
    step.forward()
    step.forward()
    close(average.d, [4, 5.5])


def test_a_pass_visits_only_the_active_inputs():
    xs = [var([n]) for n in (2, 3, 5)]
    y = F.mul_n(*(x + 1 for x in xs))
    for mask, product in [([1, 1, 1], 72), ([1, 0, 1], 18), ([0, 1, 1], 24), ([0, 1, 0], 4)]:
        y.parent.set_active_input_mask(mask)
        for x in xs:
            x.grad.zero()
        visited = []
        y.forward(function_pre_hook=visited.append)
        y.forward()
        y.backward()
        assert (y.d, len(visited), len(y.parent.inputs)) == (product, sum(mask) + 1, 3)
        close([x.g for x in xs], [on * product / (x.d + 1) for x, on in zip(xs, mask, strict=True)])
    with pytest.raises(RuntimeError, match="cannot leave out"):
        (y + y).parent.set_active_input_mask([True, False])


def test_a_result_is_recomputed_from_the_state_that_it_first_read():
    x, mean, count = var([[1.0], [3.0]]), var([0.0], False), var([1.0], False)
    centred = F.mean_subtraction(x, mean, count).apply(recompute=True)
    y = F.sum(centred**2)
    y.forward()
    y.backward()
    close(x.g, [[0], [3]])
