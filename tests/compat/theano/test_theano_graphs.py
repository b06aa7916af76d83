"""Walking, comparing, copying and rebuilding graphs."""

import numpy as np
import pytest
import theano.tensor as T
from numpy.testing import assert_allclose

import kroton as kt
import theano
from support import randn
from theano import compile, gof


def test_a_graph_can_be_undone_by_reading_it():
    x, y = T.matrices("xy")
    joined = T.concatenate([x, y], axis=1).owner
    assert str(joined.op) == "Join" and joined.inputs[1:] == [x, y]
    assert str(x.reshape((1, -1, 3)).owner.op) == "Reshape{3}"
    assert "Subtensor" in str(x[:, 1:].owner.op)
    first, last = (np.abs(randn(3, 3, seed=seed)) + 0.1 for seed in range(2))
    kt.check_grad(
        lambda a, b: T.join(1, a, b * b, last).reshape((-1, 3)) ** 2, [first, last], order=2
    )


def test_walks_over_a_graph():
    x, y, z = T.dvectors("xyz")
    inner = y * x
    out = inner + z
    assert gof.graph.inputs([out]) == [y, x, z]
    assert gof.graph.ancestors([out], blockers=[inner]) == [out, inner, z]
    assert gof.graph.io_toposort([x, y, z], [out]) == [inner.owner, out.owner]
    assert gof.graph.stack_search([out], lambda v: v.get_parents())[:3] == [out, out.owner, inner]
    assert (out.owner.nin, out.owner.nout, out.owner.out) == (2, 1, out)
    assert gof.graph.is_same_graph(x + 1, x + 1)
    assert not gof.graph.is_same_graph(x + 1, x + 2)
    assert not gof.graph.is_same_graph(x + 1, y + 1)
    assert gof.graph.is_same_graph(x + 1, y + 1, givens={y: x})
    assert theano.printing.var_descriptor(out) == "((y * x) + z)"
    assert theano.printing.min_informative_str(x) == "x"


def test_clone_without_sharing_inputs():
    x, w = T.dscalar("x"), theano.shared(2.0)
    x2, w2 = gof.graph.inputs([copied := theano.clone(x * w, share_inputs=False)])
    assert not {x, w} & {x2, w2}
    w.set_value(5.0)
    assert copied.eval({x2: 3}) == 15


def test_ordered_updates_refuse_a_second_value():
    a, b = theano.shared(1), theano.shared(2)
    updates = theano.OrderedUpdates([(a, b)]) + {b: a}
    assert list(updates.items()) == [(a, b), (b, a)]
    with pytest.raises(KeyError):
        updates.update({a: a + 1})
    with pytest.raises(TypeError):
        updates[a + 1] = b


UNIT = np.random.RandomState(0).rand(3, 4)
x = T.dmatrix("x")


def test_the_shape_operations_of_compile():
    assert compile.Shape()(x).eval({x: UNIT}).tolist() == [3, 4]
    assert compile.ops.Rebroadcast((0, True))(x).broadcastable == (True, False)
    assert_allclose(compile.SpecifyShape()(x, (3, 4)).eval({x: UNIT}), UNIT)


def test_rebuild_collect_shared():
    a, b, c = (theano.shared(float(n)) for n in (1, 2, 3))
    a.default_update = a + c
    other = T.dmatrix()
    inputs, (y,), (_, updates, pairs, shared) = compile.rebuild_collect_shared(
        [x * a + b], [other], replace={x: other.T}, updates={b: b * 2}
    )
    assert_allclose(theano.function(inputs, y, no_default_updates=True)(UNIT), UNIT.T + 2)
    assert shared == [a, b, c] and list(updates.items()) == pairs
    assert [(z, new.eval()) for z, new in pairs] == [(b, 4), (a, 4)]
    assert compile.rebuild_collect_shared(a + 1, no_default_updates=True)[2][3] == [a]
