"""A classifier of voxel grids, trained with momentum: 3x3x3 convolutions and max pooling."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ._common import POOL, Params, Problem, Random, Step, Tensor


@dataclass(frozen=True)
class Sizes:
    batch: int = 8
    side: int = 24
    width: int = 16
    stages: int = 3  # Each halves the grid, and the next has twice the channels.
    classes: int = 10
    lr: float = 0.01


def make(s: Sizes) -> Problem[Sizes]:
    rng = Random()
    params, inputs = {}, 1
    for k in range(s.stages):
        channels = s.width << k
        params[f"conv{k}.w"] = rng.normal(channels, inputs, 3, 3, 3, std=(27 * inputs) ** -0.5)
        params[f"conv{k}.b"] = rng.normal(channels, std=0.01)
        inputs = channels
    params.update(rng.dense("out", inputs, s.classes))
    batches = [  # With one channel, a grid is channels-first and channels-last at once.
        (rng.normal(s.batch, 1, *[s.side] * 3), rng.integers(s.classes, s.batch))
        for _ in range(POOL)
    ]
    return Problem(s, params, batches)


def theano(problem: Problem[Sizes]) -> Step:
    import theano
    import theano.tensor as T
    from theano.tensor.signal.pool import pool_3d

    from . import _theano as nn

    s, p = problem.sizes, nn.shared(problem.params)
    x, y = T.ftensor5("x"), T.lvector("y")
    h = x
    for k in range(s.stages):
        h = T.nnet.conv3d(h, p[f"conv{k}.w"], border_mode=(1, 1, 1), filter_flip=False)
        h += p[f"conv{k}.b"].dimshuffle("x", 0, "x", "x", "x")
        h = T.nnet.relu(pool_3d(h, (2, 2, 2), ignore_border=True))
    loss = nn.cross_entropy(nn.dense(p, "out", h.mean((2, 3, 4))), y).mean()
    return problem.training_step(theano.function([x, y], loss, updates=nn.momentum(loss, p, s.lr)))


def torch(problem: Problem[Sizes], compiled: bool) -> Step:
    import torch
    import torch.nn.functional as F

    from . import _torch as nn

    s, p = problem.sizes, nn.tensors(problem.params)
    for name, w in p.items():
        if w.ndim == 5:
            p[name] = w.detach().clone(memory_format=torch.channels_last_3d).requires_grad_()

    def loss(x: Tensor, y: Tensor) -> Tensor:
        h = x[:, 0, ..., None].permute(0, 4, 1, 2, 3)
        for k in range(s.stages):
            h = F.max_pool3d(F.conv3d(h, p[f"conv{k}.w"], p[f"conv{k}.b"], padding=1), 2).relu_()
        return F.cross_entropy(nn.dense(p, "out", h.mean((2, 3, 4))), y)

    return problem.training_step(nn.trainer(loss, nn.momentum(p.values(), s.lr), compiled))


def jax(problem: Problem[Sizes]) -> Step:
    import jax

    from . import _jax as nn

    s, layouts = problem.sizes, ("NDHWC", "DHWIO", "NDHWC")

    def loss(p: Params, x: Tensor, y: Tensor) -> Tensor:
        h = x[:, 0, ..., None]
        for k in range(s.stages):
            h = jax.lax.conv_general_dilated(
                h, p[f"conv{k}.w"], (1, 1, 1), "SAME", dimension_numbers=layouts
            )
            n = h.shape[1] // 2
            h = h[:, : 2 * n, : 2 * n, : 2 * n] + p[f"conv{k}.b"]
            h = jax.nn.relu(h.reshape(len(h), n, 2, n, 2, n, 2, -1).max((2, 4, 6)))
        return nn.cross_entropy(nn.dense(p, "out", h.mean((1, 2, 3))), y).mean()

    params = {
        name: np.moveaxis(w, (0, 1), (4, 3)).copy() if w.ndim == 5 else w
        for name, w in problem.params.items()
    }
    return problem.training_step(nn.trainer(loss, params, nn.momentum(s.lr)))
