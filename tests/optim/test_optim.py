import itertools
import pickle
from functools import partial

import numpy as np
import pytest
import scipy.optimize

import kroton as kt
from kroton import nn, optim
from kroton.errors import ArgumentError, ShapeError
from pytorch_values import from_pytorch, torch
from support import assert_same, randn


def momentum(w, g, s, t, rate=0.1, decay=0.9, nesterov=False):
    s[0] = decay * s[0] + g
    return w - rate * (g + decay * s[0] if nesterov else s[0])


def adagrad(w, g, s, t):
    s[0] += g**2
    return w - 0.01 * g / (np.sqrt(s[0]) + 1e-10)


def adadelta(w, g, s, t):
    s[0] = 0.9 * s[0] + 0.1 * g**2
    change = g * np.sqrt(s[1] + 1e-6) / np.sqrt(s[0] + 1e-6)
    s[1] = 0.9 * s[1] + 0.1 * change**2
    return w - change


def rmsprop(w, g, s, t, centered=False, momentum=0):
    s[0], s[1] = 0.99 * s[0] + 0.01 * g**2, 0.99 * s[1] + 0.01 * g
    s[2] = momentum * s[2] + g / (np.sqrt(s[0] - centered * s[1] ** 2) + 1e-8)
    return w - 0.01 * s[2]


def adam(w, g, s, t, shrink=0):
    s[0], s[1] = 0.9 * s[0] + 0.1 * g, 0.999 * s[1] + 0.001 * g**2
    return w - 0.1 * (s[0] / (1 - 0.9**t) / (np.sqrt(s[1] / (1 - 0.999**t)) + 1e-8) + shrink * w)


def pulled(rule):
    return lambda w, g, s, t: rule(w, g + 0.2 * w, s, t)


PULL, FAST = {"weight_decay": 0.2}, {"lr": 0.1}
OPTIMIZERS = {  # Ours, its formula, and PyTorch's class and arguments.
    "sgd": (optim.SGD(0.1, **PULL), pulled(partial(momentum, decay=0)), "SGD", FAST | PULL),
    "momentum": (
        optim.Momentum(0.1, **PULL),
        pulled(momentum),
        "SGD",
        FAST | PULL | {"momentum": 0.9},
    ),
    "nesterov": (
        optim.Nesterov(0.1),
        partial(momentum, nesterov=True),
        "SGD",
        FAST | {"momentum": 0.9, "nesterov": True},
    ),
    "adagrad": (optim.Adagrad(**PULL), pulled(adagrad), "Adagrad", PULL),
    "adadelta": (optim.Adadelta(**PULL), pulled(adadelta), "Adadelta", PULL),
    "rmsprop": (optim.RMSprop(**PULL), pulled(rmsprop), "RMSprop", PULL),
    "centered": (
        optim.RMSprop(momentum=0.5, centered=True),
        partial(rmsprop, centered=True, momentum=0.5),
        "RMSprop",
        {"momentum": 0.5, "centered": True},
    ),
    "adam": (optim.Adam(0.1), adam, "Adam", FAST),
    "adamw": (optim.AdamW(0.1), partial(adam, shrink=0.01), "AdamW", FAST),
}


def descended(optimizer, start, steps):
    w = nn.Parameter(start)
    train = kt.function([], updates=optimizer.updates(kt.sin(w).sum(), [w]))
    for _ in range(steps):
        train()
    return w.get_value()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_against_the_formula(name, dtype, backend):
    optimizer, rule, *_ = OPTIMIZERS[name]
    start = randn(2, 17, dtype=dtype)
    w, state = start.astype("float64"), np.zeros((3, 2, 17))
    for t in range(1, 7):
        w = rule(w, np.cos(w), state, t)
    assert_same(descended(optimizer, start, 6), w.astype(dtype))


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-5), ("float64", 1e-12)])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_against_pytorch(name, dtype, tolerance):
    optimizer, _, kind, arguments = OPTIMIZERS[name]
    start = randn(2, 17, dtype=dtype)

    def in_pytorch():
        w = torch.tensor(start, requires_grad=True)
        theirs = getattr(torch.optim, kind)([w], **arguments)
        for _ in range(20):
            theirs.zero_grad()
            w.sin().sum().backward()
            theirs.step()
        return [w]

    (want,) = from_pytorch(in_pytorch)
    np.testing.assert_allclose(descended(optimizer, start, 20), want, atol=tolerance, rtol=0)


