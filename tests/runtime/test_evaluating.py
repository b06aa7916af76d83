"""`model(array).eval()` compiles once for many arrays and models, and keeps neither."""

import gc
import weakref

import numpy as np

import kroton as kt
from kroton import nn
from kroton.runtime import evaluating
from support import assert_same, randn


def test_one_function_serves_other_data_and_weights(monkeypatch):
    made = []
    monkeypatch.setattr(
        evaluating, "function", lambda *a, **k: made.append(kt.function(*a, **k)) or made[-1]
    )
    for seed in range(3):
        layer, x = nn.Linear(3, 2, rng=seed), randn(5, 3, dtype="float32") + seed
        assert_same(kt.tanh(layer(x)).eval(), np.tanh(x @ layer.weight.get_value()))
    assert len(made) == 1
    weight = weakref.ref(layer.weight)
    del layer
    gc.collect()
    assert weight() is None


def test_state_still_moves_and_results_are_copies():
    norm, x = nn.BatchNorm(3), randn(5, 3, dtype="float32")
    before = [state.get_value() for state in norm.named_state().values()]
    norm(x).eval()
    assert (next(iter(norm.named_state().values())).get_value() != before[0]).all()
    w = kt.shared(np.ones(3))
    kt.ifelse(True, w, np.zeros(3)).eval()[:] = 7
    assert w.get_value().tolist() == [1, 1, 1]
