"""An NNabla program for three ranks, which the tests run with `kroton run` under mpiexec."""

import sys

import nnabla.communicators as C
import nnabla.functions as F
import nnabla.parametric_functions as PF
import nnabla.solvers as S
import numpy as np
from nnabla.utils.communicator_util import create_communicator, single_or_rankzero

import nnabla as nn

comm = C.MultiProcessDataParalellCommunicator(nn.get_current_context())
comm.init()
rank = comm.rank
if sys.argv[1:] == ["fail"]:
    assert rank != 1, "rank 1 gives up"
    comm.barrier()
assert create_communicator().size == 3 and single_or_rankzero() == (rank == 0)


def arrays(*values):
    return [nn.NdArray.from_numpy_array(np.full((2, 1), value, "float32")) for value in values]


def values(arrays):
    return [array.data.mean() for array in arrays]


a, b, c, d, e = arrays(*[rank + 1] * 5)
comm.all_reduce(a)
comm.all_reduce([b], division=True, inplace=True)
comm.reduce([c], dst=1)
comm.bcast([d], src=2)
comm.reduce_scatter(arrays(1, 2, rank), e)
assert values([a, b, c, d, e]) == [6, 2, [1, 6, 3][rank], 3, [3, 6, 3][rank]]
comm.all_gather(*arrays(rank), [a, b, c])
assert values([a, b, c]) == [0, 1, 2]

group = comm.new_group(("ends", [2, 0]))
assert comm.list_groups() == {"world": [0, 1, 2], "ends": [2, 0]} and not comm.find_group("none")
a, b = arrays(rank + 1, rank)
if rank != 1:
    comm.all_reduce([a], division=True, group=group)
    comm.bcast(b, 2, group=group)
    assert values([a, b]) == [2, 2]

a.zero()
b.fill(3) if rank == 1 else b.zero()
comm.all_reduce([a, b])
assert a.zeroing and values([b]) == [3]
comm.all_reduce_callback([b], 1, scale_grad=0.5)()
assert values([b]) == [4.5]


def trained(comm, rows):
    nn.clear_parameters()
    rng = np.random.RandomState(0)
    x = nn.Variable.from_numpy_array(rng.randn(6, 4).astype("float32")[rows])
    h = PF.sync_batch_normalization(PF.affine(x, 3, rng=rng, with_bias=False), comm)
    loss, solver = F.mean((F.tanh(h) - x[:, :3]) ** 2), S.Momentum(0.5)
    solver.set_parameters(nn.get_parameters())
    grads = [w.grad for w in nn.get_parameters().values()]
    for step in range(4):
        solver.zero_grad()
        loss.forward(clear_no_need_grad=True)
        callback = comm.all_reduce_callback(grads, 1 << 20, True) if comm and step == 1 else None
        loss.backward(clear_buffer=step > 1, communicator_callbacks=callback)
        if comm and step == 2:
            comm.add_context_and_parameters((None, nn.get_parameters()))
            comm.allreduce(division=True)
        elif comm and not callback:
            comm.all_reduce(grads, division=True)
        solver.update()
    return np.concatenate([w.d for w in nn.get_parameters(grad_only=False).values()], axis=None)


together = trained(comm, slice(2 * rank, 2 * rank + 2))
if rank == 0:
    np.testing.assert_allclose(together, trained(None, slice(6)), atol=1e-5)
