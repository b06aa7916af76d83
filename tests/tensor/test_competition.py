import numpy as np
import pytest

import kroton as kt
from kroton.random.pooling import stochastic_pool
from kroton.tensor import competition
from op_tables.competition_table import CASES
from support import assert_same, evaluate


@pytest.mark.parametrize("case", CASES, ids=str)
def test_values(case, backend):
    case.check_values([(1, 2), (3, 10)])


@pytest.mark.parametrize("case", CASES, ids=str)
def test_derivatives(case):
    with kt.config.change(backend="reference"):
        case.check_derivatives((2, 4))


def test_probabilistic_pooling_is_stable_and_needs_whole_windows():
    def build(x):
        return list(competition.probabilistic_max_pool(x, (2,)))

    got = evaluate(build, [np.array([1e4, 0, -1e4, -1e4])])
    assert_same(got, [np.array([1.0, 0]), np.array([1.0, 0, 0, 0])])
    with pytest.raises(kt.errors.ShapeError):
        evaluate(build, [np.zeros(5)])


def test_stochastic_pool_draws_alike_on_both_back_ends():
    def build(x):
        return stochastic_pool(x, (4,), rng=kt.RandomStream(0))

    x = np.tile([1.0, -2, 3, 0], 2000)
    drawn = evaluate(build, [x], "cpu")
    assert_same(drawn, evaluate(build, [x], "reference"))
    assert set(drawn) == {1, 3} and abs(np.mean(drawn == 3) - 0.75) < 0.03


def test_an_overflowed_response_norm_is_not_zero(backend):
    x = kt.matrix()
    found = kt.local_response_norm(x, 3, 1, 0.5, 0).eval({x: [[3e19, 4e19, 0, 0, 3, 4]]})
    np.testing.assert_allclose(found[0], [np.nan, np.nan, np.nan, 0, 0.6, 0.8], 1e-6)
