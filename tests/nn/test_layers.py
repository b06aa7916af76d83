"""The layers against NumPy formulas. `test_layers_torch.py` has them against PyTorch."""

import copy
import functools
import pickle

import numpy as np
import pytest
from scipy.special import expit

import kroton as kt
from kroton import nn, optim
from kroton.errors import ArgumentError, ShapeError
from support import assert_same, evaluate, randn


def randomized(layer):
    """Give every parameter random values, and return them."""
    for i, x in enumerate(layer.parameters()):
        x.set_value(0.5 * randn(*x.static_shape, dtype="float32", seed=i))
    return [x.get_value() for x in layer.parameters()]


def check_derivatives(layer, call, *arrays):
    """Against finite differences, for the inputs and the parameters."""
    params = layer.parameters()

    def replaced(*xs):
        pairs = zip(params, xs[len(arrays) :], strict=True)
        new = {old: kt.specify_shape(x, old.static_shape) for old, x in pairs}
        return kt.clone(call(*xs[: len(arrays)]), new)

    with kt.config.change(backend="reference"):
        kt.check_grad(
            replaced, [*arrays, *(x.get_value() for x in params)], modes=["reverse"], trials=1
        )


def test_freezing_reaches_the_optimiser():
    model = nn.Sequential(nn.Linear(2, 2, rng=0), nn.BatchNorm(2), nn.Linear(2, 1, rng=1))
    everything = model.named_variables()
    model.freeze().layers[2].unfreeze()
    assert list(model.named_parameters()) == ["layers.2.weight", "layers.2.bias"]
    assert model.named_state() | model.named_parameters() == everything == model.named_variables()
    updates = optim.SGD(0.1).updates(model(kt.matrix()).sum(), model.parameters())
    assert list(updates) == model.layers[2].parameters()
    assert len(pickle.loads(pickle.dumps(model)).parameters()) == 2
    assert len(model.unfreeze().parameters()) == 6


