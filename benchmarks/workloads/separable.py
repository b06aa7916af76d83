"""A MobileNet-style classifier, trained with momentum: depthwise 3x3 and pointwise convolutions."""

from __future__ import annotations

from dataclasses import dataclass

from ._common import POOL, Params, Problem, Random, Step, Tensor


@dataclass(frozen=True)
class Sizes:
    batch: int = 32
    image: int = 32
    width: int = 32
    blocks: int = 5  # Every second one halves the maps and doubles the channels.
    classes: int = 10
    lr: float = 0.01


def make(s: Sizes) -> Problem[Sizes]:
    rng = Random()
    params, channels = rng.conv("stem", 3, s.width, 3), s.width
    for k in range(s.blocks):
        params.update(rng.conv(f"depth{k}", 1, channels, 3))
        params.update(rng.conv(f"point{k}", channels, channels << k % 2, 1))
        channels <<= k % 2
    params.update(rng.dense("out", channels, s.classes))
    batches = [
        (rng.normal(s.batch, 3, s.image, s.image), rng.integers(s.classes, s.batch))
        for _ in range(POOL)
    ]
    return Problem(s, params, batches)


def theano(problem: Problem[Sizes]) -> Step:
    import theano
    import theano.tensor as T

    from . import _theano as nn

    s, p = problem.sizes, nn.shared(problem.params)
    x, y = T.ftensor4("x"), T.lvector("y")
    h = T.nnet.relu(nn.conv(p, "stem", x, pad=1))
    for k in range(s.blocks):
        h = T.nnet.conv2d(
            h,
            p[f"depth{k}.w"],
            border_mode=(1, 1),
            subsample=(1 + k % 2,) * 2,
            filter_flip=False,
            num_groups=len(problem.params[f"depth{k}.w"]),
        )
        h = T.nnet.relu(h + p[f"depth{k}.b"].dimshuffle("x", 0, "x", "x"))
        h = T.nnet.relu(nn.conv(p, f"point{k}", h))
    loss = nn.cross_entropy(nn.dense(p, "out", h.mean((2, 3))), y).mean()
    return problem.training_step(theano.function([x, y], loss, updates=nn.momentum(loss, p, s.lr)))


def torch(problem: Problem[Sizes], compiled: bool) -> Step:
    import torch.nn.functional as F

    from . import _torch as nn

    s, p = problem.sizes, nn.tensors(problem.params)

    def loss(x: Tensor, y: Tensor) -> Tensor:
        h = nn.conv(p, "stem", nn.image(x), pad=1).relu_()
        for k in range(s.blocks):
            h = F.conv2d(h, p[f"depth{k}.w"], p[f"depth{k}.b"], 1 + k % 2, 1, groups=h.shape[1])
            h = nn.conv(p, f"point{k}", h.relu_()).relu_()
        return F.cross_entropy(nn.dense(p, "out", h.mean((2, 3))), y)

    train = nn.trainer(loss, nn.momentum(p.values(), s.lr), compiled)
    return problem.training_step(train, nhwc=True)


def jax(problem: Problem[Sizes]) -> Step:
    import jax
    import jax.numpy as jnp

    from . import _jax as nn

    s = problem.sizes

    def depthwise(h: Tensor, w: Tensor, stride: int) -> Tensor:
        """Shifted products, since XLA's grouped convolution has slow gradients on a CPU."""
        n, padded = h.shape[1], jnp.pad(h, ((0, 0), (1, 1), (1, 1), (0, 0)))
        taps = [(i, j) for i in range(3) for j in range(3)]
        return sum(padded[:, i : i + n : stride, j : j + n : stride] * w[i, j, 0] for i, j in taps)

    def loss(p: Params, x: Tensor, y: Tensor) -> Tensor:
        h = jax.nn.relu(nn.conv(p, "stem", x, pad=1))
        for k in range(s.blocks):
            h = jax.nn.relu(depthwise(h, p[f"depth{k}.w"], 1 + k % 2) + p[f"depth{k}.b"])
            h = jax.nn.relu(h @ p[f"point{k}.w"][0, 0] + p[f"point{k}.b"])
        return nn.cross_entropy(nn.dense(p, "out", h.mean((1, 2))), y).mean()

    train = nn.trainer(loss, nn.hwio(problem.params), nn.momentum(s.lr))
    return problem.training_step(train, nhwc=True)
