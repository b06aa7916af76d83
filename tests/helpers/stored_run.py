"""The run whose checkpoints are in `fixtures`, as each version of the format stored them.

`fit_v*` is `train(build(), path, steps=8)`, which ends in the middle of an epoch. `saved_run_v1` is
`io.save` of the model, step and data after 8 steps and a cut of the rate, with the next 8 losses.
"""

import numpy as np

import kroton as kt
from kroton import nn, optim
from kroton.data import Batches
from kroton.train import EarlyStopping, fit

# Exact in float32, since its checksum is stored.
EXAMPLES = (np.arange(176) ** 2 % 31 / 16 - 1).astype("float32").reshape(44, 4)


def build(seed=0, examples=EXAMPLES):
    """Batch norm, dropout, Adam, three schedules, and a data set in a shared variable."""
    rng = np.random.default_rng(seed)
    model = nn.Sequential(
        nn.Linear(4, 6, bias=False, rng=rng),
        nn.BatchNorm(6),
        kt.tanh,
        nn.Dropout(0.25, rng=rng),
        nn.Linear(6, 1, rng=rng),
    )
    table, rows = kt.shared(examples, "examples"), kt.vector("rows", dtype="int64")
    loss = kt.mean(kt.square(model(table[rows])[:, 0] - table[rows].sum(1)))
    plateau = optim.Plateau(0.05, factor=0.5, patience=0)
    adam = optim.Adam(optim.warm_up(optim.cosine_decay(plateau.rate, 30), 12))
    updates = adam.updates(loss, model.parameters()) | model.updates(loss)
    step, data = kt.function([rows], loss, updates=updates), Batches(np.arange(44), 8, shuffle=True)
    return {"model": model, "step": step, "data": data, "plateau": plateau, "table": table}


def train(run, path, steps):
    return fit(
        run["step"],
        run["data"],
        steps=steps,
        every=4,
        validate=lambda: run["plateau"].observe(1.0),
        stop=EarlyStopping("loss", patience=9, restore=run["model"]),
        checkpoint=path,
        state={"model": run["model"]},
        progress=False,
    )


def train_without_module_updates(path, epochs):
    """`fit_bare_v1` is its first epoch: a file with no running statistics or left vectors."""
    layers = [nn.SpectralNorm(nn.Linear(4, 4, rng=seed), rng=seed) for seed in (0, 1)]
    model, x = nn.Sequential(layers[0], nn.BatchNorm(4), layers[1]), kt.matrix("x")
    loss = kt.mean(kt.square(model(x) - 1))
    step = kt.function([x], loss, updates=optim.Adam(0.1).updates(loss, model.parameters()))
    history = fit(step, Batches(EXAMPLES, 8), epochs=epochs, checkpoint=path, progress=False)
    return model, history
