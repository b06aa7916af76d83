"""A small run with dropout, shuffling, prefetching, batch statistics, Adam and a schedule."""

import numpy as np

import kroton as kt
from kroton import nn, optim
from kroton.data import Batches


def build(width=6, seed=0):
    """The objects of the run, by the keywords under which a checkpoint holds them."""
    rng = np.random.default_rng(seed)
    model = nn.Sequential(
        nn.Linear(4, width, bias=False, rng=rng),
        nn.BatchNorm(width),
        kt.tanh,
        nn.Dropout(0.25, rng=rng),
        nn.Linear(width, 1, rng=rng),
    )
    x, y = kt.matrix("x"), kt.vector("y")
    loss = kt.mean(kt.square(model(x)[:, 0] - y))
    adam = optim.Adam(optim.one_cycle(0.02, 400))
    updates = adam.updates(loss, model.parameters()) | model.updates(loss)
    inputs = np.sin(np.arange(176, dtype="float32") ** 2).reshape(44, 4)
    data = Batches((inputs, inputs.sum(1)), 8, shuffle=True, prefetch=2)
    return {"model": model, "step": kt.function([x, y], loss, updates=updates), "data": data}


def bits(function):
    """The bytes of every shared variable that the function uses."""
    return [x.get_value().tobytes() for x in function.computation.shared_variables()]
