"""Every layer and loss that PyTorch also has agrees with it, in values and gradients."""

from functools import partial

import numpy as np
import pytest
from safetensors.numpy import save_file

import kroton as kt
from kroton import nn
from kroton.io import load_pytorch
from pytorch_values import from_pytorch, thinned, torch
from support import assert_same, evaluate, floats

tn, F = torch.nn, torch.nn.functional
parametrized = torch.nn.utils.parametrizations
TOLERANCE = 2e-4
SLOPES = floats(3, 40_000)  # A row for each result, longer than any.


def leaves(tree):
    return [x for part in tree for x in leaves(part)] if isinstance(tree, tuple) else [tree]


def as_ours(array, entry):
    return array.T if entry.transposed else array


def called(f, *xs):
    return f(*xs)


def compare(ours, theirs, arrays, call=called, torch_call=called):
    """Give `ours` the weights of `theirs`, then compare results, gradients and the new state."""
    variables = ours.named_variables() if isinstance(ours, nn.Module) else {}
    layout, trained = (ours.torch_layout(), ours.named_parameters()) if variables else ({}, {})
    paths = sorted(layout, key=lambda path: layout[path].name)
    weights, state = [p for p in paths if p in trained], [p for p in paths if p not in trained]

    def perturbed():
        saved = {k: x for k, x in theirs.state_dict().items() if "num_batches_tracked" not in k}
        for i, x in enumerate(saved.values()):
            x += torch.from_numpy(0.1 * floats(*x.shape, seed=i))
        return saved

    if variables:
        saved = from_pytorch(perturbed, "weights")
        assert {entry.name for entry in layout.values()} == saved.keys()
        for path, entry in layout.items():
            variables[path].set_value(as_ours(saved[entry.name], entry))

    def in_pytorch():
        tensors = [torch.tensor(a, requires_grad=a.dtype.kind == "f") for a in arrays]
        ys = leaves(torch_call(theirs, *tensors))
        slopes = [torch.tensor(SLOPES[i, : y.numel()]) for i, y in enumerate(ys)]
        sum(y.flatten() @ g for y, g in zip(ys, slopes, strict=True)).backward()
        found = [*ys, *(x.grad for x in tensors if x.requires_grad)]
        found += [theirs.get_parameter(layout[path].name).grad for path in weights]
        found += [theirs.state_dict()[layout[path].name] for path in state]
        return thinned(x.detach().numpy() for x in found)

    def build(*xs):
        ys = leaves(call(ours, *xs))
        slopes = [kt.constant(SLOPES[i])[: y.size] for i, y in enumerate(ys)]
        cost = sum((y * kt.reshape(g, y.shape)).sum() for y, g in zip(ys, slopes, strict=True))
        wrt = [*(x for x in xs if "float" in x.dtype), *(trained[path] for path in weights)]
        updates = ours.updates(cost) if state else {}
        moved = [updates.get(variables[path], variables[path]) for path in state]
        return [*ys, *kt.grad(cost, wrt), *moved]

    found = evaluate(build, arrays)
    for n, path in enumerate(weights + state, len(found) - len(paths)):
        found[n] = as_ours(found[n], layout[path])
    assert_same(thinned(found), from_pytorch(in_pytorch), TOLERANCE)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


IMAGES = {1: (2, 4, 9), 2: (2, 4, 7, 6), 3: (2, 4, 5, 6, 5)}
CONV = {"stride": 2, "padding": 1, "dilation": 2, "groups": 2}
TRANSPOSED = {**CONV, "output_padding": 1}


def twins(name, *args, shape, rng=None, **options):
    seed = {} if rng is None else {"rng": rng}
    ours, theirs = getattr(nn, name), getattr(tn, name)
    return lambda: (ours(*args, **options, **seed), theirs(*args, **options), shape)


def reweighted(ours, theirs, inner):
    def build():
        layer, torch_layer, shape = inner()
        return ours(layer), theirs(torch_layer), shape

    return build


