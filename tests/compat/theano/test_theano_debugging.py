"""Test values, the NaN guard, DebugMode, and the helpers of Theano's own tests."""

from functools import partial

import numpy as np
import pytest
import theano.tensor as T
from numpy.testing import assert_allclose
from theano.compile.nanguardmode import NanGuardMode
from theano.tests import unittest_tools

import door_support
import theano
from theano import compile, gof

A = np.random.RandomState(0).randn(4, 6)
close = partial(door_support.close, tol=1e-9)


def test_debug_values():
    x = T.dvector()
    assert gof.op.get_debug_values(x) == []
    with theano.change_flags(compute_test_value="raise"):
        with pytest.raises(AttributeError):
            gof.op.get_debug_values(x)
        x.tag.test_value = A[0]
        close(gof.op.get_debug_values(x, x * 2), [(A[0], 2 * A[0])])
        with pytest.raises(AssertionError, match="wrong"):
            gof.op.debug_assert(False, "wrong")
    with theano.change_flags(compute_test_value="warn"), pytest.warns(UserWarning, match="odd"):
        gof.op.debug_error_message("odd")


def test_unittest_tools():
    assert unittest_tools.fetch_seed() == 666
    assert unittest_tools.seed_rng(3) == 3
    unittest_tools.assert_allclose(np.random.RandomState(3).rand(2), np.random.rand(2))
    with pytest.raises(AssertionError):
        unittest_tools.assert_allclose(A, A + 1e-3)


UNIT = np.random.RandomState(0).rand(3, 4)
x = T.dmatrix("x")


def test_the_nan_guard_can_warn_and_go_on():
    with theano.change_flags({"NanGuardMode.action": "warn"}):
        f = theano.function([x], T.log(x), mode=NanGuardMode())
    assert_allclose(f(UNIT), np.log(UNIT))
    with pytest.warns(UserWarning, match="log made a NaN"):
        assert np.isnan(f(-UNIT)).all()


def test_a_make_thunk_may_be_listed_as_usual_for_debug_mode():
    class Twice(theano.Op):
        itypes = otypes = (T.dmatrix,)

        def make_thunk(self, node, storage_map, compute_map, no_recycling):
            def thunk():
                storage_map[node.outputs[0]][0] = 2 * storage_map[node.inputs[0]][0]

            return thunk

    usual = compile.debugmode.default_make_thunk
    usual.append(theano.compat.get_unbound_function(Twice.make_thunk))
    try:
        assert_allclose(theano.function([x], Twice()(x), mode="DebugMode")(UNIT), 2 * UNIT)
    finally:
        usual.pop()
