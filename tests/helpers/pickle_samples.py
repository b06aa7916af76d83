"""Things to pickle, which between them reach every operation and every class that is stored.

Each sample has a way to be used, which gives arrays. A fixture holds the samples and those arrays,
as one version wrote and computed them. To write that of a new format:

    python tests/helpers/pickle_samples.py tests/fixtures/samples_v3.pkl
"""

import copy
import pickle
import sys
from pathlib import Path

import numpy as np
import scipy.sparse

import kroton as kt
from kroton import data, fft, linalg, nn, optim, sparse, train
from kroton.core.trees import flatten
from kroton.core.types import OpaqueType
from kroton.core.variable import Origin, attributed_to
from kroton.distributed.collectives import AllReduce
from kroton.ops.composite import Peak
from kroton.ops.gather import WrapIndex
from kroton.ops.loop import Skipped
from kroton.ops.stretching import stretched_like
from kroton.ops.views import Identity
from kroton.transforms.autodiff.absent import DisconnectedType, NullType
from kroton.transforms.control.replay import Pop, Push

MATRIX = np.array([[2.0, 0.5, 0.1], [0.5, 3.0, 0.2], [0.1, 0.2, 4.0]])
RULES = "SGD Momentum Nesterov Adagrad Adadelta RMSprop Adam AdamW"


def slope(build):
    return lambda a: kt.grad((build(a) ** 2).sum(), a)


def images(a):
    return a[None, None]


def windows(a):
    return kt.max_pool(images(a), 2, 1) + kt.conv(images(a), images(a[1:, 1:]))


def recurrence(a):
    rng = kt.random.NumPyStream(1)
    return kt.scan(lambda h, x: (kt.tanh(h @ a + x * rng.uniform((3,))), h), a[0], a)[1]


def overridden(a):
    x, g = a.type(), a.type()
    halved = kt.OpFromGraph([x, g], [g / 2])
    return kt.OpFromGraph([x], [kt.sin(x)], grad_overrides=halved)(a)


def sparse_matrices(a):
    x = sparse.from_dense(a) + sparse.constant(scipy.sparse.csr_matrix(MATRIX))
    values, rows, columns = sparse.entries(x * x)
    y = sparse.from_entries(values, columns, rows, x.shape, "csc")
    z = sparse.from_compressed(*sparse.compressed(sparse.astype(x, "float32")), (3, 3))
    return sparse.concatenate([y.T[[1, 0]], z]) @ a + y.toarray().sum() + x.diagonal()


def quantised(a):
    layer = nn.quantize(nn.Linear(3, 2, rng=0), 4)
    return [layer(a.astype("float32")), layer.weight]


