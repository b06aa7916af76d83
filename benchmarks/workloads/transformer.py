"""A causal, pre-norm transformer language model with learnt positions, trained with Adam."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ._common import POOL, Params, Problem, Random, Step, Tensor

EPS = 1e-5


@dataclass(frozen=True)
class Sizes:
    batch: int = 8
    length: int = 128
    width: int = 128
    heads: int = 4
    layers: int = 2
    vocab: int = 256
    lr: float = 1e-3


def make(s: Sizes) -> Problem[Sizes]:
    rng = Random()

    def norm(name: str) -> Params:
        gain, shift = 1 + rng.normal(s.width, std=0.1), rng.normal(s.width, std=0.1)
        return {f"{name}.gain": gain, f"{name}.shift": shift}

    params = {
        "tokens": rng.normal(s.vocab, s.width),
        "positions": rng.normal(s.length, s.width),
        **norm("final"),
        **rng.dense("out", s.width, s.vocab),
    }
    for i in range(s.layers):
        params |= norm(f"{i}.norm1") | norm(f"{i}.norm2")
        params |= rng.dense(f"{i}.qkv", s.width, 3 * s.width)
        params |= rng.dense(f"{i}.mix", s.width, s.width)
        params |= rng.dense(f"{i}.up", s.width, 4 * s.width)
        params |= rng.dense(f"{i}.down", 4 * s.width, s.width)
    texts = [rng.words(s.vocab, s.batch, s.length + 1) for _ in range(POOL)]
    return Problem(s, params, [(text[:, :-1], text[:, 1:]) for text in texts])


def native(problem: Problem[Sizes]) -> Step:
    import kroton as kt

    from . import _native as nn

    s, p = problem.sizes, nn.parameters(problem.params)
    x, y = batch = nn.inputs(problem)
    h = kt.embedding(p["tokens"], x) + p["positions"]
    for i in range(s.layers):
        h += nn.self_attention(p, str(i), nn.layer_norm(p, f"{i}.norm1", h), s.heads)
        u = nn.linear(p, f"{i}.up", nn.layer_norm(p, f"{i}.norm2", h))
        h += nn.linear(p, f"{i}.down", kt.gelu(u))
    loss = kt.cross_entropy(nn.linear(p, "out", nn.layer_norm(p, "final", h)), y).mean()
    return problem.training_step(nn.trainer(batch, loss, p, kt.optim.Adam(s.lr)))


def theano(problem: Problem[Sizes]) -> Step:
    import theano
    import theano.tensor as T

    from . import _theano as nn

    s, p = problem.sizes, nn.shared(problem.params)
    size = s.width // s.heads
    x, y = T.lmatrix("x"), T.lmatrix("y")
    batch, length = x.shape[0], x.shape[1]
    visible = T.arange(length)[:, None] >= T.arange(length)[None, :]

    def norm(name: str, h: Tensor) -> Tensor:
        centred = h - h.mean(axis=1, keepdims=True)
        standard = centred / T.sqrt(T.sqr(centred).mean(axis=1, keepdims=True) + EPS)
        return standard * p[f"{name}.gain"] + p[f"{name}.shift"]

    def attend(qkv: Tensor) -> Tensor:
        parts = qkv.reshape((batch, length, 3, s.heads, size)).dimshuffle(2, 0, 3, 1, 4)
        q, k, v = (parts[j].reshape((batch * s.heads, length, size)) for j in range(3))
        scores = T.batched_dot(q, k.dimshuffle(0, 2, 1)) * np.float32(size**-0.5)
        weights = nn.softmax(T.switch(visible, scores, np.float32(-np.inf)), axis=2)
        mixed = T.batched_dot(weights, v).reshape((batch, s.heads, length, size))
        return mixed.dimshuffle(0, 2, 1, 3).reshape((-1, s.width))

    tokens = p["tokens"][x.flatten()].reshape((batch, length, s.width))
    h = (tokens + p["positions"]).reshape((-1, s.width))
    for i in range(s.layers):
        h += nn.dense(p, f"{i}.mix", attend(nn.dense(p, f"{i}.qkv", norm(f"{i}.norm1", h))))
        u = nn.dense(p, f"{i}.up", norm(f"{i}.norm2", h))
        h += nn.dense(p, f"{i}.down", 0.5 * u * (1 + T.erf(u * 0.5**0.5)))
    loss = nn.cross_entropy(nn.dense(p, "out", norm("final", h)), y.flatten()).mean()
    return problem.training_step(theano.function([x, y], loss, updates=nn.adam(loss, p, s.lr)))


def torch(problem: Problem[Sizes], compiled: bool) -> Step:
    import torch.nn.functional as F

    from . import _torch as nn

    s, p = problem.sizes, nn.tensors(problem.params)

    def norm(name: str, h: Tensor) -> Tensor:
        return F.layer_norm(h, (s.width,), p[f"{name}.gain"], p[f"{name}.shift"], EPS)

    def attend(qkv: Tensor) -> Tensor:
        parts = qkv.view(s.batch, s.length, 3, s.heads, -1).unbind(2)
        mixed = F.scaled_dot_product_attention(*(x.transpose(1, 2) for x in parts), is_causal=True)
        return mixed.transpose(1, 2).reshape(-1, s.width)

    def loss(x: Tensor, y: Tensor) -> Tensor:
        h = (F.embedding(x, p["tokens"]) + p["positions"]).flatten(0, 1)
        for i in range(s.layers):
            h = h + nn.dense(p, f"{i}.mix", attend(nn.dense(p, f"{i}.qkv", norm(f"{i}.norm1", h))))
            h = h + nn.dense(p, f"{i}.down", F.gelu(nn.dense(p, f"{i}.up", norm(f"{i}.norm2", h))))
        return F.cross_entropy(nn.dense(p, "out", norm("final", h)), y.flatten())

    return problem.training_step(nn.trainer(loss, nn.adam(p.values(), s.lr), compiled))


def jax(problem: Problem[Sizes]) -> Step:
    import jax
    import jax.numpy as jnp

    from . import _jax as nn

    s = problem.sizes

    def attend(qkv: Tensor) -> Tensor:
        parts = (x.reshape(s.batch, s.length, s.heads, -1) for x in jnp.split(qkv, 3, axis=1))
        return jax.nn.dot_product_attention(*parts, is_causal=True).reshape(-1, s.width)

    def loss(p: Params, x: Tensor, y: Tensor) -> Tensor:
        def norm(name: str, h: Tensor) -> Tensor:
            standard = jax.nn.standardize(h, axis=1, epsilon=EPS)
            return standard * p[f"{name}.gain"] + p[f"{name}.shift"]

        h = (p["tokens"][x] + p["positions"]).reshape(-1, s.width)
        for i in range(s.layers):
            h += nn.dense(p, f"{i}.mix", attend(nn.dense(p, f"{i}.qkv", norm(f"{i}.norm1", h))))
            u = nn.dense(p, f"{i}.up", norm(f"{i}.norm2", h))
            h += nn.dense(p, f"{i}.down", jax.nn.gelu(u, approximate=False))
        return nn.cross_entropy(nn.dense(p, "out", norm("final", h)), y.ravel()).mean()

    return problem.training_step(nn.trainer(loss, problem.params, nn.adam(s.lr)))
