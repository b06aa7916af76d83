"""Code that subclasses the library's operations, calls their methods, or reads the graph."""

import pickle

import numpy as np
import pytest
import scipy.linalg
import theano.tensor as T
from theano.gradient import DisconnectedType
from theano.tensor import extra_ops, nlinalg, nnet, slinalg
from theano.tensor.signal import pool

import theano
from kroton.errors import OpProtocolError, UnsupportedError
from theano import gof

A = np.random.RandomState(0).rand(4, 4) + 3 * np.eye(4)
x, v = T.dmatrix("x"), T.dmatrix("v")


def close(y, want, **more):
    got = theano.function([x, v], y, on_unused_input="ignore", **more)(A, A.T)
    np.testing.assert_allclose(got, want, rtol=1e-7, atol=1e-12)


class GradClip(theano.compile.ViewOp):
    def __init__(self, bound):
        self.bound = bound

    def grad(self, inputs, output_grads):
        return [T.clip(g, -self.bound, self.bound) for g in output_grads]

    def R_op(self, inputs, eval_points):
        return [self.bound * eval_points[0]]


def test_a_view_takes_its_derivatives_from_a_subclass():
    y = GradClip(1)(x) ** 2 + GradClip(2)(x) ** 2
    given, y_again = pickle.loads(pickle.dumps((x, y)))
    close(y, 2 * A**2)
    want = (2 * A).clip(-1, 1) + (2 * A).clip(-2, 2)
    close(T.grad(y.sum(), x), want)
    np.testing.assert_allclose(T.grad(y_again.sum(), given).eval({given: A}), want)
    close(T.Rop(y, x, v), 6 * A * A.T)
    rows, _ = theano.scan(lambda row: GradClip(1)(row) ** 2, x)
    close(T.grad(rows.sum(), x), (2 * A).clip(-1, 1))
    assert len(theano.function([x], GradClip(1)(x) + 1).maker.fgraph.toposort()) == 1


@pytest.mark.parametrize(
    ("base", "options"),
    [
        (theano.gradient.ZeroGrad, ()),
        (theano.gradient.GradClip, (-1, 1)),
        (theano.OpFromGraph, ([v], [v + 0])),
    ],
)
def test_other_identities_can_reverse_the_gradient(base, options):
    reverse = type("Reverse", (base,), {"grad": lambda self, inputs, grads: [-grads[0]]})
    close(T.grad((reverse(*options)(x) ** 2).sum(), x), -2 * A)


def test_a_gradient_can_be_assigned_to_an_op_from_a_graph():
    op = theano.OpFromGraph([v], [2 * v])
    op.grad = lambda inputs, grads: [inputs[0] * grads[0]]
    close(T.grad(op(x).sum(), x), A)


CALLS = {
    "inverse": (nlinalg.MatrixInverse, (), (), np.linalg.inv(A)),
    "solve": (slinalg.Solve, (), (A.T,), np.linalg.solve(A, A.T)),
    "sum": (T.Sum, (0,), (), A.sum(0)),
    "cumulative": (extra_ops.CumOp, (1,), (), A.cumsum(1)),
    "pool": (pool.Pool, (True,), ((2, 2),), A.reshape(2, 2, 2, 2).max((1, 3))),
}
by_call = pytest.mark.parametrize(("base", "options", "more", "want"), CALLS.values(), ids=CALLS)


@by_call
@pytest.mark.parametrize("method", ["grad", "L_op"])
def test_a_subclass_changes_the_gradient(base, options, more, want, method):
    def tripled(self, *arguments):
        first, *rest = getattr(base, method)(self, *arguments)
        return [3 * first, *rest]

    y = type("Mine", (base,), {method: tripled})(*options)(x, *more)
    close(y, want)
    usual = T.grad((base(*options)(x, *more) ** 2).sum(), x).eval({x: A})
    close(T.grad((y**2).sum(), x), 3 * usual)


@by_call
def test_a_subclass_changes_the_value(base, options, more, want):
    class Mine(base):
        def perform(self, node, inputs, storage):
            super().perform(node, inputs, storage)
            storage[0][0] = storage[0][0] + 1

    y = Mine(*options)(x, *more)
    assert isinstance(y.owner.op, Mine)
    close(y, want + 1)
    close(T.grad(y.sum(), x), T.grad(base(*options)(x, *more).sum(), x).eval({x: A}))


def test_a_subclass_gets_the_operands_that_theano_gave_it():
    class Spread(pool.Pool):
        def connection_pattern(self, node):
            return [[True], [False], [False], [False]]

        def grad(self, inputs, output_grads):
            images, ws, stride, pad = inputs
            spread = pool.AveragePoolGrad(True)(images, output_grads[0], ws, stride, pad)
            return [spread, *(DisconnectedType()() for _ in range(3))]

    close(T.grad(Spread(True)(x, (2, 2)).sum(), x), np.full((4, 4), 0.25))


