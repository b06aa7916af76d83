"""What the tests run under mpiexec. `python ranks.py NAME` calls the function of that name."""

import os
import signal
import subprocess
import sys
import time
import warnings

import numpy as np
from numpy.testing import assert_allclose, assert_raises_regex

import kroton as kt
from kroton import distributed, nn, optim
from kroton.core.traversal import ancestors
from kroton.distributed import team
from kroton.errors import ArgumentError, CheckError
from kroton.system.host import usable_cores


class Network(nn.Module):
    """It has two batch norms of one shape side by side, and a table whose rows travel alone."""

    def __init__(self, seed):
        rng = np.random.default_rng(seed)
        self.table = nn.Embedding(1 << 16, 4, rng=rng)
        self.sides = [
            nn.Sequential(nn.Linear(3, 4, rng=rng, bias=False), nn.BatchNorm(4)) for _ in range(2)
        ]
        self.head = nn.Linear(4, 2, rng=rng)

    def __call__(self, x, ids):
        return self.head(kt.tanh(self.sides[0](x)) * self.sides[1](x) + self.table(ids))


def trained(how):
    """Every variable of a network, after global batches of which the last leave some ranks out."""
    model, rng = Network(distributed.rank()), np.random.default_rng(0)
    x, ids = kt.matrix("x"), kt.vector("ids", dtype="int64")
    loss, params = kt.cross_entropy(model(x, ids), ids % 2).mean(), model.parameters()
    optimizer = optim.Clipped(optim.RowSparse(optim.Momentum(0.1)), norm=1)
    data = rng.normal(size=(29, 3)).astype("float32"), rng.integers(-3, 3, 29)
    batches = kt.data.Batches(data, 12, shuffle=True, remainder="repeat")
    if how == "counted":
        updates = optimizer.apply(params, distributed.grad(loss, params, x.shape[0]))
        cuts = zip(*(np.split(column, [12, 19, 26]) for column in data), strict=True)
        batches = [tuple(map(distributed.shard, batch)) for batch in cuts]
    elif how == "applied":
        updates = optimizer.apply(params, kt.grad(loss, params))
    else:
        updates = optimizer.updates(loss, params)
    exchanges = {x.owner for x in ancestors(updates.values()) if "AllReduce" in str(x.producer)}
    assert len(exchanges) == (5 if distributed.size() > 1 else 0)  # Four are the batch norms'.
    shown = distributed.mean(loss, x.shape[0])
    step = kt.function([x, ids], shown, updates=updates | model.updates(loss))
    losses = [step(*batch) for _ in range(2) for batch in batches]
    # A batch that goes whole to every rank counts as a larger one in the unbiased variance.
    kept = [x for x in model.named_variables().values() if how == "counted" or x.name != "variance"]
    return [np.array(losses), *(x.get_value() for x in kept)]


def training():
    team.BUCKET_BYTES = 64
    for how, backend in ("plain", "cpu"), ("counted", "cpu"), ("applied", "reference"):
        with kt.config.change(backend=backend):
            found = trained(how)
        digests = distributed.gather([x.tobytes() for x in found])
        assert all(digest == digests[0] for digest in digests), how
        if distributed.rank() == 0:
            with distributed.alone(), kt.config.change(backend="reference"):
                for ours, single in zip(found, trained(how), strict=True):
                    assert_allclose(ours, single, atol=2e-5, rtol=1e-4, err_msg=how)


def collectives():
    rank, size = distributed.rank(), distributed.size()
    assert distributed.gather(distributed.local_rank()) == [*range(size)]
    assert distributed.broadcast({"from": rank}) == {"from": 0}
    assert [n for part in distributed.gather(distributed.shard(range(5))) for n in part] == [
        *range(5)
    ]
    assert kt.config.num_threads == max(1, usable_cores() // size)
    x, y = kt.scalar(dtype="float64"), kt.scalar(dtype="float64")
    sums = distributed.sum({"x": x**3, "y": [y, kt.constant(np.arange(2))]})
    slope = kt.grad(sums["x"], x)
    found = [sums["x"], sums["y"][1][1], slope, kt.grad(slope, x), kt.Rop(sums["x"], x, y)]
    cubes, squares = (sum(n**power for n in range(size)) for power in (3, 2))
    expected = [cubes, size, 3 * size * rank**2, 6 * size * rank, 3 * squares]
    assert kt.function([x, y], found, backend="reference")(rank, 1) == expected
    if rank == 0:
        child = "from kroton import distributed; assert distributed.size() == 1"
        subprocess.run([sys.executable, "-c", child], check=True)
        warnings.filterwarnings("ignore", ".*multi-threaded", DeprecationWarning)
        if not (fork := os.fork()):
            os._exit(distributed.size())
        assert os.waitstatus_to_exitcode(os.waitpid(fork, 0)[1]) == 1
    try:
        sys.exit(3)
    except SystemExit as error:
        assert error.code == 3


def remainders():
    """The last batch has one example, so with "split" every other rank has none."""
    data, x = np.arange(9, dtype="float32"), kt.vector()
    with kt.config.change(backend="reference"):
        total, mean = (kt.function([x], y) for y in (distributed.sum(x.sum()), x.mean()))
    for source in data, lambda: iter(data):
        split = kt.data.Batches(source, 4, remainder="split")
        assert [float(total(batch)) for batch in split] == [6, 22, 8]
        with warnings.catch_warnings(action="ignore"):  # NumPy warns of the mean of nothing.
            assert kt.train.evaluate(mean, split) == 4
        assert list(kt.data.Batches(source, 4, remainder="repeat"))[-1].tolist() == [8]
        assert sum(map(total, kt.data.Batches(source, 4, drop_last=True))) == 28
        with assert_raises_regex(ArgumentError, "last batch of 1 "):
            list(kt.data.Batches(source, 4))


def sums_after_the_loop():
    total = sum(batch.sum() for batch in kt.data.Batches(np.arange(9), 4))
    distributed.sum(total)


def everything():
    distributed.init()
    collectives()
    remainders()
    training()


FAILURES = {
    "exception": lambda: 1 / 0,
    "exit": lambda: sys.exit(3),
    "message": lambda: sys.exit("the data is missing"),
    "kill": lambda: os.kill(os.getpid(), signal.SIGKILL),
}


def fails(how, when):
    """Rank 1 fails as it joins, or while rank 0 is busy for longer than a test waits."""
    if when == "joining" and os.environ["PMI_RANK"] == "1":
        sys.modules["mpi4py"] = None
    if distributed.rank() == 1:
        FAILURES[how]()
    time.sleep(600)


def trials():
    """Each process has a target of its own."""
    target, w = 10.0 * int(os.environ["PMI_RANK"]) + 1, kt.shared(0.0)
    kt.function([], updates=optim.SGD(0.5).updates((w - target) ** 2, [w]))()
    print("right" if w.get_value() == target else "mixed")


def ends_early():
    if distributed.rank() == 0:
        distributed.barrier()


def other_shapes():
    distributed.sum(kt.constant(np.zeros(2 + distributed.rank()))).eval()


def other_models():
    w = kt.shared(np.zeros(2 + distributed.rank()))
    optim.SGD(1).updates(w.sum(), [w])


def survives():
    """A program that catches the error can save its work, and end in good order."""
    if distributed.rank() == 0:
        for _ in range(2):
            try:
                distributed.barrier()
            except CheckError:
                print("caught")


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
