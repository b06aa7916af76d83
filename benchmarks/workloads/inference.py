"""A VGG-style classifier on one image at a time. Its "loss" is the log-sum-exp of the logits."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ._common import POOL, Params, Problem, Random, Step, Tensor, flattening_nhwc


@dataclass(frozen=True)
class Sizes:
    image: int = 64
    width: int = 32
    stages: int = 4  # Each is a 3x3 convolution and max pooling, and the next is twice as wide.
    hidden: int = 512
    classes: int = 100


def make(s: Sizes) -> Problem[Sizes]:
    rng = Random()
    params, inputs = {}, 3
    for k in range(s.stages):
        params.update(rng.conv(f"conv{k}", inputs, s.width << k, 3))
        inputs = s.width << k
    params.update(rng.dense("fc", inputs * (s.image >> s.stages) ** 2, s.hidden))
    params.update(rng.dense("out", s.hidden, s.classes))
    return Problem(s, params, [(rng.normal(1, 3, s.image, s.image),) for _ in range(POOL)])


def for_nhwc(problem: Problem[Sizes]) -> Params:
    return flattening_nhwc(problem.params, "fc", problem.sizes.width << problem.sizes.stages - 1)


def theano(problem: Problem[Sizes]) -> Step:
    import theano
    import theano.tensor as T
    from theano.tensor.signal.pool import pool_2d

    from . import _theano as nn

    p = nn.shared(problem.params)
    x = h = T.ftensor4("x")
    for k in range(problem.sizes.stages):
        h = T.nnet.relu(pool_2d(nn.conv(p, f"conv{k}", h, pad=1), (2, 2), ignore_border=True))
    logits = nn.dense(p, "out", T.nnet.relu(nn.dense(p, "fc", h.flatten(2))))
    return problem.gradient_step(theano.function([x], [T.log(T.exp(logits).sum()), logits]))


def torch(problem: Problem[Sizes], compiled: bool) -> Step:
    import torch
    import torch.nn.functional as F

    from . import _torch as nn

    p = nn.tensors(for_nhwc(problem), trainable=False)

    def classify(x: Tensor) -> Sequence[Tensor]:
        h = nn.image(x)
        for k in range(problem.sizes.stages):
            h = F.max_pool2d(nn.conv(p, f"conv{k}", h, pad=1), 2).relu_()
        logits = nn.dense(p, "out", nn.dense(p, "fc", nn.flatten(h)).relu_())
        return logits.logsumexp((0, 1)), logits

    if compiled:
        import torch._inductor.config

        torch._inductor.config.freezing = True  # The weights are packed once.
    return problem.gradient_step(torch.no_grad()(nn.evaluator(classify, compiled)), nhwc=True)


def jax(problem: Problem[Sizes]) -> Step:
    import jax

    from . import _jax as nn

    def classify(p: Params, h: Tensor) -> Sequence[Tensor]:
        for k in range(problem.sizes.stages):
            h = jax.nn.relu(nn.windows(nn.conv(p, f"conv{k}", h, pad=1)).max((2, 4)))
        logits = nn.dense(p, "out", jax.nn.relu(nn.dense(p, "fc", h.reshape(1, -1))))
        return jax.nn.logsumexp(logits), logits

    return problem.gradient_step(nn.evaluator(classify, nn.hwio(for_nhwc(problem))), nhwc=True)
