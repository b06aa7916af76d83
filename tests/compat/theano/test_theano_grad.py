"""Reverse mode, forward mode, the gradient markers, and numerically stable rewrites."""

import numpy as np
import pytest
import scipy.special as sp
import theano.tensor as T
from numpy.testing import assert_allclose
from scipy import special
from theano.gof.null_type import NullType
from theano.sandbox.rng_mrg import MRG_RandomStreams

import theano
from door_support import close, rand, slope
from theano import gradient


def at(x, value, outputs):
    return theano.function([x], outputs, on_unused_input="ignore")(value)


EXPRESSIONS = {
    **{
        name: getattr(T, name)
        for name in (
            "exp",
            "expm1",
            "log",
            "log2",
            "log1p",
            "sqrt",
            "inv",
            "tan",
            "arcsin",
            "arccos",
            "arctan",
            "cosh",
            "tanh",
            "arcsinh",
            "arctanh",
            "erf",
            "erfinv",
            "gammaln",
        )
    },
    "power": lambda x: x ** x[::-1],
    "divide": lambda x: x[0] / x,
    "arctan2": lambda x: T.arctan2(x, x[1]),
    "piecewise": lambda x: abs(x - 0.5) + T.clip(x, 0.3, 0.6) + T.switch(x > 0.4, x**2, -x),
    "extrema": lambda x: T.maximum(x, x[::-1] * 0.9) * T.minimum(x, 0.5),
    "broadcast": lambda x: x.dimshuffle(0, "x", 1) * x.dimshuffle("x", 0, 1),
    "moments": lambda x: x.std(0) * x.mean() + x.var(1).sum(),
    "prod": lambda x: x.prod(1),
    "max": lambda x: x.max(0) * x.min(),
    "norm": lambda x: x.norm(2, axis=1),
    "dot": lambda x: T.dot(x, x.T).dot(x[:, 0]),
    "tensordot": lambda x: T.tensordot(x, x**2, [[0], [0]]),
    "batched_dot": lambda x: T.batched_dot(x.reshape((3, 2, 2)), x.reshape((3, 2, 2))),
    "join": lambda x: T.concatenate([x, T.stack([x[0], x[2] ** 2])]),
    "tile": lambda x: T.tile(x, (2, 2)) * T.repeat(x.repeat(2, axis=0), 2, axis=1),
    "gather": lambda x: x[[0, 0, 2]] * x[[1, 1, 2], [3, 3, 0]].sum(),
    "mask": lambda x: x[x > 0.5],
    "set": lambda x: T.set_subtensor(x[1:, ::2], x[0, :2] ** 2),
    "increment": lambda x: T.inc_subtensor(x[[0, 0]], x[1:] ** 2),
    "cumulative": lambda x: T.cumsum(x, 0) * T.cumprod(x, 1),
    "sort": lambda x: T.sort(x, axis=0),
    "alloc": lambda x: T.alloc(x[0], 2, 4),
    "diagonal": lambda x: T.diag(x[0]) * x.diagonal().sum(),
}


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_grad_matches_finite_differences(name):
    a = np.random.RandomState(1).uniform(0.1, 0.9, (3, 4))
    x = T.dmatrix()
    y = EXPRESSIONS[name](x).flatten()
    cost = (y * T.cos(T.arange(y.size))).sum()
    close(at(x, a, T.grad(cost, x)), slope(theano.function([x], cost), a), 1e-6)


def test_result_follows_the_form_and_type_of_wrt():
    x, row, w = T.fmatrix(), T.frow(), theano.shared(np.float32(2))
    cost = (x * row * w).sum()
    assert isinstance(theano.grad(cost, [x]), list)
    grads = gradient.grad(cost, (x, row, w))
    assert isinstance(grads, tuple)
    assert [g.type for g in grads] == [x.type, row.type, w.type]
    close(grads[1].eval({x: [[1, 2], [3, 4]], row: [[1, 1]]}), [[8, 12]])
    with pytest.raises(TypeError):
        T.grad(x, x)


