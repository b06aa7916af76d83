"""Reverse and forward mode: the driver, the markers, and users' operations."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kroton as kt
from kroton import errors
from kroton.core.traversal import ancestors, graph_inputs, toposort
from kroton.ops.composite import Softmax
from kroton.ops.contraction import Conv, MatMul
from kroton.ops.window import Window
from kroton.transforms.autodiff import (
    DisconnectedType,
    NullType,
    grad_not_implemented,
    grad_undefined,
)

POINT = np.array([0.3, -1.2, 2.0])


def vectors(names):
    return [kt.vector(name, dtype="float64") for name in names]


EXPRESSIONS = {
    "elementwise": lambda x: kt.tanh(x) * x[0] / (1 + x**2),
    "where": lambda x: kt.where(x > 0.5, kt.sqrt(x - 0.4) * x, x[0]),
    "matmul": lambda x: x @ kt.sin(x).T,
    "views": lambda x: kt.concatenate([x, kt.ones_like(x), x**2], 1).reshape((4, -1))[::-1] ** 2,
    "pad": lambda x: kt.pad(x, 1, constant_values=3) ** 3,
    "gather": lambda x: x[[2, 2, 0]] ** 3,
    "scatter": lambda x: kt.inc_subtensor(x[[0, 0]], x[1:] ** 2) * kt.set_subtensor(x[1], 2.0),
    "reductions": lambda x: x.max(0) * x.prod(0) + x.cumsum(1).sum(0) * kt.cumprod(x, 1),
    "softmax": lambda x: Softmax((1,))(x),
    "conv": lambda x: Conv("result", (1,), (1,))(x[None], kt.sin(x)[None, :, :2], 1, 0),
    "window": lambda x: Window(1)(x, 2, 1) ** 3,
}


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_both_modes_match_finite_differences_to_second_order(name):
    kt.check_grad(EXPRESSIONS[name], [np.random.default_rng(0).uniform(0.1, 0.9, (3, 4))], order=2)


def test_gradients_have_the_nesting_and_types_of_wrt():
    x, row = kt.matrix(shape=(None, 2)), kt.matrix(shape=(1, None), dtype="float64")
    w = kt.shared(2.0)
    grads = kt.grad((x * row * w).sum(), {"x": x, "rest": (row, w)})
    assert [g.type for g in (grads["x"], *grads["rest"])] == [x.type, row.type, w.type]
    assert_allclose(grads["rest"][0].eval({x: [[1, 2], [3, 4]], row: [[1, 1]]}), [[8, 12]])


def test_a_constant_gradient_takes_the_inputs_of_its_cost():
    x, y = kt.scalar("x"), kt.scalar("y")
    assert kt.function([x, y], kt.grad(2 * x + y, x))(5, 5) == 2
    assert kt.function([x, y], kt.grad(kt.floor(x * y), x))(5, 5) == 0


def test_equal_expressions_keep_their_identity():
    x = kt.scalar("x")
    a, b = kt.tanh(x), kt.tanh(x)
    assert kt.grad(2 * a + 3 * b, a).eval({x: 1}) == 2


def test_bad_requests():
    (x,) = vectors("x")
    for request, message in [
        (lambda: kt.grad(x, x), "real scalar"),
        (lambda: kt.grad(None, x), "needs a cost"),
        (lambda: kt.grad(x.sum(), POINT), "symbolic"),
        (lambda: kt.grad(x.sum(), x, disconnected_inputs="skip"), "raise, warn or ignore"),
        (lambda: kt.grad(None, x, known_grads={x: x.sum()}), "rank"),
        (lambda: kt.Rop(x, [x], x), "list or tuple of 1"),
        (lambda: kt.grad_clip(x, 1, -1), "empty"),
        (lambda: kt.grad_scale(x, x), "plain number"),
    ]:
        with pytest.raises(TypeError, match=message):
            request()


def test_consider_constant_still_gives_its_own_gradient():
    (x,) = vectors("x")
    h = kt.exp(x)
    gx, gh = kt.function([x], kt.grad((h * x).sum(), [x, h], consider_constant=[h]))(POINT)
    assert_allclose([gx, gh], [np.exp(POINT), POINT])


def test_a_known_gradient_is_the_whole_gradient():
    x, seed = vectors("xs")
    h = kt.sin(x)
    g = kt.grad((x**2 + 100 * h).sum(), x, known_grads={h: seed})
    assert_allclose(g.eval({x: POINT, seed: [1, 2, 3]}), 2 * POINT + [1, 2, 3] * np.cos(POINT))


def test_lop_is_the_transpose_of_rop_even_if_outputs_feed_each_other():
    x, u, v = vectors("xuv")
    first = kt.sin(x)
    outputs = [first, first * x]
    left = (kt.Lop(outputs, x, [u, 2 * u]) * v).sum()
    pushed = kt.Rop(outputs, x, v)
    right = (pushed[0] * u + pushed[1] * 2 * u).sum()
    assert_allclose(*kt.function([x, u, v], [left, right])(POINT, [1, 2, 3], [4, -5, 6]))


def test_subgraph_grad_chains_into_the_full_gradient():
    x, u, w = vectors("xuw")
    h = kt.tanh(x * u)
    cost = ((h * w) ** 2).sum()
    (gw,), (gh,) = kt.subgraph_grad([w], [h], cost=cost)
    (gu,), (gx,) = kt.subgraph_grad([u], [x], start={h: gh})
    f = kt.function([x, u, w], [[gw, gu, gx], kt.grad(cost, [w, u, x])])
    assert_allclose(*f(POINT, POINT + 1, POINT**2))


def test_disconnected_inputs():
    x, y = vectors("xy")
    cost = x.sum() * y.shape[0]
    with pytest.raises(errors.DisconnectedInputError, match="<y"):
        kt.grad(cost, y)
    with pytest.warns(UserWarning, match="<y"):
        assert_array_equal(kt.grad(cost, y, disconnected_inputs="warn").eval({y: [1, 2]}), [0, 0])
    quiet = {"disconnected_inputs": "ignore"}
    assert kt.grad(cost, y, return_disconnected="None", **quiet) is None
    assert kt.grad(cost, y, return_disconnected="Disconnected", **quiet).type == DisconnectedType()
    with pytest.raises(errors.DisconnectedInputError):
        kt.Rop(cost, y, y)


def test_integer_variables():
    (x,), n = vectors("x"), kt.vector("n", dtype="int32")
    assert_array_equal(kt.grad((x * n).sum(), n).eval({x: POINT, n: [1, 1, 1]}), POINT)
    flat = [x.astype("int64"), x > 0, x.argmax(), kt.where(x > 0, 1.0, 2.0)]
    zeros = [kt.grad((steps * 2.0).sum(), x) for steps in flat]
    assert not np.any(kt.function([x], zeros)(POINT))
    g = kt.grad((n * n).sum(), n)
    assert (g.dtype, g.eval({n: [1, 2]}).tolist()) == ("float32", [0, 0])
    with pytest.raises(errors.DisconnectedInputError):
        kt.grad(x[n].sum(), n)


def test_a_structural_zero_builds_nothing():
    (x,) = vectors("x")
    cost = (kt.floor(kt.sin(x)) + kt.zero_grad(kt.sin(x)) + x).sum()
    g = kt.grad(cost, x)
    assert not {kt.cos, kt.add} & {node.op for node in toposort([g], set(ancestors([cost])))}
    assert_array_equal(g.eval({x: POINT}), [1, 1, 1])


def test_markers():
    x, v = vectors("xv")
    for marker, reverse, forward in [
        (kt.zero_grad, [0, 0, 0], 0),
        (kt.disconnected_grad, [0, 0, 0], 0),
        (lambda x: kt.grad_clip(x, -1, 2), [0.6, -1, 2], 10),
        (lambda x: kt.grad_scale(x, -0.5), -POINT, 10),
    ]:
        y = marker(x)
        results = [y, kt.grad((y**2 + x).sum(), x) - 1, kt.Rop(y + x, x, v) - v]
        got = kt.function([x, v], results)(POINT, [10, 10, 10])
        assert_allclose(got, [POINT, reverse, [forward] * 3])


def test_markers_that_block_the_only_path():
    (x,) = vectors("x")
    assert not kt.grad(kt.zero_grad(x).sum(), x).eval({x: POINT}).any()
    with pytest.raises(errors.DisconnectedInputError):
        kt.grad(kt.disconnected_grad(x).sum(), x)
    cost = (kt.undefined_grad(x) + x).sum()
    for request in (lambda: kt.grad(cost, x), lambda: kt.Rop(cost, x, x)):
        with pytest.raises(errors.NullGradientError, match="undefined"):
            request()
    assert isinstance(kt.grad(cost, x, null_gradients="return").type, NullType)


def shared_root(x):
    root = kt.sqrt(x)
    return kt.where(x > 0, root, 0) + kt.where(x > 1, root, 0)


@pytest.mark.parametrize(
    ("build", "slopes"),
    [
        (lambda x: kt.where(x > 0, kt.sqrt(x), 0), [0, 0, 0.25]),
        (lambda x: kt.where(x <= 0, x, x * kt.log(x)), [1, 1, np.log(4) + 1]),
        (lambda x: kt.where(x > 0, kt.sqrt(x).astype("float32"), 0), [0, 0, 0.25]),
        (lambda x: kt.where(x > 0, kt.where(x > 9, x, kt.sqrt(x) + kt.log(x)), 0), [0, 0, 0.5]),
        (lambda x: kt.where(x > 0, kt.log(1 + kt.sqrt(x)), 0), [0, 0, 1 / 12]),
        (lambda x: kt.where(x > 0, kt.sqrt(x) * x[2], 0), [0, 0, 3]),
        (shared_root, [0, 0, 0.5]),
    ],
)
def test_where_keeps_the_nan_of_its_other_side_out(build, slopes):
    (x,) = vectors("x")
    assert_allclose(kt.grad(build(x).sum(), x).eval({x: [-1, 0, 4]}), slopes, rtol=1e-6)


def test_a_rectifier_pays_for_no_extra_mask():
    x, b = vectors("xb")
    for rectify in (lambda z: kt.where(z > 0, z, 0), lambda z: kt.maximum(z, 0)):
        cost = rectify(2 * x + b).sum()
        nodes = toposort(kt.grad(cost, [x, b]), set(ancestors([cost])))
        assert [node.op for node in nodes].count(kt.where) == 1


def test_hessian_vector_product_multiplies_by_no_zeros():
    x, w1, w2 = (kt.matrix(dtype="float64") for _ in range(3))
    grads = kt.grad(((kt.tanh(x @ w1) @ w2) ** 2).sum(), [w1, w2])
    products = kt.Rop(grads, [w1, w2], [w1.type(), w2.type()])
    # Two forward products and three backward; of their ten operands, two are the fixed `x`.
    tangent_products = set(toposort(products)) - set(toposort(grads))
    assert [node.op for node in tangent_products].count(MatMul()) == 8


def test_repeated_differentiation():
    x = kt.scalar(dtype="float64")
    orders = [x * kt.exp(2 * x)]
    for _ in range(4):
        orders.append(kt.grad(orders[-1], x))
    want = [2**k * (0.3 + k / 2) * np.exp(0.6) for k in range(5)]
    assert_allclose(kt.function([x], orders)(0.3), want)


def test_a_deep_graph_needs_no_recursion():
    x = end = kt.scalar(dtype="float64")
    value, slope = 0.5, 1.0
    for _ in range(1500):
        end, value, slope = kt.sin(end), np.sin(value), slope * np.cos(value)
    f = kt.function([x], [kt.grad(end, x), kt.Rop(end, x, 1.0)], backend="reference")
    assert_allclose(f(0.5), [slope, slope])


def test_a_shape_error_in_a_gradient_names_the_forward_line():
    (x,) = vectors("x")
    y = kt.sin(x)
    assert kt.Lop(y, x, x).owner.origin == y.owner.origin


class Opaque(kt.Op):
    """`x * y`, with whatever derivative methods a subclass adds."""

    __props__ = ()

    def make_node(self, x, y):
        return kt.Apply(self, [x, y], [x.type()])

    def perform(self, node, inputs, output_storage):
        output_storage[0][0] = inputs[0] * inputs[1]


class Product(Opaque):
    def grad(self, inputs, output_grads):
        return [self(output_grads[0], other) for other in reversed(inputs)]


class ProductWithRop(Product):
    def R_op(self, inputs, eval_points):
        return [self(eval_points[0], inputs[1]) + self(inputs[0], eval_points[1])]


class ExpAndSquare(kt.Op):
    __props__ = ()

    def make_node(self, x, y):
        return kt.Apply(self, [x, y], [x.type(), y.type()])

    def perform(self, node, inputs, output_storage):
        output_storage[0][0], output_storage[1][0] = np.exp(inputs[0]), inputs[1] ** 2

    def connection_pattern(self, node):
        return [[True, False], [False, True]]

    def L_op(self, inputs, outputs, output_grads):
        pairs = zip(output_grads, [outputs[0], 2 * inputs[1]], strict=True)
        return [g if isinstance(g.type, DisconnectedType) else g * slope for g, slope in pairs]


@pytest.mark.parametrize(
    "build",
    [
        lambda x, y: kt.sin(Product()(kt.exp(x), y)),
        lambda x, y: kt.sin(ProductWithRop()(x, y)) + ProductWithRop()(x, kt.constant(POINT)),
        lambda x, y: kt.multiply(*ExpAndSquare()(x * y, kt.sin(y))),
        lambda x, y: ExpAndSquare()(x, y)[1] * x,
    ],
)
def test_users_ops_among_built_in_ones(build):
    kt.check_grad(build, [POINT, POINT[::-1] / 2], order=2)


def test_a_transposed_rule_leaves_no_stray_input():
    x, y, v = vectors("xyv")
    roots = graph_inputs([kt.Rop(Product()(x, y).max(), x, v)])
    assert {root for root in roots if not isinstance(root, kt.Constant)} == {x, y, v}


def test_connection_pattern_disconnects():
    x, y = vectors("xy")
    with pytest.raises(errors.DisconnectedInputError):
        kt.grad(ExpAndSquare()(x, y)[0].sum(), y)


@pytest.mark.parametrize("refuse", [grad_undefined, grad_not_implemented])
def test_a_null_gradient_matters_only_if_it_reaches_wrt(refuse):
    class Partial(Opaque):
        def grad(self, inputs, output_grads):
            return [output_grads[0] * inputs[1], refuse(self, 1, inputs[1], "ask later")]

    x, y = vectors("xy")
    cost = Partial()(x, 2 * y).sum()
    assert_allclose(kt.grad(cost, x).eval({x: POINT, y: POINT}), 2 * POINT)
    assert_allclose(kt.Rop(cost, x, x).eval({x: POINT, y: POINT}), 2 * POINT @ POINT)
    for request in (lambda: kt.grad(cost, y), lambda: kt.Rop(cost, y, y)):
        with pytest.raises(errors.NullGradientError, match="ask later"):
            request()


def test_an_op_with_no_gradient_is_harmless_off_the_path():
    x, y = vectors("xy")
    cost = (Opaque()(y, y) * x + kt.zero_grad(Opaque()(x, x))).sum()
    assert_allclose(kt.grad(cost, x).eval({x: POINT, y: POINT}), POINT**2)
    with pytest.raises(errors.NullGradientError, match=r"(?s)neither a grad.*test_grad\.py"):
        kt.grad(cost, y)


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        (lambda g: [g], "list of 2, not 1"),
        (lambda g: g, "not a Variable"),
        (lambda g: [g, None], "returned None"),
        (lambda g: [g.sum(), g], "rank"),
    ],
)
def test_malformed_gradients_are_refused(terms, message):
    class Malformed(Opaque):
        def grad(self, inputs, output_grads):
            return terms(output_grads[0])

    (x,) = vectors("x")
    with pytest.raises(errors.OpProtocolError, match=message):
        kt.grad(Malformed()(x, x).sum(), x)


def test_gradients_get_test_values():
    with kt.config.change(test_values="raise"):
        (x,) = vectors("x")
        x.tag.test_value = POINT
        g = kt.grad(kt.log(1 + kt.exp(x)).sum(), x)
    assert_allclose(g.tag.test_value, 1 / (1 + np.exp(-POINT)))
