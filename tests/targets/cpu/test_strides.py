"""Kernels find their elements at any rank, in any layout and through gathers."""

import numpy as np

import kroton as kt
from support import assert_back_ends_agree, assert_same, randn


def test_high_rank():
    def build(x):
        slope = kt.grad((kt.tanh(x).sum((1, 6)) ** 2).sum(), x)
        return [x.transpose(6, 0, 5, 1, 4, 2, 3), x.sum((0, 2, 5)), x @ x.swapaxes(5, 6), slope]

    shapes = [(2, 3, 1, 2, 4, 2, 3), (2, 1, 1, 0, 4, 2, 3), (2, 3, 2, 3, 2, 3, 17)]
    assert_back_ends_agree(build, [[randn(*shape)] for shape in shapes])


def test_arguments_in_any_layout():
    x = randn(4, 6)
    layouts = [x, x.T, x[::-1, ::2], x.astype(">f8"), np.broadcast_to(x[0], (3, 6)), x.tolist()]
    assert_back_ends_agree(lambda x: [x * 2, x.sum(0)], [[layout] for layout in layouts])


def test_padding_around_a_gather_by_gathered_positions():
    x, i, j = kt.matrix(), kt.vector(dtype="int64"), kt.vector(dtype="int64")
    given = {x: randn(6, 20, dtype="float32"), i: np.array([4, 0, 5, 2]), j: np.array([3, 1, 0])}
    padded = kt.pad(x[i][j], [(0, 0), (1, 1)]).eval(given)
    assert_same(padded, np.pad(given[x][[2, 0, 4]], [(0, 0), (1, 1)]))
