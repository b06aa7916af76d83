"""Solvers in a training loop: their rates, decay, clipping and saved states."""

from pathlib import Path

import nnabla.functions as F
import nnabla.solvers as S
import nnabla.utils.learning_rate_scheduler as L
import numpy as np
import pytest
from numpy.testing import assert_allclose

from door_support import rand
from nnabla_support import adam, close, var

HERE = Path(__file__).parent


pytestmark = pytest.mark.usefixtures("clean_state")


def steps(solver, count=4):
    """Yield (t, gradient, weights after the update), starting from rand(2, 3)."""
    w = var(rand(2, 3))
    solver.set_parameters({"w": w})
    for t in range(1, count + 1):
        g = rand(2, 3, seed=t)
        solver.zero_grad()
        w.g = g.astype(np.float32)
        solver.update()
        yield t, g, w.d


def test_sgd_and_momentum_with_a_changing_rate():
    for solver, keep in ((S.Sgd(0.1), 0), (S.Momentum(0.1, 0.8), 0.8)):
        w, m, lr = rand(2, 3), 0, 0.1
        for _, g, got in steps(solver):
            m = keep * m + lr * g
            w = w - m
            close(got, w, 1e-5)
            lr /= 2
            solver.set_learning_rate(solver.learning_rate() / 2)


def test_adam_adds_epsilon_before_the_bias_correction():
    for args in ((0.01,), (0.05, 0.5, 0.9, 0.1)):
        grads = []
        for _, g, got in steps(S.Adam(*args)):
            grads.append(g)
            close(got, adam(rand(2, 3), grads, *args), 1e-5)


def test_rmsprop_adds_epsilon_outside_the_root():
    w, v = rand(2, 3), 0
    for _, g, got in steps(S.RMSprop(0.01, 0.95, 1e-2)):
        v = 0.95 * v + 0.05 * g * g
        w = w - 0.01 * g / (np.sqrt(v) + 1e-2)
        close(got, w, 1e-5)


def test_weight_decay_and_clipping_rewrite_each_gradient_separately():
    big, small = var([6, 8]), var([0.2, 0.4])
    solver = S.Sgd(0.1)
    solver.set_parameters({"big": big, "small": small})
    big.g, small.g = np.array([6, 8], np.float32), np.array([0.4, 0.4], np.float32)
    solver.scale_grad(0.5)
    solver.weight_decay(0.5)
    close(big.g, [6, 8])
    solver.clip_grad_by_norm(1.0)
    solver.update()
    close(big.g, [0.6, 0.8])
    close(big.d, [5.94, 7.92])
    close(small.d, [0.17, 0.36])


def test_update_skips_parameters_that_no_backward_reached():
    used, idle = var([1, 2]), var([1, 2])
    solver = S.Momentum(0.1, 0.9)
    solver.set_parameters({"used": used})
    solver.set_parameters({"idle": idle}, reset=False, retain_state=True)
    for loss in (F.sum(used + idle), F.sum(used)):
        solver.zero_grad()
        loss.forward()
        loss.backward()
        solver.update()
    close(used.d, [0.71, 1.71])
    close(idle.d, [0.9, 1.9])
    assert solver.get_states()["used"].t == 2


@pytest.mark.parametrize("source", ["saved.h5", "saved.protobuf", "adam_states.h5"])
def test_adam_resumes_from_saved_states(tmp_path, source):
    first = S.Adam(0.1)
    history = [(g, got.copy()) for _, g, got in steps(first, 3)]
    path = HERE / source
    if source.startswith("saved"):
        path = tmp_path / source
        first.save_states(str(path))
    w, second = var(history[-1][1]), S.Adam(0.1)
    second.set_parameters({"w": w})
    second.load_states(str(path))
    w.g = np.ones((2, 3), np.float32)
    second.update()
    close(w.d, adam(rand(2, 3), [g for g, _ in history] + [1], 0.1), 1e-5)


@pytest.mark.parametrize(
    "scheduler, rates",
    [
        (L.PolynomialScheduler(2, 4, 2), [2, 0.5, 0]),
        (L.CosineScheduler(2, 4), [2, 1, 0]),
        (L.ExponentialScheduler(2, 0.5, 3), [2, 2, 1]),
        (L.StepScheduler(2, 0.5, [2, 3]), [2, 1, 0.5]),
        (L.LinearWarmupScheduler(L.ExponentialScheduler(2, 1), 4), [0.5, 1.5, 2]),
    ],
)
def test_schedules(scheduler, rates):
    assert_allclose([scheduler.get_learning_rate(i) for i in (0, 2, 4)], rates, atol=1e-12)
