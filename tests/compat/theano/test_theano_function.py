"""theano.function, shared variables, and the tools that edit or inspect a graph."""

import io
from collections import OrderedDict
from functools import partial

import numpy as np
import pytest
import theano.tensor as T
from numpy.testing import assert_allclose

import door_support
import theano
from kroton.errors import ArgumentError

close = partial(door_support.close, tol=1e-9)


def test_result_follows_the_form_of_outputs():
    x = T.dscalar("x")
    single = theano.function([x], x + 1)(2)
    assert isinstance(single, np.ndarray)
    close(single, 3)
    for outputs in ([x + 1], (x + 1,)):
        assert theano.function([x], outputs)(2) == [3]
    assert theano.function([x], {"twice": 2 * x, "half": x / 2})(3) == {"twice": 6, "half": 1.5}
    assert theano.function([], [])() == []
    assert theano.function([], T.constant(4))() == 4


def test_keywords_and_defaults():
    x, y, z = T.dscalars("x", "y", "z")
    f = theano.function(
        [x, theano.In(y, value=2), theano.In(z, name="shift", value=0.5)], x * y + z
    )
    assert f(3) == 6.5
    assert f(3, 4) == 12.5
    assert f(shift=1, x=5) == 11
    assert f(3) == 6.5  # an explicit argument does not replace the default
    for args, kwargs in [((), {}), ((1, 2, 3, 4), {}), ((1,), {"x": 1}), ((1,), {"other": 1})]:
        with pytest.raises(TypeError):
            f(*args, **kwargs)


def test_input_with_its_own_state():
    step, total = T.dscalars("step", "total")
    f = theano.function([step, theano.In(total, value=10.0, update=total + step)], total)
    assert [float(f(1)), float(f(2))] == [10, 11]
    assert f["total"] == 13
    f["total"] = 0
    assert f(5) == 0


@pytest.mark.parametrize(
    "kind, value, default, downcast",
    [
        (T.fvector, np.array([0.5]), False, True),
        (T.fvector, [0.5], True, True),
        (T.fvector, [0.1], False, True),
        (T.dvector, np.array([1], "float32"), True, True),
        (T.dvector, np.array([1], "int64"), True, True),
        (T.ivector, [1, 2], True, True),
        (T.ivector, np.array([1], "int64"), False, True),
        (T.iscalar, 2.5, False, True),
        (T.dvector, [[1.0]], False, False),
        (T.dmatrix, np.ones(2), False, False),
        (T.drow, np.ones((2, 2)), False, False),
    ],
)
def test_which_arguments_are_accepted(kind, value, default, downcast):
    x = kind("x")
    for flag, accepted in [(None, default), (True, downcast)]:
        f = theano.function([x], x + x, allow_input_downcast=flag)
        if accepted:
            assert f(value).dtype == x.dtype
            close(f(value), 2 * np.asarray(value).astype(x.dtype))
        else:
            with pytest.raises(TypeError):
                f(value)


def test_strict_and_downcast_per_input():
    x, y = T.dvector("x"), T.ivector("y")
    f = theano.function([theano.In(x, strict=True), theano.In(y, allow_downcast=True)], x + y)
    close(f(np.ones(1), np.array([2.9])), [3])
    with pytest.raises(TypeError):
        f([1.0], [2])


def test_unused_missing_and_invalid_inputs():
    x, y = T.dscalars("x", "y")
    with pytest.raises(theano.compile.UnusedInputError):
        theano.function([x, y], x * 2)
    assert theano.function([x, y], x * 2, on_unused_input="ignore")(1, 5) == 2
    with pytest.warns(UserWarning):
        theano.function([x, y], x * 2, on_unused_input="warn")
    with pytest.raises(theano.gof.MissingInputError):
        theano.function([x], x + y)
    for inputs in ([theano.shared(1.0)], [T.constant(1.0)]):
        with pytest.raises(TypeError):
            theano.function(inputs, x)
    middle = x * y
    assert theano.function([middle], middle + 1)(4) == 5  # any variable can be an input


@pytest.mark.parametrize("container", [list, OrderedDict, dict, theano.OrderedUpdates])
def test_updates_are_simultaneous_and_follow_outputs(container):
    a, b = theano.shared(1, name="a"), theano.shared(2, name="b")
    f = theano.function([], a, updates=container([(a, b), (b, a + b)]))
    assert [int(f()) for _ in range(4)] == [1, 2, 3, 5]
    assert (a.get_value(), b.get_value()) == (8, 13)


