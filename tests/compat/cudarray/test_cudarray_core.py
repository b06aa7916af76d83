"""Arrays, out= arguments, views and random numbers, as DeepPy uses them."""

import numpy as np
import pytest

import cudarray as ca
from cudarray_support import rand


def close(got, want):
    got = np.array(got)
    assert got.shape == np.shape(want)
    np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5)


def test_creation_and_copies_between_host_and_array():
    host = rand(2, 3)
    x = ca.array(host)
    host[...] = 0
    assert isinstance(x, ca.ndarray) and (x.shape, x.ndim, x.size) == ((2, 3), 2, 6)
    close(x, rand(2, 3))
    for made in (ca.empty((2, 3)), ca.empty_like(x), ca.zeros((2, 3)), ca.ones((2, 3))):
        assert made.shape == (2, 3) and made.dtype == ca.float_
    assert ca.zeros(4, dtype=ca.int_).dtype == ca.int_ and np.dtype(ca.bool_).kind in "bi"
    close(ca.zeros_like(x) + ca.ones_like(x) + ca.zeros((2, 3)), np.ones((2, 3)))
    ca.copyto(x, rand(2, 3, seed=1))
    ca.copyto(host, x)
    x.fill(2.0)
    close(host, rand(2, 3, seed=1))
    close(x * ca.array(-1.0), np.full((2, 3), -2))
    with pytest.raises(ValueError):
        ca.copyto(x, rand(4, 5))


def test_elementwise_functions_write_to_out_even_when_it_is_an_input():
    a, b = np.abs(rand(3, 4)) + 0.5, np.abs(rand(3, 4, seed=1)) + 0.5
    for name in ("add", "subtract", "multiply", "divide", "power", "maximum", "minimum"):
        f, want = getattr(ca, name), getattr(np, name)
        x, y = ca.array(a), ca.array(b)
        close(f(x, 1.5), want(a, 1.5))
        close(f(1.5, x), want(1.5, a))
        assert f(x, y, y) is y
        close(y, want(a, b))
        close(x, a)
    for name in ("exp", "log", "sqrt", "tanh", "fabs", "negative"):
        x = ca.array(a)
        assert getattr(ca, name)(x, out=x) is x
        close(x, getattr(np, name)(a))
    ca.clip(ca.array(a), 0.8, 1.2, out=x)
    close(x, np.clip(a, 0.8, 1.2))
    with pytest.raises(ValueError):
        ca.add(x, x, ca.empty((4, 3)))


def test_operators_masks_and_in_place_broadcasting():
    a, row, label = rand(4, 3), rand(4), np.array([1, 0, 0, 1], ca.int_)
    x = alias = ca.array(a)
    same = ca.reshape(ca.array(label), (4, 1))
    close(same * (2 * x) + (1 - same) * (-x) ** 2, np.where(label[:, None], 2 * a, a * a))
    close(ca.less(x, 0) * 0.25 + ca.equal(x, ca.maximum(x, 0)), np.where(a < 0, 0.25, 1))
    mask = ca.zeros((4, 3), dtype=ca.int_)
    ca.less(0.1, x, mask)
    close(mask, a > 0.1)
    x *= 0.5 - x > 0.0
    x -= 1
    x *= ca.reshape(ca.array(row), (4, 1))
    x /= 2
    x += ca.array(a[:1])
    close(alias, (a * (a < 0.5) - 1) * row[:, None] / 2 + a[:1])


def test_reshape_transpose_and_leading_slices_are_views():
    a = rand(4, 6)
    x = ca.array(a)
    flat, turned = ca.reshape(x, (2, -1)), ca.transpose(x)
    frozen = ca.ascontiguousarray(turned)
    close(frozen, a.T)
    flat *= 2
    ca.copyto(x[1], ca.zeros((6,)))
    ca.copyto(x[2:4], ca.ones((2, 6)))
    want = np.vstack([2 * a[:1], np.zeros((1, 6)), np.ones((2, 6))])
    close(flat, want.reshape(2, 12))
    close(ca.ascontiguousarray(turned), want.T)
    close(frozen, a.T)