GRAPHS = {
    "reduce": lambda a: kt.grad(kt.reduce(kt.hypot, a, identity=0), a),
    "views": lambda a: kt.pad(kt.concatenate([a, a.T]).reshape(2, 9)[:, 1::2], 1).copy(),
    "writes": lambda a: kt.set_subtensor(kt.specify_shape(a, (3, 3))[0], kt.arange(3)),
    "indices": slope(lambda a: a[[0, 2], [1, 1]] + a[a > 1][0] + a[1:][0].sum()),
    "stretching": slope(lambda a: stretched_like(a[:, : a.shape[1] - 2], a) * a),
    "checks": lambda a: kt.require(a, a.sum() > 0, "it is negative").astype("float32"),
    "reductions": lambda a: [a.max(0), a.argmin(1), kt.all(a > 0), kt.cumsum(a, 0)],
    "products": slope(lambda a: kt.cumprod(a, 1) @ a.prod(0)),
    "norms": lambda a: [linalg.vector_norm(a), linalg.vector_norm(a, ord=3)],
    "softmax": slope(lambda a: kt.softmax(a) + kt.log_softmax(a) + kt.logsumexp(a)),
    "attention": slope(lambda a: kt.dot_product_attention(a, a, a, bias=a, causal=True)),
    "losses": lambda a: kt.binary_cross_entropy(kt.relu(a - 1), kt.sigmoid(a)),
    "ranks": lambda a: [*kt.topk(a, 2), kt.argsort(a, descending=True)],
    "counts": lambda a: [kt.RandomStream(0).multinomial(5, abs(a) + 1)],
    "jacobian": lambda a: [kt.jacobian(kt.sin(a), a)],
    "checkpoint": lambda a: [y := kt.checkpoint(kt.sin)(a), kt.grad(y.sum(), a)],
    "segments": lambda a: [kt.segment_max(a, a.argmax(1))],
    "roots": lambda a: [kt.find_root(lambda x: x + a, a)],
    "searches": lambda a: [kt.sort(a), kt.searchsorted(a[0, ::-1], a[1]), kt.unique(a, axis=0)],
    "windows": slope(windows),
    "choices": lambda a: kt.random.stochastic_pool(images(a), 2, 1, rng=kt.RandomStream(1)),
    "markers": lambda a: [kt.zero_grad(a), kt.disconnected_grad(a), kt.undefined_grad(a)],
    "scaled": lambda a: kt.grad_scale(kt.grad_clip(a, -1, 1), 2),
    "fourier": lambda a: [fft.fft(a), fft.irfft(fft.rfft(a))],
    "solvers": lambda a: linalg.solve(a, linalg.solve_triangular(linalg.cholesky(a), a)),
    "inverses": lambda a: [linalg.inv(a), linalg.pinv(a), linalg.expm(a), linalg.slogdet(a)],
    "solvers' slopes": slope(lambda a: linalg.solve(linalg.cholesky(a), a)),
    "einsum": slope(lambda a: kt.einsum("ij,jk,k->i", a, a, a[0])),
    "determinant": slope(linalg.det),
    "factors": lambda a: [linalg.eigh(a), linalg.eig(a), linalg.svd(a), linalg.qr(a)],
    "quantised": quantised,
    "branches": lambda a: kt.ifelse(a.sum() > 0, a, -a),
    "loops": slope(recurrence),
    "stops": lambda a: kt.while_loop(lambda x: x.sum() < 99, lambda x: 2 * x, a),
    "calls": overridden,
    "batches": lambda a: kt.vmap(overridden)(a),
    "sparse": sparse_matrices,
    "printing": lambda a: kt.Print("", attrs=[])(a),
    "counting": lambda a: kt.unique_counts(a),
    "expansions": lambda a: [
        Peak((0,))(a),
        Identity(after_guard=True)(a, WrapIndex()(kt.constant([-1]), 3)),
    ],
    "tapes": lambda a: Pop((a.type,))(Push()(kt.Constant(OpaqueType(tuple), ()), a))[1],
}


def layers():
    """Each, with the shape of an input."""
    made = {
        "Linear": (nn.Linear(3, 2, rng=0), (2, 3)),
        "Sequential": (nn.Sequential(nn.Flatten(), kt.relu, kt.tanh, nn.Dropout(rng=0)), (2, 3)),
        "PReLU": (nn.PReLU(), (2, 3)),
        "BatchNorm": (nn.BatchNorm(3), (4, 3)),
        "LayerNorm": (nn.LayerNorm(3), (2, 3)),
        "RMSNorm": (nn.RMSNorm(3), (2, 3)),
        "GroupNorm": (nn.GroupNorm(1, 3), (2, 3, 2)),
        "WeightNorm": (nn.WeightNorm(nn.Linear(3, 2, rng=0)), (2, 3)),
        "SpectralNorm": (nn.SpectralNorm(nn.Linear(3, 2, rng=0), rng=0), (2, 3)),
        "GlobalAvgPool": (nn.GlobalAvgPool(), (1, 1, 2)),
        "Upsample": (nn.Upsample(2), (1, 1, 2)),
        "MultiHeadAttention": (nn.MultiHeadAttention(2, 1, rng=0), (1, 2, 2)),
    }
    for name in ("RNN", "GRU", "LSTM"):
        made[name] = getattr(nn, name)(2, 2, rng=0), (2, 1, 2)
    for rank in (1, 2, 3):
        for name in (f"Conv{rank}d", f"ConvTranspose{rank}d"):
            made[name] = getattr(nn, name)(1, 1, 2, rng=0), (1, 1, *[2] * rank)
        for name in (f"MaxPool{rank}d", f"AvgPool{rank}d"):
            made[name] = getattr(nn, name)(2), (1, 1, *[2] * rank)
    return made


def optimizers(w):
    made = {name: getattr(optim, name)(0.1) for name in RULES.split()}
    plain = made["SGD"]
    return made | {
        "schedule": optim.SGD(optim.warm_up(optim.cosine_decay(0.1, 9), 2)),
        "Clipped": optim.Clipped(plain, norm=1),
        "Accumulated": optim.Accumulated(plain, 2),
        "Groups": optim.Groups(plain, [([w], made["Adam"])]),
        "RowSparse": optim.RowSparse(plain),
    }


