"""`==` and `!=` compare elements, and test identity in a Python condition."""

import copy
import enum
import operator
import pickle
import weakref

import numpy as np
import pytest

import kroton as kt
from kroton.errors import GraphTypeError, ShapeError
from support import assert_same, evaluate

both_operators = pytest.mark.parametrize("compare", [operator.eq, operator.ne])


class Token(enum.IntEnum):
    PAD = 0


NUMERIC = [0, 1.5, True, 1j, 2**40, Token.PAD, np.int8(0), np.float32(1), np.array(1)]
NUMERIC += [np.arange(3), [0, 2, 2], (0, 2, 2), range(3)]


def test_not_equal_makes_a_mask():
    ids, losses = kt.vector("ids", dtype="int64"), kt.vector("losses")
    masked = (losses * (ids != 0)).eval({ids: [5, 0, 0], losses: [1, 10, 100]})
    assert masked.tolist() == [1, 0, 0]


def test_equality_is_elementwise_and_variables_are_still_keys():
    x, y = kt.vector("x"), kt.vector("y")
    assert kt.mean(x == y).eval({x: [1, 2], y: [1, 3]}) == 0.5
    assert x in [y, x] and x not in [y] and {x: 1, y: 2}[y] == 2


@both_operators
@pytest.mark.parametrize("other", NUMERIC, ids=repr)
def test_numbers_and_arrays_on_either_side(compare, other):
    a = np.int32([0, 1, 2])
    found = evaluate(lambda x: [compare(x, other), compare(other, x)], [a], "reference")
    assert_same(found, [compare(a, other)] * 2)
    x = kt.vector("x")
    for result in (compare(x, other), compare(other, x)):
        with pytest.raises(GraphTypeError, match="neither true nor false"):
            bool(result)


@both_operators
def test_nan_differs_from_itself(compare, backend):
    a = np.array([np.nan, 1, np.inf])
    assert_same(evaluate(lambda x: compare(x, x), [a]), compare(a, a))


def test_a_test_of_a_symbolic_shape_raises():
    x = kt.matrix("x")
    for test in (x.shape[0] == 3, x.shape == (3, 4), x.shape != (), x.shape == (x.size, 1)):
        with pytest.raises(GraphTypeError, match="static_shape"):
            bool(test)


def test_conditions_test_identity_whatever_the_operands():
    pair, triple = kt.vector(shape=(2,)), kt.vector(shape=(3,), dtype="complex64")
    variables = [pair, triple, pair == triple, pair != 0, kt.constant(0), kt.constant(0)]
    variables += [kt.shared(0.0), kt.shared({}), kt.sparse.matrix(), kt.nn.Parameter([1.0])]
    others = [None, "x", b"x", np.str_("x"), ..., {}, object(), np.float32, (pair, pair), [None]]
    for position, x in enumerate(variables):
        assert [*others, *variables].index(x) == len(others) + position
        for y in [*others, *variables]:
            assert bool(x == y) is bool(y == x) is (x is y)
            assert bool(x != y) is bool(y != x) is (x is not y)
    assert len(set(variables)) == len(weakref.WeakSet(variables + variables)) == len(variables)


def test_the_truth_stays_once_the_result_is_used():
    x, y = kt.vector("x"), kt.vector("y")
    same, different = x == y, x != y
    assert (same | different).ndim == 1
    assert different and not same


def test_shapes_are_checked_at_the_first_use_and_blame_the_comparison():
    pair, triple = kt.vector(shape=(2,)), kt.vector(shape=(3,))
    misfits = [pair == triple, pair != np.zeros(3)]
    for misfit in misfits * 2:
        with pytest.raises(ShapeError, match="misfits = "):
            misfit.sum()


def test_the_other_operand_is_copied_at_once():
    x, y, array = kt.vector("x"), kt.scalar("y"), np.float32([1, 2])
    items = [y, y]
    hits = [x == array, x == items]
    array[:], items[0] = 0, -y
    assert_same(kt.function([x, y], hits)([1, 2], 1), [[True, True], [True, False]])


def test_the_result_serves_wherever_a_variable_does(backend):
    def build(x, y):
        return [
            x[x == y],
            (x == y)[::-1],
            (x != y).astype("int8").sum(),
            ~(x == y) & (y != 0),
            (x == y) == (x == 2),
            kt.set_subtensor(x[x == 2], -1),
            kt.stack([x == y, x != y]),
            kt.ifelse(x.shape[0] == 3, x, -x),
            kt.grad(kt.where(x == y, x, 0).sum(), x),
            kt.vmap(operator.eq)(x, y),
            kt.clone(x == y, {y: x}),
            *kt.scan(lambda seen, row: (seen != row, row == seen), x[0] == 1, x == y),
            kt.while_loop(lambda i: x[i] != 3, lambda i: i + 1, 0),
        ]

    expected = [[1, 3], [1, 0, 1], 1, [0, 0, 0], [0, 0, 0], [1, -1, 3], [[1, 0, 1], [0, 1, 0]]]
    expected += [[1, 2, 3], [1, 0, 1], [1, 0, 1], [1, 1, 1], 1, [1, 1, 0], 2]
    found = evaluate(build, [np.float32([1, 2, 3]), np.float32([1, 0, 3])])
    assert [result.tolist() for result in found] == expected


def test_as_an_update_a_given_and_an_input():
    x, flag, seen = kt.scalar("x"), kt.scalar("flag", dtype="bool"), kt.shared(False)
    f = kt.function([x], flag, updates={seen: x == 1}, givens={flag: x != 2})
    assert f(1) and seen.get_value() and not f(2) and not seen.get_value()
    hit = x == 3
    hit.name = "hit"
    assert kt.function([hit], ~hit)(hit=False)


@pytest.mark.parametrize("used", [False, True])
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_and_pickles(duplicate, used):
    x, y = kt.vector("x"), kt.vector("y")
    graph = [x == y, x != np.float32([1, 0]), x, y]
    if used:
        kt.stack(graph[:2])
    same, different, x, y = duplicate(graph)
    assert not same
    found = kt.function([x, y], [same, different], backend="reference")([1, 2], [1, 3])
    assert_same(found, [[True, False], [False, True]])


def test_a_long_chain_does_not_recurse():
    x = y = kt.scalar("x", dtype="bool")
    for _ in range(2001):
        y = y != x
    y, x = pickle.loads(pickle.dumps((y, x)))
    assert not kt.function([x], y, backend="reference")(True)


def test_settings_are_those_of_the_place_that_compares():
    x = kt.vector("x")
    x.tag.test_value = np.float32([0, 1])
    with kt.config.change(test_values="raise"):
        zero = x == 0
    assert zero.tag.test_value.tolist() == [True, False]