def test_invalid_updates():
    w = theano.shared(np.zeros(2, "float32"))
    for updates in ([(w, w + T.constant(np.ones(2)))], [(w, w.sum())], [(w * 2, w)]):
        with pytest.raises(TypeError):
            theano.function([], [], updates=updates)
    with pytest.raises(ValueError):
        theano.function([], [], updates=[(w, w + 1), (w, w + 2)])


def test_default_update():
    count = theano.shared(0)
    count.default_update = count + 1
    for options, want in [
        ({}, 1),
        ({"no_default_updates": True}, 1),
        ({"no_default_updates": [count]}, 1),
        ({"updates": [(count, count + 10)]}, 11),
    ]:
        theano.function([], count * 2, **options)()
        assert count.get_value() == want
    theano.function([], T.constant(1))()
    assert count.get_value() == 11


def test_givens():
    data = theano.shared(np.arange(12.0).reshape(6, 2))
    total, x, i = theano.shared(np.zeros(2)), T.dmatrix("x"), T.lscalar("i")
    f = theano.function(
        [i], x.sum(), givens={x: data[2 * i : 2 * i + 2]}, updates=[(total, total + x[0])]
    )
    assert [float(f(0)), float(f(2))] == [6, 38]
    close(total.get_value(), [8, 10])
    stand_in, hidden = T.dvector(), T.exp(x)
    close(theano.function([stand_in], total * 2, givens=[(total, stand_in)])([1, 2]), [2, 4])
    close(theano.function([], hidden + 1, givens={hidden: np.eye(2)})(), np.eye(2) + 1)


@pytest.mark.parametrize(
    "value, dtype, ndim",
    [
        (1, "int64", 0),
        (0.5, "float64", 0),
        (np.float32(1), "float32", 0),
        (np.ones((2, 1), "uint8"), "uint8", 2),
        (np.array([True]), "bool", 1),
    ],
)
def test_shared_type_comes_from_the_value(value, dtype, ndim):
    s = theano.shared(value, name="s")
    assert (s.name, s.dtype, s.broadcastable) == ("s", dtype, (False,) * ndim)
    assert isinstance(s, theano.compile.SharedVariable)
    assert isinstance(s.get_value(), np.ndarray)
    close(s.eval(), value)


def test_set_value_may_change_shape_but_not_type():
    w = theano.shared(np.ones((2, 2), "float32"))
    f = theano.function([], [w.sum(0), w.shape], updates={w: T.concatenate([w, w])})
    close(f()[0], [2, 2])
    close(f()[1], [4, 2])
    w.set_value([[1, 2, 3]])
    close(f()[0], [1, 2, 3])
    assert (w.get_value().shape, w.get_value().dtype) == ((2, 3), "float32")
    for bad in (np.ones((2, 2)), np.ones(2, "float32")):
        with pytest.raises(TypeError):
            w.set_value(bad)


def test_nothing_is_aliased_by_default():
    source = np.ones(3)
    w, x = theano.shared(source), T.dvector()
    source[:] = 5
    w.get_value()[:] = 6
    f = theano.function([x], [x, w, T.exp(x), T.exp(x)])
    first = f(source)
    for result in first[:3]:
        result[:] = -1
    f(np.zeros(3))
    close(first[3], np.exp([5, 5, 5]))
    close(source, [5, 5, 5])
    close(w.get_value(), [1, 1, 1])


def test_borrowing():
    source = np.ones(3)
    w, x = theano.shared(source, borrow=True), T.dvector()
    f = theano.function([theano.In(x, borrow=True)], theano.Out(x * w, borrow=True))
    close(f(np.full(3, 2.0)), [2, 2, 2])
    value = w.get_value(borrow=True)
    value *= 3
    w.set_value(value, borrow=True)
    close(f(np.full(3, 2.0)), [6, 6, 6])
    close(w.get_value(borrow=True, return_internal_type=True), [3, 3, 3])


