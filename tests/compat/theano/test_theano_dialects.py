"""Native code and Theano code in one program."""

import numpy as np
import pytest
import theano.tensor as T

import kroton as kt
import theano


@pytest.mark.parametrize("dialect", ["native", "theano"])
def test_functions_build_in_their_own_dialect(dialect):
    x = T.fvector()
    with kt.config.change(dialect=dialect):
        assert (kt.multiply(x, 0.1).dtype, T.mul(x, 0.1).dtype) == ("float32", "float64")
        assert (kt.zeros(2).dtype, T.zeros(2).dtype) == ("float32", "float64")
        assert (kt.shared(0.5).dtype, theano.shared(0.5).dtype) == ("float32", "float64")
        slopes = [kt.grad(largest(x), x).eval({x: [2, 2]}) for largest in (kt.max, T.max)]
    np.testing.assert_array_equal(slopes, [[1, 0], [1, 1]])


def test_operators_and_methods_follow_the_setting():
    x, a = T.fvector(), np.array([1, 3], "float32")
    assert (x / x.shape[0]).dtype == "float64"
    assert x.var(0, 1).eval({x: a}) == 2  # Theano's second argument is ddof, NumPy's a dtype.
    with kt.config.change(dialect="native"):
        assert (x / x.shape[0]).dtype == "float32"
        assert x.var(0, "float64").eval({x: a}) == 1


def test_one_graph_takes_parts_from_both():
    x, w = kt.matrix("x"), theano.shared(np.array([1, -2], "float32"))
    loss = kt.mean(T.sqr(kt.tanh(T.dot(x, w))))
    a = np.array([[0.5, 0.1], [0.2, 0.3]], "float32")
    h = np.tanh(a @ w.get_value())
    for library, grad in [(kt, theano.grad), (theano, kt.grad)]:
        slope = library.function([x], grad(loss, w))(a)
        np.testing.assert_allclose(slope, a.T @ (h * (1 - h**2)), rtol=1e-5)


def test_a_node_holds_the_operation_of_the_engine():
    x = T.fvector()
    for node in (T.mul(x, x).owner, T.mul.make_node(x, x)):
        assert type(node.op) is type((x * x).owner.op)
        assert node.op == T.mul
        assert hash(node.op) == hash(T.mul)
        assert node.op(x, 0.1).dtype == "float32"
