"""A complex parameter trains as its real and imaginary parts would."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import kroton as kt
from kroton import optim
from support import randn

OPTIMIZERS = {
    **{
        name: getattr(optim, name)(0.1)
        for name in ["SGD", "Nesterov", "Adagrad", "Adadelta", "AdamW"]
    },
    "RMSprop": optim.RMSprop(centered=True, momentum=0.5),
    "Clipped": optim.Clipped(optim.SGD(0.1), norm=1, value=0.5),
    "Accumulated": optim.Accumulated(optim.Adam(0.1), 2),
    "RowSparse": optim.RowSparse(optim.Adam(0.1)),
}


def trained(optimizer, start, as_complex):
    param = kt.shared(start)
    loss = (abs(as_complex(param)[[0, 2, 0]] * (1 + 2j) - 1j) ** 2).sum()
    step = kt.function([], updates=optimizer.updates(loss, [param]), backend="reference")
    for _ in range(4):
        step()
    return as_complex(param).eval()


@pytest.mark.parametrize("optimizer", OPTIMIZERS.values(), ids=OPTIMIZERS)
def test_every_optimizer(optimizer):
    parts = randn(3, 2, 2)
    wanted = trained(optimizer, parts, lambda x: kt.complex(x[..., 0], x[..., 1]))
    assert_allclose(trained(optimizer, parts @ [1, 1j], lambda z: z), wanted, rtol=1e-9)


def test_adam_trains_a_complex_parameter():
    z = kt.shared(np.complex64([1 + 2j]))
    kt.function([], updates=optim.Adam(0.1).updates((abs(z) ** 2).sum(), [z]))()
    assert_allclose(z.get_value(), [0.9 + 1.9j], rtol=1e-4)


def test_minimize():
    z = kt.shared(np.zeros(2, "complex128"))
    optim.minimize((abs(z - np.array([1j, 2 - 1j])) ** 2).sum(), [z])
    assert_allclose(z.get_value(), [1j, 2 - 1j], atol=1e-6)


def test_grad_clip_bounds_both_parts():
    z = kt.scalar("z", dtype="complex64")
    slope = kt.grad(abs(kt.grad_clip(z, -1, 1)) ** 2, z)
    assert_allclose(slope.eval({z: 0.25 - 3j}), 0.5 - 1j, rtol=1e-6)


def test_errors_are_distances():
    z, zero = np.complex64([3 + 4j]), np.complex64([0])
    losses = kt.squared_error(z, zero), kt.huber(z, zero), kt.contrastive_loss(z, zero, True)
    assert [loss.eval().item() for loss in losses] == [25, 4.5, 25]