def graphs():
    a = kt.matrix("a", dtype="float64")
    return {name: (a, build(a)) for name, build in GRAPHS.items()}


def others():
    x, total = kt.vector("x"), kt.shared(0.0, "total")
    pair = {"a": kt.In(x, value=[1, 2]), "b": kt.In(kt.scalar("y"), value=3)}
    square = kt.constant(MATRIX)
    w, norm = nn.Parameter([1.0, 2.0], "w"), nn.BatchNorm(3)
    rows = kt.constant(MATRIX, "float32")
    return {
        "function": {
            "nested": kt.function(
                [pair], (x * pair["b"].variable, total), updates={total: total + 1}
            ),
            "named tuples": kt.function([], [linalg.svd(square), kt.unique_all(square)]),
            "moving state": kt.function([], [kt.OpFromGraph([], [norm(rows)])(), norm.mean]),
            "jacobian": kt.function([], kt.jacobian(norm(rows).sum(0) ** 2, norm.shift)),
        },
        "stream": {"counter": kt.RandomStream(1), "NumPy": kt.random.NumPyStream(1)},
        "iterable": {
            "table": data.Batches((MATRIX, np.arange(3)), 2, shuffle=True),
            "stream": data.Batches([MATRIX, MATRIX + 1], None),
        },
        "variable": {
            "comparison": kt.constant(MATRIX) == 0.5,
            "plateau": optim.Plateau(0.1).rate,
        },
        "kept": {
            "cells": [nn.RNNCell(1, 1, rng=0), nn.GRUCell(1, 1, rng=0), nn.LSTMCell(1, 1, rng=0)],
            "layers": [nn.Embedding(2, 1, rng=0), nn.AdditiveAttention(1, 1, 1, rng=0)],
            "tools": [optim.Plateau(0.1), optim.Average([w]), optim.Objective((w**2).sum(), [w])],
            "options": [kt.Out(x), train.EarlyStopping(), nn.BatchNorm, nn.init.he_normal],
            "cache": nn.MultiHeadAttention(2, 1, rng=0).new_cache(1, 2),
            "as_op": kt.as_op([x.type], [x.type])(np.sort)(x),
            "skipped": Skipped()(x, kt.constant(False)),
            "results": [linalg.lstsq(square, square), kt.unique_inverse(x)],
            "all-reduce": AllReduce(1)(x),
            "markers": [NullType()(), DisconnectedType()(), kt.Op()],
        },
    }


def samples():
    """They are keyed by their kind, which says how to use them, and a name."""
    with attributed_to(Origin("model.py", 1)):
        w = nn.Parameter(MATRIX)
        trained = {name: (w, optimizer) for name, optimizer in optimizers(w).items()}
        kinds = {"graph": graphs(), "layer": layers(), "optimizer": trained, **others()}
    return {(kind, name): x for kind, made in kinds.items() for name, x in made.items()}


def _computed(kind, sample):
    if kind == "graph":
        return kt.function([sample[0]], sample[1], on_unused_input="ignore")(MATRIX)
    if kind == "layer":
        layer, shape = sample
        x = kt.constant(np.cos(np.arange(np.prod(shape))).reshape(shape), "float32")
        return kt.function([], layer(x))()
    if kind == "optimizer":
        w, optimizer = sample
        step = kt.function([], updates=optimizer.updates((w**2).sum(), [w]))
        step(), step()
        return w.get_value()
    if kind == "function":
        return sample(), sample()
    if kind == "stream":
        return sample.normal((2,)).eval()
    if kind == "variable":
        return sample.eval()
    return list(sample) if kind == "iterable" else []


def results(kind, sample):
    """A copy is used, so that samples which share a variable do not disturb one another."""
    with kt.config.change(backend="reference"):
        return flatten(_computed(kind, copy.deepcopy(sample)))[0]


def write(path, made, use):
    expected = {key: use(key[0], sample) for key, sample in made.items()}
    Path(path).write_bytes(pickle.dumps((made, expected), 4))


if __name__ == "__main__":
    kt.config.backend = "reference"
    write(sys.argv[1], samples(), results)
