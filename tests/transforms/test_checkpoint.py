"""`checkpoint` changes what is kept, and no value or derivative."""

import pickle

import numpy as np
import pytest

import kroton as kt
from kroton import nn
from kroton.errors import ArgumentError
from support import assert_same, randn


def unchanged(function):
    return function


def both_ways(build, *values):
    """The results of `build(wrap, *inputs)` over two calls must not depend on `wrap`."""
    inputs = [kt.placeholder(shape=[None] * a.ndim, dtype=a.dtype) for a in values]
    plain, kept = (kt.function(inputs, build(wrap, *inputs)) for wrap in (unchanged, kt.checkpoint))
    for f in (kept, pickle.loads(pickle.dumps(kept))):
        g = pickle.loads(pickle.dumps(plain))
        for _ in range(2):
            assert_same(f(*values), g(*values))


def test_nested_arguments_closures_and_higher_derivatives(backend):
    def build(wrap, x, w):
        scale = kt.exp(w)

        @wrap
        def block(pair, *, power):
            inner = wrap(lambda a: kt.tanh(a @ w))(pair["a"])
            return [inner * scale.sum() + pair["b"] ** power, pair["a"], None, inner.argmax()]

        y, same, nothing, position = block({"a": x, "b": x}, power=2)
        assert nothing is None
        slopes = kt.grad((y * same).sum(), [x, w])
        curvature = kt.grad((slopes[0] ** 2).sum(), w)
        return [y, position, *slopes, curvature, kt.Rop(slopes[1], x, x), kt.Rop(y, x, x)]

    both_ways(build, randn(5, 3), randn(3, 3))


@pytest.mark.parametrize("stream", [kt.RandomStream, kt.random.NumPyStream])
def test_draws_repeat_and_state_moves_once(stream, backend):
    def build(wrap, x):
        norm, rng = nn.BatchNorm(3), stream(0)
        y = wrap(lambda x: norm(x * rng.normal(x.shape)) * x)(kt.astype(x, "float32"))
        return [y, *kt.grad((y**2).sum(), [x, *norm.parameters()]), *norm.named_state().values()]

    both_ways(build, randn(6, 3, dtype="float32"))


def test_as_a_step_and_under_vmap(backend):
    def build(wrap, xs, w):
        rng = kt.RandomStream(1)
        step = wrap(lambda h, x: (kt.tanh(rng.dropout(h) @ w + x), (h @ w).sum()))
        last, sums = kt.scan(step, xs[0], xs)
        rows = kt.vmap(wrap(lambda x: kt.sin(x @ w) @ w))(xs)
        return [*kt.grad(last.sum() + sums.sum(), [xs, w]), *kt.grad(rows.sum(), [xs, w])]

    both_ways(build, randn(4, 2, 3), randn(3, 3))


def test_known_sizes_stay_known():
    y = kt.checkpoint(nn.Linear(3, 7, rng=0))(kt.placeholder(shape=(None, 3)))
    assert y.static_shape == (None, 7)


def working_bytes(f, *values):
    memory = f._levels(values).memory
    blocks = (block for arena in memory.arenas.values() for block in arena)
    return sum(max(interval.bytes for interval in block) for block in blocks)


def layer(h, up, down):
    return h + kt.tanh(h @ up) @ down


@pytest.mark.parametrize("in_a_loop", [False, True])
def test_inner_values_are_not_kept(in_a_loop):
    def training_bytes(wrap):
        x, rng = kt.placeholder(shape=(2000, 16)), kt.RandomStream(0)
        shapes = [(16, 256), (256, 16)] * (1 if in_a_loop else 12)
        ws, h = [nn.Parameter(np.zeros(shape, "float32")) for shape in shapes], x
        if in_a_loop:
            h, _ = kt.scan(wrap(lambda h, _: (layer(h, *ws), None)), h, kt.zeros(12))
        for pair in zip(ws[::2], ws[1::2], strict=True) if not in_a_loop else ():
            h = wrap(lambda h, up, down: h + rng.dropout(kt.tanh(h @ up)) @ down)(h, *pair)
        with kt.config.change(num_threads=2):
            f = kt.function([x], updates=kt.optim.Adam().updates((h**2).sum(), ws))
        return working_bytes(f, np.zeros((2000, 16), "float32"))

    assert training_bytes(kt.checkpoint) < training_bytes(unchanged) / 3


def test_only_a_function_is_taken():
    with pytest.raises(ArgumentError, match="takes a function or a module"):
        kt.checkpoint("model.safetensors")
