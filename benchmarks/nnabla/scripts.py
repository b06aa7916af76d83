"""Ordinary NNabla programs. `python scripts.py NAME SECONDS` times one, and prints JSON."""

from collections.abc import Callable

import nnabla as nn
import nnabla.functions as F
import nnabla.parametric_functions as PF
import nnabla.solvers as S
import numpy as np
from nnabla import Variable

from timing import Step, main

BATCHES = 4
rng = np.random.RandomState(0)


def normal(*shape: int) -> np.ndarray:
    return rng.randn(BATCHES, *shape).astype(np.float32)


def labels(classes: int, *shape: int) -> np.ndarray:
    return rng.randint(classes, size=(BATCHES, *shape)).astype(np.int32)


def trainer(loss: Variable, solver: S.Solver, feeds: list, decay: float = 0.0) -> Step:
    solver.set_parameters(nn.get_parameters())

    def step(i: int) -> float:
        for variable, batches in feeds:
            variable.d = batches[i % BATCHES]
        solver.zero_grad()
        loss.forward(clear_no_need_grad=True)
        loss.backward(clear_buffer=True)
        solver.weight_decay(decay)
        solver.update()
        return float(loss.d)

    return step


def classifier(network: Callable, shape: tuple, solver: S.Solver, decay: float = 0.0) -> Step:
    x, t = Variable(shape), Variable((shape[0], 1))
    loss = F.mean(F.softmax_cross_entropy(network(x), t))
    return trainer(loss, solver, [(x, normal(*shape)), (t, labels(10, *t.shape))], decay)


def mlp() -> Step:
    def network(h: Variable) -> Variable:
        for name in ("fc1", "fc2"):
            h = F.relu(PF.affine(h, 512, name=name))
        return PF.affine(h, 10, name="out")

    return classifier(network, (128, 784), S.Adam(1e-3))


def lenet() -> Step:
    def network(h: Variable) -> Variable:
        for name, maps in (("conv1", 20), ("conv2", 50)):
            h = F.relu(F.max_pooling(PF.convolution(h, maps, (5, 5), name=name), (2, 2)))
        return PF.affine(F.relu(PF.affine(h, 500, name="fc")), 10, name="out")

    return classifier(network, (64, 1, 28, 28), S.Momentum(0.01))