def test_wrappers_against_pytorch():
    starts, batches = [randn(3, 2), randn(4, seed=1)], randn(12, seed=2)
    a, b = params = [nn.Parameter(start) for start in starts]
    x = kt.scalar(dtype="float64")
    groups = optim.Groups(optim.Adam(0.1), [([b], optim.Adam(0.01))])
    optimizer = optim.Accumulated(optim.Clipped(groups, norm=1, value=0.5), 3)
    updates = optimizer.updates(kt.sin(a * x).sum() * kt.cos(b + x).sum(), params)
    averages = [optim.Average(params, 0.9), optim.Average(params)]
    train = kt.function(
        [x], updates=updates | averages[0].updates(updates) | averages[1].updates(updates)
    )

    def in_pytorch():
        model = torch.nn.ParameterList(map(torch.tensor, starts))
        theirs = torch.optim.Adam([{"params": [model[0]]}, {"params": [model[1]], "lr": 0.01}], 0.1)
        swa = torch.optim.swa_utils
        means = [
            swa.AveragedModel(model, avg_fn=rule)
            for rule in (swa.get_ema_avg_fn(0.9), swa.get_swa_avg_fn())
        ]
        for call, batch in enumerate(batches, 1):
            ((model[0] * batch).sin().sum() * (model[1] + batch).cos().sum() / 3).backward()
            if call % 3 == 0:
                torch.nn.utils.clip_grad_value_(model, 0.5)
                torch.nn.utils.clip_grad_norm_(model, 1)
                theirs.step()
                theirs.zero_grad()
            for mean in means:
                mean.update_parameters(model)
        return [*model, *means[0].module, *means[1].module]

    for batch in batches:
        train(batch)
    ours = [*params, *averages[0].values.values(), *averages[1].values.values()]
    for x, want in zip(ours, from_pytorch(in_pytorch), strict=True):
        np.testing.assert_allclose(x.get_value(), want, atol=1e-6)


LOOKUPS = [[1, 4, 1], [0, -1, 5], [], [4, 4, 2]]


def looked_up(optimizer, dense=False):
    table, ids = nn.Parameter(randn(6, 3)), kt.vector(dtype="int32")
    loss = kt.sin(table[ids]).sum() + table[ids[:1, None]].sum()
    loss += 0 * kt.tanh(table).sum() if dense else 0
    train = kt.function([ids], updates=optimizer.updates(loss, [table]))
    for rows in LOOKUPS:
        train(np.array(rows, "int32"))
    return table.get_value()


@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.parametrize("name", ["momentum", "adagrad", "centered", "adamw"])
def test_row_sparse_steps_leave_other_rows_alone(name, dense, backend):
    optimizer, rule, *_ = OPTIMIZERS[name]
    w, state = randn(6, 3), np.zeros((3, 6, 3))
    for t, rows in enumerate(LOOKUPS, 1):
        slope = np.zeros_like(w)
        np.add.at(slope, rows, np.cos(w[rows]))
        slope[rows[:1]] += 1
        part = state[:, rows]
        w[rows] = rule(w[rows], slope[rows], part, t)
        state[:, rows] = part
    assert_same(looked_up(optim.RowSparse(optimizer), dense), w)


