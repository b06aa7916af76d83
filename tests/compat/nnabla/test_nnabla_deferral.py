"""Work is compiled only once it recurs, and gives the same values before and after."""

import itertools

import nnabla.functions as F
import nnabla.parametric_functions as PF
import nnabla.solvers as S
import numpy as np
import pytest

import kroton as kt
import nnabla as nn
from door_support import rand
from kroton.runtime.programs import Programs
from nnabla import _plans, _templates
from nnabla_support import close, const, var

pytestmark = pytest.mark.usefixtures("clean_state")


@pytest.fixture(autouse=True)
def _as_in_a_new_process(monkeypatch):
    monkeypatch.setattr(_plans, "_runs", {})
    monkeypatch.setattr(_plans, "_spent", {})
    with kt.config.change(verify=False, backend="cpu", device="cpu"):
        yield


@pytest.fixture
def counted(monkeypatch):
    """`counted(owner, name)` gives a list that grows with each call of that function."""

    def watch(owner, name):
        seen, function = [], getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, **k: seen.append(name) or function(*a, **k))
        return seen

    return watch


def training_step():
    nn.clear_parameters()
    x, t, solver = const(rand(4, 2, 5, 5)), const([[0], [2], [1], [2]]), S.Momentum(0.1)
    options = {"rng": np.random.RandomState(0)}
    h = PF.batch_normalization(PF.convolution(x, 3, (3, 3), with_bias=False, **options))
    h = F.tanh(h) * h
    loss = F.mean(F.softmax_cross_entropy(PF.affine(h.reshape((4, -1)), 3, **options), t))
    solver.set_parameters(nn.get_parameters())

    def step():
        solver.zero_grad()
        loss.forward(clear_no_need_grad=True)
        loss.backward(clear_buffer=True)
        solver.update()
        state = nn.get_parameters(grad_only=False).values()
        return np.concatenate([[loss.d], *(p.d.ravel() for p in state)])

    return step, t


def test_a_static_graph_is_fused_once_it_recurs(counted):
    step, fused = training_step()[0], counted(_plans, "_compile")
    got = [step()]
    assert not fused
    got += [step() for _ in range(20)]
    assert len(fused) == 2
    with kt.config.change(defer_compilation=False):
        step = training_step()[0]
        close(np.array(got), np.array([step() for _ in got]), 1e-3)
    assert len(fused) == 4


def test_a_pass_that_runs_once_compiles_nothing(counted):
    compiled, x = counted(Programs, "run"), var(rand(3, 4))
    y = F.sum(F.log_sigmoid(x * 200))
    y.forward()
    y.backward()
    close(y.d, -np.logaddexp(0, -200 * rand(3, 4)).sum(), 1e-3)
    assert not compiled


def test_a_function_that_runs_alone_is_compiled_once_it_recurs_in_any_shapes(counted):
    compiled = counted(Programs, "run")
    with kt.config.change(num_threads=3), nn.auto_forward():  # No other test has used this plan.
        for step in range(1000):
            x = rand(2 + step % 7, 3)
            close(F.sigmoid(const(x)).d, 1 / (1 + np.exp(-x)))
            assert step > 20 or not compiled
    assert compiled


def test_a_first_pass_that_fails_stores_nothing():
    step, t = training_step()
    t.d = np.full(t.shape, 3)
    with pytest.raises(IndexError):
        step()
    assert not nn.parameter.get_parameter("bn/mean").d.any()


def test_a_first_pass_adds_to_the_gradients_that_are_there():
    x = var([1, 2]).apply(g=np.array([10, 20], "float32"))
    h = x * x
    y = F.sum(h * x + h)
    y.forward()
    y.backward()
    close(x.g, [15, 36])


def test_sampled_structures_share_the_plans_of_their_functions(counted):
    fused, choices = counted(_plans, "_compile"), {F.sin: np.sin, F.cos: np.cos, F.tanh: np.tanh}
    paths = list(itertools.product(choices, repeat=4))[:40]
    for path in paths * 3:
        y, want = const(rand(3, 2)), rand(3, 2)
        for function in path:
            y, want = function(y), choices[function](want)
        y.forward(clear_buffer=True)
        close(y.d, want)
    assert not fused
    for _ in range(40):
        y.forward(clear_buffer=True)
    assert len(fused) == 1
    close(y.d, want)


def test_a_solver_is_compiled_once_it_has_done_enough_work(counted):
    x, solver, compiled = var(np.zeros(10**6)), S.Sgd(0.5), counted(Programs, "run")
    solver.set_parameters({"x": x})
    with kt.config.change(num_threads=3):  # No other test has used this plan.
        for step in range(40):
            x.g = 1
            solver.update()
            assert step or not compiled
    assert compiled and set(x.d[::1000]) == {-20}


def test_auto_forward_mode_traces_a_gradient_once_for_many_shapes(counted):
    def gradients(rows, length, auto):
        x, w = var(rand(rows, length, 3)), var(rand(3, 4))
        with nn.auto_forward(auto):
            y = F.mean(F.softmax(F.affine(x, w, base_axis=2), 1)[:, 1:] ** 2)
        if not auto:
            y.forward()
        y.backward()
        with kt.config.change(defer_compilation=False):  # This fuses the shared gradients.
            y.forward()
            y.backward()
        return np.append(x.g, w.g)

    for shape in [(2, 5), (5, 6), (6, 9)]:
        gradients(*shape, True)
    traced = counted(_templates, "backpropagate")
    got = gradients(7, 11, True)
    assert not traced
    close(got, gradients(7, 11, False), 1e-6)
