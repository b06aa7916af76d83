"""Other libraries' arrays and masked arrays, as arguments, operands and shared values."""

import tracemalloc

import numpy as np
import pytest

import kroton as kt
from kroton.errors import ArgumentError, KrotonError
from support import assert_same, randn


class ByArray:
    def __init__(self, values):
        self.values = values

    def __array__(self, dtype=None, copy=None):
        return self.values


class ByDLPack:
    def __init__(self, values):
        self.values = values

    def __dlpack__(self, **options):
        return self.values.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.values.__dlpack_device__()


foreign = pytest.mark.parametrize("wrap", [ByArray, ByDLPack])


@foreign
@pytest.mark.parametrize("writeable", [True, False])
def test_an_argument_is_not_copied(wrap, writeable):
    x, values = kt.matrix("x"), np.ones((1000, 1000), "float32")
    values.flags.writeable = writeable
    total = kt.function([x], x.sum())
    total(values)
    tracemalloc.start()
    try:
        assert total(wrap(values)) == values.size
        assert tracemalloc.get_traced_memory()[1] < values.nbytes / 10
    finally:
        tracemalloc.stop()


@foreign
def test_other_layouts_and_dtypes(wrap, backend):
    x, values = kt.matrix("x", dtype="float64"), randn(4, 6)
    twice = kt.function([x], 2 * x)
    for view in (values.T, values[::2, 1::3], values.astype("float32"), values[:0]):
        assert_same(twice(wrap(view)), 2 * view.astype("float64"))
    y = kt.matrix("y")
    with pytest.raises(ArgumentError, match="could lose digits"):
        y.eval({y: wrap(values)})


@foreign
def test_constants_and_shared_variables(wrap, backend):
    values = randn(2, 3)
    state, fixed = kt.shared(wrap(values)), kt.constant(wrap(values))
    assert_same((state + fixed + wrap(values)).eval(), 3 * values)
    state.set_value(wrap(values.T))
    assert_same(state.get_value(), values.T)
    assert not np.shares_memory(state.get_value(borrow=True), values)
    assert np.shares_memory(kt.shared(wrap(values), borrow=True).get_value(borrow=True), values)


@foreign
def test_an_update_leaves_a_borrowed_read_only_array_alone(wrap, backend):
    values = np.ones(5)
    values.flags.writeable = False
    state = kt.shared(wrap(values), borrow=True)
    kt.function([], updates={state: state + 1})()
    assert (values.sum(), state.get_value().sum()) == (5, 10)


def test_an_array_that_cannot_be_exported_is_named():
    x = kt.vector("x")
    with pytest.raises(ArgumentError, match=r"argument 0.*byte order"):
        x.eval({x: ByDLPack(np.ones(2, ">f4"))})


def test_a_pytorch_tensor():
    torch = pytest.importorskip("torch")
    x, tensor = kt.vector("x"), torch.arange(3.0)
    assert_same((x + tensor).eval({x: tensor}), np.float32([0, 2, 4]))
    with pytest.raises(ArgumentError, match="detach"):
        x.eval({x: tensor.requires_grad_()})


MASKED = np.ma.masked_equal(np.float32([[1, -9999, 3]]), -9999)
MASKED_FORMS = {
    "array": MASKED,
    "rows": list(MASKED),
    "elements": [list(MASKED[0])],
    "among_plain_rows": ([0, 0, 0], np.zeros(3, "float32"), MASKED[0]),
    "by_protocol": ByArray(MASKED),
    "rows_by_protocol": [ByArray(MASKED[0])],
}


def called_twice(value):
    """The second call takes the executor's own path."""
    x = kt.matrix("x")
    f = kt.function([x], x.min())
    f(MASKED.data)
    f.trust_input = True
    return f(value)


X, STATE = kt.matrix("x"), kt.shared(MASKED.data)
ROUTES = {
    "operand": kt.min,
    "operator": lambda value: X + value,
    "comparison": X.__eq__,
    "constant": kt.constant,
    "cast": lambda value: kt.asarray(value, "float64"),
    "beside_a_variable": lambda value: kt.asarray([X, value]),
    "shared": kt.shared,
    "parameter": kt.nn.Parameter,
    "set_value": STATE.set_value,
    "eval": lambda value: X.min().eval({X: value}),
    "call": called_twice,
    "default": lambda value: kt.function([kt.In(X, value=value)], X),
    "given": lambda value: kt.function([], X, givens={X: value}),
    "update": lambda value: kt.function([], updates={STATE: value}),
    "written": lambda value: kt.set_subtensor(X[:1], value),
}


@pytest.mark.parametrize("form", MASKED_FORMS)
@pytest.mark.parametrize("route", ROUTES)
def test_a_masked_array_never_loses_its_mask(route, form):
    with pytest.raises(KrotonError, match=r"mask would be lost; use its \.filled"):
        ROUTES[route](MASKED_FORMS[form])


@pytest.mark.parametrize(
    "build",
    [
        lambda: MASKED * X,
        lambda: X + np.ma.masked,
        lambda: X[np.ma.masked_equal([0, 1], 1)],
        lambda: X[:, MASKED[0] > 0],
        lambda: X.sum(axis=np.ma.masked_equal(1, 1)),
        lambda: kt.from_dlpack(MASKED),
        lambda: kt.scan(lambda total, row: (total + row.sum(), None), 0, MASKED),
    ],
)
def test_masked_indices_and_other_operands(build):
    with pytest.raises(ArgumentError, match="mask would be lost"):
        build()


def test_a_masked_array_that_hides_nothing_is_an_array():
    whole = np.ma.masked_less(np.float32([[1, 2]]), 0)
    assert_same((X + whole).eval({X: whole}), np.float32([[2, 4]]))
