"""The inner graph of a loop, and `scan_module.scan_utils`."""

import numpy as np
import theano.tensor as T
from theano.scan_module import scan_utils
from theano.scan_module.scan_op import Scan

import theano


def test_a_loop_shows_its_inner_graph():
    xs = T.vector()
    totals, _ = theano.scan(lambda x, total: (total + x).copy("inner"), xs, T.zeros(()))
    op = totals.owner.inputs[-1].owner.op
    assert isinstance(op, Scan)
    assert (op.n_seqs, op.as_while, op.truncate_gradient) == (1, False, -1)
    assert [y.name for y in op.outputs] == ["inner"]
    assert theano.function(op.inputs, op.outputs)(2, 3) == [5]


def test_equal_computations_and_forced_replace():
    x, y = T.vectors("x", "y")
    assert scan_utils.equal_computations([T.exp(x) + 1], [T.exp(x) + 1])
    assert scan_utils.equal_computations([x - y], [y - x], [x, y], [y, x])
    for other in (T.exp(y) + 1, T.exp(x) + 2, T.log(x) + 1):
        assert not scan_utils.equal_computations([T.exp(x) + 1], [other])
    assert scan_utils.forced_replace(T.exp(x) * T.exp(x), T.exp(x), y).eval({y: [3]}) == 9


def test_map_variables_reaches_into_loops():
    def marked(y):
        y.tag.marked = True
        return y

    xs, scale = T.vector(), T.scalar()
    totals, _ = theano.scan(lambda x, total: total + marked(x * x), xs, marked(T.zeros(()) + 1))
    (mapped,) = scan_utils.map_variables(
        lambda y: y * scale if hasattr(y.tag, "marked") else y, [totals + 1]
    )
    np.testing.assert_array_equal(mapped.eval({xs: [1, 2], scale: 10}), [21, 61])


def test_the_small_tools():
    x = T.matrix("x")
    (fresh,), (double,) = scan_utils.reconstruct_graph([x], [2 * x], "_copy")
    assert (fresh.name, double.eval({fresh: [[2]]})) == ("x_copy", 4)
    assert scan_utils.safe_new(x, dtype="int32").type == T.imatrix().type
    assert scan_utils.expand_empty(x, 2).eval({x: [[1, 2]]}).shape == (3, 2)
    values = [None, np.inf, T.constant(np.nan), 3, x]
    assert list(map(scan_utils.isNaN_or_Inf_or_None, values)) == [True] * 3 + [False] * 2