PLAIN = {
    "Linear": twins("Linear", 4, 3, shape=(2, 5, 4), rng=0),
    "Conv": twins("Conv2d", 4, 3, (3, 2), padding=1, shape=IMAGES[2], rng=0),
    "ConvTranspose": twins("ConvTranspose2d", 4, 3, 4, stride=2, shape=IMAGES[2], rng=0),
}
SPECTRAL = partial(nn.SpectralNorm, rng=0, steps=2)
TORCH_SPECTRAL = partial(parametrized.spectral_norm, n_power_iterations=2)
LAYERS = {
    **PLAIN,
    **{
        f"{name}{rank}d": twins(f"{name}{rank}d", *args, shape=shape, **options)
        for rank, shape in IMAGES.items()
        for name, args, options in [
            ("Conv", (4, 6, 3), {**CONV, "rng": 0}),
            ("ConvTranspose", (4, 6, 3), {**TRANSPOSED, "rng": 0}),
            ("MaxPool", (3, 2, 1), {}),
            ("AvgPool", (3, 2, 1), {}),
        ]
    },
    **{
        f"Upsample-{mode}": lambda mode=mode, rank=rank: (
            nn.Upsample(2, "nearest" if mode == "nearest" else "linear"),
            tn.Upsample(scale_factor=2, mode=mode),
            IMAGES[rank],
        )
        for mode, rank in [("nearest", 2), ("linear", 1), ("bilinear", 2), ("trilinear", 3)]
    },
    **{
        f"WeightNorm-{k}": reweighted(nn.WeightNorm, parametrized.weight_norm, v)
        for k, v in PLAIN.items()
    },
    "ragged": lambda: (
        nn.AvgPool2d(3, 2, 1, ragged=True, count_padding=False),
        tn.AvgPool2d(3, 2, 1, ceil_mode=True, count_include_pad=False),
        IMAGES[2],
    ),
    "PReLU": twins("PReLU", shape=(5,)),
    "PReLU-channels": twins("PReLU", 4, shape=IMAGES[2]),
    "LayerNorm": twins("LayerNorm", 9, shape=IMAGES[1]),
    "RMSNorm": lambda: (nn.RMSNorm(9), tn.RMSNorm(9, 1e-6), IMAGES[1]),
    "GroupNorm": twins("GroupNorm", 2, 4, shape=IMAGES[2]),
    "RNNCell": twins("RNNCell", 4, 3, shape=(2, 4), rng=0),
    "GRUCell": twins("GRUCell", 4, 3, shape=(2, 4), rng=0),
    "LSTMCell": twins("LSTMCell", 4, 3, shape=(2, 4), rng=0),
    "Sequential": lambda: (
        nn.Sequential(nn.Sequential(nn.GlobalAvgPool(), nn.Flatten(), nn.Linear(4, 2, rng=0))),
        tn.Sequential(tn.Sequential(tn.AdaptiveAvgPool2d(1), tn.Flatten(), tn.Linear(4, 2))),
        IMAGES[2],
    ),
}
STATEFUL = {
    **{f"SpectralNorm-{k}": reweighted(SPECTRAL, TORCH_SPECTRAL, v) for k, v in PLAIN.items()},
    "BatchNorm1d": lambda: (nn.BatchNorm(4), tn.BatchNorm1d(4), (6, 4)),
    "BatchNorm2d": lambda: (nn.BatchNorm(4), tn.BatchNorm2d(4), IMAGES[2]),
}


@pytest.mark.parametrize("name", LAYERS)
def test_layer(name):
    ours, theirs, shape = LAYERS[name]()
    compare(ours, theirs, [floats(*shape)])


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("name", STATEFUL)
def test_layer_with_state(name, training):
    ours, theirs, shape = STATEFUL[name]()
    compare(ours.train(training), theirs.train(training), [floats(*shape)])


def test_embedding():
    compare(nn.Embedding(5, 3, rng=0), tn.Embedding(5, 3), [np.array([[0, 4], [4, 2]])])


@pytest.mark.parametrize("name", ["RNN", "GRU", "LSTM"])
def test_recurrent_layer_against_packed_sequences(name):
    ours = getattr(nn, name)(4, 3, layers=2, bidirectional=True, rng=0)
    theirs = getattr(tn, name)(4, 3, num_layers=2, bidirectional=True, batch_first=True)
    firsts = [floats(4, 3, 3, seed=i) for i in range(2 if name == "LSTM" else 1)]

    def call(layer, x, lengths, *state):
        return layer(x, kt.arange(5) < lengths[:, None], state if state[1:] else state[0])

    def torch_call(layer, x, lengths, *state):
        packed = tn.utils.rnn.pack_padded_sequence(x, lengths, True, enforce_sorted=False)
        ys, last = layer(packed, state if state[1:] else state[0])
        return tn.utils.rnn.pad_packed_sequence(ys, True)[0], last

    compare(ours, theirs, [floats(3, 5, 4), np.array([2, 5, 1]), *firsts], call, torch_call)


@pytest.mark.parametrize("causal", [False, True])
def test_multi_head_attention(causal):
    def torch_call(layer, x, memory, mask):
        later = torch.ones(131, 70, dtype=torch.bool).triu(1) if causal else None
        return layer(x, memory, memory, key_padding_mask=~mask, attn_mask=later)[0]

    ours = nn.MultiHeadAttention(8, 2, causal=causal, rng=0)
    theirs = tn.MultiheadAttention(8, 2, batch_first=True)
    arrays = [floats(2, 131, 8), floats(2, 70, 8), np.arange(70) < [[70], [33]]]
    compare(ours, theirs, arrays, torch_call=torch_call)


