"""Faults that users reported against related compilers, as regression tests.

Every expected value comes from NumPy, SciPy, finite differences or algebra.
"""

import itertools

import numpy as np
import pytest
import theano.tensor as tt
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special
from theano.scan_module import until
from theano.tensor.shared_randomstreams import RandomStreams
from theano.tensor.signal.pool import pool_2d

import theano
from robust_child import isolated


def finite_differences(fn, at, step=1e-6):
    at = np.array(at, dtype="float64")
    slope = np.zeros_like(at)
    for where in np.ndindex(*at.shape):
        nudge = np.zeros_like(at)
        nudge[where] = step
        slope[where] = (fn(at + nudge) - fn(at - nudge)) / (2 * step)
    return slope


# Rewrites


def test_sum_of_products_is_not_merged_into_one_reduction():
    """Theano issue 3451."""
    m = tt.dmatrix("m")
    value = np.array([[2.0, 3.0, 0.5], [7.0, -1.0, 4.0]])
    sum_of_products = theano.function([m], m.prod(axis=0).sum())
    product_of_sums = theano.function([m], m.sum(axis=0).prod())
    assert_allclose(sum_of_products(value), value.prod(axis=0).sum())
    assert_allclose(product_of_sums(value), value.sum(axis=0).prod())


def test_uniform_negative_constant_keeps_its_length():
    """PyTensor issue 584."""
    s = tt.dscalar("s")
    offsets = np.full(6, -2.5)
    f = theano.function([s], [tt.constant(offsets) + s, (s + offsets).sum()])
    shifted, total = f(4.0)
    assert shifted.shape == (6,)
    assert_array_equal(shifted, offsets + 4.0)
    assert total == 9.0


def test_large_masking_constant_does_not_swallow_the_scores():
    """JAX issue 6566: reassociating a sum lost the small term."""
    scores, keep = tt.fvector("scores"), tt.fvector("keep")
    f = theano.function([scores, keep], (keep - np.float32(1)) * np.float32(1e25) + scores)
    values = np.linspace(-2, 2, 37).astype("float32")
    flags = (np.arange(37) % 3 != 1).astype("float32")
    assert_allclose(f(values, flags), np.where(flags == 1, values, -1e25), rtol=1e-6)


def test_stabilising_logs_of_exponentials_adds_no_nan():
    """PyTensor pull request 1883: the plain formula gives -inf, not NaN."""
    a, b, m = tt.dvector("a"), tt.dvector("b"), tt.dmatrix("m")
    outputs = [
        tt.log(tt.exp(a) - tt.exp(b)),
        tt.log(tt.exp(a) + tt.exp(b)),
        tt.log(tt.exp(m).sum(axis=0)),
    ]
    first = np.array([-np.inf, 1.0, 2.0, np.inf])
    second = np.array([-np.inf, -np.inf, 0.5, 0.0])
    got = theano.function([a, b, m], outputs)(first, second, np.stack([first, second]))
    with np.errstate(divide="ignore"):
        assert_allclose(got[0], np.log(np.exp(first) - np.exp(second)))
    assert_allclose(got[1], np.logaddexp(first, second))
    assert_allclose(got[2], np.logaddexp(first, second))


def test_log_softmax_stays_finite_through_a_transpose():
    """Theano issue 3254."""
    m = tt.dmatrix("m")
    logits = np.array([[0.0, 900.0, -400.0], [1200.0, 3.0, 1199.0]])
    expected = logits - special.logsumexp(logits, axis=1, keepdims=True)
    f = theano.function([m], tt.log(tt.nnet.softmax(m).T))
    assert_allclose(f(logits), expected.T, atol=1e-12)


def test_max_pooling_passes_nan_on_from_any_corner():
    """Theano issue 3060."""
    images = tt.dtensor4("images")
    f = theano.function([images], pool_2d(images, (2, 2), ignore_border=True))
    for row, column in itertools.product([2, 3], [0, 1]):
        value = np.arange(16.0).reshape(1, 1, 4, 4)
        value[0, 0, row, column] = np.nan
        assert_array_equal(f(value), value.reshape(1, 1, 2, 2, 2, 2).max(axis=(3, 5)))


# Indexing and aliasing