def resnet() -> Step:
    def convolve(h: Variable, maps: int, name: str, size: int = 3, stride: int = 1) -> Variable:
        with nn.parameter_scope(name):
            window, pad = (size, size), (size // 2,) * 2
            h = PF.convolution(h, maps, window, pad, (stride, stride), with_bias=False)
            return PF.batch_normalization(h)

    def network(x: Variable) -> Variable:
        h = F.relu(convolve(x, 16, "stem"))
        for maps, stride in ((16, 1), (32, 2), (64, 2)):
            with nn.parameter_scope(f"block{maps}"):
                inner = convolve(F.relu(convolve(h, maps, "a", 3, stride)), maps, "b")
                h = F.relu(inner + (h if stride == 1 else convolve(h, maps, "skip", 1, stride)))
        return PF.affine(F.global_average_pooling(h), 10, name="out")

    return classifier(network, (32, 3, 32, 32), S.Momentum(0.01), decay=1e-4)


def wgan_gp() -> Step:
    """One step of the critic, with its gradient penalty, and one of the generator."""
    halving = {"kernel": (4, 4), "pad": (1, 1), "stride": (2, 2)}

    def generate(z: Variable) -> Variable:
        with nn.parameter_scope("generator"):
            h = F.relu(PF.affine(z, (64, 7, 7), name="fc"))
            h = F.relu(PF.deconvolution(h, 32, name="up1", **halving))
            return F.tanh(PF.deconvolution(h, 1, name="up2", **halving))

    def score(h: Variable) -> Variable:
        with nn.parameter_scope("critic"):
            for maps in (32, 64):
                h = F.leaky_relu(PF.convolution(h, maps, name=f"down{maps}", **halving), 0.2)
            return PF.affine(h, 1, name="out")

    z, real, share = (Variable(s) for s in [(32, 64), (32, 1, 28, 28), (32, 1, 1, 1)])
    made = generate(z).apply(persistent=True)
    fake = made.get_unlinked_variable(need_grad=False)
    mixed = (share * real + (1 - share) * fake).apply(need_grad=True)
    (slope,) = nn.grad([score(mixed)], [mixed])
    penalty = F.mean((F.sum(slope**2, (1, 2, 3)) ** 0.5 - 1) ** 2)
    losses = {
        "generator": -F.mean(score(made)),
        "critic": F.mean(score(fake)) - F.mean(score(real)) + 10 * penalty,
    }
    solvers = {name: S.Adam(1e-4, 0.5, 0.9) for name in losses}
    for name, solver in solvers.items():
        with nn.parameter_scope(name):
            solver.set_parameters(nn.get_parameters())
    feeds = [(z, normal(*z.shape)), (real, np.tanh(normal(*real.shape)))]
    feeds.append((share, rng.rand(BATCHES, *share.shape).astype(np.float32)))

    def step(i: int) -> float:
        for variable, batches in feeds:
            variable.d = batches[i % BATCHES]
        for name, loss in losses.items():
            solvers[name].zero_grad()
            loss.forward(clear_no_need_grad=True)
            loss.backward(clear_buffer=True)
            solvers[name].update()
        return float(losses["critic"].d)

    return step


def lstm() -> Step:
    batch, length, words, width = 32, 20, 1000, 128
    x, t = Variable((batch, length)), Variable((batch, length))
    cell, losses = PF.LSTMCell(batch, width, name="cell"), []
    for word, target in zip(F.split(x, axis=1), F.split(t, axis=1)):
        scores = PF.affine(cell(PF.embed(word, words, width, name="embed")), words, name="out")
        losses.append(F.mean(F.softmax_cross_entropy(scores, F.reshape(target, (batch, 1)))))
    feeds = [(v, labels(words, batch, length)) for v in (x, t)]
    return trainer(sum(losses) / length, S.Adam(1e-3), feeds)


def descend(loss: Variable, solver: S.Solver) -> float:
    """One update from a graph that has just been built and computed."""
    solver.set_parameters(nn.get_parameters(), reset=False, retain_state=True)
    solver.zero_grad()
    loss.backward(clear_buffer=True)
    solver.update()
    return float(loss.d)


def auto_forward() -> Step:
    """Builds its graph anew at each step, to a depth that changes."""
    images, classes, solver = normal(32, 64), labels(10, 32, 1), S.Adam(1e-3)
    nn.set_auto_forward(True)

    def step(i: int) -> float:
        x, t = (Variable.from_numpy_array(a[i % BATCHES]) for a in (images, classes))
        h = F.tanh(PF.affine(x, 64, name="in"))
        for depth in range(4 - i % 3):
            h = h + 0.5 * F.relu(PF.affine(h, 64, name=f"block{depth}"))
        loss = F.mean(F.softmax_cross_entropy(PF.affine(h, 10, name="out"), t))
        return descend(loss, solver)

    return step


def changing_shapes() -> Step:
    """Auto-forward mode on batches of sentences, whose number and length change at each step."""
    words, width, solver = 500, 64, S.Adam(1e-3)
    nn.set_auto_forward(True)

    def step(i: int) -> float:
        batch, length = rng.randint(8, 40), rng.randint(5, 50)
        x = Variable.from_numpy_array(rng.randint(words, size=(batch, length)))
        t = Variable.from_numpy_array(rng.randint(10, size=(batch, 1)))
        h = F.tanh(PF.affine(PF.embed(x, words, width), width, base_axis=2, name="in"))
        attention = F.softmax(PF.affine(h, 1, base_axis=2, name="attention"), axis=1)
        scores = PF.affine(F.sum(h * attention, axis=1), 10, name="out")
        return descend(F.mean(F.softmax_cross_entropy(scores, t)), solver)

    return step


def sampled() -> Step:
    """One-shot architecture search: each step builds a static graph along a random path."""

    def convolved(h: Variable, size: int, dilation: int = 1, group: int = 1) -> Variable:
        window, pad = (size, size), (size // 2 * dilation,) * 2
        options = {"dilation": (dilation,) * 2, "group": group, "with_bias": False}
        return PF.convolution(h, h.shape[1], window, pad, name=f"conv{size}", **options)

    choices = [
        lambda h: convolved(h, 3),
        lambda h: convolved(h, 3, dilation=2),
        lambda h: convolved(convolved(h, 5, group=h.shape[1]), 1),
        lambda h: F.max_pooling(h, (3, 3), (1, 1), pad=(1, 1)),
        lambda h: F.average_pooling(h, (3, 3), (1, 1), pad=(1, 1)),
    ]
    images, classes, solver = normal(16, 3, 16, 16), labels(10, 16, 1), S.Momentum(0.01)

    def step(i: int) -> float:
        h, t = (Variable.from_numpy_array(a[i % BATCHES]) for a in (images, classes))
        for maps in (16, 32):
            h = PF.convolution(h, maps, (3, 3), (1, 1), (maps // 16,) * 2, name=f"stem{maps}")
            for layer, choice in enumerate(rng.randint(len(choices), size=4)):
                with nn.parameter_scope(f"{maps}/{layer}/{choice}"):
                    h = h + PF.batch_normalization(choices[choice](F.relu(h)))
        scores = PF.affine(F.global_average_pooling(h), 10, name="out")
        loss = F.mean(F.softmax_cross_entropy(scores, t))
        loss.forward(clear_no_need_grad=True)
        return descend(loss, solver)

    return step


if __name__ == "__main__":
    main(globals())
