"""Loops and branches whose sizes and values the compiled program must work out as it runs."""

import itertools

import numpy as np
import pytest

import kroton as kt
from support import assert_same, compile_for, evaluate, randn

pytestmark = pytest.mark.usefixtures("backend")


def test_a_scalar_carry_may_meet_a_complex_constant():
    def build(xs, start):
        return kt.scan(lambda h, x: (abs(h * 1j + x), None), start, xs)[0]

    assert_same(evaluate(build, [np.array([4.0, 12.0]), np.array(3.0)]), 13.0)


@pytest.mark.parametrize("constant", [np.nan, np.inf])
def test_a_scalar_carry_may_meet_a_constant_that_is_not_finite(constant):
    def build(xs):
        return kt.scan(lambda h, x: (h * x + constant, None), xs[0], xs)[0]

    assert_same(evaluate(build, [np.ones(2)]), constant)


def test_rows_chosen_by_a_branch_keep_their_size_when_no_step_runs():
    def build(xs, a, b):
        _, ys = kt.scan(lambda _, x: (None, kt.ifelse(x > 0, a, b)), None, xs)
        return [ys, kt.grad((ys * a).sum(), b)]

    a, b, xs = randn(2), np.array([5.0, 7.0]), np.array([1.0, -1.0])
    f = compile_for(build, [xs, a, b])
    assert_same(f(xs, a, b), [np.stack([a, b]), a])
    assert_same(f(xs[:0], a, b), [np.zeros((0, 2)), np.zeros(2)])


def test_rows_may_be_cut_alike_from_inputs_of_one_size():
    def build(ends, a, b):
        _, (p, q) = kt.scan(lambda _, end: (None, (a[:end], b[:end])), None, ends)
        return [a + b, p * q, kt.grad((p * q).sum(), a)]

    a, b = np.array([1.0, 2.0, 3.0]), np.array([4.0, 5.0, 6.0])
    want = [a + b, [[4.0, 10.0]] * 2, [8.0, 10.0, 0.0]]
    assert_same(evaluate(build, [np.array([2, 2]), a, b]), want)


def _fallible(xs):
    return xs[0] * xs[[1, 1]].sum()


def _either(xs, a, b, c):
    e = _fallible(xs)
    return kt.ifelse(a, 2 * e, 0.0) + kt.ifelse(b, e**2, 0.0)


def _nested_or_not(xs, a, b, c):
    e = _fallible(xs)
    return kt.ifelse(a, kt.ifelse(b, 0.0, e), 1.0) + kt.ifelse(c, 0.0, kt.sin(e))


def _three_that_overlap(xs, a, b, c):
    e = _fallible(xs)
    shared = kt.sin(e)
    return kt.ifelse(a, shared, 0.0) + kt.ifelse(b, 2 * shared, 0.0) + kt.ifelse(c, e, 0.0)


def _in_a_step(xs, a, b, c):
    def step(total, flag):
        return total + _either(xs, a & flag, b & ~flag, c), None

    return kt.scan(step, kt.constant(0.0, "float64"), kt.stack([c, c]))[0]


@pytest.mark.parametrize("build", [_either, _nested_or_not, _three_that_overlap, _in_a_step])
def test_work_that_branches_share_fails_only_if_one_of_them_is_taken(build):
    xs, flags = kt.vector("xs", dtype="float64"), [kt.scalar(dtype="bool") for _ in range(3)]
    y = build(xs, *flags)
    f, oracle = (
        kt.function([xs, *flags], y, on_unused_input="ignore", **options)
        for options in ({}, {"backend": "reference"})
    )
    slope = kt.function([xs, *flags], kt.grad(y, xs), on_unused_input="ignore")
    skipped = 0
    for taken in itertools.product([False, True], repeat=3):
        assert_same(f([2, 3], *taken), oracle([2, 3], *taken))
        try:
            expected = oracle([], *taken)
        except IndexError:
            with pytest.raises(IndexError):
                f([], *taken)
        else:
            skipped += 1
            assert (f([], *taken), slope([], *taken).shape) == (expected, (0,))
    assert skipped