def test_explicit_bounds_with_a_negative_step():
    """PyTensor issue 1054."""
    v = tt.dvector("v")
    bounds = itertools.product([None, 0, -1, 2], [None, 0, -4], [-1, -2])
    cuts = [slice(*three) for three in bounds]
    f = theano.function([v], [v[cut] for cut in cuts])
    for length in range(6):
        value = np.arange(1.0, length + 1)
        for number, got in enumerate(f(value)):
            cut = cuts[number]
            assert got.tolist() == value[cut].tolist(), (length, cut)


def test_reading_back_an_increment_at_repeated_indices():
    """Theano issue 5919."""
    weights, groups = tt.dvector("weights"), tt.lvector("groups")
    totals = tt.inc_subtensor(tt.zeros((4,), dtype="float64")[groups], weights)
    f = theano.function([weights, groups], totals[groups])
    w, g = np.array([1.0, 2.0, 4.0, 8.0, 16.0]), np.array([3, 0, 3, 3, 1])
    assert_array_equal(f(w, g), np.bincount(g, weights=w)[g])


def test_setting_entries_replaces_nan_and_inf():
    """Theano issue 3291."""
    v, spoilt = tt.dvector("v"), tt.lvector("spoilt")
    f = theano.function([v, spoilt], tt.set_subtensor((2 * v)[spoilt], 7.0))
    assert_array_equal(f([np.nan, 0.75, np.inf, -np.inf], [3, 0, 2]), [7, 1.5, 7, 7])


def test_overwriting_a_row_with_a_shifted_copy_of_itself():
    """JAX issue 10129: the write overtook the read."""
    m = tt.dmatrix("m")
    work = m * 2
    f = theano.function([m], tt.set_subtensor(work[1], tt.roll(work[1], 3)))
    g = theano.function([m], tt.set_subtensor(work[1, 1:], work[1, :-1]))
    value = np.arange(300.0).reshape(3, 100)
    rolled, shifted = value * 2, value * 2
    rolled[1] = np.roll(value[1] * 2, 3)
    shifted[1, 1:] = value[1, :-1] * 2
    assert_array_equal(f(value), rolled)
    assert_array_equal(g(value), shifted)


def test_work_on_part_of_a_shared_variable_leaves_it_alone():
    """Theano issue 3823, with a row of a matrix for the item of a list."""
    start = np.arange(6.0).reshape(2, 3)
    store = theano.shared(start.copy())
    f = theano.function([], [tt.exp(store[0]), store[1], store.T])
    for _ in range(3):
        grown, row, flipped = f()
        assert_allclose(grown, np.exp(start[0]))
        assert_array_equal(row, start[1])
        row[...] = flipped[...] = -1
    assert_array_equal(store.get_value(), start)


# Integers and empty arrays


@pytest.mark.parametrize("dtype", ["uint64", "int64"])
def test_max_and_min_of_wide_integers_are_exact(dtype):
    """PyTensor issue 770: the values went through a float."""
    v = tt.vector("v", dtype=dtype)
    f = theano.function([v], [v.max(), v.min()])
    top, bottom = np.iinfo(dtype).max, np.iinfo(dtype).min
    for items in ([2**53 + 1, 5], [top - 2, top - 1, top - 5], [top, bottom, 3]):
        high, low = f(np.array(items, dtype=dtype))
        assert (int(high), int(low)) == (max(items), min(items))