def test_reductions_and_matrix_products():
    a, m = rand(2, 3, 4, 2), rand(3, 16)
    x, bias = ca.array(a), ca.empty((1, 3, 1, 1))
    ca.sum(ca.sum(x, axis=(2, 3), keepdims=True), axis=0, keepdims=True, out=bias)
    close(bias, a.sum((0, 2, 3), keepdims=True))
    close(ca.mean(x, axis=0), a.mean(0))
    close(ca.amax(ca.array(m), axis=1, keepdims=True), m.max(1, keepdims=True))
    feats, gram = ca.reshape(x, (3, -1)), ca.empty((3, 3))
    ca.dot(feats, feats.T, out=gram)
    f = a.reshape(3, 16)
    close(gram, f @ f.T)
    close(ca.dot(feats.T, ca.array(m)), f.T @ m)
    loss = ca.zeros(1)
    weight = 3.0 / (ca.sum(ca.fabs(x)) + 1e-8)
    loss += 0.5 * weight * ca.sum(x**2)
    close(loss, [1.5 * np.sum(a * a) / np.abs(a).sum()])
    close(x * weight, 3 * a / np.abs(a).sum())


def test_random_numbers_are_seeded_and_advance():
    ca.random.seed(3)
    normal = np.array(ca.random.normal(loc=2.0, scale=0.5, size=(101, 99)))
    uniform = np.array(ca.random.uniform(low=-1.0, high=3.0, size=(101, 99)))
    assert normal.shape == uniform.shape == (101, 99)
    assert normal.dtype == uniform.dtype == ca.float_
    np.testing.assert_allclose(
        [normal.mean(), normal.std(), uniform.mean()], [2, 0.5, 1], atol=0.06
    )
    assert -1 <= uniform.min() < -0.9 and 2.9 < uniform.max() <= 3
    assert abs(np.array(0.25 < ca.random.uniform(size=(101, 99))).mean() - 0.75) < 0.03  # noqa: SIM300
    ca.random.seed(3)
    close(ca.random.normal(2.0, 0.5, (101, 99)), normal)
    assert not np.allclose(np.array(ca.random.normal(2.0, 0.5, (101, 99))), normal)


def test_extra_concatenate_and_split():
    for axis, shape in ((0, (1, 3, 2, 2)), (1, (2, 5, 2, 2)), (3, (2, 3, 2, 1))):
        a, b = rand(2, 3, 2, 2), rand(*shape)
        want = np.concatenate([a, b], axis)
        both, left, right = ca.empty(want.shape), ca.empty(a.shape), ca.empty(b.shape)
        close(ca.extra.concatenate(ca.array(a), ca.array(b), axis=axis), want)
        ca.extra.concatenate(ca.array(a), ca.array(b), axis=axis, out=both)
        ca.extra.split(both, a_size=a.shape[axis], axis=axis, out_a=left, out_b=right)
        close(left, a)
        close(right, b)
        close(ca.extra.split(both, a.shape[axis], axis)[1], b)
    with pytest.raises(ValueError):
        ca.extra.concatenate(left, left, out=right)


def test_the_smaller_operand_may_come_first_and_a_mask_may_be_a_column():
    code, a = rand(2, 3), rand(4, 3)
    planes = ca.empty((2, 3, 4, 5))
    planes.fill(1.0)
    ca.add(ca.reshape(ca.array(code), (2, 3, 1, 1)), planes, out=planes)
    close(planes, code[:, :, None, None] + np.ones((2, 3, 4, 5)))
    x, distance = ca.array(a), ca.array(np.array([[0.5], [2], [1], [0]], ca.float_))
    x *= 1.0 - distance > 0.0
    close(x, a * [[1], [0], [0], [1]])
    out = ca.empty((4, 3))
    ca.multiply(ca.array(a), distance, out)
    close(out, a * [[0.5], [2], [1], [0]])


def test_a_square_does_not_stand_in_for_other_powers():
    a = np.abs(rand(4, 3))
    x = ca.array(a)
    for exponent in (2, 2, 3, 3, 2, 0.5, 2.0, 3):
        close(x**exponent, a**exponent)
        close(x * exponent, a * exponent)