X, Y = 3 * floats(4, 6), floats(4, 6, seed=1)
LABELS, SOFT = np.array([0, 5, 2, 2]), np.exp(Y) / np.exp(Y).sum(1, keepdims=True)
QKV = [floats(2, 2, 67, 4, seed=i) for i in range(3)]
SEEN = floats(2, 1, 67, 67) > 0
SEEN[0, 0, 5] = False
SAME_NAMES = "relu leaky_relu elu selu gelu silu mish glu softplus softsign sigmoid tanh"
EACH = {"reduction": "none"}
FUNCTIONS = {
    **{name: (getattr(kt, name), getattr(F, name), [X]) for name in SAME_NAMES.split()},
    "hard_swish": (kt.hard_swish, F.hardswish, [X]),
    "log_sigmoid": (kt.log_sigmoid, F.logsigmoid, [X]),
    "softmax": (kt.softmax, partial(F.softmax, dim=-1), [X]),
    "log_softmax": (kt.log_softmax, partial(F.log_softmax, dim=-1), [X]),
    "gelu-tanh": (partial(kt.gelu, approximate=True), partial(F.gelu, approximate="tanh"), [X]),
    **{
        f"cross_entropy-{kind}-{share}": (
            partial(kt.cross_entropy, smoothing=share),
            partial(F.cross_entropy, label_smoothing=share, **EACH),
            [X, targets],
        )
        for kind, targets in [("labels", LABELS), ("soft", SOFT)]
        for share in (0.0, 0.1)
    },
    "binary_cross_entropy": (
        kt.binary_cross_entropy,
        partial(F.binary_cross_entropy_with_logits, **EACH),
        [X, SOFT],
    ),
    "squared_error": (kt.squared_error, partial(F.mse_loss, **EACH), [X, Y]),
    "huber": (partial(kt.huber, delta=2.0), partial(F.huber_loss, delta=2.0, **EACH), [X, Y]),
    "kl_divergence": (
        kt.kl_divergence,
        lambda x, p: F.kl_div(x.log_softmax(1), p, **EACH).sum(1),
        [X, SOFT],
    ),
    "normal_kl_divergence": (
        kt.normal_kl_divergence,
        lambda mean, log_variance: torch.distributions.kl_divergence(
            torch.distributions.Normal(mean, (log_variance / 2).exp()),
            torch.distributions.Normal(0.0, 1.0),
        ),
        [X, Y],
    ),
    "contrastive_loss": (
        partial(kt.contrastive_loss, margin=8.0),
        lambda a, b, same: (
            F.hinge_embedding_loss((a - b).norm(dim=1), 2 * same - 1, 8.0, **EACH) ** 2
        ),
        [X, Y, np.array([1, 0, 0, 0])],
    ),
    "ctc_loss": (
        kt.ctc_loss,
        lambda x, *rest: F.ctc_loss(x.log_softmax(2).transpose(0, 1), *rest, **EACH),
        [
            floats(4, 30, 5),
            np.array([[1, 1, 2, 1], [3, 4, 0, 0], [0, 0, 0, 0], [2, 2, 2, 0]]),
            np.array([30, 17, 4, 5]),
            np.array([4, 2, 0, 3]),
        ],
    ),
    "attention-causal": (
        partial(kt.dot_product_attention, causal=True),
        partial(F.scaled_dot_product_attention, is_causal=True),
        QKV,
    ),
    "attention-mask": (
        lambda q, k, v, mask: kt.dot_product_attention(q, k, v, mask=mask[:, 0, None], scale=0.3),
        partial(F.scaled_dot_product_attention, scale=0.3),
        [*QKV, SEEN],
    ),
    "attention-bias": (
        lambda q, k, v, bias: kt.dot_product_attention(q, k, v, bias=bias),
        F.scaled_dot_product_attention,
        [*QKV, np.where(SEEN[0, 0], floats(67, 67), -np.inf)],
    ),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_function(name):
    compare(*FUNCTIONS[name])


def test_a_file_of_pytorchs_loads(tmp_path):
    ours, theirs = nn.Module(), tn.Module()
    ours.rnn, theirs.rnn = nn.LSTM(4, 4, rng=0), tn.LSTM(4, 4, batch_first=True)
    ours.mix = nn.MultiHeadAttention(4, 2, rng=0)
    theirs.mix = tn.MultiheadAttention(4, 2, batch_first=True)
    ours.head = nn.Sequential(nn.BatchNorm(5), nn.WeightNorm(nn.Linear(4, 4, rng=0)))
    theirs.head = tn.Sequential(tn.BatchNorm1d(5), parametrized.weight_norm(tn.Linear(4, 4)))
    save_file(from_pytorch(theirs.state_dict, "weights"), tmp_path / "weights")
    load_pytorch(ours, tmp_path / "weights")
    x = floats(2, 5, 4)

    def in_pytorch():
        h = theirs.rnn(torch.tensor(x))[0]
        return [theirs.eval().head(theirs.mix(h, h, h)[0])]

    (want,) = from_pytorch(in_pytorch)
    assert_same(ours.eval().head(ours.mix(ours.rnn(x)[0])).eval(), want, TOLERANCE)