def test_values_at_kinks():
    x, a = T.dvector(), np.array([0.0, 2, 2])
    for cost, want in [
        (abs(x).sum(), [0, 1, 1]),
        (x.max(), [0, 1, 1]),
        (x.prod(), [4, 0, 0]),
        (T.clip(x, 0, 2).sum(), [1, 1, 1]),
        (T.maximum(x, 0).sum(), [1, 1, 1]),
        (T.nnet.relu(x).sum(), [0.5, 1, 1]),
        (T.floor(x).sum(), [0, 0, 0]),
    ]:
        close(at(x, a, T.grad(cost, x)), want)


def test_consider_constant_and_intermediate_wrt():
    x, a = T.dvector(), rand(3)
    h = T.exp(x)
    cost = (h * x).sum()
    gx, gh = T.grad(cost, [x, h], consider_constant=[h])
    close(at(x, a, gx), np.exp(a))
    close(at(x, a, gh), a)


def test_known_grads():
    x, a, seed = T.dvector(), rand(3), rand(3, seed=1)
    h = T.sin(x)
    close(at(x, a, T.grad(None, x, known_grads={h: T.constant(seed)})), seed * np.cos(a))
    both = T.grad((x**2).sum(), x, known_grads={h: T.constant(seed)})
    close(at(x, a, both), seed * np.cos(a) + 2 * a)


def test_disconnected_inputs():
    x, y = T.dvectors("x", "y")
    cost = x.sum() * y.shape[0]  # the shape of y does not connect its elements
    with pytest.raises(gradient.DisconnectedInputError):
        T.grad(cost, y)
    with pytest.warns(UserWarning):
        T.grad(cost, y, disconnected_inputs="warn")
    close(at(y, rand(2), T.grad(cost, y, disconnected_inputs="ignore")), [0, 0])
    assert T.grad(cost, y, disconnected_inputs="ignore", return_disconnected="None") is None
    marker = T.grad(cost, y, disconnected_inputs="ignore", return_disconnected="Disconnected")
    assert isinstance(marker.type, gradient.DisconnectedType)


def test_integer_variables():
    x, n = T.dvector(), T.ivector()
    g = T.grad((x * n).sum(), n)
    assert g.dtype.startswith("float")
    close(g.eval({x: [1.5, 2.5], n: [1, 1]}), [1.5, 2.5])
    for steps in (x.astype("int64"), x > 0, x.argmax()):
        close(at(x, rand(2), T.grad((steps * 2.0).sum(), x)), [0, 0])
    close(at(n, [1, 2], T.grad((n * n).sum(), n)), [0, 0])


@pytest.mark.parametrize("marker", [gradient.zero_grad, gradient.disconnected_grad])
def test_blocking_markers(marker):
    x, a = T.dmatrix(), rand(2, 3)
    close(at(x, a, marker(x)), a)
    close(at(x, a, T.grad((T.sin(x) * marker(x**3)).sum(), x)), np.cos(a) * a**3)
    top = marker(x.max(axis=1, keepdims=True))
    cost = (top + T.log(T.exp(x - top).sum(axis=1, keepdims=True))).sum()
    close(at(x, a + 900, T.grad(cost, x)), sp.softmax(a, axis=1))
    assert marker(x.argmax(1)).dtype == "int64"


def test_markers_differ_when_they_block_the_only_path():
    x, v = T.dvectors("x", "v")
    close(at(x, rand(2), T.grad(gradient.zero_grad(x).sum(), x)), [0, 0])
    with pytest.raises(gradient.DisconnectedInputError):
        T.grad(gradient.disconnected_grad(x).sum(), x)
    cost = (gradient.undefined_grad(x) + x).sum()
    with pytest.raises(gradient.NullTypeGradError):
        T.grad(cost, x)
    assert isinstance(T.grad(cost, x, null_gradients="return").type, NullType)
    tangent = T.Rop(gradient.zero_grad(x), x, v)
    assert not theano.function([x, v], tangent, on_unused_input="ignore")([1, 2], [3, 4]).any()


def test_grad_clip_and_grad_scale():
    x, a = T.dvector(), np.array([-3.0, 0.2, 5])
    clipped, scaled = gradient.grad_clip(x, -1, 2), gradient.grad_scale(x, -0.5)
    close(at(x, a, clipped + scaled), 2 * a)
    close(at(x, a, T.grad((clipped**2).sum(), x)), [-1, 0.4, 2])
    close(at(x, a, T.grad((scaled**2).sum(), x)), -a)