def test_a_subclass_with_several_outputs_and_one_that_returns_too_little():
    class Shifted(nlinalg.Eigh):
        def grad(self, inputs, output_grads):
            return [super().grad(inputs, output_grads)[0] + 1]

    close(T.grad(Shifted()(x)[0].sum(), x), np.eye(4) + 1)
    short = type("Short", (nlinalg.Det,), {"grad": lambda *arguments: []})
    with pytest.raises(OpProtocolError, match="must return a list of 1"):
        T.grad(short()(x), x)


@pytest.mark.parametrize(
    ("base", "options", "method"),
    [
        (nnet.Softmax, (), "grad"),
        (nnet.sigm.ScalarSigmoid, (), "grad"),
        (T.Elemwise, (theano.scalar.tanh,), "perform"),
        (T.DimShuffle, ((False, False), (1, 0)), "perform"),
        (theano.compile.ViewOp, (), "perform"),
    ],
)
def test_an_override_that_would_never_run_is_refused(base, options, method):
    subclass = type("Mine", (base,), {method: lambda *arguments: None})
    with pytest.raises(UnsupportedError, match=f"Mine overrides {method}"):
        subclass(*options)(x)


def test_derivatives_can_be_asked_of_any_operation():
    product, inverse = x.dot(x), np.linalg.inv(A)
    close(product.owner.op.grad(product.owner.inputs, [v]), [A.T @ A.T] * 2)
    close(T.tanh.L_op([x], [T.tanh(x)], [v]), [A.T / np.cosh(A) ** 2])
    close(nlinalg.matrix_inverse.R_op([x], [v]), [-inverse @ A.T @ inverse])
    close(nnet.softmax_op.grad([x], [T.ones_like(x)]), np.zeros((1, 4, 4)))


def test_the_classes_of_gradients():
    close(slinalg.ExpmGrad()(x, v), scipy.linalg.expm_frechet(A.T, A.T)[1])
    w, vectors = nlinalg.eigh(x)
    close(nlinalg.EighGrad()(x, w, vectors, T.ones_like(w), T.zeros_like(x)), np.eye(4))
    factor = slinalg.cholesky(x)
    want = T.grad((factor * A.T).sum(), x).eval({x: A})
    close(slinalg.CholeskyGrad()(x, factor, v), want)


def test_nodes_answer_theanos_questions():
    assert nnet.softmax(x).owner.op == nnet.softmax_op != nnet.logsoftmax_op
    assert x.dimshuffle(1, "x", 0).owner.op.new_order == (1, "x", 0)
    assert x.sum(1).owner.op.axis == (1,)
    assert isinstance(nlinalg.det(x).owner.op, nlinalg.Det)
    assert isinstance(nlinalg.matrix_inverse(x).owner.op, nlinalg.MatrixInverse)
    assert isinstance(slinalg.cholesky(x).owner.op, slinalg.Cholesky)
    copy = x.copy().owner.op
    assert isinstance(copy, T.Elemwise) and isinstance(copy.scalar_op, theano.scalar.Identity)
    assert gof.graph.is_same_graph(x.copy("a"), x.copy("b"))


def test_nodes_are_sorted_with_the_last_operand_first():
    a, b, d = x + 1, x + 2, x + 3
    c = a * b
    order = [node.outputs[0] for node in gof.graph.io_toposort([x], [c, d])]
    assert [y for y in order if y in {a, b, c, d}] == [b, a, c, d]


@pytest.mark.parametrize("depth", [1, 2])
def test_the_initial_state_lies_under_the_result_of_a_loop(depth):
    start = v[0] if depth == 1 else {"initial": v, "taps": [-2]}
    rows, _ = theano.scan(lambda row, before: before + row, x, [start])
    assert isinstance(rows.owner.op, T.Subtensor) and isinstance(x[1:].owner.op, T.Subtensor)
    history, want = rows.owner.inputs[0], list(A.T[:depth])
    for row in A:
        want.append(want[-depth] + row)
    close(history, want)
    close(rows, want[depth:])
    extra = T.grad(history.sum(), v) - T.grad(rows.sum(), v)
    close(extra, np.ones((4, 4)) * (np.arange(4) < depth)[:, None])


class Blocked(T.Elemwise):
    def connection_pattern(self, node):
        return [[False]]

    def grad(self, inputs, output_grads):
        return [theano.gradient.DisconnectedType()()]


class StraightThrough(T.Elemwise):
    def grad(self, inputs, output_grads):
        return output_grads


def test_elemwise_with_its_own_gradient():
    x = T.dvector()
    cost = (x * Blocked(theano.scalar.identity)(x) + StraightThrough(theano.scalar.sgn)(x)).sum()
    x, cost = pickle.loads(pickle.dumps((x, cost)))
    value, slopes = theano.function([x], [cost, T.grad(cost, x)])([2.0, -3.0])
    assert (value, slopes.tolist()) == (13, [3, -2])
