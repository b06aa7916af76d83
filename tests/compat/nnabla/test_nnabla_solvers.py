"""Every solver against NNabla 1.39's results, and solvers of a user's own."""

import nnabla.solvers as S
import numpy as np
import pytest
from nnabla.testing import assert_allclose

import kroton as kt
import nnabla as nn

RESULTS = [
    ("Sgd", {}, "", [0.883902, -1.978601]),
    ("SgdW", {}, "m", [0.503192, -1.746624]),
    ("Momentum", {}, "m", [0.561387, -1.906079]),
    ("Nesterov", {}, "m", [0.495180, -1.894744]),
    ("Lars", {}, "v", [0.999073, -1.999698]),
    ("Adadelta", {}, "e_sqr_delta e_sqr_grad", [0.999456, -1.998415]),
    ("Adagrad", {}, "v", [0.896443, -1.756104]),
    ("RMSprop", {}, "v", [0.670278, -1.289377]),
    ("RMSpropGraves", {}, "d g n", [-1.239029, 0.664039]),
    ("Adam", {}, "mean var", [0.777594, -1.592660]),
    ("AdamW", {}, "mean var", [0.681302, -1.609371]),
    ("AdaBound", {}, "mean var", [0.777594, -1.592660]),
    ("AMSGRAD", {}, "m v v_hat", [0.155878, -0.366084]),
    ("AMSBound", {}, "m v v_hat", [0.155878, -0.434073]),
    ("Adamax", {}, "m u", [0.803388, -1.707836]),
    ("AdaBelief", {}, "mean var", [0.749360, -1.540917]),
    ("Lamb", {}, "mean var", [0.724904, -1.787172]),
    ("Lion", {}, "m", [0.857017, -2.002556]),
    (
        "AdaBelief",
        {"amsgrad": True, "weight_decouple": True, "rectify": True},
        "mean s_max var",
        [0.957946, -1.976286],
    ),
    ("Lamb", {"bias_correction": True}, "mean var", [0.706034, -1.779027]),
]


def solving(solver):
    w = nn.Variable.from_numpy_array(np.array([1, -2], "float32"))
    solver.set_parameters({"w": w})
    return w


@pytest.mark.parametrize(("name", "options", "states", "want"), RESULTS)
def test_eight_steps_with_changing_rate_and_decay(name, options, states, want):
    solver = getattr(S, name)(0.1, **options)
    w = solving(solver)
    for t in range(8):
        w.g = np.array([np.cos(t), 0.01 * t - 0.02], "float32")
        solver.weight_decay(0.05 * (t % 2))
        solver.update()
        solver.set_learning_rate(solver.learning_rate() * 0.9)
    state = solver.get_states()["w"]
    assert (solver.name, sorted(state.pstate), state.t) == (name, states.split(), 8)
    assert_allclose(w.d, want, atol=2e-5)


def test_reading_a_gradient_that_is_zeroed_does_not_make_it_count():
    solver = S.Adam()
    w = solving(solver)
    solver.zero_grad()
    assert not (w.grad * 2).data.any() and not w.grad.get_data("r").any()
    solver.update()
    assert solver.get_states()["w"].t == 0


def test_the_states_of_another_kind_of_solver_are_refused():
    first, second = S.Momentum(), S.Adam()
    solving(first)
    solving(second)
    with pytest.raises(RuntimeError, match="lacks Adam's 'mean'"):
        second.set_states(first.get_states())
    assert list(second.get_states()["w"].pstate) == ["mean", "var"]


def test_adam_differs_from_the_native_one_only_in_its_epsilon(backend):
    param, solver = kt.shared(np.array([1, -2], "float32")), S.Adam(0.1, eps=0)
    rule = kt.optim.Adam(0.1, epsilon=0)
    train, w = kt.function([], updates=rule.updates((param**2).sum(), [param])), solving(solver)
    for _ in range(3):
        train()
        w.g = 2 * w.d
        solver.update()
    assert_allclose(param.get_value(), w.d, atol=1e-4)


def test_a_subclass_of_solver_can_wrap_another():
    class Decaying(S.Solver):
        def __init__(self, inner):
            super().__init__()
            self.inner = inner

        def set_parameters(self, params):
            self.inner.setup(params)

        def update(self):
            self.inner.weight_decay(0.5)
            self.inner.update()

    solver = Decaying(S.Sgd(1.0))
    w = solving(solver)
    w.g = 1
    solver.update()
    assert_allclose(w.d, [-0.5, -2])
    with pytest.raises(AttributeError, match="Decaying has no parameters or rule of its own"):
        solver.zero_grad()
