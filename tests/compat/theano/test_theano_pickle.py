"""Pickling, including files that Theano 1.0.5 wrote.

shared_matrix.pkl (protocol 2) holds theano.shared(arange(6, float32).reshape(2, 3), name="W").
checkpoint.pkl (protocol 4) holds a types.SimpleNamespace with `epoch`, a dict `params` of shared
variables, and `tied`, which is the very same object as params["W"].
"""

import copy
import pickle
from pathlib import Path

import numpy as np
import pytest
import theano.tensor as T
from theano.sandbox.rng_mrg import MRG_RandomStreams
from theano.tensor.shared_randomstreams import RandomStreams

import theano
from support import reloaded

HERE = Path(__file__).parent


def close(got, want):
    assert np.shape(got) == np.shape(want)
    np.testing.assert_allclose(got, want, rtol=1e-6)


@pytest.mark.parametrize("duplicate", [reloaded, copy.deepcopy])
def test_graph_keeps_its_structure(duplicate):
    x, w = T.dvector("x"), theano.shared(np.array([1.0, 2]), name="w")
    totals, _ = theano.scan(lambda v, acc: acc + v, x * w, T.zeros(()))
    x2, w2, totals2 = duplicate((x, w, totals))
    w2.set_value(np.array([10.0, 20]))
    assert (x2.name, x2.type, w2.name) == ("x", x.type, "w")
    close(totals2.eval({x2: [1, 1]}), [10, 30])
    close(T.grad(totals2.sum(), w2).eval({x2: [1, 3]}), [2, 3])
    close(totals.eval({x: [1, 1]}), [1, 3])


def test_function_carries_a_copy_of_its_state():
    x, total = T.dscalar("x"), theano.shared(0.0)
    f = theano.function([theano.In(x, value=1)], total + x, updates={total: total + x})
    f(5)
    g, total2 = reloaded((f, total))
    assert [float(g()), float(g(x=2))] == [6, 8]
    assert (total.get_value(), total2.get_value()) == (5, 8)


@pytest.mark.parametrize("streams", [RandomStreams, MRG_RandomStreams])
def test_random_function_resumes_where_it_was(streams):
    f = theano.function([], streams(1).uniform((4,)))
    f()
    g = reloaded(f)
    close([g(), g()], [f(), f()])


def test_shared_variable_written_by_theano():
    w = pickle.loads((HERE / "shared_matrix.pkl").read_bytes())
    assert (w.name, w.type) == ("W", T.fmatrix)
    close(w.get_value(), [[0, 1, 2], [3, 4, 5]])
    theano.function([], [], updates={w: w - T.grad((w**2).sum(), w)})()
    close(reloaded(w).get_value(), [[0, -1, -2], [-3, -4, -5]])


def test_checkpoint_written_by_theano():
    saved = pickle.loads((HERE / "checkpoint.pkl").read_bytes())
    w, b, steps = (saved.params[name] for name in ("W", "b", "steps"))
    assert saved.epoch == 7
    assert saved.tied is w
    assert (w.type, b.type, steps.type) == (T.dmatrix, T.drow, T.lscalar)
    x = T.dmatrix()
    f = theano.function([x], x.dot(w) + b, updates={steps: steps + 1})
    close(f(np.eye(2)), [[1.5, 1.5], [3.5, 3.5]])
    assert steps.get_value() == 121
