import numpy as np
import pytest

import kroton as kt
from kroton.errors import ArgumentError, BoundsError, ShapeError
from kroton.extend.eager import in_place

pytestmark = pytest.mark.usefixtures("backend")


def numbers(*shape):
    return np.arange(np.prod(shape), dtype="float32").reshape(shape)


def test_writes_are_simultaneous_and_outputs_see_the_old_contents():
    a, b = kt.matrix("a"), kt.matrix("b")
    swap = in_place([a, b], [a.sum()], {a: b, b: a @ a})
    for size in (3, 40, 0):
        first, second = numbers(size, size) % 3, -numbers(size, size)
        old = first.copy(), second.copy()
        assert swap(first, second) == [old[0].sum()]
        np.testing.assert_array_equal(first, old[1])
        np.testing.assert_array_equal(second, old[0] @ old[0])


@pytest.mark.parametrize(
    ("read", "written"),
    [np.s_[:30, 30:], np.s_[:30, 1:31], np.s_[1:31, :30], np.s_[:30, :30], np.s_[::2, 1::2]],
)
def test_views_of_one_array(read, written):
    x, out = kt.vector("x"), kt.vector("out")
    store = in_place([x, out], writes={out: x[::-1] * 2})
    store(numbers(2), numbers(2))
    whole, expected = numbers(60), numbers(60)
    expected[written] = expected[read][::-1] * 2
    store(whole[read], whole[written])
    np.testing.assert_array_equal(whole, expected)


def test_contents_are_cast_and_broadcast():
    x, out = kt.scalar("x"), kt.matrix("out", dtype="int32")
    held = np.zeros((2, 3), "int32")
    in_place([x, out], writes={out: x > 0})(2.0, held)
    assert held.tolist() == [[1, 1, 1], [1, 1, 1]]


def test_a_call_that_fails_writes_nothing():
    a, b, i = kt.vector("a"), kt.vector("b"), kt.vector("i", dtype="int64")
    update = in_place([a, b, i], writes={a: a + 1, b: b[i]})
    update(numbers(2), numbers(2), [1, 0])
    first, second, frozen = numbers(2), numbers(2), numbers(2)
    frozen.flags.writeable = False
    for error, arguments in [
        (BoundsError, (first, second, np.array([0, 2]))),
        (ShapeError, (first, second, np.array([0]))),
        (ArgumentError, (first, frozen, np.array([0, 1]))),
        (ArgumentError, (first, first, np.array([0, 1]))),
        (ArgumentError, (first, second.astype("int8"), np.array([0, 1]))),
    ]:
        with pytest.raises(error):
            update(*arguments)
        assert first.tolist() == second.tolist() == [0, 1]
