"""Kernels that leave out their tests of bounds away from the edges."""

from unittest import mock

import pytest

import kroton as kt
from kroton.targets.cpu.nest_kernel import NestEmitter
from support import assert_same, randn

STENCILS = {
    "neighbours": lambda z: z[:-2, 1:-1] + z[2:, 1:-1] - z[1:-1, :-2] * z[1:-1, 2:],
    "mirrored": lambda z: z[:, ::-1] - z,
    "strided": lambda z: z[:, :-1:2] * z[:, 1::2],
    "sum_of_rows": lambda z: (z[:, 1:] * z[:, :-1]).sum(1),
    "maximum_of_columns": lambda z: (z[:, 1:] - z[:, :-1]).max(0),
}


@pytest.mark.parametrize("vectors", ["avx512", "neon"])
@pytest.mark.parametrize("name", STENCILS)
def test_a_padded_stencil(name, vectors):
    x, margin = kt.matrix("x", dtype="float64"), kt.scalar("margin", dtype="int64")
    y = STENCILS[name](kt.pad(x, [(1, 1), (margin, 3)], constant_values=2))
    with kt.config.change(vectors=vectors, check_memory="end"):
        f = kt.function([x, margin], y)
    oracle, split = (
        kt.function([x, margin], y, backend="reference"),
        NestEmitter._inside_or_at_an_edge,
    )
    with mock.patch.object(NestEmitter, split.__name__, autospec=True, side_effect=split) as spy:
        for width, before in [(131, 1), (128, 0), (160, 70), (2, 40), (0, 5)]:
            values = randn(9, width)
            assert_same(f(values, before), oracle(values, before))
    assert spy.called