@pytest.mark.parametrize(
    ("ours", "kind", "arguments"),
    [
        (optim.Adam(0.1, epsilon=1e-14), "SparseAdam", {"eps": 1e-14}),
        (optim.Adagrad(0.1), "Adagrad", {}),
    ],
)
def test_row_sparse_steps_against_pytorch(ours, kind, arguments):

    def in_pytorch():
        table = torch.nn.Embedding.from_pretrained(
            torch.tensor(randn(6, 3)), freeze=False, sparse=True
        )
        theirs = getattr(torch.optim, kind)(table.parameters(), 0.1, **arguments)
        for rows in LOOKUPS:
            ids = torch.tensor(rows, dtype=torch.int64) % 6
            theirs.zero_grad()
            (table(ids).sin().sum() + table(ids[:1]).sum()).backward()
            theirs.step()
        return [table.weight]

    (want,) = from_pytorch(in_pytorch)
    np.testing.assert_allclose(looked_up(optim.RowSparse(ours)), want, atol=1e-10)


@pytest.mark.parametrize("inner", [optim.SGD(0.5), optim.RowSparse(optim.Adam(0.5))])
def test_a_clipped_step_makes_no_pass_over_a_large_table(inner):
    # Denormals show any pass over a row, because an update of float32 flushes them.
    start = np.full((1 << 15, 8), 1e-42, "float32")
    start[[3, 9]] = randn(2, 8)
    tables, ids = [nn.Parameter(start), nn.Parameter(start[:10])], kt.vector(dtype="int64")
    for table in tables:
        updates = optim.Clipped(inner, norm=1, value=1).updates((table[ids] ** 2).sum(), [table])
        train = kt.function([ids], updates=updates)
        train([3, 9, 3])
        address = table.get_value(borrow=True).ctypes.data
        train([9])
        assert table.get_value(borrow=True).ctypes.data == address
    large, small = (table.get_value() for table in tables)
    assert_same(large[[3, 9]], small[[3, 9]])
    assert (large[10:] == start[10:]).all() and (large[3] != start[3]).all()


def test_accumulated_batches_are_one_batch(backend):
    data, x, found = randn(2, 7, 3), kt.matrix(dtype="float64"), []
    for cuts in [], [3, 3, 6]:
        w = nn.Parameter(randn(3, seed=1))
        optimizer = optim.Clipped(optim.Adam(optim.exponential_decay(0.1, 0.5)), norm=0.1)
        if cuts:
            optimizer = optim.Accumulated(optimizer, 4, count=x.shape[0])
        train = kt.function([x], updates=optimizer.updates(kt.sin(x @ w).mean(), [w]))
        for part in itertools.chain(*(np.split(batch, cuts) for batch in data)):
            train(part)
        found.append(w.get_value())
    assert_same(*found)


def test_groups_share_one_bound_on_the_norm(backend):
    a, b, frozen = kt.shared(0.0), kt.shared(0.0), kt.shared(0.0)
    groups = optim.Groups(optim.SGD(1.0), [(iter([b, frozen]), optim.SGD(0.5))])
    updates = optim.Clipped(groups, norm=1, value=4).updates(3 * a + 9 * b + frozen, [a, b])
    kt.function([], updates=updates)()
    assert [x.get_value() for x in (a, b, frozen)] == pytest.approx([-0.6, -0.4, 0])


@pytest.mark.parametrize(("decay", "expected"), [(None, 14 / 3), (0.5, 5.5)])
def test_average(decay, expected, backend):
    w = kt.shared(1.0)
    average, updates = optim.Average([w], decay), {w: 2 * w}
    assert average.values[w].get_value() == 1
    train = kt.function([], updates=updates | average.updates(updates))
    for _ in range(3):
        train()
    assert kt.function([], w, givens=average.values)() == pytest.approx(expected)
    average.swap()
    assert w.get_value() == pytest.approx(expected)
    average.swap()
    average.reset()
    train()
    assert w.get_value() == average.values[w].get_value() == 16


