"""The executor binds calls by itself, and must agree with `Signature.bind` on every one."""

import sys
from collections import OrderedDict, namedtuple

import numpy as np
import pytest

import kroton as kt
from kroton.errors import ArgumentError
from support import assert_same, python_entered

Pair = namedtuple("Pair", "first second")
A, B = np.arange(3, dtype="float32"), np.ones(3, "float32")
NUMBERS = [
    0,
    1,
    True,
    -1,
    200,
    2**24 + 1,
    2**31,
    2**63,
    0.5,
    0.1,
    3.0,
    -0.0,
    1e39,
    np.nan,
    np.inf,
    1j,
]
SCALARS = [np.int64(7), np.int64(2**40 + 1), np.uint64(2**63), np.bool_(1), np.float16(0.1)]
SCALARS += [np.float32(0.1), np.float64(0.1), np.float64(0.5), np.str_("1"), np.timedelta64(1)]
ARRAYS = [np.array(3, dtype) for dtype in ("int8", "longlong", "float32", ">f8", "object")]
DTYPES = ["bool", "uint8", "int16", "int32", "int64", "uint64", "float16", "float32", "float64"]


def outcome(f, *args, **kwargs):
    try:
        result = f(*args, **kwargs)
    except ArgumentError as error:
        return str(error)
    return result.dtype, result.shape, result.tobytes()


def both(inputs, output):
    return [kt.function(inputs, output, backend=name) for name in ("cpu", "reference")]


@pytest.mark.parametrize(
    "options", [{}, {"strict": True}, {"allow_downcast": False}, {"allow_downcast": True}], ids=str
)
@pytest.mark.parametrize("dtype", DTYPES)
def test_values_are_converted_as_python_would(dtype, options):
    x, rows = kt.scalar(dtype=dtype), kt.placeholder(shape=(None, 2), dtype=dtype)
    native, reference = both([kt.In(x, **options)], x)
    for value in [*NUMBERS, *SCALARS, *ARRAYS, [1], None]:
        assert outcome(native, value) == outcome(reference, value), repr(value)
    native, reference = both([kt.In(rows, **options)], rows)
    odd = [[], [[]], [[1, 0], [1]], [[1, 0], 1], [[1, 0, 1]], [[1, [0]]], [np.ones(2, dtype)], 1]
    for value in [*([(1, 0), [True, number]] for number in NUMBERS), *odd]:
        assert outcome(native, value) == outcome(reference, value), repr(value)


def test_wrong_calls_get_pythons_words():
    x, y, z, twin = kt.vector("x"), kt.vector("y"), kt.vector("z"), kt.vector("x")
    native, reference = both([x, {"a": [y, z]}, kt.In(twin, value=B)], x + y + z + twin)
    nested = {"a": (A, B)}
    calls = [((A,), {}), ((A, nested, B, B), {}), ((A, nested), {"x": B}), ((A, nested), {"w": B})]
    trees = [{}, {"b": (A, B)}, {**nested, "b": A}, {"a": [A]}, {"a": {0: A, 1: B}}, [(A, B)], A]
    for args, kwargs in [*calls, *(((A, tree), {}) for tree in trees)]:
        native(A, nested)
        found = outcome(native, *args, **kwargs)
        assert isinstance(found, str) and found == outcome(reference, *args, **kwargs)


def test_keywords_defaults_trees_and_numbers_run_no_python():
    x, y, z, rate = kt.vector("x"), kt.vector("y"), kt.vector("z"), kt.scalar("rate")
    count = kt.scalar("count", dtype="int32")
    inputs = [
        {"p": [x], "q": Pair(y, z)},
        kt.In(rate, value=2),
        kt.In(count, value=0, update=count + 1),
    ]
    f = kt.function(inputs, OrderedDict(sum=[x + y + z], rest={"pair": (x * rate, count)}))
    tree = {"q": [B, [0.5, 1, 2]], "p": (A,)}
    f(tree)
    for kwargs, (scale, counted) in [({}, (2, 1)), ({"count": np.int64(7), "rate": 0.1}, (0.1, 7))]:
        found, entered = python_entered(f, tree, **kwargs)
        assert not entered and type(found) is OrderedDict
        assert_same(found["sum"], [np.float32([1.5, 3, 5])])
        assert found["rest"]["pair"][1] == counted and type(found["rest"]["pair"]) is tuple
        assert_same(found["rest"]["pair"][0], A * np.float32(scale))


def test_results_may_be_a_named_tuple():
    x = kt.vector("x")
    found = kt.function([x], Pair(x + 1, [x]))(A)
    assert_same([found.first, *found.second], [A + 1, A])


def test_a_rare_value_is_converted_once():
    class Counted:
        uses = 0

        def __array__(self, dtype=None, copy=None):
            self.uses += 1
            return A

    x, value = kt.vector("x"), Counted()
    assert_same(kt.function([x], x + 1)(value), A + 1)
    assert value.uses == 1


def test_no_reference_is_lost_or_kept():
    x, y = kt.vector("x"), kt.vector("y")
    f, tree = kt.function([{"x": x}, kt.In(y, value=B)], {"sum": (x + y,)}), {"x": A}
    f(tree)
    before = [sys.getrefcount(item) for item in (A, B, tree, f["y"])]
    for _ in range(20):
        f(tree), f(tree, y=B), outcome(f, tree, z=B), outcome(f, tree, "B")
    assert [sys.getrefcount(item) for item in (A, B, tree, f["y"])] == before
    result = f(tree)["sum"][0]
    assert sys.getrefcount(result) == 2