@pytest.mark.parametrize(
    "name, op_class",
    [
        ("zero_grad", "ZeroGrad"),
        ("disconnected_grad", "DisconnectedGrad"),
        ("undefined_grad", "UndefinedGrad"),
    ],
)
def test_marker_is_absent_after_compilation(name, op_class):
    x = T.dvector()
    marked = getattr(gradient, name)(x)
    assert marked.owner.op == getattr(gradient, name + "_")
    assert isinstance(marked.owner.op, getattr(gradient, op_class))
    f = theano.function([x], marked + T.exp(x))
    assert all(node.op != marked.owner.op for node in f.maker.fgraph.toposort())
    close(f([0.0]), [1])


def test_grad_with_respect_to_a_blocked_sample():
    logits = theano.shared(rand(4, 3))
    p = gradient.zero_grad(T.nnet.softmax(logits))
    draw = gradient.zero_grad(MRG_RandomStreams(5).multinomial(n=1, pvals=p).astype(p.dtype))
    f = theano.function([], [draw, T.grad((draw**2 * p).sum(), draw)])
    assert not any(isinstance(n.op, gradient.UndefinedGrad) for n in f.maker.fgraph.apply_nodes)
    drawn, g = f()
    close(g, 2 * drawn * sp.softmax(logits.get_value(), axis=1))


def test_shapes_of_shared_values_are_checked_when_called_not_when_compiled():
    table, scale = theano.shared(rand(2, 3)), theano.shared(rand(2))
    f = theano.function([], T.grad((table * gradient.zero_grad(scale)).sum() ** 2, table))
    assert theano.printing.debugprint(f, file="str")
    with pytest.raises(ValueError):
        f()
    scale.set_value(rand(3))
    close(f(), 2 * (rand(2, 3) * rand(3)).sum() * np.tile(rand(3), (2, 1)))


def test_jacobian_and_hessian():
    x, w, a, m = T.dvector(), theano.shared(rand(2, 3)), rand(3), rand(2, 3)
    y = T.sin(T.dot(w, x))
    jx, jw = at(x, a, gradient.jacobian(y, [x, w]))
    close(jx, np.cos(m @ a)[:, None] * m)
    close(jw, np.diag(np.cos(m @ a))[:, :, None] * a)
    close(at(x, a, gradient.jacobian(y.sum(), x)), jx.sum(0))
    close(at(x, a, gradient.hessian(y.sum(), x)), -m.T @ np.diag(np.sin(m @ a)) @ m)


def test_repeated_differentiation():
    x = T.dscalar()
    orders = [x * T.exp(2 * x)]
    for _ in range(4):
        orders.append(T.grad(orders[-1], x))
    close(at(x, 0.3, orders), [2**k * (0.3 + k / 2) * np.exp(0.6) for k in range(5)])


@pytest.mark.parametrize(
    "build",
    [
        lambda x: T.tanh(T.dot(x, x.T)),
        lambda x: x.sum(0) * x[1],
        T.nnet.softmax,
        lambda x: T.concatenate([x, x**2], axis=1).reshape((4, -1)),
        lambda x: x.max(axis=1),
        lambda x: T.inc_subtensor(x[0], T.exp(x[1])),
        lambda x: x[[2, 2, 0]] ** 2,
    ],
)
def test_rop_and_lop(build):
    x, a, v = T.dmatrix(), rand(3, 4), rand(3, 4, seed=1)
    y = build(x)
    f = theano.function([x], y)
    u = rand(*f(a).shape, seed=2)
    close(at(x, a, T.Rop(y, x, T.constant(v))), (f(a + 1e-6 * v) - f(a - 1e-6 * v)) / 2e-6, 1e-6)
    close(at(x, a, T.Lop(y, x, T.constant(u))), slope(lambda b: (f(b) * u).sum(), a), 1e-6)


def test_hessian_vector_product_both_ways():
    x, a, v = T.dvector(), rand(4), rand(4, seed=1)
    g = T.grad((x**4).sum() + x.sum() ** 2, x)
    for product in (theano.Rop(g, x, T.constant(v)), T.grad(T.dot(g, v), x)):
        close(at(x, a, product), 12 * a**2 * v + 2 * v.sum())