T = np.arange(12)
SCHEDULES = {  # Ours, its values, and PyTorch's class and arguments for the first steps.
    "linear": (
        lambda: optim.linear_decay(2, 8, end=0.25),
        np.interp(T, [0, 8], [2, 0.5]),
        "LinearLR",
        (1, 0.25, 8),
    ),
    "cosine": (
        lambda: optim.cosine_decay(2, 8, end=0.25),
        1.25 + 0.75 * np.cos(np.pi * T.clip(0, 8) / 8),
        "CosineAnnealingLR",
        (8, 0.5),
    ),
    "restarts": (
        lambda: optim.cosine_decay(2, 3, restart=True),
        1 + np.cos(np.pi * (T % 3) / 3),
        "CosineAnnealingWarmRestarts",
        (3,),
    ),
    "exponential": (lambda: optim.exponential_decay(2, 0.9), 2 * 0.9**T, "ExponentialLR", (0.9,)),
    "stairs": (
        lambda: optim.exponential_decay(2, 0.5, 3),
        2 * 0.5 ** (T // 3),
        "StepLR",
        (3, 0.5),
    ),
    "piecewise": (
        lambda: optim.piecewise([2, 1, 0.5], [2, 5]),
        np.repeat([2, 1, 0.5], [2, 3, 7]),
        "MultiStepLR",
        ([2, 5], 0.5),
    ),
    "warm_up": (lambda: optim.warm_up(2, 4), np.minimum(2, (T + 1) / 2), "LinearLR", (0.25, 1, 3)),
    "both": (
        lambda: optim.warm_up(optim.exponential_decay(2, 0.9), 2),
        np.minimum(2, T + 1) * 0.9**T,
        None,
        (),
    ),
    "inverse_sqrt": (
        lambda: optim.inverse_sqrt(2, 4),
        np.minimum((T + 1) / 2, 4 / np.sqrt(T + 1)),
        None,
        (),
    ),
}


def stepping(rate):
    """A training step that gives the rate which it uses."""
    w = kt.shared(0.0)
    return kt.function([], rate, updates=optim.SGD(rate).updates(w, [w]))


@pytest.mark.parametrize("name", SCHEDULES)
def test_schedule(name, backend):
    make, expected, *_ = SCHEDULES[name]
    rate = stepping(make())
    assert_same(np.array([rate() for _ in T]), expected.astype("float32"))


@pytest.mark.parametrize("name", [name for name, row in SCHEDULES.items() if row[2]])
def test_schedule_against_pytorch(name):
    make, _, kind, arguments = SCHEDULES[name]

    def in_pytorch():
        optimizer, rates = torch.optim.SGD([torch.zeros(1)], 2), []
        theirs = getattr(torch.optim.lr_scheduler, kind)(optimizer, *arguments)
        for _ in range(9):
            rates += theirs.get_last_lr()
            optimizer.step()
            theirs.step()
        return [rates]

    rate, (rates,) = stepping(make()), from_pytorch(in_pytorch)
    for want in rates:
        assert rate() == pytest.approx(want)


def test_a_plateau_lowers_the_rate_and_travels_with_its_function():
    plateau = optim.Plateau(1, factor=0.5, patience=1, lowest=0.2)
    rate = kt.function([], plateau.rate)
    figures = [1, 0.99999, np.nan, -1, -1.00001, -2, 0, 0, 0, 0, 0, 0]
    expected = [1, 1, 0.5, 0.5, 0.5, 0.5, 0.5, 0.25, 0.25, 0.2, 0.2, 0.2]
    assert [plateau.observe(figure) for figure in figures] == expected
    assert pickle.loads(pickle.dumps(rate))() == pytest.approx(0.2)


def test_state_has_the_names_that_checkpoints_rely_on():
    class Own(optim.Optimizer):
        def step(self, param, grad):
            return {kt.shared(0.0, "last"): grad, param: param - grad}

    w = kt.shared(1.0)
    expected = {
        optim.SGD(1): "",
        optim.Nesterov(1): "velocity",
        optim.Adagrad(): "power",
        optim.Adadelta(): "power travel",
        optim.RMSprop(momentum=0.5, centered=True): "power mean velocity",
        optim.Clipped(optim.AdamW(), norm=1): "count mean power",
        optim.Accumulated(Own(), 2): "last accumulated",
    }
    for optimizer, names in expected.items():
        state = [x for x in optimizer.updates(w**2, [w]) if vars(x.tag).get("state_of") is w]
        assert [x.name for x in state] == names.split()


def rosenbrock():
    params = [nn.Parameter(np.array([[0.8, 1.2]])), kt.shared(np.float64(0.7))]
    x, scale = kt.concatenate([params[0][0], params[1][None]]), kt.scalar(dtype="float64")
    return (scale * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum(), params, {scale: 100}


def test_an_objective_has_the_right_derivatives(backend):
    loss, params, inputs = rosenbrock()
    objective, (x, p) = optim.Objective(loss, params, inputs), randn(2, 3)
    value, slope = objective(x)
    assert value == pytest.approx(scipy.optimize.rosen(x)) == objective.value(x)
    assert_same(slope, scipy.optimize.rosen_der(x))
    assert_same(objective.hessp(x, p), scipy.optimize.rosen_hess_prod(x, p))
    assert objective.start.tolist() == [0.8, 1.2, 0.7] and params[1].get_value() == 0.7
    with pytest.raises(ShapeError, match="3 elements"):
        objective(x[:2])


def test_an_objective_that_is_linear_in_a_parameter_and_random():
    a, b = kt.shared([1.0]), kt.shared(2.0)
    objective = optim.Objective(a.sum() + b**2 + kt.RandomStream(0).normal(()), [a, b])
    assert objective.value([1, 2]) == objective.value([1, 2])
    assert objective.hess([1, 2]).tolist() == [[0, 0], [0, 2]]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "method", ["L-BFGS-B", "Newton-CG", "trust-krylov", "trust-exact", "Powell"]
)
def test_minimize(method):
    loss, params, inputs = rosenbrock()
    result = optim.minimize(loss, params, inputs, method=method)
    assert result.success and result.x == pytest.approx(1, abs=1e-2)
    assert params[0].get_value().tolist() == [result.x[:2].tolist()]


def test_minimize_passes_arguments_on_and_loses_nothing_to_an_error():
    loss, params, inputs = rosenbrock()
    with pytest.raises(ZeroDivisionError):
        optim.minimize(loss, params, inputs, callback=lambda x: 1 / 0)
    assert params[1].get_value() == 0.7
    optim.minimize(loss, params, inputs, bounds=[(0, 2), (0, 2), (0, 0.75)])
    assert params[1].get_value() == 0.75


W, PLAIN = kt.shared(1.0), optim.SGD(0.1)
MISTAKES = {
    "finite": lambda: optim.Adam(float("nan")),
    "give parameters to": lambda: optim.Adam([W]),
    "not a str": lambda: optim.cosine_decay("1e-3", 10),
    "not a Plateau": lambda: optim.SGD(optim.Plateau(1)),
    "a pair": lambda: optim.Adam(0.1, 0.9),
    "such as model.parameters": lambda: PLAIN.updates(W, {"w": W}),
    "positive scalar": lambda: optim.Accumulated(PLAIN, 2, count=0),
    "x.shape": lambda: optim.Accumulated(PLAIN, 2, count=kt.vector()),
    "a group is a list": lambda: optim.Groups(PLAIN, [(nn.PReLU(), PLAIN)]),
    "epsilon": lambda: optim.Adagrad(epsilon=-1),
    "decay": lambda: optim.RMSprop(decay=1),
    "list of parameters": lambda: PLAIN.updates(W, nn.Linear(1, 1, rng=0)),
    "needs a limit": lambda: optim.Clipped(PLAIN),
    "positive": lambda: optim.Clipped(PLAIN, value=0),
    "not an optimiser": lambda: optim.Clipped(optim.Adam, norm=1),
    "every": lambda: optim.Accumulated(PLAIN, 1.5),
    "twice": lambda: optim.Groups(PLAIN, [([W], PLAIN), ([W], PLAIN)]),
    "a group is": lambda: optim.Groups(PLAIN, [(W, PLAIN)]),
    "around it": lambda: optim.RowSparse(optim.Clipped(PLAIN, norm=1)),
    "steps": lambda: optim.cosine_decay(1, 0),
    "rising": lambda: optim.piecewise([1, 2, 3], [4, 4]),
    "factor": lambda: optim.Plateau(1, factor=2),
    "dict": lambda: optim.minimize(W**2, [W], [1.0]),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes(message):
    with pytest.raises(ArgumentError, match=message):
        MISTAKES[message]()


def test_a_schedule_does_not_take_an_option_for_its_step():
    with pytest.raises(TypeError):
        optim.cosine_decay(1, 10, 0.1)
    assert optim.cosine_decay(1, 10, step=kt.constant(10), end=0.5).eval() == 0.5


@pytest.mark.parametrize("name", ["Optimizer", "clip_by_global_norm"])
def test_old_pickles_find_what_they_name(name):
    assert pickle.loads(f"ckroton.optim.optimizers\n{name}\n.".encode()) is getattr(optim, name)


def test_a_loss_of_derivatives_can_be_minimised():
    x = kt.matrix("x")
    model = kt.nn.Sequential(kt.nn.Linear(2, 8, rng=0), kt.tanh, kt.nn.Linear(8, 1, rng=1))
    loss = (kt.grad(model(x).sum(), x) ** 2).mean()  # It does not depend on the last bias.
    updates = optim.Adam(0.05).updates(loss, model.parameters(), disconnected_inputs="ignore")
    step, batch = kt.function([x], loss, updates=updates), randn(16, 2, dtype="float32")
    losses = [step(batch) for _ in range(30)]
    assert losses[-1] < losses[0] / 2


TAKE_PARAMETERS = {
    "rule": optim.Adam().updates,
    "wrapper": optim.Accumulated(optim.Clipped(optim.SGD(0.1), norm=1), 2).updates,
    "Objective": optim.Objective,
    "minimize": optim.minimize,
    "distributed": kt.distributed.grad,
    "hessian": kt.hessian,
}


@pytest.mark.parametrize("call", TAKE_PARAMETERS.values(), ids=TAKE_PARAMETERS)
def test_the_advice_for_an_unused_parameter_can_be_followed(call):
    used, unused = kt.shared(1.0), kt.shared(1.0)
    with pytest.raises(kt.errors.DisconnectedInputError, match="disconnected_inputs='ignore'"):
        call(used**2, [used, unused])
    assert call(used**2, [used, unused], disconnected_inputs="ignore")


def test_calls_without_givens_are_not_advised_to_use_it():
    w, x = kt.shared(1.0), kt.scalar("x")
    for call in (w * x).eval, lambda inputs: optim.minimize(w * x, [w], inputs):
        for inputs in {}, {x: 1, kt.shared(0.0): 1}:
            with pytest.raises(kt.errors.KrotonError) as caught:
                call(inputs)
            assert "givens" not in str(caught.value).splitlines()[0]


def test_minimize_takes_complex_parameters():
    z, w = kt.shared(np.zeros(2, "complex128")), kt.shared(np.float64(0))
    optim.minimize((abs(z - np.array([1 + 2j, -3j])) ** 2).sum() + (w - 4) ** 2, [z, w])
    assert_same([z.get_value(), w.get_value()], [np.array([1 + 2j, -3j]), np.float64(4)], 1e-5)