def test_clone_and_eval():
    x, y = T.dvectors("x", "y")
    w = theano.shared(2.0)
    hidden = x * w
    out = hidden.sum() + x[0]
    assert out.eval({x: [1, 2]}) == 7
    assert theano.clone(out, replace={x: y + 1}).eval({y: [1, 2]}) == 12
    assert theano.clone(out, replace={x: x * 2}).eval({x: [1, 2]}) == 14
    first, second = theano.clone([out, hidden], replace=[(hidden, y)])
    assert first.eval({x: [1, 2], y: [10, 20]}) == 31
    close(second.eval({y: [3]}), [3])
    copied = theano.clone(out)
    w.set_value(0.0)
    assert copied is not out
    assert copied.eval({x: [1, 2]}) == out.eval({x: [1, 2]}) == 1


def test_copy_of_a_function_with_other_state():
    x, a, b = T.dscalar(), theano.shared(0.0), theano.shared(100.0)
    f = theano.function([x], [a + x], updates={a: a + x})
    assert f.copy(swap={a: b})(1) == [101]
    assert (a.get_value(), b.get_value()) == (0, 101)
    assert f(2) == [2]


def test_test_values():
    with theano.change_flags(compute_test_value="raise"):
        x = T.dmatrix("x")
        x.tag.test_value = np.ones((2, 3))
        y = T.dot(x, theano.shared(np.ones((3, 4)))) + 1
        close(y.tag.test_value, np.full((2, 4), 4))
        close(theano.gof.op.get_test_value(T.grad(y.sum(), x)), np.full((2, 3), 4))
        with pytest.raises(ValueError):
            T.dot(x, x)
        with pytest.raises(ValueError):
            x + T.dmatrix("unset")
    assert not hasattr((x * 2).tag, "test_value")


@pytest.mark.parametrize(
    "mode",
    [
        lambda: "FAST_RUN",
        lambda: "FAST_COMPILE",
        lambda: theano.Mode(linker="py", optimizer=None),
        lambda: theano.compile.get_default_mode().excluding("fusion").including("stabilize"),
    ],
)
def test_modes_agree_and_survive_a_failed_call(mode):
    x, calls = T.dmatrix("x"), theano.shared(0)
    f = theano.function(
        [x], T.tanh(x.dot(x)).sum(), updates={calls: calls + 1}, mode=mode(), name="square"
    )
    with pytest.raises(ValueError):
        f(np.ones((2, 3)))
    close(f(np.eye(2)), 2 * np.tanh(1))
    assert calls.get_value() == 1


def test_inspecting_a_compiled_graph(capsys):
    x = T.dvector("velocity")
    f = theano.function([x], T.exp(x).sum())
    nodes = f.maker.fgraph.toposort()
    assert set(nodes) == set(f.maker.fgraph.apply_nodes)
    assert all(isinstance(node.op, theano.Op) for node in nodes)
    assert f.maker.fgraph.outputs[0].owner is nodes[-1]
    theano.printing.debugprint(f)
    assert "velocity" in capsys.readouterr().out
    sink = io.StringIO()
    theano.printing.debugprint(x + 1, file=sink)
    assert "velocity" in sink.getvalue()
    assert "velocity" in theano.printing.debugprint(x + 1, file="str")
    assert "velocity" in theano.pp(x * 2)


def test_print_and_assert_run_at_call_time(capsys):
    x = T.dscalar()
    checked = T.opt.Assert("needs a positive value")(x, x > 0)
    f = theano.function([x], theano.printing.Print("seen")(checked) * 2)
    assert f(1.25) == 2.5
    assert "1.25" in capsys.readouterr().out
    with pytest.raises(AssertionError, match="needs a positive value"):
        f(-1)


UNIT = np.random.RandomState(0).rand(3, 4)
x = T.dmatrix("x")


def test_output_subset_selects_results_and_still_updates():
    calls = theano.shared(0)
    f = theano.function([x], [x + 1, x * 2, x.sum()], updates={calls: calls + 1})
    f(UNIT)
    total, more = f(UNIT, output_subset=[2, 0])
    assert_allclose(total, UNIT.sum())
    assert_allclose(more, UNIT + 1)
    with pytest.raises(ArgumentError, match="output_subset"):
        f(UNIT, output_subset=[3])
    assert calls.get_value() == 2
    assert list(theano.function([x], {"a": x, "b": -x})(UNIT, output_subset=["b"])) == ["b"]
    assert_allclose(theano.function([x], -x)(UNIT, output_subset=[0]), [-UNIT])
