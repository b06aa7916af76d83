"""Sizes and bounds that a program works out as it runs are those of the reference back end."""

import itertools

import numpy as np
import pytest

import kroton as kt
from support import assert_back_ends_agree, assert_same, randn

BOUNDED = {
    "slice": lambda x, i, j: [x[i:j], x[i:j:-1], x[:i:-2].sum()],
    "step": lambda x, i, j: [x[i::j], kt.grad((x[i::j] ** 2).sum(), x)],
    "index": lambda x, i, j: x[i] + x[j],
    "reshape": lambda x, i, j: x.reshape((i, j)).sum(0),
}


@pytest.mark.parametrize("name", BOUNDED)
def test_bounds_given_at_run_time(name):
    pairs = itertools.product([3, -9, -1, 0, 6, 2**40], [2, -9, -1, 0, 1, 9])
    assert_back_ends_agree(BOUNDED[name], [[randn(6), i, j] for i, j in pairs])


def test_sizes_that_depend_on_values():
    def build(x):
        kept = x[x > 0]
        slope = kt.grad((kept**2).sum(), x)
        return [kt.outer(kept, kept) @ kept, kept[kept > 0.5], slope, x[: x.argmax()]]

    assert_back_ends_agree(build, [[randn(7)], [-abs(randn(7))], [randn(900)]])


def test_sizes_divide_as_integers_do():
    def build(x):
        rows, columns = x.shape[0], x.shape[1]
        return [columns % rows, columns // rows, -columns // 4, -columns % 4, columns % 0]

    assert_back_ends_agree(build, [[randn(4, 6)], [randn(0, 6)]])


def test_a_requirement_on_a_tensor_known_to_be_empty_is_still_checked(backend):
    scale = kt.scalar("scale")
    f = kt.function([scale], kt.require(kt.shared(np.zeros((0, 3), "float32")) * scale, scale > 0))
    assert f(1.0).shape == (0, 3)
    with pytest.raises(kt.errors.CheckError):
        f(-1.0)


def test_hashes_of_sizes_and_of_step_numbers_wrap_around():
    x = kt.vector()
    n = x.shape[0]
    hashes = [n * 2**62, n * 2**40 * 2**22, n + (2**63 - 1), n * 6364136223846793005 % 7]
    hashes += [kt.prod(kt.stack([n] * 30)), n * 2**47 * n**8 // 7]
    steps = kt.scan(lambda h, i: (h, (i * 2**62 + n) % 11), x[0], kt.arange(n))[1]
    found, wanted = (
        kt.function([x], [*hashes, steps], backend=name)([0] * 5) for name in ("cpu", "reference")
    )
    assert_same(found, wanted)


def test_a_wildcard_beside_an_empty_axis_and_a_computed_one(backend):
    x = kt.placeholder(shape=(None,) * 4)
    padded = kt.pad(x, [(0, 0), (1, 2), (0, 0), (0, 0)])
    flat = padded.reshape((padded.shape[0], padded.shape[1], -1))
    assert flat.eval({x: np.zeros((0, 1, 5, 3), "float32")}).shape == (0, 4, 15)
    assert x[..., :1, :1].reshape((x.shape[1], x.shape[3], -1)).static_shape == (None,) * 3
    assert kt.matrix(shape=(None, 3)).reshape((x.shape[0], -1)).static_shape == (None, None)


def test_products_of_sizes_wrap_as_integers_do():
    def build(x):
        n = x.shape[0]
        products = [n * n * n, 1103515245 * n * n, n * 2**62]
        return [y for p in products for y in (p, p % 7, p // n, kt.maximum(p, 0))]

    assert_back_ends_agree(build, [[np.zeros((n, 0))] for n in (3, 2_500_000, 3_000_000)])
