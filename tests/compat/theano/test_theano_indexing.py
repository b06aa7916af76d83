"""Reading and writing through subscripts, and what the results may share memory with."""

import itertools

import numpy as np
import pytest
import theano.tensor as T
from numpy.testing import assert_allclose, assert_array_equal

import theano
from kroton.errors import BoundsError
from support import evaluate


def test_explicit_bounds_with_a_negative_step():
    """PyTensor issue 1054."""
    v = T.dvector("v")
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
    weights, groups = T.dvector("weights"), T.lvector("groups")
    totals = T.inc_subtensor(T.zeros((4,), dtype="float64")[groups], weights)
    f = theano.function([weights, groups], totals[groups])
    w, g = np.array([1.0, 2.0, 4.0, 8.0, 16.0]), np.array([3, 0, 3, 3, 1])
    assert_array_equal(f(w, g), np.bincount(g, weights=w)[g])


def test_setting_entries_replaces_nan_and_inf():
    """Theano issue 3291."""
    v, spoilt = T.dvector("v"), T.lvector("spoilt")
    f = theano.function([v, spoilt], T.set_subtensor((2 * v)[spoilt], 7.0))
    assert_array_equal(f([np.nan, 0.75, np.inf, -np.inf], [3, 0, 2]), [7, 1.5, 7, 7])


def test_overwriting_a_row_with_a_shifted_copy_of_itself():
    """JAX issue 10129: the write overtook the read."""
    m = T.dmatrix("m")
    work = m * 2
    f = theano.function([m], T.set_subtensor(work[1], T.roll(work[1], 3)))
    g = theano.function([m], T.set_subtensor(work[1, 1:], work[1, :-1]))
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
    f = theano.function([], [T.exp(store[0]), store[1], store.T])
    for _ in range(3):
        grown, row, flipped = f()
        assert_allclose(grown, np.exp(start[0]))
        assert_array_equal(row, start[1])
        row[...] = flipped[...] = -1
    assert_array_equal(store.get_value(), start)


def test_a_new_axis_drops_the_broadcasting_axes_after_it():
    assert [x[:, None].ndim for x in (T.col(), T.matrix())] == [2, 3]
    assert T.col()[:, None, ...].ndim == 3


def test_an_index_is_checked_even_if_the_result_is_empty(backend):
    table, i = theano.shared(np.zeros((2, 0))), T.ivector()
    for y in table[i], T.inc_subtensor(table[i], 1):
        assert y.eval({i: [1, 1]}).shape == (2, 0)
        with pytest.raises(BoundsError):
            y.eval({i: [5]})


def test_a_wildcard_in_an_empty_shape(backend):
    assert evaluate(lambda x: x.reshape((x.shape[0], -1)), [np.ones((0, 4, 5))]).shape == (0, 20)