def test_the_names_in_pytorch():
    model = nn.Module()
    model.layers = [nn.Sequential(kt.relu, nn.BatchNorm(2))]
    model.gain = {"a": nn.GRU(2, 2, bidirectional=True, rng=0)}
    model.head = nn.WeightNorm(nn.Linear(2, 2, rng=0))
    layout = model.torch_layout()
    assert list(layout) == list(model.named_variables())
    assert layout["layers.0.layers.1.variance"] == ("layers.0.1.running_var", False)
    assert layout["gain.a.cells.1.state_weight"] == ("gain.a.weight_hh_l0_reverse", True)
    assert layout["head.gain"] == ("head.parametrizations.weight.original0", True)
    assert layout["head.layer.bias"] == ("head.bias", False)


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_convolutions_and_their_transposes(rank, backend):
    options = {"stride": 2, "padding": 1, "groups": 2, "rng": 0}
    forward = getattr(nn, f"Conv{rank}d")(4, 6, 3, **options)
    backward = getattr(nn, f"ConvTranspose{rank}d")(6, 4, 3, output_padding=1, **options)
    (w, b), (_, c) = randomized(forward), randomized(backward)
    backward.weight.set_value(w)
    x, y = randn(2, 4, *[4] * rank, dtype="float32"), randn(2, 6, *[2] * rank, dtype="float32")
    padded = np.pad(x, [(0, 0)] * 2 + [(1, 1)] * rank)
    want, spread = np.zeros_like(y), np.zeros_like(padded)
    for out, channel, *tap in np.ndindex(w.shape):
        window = (slice(None), out // 3 * 2 + channel, *(slice(t, t + 3, 2) for t in tap))
        want[:, out] += w[out, channel, *tap] * padded[window]
        spread[window] += w[out, channel, *tap] * y[:, out]
    spread = spread[:, :, *[slice(1, -1)] * rank]
    got = evaluate(lambda x, y: [forward(x), backward(y)], [x, y])
    assert_same(got, [want + b.reshape(-1, *[1] * rank), spread + c.reshape(-1, *[1] * rank)])


def standardized(x, groups):
    rows = x.reshape(len(x), groups, -1)
    return ((rows - rows.mean(2)[..., None]) / np.sqrt(rows.var(2) + 1e-5)[..., None]).reshape(
        x.shape
    )


def blocks(x):
    return x.reshape(2, 2, 2, 2, 2, 3, 2)


FORMULAS = {
    "max_1d": (nn.MaxPool1d(2), lambda x: x.reshape(2, 4, 4, 3, 2).max(-1)),
    "avg_1d": (nn.AvgPool1d(3), lambda x: x.reshape(2, 4, 4, 2, 3).mean(-1)),
    "max_3d": (nn.MaxPool3d(2), lambda x: blocks(x).max((2, 4, 6))),
    "avg_3d": (nn.AvgPool3d(2), lambda x: blocks(x).mean((2, 4, 6))),
    "global": (nn.GlobalAvgPool(), lambda x: x.mean((2, 3))),
    "upsample": (nn.Upsample((2, 3)), lambda x: x.repeat(2, 2).repeat(3, 3)),
    "prelu": (nn.PReLU(4), lambda x, a: np.where(x > 0, x, a[:, None, None] * x)),
    "rms": (nn.RMSNorm(6), lambda x, g: g * x / np.sqrt((x * x).mean(3, keepdims=True) + 1e-6)),
    "group": (
        nn.GroupNorm(2, 4),
        lambda x, g, b: standardized(x, 2) * g[:, None, None] + b[:, None, None],
    ),
    "weight": (
        nn.WeightNorm(nn.Linear(6, 3, rng=0)),
        lambda x, w, b, g: x @ (g * w / np.linalg.norm(w, axis=0)) + b,
    ),
}


@pytest.mark.parametrize(("layer", "formula"), FORMULAS.values(), ids=FORMULAS)
def test_layer(layer, formula, backend):
    x, values = randn(2, 4, 4, 6, dtype="float32"), randomized(layer)
    assert_same(evaluate(layer, [x]), formula(x, *values))
    if values and backend == "reference":
        check_derivatives(layer, layer, x)


def test_weight_norm_starts_as_the_layer_was():
    layer, x = nn.Conv1d(2, 3, 2, rng=0), randn(1, 2, 5, dtype="float32")
    assert_same(*evaluate(lambda x: [nn.WeightNorm(layer)(x), layer(x)], [x], "reference"))


def test_spectral_norm_follows_its_weight(backend):
    layer = copy.deepcopy(nn.SpectralNorm(nn.Linear(4, 3, rng=0, init=nn.init.zeros), rng=0))
    x, eye = kt.matrix(), np.eye(4, dtype="float32")
    y = layer(x)
    step = kt.function([x], y, updates=layer.updates(y))
    assert not step(eye).any()
    w = randn(4, 3, dtype="float32")
    layer.layer.weight.set_value(w)
    for _ in range(40):
        step(eye)
    y = layer.eval()(x)
    assert layer.updates(y) == {}
    u, s, vt = np.linalg.svd(w)
    slope = 1 / s[0] - w.sum() / s[0] ** 2 * np.outer(u[:, 0], vt[0])
    got = kt.function([x], [y, kt.grad(y.sum(), layer.layer.weight)])(eye)
    assert_same(got, [w / s[0], slope], 1e-4)


def test_running_statistics_under_vmap():
    layer, xs, a = nn.BatchNorm(3, rate=1), kt.tensor3(), randn(2, 5, 3, dtype="float32")
    kt.function([xs], updates=layer.updates(kt.vmap(layer)(xs)), backend="reference")(a)
    got = [layer.mean.get_value(), layer.variance.get_value()]
    assert_same(got, [a.mean((0, 1)), a.var(1, ddof=1).mean(0)])


def test_dropout_of_whole_channels(backend):
    y = evaluate(nn.Dropout(0.5, rng=0, shared_axes=(-1,)), [np.ones((4, 8, 5), "float32")])
    assert set(y.ravel()) == {0, 2}
    assert (y == y[..., :1]).all()


def elman(given, own, h):
    return (np.tanh(given + own),)


def gru(given, own, h):
    reset, update, _ = np.split(expit(given + own), 3)
    return (
        update * h + (1 - update) * np.tanh(np.split(given, 3)[2] + reset * np.split(own, 3)[2]),
    )


def lstm(given, own, h, c):
    i, f, g, o = np.split(given + own, 4)
    c = expit(f) * c + expit(i) * np.tanh(g)
    return expit(o) * np.tanh(c), c


@pytest.mark.parametrize(("kind", "formula"), [(nn.RNN, elman), (nn.GRU, gru), (nn.LSTM, lstm)])
def test_masked_bidirectional_layers(kind, formula, backend):
    depth = 2 if backend == "reference" else 1
    layer, parts = kind(3, 2, layers=depth, bidirectional=True, rng=0), 2 if kind is nn.LSTM else 1
    values = randomized(layer)
    x, first = randn(4, 5, 3, dtype="float32"), randn(parts, 2 * depth, 4, 2, dtype="float32")
    mask = np.array([[1, 1, 1, 1, 1], [1, 1, 0, 0, 0], [0, 1, 0, 1, 1], [0, 0, 0, 0, 0]], "float32")
    want, last = x, first.copy()
    for level in range(depth):
        inputs, want = want, np.zeros((4, 5, 4), "float32")
        for row, back in np.ndindex(4, 2):
            cell = 2 * level + back
            w, u, b, d = values[4 * cell : 4 * cell + 4]
            for t in np.flatnonzero(mask[row])[:: -1 if back else 1]:
                state = last[:, cell, row]
                state[:] = formula(inputs[row, t] @ w + b, state[0] @ u + d, *state)
                want[row, t, 2 * back : 2 * back + 2] = state[0]

    def call(x, first):
        ys, state = layer(x, mask, (first[0], first[1]) if parts == 2 else first[0])
        return [ys, kt.stack(state) if parts == 2 else state[None]]

    assert_same(evaluate(call, [np.where(mask[..., None], x, np.nan), first]), [want, last])
    if depth == 1:
        check_derivatives(layer, call, x, first)


def test_a_cell_takes_the_steps_of_its_layer():
    layer = nn.LSTM(3, 2, rng=0)
    (cell,) = layer.cells

    def both(x):
        return layer(x)[0][:, -1], cell(x[:, 1], cell(x[:, 0]))[0]

    assert_same(*evaluate(both, [randn(4, 2, 3)], "reference"))


def test_dropout_between_recurrent_layers():
    layer, x = nn.GRU(3, 8, layers=2, dropout=0.5, rng=0), kt.ones((2, 4, 3))
    for training in True, False:
        f = kt.function([], layer.train(training)(x)[0], backend="reference")
        assert (f() != f()).any() == training


@pytest.mark.parametrize(
    ("init", "variance"),
    [
        (nn.init.lecun_uniform, 1 / 100),
        (nn.init.lecun_normal, 1 / 100),
        (nn.init.uniform, 1 / 3),
        (nn.init.truncated_normal, 0.774),
        (nn.init.orthogonal, 1 / 300),
        (nn.init.zeros, 0),
    ],
)
def test_initial_variance(init, variance):
    weights = init(np.random.default_rng(0), (100, 300))
    assert (weights.shape, weights.dtype) == ((100, 300), "float32")
    assert np.mean(weights**2) == pytest.approx(variance, rel=0.05)


def test_orthogonal_filters():
    rows = nn.init.orthogonal(np.random.default_rng(0), (4, 2, 3, 3), gain=2).reshape(4, -1)
    assert_same(rows @ rows.T, 4 * np.eye(4, dtype="float32"))


X = kt.tensor3()
MISTAKES = {
    "groups": (lambda: nn.GroupNorm(3, 4), ShapeError),
    "empty": (lambda: nn.RMSNorm(0), ShapeError),
    "shape_for_size": (lambda: nn.LayerNorm((2, 3)), kt.errors.GraphTypeError),
    "list_of_layers": (lambda: nn.Sequential([kt.relu]), ArgumentError),
    "class_for_layer": (lambda: nn.Sequential(nn.Flatten), ArgumentError),
    "pair": (lambda: nn.Sequential(nn.GRU(1, 1, rng=0), nn.Linear(1, 1, rng=0))(X), ArgumentError),
    "no_space": (lambda: nn.GlobalAvgPool()(kt.matrix()), ShapeError),
    "output_padding": (lambda: nn.ConvTranspose1d(1, 1, 1, output_padding=1, rng=0)(X), ShapeError),
    "no_weight": (lambda: nn.WeightNorm(nn.LayerNorm(3)), ArgumentError),
    "no_steps": (lambda: nn.SpectralNorm(nn.Linear(1, 1, rng=0), rng=0, steps=0), ArgumentError),
    "no_layers": (lambda: nn.GRU(1, 1, layers=0, rng=0), ArgumentError),
    "idle_dropout": (lambda: nn.GRU(1, 1, dropout=0.5, rng=0), ArgumentError),
    "no_time": (lambda: nn.GRU(1, 1, rng=0)(kt.matrix()), ShapeError),
    "lengths_for_mask": (lambda: nn.GRU(1, 1, rng=0)(X, [3, 2]), ShapeError),
    "state_rank": (lambda: nn.GRU(1, 1, rng=0)(X, state=kt.matrix()), ShapeError),
    "half_a_state": (lambda: nn.LSTM(1, 1, rng=0)(X, state=X), ArgumentError),
}


@pytest.mark.parametrize(("build", "error"), MISTAKES.values(), ids=MISTAKES)
def test_mistakes(build, error):
    with pytest.raises(error):
        build()


@pytest.mark.parametrize(
    "kind",
    [nn.BatchNorm, nn.LayerNorm, nn.RMSNorm, nn.PReLU, functools.partial(nn.GroupNorm, 1)],
)
def test_a_layer_without_an_initialiser_takes_a_dtype(kind):
    layer = kind(2, dtype=np.float64)
    assert {x.dtype for x in layer.named_variables().values()} == {"float64"}
    assert layer(kt.matrix()).dtype == "float64"


def test_an_empty_batch_leaves_the_running_statistics(backend):
    layer, x = nn.BatchNorm(1), kt.matrix(shape=(None, 1))
    y = layer(x)
    train = kt.function([x], y, updates=layer.updates(y))
    train([[10], [10]])
    train(np.zeros((0, 1), "float32"))
    assert_same([layer.mean.get_value(), layer.variance.get_value()], [*np.float32([[1], [0.9]])])
