"""Theano's own numbers from `shared_randomstreams`, and the states of both kinds of stream."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import theano.tensor as T
from theano.sandbox.rng_mrg import MRG_RandomStreams
from theano.tensor import raw_random
from theano.tensor.shared_randomstreams import RandomStateSharedVariable, RandomStreams

import theano
from door_support import close

# What Theano 1.0.5 gave in two calls, for each expression in `r = RandomStreams(234)`.
DRAWS = json.loads(Path(__file__).with_name("draws_seed_234.json").read_text())
both = pytest.mark.parametrize("streams", [RandomStreams, MRG_RandomStreams])


@pytest.mark.parametrize("expression, dtype, expected", DRAWS, ids=[row[0] for row in DRAWS])
def test_the_numbers_are_theanos(expression, dtype, expected):
    built = eval(expression, globals() | {"r": RandomStreams(234)})
    draw, updates = built if isinstance(built, tuple) else (built, None)
    f = theano.function([], draw, updates=updates)
    assert draw.dtype == dtype
    np.testing.assert_allclose([f(), f()], expected, rtol=0, atol=1e-11)


def test_a_submodule_is_imported_when_it_is_first_named(monkeypatch):
    monkeypatch.delattr(T, "raw_random")
    assert T.raw_random is raw_random


def test_raw_draws_leave_their_state_alone():
    state = raw_random.random_state_type()
    advanced, first = raw_random.uniform(state, (2,))
    last, second = raw_random.uniform(advanced, (2,))
    given, twin = np.random.RandomState(1), np.random.RandomState(1)
    *draws, after = theano.function([state], [first, second, last])(given)
    assert raw_random.random_state_type.values_eq(given, twin)
    np.testing.assert_array_equal(draws, twin.uniform(size=(2, 2)))
    assert raw_random.random_state_type.values_eq(after, twin)


@both
def test_a_draw_shaped_by_a_state_advances_without_the_updates(streams):
    def walk():
        rng = streams(1)
        return theano.scan(lambda h: h + rng.normal(h.shape), outputs_info=T.zeros(2), n_steps=3)

    path, updates = walk()
    passed, dropped = theano.function([], path, updates=updates), theano.function([], walk()[0])
    first = dropped()
    np.testing.assert_array_equal(first, passed())
    assert (dropped() != first).all()


@both
def test_a_pickled_stream_goes_on_where_it_was(streams):
    rng = streams(5)
    rng.uniform((2,))
    twin = pickle.loads(pickle.dumps(rng))
    np.testing.assert_array_equal(twin.normal((3,)).eval(), rng.normal((3,)).eval())
    assert len(twin.state_updates) == 2
    assert twin.default_instance_seed == 5


def test_the_mrg_streams_take_a_state_and_pick_without_replacement():
    first, second, source = MRG_RandomStreams(1), MRG_RandomStreams(2), MRG_RandomStreams(3)
    first.rstate = source.rstate
    second.set_rstate(source.rstate)
    np.testing.assert_array_equal(first.uniform((3,)).eval(), second.uniform((3,)).eval())
    picks = first.multinomial_wo_replacement(n=2, pvals=np.array([[0.5, 0, 0.5]]))
    assert sorted(picks.eval()[0]) == [0, 2]


@pytest.mark.parametrize("seed", [3, None, [1, 2, 3, 4, 5, 6]])
def test_an_mrg_state_repeats_the_stream_that_it_came_from(seed):
    source, restored = MRG_RandomStreams(seed), MRG_RandomStreams(2)
    earlier = source.uniform((3,)).eval()
    restored.rstate = state = source.rstate
    draws = [rng.uniform((3,)).eval() for rng in (source, restored, MRG_RandomStreams(state))]
    assert len({tuple(draw) for draw in draws}) == 1 and (draws[0] != earlier).all()


A = np.random.RandomState(0).randn(4, 6)


def test_numpy_streams_draw_what_theano_drew():
    streams = RandomStreams(1)
    draw = streams.uniform((2, -1), low=A[0], high=9)
    first = np.random.RandomState(np.random.RandomState(1).randint(2**30))
    close(draw.eval(), first.uniform(A[0], 9, (2, 6)))
    assert isinstance(draw.rng, RandomStateSharedVariable)
    streams[draw.rng] = np.random.RandomState(5)
    close(draw.eval(), np.random.RandomState(5).uniform(A[0], 9, (2, 6)))
    shuffled = streams.shuffle_row_elements(A).eval()
    close(np.sort(shuffled), np.sort(A))
    assert (shuffled != A).any()


@pytest.mark.parametrize("streams", [RandomStreams, MRG_RandomStreams])
def test_a_size_of_unknown_length_needs_ndim(streams):
    size = T.lvector()
    assert streams(1).normal(size, ndim=2).eval({size: [2, 3]}).shape == (2, 3)
    with pytest.raises(ValueError):
        streams(1).normal(size)
