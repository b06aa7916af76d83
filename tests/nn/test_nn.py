import pickle

import numpy as np
import pytest

import kroton as kt
from kroton import nn, optim
from kroton.errors import ArgumentError, ShapeError
from support import assert_same, evaluate, floats


class Tied(nn.Module):
    def __init__(self):
        self.first = nn.Linear(2, 2, rng=0)
        self.rest = {"again": self.first, "more": (nn.BatchNorm(2), nn.Dropout(rng=0))}
        self.first.parent = self


def test_a_module_finds_each_variable_once():
    model = Tied()
    trained = ["first.weight", "first.bias", "rest.more.0.gain", "rest.more.0.shift"]
    assert list(model.named_parameters()) == trained
    assert list(model.named_state()) == ["rest.more.0.mean", "rest.more.0.variance"]


def test_the_mode_reaches_every_module():
    model = Tied()
    assert [module.training for module in model.eval().modules()] == [False] * 4
    assert [module.training for module in model.train().modules()] == [True] * 4


def test_layers_against_their_formulas(backend):
    linear, conv = nn.Linear(4, 2, rng=0), nn.Conv2d(3, 2, 1, stride=2, rng=0)
    for layer in (linear, conv):
        layer.bias.set_value([1, -2])
    layers = [linear, conv, nn.MaxPool2d(2), nn.AvgPool2d((2, 2)), nn.Flatten(), nn.LayerNorm(4)]
    a, bias = floats(2, 3, 4, 4), np.array([1, -2], "float32")
    mixed = np.einsum("bchw,fc->bfhw", a[..., ::2, ::2], conv.weight.get_value()[..., 0, 0])
    blocks = a.reshape(2, 3, 2, 2, 2, 2)
    want = [
        a @ linear.weight.get_value() + bias,
        mixed + bias[:, None, None],
        blocks.max((3, 5)),
        blocks.mean((3, 5)),
        a.reshape(2, -1),
        (a - a.mean(-1, keepdims=True)) / np.sqrt(a.var(-1, keepdims=True) + 1e-5),
    ]
    assert_same(evaluate(lambda x: [layer(x) for layer in layers], [a]), want)


def test_batch_norm_keeps_running_statistics(backend):
    layer, x, z = nn.BatchNorm(3, rate=0.25), kt.tensor3(), kt.tensor3()
    layer(z * 100)  # Not part of what is computed, so it must not count.
    y = layer(x) + layer(2 * x)
    train = kt.function([x], y, updates=layer.updates(y))
    a, mean, variance = floats(4, 3, 5), np.zeros(3, "float32"), np.ones(3, "float32")
    train(a)
    for seen in (a, 2 * a):
        mean = 0.75 * mean + 0.25 * seen.mean((0, 2))
        variance = 0.75 * variance + 0.25 * seen.var((0, 2), ddof=1)
    assert_same([layer.mean.get_value(), layer.variance.get_value()], [mean, variance])
    y = layer.eval()(x)
    assert layer.updates(y) == {}
    assert_same(y.eval({x: a}), (a - mean[:, None]) / np.sqrt(variance[:, None] + 1e-5))


def test_dropout_acts_only_in_training(backend):
    layer, x = nn.Dropout(0.5, rng=0), kt.vector()
    f = kt.function([x], layer(x))
    assert layer.eval()(x) is x
    first, second = f(np.ones(64, "float32")), f(np.ones(64, "float32"))
    assert set(first) == {0, 2}
    assert (first != second).any()


def test_a_model_survives_pickling():
    model = nn.Sequential(nn.Linear(3, 4, rng=0), nn.BatchNorm(4), kt.relu, nn.Dropout(rng=0))
    a = floats(5, 3)
    assert_same(evaluate(pickle.loads(pickle.dumps(model)), [a]), evaluate(model, [a]))


def test_a_wrong_size_shows_while_building():
    with pytest.raises(ShapeError, match="4 columns and the second has 5 rows"):
        nn.Sequential(nn.Linear(3, 4, rng=0), nn.Linear(5, 1, rng=0))(kt.matrix())


@pytest.mark.parametrize(
    ("init", "shape", "variance"),
    [
        (nn.init.glorot_uniform, (100, 300), 2 / 400),
        (nn.init.glorot_normal, (40, 60, 3, 3), 2 / 900),
        (nn.init.he_uniform, (100, 300), 2 / 100),
        (nn.init.he_normal, (40, 60, 3, 3), 2 / 540),
    ],
)
def test_initial_variance(init, shape, variance):
    weights = init(np.random.default_rng(0), shape)
    assert (weights.shape, weights.dtype) == (shape, "float32")
    assert np.mean(weights**2) == pytest.approx(variance, rel=0.05)


W = kt.shared(1.0)
MISTAKES = {
    "integer_parameter": (lambda: nn.Parameter([1, 2]), ArgumentError),
    "new_shape": (lambda: nn.Parameter([1.0]).set_value([1, 2]), ArgumentError),
    "groups": (lambda: nn.Conv2d(3, 4, 1, groups=2, rng=0), ShapeError),
    "no_inputs": (lambda: nn.Linear(0, 4, rng=0), ShapeError),
    "no_parameters": (lambda: optim.SGD(0.1).updates(W, []), ArgumentError),
    "twice": (lambda: optim.SGD(0.1).updates(W, [W, W]), ArgumentError),
    "not_shared": (lambda: optim.SGD(0.1).apply([W + 1], [W]), ArgumentError),
    "beta": (lambda: optim.Adam(betas=(0.9, 1)), ArgumentError),
    "no_steps": (lambda: optim.one_cycle(0.1, 0), ArgumentError),
}


@pytest.mark.parametrize(("build", "error"), MISTAKES.values(), ids=MISTAKES)
def test_mistakes(build, error):
    with pytest.raises(error):
        build()