def test_signed_remainder_and_quotient_follow_python():
    """Numba issue 151: exact multiples of a negative divisor."""
    a, b = tt.wvector("a"), tt.wvector("b")
    f = theano.function([a, b], [a // b, a % b])
    pairs = list(itertools.product([-1024, -7, -1, 0, 7, 1024], [-256, -3, -1, 1, 3]))
    quotient, remainder = f(*np.array(pairs, dtype="int16").T)
    assert quotient.tolist() == [p // q for p, q in pairs]
    assert remainder.tolist() == [p % q for p, q in pairs]


@isolated
def test_product_over_an_empty_inner_axis_is_zero():
    """Theano issue 3217: the output was never written."""
    m, v, n = tt.dmatrix("m"), tt.dvector("v"), tt.dmatrix("n")
    f = theano.function([m, v, n], [tt.dot(m, v), tt.dot(m, n)])
    for _ in range(3):
        f(np.full((7, 2), np.nan), np.ones(2), np.ones((2, 3)))
        vector, matrix = f(np.ones((7, 0)), np.ones(0), np.ones((0, 3)))
        assert vector.tolist() == [0] * 7
        assert matrix.tolist() == [[0] * 3] * 7


# Gradients


def test_cumprod_gradient_with_zeros():
    """Theano issue 5197."""
    v = tt.dvector("v")
    weights = np.array([1.0, -2.0, 0.5, 3.0])
    f = theano.function([v], theano.grad((tt.cumprod(v) * weights).sum(), v))
    for at in ([2.0, 3.0, 1.5, 4.0], [2.0, 0.0, 1.5, 4.0], [0.0, 3.0, 0.0, 4.0]):
        expected = finite_differences(lambda p: np.cumprod(p) @ weights, at)
        assert_allclose(f(at), expected, atol=1e-7)


def test_switch_keeps_nan_of_the_other_side_out_of_the_gradient():
    """Theano issue 5333."""
    v = tt.dvector("v")
    growth = tt.switch(tt.eq(v, 0), 1.0, (tt.exp(v) - 1) / v)
    f = theano.function([v], theano.grad(growth.sum(), v))
    assert_allclose(f([0.0, 2.0]), [0.0, (np.exp(2.0) + 1) / 4])


def test_saturated_sigmoid_with_a_broadcastable_weight_column():
    """Lasagne issue 765: a layer with one unit got NaN gradients."""
    column = np.array([[300.0], [-2.0], [0.5]])
    w = theano.shared(column, broadcastable=(False, True))
    x, target = tt.dmatrix("x"), tt.dmatrix("target")
    cost = tt.nnet.binary_crossentropy(tt.nnet.sigmoid(tt.dot(x, w)), target).sum()
    f = theano.function([x, target], theano.grad(cost, w))
    xv = np.array([[3.0, 1.0, 0.0], [-3.0, 0.0, 1.0], [0.0, 1.0, 2.0], [1.0, 1.0, 1.0]])
    tv = np.array([[1.0], [1.0], [0.0], [0.0]])
    assert_allclose(f(xv, tv), xv.T @ (special.expit(xv @ column) - tv), atol=1e-12)


def test_unsigned_labels_do_not_wrap_in_a_gradient():
    """Theano issue 4014."""
    chance, labels = tt.dvector("chance"), tt.vector("labels", dtype="uint8")
    cost = tt.nnet.binary_crossentropy(chance, labels).sum()
    f = theano.function([chance, labels], theano.grad(cost, chance))
    got = f([0.2, 0.75, 0.8], np.array([1, 0, 1], dtype="uint8"))
    assert_allclose(got, [-5.0, 4.0, -1.25], rtol=1e-6)


def test_gradient_of_a_write_through_a_boolean_mask():
    """Aesara issue 105."""
    m, fill = tt.dmatrix("m"), tt.dscalar("fill")
    cost = (tt.set_subtensor(m[m < 0], fill) ** 2).sum()
    f = theano.function([m, fill], theano.grad(cost, [m, fill]))
    value = np.array([[1.0, -2.0, 3.0], [-4.0, -5.0, 6.0]])
    kept_slope, fill_slope = f(value, 0.25)
    assert_allclose(kept_slope, 2 * np.maximum(value, 0))
    assert_allclose(fill_slope, 3 * 2 * 0.25)


def test_second_derivative_for_one_piece_of_a_concatenation():
    """NNabla issue 908: the pieces that got no gradient broke the second pass."""
    before, piece, after = tt.dvector("before"), tt.dvector("piece"), tt.dvector("after")
    first = theano.grad(tt.sin(tt.concatenate([before, piece, after])).sum() ** 2, piece)
    f = theano.function([before, piece, after], theano.grad(first.sum(), piece))
    at = np.array([0.4, -1.1])
    total = np.sin([0.3, *at, 0.9, 2.0, 2.5]).sum()
    expected = 2 * np.cos(at) * np.cos(at).sum() - 2 * total * np.sin(at)
    assert_allclose(f([0.3], at, [0.9, 2.0, 2.5]), expected, rtol=1e-10)


def test_length_one_input_is_refused_or_gets_the_right_gradient():
    """Aesara issue 1089: run-time broadcasting gave a gradient of the wrong shape."""
    a, b = tt.dmatrix("a"), tt.dmatrix("b")
    f = theano.function([a, b], theano.grad(tt.sin(a + b).sum(), a))
    row, block = np.array([[0.1, 0.2, 0.3]]), np.arange(12.0).reshape(4, 3)
    try:
        got = f(row, block)
    except ValueError:
        return
    assert got.shape == row.shape
    assert_allclose(got, np.cos(row + block).sum(axis=0, keepdims=True))


# Scan


def test_sequence_taps_that_all_lie_in_the_past():
    """Theano issue 2946."""
    v = tt.dvector("v")
    out, _ = theano.scan(
        lambda older, newer: 100 * older + newer,
        sequences=[{"input": v, "taps": [-3, -1]}],
    )
    value = np.arange(1.0, 9.0)
    assert_array_equal(theano.function([v], out)(value), 100 * value[:5] + value[2:7])


@isolated
def test_last_row_of_a_scan_of_no_steps_is_an_index_error():
    """Theano issue 1455 and PyTensor issue 1288: one step was run instead."""
    start, count = tt.dvector("start"), tt.lscalar("count")
    rows, _ = theano.scan(lambda h: h * 3, outputs_info=[start], n_steps=count)
    f = theano.function([start, count], rows[-1])
    assert_array_equal(f([1.0, 2.0], 2), [9.0, 18.0])
    with pytest.raises(IndexError):
        f([1.0, 2.0], 0)


def test_gradient_of_a_scan_that_stops_early():
    """Theano issue 5439: the gradient landed on the wrong end of the sequence."""
    v = tt.dvector("v")
    cubes, _ = theano.scan(lambda item: (item**3, until(item > 3.5)), sequences=[v])
    f = theano.function([v], theano.grad(cubes.sum(), v))
    assert_allclose(f(np.arange(1.0, 8.0)), [3, 12, 27, 48, 0, 0, 0])


def test_third_derivative_through_a_scan():
    """PyTensor pull request 1975. Squaring three times is the eighth power."""
    s = tt.dscalar("s")
    powers, _ = theano.scan(lambda h: h * h, outputs_info=[s], n_steps=3)
    first = theano.grad(powers[-1], s)
    second = theano.grad(first, s)
    third = theano.grad(second, s)
    got = theano.function([s], [first, second, third])(1.1)
    assert_allclose(got, [8 * 1.1**7, 56 * 1.1**6, 336 * 1.1**5], rtol=1e-10)


def test_gradient_of_nested_scans_started_from_their_first_item():
    """Theano issue 3276: a loop of no steps appeared in the gradient."""
    table, rate = tt.dmatrix("table"), tt.dscalar("rate")

    def horner(row, r):
        return theano.scan(lambda c, h, r: h * r + c, [row[1:]], [row[0]], [r])[0][-1]

    values, _ = theano.scan(horner, sequences=[table], non_sequences=[rate])
    f = theano.function([table, rate], theano.grad(values.sum(), [table, rate]))
    for width in (5, 2):
        coefficients = np.arange(1.0, 3 * width + 1).reshape(3, width)
        table_slope, rate_slope = f(coefficients, 0.7)
        assert_allclose(table_slope, np.vander([0.7] * 3, width))
        assert_allclose(rate_slope, np.polyval(np.polyder(coefficients.sum(axis=0)), 0.7))


@isolated
def test_loops_of_two_lengths_that_feed_each_other():
    """PyTensor issue 2221: merging the loops of each length made a cycle, and a hang."""
    v = tt.dvector("v")

    def running_sum(items, steps):
        return theano.scan(lambda item, h: h + item, [items], [v[0] * 0], n_steps=steps)[0]

    short, long = running_sum(v, 4), running_sum(2 * v, 6)
    outputs = [running_sum(long, 4), running_sum(tt.concatenate([short, short]), 6)]
    value = np.array([1.0, -2.0, 4.0, 8.0, 0.5, 3.0])
    from_long, from_short = theano.function([v], outputs)(value)
    assert_array_equal(from_long, np.cumsum(np.cumsum(2 * value))[:4])
    assert_array_equal(from_short, np.cumsum(np.tile(np.cumsum(value[:4]), 2))[:6])


# Random streams


def test_draws_inside_a_scan_are_new_at_every_step_and_call():
    """Aesara issue 898: every step repeated one draw."""
    stream = RandomStreams(11)
    draws, updates = theano.scan(lambda: stream.uniform((3,)), n_steps=200)
    f = theano.function([], draws, updates=updates)
    both = np.concatenate([f(), f()])
    assert both.shape == (400, 3)
    assert len(np.unique(both, axis=0)) == 400
    assert abs(both.mean() - 0.5) < 0.05