def test_subgraph_grad_chains_into_the_full_gradient():
    x, u, w = T.dvector(), theano.shared(rand(3)), theano.shared(rand(3, seed=1))
    h = T.tanh(x * u)
    cost = ((h * w) ** 2).sum()
    (gw,), (gh,) = theano.subgraph_grad(wrt=[w], end=[h], cost=cost)
    (gu,), (gx,) = theano.subgraph_grad(wrt=[u], end=[x], start={h: gh})
    a = rand(3, seed=2)
    close(at(x, a, [gw, gu, gx]), at(x, a, T.grad(cost, [w, u, x])))


def test_verify_grad_tells_right_from_wrong():
    rng = np.random.RandomState(0)
    gradient.verify_grad(lambda x, y: T.tanh(T.dot(x, y)), [rand(2, 3), rand(3)], rng=rng)
    with pytest.raises(gradient.GradientError):
        T.verify_grad(lambda x: gradient.grad_scale(x, 2) ** 2, [rand(3)], rng=rng)


@pytest.mark.parametrize(
    "build, point, value, derivative",
    [
        (lambda x: T.log(T.nnet.sigmoid(x)), -800.0, -800.0, 1.0),
        (lambda x: T.log(1 - T.nnet.sigmoid(x)), 800.0, -800.0, -1.0),
        (lambda x: T.log(1 + T.exp(x)), 800.0, 800.0, 1.0),
        (lambda x: T.log(1 + x), 1e-20, 1e-20, 1.0),
        (lambda x: T.exp(x) - 1, 1e-20, 1e-20, 1.0),
        (T.nnet.softplus, 800.0, 800.0, 1.0),
    ],
    ids=["log_sigmoid", "log_complement", "log_1_exp", "log1p", "expm1", "softplus"],
)
def test_naive_formula_is_stabilised(build, point, value, derivative):
    x = T.dvector()
    y = build(x)
    np.testing.assert_allclose(at(x, [point], y), [value], rtol=1e-9)
    np.testing.assert_allclose(at(x, [point], T.grad(y.sum(), x)), [derivative], rtol=1e-9)


def test_log_softmax_is_stabilised():
    x, labels = T.dmatrix(), T.lvector()
    a, picks = np.array([[1000.0, 0, -1000], [1, 2, 3]]), np.array([2, 0])
    logp, want = T.log(T.nnet.softmax(x)), a - sp.logsumexp(a, axis=1, keepdims=True)
    close(at(x, a, logp), want)
    close(at(x, a, T.log(T.exp(x).sum(axis=1))), sp.logsumexp(a, axis=1))
    for cost in (
        -logp[T.arange(labels.shape[0]), labels].mean(),
        T.nnet.categorical_crossentropy(T.nnet.softmax(x), labels).mean(),
    ):
        value, g = theano.function([x, labels], [cost, T.grad(cost, x)])(a, picks)
        close(value, -want[[0, 1], picks].mean())
        close(g, (np.exp(want) - np.eye(3)[picks]) / 2)


def test_cumprod_gradient_with_zeros():
    """Theano issue 5197."""
    v = T.dvector("v")
    weights = np.array([1.0, -2.0, 0.5, 3.0])
    f = theano.function([v], theano.grad((T.cumprod(v) * weights).sum(), v))
    for at in ([2.0, 3.0, 1.5, 4.0], [2.0, 0.0, 1.5, 4.0], [0.0, 3.0, 0.0, 4.0]):
        expected = slope(lambda p: np.cumprod(p) @ weights, np.array(at))
        assert_allclose(f(at), expected, atol=1e-7)


def test_switch_keeps_nan_of_the_other_side_out_of_the_gradient():
    """Theano issue 5333."""
    v = T.dvector("v")
    growth = T.switch(T.eq(v, 0), 1.0, (T.exp(v) - 1) / v)
    f = theano.function([v], theano.grad(growth.sum(), v))
    assert_allclose(f([0.0, 2.0]), [0.0, (np.exp(2.0) + 1) / 4])


def test_saturated_sigmoid_with_a_broadcastable_weight_column():
    """Lasagne issue 765: a layer with one unit got NaN gradients."""
    column = np.array([[300.0], [-2.0], [0.5]])
    w = theano.shared(column, broadcastable=(False, True))
    x, target = T.dmatrix("x"), T.dmatrix("target")
    cost = T.nnet.binary_crossentropy(T.nnet.sigmoid(T.dot(x, w)), target).sum()
    f = theano.function([x, target], theano.grad(cost, w))
    xv = np.array([[3.0, 1.0, 0.0], [-3.0, 0.0, 1.0], [0.0, 1.0, 2.0], [1.0, 1.0, 1.0]])
    tv = np.array([[1.0], [1.0], [0.0], [0.0]])
    assert_allclose(f(xv, tv), xv.T @ (special.expit(xv @ column) - tv), atol=1e-12)


def test_unsigned_labels_do_not_wrap_in_a_gradient():
    """Theano issue 4014."""
    chance, labels = T.dvector("chance"), T.vector("labels", dtype="uint8")
    cost = T.nnet.binary_crossentropy(chance, labels).sum()
    f = theano.function([chance, labels], theano.grad(cost, chance))
    got = f([0.2, 0.75, 0.8], np.array([1, 0, 1], dtype="uint8"))
    assert_allclose(got, [-5.0, 4.0, -1.25], rtol=1e-6)


def test_gradient_of_a_write_through_a_boolean_mask():
    """Aesara issue 105."""
    m, fill = T.dmatrix("m"), T.dscalar("fill")
    cost = (T.set_subtensor(m[m < 0], fill) ** 2).sum()
    f = theano.function([m, fill], theano.grad(cost, [m, fill]))
    value = np.array([[1.0, -2.0, 3.0], [-4.0, -5.0, 6.0]])
    kept_slope, fill_slope = f(value, 0.25)
    assert_allclose(kept_slope, 2 * np.maximum(value, 0))
    assert_allclose(fill_slope, 3 * 2 * 0.25)


def test_second_derivative_for_one_piece_of_a_concatenation():
    """NNabla issue 908: the pieces that got no gradient broke the second pass."""
    before, piece, after = T.dvector("before"), T.dvector("piece"), T.dvector("after")
    first = theano.grad(T.sin(T.concatenate([before, piece, after])).sum() ** 2, piece)
    f = theano.function([before, piece, after], theano.grad(first.sum(), piece))
    at = np.array([0.4, -1.1])
    total = np.sin([0.3, *at, 0.9, 2.0, 2.5]).sum()
    expected = 2 * np.cos(at) * np.cos(at).sum() - 2 * total * np.sin(at)
    assert_allclose(f([0.3], at, [0.9, 2.0, 2.5]), expected, rtol=1e-10)


def test_length_one_input_is_refused_or_gets_the_right_gradient():
    """Aesara issue 1089: run-time broadcasting gave a gradient of the wrong shape."""
    a, b = T.dmatrix("a"), T.dmatrix("b")
    f = theano.function([a, b], theano.grad(T.sin(a + b).sum(), a))
    row, block = np.array([[0.1, 0.2, 0.3]]), np.arange(12.0).reshape(4, 3)
    try:
        got = f(row, block)
    except ValueError:
        return
    assert got.shape == row.shape
    assert_allclose(got, np.cos(row + block).sum(axis=0, keepdims=True))


POINTS = np.random.RandomState(0).randn(4, 6)


def test_gradients_are_named_and_points_need_no_list():
    x = T.dvector("x")
    cost = (x**2).sum()
    cost.name = "cost"
    assert T.grad(cost, x).name == "(dcost/dx)"
    assert T.grad(cost, x, add_names=False).name is None
    close(T.Rop(x**2, [x], x).eval({x: POINTS[0]}), 2 * POINTS[0] ** 2)


UNIT = np.random.RandomState(0).rand(3, 4)
x = T.dmatrix("x")


def test_a_sparse_gradient_has_the_dense_ones_values():
    g = T.grad((theano.sparse_grad(x[[0, 0, 2]]) ** 2).sum(), x)
    assert_allclose((x - g).eval({x: UNIT}), UNIT - 2 * UNIT * [[2], [0], [1]])
